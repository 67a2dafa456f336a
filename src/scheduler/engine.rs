//! The step: take all that has arrived, apply it to the board, commit once, and then act.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, atomic::Ordering, mpsc::Receiver},
    time::{Duration, Instant},
};

use diesel::{Connection, PgConnection};

use super::{
    Shared,
    batching::Batching,
    now,
    request::{Change, Look, Message, Session},
};
use crate::{
    model::{ids::WorkerId, job::Order, touched::Touched},
    rules::board::{Board, Changes, Policy, Question},
    store::{
        self, StoreError, StoreResult,
        steps::{self, Since},
    },
};

/// How often the log of steps is looked at when nothing says that it has grown.
const POLL: Duration = Duration::from_secs(1);
/// How long after a conflict steps are made under the lock, instead of trying their luck.
const CONTENTION: Duration = Duration::from_secs(5);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);
/// Bounds on one step, so that none keeps the next waiting for long.
const MOST_CHANGES: usize = 512;
const MOST_QUESTIONS: usize = 256;

pub(super) struct Engine {
    shared: Arc<Shared>,
    url: String,
    policy: Policy,
    board: Board,
    /// The last step that the board has seen; absent before it has read anything.
    seq: Option<i64>,
    /// What the board has changed and the database may not have.
    unsaved: Touched,
    may_be_behind: bool,
    checked_at: Instant,
    contended_until: Instant,
    sessions: HashMap<WorkerId, Session>,
    batching: Batching,
}

impl Engine {
    pub fn new(shared: Arc<Shared>, url: String, policy: Policy) -> Self {
        Self {
            shared,
            url,
            policy,
            board: Board::new(policy),
            seq: None,
            unsaved: Touched::default(),
            may_be_behind: true,
            checked_at: Instant::now(),
            contended_until: Instant::now(),
            sessions: HashMap::new(),
            batching: Batching::new(),
        }
    }

    pub fn run(mut self, inbox: &Receiver<Message>) {
        let (mut conn, mut is_failing) = (None, false);
        loop {
            let (mut changes, mut looks) = (Vec::new(), Vec::<Look>::new());
            let first = inbox.recv_timeout(if is_failing { PAUSE_AFTER_FAILURE } else { self.patience() }).ok();
            let companions = first.is_some().then(|| self.batching.companions(&self.board, inbox));
            let arrivals = first.into_iter().chain(companions.into_iter().flatten()).chain(inbox.try_iter());
            for message in arrivals.take(MOST_CHANGES) {
                match message {
                    Message::Change(change) => changes.push(change),
                    Message::Look(look) => looks.push(look),
                    Message::Open(worker, session) => drop(self.sessions.insert(worker, session)),
                    Message::News => self.may_be_behind = true,
                    Message::Stop => return,
                }
            }
            self.may_be_behind |= !looks.is_empty() || self.checked_at.elapsed() >= POLL;
            let result = self.handle(&mut conn, changes);
            match (&result, is_failing) {
                (Err(error), false) => tracing::error!(%error, "scheduling has stopped, and will be tried again"),
                (Ok(()), true) => tracing::info!("scheduling goes on"),
                _ => {}
            }
            is_failing = result.is_err();
            looks.into_iter().for_each(|look| look(result.clone().map(|()| &self.board)));
        }
    }

    /// How long there is nothing to do.
    fn patience(&self) -> Duration {
        if self.may_be_behind || self.board.questions().next().is_some() {
            return Duration::ZERO;
        }
        let until_timer = self.board.next_timer().map(|at| (at - now()).to_std().unwrap_or_default());
        POLL.saturating_sub(self.checked_at.elapsed()).min(until_timer.unwrap_or(POLL))
    }

    /// Commits `changes` and answers their callers. If the database refuses them together, each is tried alone.
    fn handle(&mut self, conn: &mut Option<PgConnection>, mut changes: Vec<Box<dyn Change>>) -> StoreResult<()> {
        let result = self.guarded_step(conn, &mut changes);
        if matches!(result, Ok(()) | Err(StoreError::Unavailable(_))) || changes.is_empty() {
            changes.into_iter().for_each(|change| change.finish(result.clone()));
            return result;
        }
        if changes.len() == 1 {
            changes.into_iter().for_each(|change| change.finish(result.clone()));
        } else {
            changes.into_iter().for_each(|change| drop(self.handle(conn, vec![change])));
        }
        self.guarded_step(conn, &mut [])
    }

    /// A step, after which the engine can go on whatever went wrong.
    fn guarded_step(&mut self, slot: &mut Option<PgConnection>, changes: &mut [Box<dyn Change>]) -> StoreResult<()> {
        let mut conn = match slot.take().and_then(|mut conn| (!store::is_closed(&mut conn)).then_some(conn)) {
            Some(conn) => conn,
            None => store::connect(&self.url)?,
        };
        let result = catch_unwind(AssertUnwindSafe(|| self.step(&mut conn, changes)));
        let error = match result {
            Ok(Ok(())) => {
                *slot = Some(conn);
                return Ok(());
            }
            Ok(Err(StoreError::Refused(cause))) if store::is_closed(&mut conn) => StoreError::Unavailable(cause),
            Ok(Err(error)) => error,
            Err(_) => {
                (self.board, self.seq) = (Board::new(self.policy), None);
                self.sessions.clear();
                StoreError::Refused("the step panicked".into())
            }
        };
        self.may_be_behind = true;
        match error {
            // The commit may have gone through, with orders that were never sent. Workers sort that out as they attach.
            StoreError::Unavailable(_) => self.sessions.clear(),
            StoreError::Duplicate(_) => *slot = Some(conn),
            StoreError::Refused(_) | StoreError::Unreadable(_) => {}
        }
        Err(error)
    }

    fn step(&mut self, conn: &mut PgConnection, changes: &mut [Box<dyn Change>]) -> StoreResult<()> {
        let began = Instant::now();
        let has_rivals = began < self.contended_until || self.shared.announcing.load(Ordering::Acquire) > 0;
        let mut done = None;
        if !has_rivals || changes.is_empty() {
            if self.may_be_behind && !self.is_current(conn)? {
                conn.build_transaction().read_only().repeatable_read().run(|conn| self.catch_up(conn))?;
            }
            done = self.attempt(conn, changes)?;
            if done.is_none() {
                self.contended_until = began + CONTENTION;
            }
        }
        if done.is_none() {
            done = conn.transaction(|conn| {
                steps::lock(conn)?;
                self.catch_up(conn)?;
                self.attempt(conn, changes)
            })?;
        }
        let done = done.ok_or_else(|| StoreError::Refused("a step was written while its lock was held".into()))?;
        self.act(done, began);
        Ok(())
    }

    fn is_current(&mut self, conn: &mut PgConnection) -> StoreResult<bool> {
        let is_current = self.unsaved == Touched::default() && self.seq == Some(steps::position(conn)?.seq);
        if is_current {
            (self.may_be_behind, self.checked_at) = (false, Instant::now());
        }
        Ok(is_current)
    }

    /// Reads again what others have changed, and what this board changed in vain.
    fn catch_up(&mut self, conn: &mut PgConnection) -> StoreResult<()> {
        let since = self.seq.map_or(Ok(Since::Unknown), |seq| steps::since(conn, seq))?;
        let is_all = matches!(since, Since::Unknown);
        let position = match since {
            Since::Nothing => None,
            Since::Changed(position, touched) => {
                self.unsaved.merge(touched);
                Some(position)
            }
            Since::Unknown => {
                self.unsaved.merge(self.board.contents());
                self.unsaved.merge(store::live::everything(conn)?);
                Some(steps::position(conn)?)
            }
        };
        self.board.advance_to(now());
        store::live::reload(conn, &self.shared.plans, &mut self.board, &self.unsaved)?;
        let touched = std::mem::take(&mut self.unsaved);
        (self.may_be_behind, self.checked_at) = (false, Instant::now());
        if let Some(position) = position {
            self.seq = Some(position.seq);
            self.board.put_next_id(position.next_id);
            if is_all { self.shared.signals.fire_all() } else { self.shared.signals.fire(touched.all_topics()) }
        }
        self.send_stops();
        Ok(())
    }

    /// Applies and writes one step. Returns nothing if the board turns out to have been behind.
    fn attempt(&mut self, conn: &mut PgConnection, changes: &mut [Box<dyn Change>]) -> StoreResult<Option<Changes>> {
        let seq = self.seq.unwrap_or_default();
        let is_open = |worker, session: &Session| {
            !session.orders.is_closed() && self.board.session_of(worker) == Some(session.number)
        };
        self.sessions.retain(|&worker, session| is_open(worker, session));
        self.board.retain_attached(|worker| self.sessions.contains_key(worker));
        for change in changes.iter() {
            store::live::fetch_runs(conn, &self.shared.plans, &mut self.board, change.runs())?;
        }
        let questions: Vec<Question> = self.board.questions().take(MOST_QUESTIONS).cloned().collect();
        let answers = questions.iter().map(|question| store::history::answer(conn, &self.board, question));
        let answers = answers.collect::<StoreResult<Vec<_>>>()?;

        self.board.advance_to(now());
        questions.iter().zip(answers).for_each(|(question, answer)| self.board.answer(question, answer));
        changes.iter_mut().for_each(|change| change.apply(&mut self.board));
        self.board.settle();

        let done = self.board.take_changes();
        // Until it is known to be committed.
        self.disown(&done.touched);
        let holds = match done.is_empty() {
            // A refusal changes nothing, yet it too must rest on the latest state.
            true => changes.is_empty() || steps::position(conn)?.seq == seq,
            false => store::commit::commit(conn, seq + 1, &self.board, &done)?,
        };
        Ok(holds.then_some(done))
    }

    /// Notes what must be read again, should a step not be committed.
    fn disown(&mut self, touched: &Touched) {
        self.unsaved.whole_runs.extend(touched.whole_runs.iter().chain(&touched.runs));
        self.unsaved.whole_runs.extend(touched.instances.iter().map(|key| key.run));
        self.unsaved.dags.extend(touched.dags.iter().cloned());
        self.unsaved.chores.extend(&touched.chores);
    }

    /// All that follows a commit.
    fn act(&mut self, done: Changes, began: Instant) {
        self.unsaved = Touched::default();
        if !done.is_empty() {
            self.seq = self.seq.map(|seq| seq + 1);
            self.checked_at = Instant::now();
            self.shared.metrics.observe(&done, began.elapsed());
            let Changes { starts, touched, .. } = done;
            for (worker, lease, job) in starts {
                self.send(worker, Order::Start(lease, job));
                self.batching.note_start(lease);
            }
            self.shared.signals.fire(touched.all_topics());
            self.shared.peers.ring();
        }
        self.send_stops();
        self.board.shed();
    }

    fn send_stops(&mut self) {
        for (worker, lease) in self.board.take_stops() {
            self.send(worker, Order::Stop(lease));
        }
    }

    /// An order that cannot be delivered is given again when its worker attaches anew.
    fn send(&self, worker: WorkerId, order: Order) {
        if let Some(session) = self.sessions.get(&worker) {
            let _ = session.orders.send(order);
        }
    }
}

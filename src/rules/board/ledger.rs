//! The indexes over the board's records, and the only code that changes a record.
//!
//! Every change, whether made here or read from another replica, takes the record's old footprint out of the
//! indexes and puts its new one in. So a board that got to some state step by step equals one loaded in that state.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    Agenda, Board,
    live_run::{LiveRun, Past, Spot},
    records::{ChoreRecord, Instance, Lease, RunRecord},
    timers::Timer,
};
use crate::{
    model::{
        event::Event,
        ids::{BackfillId, ChoreId, LeaseId, Name, RunKey, WorkerId},
        run::Run,
        state::{Hold, RunState, TaskState},
        time::Timestamp,
        touched::Topic,
    },
    rules::{
        admission::{Admission, Limit, Line},
        graph::TaskIndex,
        trigger::Seen,
    },
};

#[derive(Debug, Default)]
pub(super) struct Ledger {
    pub admission: Admission,
    pub timers: BTreeSet<(Timestamp, Timer)>,
    pub leases: HashMap<LeaseId, Holder>,
    pub loads: HashMap<WorkerId, Load>,
    pub gates: HashMap<Gate, RunLine>,
    /// Chores that no worker has, by queue.
    pub idle_chores: BTreeMap<Option<Name>, BTreeSet<ChoreId>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Holder {
    Instance(Spot),
    Chore(ChoreId),
}

/// What a worker has been given.
#[derive(Debug, Default)]
pub(super) struct Load {
    pub leases: BTreeSet<LeaseId>,
    pub slots: u32,
    pub chores: u32,
}

/// The `max_active_runs` that a run counts against.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Gate {
    Dag(Name),
    Backfill(BackfillId),
}

impl Gate {
    pub fn of(run: &Run) -> Self {
        run.backfill.map_or_else(|| Self::Dag(run.dag_id.clone()), Self::Backfill)
    }
}

#[derive(Debug, Default)]
pub(super) struct RunLine {
    /// By logical date.
    pub queued: BTreeSet<(Timestamp, RunKey)>,
    pub running: BTreeSet<RunKey>,
}

/// The part of an instance that the indexes depend on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Footprint {
    state: TaskState,
    lease: Option<Lease>,
    hold: Option<Hold>,
    due_at: Option<Timestamp>,
}

impl Footprint {
    pub fn of(instance: &Instance) -> Self {
        let course = &instance.course;
        Self { state: instance.state, lease: course.lease, hold: course.hold, due_at: course.due_at }
    }

    /// Whether it stands in line: to start, or to have its remote job watched again.
    pub fn is_ready(self) -> bool {
        self.lease.is_none() && (self.state == TaskState::Scheduled || self.hold.is_some())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Entry {
    In,
    Out,
}

impl Entry {
    fn count(self, counter: &mut usize, applies: bool) {
        match self {
            Self::In => *counter += usize::from(applies),
            Self::Out => *counter -= usize::from(applies),
        }
    }

    pub fn list<T: Ord>(self, set: &mut BTreeSet<T>, item: T) {
        match self {
            Self::In => set.insert(item),
            Self::Out => set.remove(&item),
        };
    }
}

impl Ledger {
    fn post_lease(&mut self, entry: Entry, lease: Lease, holder: Holder, takes_slot: bool) {
        let load = self.loads.entry(lease.worker).or_default();
        let (slots, chores) = (u32::from(takes_slot), u32::from(matches!(holder, Holder::Chore(_))));
        entry.list(&mut load.leases, lease.id);
        if entry == Entry::In {
            (load.slots, load.chores) = (load.slots + slots, load.chores + chores);
            self.leases.insert(lease.id, holder);
            return;
        }
        (load.slots, load.chores) = (load.slots - slots, load.chores - chores);
        if load.leases.is_empty() {
            self.loads.remove(&lease.worker);
        }
        self.leases.remove(&lease.id);
        if takes_slot {
            self.admission.reopen_worker_lines();
        }
    }

    pub fn post_instance(&mut self, entry: Entry, live: &mut LiveRun, spot: Spot, print: Footprint) {
        let task = &mut live.tasks[spot.task];
        entry.count(&mut task.waiting, print.state == TaskState::None);
        entry.count(&mut task.removed, print.state == TaskState::Removed);
        entry.count(&mut live.unfinished, !print.state.is_finished());
        entry.count(&mut live.leased, print.lease.is_some());
        for &scope in &live.plan.tasks[spot.task].scopes {
            entry.count(&mut live.scopes[scope].open, !print.state.is_finished() || print.lease.is_some());
            entry.count(&mut live.scopes[scope].scheduled, print.state == TaskState::Scheduled);
        }
        if let Some(due_at) = print.due_at {
            entry.list(&mut self.timers, (due_at, Timer::Instance(spot)));
        }
        if let Some(lease) = print.lease {
            self.post_lease(entry, lease, Holder::Instance(spot), print.hold == Some(Hold::Slot));
        }
        let claims = live.claims(spot.task, print.hold, print.state);
        let in_line = print.is_ready().then(|| (live.needs(spot.task, print.hold), live.ticket(spot)));
        if entry == Entry::In {
            live.tasks[spot.task].own.shift(Seen::NOTHING, Seen::of(print.state));
            self.admission.claim(claims);
            in_line.into_iter().for_each(|(needs, ticket)| self.admission.enter(needs, ticket));
        } else {
            live.tasks[spot.task].own.shift(Seen::of(print.state), Seen::NOTHING);
            self.admission.release(claims);
            in_line.into_iter().for_each(|(needs, ticket)| self.admission.leave(needs, ticket));
        }
    }

    pub fn post_run(&mut self, entry: Entry, live: &LiveRun, agenda: &mut Agenda) {
        let (run, gate) = (live.run(), Gate::of(live.run()));
        let line = self.gates.entry(gate.clone()).or_default();
        match run.state {
            RunState::Queued => entry.list(&mut line.queued, (run.logical_date, run.key)),
            RunState::Running => entry.list(&mut line.running, run.key),
            RunState::Success | RunState::Failed => {}
        }
        if line.queued.is_empty() && line.running.is_empty() {
            self.gates.remove(&gate);
        }
        for timer in live.timers() {
            entry.list(&mut self.timers, timer);
        }
        match entry {
            Entry::In => self.admission.claim(live.held_slots()),
            Entry::Out => self.admission.release(live.held_slots()),
        }
        for scope in 0..live.scopes.len() {
            self.admission.reopen(Line::Limit(Limit::Held(run.key, scope)));
        }
        agenda.gates.insert(gate);
        agenda.dags.insert(run.dag_id.clone());
        agenda.runs.insert(run.key);
    }

    pub fn post_chore(&mut self, entry: Entry, id: ChoreId, record: &ChoreRecord) {
        if let Some(lease) = record.lease {
            return self.post_lease(entry, lease, Holder::Chore(id), false);
        }
        let idle = self.idle_chores.entry(record.queue.clone()).or_default();
        entry.list(idle, id);
        if idle.is_empty() {
            self.idle_chores.remove(&record.queue);
        }
    }
}

impl Agenda {
    /// Tells a task's dependents how it stands, if that has changed.
    pub fn spread(&mut self, live: &mut LiveRun, task: TaskIndex) {
        let (run, after) = (live.run().key, live.tasks[task].standing());
        let before = std::mem::replace(&mut live.tasks[task].shown, after);
        if before == after {
            return;
        }
        for link in &live.plan.tasks[task].dependents {
            let tally = &mut live.tasks[link.task].around[link.kind as usize];
            let seen = tally.seen();
            if !link.by_index {
                tally.shift(before, after);
            }
            if link.by_index || tally.seen() != seen {
                self.tasks.insert((run, link.task));
            }
        }
        if !self.past_waiters.is_empty() {
            let awaited = (live.run().dag_id.clone(), live.plan.task(task).task_id.clone());
            self.stirred.extend(self.past_waiters.remove(&awaited).unwrap_or_default());
        }
    }

    /// Lists what an instance's move from `before` may have made possible.
    fn follow(&mut self, live: &mut LiveRun, spot: Spot, before: TaskState) {
        let after = live.get(spot).state;
        if after == TaskState::None && before != after {
            live.tasks[spot.task].past = Past::Unknown;
            self.tasks.insert((spot.run, spot.task));
        }
        if Seen::of(before) != Seen::of(after) {
            self.spread(live, spot.task);
            let paired = live.plan.tasks[spot.task].dependents.iter().filter(|link| link.by_index);
            self.instances.extend(paired.map(|link| Spot { task: link.task, ..spot }));
        }
        if live.unfinished == 0 || !live.scopes.is_empty() || live.run().state.is_finished() {
            self.runs.insert(spot.run);
        }
    }
}

impl Board {
    pub(super) fn live(&self, run: RunKey) -> &LiveRun {
        &self.runs[&run]
    }

    pub(super) fn instance(&self, spot: Spot) -> &Instance {
        self.live(spot.run).get(spot)
    }

    /// Edits an instance and keeps the indexes true. Returns the state that it had.
    pub(super) fn reindex(&mut self, spot: Spot, edit: impl FnOnce(&mut Instance)) -> TaskState {
        let live = self.runs.get_mut(&spot.run).expect("a spot is only made for a run on the board");
        let before = Footprint::of(live.get(spot));
        if let Some(instance) = live.tasks[spot.task].get_mut(spot.map_index) {
            edit(instance);
        }
        let after = Footprint::of(live.get(spot));
        if before != after {
            self.ledger.post_instance(Entry::Out, live, spot, before);
            self.ledger.post_instance(Entry::In, live, spot, after);
            self.agenda.follow(live, spot, before.state);
        }
        before.state
    }

    /// Edits an instance as part of this step.
    pub(super) fn change(&mut self, spot: Spot, edit: impl FnOnce(&mut Instance)) {
        let before = self.reindex(spot, edit);
        let live = &self.runs[&spot.run];
        let (instance, spec) = (live.get(spot), live.plan.task(spot.task));
        self.changes.touched.instances.insert(live.key(spot));
        if instance.state == before {
            return;
        }
        self.changes.touched.topics.extend([Topic::Tasks(spot.run), Topic::Progress(live.run().dag_id.clone())]);
        if !matches!(instance.state, TaskState::None | TaskState::Scheduled) {
            let failed = matches!(instance.state, TaskState::Failed | TaskState::UpForRetry);
            let event = Event {
                owner: Some(spec.owner.clone()),
                extra: instance.cause.as_deref().filter(|_| failed).map(cause_as_extra),
                ..self.event_at(spot, Event::named(instance.state.as_str()))
            };
            self.changes.events.push(event);
        }
    }

    fn event_at(&self, spot: Spot, event: Event) -> Event {
        let live = &self.runs[&spot.run];
        Event {
            task_id: Some(live.plan.task(spot.task).task_id.clone()),
            map_index: Some(spot.map_index),
            try_number: Some(live.get(spot).try_number),
            ..event.of_run(live.run())
        }
    }

    /// `event` with the attempt that holds a lease named in it, if one does.
    pub fn event_under(&self, lease: LeaseId, event: Event) -> Event {
        match self.ledger.leases.get(&lease) {
            Some(&Holder::Instance(spot)) => self.event_at(spot, event),
            _ => event,
        }
    }

    /// Edits a run's own record and keeps the indexes true.
    pub(super) fn reindex_run(&mut self, run: RunKey, edit: impl FnOnce(&mut RunRecord)) {
        let live = self.runs.get_mut(&run).expect("only a run on the board is edited");
        let was_running = live.run().state == RunState::Running;
        self.ledger.post_run(Entry::Out, live, &mut self.agenda);
        edit(&mut live.record);
        self.ledger.post_run(Entry::In, live, &mut self.agenda);
        if !was_running && live.run().state == RunState::Running {
            self.agenda.tasks.extend((0..live.tasks.len()).map(|task| (run, task)));
        }
    }

    /// Edits a run's own record as part of this step.
    pub(super) fn change_record(&mut self, run: RunKey, edit: impl FnOnce(&mut RunRecord)) {
        let before = self.live(run).run().state;
        self.reindex_run(run, edit);
        self.changes.touched.runs.insert(run);
        if self.live(run).run().state != before {
            self.announce_run(run);
        }
    }

    pub(super) fn change_run(&mut self, run: RunKey, edit: impl FnOnce(&mut Run)) {
        self.change_record(run, |record| edit(Arc::make_mut(&mut record.run)));
    }

    pub(super) fn announce_run(&mut self, key: RunKey) {
        let run = self.runs[&key].run();
        self.changes.touched.topics.insert(Topic::Progress(run.dag_id.clone()));
        let extra = run.cause.as_deref().map(cause_as_extra);
        self.changes.events.push(Event { extra, ..Event::named(format!("dag_run.{}", run.state)).of_run(run) });
    }

    /// Replaces or removes a chore and keeps the indexes true.
    pub(super) fn reindex_chore(&mut self, id: ChoreId, record: Option<ChoreRecord>) -> Option<ChoreRecord> {
        let before = self.chores.remove(&id);
        if let Some(before) = &before {
            self.ledger.post_chore(Entry::Out, id, before);
        }
        if let Some(record) = record {
            self.ledger.post_chore(Entry::In, id, &record);
            self.chores.insert(id, record);
        }
        before
    }
}

fn cause_as_extra(cause: &str) -> String {
    serde_json::json!({"cause": cause}).to_string()
}

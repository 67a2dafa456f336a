//! The board: every live run, and all that decides what happens to it next.
//!
//! It is a pure state machine. Callers change it, [`Board::settle`] draws every consequence, and the [`Changes`]
//! say what to store and whom to tell. What it cannot know, because it lies in history, it asks as a [`Question`].

mod changes;
mod chores;
mod datasets;
mod dispatch;
mod expansion;
mod figures;
mod leases;
mod ledger;
mod live_run;
mod load;
mod progress;
mod records;
mod reports;
mod reruns;
mod runs;
mod schedules;
mod timers;
mod why;

use std::collections::{BTreeMap, BTreeSet, HashMap};

pub use changes::{Birth, Changes, Delivery, LogChunk, Rendering};
pub use figures::{PoolUse, QueueUse};
pub use live_run::Placement;
pub use load::Instances;
pub use records::{
    Backfill, Capacity, ChoreRecord, Course, DagRecord, Instance, Lease, Output, Pool, RunRecord, Worker,
};
pub use reruns::{Clear, ClearFilter};
pub use runs::NewRun;
pub use why::{Reason, Waiting, paused};

use self::{
    ledger::{Gate, Ledger},
    live_run::{LiveRun, Spot},
};
use super::{graph::TaskIndex, past::Predecessor, timetable::ScheduledRun};
use crate::model::{
    dataset::DatasetEvent,
    event::Event,
    ids::{ChoreId, LeaseId, Name, RunKey, WorkerId},
    limits::InputLimits,
    state::RunState,
    time::Timestamp,
};

/// The server-wide settings that the rules obey.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// Whether schedules and datasets make runs.
    pub schedules: bool,
    pub parallelism: Option<u32>,
    pub max_active_runs: u32,
    pub max_active_tasks: u32,
    pub limits: InputLimits,
}

/// Why the board turned a request down. It has then changed nothing.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
}

/// Something that only history can tell. It is answered from committed state, before a step's other work.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Question {
    /// Has this DAG a run already with the date, or the id, of the one that is due?
    IsDateTaken { dag_id: Name, logical_date: Timestamp },
    /// Which dataset events are queued for this DAG?
    QueuedEvents { dag_id: Name },
    /// How did this task fare in the run before this one?
    Predecessor { run: RunKey, task: TaskIndex },
    /// What are the states of the DAG's latest runs?
    LatestStates { dag_id: Name, count: u32 },
}

#[derive(Clone, Debug)]
pub enum Answer {
    IsDateTaken(bool),
    QueuedEvents(Vec<DatasetEvent>),
    Predecessor(Option<Box<Predecessor>>),
    LatestStates(Vec<RunState>),
}

#[derive(Debug)]
pub struct Board {
    policy: Policy,
    now: Timestamp,
    next_id: i64,
    dags: HashMap<Name, LiveDag>,
    /// The DAGs that wait for each dataset.
    consumers: HashMap<Name, BTreeSet<Name>>,
    runs: HashMap<RunKey, LiveRun>,
    chores: HashMap<ChoreId, ChoreRecord>,
    capacity: Capacity,
    /// The workers that this replica can give orders to.
    attached: BTreeSet<WorkerId>,
    ledger: Ledger,
    agenda: Agenda,
    questions: BTreeSet<Question>,
    changes: Changes,
}

#[derive(Debug)]
struct LiveDag {
    record: DagRecord,
    next_run: Option<ScheduledRun>,
    /// Whether its queue of dataset events may have grown since it was last asked for.
    has_news: bool,
}

/// What has to be looked at again.
#[derive(Debug, Default)]
struct Agenda {
    tasks: BTreeSet<(RunKey, TaskIndex)>,
    instances: BTreeSet<Spot>,
    runs: BTreeSet<RunKey>,
    /// Runs that may be done with, and are dropped once that is stored.
    ended: BTreeSet<RunKey>,
    gates: BTreeSet<Gate>,
    dags: BTreeSet<Name>,
    /// Tasks that the run before holds back, by DAG and by the task whose end may free them.
    past_waiters: BTreeMap<(Name, Name), BTreeSet<(RunKey, TaskIndex)>>,
    /// Tasks whose knowledge of the past is no longer good once this step is over.
    stirred: BTreeSet<(RunKey, TaskIndex)>,
    /// Leases whose workers may have to be told to stop.
    doubtful: Vec<(WorkerId, LeaseId)>,
}

impl Board {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            now: Timestamp::UNIX_EPOCH,
            next_id: 1,
            dags: HashMap::new(),
            consumers: HashMap::new(),
            runs: HashMap::new(),
            chores: HashMap::new(),
            capacity: Capacity::default(),
            attached: BTreeSet::new(),
            ledger: Ledger::default(),
            agenda: Agenda::default(),
            questions: BTreeSet::new(),
            changes: Changes::default(),
        }
    }

    /// Sets the time of all that follows. It never goes back.
    pub fn advance_to(&mut self, now: Timestamp) {
        self.now = self.now.max(now);
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Adds an entry to the event log, in the same commit as the step.
    pub fn record(&mut self, event: Event) {
        self.changes.events.push(event);
    }

    /// Draws the consequences of what has changed and of the time, until there are no more.
    pub fn settle(&mut self) {
        self.fire_timers();
        self.recover_from_lost_workers();
        loop {
            // Whole tasks first: one may have to be expanded again before any of its instances is judged.
            if let Some((run, task)) = self.agenda.tasks.pop_first() {
                self.judge_task(run, task);
            } else if let Some(spot) = self.agenda.instances.pop_first() {
                self.judge_instance(spot);
            } else if let Some(run) = self.agenda.runs.pop_first() {
                self.review_run(run);
            } else if let Some(gate) = self.agenda.gates.pop_first() {
                self.start_runs(&gate);
            } else if let Some(dag_id) = self.agenda.dags.pop_first() {
                self.consider_new_run(&dag_id);
            } else if !self.admit_next() {
                break;
            }
        }
        self.ask_again_about_the_past();
        self.hand_out_chores();
    }

    pub fn questions(&self) -> impl Iterator<Item = &Question> {
        self.questions.iter()
    }

    pub fn answer(&mut self, question: &Question, answer: Answer) {
        self.questions.remove(question);
        match (question, answer) {
            (Question::IsDateTaken { dag_id, logical_date }, Answer::IsDateTaken(taken)) => {
                self.make_scheduled_run(dag_id, *logical_date, taken);
            }
            (Question::QueuedEvents { dag_id }, Answer::QueuedEvents(events)) => self.make_dataset_run(dag_id, &events),
            (Question::Predecessor { run, task }, Answer::Predecessor(before)) => {
                self.learn_past(*run, *task, before.as_deref());
            }
            (Question::LatestStates { dag_id, count }, Answer::LatestStates(states)) => {
                self.pause_if_failing(dag_id, *count, &states);
            }
            (question, answer) => unreachable!("{answer:?} does not answer {question:?}"),
        }
    }

    /// What has changed since this was last called.
    pub fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }

    /// The next free id, which is stored with each step.
    pub fn next_id(&self) -> i64 {
        self.next_id
    }

    fn fresh_id(&mut self) -> i64 {
        self.next_id += 1;
        self.next_id - 1
    }
}

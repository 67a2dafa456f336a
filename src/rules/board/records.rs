//! What the board keeps and the store saves. Everything else on the board follows from these.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    model::{
        ids::{BackfillId, LeaseId, Name, VersionId, WorkerId},
        is_default,
        job::{Chore, Memo},
        run::Run,
        state::{Hold, TaskState},
        time::{Interval, Timestamp},
        worker::WorkerSpec,
    },
    rules::plan::Plan,
};

#[derive(Clone, Debug)]
pub struct DagRecord {
    pub plan: Arc<Plan>,
    pub is_paused: bool,
    pub is_active: bool,
    /// The data interval of the last run that its schedule made.
    pub last_interval: Option<Interval>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RunRecord {
    pub run: Arc<Run>,
    /// The scopes, by name, whose `hold_pool` slot it has taken.
    pub holds: BTreeSet<Name>,
    pub deadline_missed: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instance {
    pub state: TaskState,
    pub try_number: i32,
    pub max_tries: i32,
    pub version: Option<VersionId>,
    pub queued_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub hostname: Option<Name>,
    pub unixname: Option<Name>,
    pub pid: Option<i32>,
    /// Why the latest try failed.
    pub cause: Option<Name>,
    pub course: Course,
}

/// The scheduler's own notes on a task instance.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Course {
    /// Its live attempt. That may outlast its state, while it is being stopped.
    #[serde(skip_serializing_if = "is_default")]
    pub lease: Option<Lease>,
    /// What it counts against. It has a hold without a lease while its remote job waits for a new watcher.
    #[serde(skip_serializing_if = "is_default")]
    pub hold: Option<Hold>,
    /// When it is retried, or its suspension ends.
    #[serde(skip_serializing_if = "is_default")]
    pub due_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub first_started_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub output: Output,
    /// The tasks that it ruled out, so that they are skipped again when they are cleared.
    #[serde(skip_serializing_if = "is_default")]
    pub skips: BTreeSet<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub memo: Option<Box<Memo>>,
    /// What it waits for.
    #[serde(skip_serializing_if = "is_default")]
    pub subject: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub sla_missed: bool,
}

impl Course {
    pub fn has_remote_job(&self) -> bool {
        self.memo.as_ref().is_some_and(|memo| memo.remote_job)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub id: LeaseId,
    pub worker: WorkerId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stopping: bool,
    /// Whether its pod has been given up, and is refused from now on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recalled: bool,
}

impl Lease {
    pub fn new(id: LeaseId, worker: WorkerId) -> Self {
        Self { id, worker, stopping: false, recalled: false }
    }
}

/// What a task returned, as far as expanding over it goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Output {
    #[default]
    Nothing,
    Single,
    Items(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ChoreRecord {
    pub chore: Arc<Chore>,
    /// Absent when any worker will do.
    pub queue: Option<Name>,
    pub lease: Option<Lease>,
}

/// The pools, backfills and workers.
#[derive(Clone, Debug, Default)]
pub struct Capacity {
    pub pools: std::collections::HashMap<Name, Pool>,
    pub backfills: std::collections::HashMap<BackfillId, Backfill>,
    pub workers: std::collections::BTreeMap<WorkerId, Worker>,
    pub reserved_queues: BTreeSet<Name>,
}

#[derive(Clone, Copy, Debug)]
pub struct Pool {
    /// Absent means no limit.
    pub slots: Option<u32>,
    pub include_deferred: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Backfill {
    pub max_active_runs: u32,
    pub is_paused: bool,
}

#[derive(Clone, Debug)]
pub struct Worker {
    pub spec: WorkerSpec,
    pub draining: bool,
    /// Counts its streams of orders. Only the replica that has the latest may give it jobs.
    pub session: i32,
}

impl Capacity {
    /// Whether a worker takes new jobs from a queue; with none, whether it takes any.
    pub fn serves(&self, worker: &Worker, queue: Option<&Name>) -> bool {
        let listens = |queue| match &worker.spec.queues {
            Some(queues) => queues.contains(queue),
            None => !self.reserved_queues.contains(queue),
        };
        !worker.draining && worker.spec.slots > 0 && queue.is_none_or(listens)
    }
}

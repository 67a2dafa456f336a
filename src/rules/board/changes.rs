//! What a step has done, for the store to write and the scheduler to act on once that is committed.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bytes::Bytes;
use indexmap::IndexMap;
use serde_json::Value;

use super::records::Instance;
use crate::model::{
    Object,
    dataset::DatasetEvent,
    event::Event,
    ids::{ChoreId, DatasetEventId, InstanceKey, LeaseId, Name, RunKey, WorkerId},
    job::{Job, Outcome},
    touched::Touched,
};

/// The runs, task instances, DAGs and chores in `touched` are written as the board now has them.
#[derive(Debug, Default)]
pub struct Changes {
    pub touched: Touched,
    pub births: HashMap<RunKey, Birth>,
    pub renderings: HashMap<InstanceKey, Rendering>,
    pub earlier_tries: Vec<(InstanceKey, Instance)>,
    /// Instances whose XComs are deleted before `xcoms` are written.
    pub stale_xcoms: BTreeSet<InstanceKey>,
    pub xcoms: BTreeMap<InstanceKey, IndexMap<String, Value>>,
    pub logs: Vec<LogChunk>,
    pub events: Vec<Event>,
    pub chore_outcomes: HashMap<ChoreId, Outcome>,
    pub dataset_events: Vec<DatasetEvent>,
    pub deliveries: Vec<Delivery>,
    pub starts: Vec<(WorkerId, LeaseId, Job)>,
    /// How long each try that was started had been ready.
    pub waits: Vec<chrono::TimeDelta>,
    pub lost_leases: u64,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.touched == Touched::default() && self.events.is_empty() && self.dataset_events.is_empty()
    }
}

/// What is written with a new run and never needed on the board.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Birth {
    pub note: Option<String>,
    pub idempotency_key: Option<String>,
    /// Tells a repeat of the request from another under the same key.
    pub request_digest: Option<String>,
}

#[derive(Debug, Default)]
pub struct Rendering {
    pub fields: Option<Object>,
    pub map_index: Option<String>,
}

#[derive(Debug)]
pub struct LogChunk {
    pub instance: InstanceKey,
    pub try_number: i32,
    pub lease: LeaseId,
    pub sequence: i32,
    pub bytes: Bytes,
}

/// A dataset event in a DAG's queue, or the run that took it from there.
#[derive(Debug, serde::Serialize)]
pub struct Delivery {
    pub event: DatasetEventId,
    pub dag_id: Name,
    pub run: Option<RunKey>,
}

//! The one door between workers and the server.
//!
//! The service implements these traits. The worker inside `serve` calls them directly and a separate worker through
//! a [`Transport`], so both run the same code.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::sync::mpsc;

use crate::model::{
    Object,
    connection::Connection,
    dag::{Manifest, Version},
    dataset::DatasetEvent,
    ids::{InstanceKey, LeaseId, Name, RunKey, VersionId, WorkerId},
    job::{Job, Order, Receipt, Report, base64_bytes},
    run::{Run, RunQuery, Try, XCom, XComQuery},
    time::{Interval, Span, Timestamp},
    worker::{Standing, Welcome, WorkerSpec},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum CallError {
    /// The server or its database cannot be reached just now. Every call may be made again.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    /// Asking again will not help.
    #[error("{0}")]
    Refused(String),
}

pub type CallResult<T> = Result<T, CallError>;

/// Carries calls, as JSON, to a server in another process.
#[async_trait]
pub trait Transport<Call>: Send + Sync {
    async fn send(&self, call: Call) -> CallResult<Value>;
}

fn decode<T: DeserializeOwned>(reply: Value) -> CallResult<T> {
    serde_json::from_value(reply).map_err(|error| CallError::Refused(format!("the reply cannot be read: {error}")))
}

fn encode(reply: impl Serialize) -> CallResult<Value> {
    serde_json::to_value(reply).map_err(|error| CallError::Refused(format!("the reply cannot be sent: {error}")))
}

/// Declares a trait together with an enum of its calls, so that a call crosses a wire with no code of its own:
/// whatever is a [`Transport`] of the enum implements the trait, and the enum's `answer` is the far end.
macro_rules! calls {
    (
        $(#[$doc:meta])*
        pub trait $name:ident, sent as $call:ident {
            $($(#[$about:meta])* $variant:ident: fn $method:ident($($argument:ident: $type:ty),*) -> $reply:ty;)*
        }
    ) => {
        $(#[$doc])*
        #[async_trait]
        pub trait $name: Send + Sync {
            $($(#[$about])* async fn $method(&self, $($argument: $type),*) -> CallResult<$reply>;)*
        }

        #[derive(Debug, Serialize, Deserialize)]
        #[serde(tag = "call", rename_all = "snake_case")]
        pub enum $call {
            $($variant { $($argument: $type),* },)*
        }

        impl $call {
            pub async fn answer(self, by: &dyn $name) -> CallResult<Value> {
                match self {
                    $(Self::$variant { $($argument),* } => encode(by.$method($($argument),*).await?),)*
                }
            }
        }

        #[async_trait]
        impl<T: Transport<$call>> $name for T {
            $(async fn $method(&self, $($argument: $type),*) -> CallResult<$reply> {
                decode(self.send($call::$variant { $($argument),* }).await?)
            })*
        }
    };
}

#[async_trait]
pub trait Coordinator: WorkerCalls {
    /// Opens the stream of orders, which ends when the connection breaks or the worker's lease is over.
    ///
    /// `held` lists the jobs that the worker has and whose last report is unanswered. The server starts again any
    /// that it gave out and the list lacks, and stops any that it no longer wants.
    async fn attach(&self, worker: WorkerId, held: Vec<LeaseId>) -> CallResult<mpsc::UnboundedReceiver<Order>>;

    /// What one job may ask. Calls that change something are refused once its lease has ended.
    fn for_job(&self, lease: LeaseId) -> Arc<dyn JobCalls>;
}

calls! {
    pub trait WorkerCalls, sent as WorkerCall {
        /// Begins a new life, and ends the leases of any earlier one of that name.
        Join: fn join(spec: WorkerSpec, protocol: u32) -> Welcome;
        /// Extends the worker's leases. False means that they have ended: end every job, and join again.
        Renew: fn renew(worker: WorkerId) -> bool;
        /// Asks for no more jobs.
        Drain: fn drain(worker: WorkerId) -> ();
        /// Gives up whatever the worker still holds.
        Leave: fn leave(worker: WorkerId) -> ();
        /// Returns once the report is committed.
        Report: fn report(report: Arc<Report>) -> Receipt;
        Version: fn version(id: VersionId) -> Arc<Version>;
        Manifest: fn manifest(digest: String) -> Manifest;
        /// The contents of bundle files, in the order of their digests.
        Blobs: fn blobs(digests: Vec<String>) -> Vec<Blob>;
        /// Joins like `join`, but goes on with the leases of an earlier life that have not run out, and lists them.
        Resume: fn resume(spec: WorkerSpec, protocol: u32) -> (Welcome, Vec<(LeaseId, Job)>);
        /// A token with which a pod can do this job, and nothing else.
        JobToken: fn job_token(lease: LeaseId) -> String;
        /// What a pod is to do. Absent once the lease has ended.
        Briefing: fn briefing(lease: LeaseId, protocol: u32) -> Option<(Welcome, Job)>;
        /// A pod's form of `renew`, which extends nothing. Absent means: end the job.
        Standing: fn standing(lease: LeaseId) -> Option<Standing>;
        /// Refuses an attempt's pod from now on, while the lease stays. False if there is no such attempt.
        Recall: fn recall(lease: LeaseId) -> bool;
    }
}

calls! {
    pub trait JobCalls, sent as JobCall {
        Variable: fn variable(key: String) -> Option<String>;
        SetVariable: fn set_variable(key: String, value: String, description: Option<String>) -> ();
        DeleteVariable: fn delete_variable(key: String) -> ();
        Connection: fn connection(conn_id: String) -> Option<Connection>;
        Xcoms: fn xcoms(query: XComQuery) -> Vec<XCom>;
        Runs: fn runs(query: RunQuery) -> Vec<Run>;
        /// The task instances of a run: all of them, or those of some tasks.
        Tries: fn tries(run: RunKey, task_ids: Option<Vec<Name>>) -> Vec<Try>;
        /// The version that a new run of an active DAG would get.
        LatestVersion: fn latest_version(dag_id: Name) -> Option<VersionId>;
        /// The dataset events that started a run, oldest first.
        TriggeringEvents: fn triggering_events(run: RunKey) -> Vec<DatasetEvent>;
        /// The latest events of a dataset, oldest first.
        DatasetEvents: fn dataset_events(uri: Name) -> Vec<DatasetEvent>;
        Trigger: fn trigger(child: ChildRun) -> Run;
        /// Returns as soon as the subject is found otherwise than `seen`, or when `timeout` is up.
        /// With no `seen` it returns at once.
        Watch: fn watch(subject: Subject, seen: Option<Vec<Sighting>>, timeout: Span) -> Vec<Sighting>;
        /// The end of a try's log.
        LogTail: fn log_tail(instance: InstanceKey, try_number: i32, lines: u32) -> String;
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Blob(#[serde(with = "base64_bytes")] pub Bytes);

/// A run that a task asks for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChildRun {
    pub dag_id: Name,
    pub run_id: Option<Name>,
    pub logical_date: Option<Timestamp>,
    pub conf: Object,
    /// Asking again with the same key finds the same run, and neither conflicts with it nor clears it.
    pub idempotency_key: String,
    /// Clear a run that has this id or date, instead of a conflict.
    pub reset: bool,
}

/// Runs of another DAG, and tasks in them, that a task waits for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subject {
    pub dag_id: Name,
    pub runs: RunChoice,
    /// Empty when only the runs' own states matter.
    pub task_ids: Vec<Name>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunChoice {
    Id(Name),
    /// Those with these logical dates.
    Dates(Vec<Timestamp>),
    /// The latest whose logical date is not after this.
    Latest(Timestamp),
    /// Those whose data interval overlaps this.
    Overlapping(Interval),
}

/// A run that was found, with the instances of the tasks that were asked about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    pub run_id: Name,
    pub logical_date: Timestamp,
    pub interval: Interval,
    pub state: crate::model::state::RunState,
    pub tasks: Vec<(Name, crate::model::state::TaskState)>,
}

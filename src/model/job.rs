//! What passes between the scheduler and a worker: jobs one way, reports the other.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Object,
    dag::BundleRef,
    deployment::Caution,
    ids::{LeaseId, Name, VersionId},
    run::{Run, Try},
    state::{Hold, Occasion, TaskState},
    time::{Span, Timestamp},
};

/// What the scheduler tells a worker, always after the commit that decided it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Start(LeaseId, Job),
    /// End the job's processes, pod or remote job, then report [`Outcome::Stopped`]. It may come more than once.
    Stop(LeaseId),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Job {
    Attempt(Box<Attempt>),
    Chore(Arc<Chore>),
}

/// One stretch of a try. A try takes several when it is suspended, or resumed after its worker was lost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub run: Arc<Run>,
    pub version: VersionId,
    pub task_id: Name,
    pub map_index: i32,
    /// How many instances the task was expanded into.
    pub map_length: Option<u32>,
    pub try_number: i32,
    pub max_tries: i32,
    /// When this try first started. Timeouts count from here, so they outlive restarts.
    pub started_at: Timestamp,
    /// When the first try since the last clear started.
    pub first_started_at: Timestamp,
    /// What it counts against from the start. A built-in sensor is started already waiting, without a slot.
    pub hold: Hold,
    pub memo: Option<Memo>,
}

impl Attempt {
    /// Its try, as the task itself sees it.
    pub fn running_try(&self) -> Try {
        Try {
            task_id: self.task_id.clone(),
            map_index: self.map_index,
            state: TaskState::Running,
            try_number: self.try_number,
            max_tries: self.max_tries,
            started_at: Some(self.started_at),
            ended_at: None,
        }
    }
}

/// What an attempt leaves for the next. It outlives suspensions, lost workers and retries, but not a clear.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memo {
    pub value: Value,
    /// Whether it names a job that may be running elsewhere. If so, losing the worker costs no try, and the job is
    /// stopped by a [`Chore::Abort`] should its task be ended while no worker watches it.
    pub remote_job: bool,
}

/// A job that is not a task attempt. It is given out again if its worker is lost, so it runs at least once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Chore {
    React(Box<Reaction>),
    /// Stop the remote job in this attempt's memo.
    Abort(Box<Attempt>),
    /// Run Python files; the result is a list of [`ParsedFile`].
    Parse(ParseRequest),
    /// The result is a [`ConnectionVerdict`]. Chores are stored, so the connection is sealed: the worker gets it by
    /// asking for the connection `conn_id` under this chore's lease.
    TestConnection {
        conn_id: String,
        sealed: String,
    },
}

/// Callbacks and alerts that are due. What they print is added to the task's log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reaction {
    pub occasion: Occasion,
    pub run: Arc<Run>,
    /// The task concerned. Absent when it is the run's own success, failure or deadline.
    /// A missed SLA names its task, yet the reactions are the DAG's.
    pub task: Option<Try>,
    pub failure: Option<Failure>,
    /// For a run, Airflow's `context["reason"]`: `success`, `task_failure`, `timed_out` and so on.
    pub reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ParseRequest {
    pub bundle: BundleRef,
    pub files: Vec<String>,
}

/// What running one Python file gave.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ParsedFile {
    pub file: String,
    /// One for each DAG, in the form that `document::from_python` reads.
    pub documents: Vec<Value>,
    /// The traceback, if the file failed; it then has no documents.
    pub error: Option<String>,
    pub warnings: Vec<Caution>,
    pub reads: Reads,
}

/// What a file read while it ran.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reads {
    pub clock: bool,
    pub variables: Vec<String>,
    pub connections: Vec<String>,
    /// Files outside the bundle, the network, other programs.
    pub outside: bool,
    /// Environment variables, which differ between workers but stay the same on each, so they make no file volatile.
    pub environment: bool,
    /// The other files of the bundle that it imported, opened or looked for, and the folders that it listed.
    pub files: Vec<String>,
}

impl Reads {
    pub fn is_volatile(&self) -> bool {
        self.clock || self.outside || !self.variables.is_empty() || !self.connections.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConnectionVerdict {
    pub works: bool,
    pub message: String,
}

/// Everything new about a job. It is stored whole or not at all, and sending it twice is harmless.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub lease: LeaseId,
    /// Counts a job's reports from 0. A worker sends the next only when the last was answered.
    pub sequence: i32,
    /// Output since the last report, with secrets masked.
    #[serde(with = "base64_bytes")]
    pub log: Bytes,
    /// Keys and values, within the size limit.
    pub xcoms: Vec<(String, Value)>,
    /// The templated fields after rendering, with secrets masked.
    pub rendered: Option<Object>,
    pub rendered_map_index: Option<String>,
    pub pid: Option<i32>,
    pub memo: Option<Memo>,
    pub wait: Option<Wait>,
    pub outcome: Option<Outcome>,
}

/// The attempt stays with its worker but only waits, so it gives back what it no longer needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    /// Never more than it held before.
    pub hold: Hold,
    /// `running`, `up_for_reschedule` or `deferred`.
    pub shown_as: TaskState,
    /// Completes "waits for …" in `why`.
    pub subject: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Succeeded(Success),
    Skipped,
    Failed(Failure),
    /// Give everything back, and start this try again at `until`.
    Suspended {
        until: Timestamp,
        shown_as: TaskState,
        subject: String,
    },
    /// The worker ended it, on an order or because it is shutting down. Unless that was ordered, it counts as lost.
    Stopped,
    /// Its pod was taken away. The text completes "the attempt ended because …".
    Lost(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Success {
    /// Downstream tasks that a branch or a short circuit rules out.
    pub skip: Vec<Name>,
    /// `extra` for the events of its outlets, by URI. A URI that is no outlet gets an event too, as through an alias.
    pub outlet_extras: Vec<(Name, Object)>,
    /// The result of a chore whose caller waits for one.
    pub result: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Failure {
    pub message: String,
    /// The class of `context["exception"]`, with its module unless it is one of Airflow's or Python's own.
    pub class: String,
    /// The exception's arguments, where they are not just the message.
    pub arguments: Option<Vec<Value>>,
    /// Fail for good, whatever retries are left.
    pub fatal: bool,
}

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self::of_class("AirflowException", message)
    }

    pub fn of_class(class: &str, message: impl Into<String>) -> Self {
        Self { message: message.into(), class: class.into(), ..Self::default() }
    }

    pub fn past_execution_timeout(limit: Span) -> Self {
        Self::of_class("AirflowTaskTimeout", format!("The task ran past its `execution_timeout` of {limit}"))
    }

    pub fn fatal(self) -> Self {
        Self { fatal: true, ..self }
    }
}

/// Whether the job that was reported on is still wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Receipt {
    Recorded,
    /// Its lease has ended and the report changed nothing: end the job, and report no more.
    Stale,
}

pub(crate) mod base64_bytes {
    use base64::{Engine, prelude::BASE64_STANDARD};
    use bytes::Bytes;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map(Bytes::from).map_err(D::Error::custom)
    }
}

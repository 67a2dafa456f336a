//! Runs, task instances and XComs, as workers and callers see them.

use std::sync::Arc;

use chrono::{DateTime, TimeZone};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Object,
    ids::{BackfillId, Name, RunKey, VersionId},
    state::{RunState, RunType, TaskState},
    time::{Interval, Timestamp, isoformat},
};

/// The XCom that holds what a task returned.
pub const RETURN_VALUE: &str = "return_value";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub key: RunKey,
    pub dag_id: Name,
    pub run_id: Name,
    pub run_type: RunType,
    pub state: RunState,
    pub version: VersionId,
    pub logical_date: Timestamp,
    pub interval: Interval,
    pub conf: Arc<Object>,
    pub backfill: Option<BackfillId>,
    /// When it was made, or last cleared.
    pub queued_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// Why it failed.
    pub cause: Option<String>,
    pub clear_number: i32,
}

/// The id of a run whose caller chose none.
pub fn default_run_id<Zone: TimeZone>(run_type: RunType, logical_date: &DateTime<Zone>) -> Name {
    format!("{run_type}__{}", isoformat(logical_date)).into()
}

/// The latest try of a task instance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Try {
    pub task_id: Name,
    pub map_index: i32,
    pub state: TaskState,
    pub try_number: i32,
    /// The last try that may be retried, as Airflow counts.
    pub max_tries: i32,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct XCom {
    pub task_id: Name,
    pub map_index: i32,
    pub key: String,
    pub value: Value,
}

/// Which XComs to read. They come newest first, then by map index.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct XComQuery {
    pub dag_id: Name,
    pub run_id: Name,
    /// Absent means any, here and for `key` and `map_indexes`.
    pub task_ids: Option<Vec<Name>>,
    pub key: Option<String>,
    pub map_indexes: Option<Vec<i32>>,
    /// Also look in the runs with an earlier logical date.
    pub include_prior_dates: bool,
    pub limit: Option<u32>,
}

impl XComQuery {
    /// What a task's instances returned in a run.
    pub fn returned_by(task_id: &Name, run: &Run) -> Self {
        Self {
            dag_id: run.dag_id.clone(),
            run_id: run.run_id.clone(),
            task_ids: Some(vec![task_id.clone()]),
            key: Some(RETURN_VALUE.into()),
            ..Self::default()
        }
    }
}

/// Which runs to read. They come latest first, by logical date.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunQuery {
    pub dag_id: Name,
    pub run_id: Option<Name>,
    pub state: Option<RunState>,
    pub run_type: Option<RunType>,
    /// Bounds on the logical date, both included.
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
    /// A bound that is not included, to find the run before another.
    pub before: Option<Timestamp>,
    pub limit: Option<u32>,
}

/// The tag that marks an XCom value as one of the closed list of types that JSON lacks:
/// `{"__dagwind__": "tuple", "value": [1, 2]}`.
pub const TYPE_TAG: &str = "__dagwind__";

/// How many instances a task gets when it is expanded over `value`; none if it cannot be.
pub fn mappable_length(value: &Value) -> Option<usize> {
    match value {
        Value::Array(items) => Some(items.len()),
        Value::Object(fields) => match fields.get(TYPE_TAG).and_then(Value::as_str) {
            Some("tuple" | "set" | "frozenset") => fields.get("value").and_then(mappable_length),
            Some(_) => None,
            None => Some(fields.len()),
        },
        _ => None,
    }
}

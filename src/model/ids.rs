//! Names that users choose, and the numbers that stand for things inside.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A DAG id, task id, pool, queue or the like: cheap to copy.
pub type Name = Arc<str>;

/// The `map_index` of a task instance that is not one of an expansion.
pub const UNMAPPED: i32 = -1;

/// The longest DAG id, task id, run id or key, as in Airflow.
pub const MAX_NAME_LENGTH: usize = 250;

macro_rules! numbered {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub i64);

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(formatter)
            }
        }
    )*};
}

numbered! {
    /// A run. Unlike its `run_id`, this is never used again after the run is deleted.
    RunKey;
    /// One stored version of one DAG.
    VersionId;
    /// One hand-over of a job to a worker. Every report names it, which is how a stale one is told apart.
    LeaseId;
    /// One life of a worker process.
    WorkerId;
    /// A job that is not a task attempt.
    ChoreId;
    BackfillId;
    DatasetEventId;
}

/// A task instance.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct InstanceKey {
    pub run: RunKey,
    pub task_id: Name,
    pub map_index: i32,
}

/// Checks a DAG id, task id or task group id. `what` names it in the message.
pub fn check_id(what: &str, id: &str) -> Result<(), String> {
    check_length(what, id)?;
    match id.chars().find(|&letter| !(letter.is_alphanumeric() || "_-.".contains(letter))) {
        Some(letter) => Err(format!("{what} `{id}` holds {letter:?}; use letters, digits, `_`, `-` and `.`")),
        None => Ok(()),
    }
}

/// Checks a run id that a caller chose.
pub fn check_run_id(run_id: &str) -> Result<(), String> {
    check_length("the run id", run_id)?;
    match run_id.chars().find(|&letter| !(letter.is_ascii_alphanumeric() || "_-.~:+".contains(letter))) {
        Some(letter) => Err(format!("the run id {run_id:?} holds {letter:?}; use A-Z, a-z, 0-9 and `_-.~:+`")),
        None => Ok(()),
    }
}

/// Checks the name of a pool, Variable, role or the like, which may be any one line of text.
pub fn check_name(what: &str, name: &str) -> Result<(), String> {
    check_length(what, name)?;
    match name.chars().find(|letter| letter.is_control()) {
        Some(letter) => Err(format!("{what} {name:?} holds the control character {letter:?}")),
        None => Ok(()),
    }
}

fn check_length(what: &str, id: &str) -> Result<(), String> {
    match id.chars().count() {
        0 => Err(format!("{what} is empty")),
        1..=MAX_NAME_LENGTH => Ok(()),
        length => Err(format!("{what} has {length} characters; the limit is {MAX_NAME_LENGTH}")),
    }
}

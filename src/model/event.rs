//! The event log: what happened to runs and tasks, and who changed what.

use serde::{Deserialize, Serialize};

use super::{ids::Name, run::Run, time::Timestamp};

/// An entry before it is stored, which gives it its id and time.
///
/// A task's event is named after its new state, a run's is `dag_run.` and its new state, and a caller's change is
/// `api.` and the operation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub event: String,
    /// The user who made the change, or the task's owner.
    pub owner: Option<Name>,
    pub dag_id: Option<Name>,
    pub run_id: Option<Name>,
    pub logical_date: Option<Timestamp>,
    pub task_id: Option<Name>,
    pub map_index: Option<i32>,
    pub try_number: Option<i32>,
    /// Details, as JSON text. Never a secret.
    pub extra: Option<String>,
}

impl Event {
    pub fn named(event: impl Into<String>) -> Self {
        Self { event: event.into(), ..Self::default() }
    }

    pub fn of_dag(self, dag_id: &str) -> Self {
        Self { dag_id: Some(dag_id.into()), ..self }
    }

    pub fn of_run(self, run: &Run) -> Self {
        Self {
            dag_id: Some(run.dag_id.clone()),
            run_id: Some(run.run_id.clone()),
            logical_date: Some(run.logical_date),
            ..self
        }
    }

    pub fn with_extra(self, extra: &serde_json::Value) -> Self {
        Self { extra: Some(extra.to_string()), ..self }
    }
}

//! The event log: what happened to runs and tasks, and who changed what.

use serde::{Deserialize, Serialize};

use super::{
    ids::Name,
    listing::DagScope,
    run::Run,
    time::{Timestamp, isoformat},
};

/// How the names of callers' changes begin.
pub const AUDIT_PREFIX: &str = "api.";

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

/// An entry of the log. Ids rise in the order of commit.
#[derive(Clone, Debug)]
pub struct Recorded {
    pub id: i64,
    pub at: Timestamp,
    pub event: Event,
}

impl Recorded {
    /// As streams and webhooks send it.
    pub fn to_json(&self) -> serde_json::Value {
        let Event { event, owner, dag_id, run_id, logical_date, task_id, map_index, try_number, extra } = &self.event;
        serde_json::json!({
            "id": self.id,
            "when": isoformat(&self.at),
            "event": event,
            "owner": owner,
            "dag_id": dag_id,
            "run_id": run_id,
            "logical_date": logical_date.as_ref().map(isoformat),
            "task_id": task_id,
            "map_index": map_index,
            "try_number": try_number,
            "extra": extra.as_deref().and_then(|extra| extra.parse::<serde_json::Value>().ok()),
        })
    }
}

/// The events that a reader wants and may see.
#[derive(Clone, Debug)]
pub struct Selection {
    /// Events of no DAG may name any in their details, so they count only when this is [`DagScope::All`].
    pub dags: DagScope,
    /// Whether callers' changes count, beside what runs and tasks did.
    pub audit: bool,
    pub run_id: Option<String>,
    /// All events count when this is empty.
    pub names: Vec<String>,
}

impl Selection {
    pub fn all_of(dags: DagScope) -> Self {
        Self { dags, audit: true, run_id: None, names: Vec::new() }
    }

    pub fn includes(&self, event: &Event) -> bool {
        event.dag_id.as_ref().map_or(self.dags == DagScope::All, |dag_id| self.dags.contains(dag_id))
            && (self.audit || event.dag_id.is_some() && !event.event.starts_with(AUDIT_PREFIX))
            && self.run_id.as_deref().is_none_or(|run_id| event.run_id.as_deref() == Some(run_id))
            && (self.names.is_empty() || self.names.contains(&event.event))
    }
}

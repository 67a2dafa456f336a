//! Operators that tie one DAG to another.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Arguments, Kind, Shift, Syntax};
use crate::model::{
    ids::Name,
    state::{RunState, TaskState},
    time::{Span, Timestamp},
};

/// Starts a run of another DAG, and can wait for it. A retry or a restart finds the run that it has started.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TriggerDagRun {
    /// The DAG to run.
    pub trigger_dag_id: Name,
    /// The id of the run; by default `manual__` and its logical date.
    pub trigger_run_id: Option<Name>,
    /// The run's conf: an object, or its JSON text.
    pub conf: Option<Value>,
    /// The run's logical date, in ISO 8601; by default the present.
    pub logical_date: Option<String>,
    /// The former name of `logical_date`.
    pub execution_date: Option<String>,
    /// Clear a run that has this id or date already, instead of failing.
    #[serde(default)]
    pub reset_dag_run: bool,
    /// Skip when a run has this id or date already, instead of failing.
    #[serde(default)]
    pub skip_when_already_exists: bool,
    /// Wait, without a worker slot, until the run is in one of `allowed_states` or `failed_states`.
    #[serde(default)]
    pub wait_for_completion: bool,
    /// The states of the run in which this task succeeds; by default `success`.
    pub allowed_states: Option<Vec<RunState>>,
    /// The states of the run in which this task fails; by default `failed`.
    pub failed_states: Option<Vec<RunState>>,
    /// Has no effect, since the run's own change of state ends the wait.
    pub poke_interval: Option<Span>,
    /// Show as `deferred` while it waits, and hold no pool.
    #[serde(default)]
    pub deferrable: bool,
}

impl Arguments for TriggerDagRun {
    const NAME: &'static str = "TriggerDagRunOperator";
    const TEMPLATED: &'static [(&'static str, Syntax)] = &[
        ("trigger_dag_id", Syntax::Text),
        ("trigger_run_id", Syntax::Text),
        ("logical_date", Syntax::Text),
        ("execution_date", Syntax::Text),
        ("conf", Syntax::Text),
    ];

    fn check(&self) -> Result<(), String> {
        match self.conf {
            None | Some(Value::Object(_) | Value::String(_)) => Ok(()),
            Some(_) => Err("`conf` must be an object".into()),
        }
    }
}

/// Waits for a run of another DAG, or for tasks in it.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExternalTaskSensor {
    /// The other DAG.
    pub external_dag_id: Name,
    /// The task to wait for. With no task and no group, it waits for the run itself.
    pub external_task_id: Option<Name>,
    /// Several tasks to wait for.
    pub external_task_ids: Option<Vec<Name>>,
    /// A task group to wait for.
    pub external_task_group_id: Option<Name>,
    /// It succeeds once all are in one of these states; by default `success`.
    pub allowed_states: Option<Vec<String>>,
    /// It fails as soon as one is in one of these states.
    pub failed_states: Option<Vec<String>>,
    /// It is skipped as soon as one is in one of these states.
    pub skipped_states: Option<Vec<String>>,
    /// Which runs of the other DAG count.
    #[serde(default, rename = "match")]
    pub matching: Matching,
    /// How long before this run's dates to look.
    pub execution_delta: Option<Shift>,
    /// The logical dates of the runs to wait for, outright. A Python file's `execution_date_fn` gives these.
    pub execution_dates: Option<Vec<Timestamp>>,
    /// Fail at once if the DAG, task or group does not exist.
    #[serde(default)]
    pub check_existence: bool,
    /// Has no effect, since the change of state itself ends the wait.
    pub poll_interval: Option<Span>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Matching {
    /// The run with the same logical date.
    #[default]
    Exact,
    /// The latest run whose logical date is not after this run's.
    Latest,
    /// Every run whose data interval overlaps this run's.
    Overlapping,
}

impl ExternalTaskSensor {
    /// The tasks that it names one by one.
    pub fn task_ids(&self) -> Vec<Name> {
        self.external_task_id.iter().chain(self.external_task_ids.iter().flatten()).cloned().collect()
    }

    pub fn allowed(&self) -> Vec<&str> {
        match self.allowed_states.as_deref() {
            None | Some([]) => vec![TaskState::Success.as_str()],
            Some(states) => states.iter().map(String::as_str).collect(),
        }
    }

    fn check_states(&self) -> Result<(), String> {
        let of_runs = self.task_ids().is_empty() && self.external_task_group_id.is_none();
        let others = self.failed_states.iter().chain(&self.skipped_states).flatten().map(String::as_str);
        let mut seen = Vec::new();
        for state in self.allowed().into_iter().chain(others) {
            if state.parse::<RunState>().is_err() && (of_runs || state.parse::<TaskState>().is_err()) {
                return Err(format!("`{state}` is not a state of a {}", if of_runs { "run" } else { "task" }));
            }
            if seen.contains(&state) {
                return Err(format!("`{state}` is twice among `allowed_states`, `failed_states` and `skipped_states`"));
            }
            seen.push(state);
        }
        Ok(())
    }
}

impl Arguments for ExternalTaskSensor {
    const NAME: &'static str = "ExternalTaskSensor";
    const KIND: Kind = Kind::Sensor;
    const TEMPLATED: &'static [(&'static str, Syntax)] = &[
        ("external_dag_id", Syntax::Text),
        ("external_task_id", Syntax::Text),
        ("external_task_ids", Syntax::Text),
        ("external_task_group_id", Syntax::Text),
    ];

    fn check(&self) -> Result<(), String> {
        let several = self.external_task_ids.as_ref().is_some_and(|ids| !ids.is_empty());
        let named = [self.external_task_id.is_some(), several, self.external_task_group_id.is_some()];
        if named.into_iter().filter(|&given| given).count() > 1 {
            return Err("give only one of `external_task_id`, `external_task_ids` and `external_task_group_id`".into());
        }
        if self.execution_dates.is_some() && (self.execution_delta.is_some() || self.matching != Matching::Exact) {
            return Err("`execution_dates` goes with neither `execution_delta` nor `match`".into());
        }
        self.check_states()
    }
}

/// Does nothing when it runs. A clear that follows markers goes on from it to a task of another DAG.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExternalTaskMarker {
    /// The other DAG.
    pub external_dag_id: Name,
    /// The task to clear there, with its downstream.
    pub external_task_id: Name,
    /// The logical date of the run to clear it in; by default this run's.
    pub logical_date: Option<String>,
    /// The former name of `logical_date`.
    pub execution_date: Option<String>,
    /// How many markers in a row a clear may pass.
    #[serde(default = "ten")]
    pub recursion_depth: NonZeroU32,
}

fn ten() -> NonZeroU32 {
    const { NonZeroU32::new(10).unwrap() }
}

impl Arguments for ExternalTaskMarker {
    const NAME: &'static str = "ExternalTaskMarker";
    const KIND: Kind = Kind::Marker;
    const TEMPLATED: &'static [(&'static str, Syntax)] = &[
        ("external_dag_id", Syntax::Text),
        ("external_task_id", Syntax::Text),
        ("logical_date", Syntax::Text),
        ("execution_date", Syntax::Text),
    ];
}

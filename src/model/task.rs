//! A task as it is stored inside a [`DagSpec`](super::dag::DagSpec).

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use super::{
    Object,
    dataset::Dataset,
    ids::Name,
    is_default,
    mapping::Expansion,
    params::Params,
    state::Occasion,
    time::{Span, Timestamp},
};

pub const DEFAULT_POOL: &str = "default_pool";
pub const DEFAULT_QUEUE: &str = "default";
const DEFAULT_OWNER: &str = "airflow";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskSpec {
    pub task_id: Name,
    /// The class that the author used; a name in the catalog unless `runner` is Python.
    pub operator: Name,
    pub runner: Runner,
    /// The operator's own arguments, before rendering. For a Python task: its templated fields, for display only.
    #[serde(skip_serializing_if = "is_default")]
    pub arguments: Object,
    /// Where a Python class is defined.
    #[serde(skip_serializing_if = "is_default")]
    pub module: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub display_name: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub doc_md: Option<String>,
    pub owner: Name,
    /// The innermost group around it.
    #[serde(skip_serializing_if = "is_default")]
    pub group: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub upstream: Vec<Name>,
    /// Labels of edges, by upstream task.
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<Name, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub trigger_rule: TriggerRule,
    #[serde(skip_serializing_if = "is_default")]
    pub role: Role,
    #[serde(skip_serializing_if = "is_default")]
    pub expand: Option<Box<Expansion>>,
    #[serde(skip_serializing_if = "is_default")]
    pub map_index_template: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub sensor: Option<SensorSpec>,
    #[serde(skip_serializing_if = "is_default")]
    pub retry: RetryPolicy,
    #[serde(skip_serializing_if = "is_default")]
    pub execution_timeout: Option<Span>,
    /// Raises an event when the task of a scheduled run has not ended this long after the run was due.
    #[serde(skip_serializing_if = "is_default")]
    pub sla: Option<Span>,
    /// Set only where it differs from the DAG's, as is `end_date`.
    #[serde(skip_serializing_if = "is_default")]
    pub start_date: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub end_date: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub depends_on_past: bool,
    /// Implies `depends_on_past`.
    #[serde(skip_serializing_if = "is_default")]
    pub wait_for_downstream: bool,
    pub ignore_first_depends_on_past: bool,
    /// The pools that it takes, all or none. Never empty; the first is the one that Airflow's API shows.
    pub pools: Vec<PoolClaim>,
    pub queue: Name,
    pub priority_weight: i32,
    #[serde(skip_serializing_if = "is_default")]
    pub weight_rule: WeightRule,
    #[serde(skip_serializing_if = "is_default")]
    pub max_active_tis_per_dag: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_active_tis_per_dagrun: Option<u32>,
    pub do_xcom_push: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub params: Params,
    #[serde(skip_serializing_if = "is_default")]
    pub inlets: Vec<Dataset>,
    #[serde(skip_serializing_if = "is_default")]
    pub outlets: Vec<Dataset>,
    #[serde(skip_serializing_if = "is_default")]
    pub executor_config: Object,
    #[serde(skip_serializing_if = "is_default")]
    pub reactions: Reactions,
}

impl Default for TaskSpec {
    fn default() -> Self {
        Self {
            task_id: Name::default(),
            operator: Name::default(),
            runner: Runner::Builtin,
            arguments: Object::new(),
            module: None,
            display_name: None,
            doc_md: None,
            owner: DEFAULT_OWNER.into(),
            group: None,
            upstream: Vec::new(),
            labels: BTreeMap::new(),
            trigger_rule: TriggerRule::default(),
            role: Role::default(),
            expand: None,
            map_index_template: None,
            sensor: None,
            retry: RetryPolicy::default(),
            execution_timeout: None,
            sla: None,
            start_date: None,
            end_date: None,
            depends_on_past: false,
            wait_for_downstream: false,
            ignore_first_depends_on_past: true,
            pools: vec![PoolClaim { pool: DEFAULT_POOL.into(), slots: 1 }],
            queue: DEFAULT_QUEUE.into(),
            priority_weight: 1,
            weight_rule: WeightRule::default(),
            max_active_tis_per_dag: None,
            max_active_tis_per_dagrun: None,
            do_xcom_push: true,
            params: Params::new(),
            inlets: Vec::new(),
            outlets: Vec::new(),
            executor_config: Object::new(),
            reactions: Reactions::default(),
        }
    }
}

/// Where a task's work is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Runner {
    /// Nowhere: it succeeds as soon as it is admitted.
    Nothing,
    /// In a worker, by the operator of that name.
    Builtin,
    /// In a Python process that has loaded the DAG's file.
    Python,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TriggerRule {
    #[default]
    AllSuccess,
    AllFailed,
    AllDone,
    AllDoneMinOneSuccess,
    AllDoneSetupSuccess,
    AllSkipped,
    OneSuccess,
    OneFailed,
    OneDone,
    NoneFailed,
    #[serde(alias = "none_failed_or_skipped")]
    NoneFailedMinOneSuccess,
    NoneSkipped,
    #[serde(alias = "dummy")]
    Always,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum WeightRule {
    #[default]
    Downstream,
    Upstream,
    Absolute,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    Work,
    Setup,
    Teardown {
        on_failure_fail_dagrun: bool,
    },
}

impl Role {
    pub fn is_teardown(self) -> bool {
        matches!(self, Self::Teardown { .. })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolClaim {
    pub pool: Name,
    pub slots: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RetryPolicy {
    pub retries: u16,
    pub delay: Span,
    pub exponential_backoff: bool,
    pub max_delay: Option<Span>,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self { retries: 0, delay: Span::seconds(300), exponential_backoff: false, max_delay: None }
    }
}

/// The arguments that every sensor takes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SensorSpec {
    /// The time between two pokes.
    pub poke_interval: Span,
    /// How long it waits in all before it fails.
    pub timeout: Span,
    /// With `poke` it shows as `running` and keeps the slots of a pool that it names; with `reschedule` it does not.
    pub mode: SensorMode,
    /// Skip instead of failing when the time is up.
    pub soft_fail: bool,
    /// Log an error in a poke and poke again, instead of failing.
    pub silent_fail: bool,
    /// Skip instead of failing when a poke meets an error.
    pub never_fail: bool,
    /// Double the time between pokes each time, up to `max_wait`.
    pub exponential_backoff: bool,
    /// The longest time between two pokes.
    pub max_wait: Option<Span>,
    /// Show as `deferred` while it waits, and hold no pool.
    pub deferrable: bool,
}

impl Default for SensorSpec {
    fn default() -> Self {
        Self {
            poke_interval: Span::seconds(60),
            timeout: Span::seconds(7 * 86_400),
            mode: SensorMode::Poke,
            soft_fail: false,
            silent_fail: false,
            never_fail: false,
            exponential_backoff: false,
            max_wait: None,
            deferrable: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SensorMode {
    /// Show as `running`, and keep the slots of any pool that the task names.
    Poke,
    /// Show as `up_for_reschedule`, and hold no pool between pokes.
    Reschedule,
}

/// What is done, on a worker, after a task or a run has come to some state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reactions {
    /// The occasions for which the Python file has a callback.
    #[serde(skip_serializing_if = "is_default")]
    pub callbacks: BTreeSet<Occasion>,
    #[serde(skip_serializing_if = "is_default")]
    pub actions: Vec<Action>,
}

/// A built-in operator that is run as an alert.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Action {
    pub on: Occasion,
    pub operator: Name,
    pub arguments: Object,
}

impl Reactions {
    pub fn include(&self, occasion: Occasion) -> bool {
        self.callbacks.contains(&occasion) || self.actions.iter().any(|action| action.on == occasion)
    }
}

//! The keys of a document. These structs also make its JSON Schema, so their comments are read by authors.

use std::{collections::BTreeMap, num::NonZeroU32, sync::LazyLock};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{
    dates::WrittenDate,
    fields::Keys,
    schedule::{WrittenDataset, WrittenSchedule},
    schema::{actions_schema, groups_schema, tasks_schema},
};
use crate::model::{
    Object,
    operators::OneOrMany,
    task::{SensorSpec, TriggerRule, WeightRule},
    time::Span,
};

pub(super) static DAG_KEYS: LazyLock<Keys> = LazyLock::new(Keys::of::<DagForm>);
pub(super) static GROUP_KEYS: LazyLock<Keys> = LazyLock::new(Keys::of::<GroupForm>);
pub(super) static TASK_KEYS: LazyLock<Keys> = LazyLock::new(Keys::of::<TaskForm>);
pub(super) static SENSOR_KEYS: LazyLock<Keys> = LazyLock::new(Keys::of::<SensorSpec>);

/// A dagwind DAG.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(transform = super::schema::without_defaults)]
pub(super) struct DagForm {
    /// The DAG's id: letters, digits, `_`, `-` and `.`.
    pub dag_id: Option<String>,
    /// A name for people.
    pub dag_display_name: Option<String>,
    /// What the DAG is for, in a line.
    pub description: Option<String>,
    /// Longer notes, in Markdown.
    pub doc_md: Option<String>,
    /// Words to filter DAGs by.
    pub tags: Option<OneOrMany<String>>,
    /// When it runs; without one, only when triggered.
    pub schedule: Option<WrittenSchedule>,
    /// The zone of its schedule and dates, such as `Asia/Seoul`; by default the server's.
    pub timezone: Option<String>,
    /// The earliest logical date of a scheduled run.
    pub start_date: Option<WrittenDate>,
    /// The latest logical date of a scheduled run.
    pub end_date: Option<WrittenDate>,
    /// Also make the runs that were missed since `start_date`.
    pub catchup: bool,
    /// Start out paused.
    pub is_paused_upon_creation: bool,
    /// The most runs at once; by default the server's setting.
    pub max_active_runs: Option<u32>,
    /// The most tasks at once; by default the server's setting.
    pub max_active_tasks: Option<u32>,
    /// Pause the DAG after this many failed runs in a row.
    pub max_consecutive_failed_dag_runs: u32,
    /// Fail a run this long after it started.
    pub dagrun_timeout: Option<Span>,
    /// Raise an event, and run `on_sla_miss`, when a run has not ended this long after it was queued.
    pub deadline: Option<Span>,
    /// End a run's other tasks as soon as one fails.
    pub fail_stop: bool,
    /// A pool of which each run keeps one slot from its first task to its last.
    pub hold_pool: Option<String>,
    /// Values for templates, which a trigger's conf overrides: plain, or a `default` with JSON Schema keywords.
    pub params: Object,
    /// What each role may do with this DAG.
    pub access_control: Option<BTreeMap<String, Rights>>,
    /// More folders to look for template files in, relative to the document.
    pub template_searchpath: Option<OneOrMany<String>>,
    /// Arguments for every task that takes them and does not give its own.
    pub default_args: Object,
    /// Operators to run when a run has succeeded.
    #[schemars(schema_with = "actions_schema")]
    pub on_success: Option<OneOrMany<Object>>,
    /// Operators to run when a run has failed.
    #[schemars(schema_with = "actions_schema")]
    pub on_failure: Option<OneOrMany<Object>>,
    /// Operators to run when a task misses its `sla`, or a run its `deadline`.
    #[schemars(schema_with = "actions_schema")]
    pub on_sla_miss: Option<OneOrMany<Object>>,
    /// The tasks outside any group.
    #[schemars(schema_with = "tasks_schema")]
    pub tasks: Vec<Value>,
    /// The task groups.
    #[schemars(schema_with = "groups_schema")]
    pub groups: Vec<Value>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a list such as [can_read], or such lists under `DAGs` and `DAG Runs`")]
pub(super) enum Rights {
    OnDag(Vec<String>),
    ByResource(BTreeMap<String, Vec<String>>),
}

/// Tasks that belong together. Its id in an `upstream` stands for its last tasks.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(transform = super::schema::without_defaults)]
pub(super) struct GroupForm {
    /// The group's id.
    pub group_id: Option<String>,
    /// Whether the ids inside start with the group's id and a dot; by default they do.
    pub prefix_group_id: Option<bool>,
    /// What the group is for.
    pub tooltip: Option<String>,
    /// The tasks and groups that its first tasks wait for.
    pub upstream: Option<OneOrMany<String>>,
    /// A pool of which the group keeps one slot from its first task to its last.
    pub hold_pool: Option<String>,
    /// Repeat the whole group for each combination of these values, which templates find in `group`.
    pub expand: Option<IndexMap<String, WrittenInput>>,
    /// Repeat the whole group for each of these mappings, which templates find in `group`.
    pub expand_kwargs: Option<WrittenInput>,
    /// Arguments for the tasks inside, over those of the DAG.
    pub default_args: Object,
    /// Its own tasks.
    #[schemars(schema_with = "tasks_schema")]
    pub tasks: Vec<Value>,
    /// The groups inside it.
    #[schemars(schema_with = "groups_schema")]
    pub groups: Vec<Value>,
}

/// The arguments that every task takes, beside its operator's own.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(transform = super::schema::without_defaults)]
pub(super) struct TaskForm {
    /// The task's id: letters, digits, `_`, `-` and `.`.
    pub task_id: Option<String>,
    /// The built-in operator or sensor that does the work.
    pub operator: Option<String>,
    /// The tasks and groups that it waits for.
    pub upstream: Option<OneOrMany<String>>,
    /// Labels for the edges of the graph, by the name in `upstream`.
    pub upstream_labels: BTreeMap<String, String>,
    /// Which states of its upstream tasks let it run; by default `all_success`.
    pub trigger_rule: Option<TriggerRule>,
    /// A name for people.
    pub task_display_name: Option<String>,
    /// Notes, in Markdown.
    pub doc_md: Option<String>,
    /// Who answers for it.
    pub owner: Option<String>,
    /// How often it is tried again after a failure; by default never.
    pub retries: u16,
    /// The wait before another try; by default 5 minutes.
    pub retry_delay: Option<Span>,
    /// Double the wait with each try.
    pub retry_exponential_backoff: bool,
    /// The longest wait before another try.
    pub max_retry_delay: Option<Span>,
    /// Fail a try that takes longer than this.
    pub execution_timeout: Option<Span>,
    /// Raise an event when the task has not ended this long after its scheduled run was due.
    pub sla: Option<Span>,
    /// Leave the task out of runs dated earlier.
    pub start_date: Option<WrittenDate>,
    /// Leave the task out of runs dated later.
    pub end_date: Option<WrittenDate>,
    /// Wait until the same task of the previous run has succeeded or was skipped.
    pub depends_on_past: bool,
    /// Also wait for the tasks directly below it in the previous run.
    pub wait_for_downstream: bool,
    /// Do not wait for the past when the task has never run before; on by default.
    pub ignore_first_depends_on_past: Option<bool>,
    /// The pool that it takes slots of; by default `default_pool`.
    pub pool: Option<String>,
    /// How many slots of `pool` it takes; by default 1.
    pub pool_slots: Option<NonZeroU32>,
    /// Slots by pool, taken all or none, beside those of `pool` if that is named.
    pub pools: IndexMap<String, NonZeroU32>,
    /// The queue of the workers that may run it; by default `default`.
    pub queue: Option<String>,
    /// A heavier task gets a free slot first; by default 1.
    pub priority_weight: Option<i32>,
    /// Whose weights are added to its own; by default `downstream`.
    pub weight_rule: WeightRule,
    /// The most instances of it at once, over all runs.
    pub max_active_tis_per_dag: Option<u32>,
    /// The most instances of it at once in one run.
    pub max_active_tis_per_dagrun: Option<u32>,
    /// Keep its result as an XCom; on by default.
    pub do_xcom_push: Option<bool>,
    /// It prepares something for the tasks below it.
    pub is_setup: bool,
    /// It cleans up once the tasks above it have ended, if its setup succeeded.
    pub is_teardown: bool,
    /// Let the failure of this teardown fail the run.
    pub on_failure_fail_dagrun: bool,
    /// Make an instance for each combination of these arguments' values.
    pub expand: Option<IndexMap<String, WrittenInput>>,
    /// Make an instance for each of these mappings of arguments.
    pub expand_kwargs: Option<WrittenInput>,
    /// A template for the name of each instance.
    pub map_index_template: Option<String>,
    /// Values for templates, over those of the DAG.
    pub params: Object,
    /// The datasets that it reads.
    pub inlets: Option<OneOrMany<WrittenDataset>>,
    /// The datasets that its success updates.
    pub outlets: Option<OneOrMany<WrittenDataset>>,
    /// Settings for whatever runs it.
    pub executor_config: Object,
    /// Addresses to tell of failures and retries.
    pub email: Option<OneOrMany<String>>,
    /// Write to `email` when it has failed; on by default.
    pub email_on_failure: Option<bool>,
    /// Write to `email` when it will be tried again; on by default.
    pub email_on_retry: Option<bool>,
    /// Operators to run when it has succeeded.
    #[schemars(schema_with = "actions_schema")]
    pub on_success: Option<OneOrMany<Object>>,
    /// Operators to run when it has failed for good.
    #[schemars(schema_with = "actions_schema")]
    pub on_failure: Option<OneOrMany<Object>>,
    /// Operators to run when it will be tried again.
    #[schemars(schema_with = "actions_schema")]
    pub on_retry: Option<OneOrMany<Object>>,
    /// Operators to run when it has skipped itself.
    #[schemars(schema_with = "actions_schema")]
    pub on_skipped: Option<OneOrMany<Object>>,
}

/// What a task or group is expanded over.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a list of values, or `{output: TASK_ID}`")]
#[schemars(rename = "Values")]
pub(super) enum WrittenInput {
    Values(Vec<Value>),
    Output {
        /// The task whose result holds the values.
        output: String,
    },
}

pub(super) fn listed<T>(written: Option<OneOrMany<T>>) -> Vec<T> {
    match written {
        None => Vec::new(),
        Some(OneOrMany::One(one)) => vec![one],
        Some(OneOrMany::Many(many)) => many,
    }
}

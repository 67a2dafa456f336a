//! What a task knows about its run. Making one copies a few pointers; each value is worked out when asked for.

use std::sync::Arc;

use chrono::TimeDelta;
use serde_json::{Value, json};

use super::{Segment, caller::CallerText};
use crate::model::{
    Object,
    dag::{DagSpec, Version},
    job::{Attempt, Failure, Reaction},
    mapping::Expansion,
    params::{self, Params},
    run::{Run, Try},
    schedule::Schedule,
    state::RunType,
    task::TaskSpec,
    time::{Timestamp, isoformat},
};
use crate::rules::timetable::Timetable;

/// The names that [`Context::date`] knows.
pub(super) const DATES: [&str; 6] = [
    "logical_date",
    "execution_date",
    "data_interval_start",
    "data_interval_end",
    "prev_execution_date",
    "next_execution_date",
];

/// The names that [`Context::value`] knows.
pub(super) const VALUES: [&str; 20] = [
    "ds",
    "ds_nodash",
    "ts",
    "ts_nodash",
    "ts_nodash_with_tz",
    "yesterday_ds",
    "yesterday_ds_nodash",
    "tomorrow_ds",
    "tomorrow_ds_nodash",
    "prev_ds",
    "prev_ds_nodash",
    "next_ds",
    "next_ds_nodash",
    "run_id",
    "params",
    "test_mode",
    "task_instance_key_str",
    "expanded_ti_count",
    "map_index_template",
    "reason",
];

#[derive(Clone, Debug)]
pub struct Context {
    version: Arc<Version>,
    task: Option<usize>,
    map_length: Option<u32>,
    reason: Option<String>,
    pub(super) run: Arc<Run>,
    pub(super) instance: Option<Try>,
    pub(super) failure: Option<Failure>,
    /// The last lines of the task's log, for an alert.
    pub log_tail: Option<String>,
    pub(super) now: Timestamp,
}

impl Context {
    /// `task` is the index of the attempt's task in `version`.
    pub fn of_attempt(version: Arc<Version>, task: usize, attempt: &Attempt, now: Timestamp) -> Self {
        let (run, instance, map_length) = (attempt.run.clone(), Some(attempt.running_try()), attempt.map_length);
        Self { version, task: Some(task), map_length, reason: None, run, instance, failure: None, log_tail: None, now }
    }

    pub fn of_reaction(version: Arc<Version>, task: Option<usize>, reaction: &Reaction, now: Timestamp) -> Self {
        let Reaction { run, task: instance, failure, reason, .. } = reaction.clone();
        Self { version, task, map_length: None, reason, run, instance, failure, log_tail: None, now }
    }

    /// The `AIRFLOW_CTX_*` variables of the task's process.
    pub fn environment(&self) -> Vec<(&'static str, String)> {
        let instance = self.instance.as_ref();
        let variables = [
            ("AIRFLOW_CTX_DAG_OWNER", self.task().map(|task| task.owner.to_string())),
            ("AIRFLOW_CTX_DAG_ID", Some(self.run.dag_id.to_string())),
            ("AIRFLOW_CTX_TASK_ID", instance.map(|instance| instance.task_id.to_string())),
            ("AIRFLOW_CTX_EXECUTION_DATE", Some(isoformat(&self.run.logical_date))),
            ("AIRFLOW_CTX_TRY_NUMBER", instance.map(|instance| instance.try_number.to_string())),
            ("AIRFLOW_CTX_DAG_RUN_ID", Some(self.run.run_id.to_string())),
        ];
        variables.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    /// All that needs no lookup, for a task that runs in Python.
    pub fn to_json(&self) -> Value {
        let values: Object = VALUES.iter().filter_map(|&name| Some((name.into(), self.value(name)?))).collect();
        let dates: Object =
            DATES.iter().map(|&name| (name.into(), self.date(name).as_ref().map(isoformat).into())).collect();
        json!({"values": values, "dates": dates, "run": self.run, "ti": self.instance, "failure": self.failure})
    }

    /// Text that reaches a field without a template, as a mapped XCom does, ready for [`quote`](super::quote).
    pub fn segments_of(&self, text: &str) -> Vec<Segment> {
        vec![CallerText::of([&*self.run]).segment(text)]
    }

    pub(super) fn dag(&self) -> &DagSpec {
        &self.version.spec
    }

    pub(super) fn task(&self) -> Option<&TaskSpec> {
        self.dag().tasks.get(self.task?)
    }

    /// What the group around the task is expanded over, and which of its instances this is.
    pub(super) fn group_expansion(&self) -> Option<(&Expansion, usize)> {
        let expansion = self.dag().groups_of(self.task()?).find_map(|group| group.expand.as_ref())?;
        Some((expansion, self.instance.as_ref()?.map_index.try_into().ok()?))
    }

    /// The params as they would be under `conf`.
    pub(super) fn params(&self, conf: &Object) -> Object {
        params::resolve(&self.dag().params, self.task().map_or(&Params::new(), |task| &task.params), conf)
    }

    pub(super) fn date(&self, name: &str) -> Option<Timestamp> {
        let (run, timetable) = (&self.run, || Timetable::new(&self.dag().timing).ok());
        match name {
            "data_interval_start" => Some(run.interval.start),
            "data_interval_end" => Some(run.interval.end),
            "prev_execution_date" if run.run_type != RunType::Manual => {
                let has_intervals = matches!(self.dag().timing.schedule, Schedule::Intervals { .. });
                timetable().filter(|_| has_intervals)?.preceding(run.logical_date)
            }
            "next_execution_date" if run.run_type != RunType::Manual => timetable()?.following(run.logical_date),
            _ => Some(run.logical_date),
        }
    }

    /// Absent for a name that is not defined here, such as `reason` in a task.
    pub(super) fn value(&self, name: &str) -> Option<Value> {
        let logical_date = self.run.logical_date;
        let pattern = if name.ends_with("_nodash") { "%Y%m%d" } else { "%Y-%m-%d" };
        let day = |date: Option<Timestamp>| date.map(|date| date.format(pattern).to_string()).into();
        Some(match name {
            "ds" | "ds_nodash" => day(Some(logical_date)),
            "yesterday_ds" | "yesterday_ds_nodash" => day(logical_date.checked_sub_signed(TimeDelta::days(1))),
            "tomorrow_ds" | "tomorrow_ds_nodash" => day(logical_date.checked_add_signed(TimeDelta::days(1))),
            "prev_ds" | "prev_ds_nodash" => day(self.date("prev_execution_date")),
            "next_ds" | "next_ds_nodash" => day(self.date("next_execution_date")),
            "ts" => isoformat(&logical_date).into(),
            "ts_nodash" => logical_date.format("%Y%m%dT%H%M%S").to_string().into(),
            "ts_nodash_with_tz" => isoformat(&logical_date).replace(['-', ':'], "").into(),
            "run_id" => (*self.run.run_id).into(),
            "params" => self.params(&self.run.conf).into(),
            "test_mode" => false.into(),
            "task_instance_key_str" => {
                format!("{}__{}__{}", self.run.dag_id, self.task()?.task_id, logical_date.format("%Y%m%d")).into()
            }
            "expanded_ti_count" => self.map_length.into(),
            "map_index_template" => self.task()?.map_index_template.clone().into(),
            "reason" => self.reason.clone()?.into(),
            _ => return None,
        })
    }
}

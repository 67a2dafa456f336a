//! Durations, schedules and params, in the shapes that Airflow gives its Python objects.

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::{
    model::{
        Object,
        dataset::Condition,
        params::Param,
        schedule::{Period, Schedule, Ticks},
        time::Span,
    },
    rules::plan::Plan,
};

const DAY_SECONDS: u64 = 86_400;

/// A length of time.
#[derive(Serialize, ToSchema)]
pub(super) struct TimeDelta {
    #[serde(rename = "__type")]
    kind: &'static str,
    days: u64,
    seconds: u64,
    microseconds: u32,
}

impl From<Span> for TimeDelta {
    fn from(span: Span) -> Self {
        let (seconds, microseconds) = (span.duration().as_secs(), span.duration().subsec_micros());
        Self { kind: "TimeDelta", days: seconds / DAY_SECONDS, seconds: seconds % DAY_SECONDS, microseconds }
    }
}

/// A `TimeDelta`, or else a `CronExpression` whose `value` is the schedule in short.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub(super) enum ScheduleInterval {
    Every(TimeDelta),
    Written(CronExpression),
}

#[derive(Serialize, ToSchema)]
pub(super) struct CronExpression {
    #[serde(rename = "__type")]
    kind: &'static str,
    value: String,
}

impl ScheduleInterval {
    pub fn of(plan: &Plan) -> Option<Self> {
        let value = match (&plan.spec().timing.schedule, plan.timetable.summary(), &plan.spec().datasets) {
            (Schedule::Intervals { ticks: Ticks::Every(Period { months: 0, span }) }, _, None) => {
                return Some(Self::Every((*span).into()));
            }
            (_, summary, None) => summary?,
            (_, None, Some(_)) => "Dataset".into(),
            (_, Some(summary), Some(_)) => format!("Dataset or {summary}"),
        };
        Some(Self::Written(CronExpression { kind: "CronExpression", value }))
    }
}

/// A parameter that a trigger's conf may override.
#[derive(Serialize, ToSchema)]
pub(super) struct ParamEntry {
    #[serde(rename = "__class")]
    class: &'static str,
    /// The default.
    value: Option<Value>,
    description: Option<String>,
    /// The JSON Schema that a value must meet.
    schema: Object,
}

pub(super) fn params<'a>(params: impl Iterator<Item = (&'a String, &'a Param)>) -> IndexMap<String, ParamEntry> {
    let entry = |Param { default, description, schema }| ParamEntry {
        class: "airflow.models.param.Param",
        value: default,
        description,
        schema,
    };
    params.map(|(name, param)| (name.clone(), entry(param.clone()))).collect()
}

pub(super) fn dataset_expression(condition: &Condition) -> Value {
    let parts = |parts: &[Condition]| parts.iter().map(dataset_expression).collect::<Vec<_>>();
    match condition {
        Condition::All(all) => json!({"all": parts(all)}),
        Condition::Any(any) => json!({"any": parts(any)}),
        Condition::Updated(dataset) => json!(dataset.uri),
    }
}

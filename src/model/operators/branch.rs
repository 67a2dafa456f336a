//! Operators that choose which downstream tasks run, by the calendar.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Arguments, OneOrMany, WeekDay};

/// Skips the tasks directly below it, unless this is the latest scheduled run or a manual one.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LatestOnly {}

impl Arguments for LatestOnly {
    const NAME: &'static str = "LatestOnlyOperator";
}

/// Follows one branch between two times, and another outside them.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BranchDateTime {
    /// The tasks or task groups to follow between the two times.
    pub follow_task_ids_if_true: OneOrMany<String>,
    /// Those to follow otherwise.
    pub follow_task_ids_if_false: OneOrMany<String>,
    /// The start: a date and time, or a time of day, in the DAG's time zone.
    pub target_lower: Option<String>,
    /// The end. A time of day before `target_lower` is on the next day.
    pub target_upper: Option<String>,
    /// Look at the run's logical date instead of the present.
    #[serde(default)]
    pub use_task_logical_date: bool,
}

impl Arguments for BranchDateTime {
    const NAME: &'static str = "BranchDateTimeOperator";

    fn check(&self) -> Result<(), String> {
        match (&self.target_lower, &self.target_upper) {
            (None, None) => Err("give `target_lower`, `target_upper` or both".into()),
            _ => Ok(()),
        }
    }
}

/// Follows one branch on some days of the week, and another on the rest.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BranchDayOfWeek {
    /// The tasks or task groups to follow on those days.
    pub follow_task_ids_if_true: OneOrMany<String>,
    /// Those to follow otherwise.
    pub follow_task_ids_if_false: OneOrMany<String>,
    /// The day or days.
    pub week_day: OneOrMany<WeekDay>,
    /// Look at the run's logical date instead of today in the DAG's time zone.
    #[serde(default)]
    pub use_task_logical_date: bool,
}

impl Arguments for BranchDayOfWeek {
    const NAME: &'static str = "BranchDayOfWeekOperator";
}

//! When a DAG runs by the clock. `rules::timetable` turns this into dates.

use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

use super::{
    is_default,
    time::{Span, Timestamp},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Schedule {
    /// Only when triggered, or by datasets.
    #[default]
    Never,
    Once,
    /// A new run as soon as the last has ended.
    Continuous,
    /// A run at the end of each interval between two ticks, dated at its start.
    Intervals {
        ticks: Ticks,
    },
    /// A run at each tick, dated at that tick and covering the `lookback` before it.
    AtTicks {
        ticks: Vec<Ticks>,
        #[serde(default, skip_serializing_if = "is_default")]
        lookback: Period,
    },
    /// A run at each of these moments.
    Events {
        dates: Vec<Timestamp>,
        /// Whether a manual run covers the latest event instead of its own moment.
        #[serde(default, skip_serializing_if = "is_default")]
        restrict_to_events: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ticks {
    /// Five or six fields, or a preset such as `@daily`. The zone is the DAG's unless one is given.
    Cron {
        expression: String,
        #[serde(default, skip_serializing_if = "is_default")]
        timezone: Option<Tz>,
    },
    Every(Period),
}

/// A `timedelta`, or a `relativedelta` when it counts months.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Period {
    #[serde(skip_serializing_if = "is_default")]
    pub months: u32,
    pub span: Span,
}

//! Sensors that wait for a file, a command or the clock.

use chrono::NaiveTime;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Arguments, Kind, OneOrMany, Shift, Syntax, WeekDay};

/// Waits for a file, or for a folder with a file somewhere in it.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileSensor {
    /// A path or a glob pattern, absolute or relative to the connection's folder.
    pub filepath: String,
    /// A connection whose extra `path` is the folder to look in. An absent `fs_default` means `/`.
    #[serde(default = "FileSensor::default_connection")]
    pub fs_conn_id: String,
    /// Let `**` in the pattern stand for any number of folders.
    #[serde(default)]
    pub recursive: bool,
}

impl FileSensor {
    pub fn default_connection() -> String {
        "fs_default".into()
    }
}

impl Arguments for FileSensor {
    const NAME: &'static str = "FileSensor";
    const KIND: Kind = Kind::Sensor;
    const TEMPLATED: &'static [(&'static str, Syntax)] = &[("filepath", Syntax::Text)];
}

/// Runs a command in Bash, each time in a fresh temporary folder, until it exits with 0.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BashSensor {
    /// The command.
    pub bash_command: String,
    /// The whole environment of the command; by default the worker's.
    pub env: Option<IndexMap<String, String>>,
    /// The encoding of the command's output; by default UTF-8.
    pub output_encoding: Option<String>,
    /// The one exit code that means "not yet". Any other then fails the task for good.
    pub retry_exit_code: Option<i32>,
}

impl Arguments for BashSensor {
    const NAME: &'static str = "BashSensor";
    const KIND: Kind = Kind::Sensor;
    const TEMPLATED: &'static [(&'static str, Syntax)] = &[("bash_command", Syntax::Shell), ("env", Syntax::Text)];
}

/// Waits until a moment.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DateTimeSensor {
    /// A date and time in ISO 8601. One without an offset is in the server's time zone.
    pub target_time: String,
}

impl Arguments for DateTimeSensor {
    const NAME: &'static str = "DateTimeSensor";
    const ALIASES: &'static [&'static str] = &["DateTimeSensorAsync"];
    const KIND: Kind = Kind::Sensor;
    const TEMPLATED: &'static [(&'static str, Syntax)] = &[("target_time", Syntax::Text)];
}

/// Waits until a time of day, on the day that it starts.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TimeSensor {
    /// Such as `"07:30"`, in the DAG's time zone.
    pub target_time: NaiveTime,
}

impl Arguments for TimeSensor {
    const NAME: &'static str = "TimeSensor";
    const ALIASES: &'static [&'static str] = &["TimeSensorAsync"];
    const KIND: Kind = Kind::Sensor;
}

/// Waits until some time after the end of the run's data interval.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TimeDeltaSensor {
    /// How long after.
    pub delta: Shift,
}

impl Arguments for TimeDeltaSensor {
    const NAME: &'static str = "TimeDeltaSensor";
    const ALIASES: &'static [&'static str] = &["TimeDeltaSensorAsync"];
    const KIND: Kind = Kind::Sensor;
}

/// Waits until it is one of some days of the week, in UTC.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DayOfWeekSensor {
    /// The day or days.
    pub week_day: OneOrMany<WeekDay>,
    /// Look at the run's logical date instead of today.
    #[serde(default)]
    pub use_task_logical_date: bool,
}

impl Arguments for DayOfWeekSensor {
    const NAME: &'static str = "DayOfWeekSensor";
    const KIND: Kind = Kind::Sensor;
}

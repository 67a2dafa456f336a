//! Moments and lengths of time.

use std::{borrow::Cow, fmt, time::Duration};

use chrono::{DateTime, NaiveDateTime, Offset, SecondsFormat, TimeDelta, TimeZone, Timelike, Utc};
use chrono_tz::Tz;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub type Timestamp = DateTime<Utc>;

/// A moment as Python's `isoformat` writes it: microseconds only when there are some, and `+00:00` for UTC.
pub fn isoformat<Zone: TimeZone>(moment: &DateTime<Zone>) -> String {
    let precision = if moment.nanosecond() < 1000 { SecondsFormat::Secs } else { SecondsFormat::Micros };
    moment.to_rfc3339_opts(precision, false)
}

/// The moment that a zone's clocks show as `wall`, as Airflow places it: a time that comes twice is the later one,
/// and one that is skipped moves on by the length of the gap.
pub fn from_wall_clock(wall: NaiveDateTime, zone: Tz) -> Timestamp {
    let skipped = || (wall - zone.offset_from_utc_datetime(&(wall - TimeDelta::days(1))).fix()).and_utc();
    zone.from_local_datetime(&wall).latest().map_or_else(skipped, |moment| moment.to_utc())
}

/// Reads an ISO 8601 date, or date and time, as authors write them. One that names no offset is in `zone`.
pub fn parse_moment(text: &str, zone: Tz) -> Result<Timestamp, String> {
    const DATES: [&str; 2] = ["%Y-%m-%d", "%Y%m%d"];
    const TIMES: [&str; 3] = ["%H:%M:%S%.f", "%H:%M", "%H%M%S%.f"];
    let mut written = text.trim().replacen(['T', 't'], " ", 1);
    if !written.contains(' ') {
        written.push_str(" 00:00");
    }
    let read = |format: String| match DateTime::parse_from_str(&written, &format!("{format}%#z")) {
        Ok(moment) => Some(moment.to_utc()),
        Err(_) => NaiveDateTime::parse_from_str(&written, &format).ok().map(|wall| from_wall_clock(wall, zone)),
    };
    (DATES.iter().flat_map(|date| TIMES.map(|time| format!("{date} {time}"))).find_map(read))
        .ok_or_else(|| format!("`{text}` is not a date; write it like 2027-01-31 or 2027-01-31T09:00:00+09:00"))
}

/// The stretch of time whose data a run covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interval {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Interval {
    pub fn instant(moment: Timestamp) -> Self {
        Self { start: moment, end: moment }
    }
}

/// A length of time that an author wrote, as seconds or as text such as `"1h 30m"`.
///
/// It is never negative and at most [`Span::MAX`], so adding it to a date cannot overflow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(Duration);

impl Span {
    pub const ZERO: Self = Self::seconds(0);
    pub const MAX: Self = Self::seconds(1000 * 365 * 86_400);

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub fn from_seconds(seconds: f64) -> Result<Self, String> {
        if seconds < 0.0 || seconds.is_nan() {
            return Err(format!("a duration cannot be {seconds} seconds"));
        }
        Ok(Duration::try_from_secs_f64(seconds).map_or(Self::MAX, Self::from))
    }

    pub fn duration(self) -> Duration {
        self.0
    }

    pub fn delta(self) -> TimeDelta {
        TimeDelta::microseconds(i64::try_from(self.0.as_micros()).unwrap_or(i64::MAX))
    }
}

/// Authors write `timedelta.max` for "never", so a longer time is cut rather than refused.
impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(duration.min(Self::MAX.0))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(formatter)
    }
}

impl std::str::FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().parse() {
            Ok(seconds) => Self::from_seconds(seconds),
            Err(_) => humantime::parse_duration(text).map(Self::from).map_err(|_| {
                format!("`{text}` is not a duration; write seconds, or text such as \"5m\" or \"1h 30m\"")
            }),
        }
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.0.as_secs_f64())
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a duration: seconds, or text such as \"5m\"")]
        enum Written {
            Seconds(f64),
            Text(String),
        }
        match Written::deserialize(deserializer)? {
            Written::Seconds(seconds) => Self::from_seconds(seconds),
            Written::Text(text) => text.parse(),
        }
        .map_err(de::Error::custom)
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["number", "string"], "minimum": 0, "description": "Seconds, or text such as \"5m\"."})
    }
}

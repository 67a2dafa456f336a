//! Moments and lengths of time.

use std::{borrow::Cow, fmt, sync::LazyLock, time::Duration};

use chrono::{
    DateTime, NaiveDate, NaiveDateTime, NaiveTime, Offset, SecondsFormat, TimeDelta, TimeZone, Timelike, Utc,
};
use chrono_tz::{TZ_VARIANTS, Tz};
use regex::Regex;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub type Timestamp = DateTime<Utc>;

/// A moment as Python's `isoformat` writes it: microseconds only when there are some, and `+00:00` for UTC.
pub fn isoformat<Zone: TimeZone>(moment: &DateTime<Zone>) -> String {
    let precision = if moment.nanosecond() < 1000 { SecondsFormat::Secs } else { SecondsFormat::Micros };
    moment.to_rfc3339_opts(precision, false)
}

/// A length of time as Python prints a `timedelta`, in which only the days may be negative.
pub fn python_timedelta(length: TimeDelta) -> String {
    let microseconds = length.num_microseconds().unwrap_or(i64::MAX);
    let (seconds, fraction) = (microseconds.div_euclid(1_000_000), microseconds.rem_euclid(1_000_000));
    let (days, seconds) = (seconds.div_euclid(86_400), seconds.rem_euclid(86_400));
    let days = match days {
        0 => String::new(),
        1 | -1 => format!("{days} day, "),
        _ => format!("{days} days, "),
    };
    let fraction = if fraction == 0 { String::new() } else { format!(".{fraction:06}") };
    format!("{days}{}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// The zone of this name, in any case.
pub fn find_zone(name: &str) -> Option<Tz> {
    TZ_VARIANTS.iter().copied().find(|zone| zone.name().eq_ignore_ascii_case(name))
}

/// The moment that a zone's clocks show as `wall`, as Airflow places it: a time that comes twice is the later one,
/// and one that is skipped moves on by the length of the gap.
pub fn from_wall_clock(wall: NaiveDateTime, zone: Tz) -> Timestamp {
    let skipped = || (wall - zone.offset_from_utc_datetime(&(wall - TimeDelta::days(1))).fix()).and_utc();
    zone.from_local_datetime(&wall).latest().map_or_else(skipped, |moment| moment.to_utc())
}

/// Reads a date, or date and time, in any spelling whose order is beyond doubt: the year comes first, or the month
/// is a word. One that names no offset is in `zone`.
pub fn parse_moment(text: &str, zone: Tz) -> Result<Timestamp, String> {
    read_moment(text.trim(), zone).ok_or_else(|| {
        format!("`{text}` is not a date, or not clearly one; write it like 2027-01-31 or 2027-01-31T09:00:00+09:00")
    })
}

fn read_moment(text: &str, zone: Tz) -> Option<Timestamp> {
    const DAYS: [&str; 8] =
        ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y년 %m월 %d일", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%Y%m%d"];
    const TIMES: [&str; 5] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p", "%H%M%S%.f"];
    // The day must show a whole year: chrono would take `01/02/03` as a day in the year 1.
    static PARTS: LazyLock<Regex> = LazyLock::new(|| {
        let day = r"[0-9]{4}[^0-9].*?|.*?[^0-9][0-9]{4}|[0-9]{8}";
        let time = r"(?:[0-9]{1,2}:|[0-9]{6})[0-9:.]*(?: ?[AaPp][Mm])?";
        Regex::new(&format!(r"^(?<day>{day})\.?(?:[Tt ] *(?<time>{time}) *(?<offset>[Zz+-].*|UTC)?)?$"))
            .expect("the pattern is valid")
    });
    let parts = PARTS.captures(text)?;
    let day = DAYS.iter().find_map(|format| NaiveDate::parse_from_str(&parts["day"], format).ok())?;
    let wall = day.and_time(match parts.name("time") {
        Some(time) => TIMES.iter().find_map(|format| NaiveTime::parse_from_str(time.as_str(), format).ok())?,
        None => NaiveTime::MIN,
    });
    let Some(offset) = parts.name("offset") else { return Some(from_wall_clock(wall, zone)) };
    let with_offset = format!("{wall}{}", offset.as_str().replace("UTC", "Z"));
    DateTime::parse_from_str(&with_offset, "%F %T%.f%#z").ok().map(|moment| moment.to_utc())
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

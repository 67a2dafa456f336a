//! Dates as Airflow's API writes and reads them.

use chrono::{DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use utoipa::ToSchema;

use crate::model::time::{Timestamp, isoformat};

/// Written as `2027-01-31T09:30:00+00:00`. A body must name the zone; in a query, none means UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Moment(pub Timestamp);

/// A [`Moment`] that keeps its offset from UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LocalMoment(pub DateTime<FixedOffset>);

/// Postgres keeps microseconds, and Python, which tasks get dates in, the years 1 to 9999.
fn storable(moment: Timestamp) -> Option<Timestamp> {
    Timestamp::from_timestamp_micros(moment.timestamp_micros()).filter(|moment| (1..=9999).contains(&moment.year()))
}

fn zoned(text: &str) -> Option<DateTime<FixedOffset>> {
    let moment = text.parse::<DateTime<FixedOffset>>().or_else(|_| DateTime::parse_from_str(text, "%FT%R%#z")).ok()?;
    Some(storable(moment.to_utc())?.with_timezone(moment.offset()))
}

impl Moment {
    /// Also takes a date alone, no zone, and the space that an unescaped `+` has become.
    pub(super) fn in_query(text: &str) -> Option<Self> {
        let (date, rest) = NaiveDate::parse_and_remainder(text.trim(), "%F").ok()?;
        if rest.is_empty() {
            return storable(NaiveDateTime::new(date, NaiveTime::MIN).and_utc()).map(Self);
        }
        let text = format!("{date}T{}", rest.strip_prefix(['T', 't', ' '])?.replace(' ', "+"));
        zoned(&text).or_else(|| zoned(&format!("{text}Z"))).map(|moment| Self(moment.to_utc()))
    }
}

impl From<Timestamp> for Moment {
    fn from(moment: Timestamp) -> Self {
        Self(moment)
    }
}

impl From<Moment> for Timestamp {
    fn from(moment: Moment) -> Self {
        moment.0
    }
}

impl Serialize for Moment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&isoformat(&self.0))
    }
}

impl<'de> Deserialize<'de> for Moment {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        LocalMoment::deserialize(deserializer).map(|moment| Self(moment.0.to_utc()))
    }
}

impl From<Timestamp> for LocalMoment {
    fn from(moment: Timestamp) -> Self {
        Self(moment.fixed_offset())
    }
}

impl Serialize for LocalMoment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&isoformat(&self.0))
    }
}

impl<'de> Deserialize<'de> for LocalMoment {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        zoned(text.trim()).map(Self).ok_or_else(|| {
            de::Error::custom(format!("`{text}` is not a date and time with a zone, such as 2027-01-31T09:30:00Z"))
        })
    }
}

//! Dates as Airflow's API writes and reads them.

use chrono::{DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use utoipa::ToSchema;

use crate::model::time::{Timestamp, isoformat};

/// Written as `2027-01-31T09:30:00+00:00`. A body must name the zone; in a query, none means UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Moment(pub Timestamp);

impl Moment {
    /// Postgres keeps microseconds, and Python, which tasks get dates in, the years 1 to 9999.
    fn storable(moment: Timestamp) -> Option<Self> {
        Timestamp::from_timestamp_micros(moment.timestamp_micros())
            .filter(|moment| (1..=9999).contains(&moment.year()))
            .map(Self)
    }

    fn zoned(text: &str) -> Option<Self> {
        let moment = text.parse::<DateTime<FixedOffset>>();
        Self::storable(moment.or_else(|_| DateTime::parse_from_str(text, "%FT%R%#z")).ok()?.to_utc())
    }

    /// Also takes a date alone, no zone, and the space that an unescaped `+` has become.
    pub(super) fn in_query(text: &str) -> Option<Self> {
        let (date, rest) = NaiveDate::parse_and_remainder(text.trim(), "%F").ok()?;
        if rest.is_empty() {
            return Self::storable(NaiveDateTime::new(date, NaiveTime::MIN).and_utc());
        }
        let text = format!("{date}T{}", rest.strip_prefix(['T', 't', ' '])?.replace(' ', "+"));
        Self::zoned(&text).or_else(|| Self::zoned(&format!("{text}Z")))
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
        let text = String::deserialize(deserializer)?;
        Self::zoned(text.trim()).ok_or_else(|| {
            de::Error::custom(format!("`{text}` is not a date and time with a zone, such as 2027-01-31T09:30:00Z"))
        })
    }
}

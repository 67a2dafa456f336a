//! Dates and time zones as authors spell them.

use chrono_tz::{TZ_VARIANTS, Tz};
use schemars::JsonSchema;
use serde::Deserialize;

use super::problem::{Code, Place, Report};
use crate::model::time::{Timestamp, find_zone, parse_moment};

/// A date such as 2027-01-31, with an optional time and offset. Without an offset it is in the DAG's zone.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a date such as 2027-01-31 or 2027-01-31 09:30")]
#[schemars(rename = "Date")]
pub(super) enum WrittenDate {
    Text(String),
    Digits(u32),
}

impl WrittenDate {
    pub fn resolve(&self, zone: Tz, place: &Place, report: &mut Report) -> Option<Timestamp> {
        let text = match self {
            Self::Text(text) => text.clone(),
            Self::Digits(digits) => digits.to_string(),
        };
        report.accept(place, Code::InvalidArgument, parse_moment(&text, zone))
    }
}

pub(super) fn zone(name: &str, place: &Place, report: &mut Report) -> Option<Tz> {
    let zone = find_zone(name).ok_or_else(|| {
        let hint = report.hint(name, TZ_VARIANTS.iter().map(|zone| zone.name()));
        format!("`{name}` is not a time zone such as `Europe/Berlin`{hint}")
    });
    report.accept(place, Code::InvalidSchedule, zone)
}

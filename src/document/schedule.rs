//! The ways to write a `schedule`, and the datasets that one can wait for.

use chrono_tz::Tz;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    dates::WrittenDate,
    form::listed,
    problem::{Code, Place, Report},
};
use crate::model::{
    Object,
    dataset::{Condition, Dataset},
    operators::OneOrMany,
    schedule::{Period, Schedule, Ticks},
    time::Span,
};

#[derive(Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected a cron expression, a preset, a period such as \"15m\", a list of datasets, or a mapping of \
                 `every`, `at`, `lookback`, `dates`, `restrict_to_events` and `datasets`"
)]
#[schemars(rename = "Schedule")]
pub(super) enum WrittenSchedule {
    Ticks(WrittenTicks),
    Datasets(Vec<WrittenCondition>),
    Detailed(Details),
}

/// A cron expression, a preset such as `@daily`, or a period: seconds, or text such as "15m" or "1 month".
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "Ticks")]
pub(super) enum WrittenTicks {
    Seconds(f64),
    Text(String),
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
pub(super) struct Details {
    /// Run at the end of each interval between these ticks, dated at its start.
    every: Option<WrittenTicks>,
    /// Run at each of these ticks, dated at the tick.
    at: Option<OneOrMany<WrittenTicks>>,
    /// With `at`: the period before the tick that a run covers.
    lookback: Option<WrittenTicks>,
    /// Run at each of these moments.
    dates: Option<Vec<WrittenDate>>,
    /// With `dates`: a manual run covers the latest of them.
    restrict_to_events: Option<bool>,
    /// Run when these datasets have been updated.
    datasets: Option<WrittenCondition>,
}

/// A dataset, a list of which all must be updated, or lists under `all` and `any`.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
#[schemars(rename = "DatasetCondition")]
pub(super) enum WrittenCondition {
    Updated(WrittenDataset),
    Listed(Vec<WrittenCondition>),
    All { all: Vec<WrittenCondition> },
    Any { any: Vec<WrittenCondition> },
}

/// The URI of a dataset, alone or with more facts about it.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
#[schemars(rename = "Dataset")]
pub(super) enum WrittenDataset {
    Uri(String),
    Described {
        uri: String,
        #[serde(default)]
        extra: Object,
    },
}

impl From<WrittenDataset> for Dataset {
    fn from(written: WrittenDataset) -> Self {
        match written {
            WrittenDataset::Uri(uri) => Self { uri: uri.into(), extra: Object::new() },
            WrittenDataset::Described { uri, extra } => Self { uri: uri.into(), extra },
        }
    }
}

impl From<WrittenCondition> for Condition {
    fn from(written: WrittenCondition) -> Self {
        let each = |parts: Vec<WrittenCondition>| parts.into_iter().map(Self::from).collect();
        match written {
            WrittenCondition::Updated(dataset) => Self::Updated(dataset.into()),
            WrittenCondition::Listed(all) | WrittenCondition::All { all } => Self::All(each(all)),
            WrittenCondition::Any { any } => Self::Any(each(any)),
        }
    }
}

impl WrittenTicks {
    fn period(&self) -> Result<Period, String> {
        let span = match self {
            Self::Seconds(seconds) => Span::from_seconds(*seconds)?,
            Self::Text(text) => match calendar_months(text) {
                Some(months) => return Ok(Period { months, span: Span::ZERO }),
                None => text.parse()?,
            },
        };
        Ok(Period { months: 0, span })
    }

    fn ticks(self) -> Result<Ticks, String> {
        match (self.period(), self) {
            (Err(_), Self::Text(expression)) => Ok(Ticks::Cron { expression, timezone: None }),
            (period, _) => period.map(Ticks::Every),
        }
    }
}

/// As a plain duration, "1 month" would be 30.44 days.
fn calendar_months(text: &str) -> Option<u32> {
    let (count, unit) = text.split_at(text.find(|letter: char| !letter.is_ascii_digit())?);
    let months = match unit.trim() {
        "M" | "month" | "months" => 1,
        "y" | "year" | "years" => 12,
        _ => return None,
    };
    count.parse::<u32>().ok()?.checked_mul(months)
}

impl WrittenSchedule {
    pub fn resolve(self, zone: Tz, place: &Place, report: &mut Report) -> (Schedule, Option<Condition>) {
        let mut details = match self {
            Self::Ticks(every) => Details { every: Some(every), ..Details::default() },
            Self::Datasets(all) => Details { datasets: Some(WrittenCondition::Listed(all)), ..Details::default() },
            Self::Detailed(details) => details,
        };
        let datasets = details.datasets.take().map(Condition::from);
        let mut uris = datasets.iter().flat_map(Condition::datasets).map(|dataset| &dataset.uri);
        if let Some(uri) = uris.find(|uri| uri.starts_with('@') || uri.split_whitespace().count() >= 5) {
            let message = format!("`{uri}` would be taken for a dataset; list several cron expressions under `at`");
            report.add(place, Code::InvalidSchedule, message);
        }
        let schedule = details.by_the_clock(zone, place, report);
        (report.accept(place, Code::InvalidSchedule, schedule).unwrap_or_default(), datasets)
    }
}

impl Details {
    fn by_the_clock(self, zone: Tz, place: &Place, report: &mut Report) -> Result<Schedule, String> {
        if self.lookback.is_some() && self.at.is_none() {
            return Err("`lookback` goes only with `at`".to_owned());
        }
        if self.restrict_to_events.is_some() && self.dates.is_none() {
            return Err("`restrict_to_events` goes only with `dates`".to_owned());
        }
        Ok(match (self.every, self.at, self.dates) {
            (None, None, None) => Schedule::Never,
            // Python's spelling of YAML's `null`.
            (Some(WrittenTicks::Text(word)), None, None) if word == "None" => Schedule::Never,
            (Some(WrittenTicks::Text(preset)), None, None) if preset == "@once" => Schedule::Once,
            (Some(WrittenTicks::Text(preset)), None, None) if preset == "@continuous" => Schedule::Continuous,
            (Some(every), None, None) => Schedule::Intervals { ticks: every.ticks()? },
            (None, at @ Some(_), None) => Schedule::AtTicks {
                ticks: listed(at).into_iter().map(WrittenTicks::ticks).collect::<Result<_, _>>()?,
                lookback: self.lookback.map(|lookback| lookback.period()).transpose()?.unwrap_or_default(),
            },
            (None, None, Some(dates)) => Schedule::Events {
                dates: dates.iter().filter_map(|date| date.resolve(zone, &place.at("dates"), report)).collect(),
                restrict_to_events: self.restrict_to_events.unwrap_or_default(),
            },
            _ => return Err("a schedule takes only one of `every`, `at` and `dates`".to_owned()),
        })
    }
}

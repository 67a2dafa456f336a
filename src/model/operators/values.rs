//! The kinds of value that several operators take.

use chrono::{TimeDelta, Weekday};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::time::Span;

/// The default of a switch that is on.
pub(super) fn yes() -> bool {
    true
}

/// An argument that takes one value or a list of them.
#[derive(Clone, Debug, PartialEq, serde::Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected one value of the right type, or a list of them")]
#[schemars(inline)]
pub enum OneOrMany<T> {
    One(T),
    Many(Vec<T>),
}

impl<T> OneOrMany<T> {
    pub fn as_slice(&self) -> &[T] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::Many(many) => many,
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a number or text")]
#[schemars(inline)]
enum NumberOrText {
    Number(f64),
    Text(String),
}

impl NumberOrText {
    fn into_text(self) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            Self::Text(text) => text,
        }
    }
}

/// Seconds, or text such as `"1h 30m"`. It may be negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "NumberOrText")]
pub struct Shift(pub TimeDelta);

impl TryFrom<NumberOrText> for Shift {
    type Error = String;

    fn try_from(written: NumberOrText) -> Result<Self, String> {
        let text = written.into_text();
        Ok(Self(match text.trim().strip_prefix('-') {
            Some(length) => -length.parse::<Span>()?.delta(),
            None => text.parse::<Span>()?.delta(),
        }))
    }
}

/// A day's English name, or its number from 1 for Monday to 7 for Sunday.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "NumberOrText")]
pub struct WeekDay(pub Weekday);

impl TryFrom<NumberOrText> for WeekDay {
    type Error = String;

    fn try_from(written: NumberOrText) -> Result<Self, String> {
        let text = written.into_text();
        let day = match text.parse::<u8>() {
            Ok(number) => number.checked_sub(1).and_then(|from_monday| Weekday::try_from(from_monday).ok()),
            Err(_) => text.parse().ok(),
        };
        day.map(Self).ok_or_else(|| format!("`{text}` is not a day of the week; write its name, or 1 to 7"))
    }
}

//! A cell's text as the value that Python's drivers make of it, in the form that an XCom has.

use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};
use serde_json::{Value, json};

use crate::model::run::TYPE_TAG;

#[derive(Clone, Copy)]
pub enum Kind {
    Text,
    Boolean,
    Integer,
    Float,
    Decimal,
    Json,
    Date,
    Time,
    DateTime,
    /// With an offset.
    Moment,
    Duration,
    /// In Postgres's hexadecimal form.
    Bytes,
}

impl Kind {
    /// What Python has no value for, such as the date `infinity`, stays text.
    pub fn read(self, text: &str) -> Value {
        self.convert(text).unwrap_or_else(|| text.into())
    }

    fn convert(self, text: &str) -> Option<Value> {
        Some(match self {
            Self::Text => return None,
            Self::Boolean => (text == "t").into(),
            Self::Integer => {
                text.parse::<i64>().map(Value::from).or_else(|_| text.parse::<u64>().map(Value::from)).ok()?
            }
            Self::Float => serde_json::Number::from_f64(text.parse().ok()?)?.into(),
            Self::Decimal => tagged("decimal", text),
            Self::Json => serde_json::from_str(text).ok().filter(|_| !text.contains(TYPE_TAG))?,
            Self::Date => tagged("date", text.parse::<NaiveDate>().ok()?.to_string()),
            Self::Time => tagged("time", text.parse::<NaiveTime>().ok()?.to_string()),
            Self::DateTime => {
                tagged("datetime", NaiveDateTime::parse_from_str(text, "%F %T%.f").ok()?.format("%FT%T%.f").to_string())
            }
            Self::Moment => tagged("datetime", DateTime::parse_from_str(text, "%F %T%.f%#z").ok()?.to_rfc3339()),
            Self::Duration => tagged("timedelta", seconds(text)?),
            Self::Bytes => bytes(&hex::decode(text.strip_prefix("\\x")?).ok()?),
        })
    }

    /// Reads an array of Postgres, such as `{1,NULL,"a b"}`.
    pub fn read_array(self, text: &str) -> Value {
        let mut letters = text.chars().skip_while(|&letter| letter != '{').skip(1);
        self.elements(&mut letters)
    }

    fn elements(self, letters: &mut impl Iterator<Item = char>) -> Value {
        let (mut items, mut item, mut was_quoted, mut in_quotes) = (Vec::new(), String::new(), false, false);
        while let Some(letter) = letters.next() {
            match letter {
                '\\' => item.extend(letters.next()),
                '"' => (was_quoted, in_quotes) = (true, !in_quotes),
                '{' if !in_quotes => items.push(self.elements(letters)),
                ',' | '}' if !in_quotes => {
                    match (std::mem::take(&mut was_quoted), std::mem::take(&mut item).as_str()) {
                        (false, "") => {}
                        (false, "NULL") => items.push(Value::Null),
                        (_, text) => items.push(self.read(text)),
                    }
                    if letter == '}' {
                        break;
                    }
                }
                _ => item.push(letter),
            }
        }
        items.into()
    }
}

fn tagged(kind: &str, value: impl Into<Value>) -> Value {
    json!({TYPE_TAG: kind, "value": value.into()})
}

pub fn bytes(bytes: &[u8]) -> Value {
    tagged("bytes", BASE64_STANDARD.encode(bytes))
}

/// Reads `1 year 2 mons 3 days -04:05:06.7` or any part of it, with months of 30 days as psycopg2 counts them.
fn seconds(text: &str) -> Option<f64> {
    let (mut words, mut total) = (text.split(' '), 0.0);
    while let Some(word) = words.next() {
        total += if word.contains(':') {
            let mut parts = word.trim_start_matches(['+', '-']).split(':');
            let length = parts.try_fold(0.0, |sum, part| Some(sum * 60.0 + part.parse::<f64>().ok()?))?;
            if word.starts_with('-') { -length } else { length }
        } else {
            let days = match words.next()?.trim_end_matches('s') {
                "year" => 365.0,
                "mon" => 30.0,
                "day" => 1.0,
                _ => return None,
            };
            word.parse::<f64>().ok()? * days * 86_400.0
        };
    }
    Some(total)
}

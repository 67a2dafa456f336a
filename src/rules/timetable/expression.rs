//! Reads a cron expression as Airflow does: five fields, an optional sixth for seconds, or a preset.

use std::collections::BTreeSet;

use chrono::{Datelike, NaiveDate, Weekday};

pub(super) type Values = BTreeSet<u32>;

const PRESETS: [(&str, &str); 7] = [
    ("@hourly", "0 * * * *"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@weekly", "0 0 * * 0"),
    ("@monthly", "0 0 1 * *"),
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
];

/// What one column of an expression may hold. `names` count up from `min`.
pub(super) struct Field {
    label: &'static str,
    pub min: u32,
    pub max: u32,
    pub names: &'static [&'static str],
}

const SECOND: Field = Field { label: "second", min: 0, max: 59, names: &[] };
const MINUTE: Field = Field { label: "minute", min: 0, max: 59, names: &[] };
const HOUR: Field = Field { label: "hour", min: 0, max: 23, names: &[] };
const DAY: Field = Field { label: "day of the month", min: 1, max: 31, names: &[] };
pub(super) const MONTH: Field = Field {
    label: "month",
    min: 1,
    max: 12,
    names: &[
        "January",
        "February",
        "March",
        "April",
        "May",
        "June",
        "July",
        "August",
        "September",
        "October",
        "November",
        "December",
    ],
};
pub(super) const WEEKDAY: Field = Field {
    label: "day of the week",
    min: 0,
    max: 6,
    names: &["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"],
};

#[derive(Debug)]
pub(super) struct Expression {
    /// As written.
    pub text: String,
    pub seconds: Values,
    pub minutes: Values,
    pub hours: Values,
    pub days: Days,
    pub months: Values,
    pub weekdays: Weekdays,
}

#[derive(Debug)]
pub(super) enum Days {
    Any,
    Listed {
        days: Values,
        last: bool,
    },
    /// `15W`: the Monday to Friday closest to that day, inside its month.
    WorkdayNear(u32),
}

#[derive(Debug)]
pub(super) enum Weekdays {
    Any,
    Listed(Values),
    /// `1#2` and `L5`.
    Counted(BTreeSet<(Occurrence, u32)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Occurrence {
    Nth(u32),
    Last,
}

impl Expression {
    pub fn parse(written: &str) -> Result<Self, String> {
        Self::read(written).map_err(|cause| format!("{written:?} is not a valid schedule: {cause}"))
    }

    fn read(written: &str) -> Result<Self, String> {
        let text = if written.starts_with('@') { preset(written)? } else { written };
        let lowered = text.to_ascii_lowercase();
        let columns: Vec<&str> = lowered.split_ascii_whitespace().collect();
        let (&[minutes, hours, days, months, weekdays], seconds) = match columns.split_first_chunk() {
            Some((five, [])) => (five, "0"),
            Some((five, [seconds])) => (five, *seconds),
            _ => {
                return Err(format!(
                    "cron takes 5 fields (minute, hour, day of the month, month, day of the week) and an optional \
                     last one for seconds, but this has {}",
                    columns.len()
                ));
            }
        };
        Ok(Self {
            text: written.to_owned(),
            minutes: MINUTE.list(minutes.split(','))?,
            hours: HOUR.list(hours.split(','))?,
            days: Days::parse(days)?,
            months: MONTH.list(months.split(','))?,
            weekdays: Weekdays::parse(weekdays)?,
            seconds: SECOND.list(seconds.split(','))?,
        })
    }

    /// Cron's old rule: plain lists of both days and weekdays are alternatives.
    pub fn takes_day_or_weekday(&self) -> bool {
        matches!((&self.days, &self.weekdays), (Days::Listed { .. }, Weekdays::Listed(_)))
    }

    pub fn ticks_on(&self, date: NaiveDate) -> bool {
        if !self.months.contains(&date.month()) {
            return false;
        }
        let (day, weekday) = (self.days.include(date), self.weekdays.include(date));
        if self.takes_day_or_weekday() { day || weekday } else { day && weekday }
    }

    pub fn ticks_every_hour(&self) -> bool {
        self.hours.len() == 24
    }
}

/// Airflow takes any case for these, except for the one that it added itself.
fn preset(name: &str) -> Result<&'static str, String> {
    if name == "@quarterly" {
        return Ok("0 0 1 */3 *");
    }
    PRESETS.iter().find(|(preset, _)| preset.eq_ignore_ascii_case(name)).map(|&(_, text)| text).ok_or_else(|| {
        "the presets are @once, @continuous, @hourly, @daily, @weekly, @monthly, @quarterly and @yearly".to_owned()
    })
}

fn number(text: &str) -> Option<u32> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok()).flatten()
}

fn is_wildcard(column: &str) -> bool {
    column == "?" || column.split(',').any(|item| item == "*")
}

impl Field {
    fn list<'a>(&self, items: impl Iterator<Item = &'a str>) -> Result<Values, String> {
        let mut values = Values::new();
        for item in items {
            values.extend(self.item(item)?);
        }
        Ok(values)
    }

    /// A value, `*` or a range, with an optional step. A range may wrap around, as `22-2` does.
    fn item(&self, item: &str) -> Result<Vec<u32>, String> {
        let (range, step) = item.split_once('/').map_or((item, None), |(range, step)| (range, Some(step)));
        let (low, high) = match range.split_once('-') {
            None if range == "*" => (self.min, self.max),
            None if step.is_some() => (self.value(range)?, self.max),
            None => return Ok(vec![self.value(range)?]),
            Some((low, "l")) if self.label == DAY.label => (self.value(low)?, self.max),
            Some((low, high)) => match (self.value(low)?, self.value(high)?) {
                // A range that ends where it starts has gone all the way round, as `0-7` does for weekdays.
                (low, high) if low == high => (self.min, self.max),
                ends => ends,
            },
        };
        let step = step
            .map_or(Some(1), number)
            .filter(|&step| step > 0)
            .ok_or_else(|| format!("the step in the {} `{item}` must be a whole number above 0", self.label))?;
        let size = self.max - self.min + 1;
        let length = (high + size - low) % size;
        Ok((0..=length).step_by(step as usize).map(|offset| self.min + (low - self.min + offset) % size).collect())
    }

    fn value(&self, text: &str) -> Result<u32, String> {
        let named = || (self.min..).zip(self.names).find(|(_, name)| name[..3].eq_ignore_ascii_case(text));
        match number(text).or_else(|| named().map(|(value, _)| value)) {
            Some(7) if self.label == WEEKDAY.label => Ok(0),
            Some(value) if (self.min..=self.max).contains(&value) => Ok(value),
            _ => {
                let names = self.names.first().map(|name| format!(" or a name such as {}", &name[..3]));
                let (label, min, max) = (self.label, self.min, self.max);
                Err(format!("the {label} is {text:?}, but must be from {min} to {max}{}", names.unwrap_or_default()))
            }
        }
    }
}

impl Days {
    fn parse(column: &str) -> Result<Self, String> {
        if let Some(day) = column.strip_suffix('w').or_else(|| column.strip_prefix('w')) {
            return DAY.value(day).map(Self::WorkdayNear);
        }
        let days = DAY.list(column.split(',').filter(|&item| item != "l" && column != "?"))?;
        let last = column.split(',').any(|item| item == "l");
        Ok(if is_wildcard(column) { Self::Any } else { Self::Listed { days, last } })
    }

    fn include(&self, date: NaiveDate) -> bool {
        let length = u32::from(date.num_days_in_month());
        match self {
            Self::Any => true,
            Self::Listed { days, last } => days.contains(&date.day()) || (*last && date.day() == length),
            Self::WorkdayNear(day) => {
                let day = length.min(*day);
                let workday = match date.with_day(day).map(|target| target.weekday()) {
                    Some(Weekday::Sat) if day == 1 => 3,
                    Some(Weekday::Sat) => day - 1,
                    Some(Weekday::Sun) if day == length => day - 2,
                    Some(Weekday::Sun) => day + 1,
                    _ => day,
                };
                date.day() == workday
            }
        }
    }
}

impl Weekdays {
    fn parse(column: &str) -> Result<Self, String> {
        let mut plain = Values::new();
        let mut counted = BTreeSet::new();
        for item in column.split(',').filter(|_| column != "?") {
            if let Some((weekdays, nth)) = item.split_once('#') {
                let nth = number(nth)
                    .filter(|nth| (1..=5).contains(nth))
                    .ok_or_else(|| format!("the number after `#` in `{item}` must be from 1 to 5"))?;
                counted.extend(WEEKDAY.item(weekdays)?.into_iter().map(|weekday| (Occurrence::Nth(nth), weekday)));
            } else if let Some(weekday) = item.strip_prefix('l').filter(|rest| number(rest).is_some()) {
                counted.insert((Occurrence::Last, WEEKDAY.value(weekday)?));
            } else {
                plain.extend(WEEKDAY.item(item)?);
            }
        }
        match (plain.is_empty(), counted.is_empty()) {
            (false, false) => Err("plain days of the week cannot be listed together with `#` or `L` ones".to_owned()),
            (true, false) => Ok(Self::Counted(counted)),
            _ if is_wildcard(column) => Ok(Self::Any),
            _ => Ok(Self::Listed(plain)),
        }
    }

    fn include(&self, date: NaiveDate) -> bool {
        let weekday = date.weekday().num_days_from_sunday();
        match self {
            Self::Any => true,
            Self::Listed(weekdays) => weekdays.contains(&weekday),
            Self::Counted(counted) => {
                let is_last = date.day() + 7 > u32::from(date.num_days_in_month());
                counted.contains(&(Occurrence::Nth(date.day().div_ceil(7)), weekday))
                    || (is_last && counted.contains(&(Occurrence::Last, weekday)))
            }
        }
    }
}

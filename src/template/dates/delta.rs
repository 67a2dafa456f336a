//! A `timedelta`, or pendulum's interval between two moments.

use chrono::TimeDelta;

use super::Moment;
use crate::{
    model::time::python_timedelta,
    template::{
        Outcome,
        python::{Args, Value, value::truncate},
    },
};

const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;

/// The arguments of `timedelta` in their order, each with its length in microseconds.
const UNITS: [(&str, i64); 7] = [
    ("days", DAY),
    ("seconds", SECOND),
    ("microseconds", 1),
    ("milliseconds", 1000),
    ("minutes", 60 * SECOND),
    ("hours", 3600 * SECOND),
    ("weeks", 7 * DAY),
];

pub struct Delta {
    pub length: TimeDelta,
    /// The ends of an interval.
    pub ends: Option<(Moment, Moment)>,
}

impl From<TimeDelta> for Delta {
    fn from(length: TimeDelta) -> Self {
        Self { length, ends: None }
    }
}

impl Delta {
    /// `timedelta(…)`.
    pub fn new(args: Args) -> Outcome<Self> {
        let amounts = args.bind(UNITS.map(|(name, _)| name))?;
        let mut total: i128 = 0;
        for (amount, (_, unit)) in amounts.into_iter().zip(UNITS) {
            let amount = amount.or(0).float()?;
            let whole = truncate(amount)?.saturating_mul(unit.into());
            total =
                total.saturating_add(whole).saturating_add(truncate((amount.fract() * unit as f64).round_ties_even())?);
        }
        Self::from_microseconds(total.into())
    }

    pub fn from_seconds(seconds: f64) -> Outcome<Self> {
        Self::new(Args::of([0.into(), seconds.into()]))
    }

    pub fn from_microseconds(count: Value) -> Outcome<Self> {
        let count = count.int().or_else(|_| truncate(count.float()?.round_ties_even()))?;
        i64::try_from(count)
            .map(|count| TimeDelta::microseconds(count).into())
            .map_err(|_| "the duration is too long".into())
    }

    pub fn between(start: &Moment, end: &Moment) -> Outcome<Self> {
        Ok(Self { length: end.since(start)?, ends: (start.is_pendulum || end.is_pendulum).then_some((*start, *end)) })
    }

    pub fn microseconds(&self) -> i64 {
        self.length.num_microseconds().unwrap_or(i64::MAX)
    }

    pub fn seconds(&self) -> f64 {
        self.microseconds() as f64 / 1e6
    }

    /// Days, seconds and microseconds, of which only the days may be negative.
    pub fn parts(&self) -> [i64; 3] {
        let rest = self.microseconds().rem_euclid(DAY);
        [self.microseconds().div_euclid(DAY), rest / SECOND, rest % SECOND]
    }

    /// Python's `str`.
    pub fn printed(&self) -> String {
        if self.ends.is_some() { self.repr() } else { python_timedelta(self.length) }
    }

    pub fn repr(&self) -> String {
        if let Some((start, end)) = &self.ends {
            return format!("<Interval [{} -> {}]>", start.isoformat(" "), end.isoformat(" "));
        }
        let parts = UNITS.iter().zip(self.parts()).filter(|(_, amount)| *amount != 0);
        let parts: Vec<_> = parts.map(|((name, _), amount)| format!("{name}={amount}")).collect();
        format!("datetime.timedelta({})", if parts.is_empty() { "0".into() } else { parts.join(", ") })
    }
}

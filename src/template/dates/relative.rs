//! dateutil's `relativedelta`, whose amounts are also those of pendulum's `add`.

use chrono::{Datelike, TimeDelta};

use super::{
    Delta, Moment, Shape,
    members::{FIELDS, days_to},
};
use crate::template::{
    Outcome,
    python::{Args, Value, value::truncate},
};

const AMOUNTS: [&str; 8] = ["years", "months", "weeks", "days", "hours", "minutes", "seconds", "microseconds"];

#[derive(Clone, Default)]
pub struct Relative {
    /// What is added, in the order of [`AMOUNTS`].
    amounts: [f64; 8],
    /// What is replaced, in the order of [`FIELDS`].
    fields: [Option<u32>; 7],
    /// A day of the week from Monday as 0, and which such day to go on to; a negative count goes back.
    weekday: Option<(u8, i16)>,
}

impl Relative {
    /// `relativedelta(…)`.
    pub fn new(mut args: Args) -> Outcome<Self> {
        if !args.positional.is_empty() {
            return Err("give its arguments by name".into());
        }
        let mut fields = [None; 7];
        for (field, name) in fields.iter_mut().zip(FIELDS) {
            *field = args.take(name).map(|value| value.int()).transpose()?;
        }
        let weekday = args.take("weekday").map(|day| weekday(&day)).transpose()?;
        Ok(Self { fields, weekday, ..Self::of_amounts(args)? })
    }

    pub fn of_amounts(args: Args) -> Outcome<Self> {
        let mut step = Self::default();
        for (amount, given) in step.amounts.iter_mut().zip(args.bind(AMOUNTS)?) {
            *amount = given.or(0).float()?;
        }
        Ok(step)
    }

    pub fn times(&self, factor: f64) -> Self {
        Self { amounts: self.amounts.map(|amount| amount * factor), ..*self }
    }

    fn months(&self) -> Outcome<i32> {
        Value::Int(truncate(self.amounts[0] * 12.0 + self.amounts[1])?).int()
    }

    fn length(&self) -> Outcome<TimeDelta> {
        let named = AMOUNTS.into_iter().zip(self.amounts).skip(2).map(|(name, amount)| (name.into(), amount.into()));
        Ok(Delta::new(Args { positional: Vec::new(), named: named.collect() })?.length)
    }

    /// Pendulum's `add`: days and longer move the clocks, and shorter units alone are elapsed time.
    pub fn added_to(&self, moment: &Moment) -> Outcome<Moment> {
        let is_elapsed = self.amounts[..4].iter().all(|amount| *amount == 0.0);
        if is_elapsed { moment.plus(self.length()?) } else { moment.shifted(self.months()?, self.length()?)?.latest() }
    }

    /// `moment + relativedelta`: replace, add the months, fit the day into its month, and add the rest.
    pub fn applied_to(&self, moment: &Moment) -> Outcome<Moment> {
        let has_time =
            self.fields[3..].iter().any(Option::is_some) || self.amounts[4..].iter().any(|amount| *amount != 0.0);
        let moment = if has_time { Moment { shape: Shape::DateTime, ..*moment } } else { *moment };
        let mut fields = moment.fields();
        fields.iter_mut().zip(self.fields).for_each(|(field, new)| *field = new.unwrap_or(*field));
        let day = std::mem::replace(&mut fields[2], 1);
        let first = moment.placed_in(None)?.with_fields(fields)?.shifted(self.months()?, TimeDelta::zero())?;
        let day = day.clamp(1, first.wall.num_days_in_month().into());
        let moved = moment.at(first.wall + TimeDelta::days((day - 1).into()))?.plus(self.length()?)?;
        let Some((weekday, count)) = self.weekday else { return Ok(moved) };
        let direction = if count < 0 { -1 } else { 1 };
        let weeks = i64::from(count.unsigned_abs().saturating_sub(1));
        moved.plus(TimeDelta::days(direction * (days_to(&moved, &u32::from(weekday).into(), direction)? + 7 * weeks)))
    }

    pub fn repr(&self) -> String {
        let amounts = AMOUNTS.iter().zip(self.amounts).filter(|(_, amount)| *amount != 0.0);
        let amounts = amounts.map(|(name, amount)| format!("{name}={amount:+}"));
        let fields = FIELDS.iter().zip(self.fields).filter_map(|(name, field)| Some(format!("{name}={}", field?)));
        format!("relativedelta({})", amounts.chain(fields).collect::<Vec<_>>().join(", "))
    }
}

/// The names of dateutil's weekdays, from Monday.
pub const WEEKDAYS: [&str; 7] = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"];

/// Reads a number, dateutil's `MO`, or what `MO(-1)` gives.
fn weekday(day: &Value) -> Outcome<(u8, i16)> {
    match day {
        Value::Global(path, _) => {
            let number = WEEKDAYS.iter().position(|name| path.ends_with(name));
            weekday(&number.into())
        }
        Value::Record(_) => Ok((day.follow("weekday")?.int()?, day.follow("n")?.int()?)),
        _ => Ok((day.int()?, 1)),
    }
}

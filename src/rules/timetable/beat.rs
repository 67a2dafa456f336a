//! A series of ticks: those of a cron expression, or one every so often.

use chrono::{DateTime, Months, TimeDelta};
use chrono_tz::Tz;

use super::crontab::Crontab;
use crate::model::{
    schedule::{Period, Ticks},
    time::Timestamp,
};

#[derive(Debug)]
pub(super) enum Beat {
    Cron(Box<Crontab>),
    /// It has no fixed ticks: any moment can be one, and the others are counted from there.
    Every(Period),
}

impl Beat {
    pub fn new(ticks: &Ticks, zone: Tz) -> Result<Self, String> {
        match ticks {
            Ticks::Cron { expression, timezone } => {
                Ok(Self::Cron(Box::new(Crontab::new(expression, timezone.unwrap_or(zone))?)))
            }
            Ticks::Every(period) if period.months == 0 && period.span.delta().is_zero() => {
                Err("the time between two runs must be more than zero".to_owned())
            }
            Ticks::Every(period) => Ok(Self::Every(*period)),
        }
    }

    pub fn after(&self, moment: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Cron(crontab) => crontab.after(moment),
            Self::Every(period) => {
                moment.checked_add_months(Months::new(period.months))?.checked_add_signed(period.span.delta())
            }
        }
    }

    pub fn before(&self, moment: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Cron(crontab) => crontab.before(moment),
            Self::Every(period) => go_back(moment, *period),
        }
    }

    pub fn at_or_after(&self, moment: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Cron(crontab) => crontab.after(moment.checked_sub_signed(TimeDelta::nanoseconds(1))?),
            Self::Every(_) => Some(moment),
        }
    }

    pub fn at_or_before(&self, moment: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Cron(crontab) => crontab.before(moment.checked_add_signed(TimeDelta::nanoseconds(1))?),
            Self::Every(_) => Some(moment),
        }
    }

    /// The last tick that has come by `now`. Periods are counted from `origin`, with months of 30 days.
    pub fn latest(&self, now: Timestamp, origin: Timestamp) -> Option<Timestamp> {
        let Self::Every(Period { months, span }) = self else { return self.at_or_before(now) };
        let days = i64::from(months / 12) * 365 + i64::from(months % 12) * 30;
        let length = TimeDelta::try_days(days)?.checked_add(&span.delta())?.num_microseconds()?;
        let past = (now.timestamp_micros() - origin.timestamp_micros()).rem_euclid(length);
        DateTime::from_timestamp_micros(now.timestamp_micros() - past)
    }
}

pub(super) fn go_back(moment: Timestamp, period: Period) -> Option<Timestamp> {
    moment.checked_sub_months(Months::new(period.months))?.checked_sub_signed(period.span.delta())
}

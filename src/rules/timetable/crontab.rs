//! The moments at which a cron expression ticks in one time zone.
//!
//! Ticks are found on the wall clock and then placed in the zone. The `cron` crate finds the time of day; the day
//! is chosen by [`Expression`], since the crate lacks `L`, `W`, `#` and the rule that joins days and weekdays.

use std::iter::successors;

use chrono::{NaiveDate, NaiveDateTime, NaiveTime, Offset, SubsecRound, TimeDelta, TimeZone};
use chrono_tz::Tz;

use super::expression::{Expression, Values};
use crate::model::time::{Timestamp, from_wall_clock};

/// The rarest day, a fifth Monday in February, comes at least every 40 years; one not found by then never comes.
const SEARCHED_DAYS: usize = 41 * 366;
/// Any day inside the years that the `cron` crate knows.
const SOME_DAY: NaiveDate = NaiveDate::from_ymd_opt(2001, 1, 15).expect("it is a date");
const LAST_SECOND: NaiveTime = NaiveTime::from_hms_opt(23, 59, 59).expect("it is a time");
const SECOND: TimeDelta = TimeDelta::seconds(1);

#[derive(Debug)]
pub(super) struct Crontab {
    pub expression: Expression,
    pub zone: Tz,
    times: cron::Schedule,
}

impl Crontab {
    pub fn new(text: &str, zone: Tz) -> Result<Self, String> {
        let expression = Expression::parse(text)?;
        let list = |values: &Values| values.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
        let Expression { seconds, minutes, hours, .. } = &expression;
        let times = format!("{} {} {} * * *", list(seconds), list(minutes), list(hours));
        Ok(Self { times: times.parse().map_err(|error| format!("{text:?}: {error}"))?, expression, zone })
    }

    pub fn after(&self, moment: Timestamp) -> Option<Timestamp> {
        let first = |wall| {
            successors(self.wall_after(wall), |&wall| self.wall_after(wall))
                .find_map(|wall| self.moments(wall).into_iter().find(|&tick| tick > moment))
        };
        self.wall_clocks(moment).filter_map(first).min()
    }

    pub fn before(&self, moment: Timestamp) -> Option<Timestamp> {
        let last = |wall| {
            successors(self.wall_before(wall), |&wall| self.wall_before(wall))
                .find_map(|wall| self.moments(wall).into_iter().rfind(|&tick| tick < moment))
        };
        self.wall_clocks(moment).filter_map(last).max()
    }

    /// Near a change of the clocks, the closest tick may lie by the reading of either side.
    fn wall_clocks(&self, moment: Timestamp) -> impl Iterator<Item = NaiveDateTime> {
        let utc = moment.naive_utc();
        let reading = |days| {
            let nearby = utc.checked_add_signed(TimeDelta::days(days))?;
            utc.checked_add_offset(self.zone.offset_from_utc_datetime(&nearby).fix())
        };
        let (old, new) = (reading(-1), reading(1));
        old.into_iter().chain(new.filter(|_| new != old))
    }

    /// The earliest and latest moment of a tick. They differ for an hourly schedule in an hour that repeats.
    fn moments(&self, wall: NaiveDateTime) -> [Timestamp; 2] {
        let latest = from_wall_clock(wall, self.zone);
        let repeated = self.expression.ticks_every_hour().then(|| self.zone.from_local_datetime(&wall).earliest());
        [repeated.flatten().map_or(latest, |earliest| earliest.to_utc()), latest]
    }

    fn wall_after(&self, wall: NaiveDateTime) -> Option<NaiveDateTime> {
        let from = wall.trunc_subsecs(0).checked_add_signed(SECOND)?;
        self.ticking(from.date().iter_days()).find_map(|day| {
            let earliest = if day == from.date() { from.time() } else { NaiveTime::MIN };
            let tick = self.times.after(&(SOME_DAY.and_time(earliest) - SECOND).and_utc()).next()?;
            (tick.date_naive() == SOME_DAY).then(|| day.and_time(tick.time()))
        })
    }

    fn wall_before(&self, wall: NaiveDateTime) -> Option<NaiveDateTime> {
        let from = wall.checked_sub_signed(TimeDelta::nanoseconds(1))?.trunc_subsecs(0);
        self.ticking(successors(Some(from.date()), NaiveDate::pred_opt)).find_map(|day| {
            let latest = if day == from.date() { from.time() } else { LAST_SECOND };
            let tick = self.times.after(&(SOME_DAY.and_time(latest) + SECOND).and_utc()).next_back()?;
            (tick.date_naive() == SOME_DAY).then(|| day.and_time(tick.time()))
        })
    }

    fn ticking(&self, days: impl Iterator<Item = NaiveDate>) -> impl Iterator<Item = NaiveDate> {
        days.take(SEARCHED_DAYS).filter(|&day| self.expression.ticks_on(day))
    }
}

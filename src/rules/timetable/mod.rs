//! Turns a DAG's schedule into the dates of its runs.

mod beat;
mod crontab;
mod expression;
mod words;

use std::iter::successors;

use beat::{Beat, go_back};
use chrono::{DateTime, Datelike, SubsecRound, TimeDelta};

use crate::model::{
    dag::Timing,
    schedule::{Period, Schedule},
    time::{Interval, Timestamp},
};

/// Python's dates, and so those that tasks see, end here.
const LAST_YEAR: i32 = 9999;
pub const COUNTED_RUNS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScheduledRun {
    pub logical_date: Timestamp,
    pub interval: Interval,
    pub run_after: Timestamp,
}

impl ScheduledRun {
    fn covering(start: Timestamp, end: Timestamp) -> Self {
        Self { logical_date: start, interval: Interval { start, end }, run_after: end }
    }

    fn at(tick: Timestamp) -> Self {
        Self::covering(tick, tick)
    }
}

#[derive(Debug)]
pub struct Timetable {
    kind: Kind,
    start_date: Option<Timestamp>,
    end_date: Option<Timestamp>,
    catchup: bool,
}

/// A [`Schedule`] that has been checked, with its expressions read and its dates sorted.
#[derive(Debug)]
enum Kind {
    Never,
    Once,
    Continuous,
    Intervals(Beat),
    AtTicks { beats: Vec<Beat>, lookback: Period },
    Events { dates: Vec<Timestamp>, restrict_to_events: bool },
}

impl Timetable {
    pub fn new(timing: &Timing) -> Result<Self, String> {
        let beat = |ticks| Beat::new(ticks, timing.timezone);
        let kind = match &timing.schedule {
            Schedule::Never => Kind::Never,
            Schedule::Once => Kind::Once,
            Schedule::Continuous => Kind::Continuous,
            Schedule::Intervals { ticks } => Kind::Intervals(beat(ticks)?),
            Schedule::AtTicks { ticks, .. } if ticks.is_empty() => {
                return Err("the schedule needs at least one cron expression or period".to_owned());
            }
            Schedule::AtTicks { ticks, lookback } => {
                Kind::AtTicks { beats: ticks.iter().map(beat).collect::<Result<_, _>>()?, lookback: *lookback }
            }
            Schedule::Events { dates, restrict_to_events } => {
                let mut dates = dates.clone();
                dates.sort_unstable();
                dates.dedup();
                Kind::Events { dates, restrict_to_events: *restrict_to_events }
            }
        };
        Ok(Self { kind, start_date: timing.start_date, end_date: timing.end_date, catchup: timing.catchup })
    }

    /// The run after the scheduled run that covered `last`, or the first one. It may be due already.
    ///
    /// Without catchup the answer moves with `now`, so keep it until it is due instead of asking again then.
    pub fn next(&self, last: Option<Interval>, now: Timestamp) -> Option<ScheduledRun> {
        let now = now.trunc_subsecs(6);
        // With neither a start nor an earlier run, there is nothing to catch up from.
        let skips_missed = !self.catchup || (self.start_date.is_none() && last.is_none());
        let skip_to = skips_missed.then_some(now);
        let run = match &self.kind {
            Kind::Never => None,
            Kind::Once => last.is_none().then(|| ScheduledRun::at(self.start_date.unwrap_or(now))),
            Kind::Continuous => self.next_continuous(last, now),
            Kind::Intervals(beat) => self.next_interval(beat, last, skip_to),
            Kind::AtTicks { beats, .. } => self.next_tick(beats, last, skip_to).and_then(|tick| self.dated(tick)),
            Kind::Events { dates, .. } => {
                let (earliest, done) = (self.start_date.max(skip_to), last.map(|last| last.end));
                let past = dates.partition_point(|&date| Some(date) < earliest || Some(date) <= done);
                dates.get(past).copied().map(ScheduledRun::at)
            }
        };
        run.filter(|run| run.run_after.year() <= LAST_YEAR && self.end_date.is_none_or(|end| run.logical_date <= end))
    }

    fn next_continuous(&self, last: Option<Interval>, now: Timestamp) -> Option<ScheduledRun> {
        // Two runs cannot share a logical date, even when the last one covered no time.
        let resumed = last.map(|last| last.end.max(last.start + TimeDelta::microseconds(1)));
        let start = resumed.or(self.start_date).unwrap_or(now);
        let end = now.max(start);
        self.end_date.is_none_or(|end_date| end <= end_date).then(|| ScheduledRun::covering(start, end))
    }

    fn next_interval(&self, beat: &Beat, last: Option<Interval>, skip_to: Option<Timestamp>) -> Option<ScheduledRun> {
        let first = self.start_date.and_then(|start| beat.at_or_after(start));
        let latest_whole = skip_to.and_then(|now| beat.before(beat.latest(now, DateTime::UNIX_EPOCH)?));
        // After a change of schedule, the last run's end may lie between two ticks.
        let resumed = last.and_then(|last| {
            beat.at_or_before(last.end).filter(|&start| start > last.start).or_else(|| beat.after(last.start))
        });
        self.dated(first.max(latest_whole).max(resumed)?)
    }

    fn next_tick(&self, beats: &[Beat], last: Option<Interval>, skip_to: Option<Timestamp>) -> Option<Timestamp> {
        let first = self.start_date.and_then(|start| beats.iter().filter_map(|beat| beat.at_or_after(start)).min());
        let resumed = last.and_then(|last| self.following(last.end));
        let latest = skip_to.and_then(|now| {
            let origin = last.map_or(now, |last| last.end);
            let latest = beats.iter().filter_map(|beat| beat.latest(now, origin)).max()?;
            if self.start_date.is_some() || last.is_some() {
                return Some(latest);
            }
            // A new DAG that names no start waits for its next tick, unless one has only just passed.
            let coming = self.following(now)?;
            let grace = ((coming - latest) / 10).max(TimeDelta::minutes(5));
            Some(if now - latest <= grace { latest } else { coming })
        });
        first.max(resumed).max(latest)
    }

    /// The run whose logical date is this tick.
    fn dated(&self, tick: Timestamp) -> Option<ScheduledRun> {
        match &self.kind {
            Kind::Intervals(beat) => Some(ScheduledRun::covering(tick, beat.after(tick)?)),
            Kind::AtTicks { lookback, .. } => {
                let interval = Interval { start: go_back(tick, *lookback)?, end: tick };
                Some(ScheduledRun { interval, ..ScheduledRun::at(tick) })
            }
            _ => Some(ScheduledRun::at(tick)),
        }
    }

    /// The runs that are not made yet, in order. Only one of a continuous DAG is known ahead.
    pub fn upcoming(&self, last: Option<Interval>, now: Timestamp) -> impl Iterator<Item = ScheduledRun> + use<'_> {
        let is_predictable = !matches!(self.kind, Kind::Continuous);
        successors(self.next(last, now), move |run| self.next(Some(run.interval), now).filter(|_| is_predictable))
    }

    /// How many of the runs that are not made yet are due, counted up to [`COUNTED_RUNS`].
    pub fn count_due(&self, last: Option<Interval>, now: Timestamp) -> usize {
        self.upcoming(last, now).take_while(|run| run.run_after <= now).take(COUNTED_RUNS).count()
    }

    /// The runs dated from `from` to `to`, both included, whatever the DAG's start, end and catchup say.
    pub fn between(&self, from: Timestamp, to: Timestamp) -> impl Iterator<Item = ScheduledRun> + use<'_> {
        let first = match &self.kind {
            Kind::Never | Kind::Continuous => None,
            Kind::Once => self.start_date.filter(|&start| start >= from),
            Kind::Events { dates, .. } => dates.get(dates.partition_point(|&date| date < from)).copied(),
            Kind::Intervals(_) | Kind::AtTicks { .. } => {
                self.beats().iter().filter_map(|beat| beat.at_or_after(from)).min()
            }
        };
        successors(first, |&tick| self.following(tick))
            .take_while(move |&tick| tick <= to)
            .map_while(|tick| self.dated(tick))
    }

    /// What a run triggered with this logical date covers; nothing when the schedule's date never comes.
    pub fn manual_interval(&self, at: Timestamp) -> Option<Interval> {
        match &self.kind {
            Kind::Intervals(beat) => {
                let end = beat.at_or_before(at)?;
                Some(Interval { start: beat.before(end)?, end })
            }
            Kind::Events { dates, restrict_to_events: true } => {
                let latest = dates.get(dates.partition_point(|&date| date <= at).saturating_sub(1));
                Some(Interval::instant(latest.copied().unwrap_or(at)))
            }
            _ => self.dated(at).map(|run| run.interval),
        }
    }

    /// The first tick after `at`.
    pub fn following(&self, at: Timestamp) -> Option<Timestamp> {
        match &self.kind {
            Kind::Events { dates, .. } => dates.get(dates.partition_point(|&date| date <= at)).copied(),
            _ => self.beats().iter().filter_map(|beat| beat.after(at)).min(),
        }
    }

    /// The last tick before `at`.
    pub fn preceding(&self, at: Timestamp) -> Option<Timestamp> {
        match &self.kind {
            Kind::Events { dates, .. } => dates[..dates.partition_point(|&date| date < at)].last().copied(),
            _ => self.beats().iter().filter_map(|beat| beat.before(at)).max(),
        }
    }

    fn beats(&self) -> &[Beat] {
        match &self.kind {
            Kind::Intervals(beat) => std::slice::from_ref(beat),
            Kind::AtTicks { beats, .. } => beats,
            _ => &[],
        }
    }
}

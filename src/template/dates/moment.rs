//! A `datetime`, `date` or `time`, and its zone.

use chrono::{
    DateTime, Datelike, FixedOffset, Months, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeDelta, TimeZone,
    Timelike, Utc,
};
use chrono_tz::Tz;

use super::OUT_OF_RANGE;
use crate::{
    model::time::{Timestamp, find_zone},
    template::{Outcome, python::Value},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Zone {
    Named(Tz),
    Fixed(FixedOffset),
}

impl Zone {
    pub const UTC: Self = Self::Named(Tz::UTC);

    /// A zone, or its name in any case.
    pub fn of(value: &Value) -> Outcome<Self> {
        if let Value::Zone(zone) = value {
            return Ok(*zone);
        }
        let name: &str = value.text()?;
        find_zone(name).map(Self::Named).ok_or_else(|| format!("`{name}` is not a time zone"))
    }

    pub fn name(self) -> String {
        match self {
            Self::Named(zone) => zone.name().into(),
            Self::Fixed(offset) => offset.to_string(),
        }
    }

    pub fn repr(self) -> String {
        match self {
            Self::Named(zone) => format!("Timezone('{}')", zone.name()),
            Self::Fixed(offset) => format!("FixedTimezone({}, name=\"{offset}\")", offset.local_minus_utc()),
        }
    }

    fn offset_at(self, utc: NaiveDateTime) -> FixedOffset {
        match self {
            Self::Named(zone) => zone.offset_from_utc_datetime(&utc).fix(),
            Self::Fixed(offset) => offset,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    DateTime,
    Date,
    Time,
}

impl Shape {
    pub fn class(self) -> &'static str {
        match self {
            Self::DateTime => "datetime",
            Self::Date => "date",
            Self::Time => "time",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Moment {
    /// What the clocks in its zone show.
    pub wall: NaiveDateTime,
    /// Absent when it is naive.
    pub zone: Option<Zone>,
    pub offset: FixedOffset,
    pub shape: Shape,
    /// Pendulum's classes have more methods than Python's own, and add a `timedelta` as elapsed time.
    pub is_pendulum: bool,
}

impl Moment {
    pub fn naive(wall: NaiveDateTime) -> Self {
        Self { wall, zone: None, offset: Utc.fix(), shape: Shape::DateTime, is_pendulum: false }
    }

    pub fn standard(moment: Timestamp) -> Self {
        Self { zone: Some(Zone::UTC), ..Self::naive(moment.naive_utc()) }
    }

    pub fn pendulum(moment: Timestamp) -> Self {
        Self { is_pendulum: true, ..Self::standard(moment) }
    }

    pub fn with_offset(moment: DateTime<FixedOffset>) -> Self {
        let offset = *moment.offset();
        let zone = if offset == Utc.fix() { Zone::UTC } else { Zone::Fixed(offset) };
        Self { zone: Some(zone), offset, ..Self::naive(moment.naive_local()) }
    }

    /// The same instant in another zone. A naive one is taken to be in UTC.
    pub fn in_zone(&self, zone: Zone) -> Outcome<Self> {
        let utc = self.instant().naive_utc();
        let offset = zone.offset_at(utc);
        Self { wall: utc + offset, zone: Some(zone), offset, ..*self }.in_range()
    }

    pub fn instant(&self) -> Timestamp {
        (self.wall - self.offset).and_utc()
    }

    /// Another reading of the same clocks. A repeated one keeps the present offset, and a skipped one moves forward.
    pub fn at(&self, wall: NaiveDateTime) -> Outcome<Self> {
        let moved = Self { wall, ..*self }.in_range()?;
        let Some(zone) = self.zone else { return Ok(Self { offset: Utc.fix(), ..moved }) };
        let (before, after) = (zone.offset_at(wall - TimeDelta::days(1)), zone.offset_at(wall + TimeDelta::days(1)));
        let fits = |offset: &FixedOffset| zone.offset_at(wall - *offset) == *offset;
        Self { offset: [self.offset, after, before].into_iter().find(fits).unwrap_or(before), ..moved }.in_zone(zone)
    }

    /// The later of the two instants, if the clocks show this reading twice.
    pub fn latest(&self) -> Outcome<Self> {
        let offset = self.zone.map_or(self.offset, |zone| zone.offset_at(self.wall + TimeDelta::days(1)));
        Self { offset, ..*self }.at(self.wall)
    }

    /// The same reading on the clocks of another zone, or of none.
    pub fn placed_in(&self, zone: Option<Zone>) -> Outcome<Self> {
        Self { zone, ..*self }.at(self.wall)
    }

    fn in_range(self) -> Outcome<Self> {
        if (1..=9999).contains(&self.wall.year()) { Ok(self) } else { Err(OUT_OF_RANGE.into()) }
    }

    pub fn date(&self) -> Self {
        let midnight = Self::naive(self.wall.date().and_time(NaiveTime::MIN));
        Self { shape: Shape::Date, is_pendulum: self.is_pendulum, ..midnight }
    }

    pub fn time(&self) -> Self {
        let time = Self::naive(NaiveDate::default().and_time(self.wall.time()));
        Self { shape: Shape::Time, is_pendulum: self.is_pendulum, ..time }
    }

    /// Year, month, day, hour, minute, second and microsecond.
    pub fn fields(&self) -> [u32; 7] {
        let wall = self.wall;
        let year = wall.year().unsigned_abs();
        [year, wall.month(), wall.day(), wall.hour(), wall.minute(), wall.second(), wall.nanosecond() / 1000]
    }

    pub fn with_fields(&self, [year, month, day, hour, minute, second, microsecond]: [u32; 7]) -> Outcome<Self> {
        let date = NaiveDate::from_ymd_opt(year.cast_signed(), month, day);
        let date = date.ok_or_else(|| format!("there is no day {year:04}-{month:02}-{day:02}"))?;
        let time = NaiveTime::from_hms_micro_opt(hour, minute, second, microsecond).filter(|_| microsecond < 1_000_000);
        self.at(date.and_time(time.ok_or_else(|| format!("there is no time {hour:02}:{minute:02}:{second:02}"))?))
    }

    /// Moves its clocks by whole months, keeping the day where that month has it, and then by `length`.
    pub fn shifted(&self, months: i32, length: TimeDelta) -> Outcome<Self> {
        let count = Months::new(months.unsigned_abs());
        let wall = if months < 0 { self.wall.checked_sub_months(count) } else { self.wall.checked_add_months(count) };
        self.at(wall.and_then(|wall| wall.checked_add_signed(length)).ok_or(OUT_OF_RANGE)?)
    }

    pub fn plus(&self, length: TimeDelta) -> Outcome<Self> {
        match (self.shape, self.zone) {
            (Shape::Time, _) => Err("nothing can be added to a time of day".into()),
            (Shape::Date, _) => Ok(self.shifted(0, length)?.date()),
            (Shape::DateTime, Some(zone)) if self.is_pendulum => {
                Self { wall: self.wall.checked_add_signed(length).ok_or(OUT_OF_RANGE)?, ..*self }
                    .in_range()?
                    .in_zone(zone)
            }
            (Shape::DateTime, _) => self.shifted(0, length),
        }
    }

    pub fn minus(&self, length: TimeDelta) -> Outcome<Self> {
        // Python takes only the whole days of a duration off a date.
        let whole_days = || TimeDelta::days(length.num_days() - i64::from(length < TimeDelta::days(length.num_days())));
        self.plus(-if self.shape == Shape::Date { whole_days() } else { length })
    }

    pub fn since(&self, earlier: &Self) -> Outcome<TimeDelta> {
        if self.shape != earlier.shape {
            return Err(format!("a {} and a {} do not mix", self.shape.class(), earlier.shape.class()));
        }
        if self.zone.is_some() != earlier.zone.is_some() {
            return Err("a datetime with a time zone and one without do not mix".into());
        }
        Ok(self.instant() - earlier.instant())
    }

    pub fn isoformat(&self, separator: &str) -> String {
        self.isoformat_to(separator, if self.wall.nanosecond() < 1000 { "%T" } else { "%T%.6f" })
    }

    /// `clock` is chrono's pattern for the time of day.
    pub fn isoformat_to(&self, separator: &str, clock: &str) -> String {
        let (date, time) = (self.wall.date(), self.wall.format(clock));
        let offset = self.zone.map(|_| self.offset.to_string()).unwrap_or_default();
        match self.shape {
            Shape::DateTime => format!("{date}{separator}{time}{offset}"),
            Shape::Date => date.to_string(),
            Shape::Time => format!("{time}{offset}"),
        }
    }

    /// Such as `KST`.
    pub fn zone_abbreviation(&self) -> Option<String> {
        Some(match self.zone? {
            Zone::Named(zone) => self.instant().with_timezone(&zone).format("%Z").to_string(),
            fixed @ Zone::Fixed(_) => fixed.name(),
        })
    }

    pub fn repr(&self) -> String {
        let fields = self.fields();
        let last = match fields {
            [.., 0, 0] if !self.is_pendulum => 5,
            [.., 0] => 6,
            _ => 7,
        };
        let (pendulum_class, shown) = match self.shape {
            Shape::DateTime => ("DateTime", &fields[..last]),
            Shape::Date => ("Date", &fields[..3]),
            Shape::Time => ("Time", &fields[3..last]),
        };
        let class = if self.is_pendulum { pendulum_class.into() } else { format!("datetime.{}", self.shape.class()) };
        let zone = self.zone.map(|zone| format!("tzinfo={}", zone.repr()));
        format!("{class}({})", shown.iter().map(u32::to_string).chain(zone).collect::<Vec<_>>().join(", "))
    }
}

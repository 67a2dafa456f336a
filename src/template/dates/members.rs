//! The attributes and methods of dates, durations and zones.

use chrono::{Datelike, TimeDelta};

use super::{Delta, Moment, Relative, Shape, Zone};
use crate::template::{
    Outcome,
    python::{Args, Kind, Value},
};

pub const FIELDS: [&str; 7] = ["year", "month", "day", "hour", "minute", "second", "microsecond"];

type Attribute<T> = fn(&T) -> Value;
type Method<T> = fn(&T, Args) -> Outcome<Value>;

/// Whether any date, duration or zone has an attribute or method of this name.
pub fn has_member(name: &str) -> bool {
    FIELDS.contains(&name)
        || ["tzinfo", "name", "key", "convert"].contains(&name)
        || pendulum_attribute(name).is_some()
        || delta_attribute(name).is_some()
        || standard_method(name).or(pendulum_method(name)).is_some()
        || delta_method(name).is_some()
}

pub fn attribute(value: &Value, name: &str) -> Option<Value> {
    match (value, name) {
        (Value::Moment(moment), "tzinfo") => Some(moment.zone.into()),
        (Value::Moment(moment), _) => match FIELDS.iter().position(|field| *field == name) {
            Some(index) => Some(moment.fields()[index].into()),
            None => pendulum_attribute(name).filter(|_| moment.is_pendulum).map(|read| read(moment)),
        },
        (Value::Delta(delta), _) => delta_attribute(name).map(|read| read(delta)),
        (Value::Zone(zone), "name" | "key") => Some(zone.name().into()),
        _ => None,
    }
}

/// Absent when the value has no such method.
pub fn call(value: &Value, name: &str, args: Args) -> Option<Outcome<Value>> {
    let from_caller = args.has_caller_text();
    let result = match value {
        Value::Moment(moment) => {
            standard_method(name).or(pendulum_method(name).filter(|_| moment.is_pendulum))?(moment, args)
        }
        Value::Delta(delta) => delta_method(name)?(delta, args),
        Value::Zone(zone) if name == "convert" => args.one("dt").and_then(|moment| convert(&moment.moment()?, *zone)),
        _ => return None,
    };
    Some(result.map(|value| value.derived(from_caller)))
}

impl Value {
    pub fn moment(&self) -> Outcome<Moment> {
        if let Self::Moment(moment) = self { Ok(**moment) } else { self.is_not("a date") }
    }
}

fn pendulum_attribute(name: &str) -> Option<Attribute<Moment>> {
    Some(match name {
        "int_timestamp" => |moment| moment.instant().timestamp().into(),
        "float_timestamp" => timestamp,
        "day_of_week" => |moment| moment.wall.weekday().num_days_from_monday().into(),
        "day_of_year" => |moment| moment.wall.ordinal().into(),
        "week_of_year" => |moment| moment.wall.iso_week().week().into(),
        "week_of_month" => {
            |moment| ((moment.wall.day() + 12 - moment.wall.weekday().num_days_from_monday()) / 7).into()
        }
        "quarter" => |moment| moment.wall.quarter().into(),
        "days_in_month" => |moment| u32::from(moment.wall.num_days_in_month()).into(),
        "timezone" | "tz" => |moment| moment.zone.into(),
        "timezone_name" => |moment| moment.zone.map(Zone::name).into(),
        "offset" => |moment| moment.zone.map(|_| moment.offset.local_minus_utc()).into(),
        "offset_hours" => |moment| moment.zone.map(|_| f64::from(moment.offset.local_minus_utc()) / 3600.0).into(),
        _ => return None,
    })
}

fn standard_method(name: &str) -> Option<Method<Moment>> {
    Some(match name {
        "strftime" => |moment, args| Ok(moment.strftime(args.one("format")?.text()?).into()),
        "isoformat" => isoformat,
        "ctime" => |moment, args| args.none(moment.strftime("%c")),
        "date" => |moment, args| args.none(moment.date()),
        "time" => |moment, args| args.none(moment.time()),
        "timestamp" => |moment, args| args.none(timestamp(moment)),
        "toordinal" => |moment, args| args.none(moment.wall.num_days_from_ce()),
        "weekday" => |moment, args| args.none(moment.wall.weekday().num_days_from_monday()),
        "isoweekday" => |moment, args| args.none(moment.wall.weekday().number_from_monday()),
        "isocalendar" => |moment, args| {
            let (week, day) = (moment.wall.iso_week(), moment.wall.weekday().number_from_monday());
            args.none(Value::sequence(
                Kind::Named(&["year", "week", "weekday"]),
                [week.year().unsigned_abs(), week.week(), day],
            ))
        },
        "timetuple" => |moment, args| {
            let names = &["tm_year", "tm_mon", "tm_mday", "tm_hour", "tm_min", "tm_sec", "tm_wday", "tm_yday"];
            let days = [moment.wall.weekday().num_days_from_monday(), moment.wall.ordinal()];
            args.none(Value::sequence(Kind::Named(names), moment.fields().into_iter().take(6).chain(days)))
        },
        "tzname" => |moment, args| args.none(moment.zone_abbreviation()),
        "utcoffset" => |moment, args| {
            args.none(moment.zone.map(|_| Delta::from(TimeDelta::seconds(moment.offset.local_minus_utc().into()))))
        },
        "astimezone" => {
            |moment, args| Ok(moment.in_zone(args.one("tz")?.given().map_or(Ok(Zone::UTC), Zone::of)?)?.into())
        }
        "replace" => |moment, args| moment.replace(args, "tzinfo").map(Into::into),
        _ => return None,
    })
}

fn pendulum_method(name: &str) -> Option<Method<Moment>> {
    Some(match name {
        "format" => |moment, args| Ok(moment.format(args.one("fmt")?.text()?).into()),
        "in_timezone" | "in_tz" => |moment, args| convert(moment, Zone::of(&args.one("tz")?)?),
        "naive" => |moment, args| args.none(moment.placed_in(None)?),
        "add" => |moment, args| Ok(Relative::of_amounts(args)?.added_to(moment)?.into()),
        "subtract" => |moment, args| Ok(Relative::of_amounts(args)?.times(-1.0).added_to(moment)?.into()),
        "set" => |moment, args| moment.replace(args, "tz").map(Into::into),
        "on" => |moment, args| Ok(moment.with_given(args.bind_all(&FIELDS[..3])?, 0)?.into()),
        "at" => |moment, args| Ok(moment.start_of("day")?.with_given(args.bind_all(&FIELDS[3..])?, 3)?.into()),
        "start_of" => |moment, args| Ok(moment.start_of(&calendar_unit(args)?)?.into()),
        "end_of" => |moment, args| Ok(moment.end_of(&calendar_unit(args)?)?.into()),
        "first_of" => |moment, args| edge_day(moment, args, false),
        "last_of" => |moment, args| edge_day(moment, args, true),
        "next" => |moment, args| neighbour(moment, args, 1),
        "previous" => |moment, args| neighbour(moment, args, -1),
        "diff" => |moment, args| {
            let [other, absolute] = args.bind(["dt", "abs"])?;
            let other = other.moment()?;
            let is_swapped = absolute.or(true).flag() && other.since(moment)? < TimeDelta::zero();
            Ok(if is_swapped { Delta::between(&other, moment) } else { Delta::between(moment, &other) }?.into())
        },
        "is_leap_year" => |moment, args| args.none(moment.wall.date().leap_year()),
        "is_same_day" => |moment, args| Ok((args.one("dt")?.moment()?.wall.date() == moment.wall.date()).into()),
        "to_date_string" => |moment, args| args.none(moment.strftime("%F")),
        "to_time_string" => |moment, args| args.none(moment.strftime("%T")),
        "to_datetime_string" => |moment, args| args.none(moment.strftime("%F %T")),
        "to_formatted_date_string" => |moment, args| args.none(moment.strftime("%b %d, %Y")),
        "to_day_datetime_string" => |moment, args| args.none(moment.strftime("%a, %b %-d, %Y %-I:%M %p")),
        "to_atom_string" | "to_w3c_string" => |moment, args| args.none(moment.strftime("%FT%T%:z")),
        "to_rfc2822_string" | "to_rfc1123_string" | "to_rss_string" => {
            |moment, args| args.none(moment.strftime("%a, %d %b %Y %T %z"))
        }
        "to_rfc3339_string" | "for_json" => |moment, args| args.none(moment.isoformat("T")),
        "to_iso8601_string" => |moment, args| {
            let text = moment.isoformat("T");
            args.none(if moment.zone == Some(Zone::UTC) { text.replace("+00:00", "Z") } else { text })
        },
        _ => return None,
    })
}

fn delta_attribute(name: &str) -> Option<Attribute<Delta>> {
    // An interval's parts all carry its sign, unlike a `timedelta`'s.
    Some(match name {
        "days" => |delta| delta.ends.map_or(delta.parts()[0], |_| delta.length.num_days()).into(),
        "seconds" => |delta| delta.ends.map_or(delta.parts()[1], |_| delta.length.num_seconds() % 86_400).into(),
        "microseconds" => |delta| delta.ends.map_or(delta.parts()[2], |_| delta.microseconds() % 1_000_000).into(),
        "hours" => |delta| (delta.length.num_hours() % 24).into(),
        "minutes" => |delta| (delta.length.num_minutes() % 60).into(),
        _ => return None,
    })
}

fn delta_method(name: &str) -> Option<Method<Delta>> {
    Some(match name {
        "total_seconds" => |delta, args| args.none(delta.seconds()),
        "total_minutes" => |delta, args| args.none(delta.seconds() / 60.0),
        "total_hours" => |delta, args| args.none(delta.seconds() / 3600.0),
        "total_days" => |delta, args| args.none(delta.seconds() / 86_400.0),
        "in_seconds" => |delta, args| args.none(delta.length.num_seconds()),
        "in_minutes" => |delta, args| args.none(delta.length.num_minutes()),
        "in_hours" => |delta, args| args.none(delta.length.num_hours()),
        "in_days" => |delta, args| args.none(calendar_days(delta)),
        "in_weeks" => |delta, args| args.none(calendar_days(delta) / 7),
        _ => return None,
    })
}

/// Pendulum counts the midnights that an interval crosses.
fn calendar_days(delta: &Delta) -> i64 {
    delta.ends.map_or(delta.length, |(start, end)| end.wall.date() - start.wall.date()).num_days()
}

fn timestamp(moment: &Moment) -> Value {
    (moment.instant().timestamp_micros() as f64 / 1e6).into()
}

fn convert(moment: &Moment, zone: Zone) -> Outcome<Value> {
    if moment.zone.is_some() { moment.in_zone(zone) } else { moment.placed_in(Some(zone)) }.map(Into::into)
}

fn isoformat(moment: &Moment, args: Args) -> Outcome<Value> {
    let [separator, precision] = args.bind(["sep", "timespec"])?;
    let (separator, precision) = (separator.or("T"), precision.or("auto"));
    let clock = match &**precision.text()? {
        "auto" => return Ok(moment.isoformat(separator.text()?).into()),
        "hours" => "%H",
        "minutes" => "%R",
        "seconds" => "%T",
        "milliseconds" => "%T%.3f",
        "microseconds" => "%T%.6f",
        other => return Err(format!("`{other}` is not a timespec")),
    };
    Ok(moment.isoformat_to(separator.text()?, clock).into())
}

/// Pendulum knows quarters only in `first_of` and `last_of`.
fn calendar_unit(args: Args) -> Outcome<String> {
    let unit = args.one("unit")?.text()?.to_string();
    if unit == "quarter" { Err(format!("`{unit}` is not one of its units")) } else { Ok(unit) }
}

/// The first or last day of a month, quarter or year, or the first or last of those that fall on some weekday.
fn edge_day(moment: &Moment, args: Args, last: bool) -> Outcome<Value> {
    let [unit, weekday] = args.bind(["unit", "day_of_week"])?;
    let edge = match &**unit.text()? {
        unit @ ("month" | "quarter" | "year") if last => moment.end_of(unit)?.start_of("day")?,
        unit @ ("month" | "quarter" | "year") => moment.start_of(unit)?,
        other => return Err(format!("`{other}` is not one of its units")),
    };
    let direction = if last { -1 } else { 1 };
    Ok(edge.shifted(0, TimeDelta::days(direction * days_to(&edge, &weekday, direction)?))?.into())
}

/// The nearest other day, in a `direction`, that falls on some weekday.
fn neighbour(moment: &Moment, args: Args, direction: i64) -> Outcome<Value> {
    let [weekday, keep_time] = args.bind(["day_of_week", "keep_time"])?;
    let days = (days_to(moment, &weekday, direction)? + 6) % 7 + 1;
    let from = if keep_time.flag() { *moment } else { moment.start_of("day")? };
    Ok(from.shifted(0, TimeDelta::days(direction * days))?.into())
}

/// How far the nearest day on `weekday` is in a `direction`, counting today.
pub fn days_to(moment: &Moment, weekday: &Value, direction: i64) -> Outcome<i64> {
    let today = i64::from(moment.wall.weekday().num_days_from_monday());
    match weekday.given().map_or(Ok(today), Value::int)? {
        wanted @ 0..=6 => Ok(((wanted - today) * direction).rem_euclid(7)),
        other => Err(format!("{other} is not a day of the week; Monday is 0")),
    }
}

impl Moment {
    /// Sets the fields and the zone that the arguments give. `zone_argument` is what they call the zone.
    pub fn replace(&self, args: Args, zone_argument: &str) -> Outcome<Self> {
        let mut given = args.bind_all(&[&FIELDS[..], &[zone_argument]].concat())?;
        let zone = match given.pop() {
            Some(zone) if zone.is_defined() => zone.given().map(Zone::of).transpose()?,
            _ => self.zone,
        };
        Self { zone, ..*self }.with_given(given, 0)
    }

    /// `given` stands for the fields from the one at `first` on.
    fn with_given(&self, given: Vec<Value>, first: usize) -> Outcome<Self> {
        let mut fields = self.fields();
        for (field, value) in fields[first..].iter_mut().zip(given) {
            *field = value.given().map_or(Ok(*field), Value::int)?;
        }
        self.with_fields(fields)
    }

    fn start_of(&self, unit: &str) -> Outcome<Self> {
        let mut fields = self.fields();
        let kept = match unit {
            "week" => {
                let since_monday = TimeDelta::days(self.wall.weekday().num_days_from_monday().into());
                return self.shifted(0, -since_monday)?.start_of("day");
            }
            "quarter" => {
                fields[1] = self.wall.quarter() * 3 - 2;
                2
            }
            _ => {
                1 + FIELDS[..6]
                    .iter()
                    .position(|field| *field == unit)
                    .ok_or_else(|| format!("`{unit}` is not one of its units"))?
            }
        };
        fields[kept..].copy_from_slice(&[1, 1, 1, 0, 0, 0, 0][kept..]);
        self.with_fields(fields)
    }

    fn end_of(&self, unit: &str) -> Outcome<Self> {
        let (months, seconds) = match unit {
            "year" => (12, 0),
            "quarter" => (3, 0),
            "month" => (1, 0),
            "week" => (0, 7 * 86_400),
            "day" => (0, 86_400),
            "hour" => (0, 3600),
            "minute" => (0, 60),
            _ => (0, 1),
        };
        let length = TimeDelta::seconds(seconds) - TimeDelta::microseconds(1);
        let end = self.at(self.placed_in(None)?.start_of(unit)?.shifted(months, length)?.wall)?;
        Ok(if self.shape == Shape::Date { end.date() } else { end })
    }
}

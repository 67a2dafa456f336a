//! Dates to and from text: `strftime`, `strptime`, ISO 8601 and pendulum's tokens.

use std::{fmt::Write, sync::LazyLock};

use chrono::{
    Datelike, Months, NaiveDateTime, ParseResult,
    format::{Parsed, StrftimeItems},
};
use regex::{Captures, Regex};

use super::{Moment, Shape};
use crate::template::Outcome;

static DIRECTIVE: LazyLock<Regex> = LazyLock::new(|| Regex::new("%[-_0]?[A-Za-z%]|%:z").expect("a valid pattern"));

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let tokens = "Mo|M{1,4}|Do|DDDo|D{1,4}|d{1,4}|E|Qo?|wo|YYYY|YY?|A|hh?|HH?|mm?|ss?|S{1,6}|x|X|zz?|ZZ?|LTS?|L{1,4}";
    Regex::new(&format!(r"\[([^\[]*)\]|\\(.)|{tokens}")).expect("a valid pattern")
});

static ISO: LazyLock<Regex> = LazyLock::new(|| {
    let time = r"(\d\d)(?::?(\d\d)(?::?(\d\d)([.,]\d+)?)?)? ?(Z|UTC|[+-]\d\d(?::?\d\d)?)?";
    Regex::new(&format!(r"^(\d{{4}})[-/.]?(\d\d?)[-/.]?(\d\d?)(?:[T ]{time})?$")).expect("a valid pattern")
});

/// The spellings that dateutil's parser is usually given, beside ISO 8601.
const LOOSE_PATTERNS: [&str; 7] =
    ["%m/%d/%Y", "%m/%d/%Y %T", "%B %d, %Y", "%B %d %Y", "%d %B %Y", "%a, %d %b %Y %T %z", "%c"];

pub fn parse_loosely(text: &str) -> Outcome<Moment> {
    let text = text.trim();
    Moment::from_iso(text, Shape::DateTime)
        .or_else(|error| LOOSE_PATTERNS.iter().find_map(|pattern| Moment::strptime(text, pattern).ok()).ok_or(error))
}

impl Moment {
    pub fn from_iso(text: &str, shape: Shape) -> Outcome<Self> {
        let whole = if shape == Shape::Time { format!("1970-01-01T{text}") } else { text.into() };
        let parts = ISO.captures(&whole).ok_or_else(|| format!("`{text}` is not a date in ISO 8601"))?;
        let part = |index, default| parts.get(index).map_or(default, |part| part.as_str());
        let fields: Vec<_> = (1..=6).map(|index| part(index, "0")).collect();
        let (fraction, offset) = (part(7, "").replace(',', "."), part(8, "").replace("UTC", "Z"));
        let pattern = if offset.is_empty() { "%Y %m %d %H %M %S%.f" } else { "%Y %m %d %H %M %S%.f%z" };
        let moment = Self::strptime(&format!("{}{fraction}{offset}", fields.join(" ")), pattern);
        moment.map(|moment| Self { shape, ..moment }).map_err(|_| format!("there is no such date as `{text}`"))
    }

    pub fn strptime(text: &str, pattern: &str) -> Outcome<Self> {
        let translated = pattern.replace(".%f", "%.f").replace("%f", "%6f").replace("%z", "%#z");
        let mut parsed = Parsed::new();
        let moment = chrono::format::parse(&mut parsed, text, StrftimeItems::new(&translated)).and_then(|()| {
            let wall = complete(&mut parsed)?;
            parsed.offset().map_or(Ok(Self::naive(wall)), |_| parsed.to_datetime().map(Self::with_offset))
        });
        let moment = moment.map_err(|error| format!("`{text}` does not match the format `{pattern}`: {error}"))?;
        if pattern.contains("%Y") && !text.contains(&moment.strftime("%Y")) {
            return Err(format!("`{text}` does not match the format `{pattern}`: a year has four digits"));
        }
        moment.at(moment.wall)
    }

    pub fn strftime(&self, pattern: &str) -> String {
        let local = self.instant().with_timezone(&self.offset);
        let directive = |found: &Captures| match &found[0] {
            "%f" => local.format("%6f").to_string(),
            "%Z" => self.zone_abbreviation().unwrap_or_default(),
            "%z" | "%:z" if self.zone.is_none() => String::new(),
            other => {
                let mut text = String::new();
                write!(text, "{}", local.format(other)).map_or_else(|_| other.into(), |()| text)
            }
        };
        DIRECTIVE.replace_all(pattern, directive).into()
    }

    /// What a field such as `{:%Y}` gives.
    pub fn format_field(&self, spec: &str) -> String {
        if self.is_pendulum && !spec.contains('%') { self.format(spec) } else { self.strftime(spec) }
    }

    /// Pendulum's `format`, in English.
    pub fn format(&self, pattern: &str) -> String {
        let replace = |found: &Captures| {
            found.get(1).or(found.get(2)).map_or_else(|| self.token(&found[0]), |literal| literal.as_str().into())
        };
        TOKEN.replace_all(pattern, replace).into()
    }

    /// Pendulum's wording of how far this is from `other`, in the largest unit that fits.
    pub fn diff_for_humans(&self, other: &Self, other_is_now: bool) -> String {
        let (start, end) = (self.instant().min(other.instant()), self.instant().max(other.instant()));
        let after = |months: u32| start.checked_add_months(Months::new(months)).filter(|moment| *moment <= end);
        let months = (1..).map_while(after).count() as i64;
        let rest = end - (0..).map_while(after).last().unwrap_or(start);
        let days = rest.num_days();
        let amount = match (months / 12, months % 12) {
            (years @ 1.., months) => Some((years + i64::from(months > 6), "year")),
            (_, 11) if days > 15 => Some((1, "year")),
            (_, months @ 1..) => Some((months + i64::from(days >= 27), "month")),
            _ if days >= 7 => Some((days / 7 + i64::from(days % 7 > 3), "week")),
            _ if days > 0 => Some((days + i64::from(rest.num_hours() % 24 >= 22), "day")),
            _ if rest.num_hours() > 0 => Some((rest.num_hours(), "hour")),
            _ if rest.num_minutes() > 0 => Some((rest.num_minutes(), "minute")),
            _ => Some((rest.num_seconds(), "second")).filter(|(seconds, _)| *seconds > 10),
        };
        let plural = |(count, unit)| format!("{count} {unit}{}", if count == 1 { "" } else { "s" });
        let length = amount.map_or_else(|| "a few seconds".into(), plural);
        match (other_is_now, self.instant() > other.instant()) {
            (true, true) => format!("in {length}"),
            (true, false) => format!("{length} ago"),
            (false, true) => format!("{length} after"),
            (false, false) => format!("{length} before"),
        }
    }

    fn token(&self, token: &str) -> String {
        let wall = self.wall;
        self.strftime(match token {
            "YYYY" | "Y" => "%Y",
            "YY" => "%y",
            "Q" => "%q",
            "MMMM" => "%B",
            "MMM" => "%b",
            "MM" => "%m",
            "M" => "%-m",
            "DDDD" => "%j",
            "DDD" => "%-j",
            "DD" => "%d",
            "D" => "%-d",
            "dddd" => "%A",
            "ddd" => "%a",
            "d" => "%w",
            "E" => "%u",
            "HH" => "%H",
            "H" => "%-H",
            "hh" => "%I",
            "h" => "%-I",
            "mm" => "%M",
            "m" => "%-M",
            "ss" => "%S",
            "s" => "%-S",
            "A" => "%p",
            "Z" => "%:z",
            "ZZ" => "%z",
            "zz" => "%Z",
            "X" => "%s",
            "LT" => "%-I:%M %p",
            "LTS" => "%-I:%M:%S %p",
            "L" => "%m/%d/%Y",
            "LL" => "%B %-d, %Y",
            "LLL" => "%B %-d, %Y %-I:%M %p",
            "LLLL" => "%A, %B %-d, %Y %-I:%M %p",
            "dd" => return self.strftime("%a")[..2].into(),
            "x" => return self.instant().timestamp_millis().to_string(),
            "z" => return self.zone.map(super::Zone::name).unwrap_or_default(),
            "Do" => return ordinal(wall.day()),
            "DDDo" => return ordinal(wall.ordinal()),
            "Mo" => return ordinal(wall.month()),
            "Qo" => return ordinal(wall.quarter()),
            "wo" => return ordinal(wall.iso_week().week()),
            fraction => return self.strftime("%f")[..fraction.len()].into(),
        })
    }
}

/// Fills in what the text left out, as Python does.
fn complete(parsed: &mut Parsed) -> ParseResult<NaiveDateTime> {
    if parsed.year().or(parsed.year_mod_100()).or(parsed.isoyear()).is_none() {
        parsed.set_year(1900)?;
    }
    if parsed.to_naive_date().is_err() {
        parsed.set_month(parsed.month().unwrap_or(1).into())?;
        parsed.set_day(parsed.day().unwrap_or(1).into())?;
    }
    parsed.set_hour((parsed.hour_div_12().unwrap_or(0) * 12 + parsed.hour_mod_12().unwrap_or(0)).into())?;
    parsed.set_minute(parsed.minute().unwrap_or(0).into())?;
    Ok(parsed.to_naive_date()?.and_time(parsed.to_naive_time()?))
}

fn ordinal(number: u32) -> String {
    let suffix = match (number % 10, number % 100) {
        (_, 11..=13) | (0 | 4.., _) => "th",
        (1, _) => "st",
        (2, _) => "nd",
        (3, _) => "rd",
    };
    format!("{number}{suffix}")
}

//! Says what a schedule means.

use std::fmt::Display;

use super::{
    Kind, Timetable,
    beat::Beat,
    expression::{Days, Expression, Field, MONTH, Occurrence, Values, WEEKDAY, Weekdays},
};
use crate::model::{
    schedule::Period,
    time::{isoformat, python_timedelta},
};

/// Up to this many times of day are spelt out one by one.
const LISTED_TIMES: usize = 4;

impl Timetable {
    /// The schedule in short, as Airflow's API gives it; nothing for a DAG that has none.
    pub fn summary(&self) -> Option<String> {
        let beat = |beat: &Beat| match beat {
            Beat::Cron(crontab) => crontab.expression.text.clone(),
            Beat::Every(Period { months: 0, span }) => python_timedelta(span.delta()),
            Beat::Every(every) => period(*every),
        };
        Some(match &self.kind {
            Kind::Never => return None,
            Kind::Once => "@once".to_owned(),
            Kind::Continuous => "@continuous".to_owned(),
            Kind::Events { dates, .. } => format!("{} events", dates.len()),
            Kind::Intervals(_) | Kind::AtTicks { .. } => self.beats().iter().map(beat).collect::<Vec<_>>().join(", "),
        })
    }

    /// The schedule in plain words, such as "At 04:00, on Monday to Friday (Asia/Seoul)".
    pub fn description(&self) -> String {
        let beat = |beat: &Beat| match beat {
            Beat::Cron(crontab) => format!("{} ({})", cron(&crontab.expression), crontab.zone),
            Beat::Every(every) => format!("Every {}", period(*every)),
        };
        match &self.kind {
            Kind::Never => "Only when triggered".to_owned(),
            Kind::Once => "One run only".to_owned(),
            Kind::Continuous => "A new run whenever the last has ended".to_owned(),
            Kind::Events { dates, .. } => match dates.as_slice() {
                [] => "On no date".to_owned(),
                [only] => format!("At {}", isoformat(only)),
                [first, .., last] => format!("On {} dates, {} to {}", dates.len(), isoformat(first), isoformat(last)),
            },
            Kind::Intervals(_) | Kind::AtTicks { .. } => self.beats().iter().map(beat).collect::<Vec<_>>().join("; "),
        }
    }
}

fn counted(count: u64, unit: &str) -> String {
    format!("{count} {unit}{}", if count == 1 { "" } else { "s" })
}

fn period(Period { months, span }: Period) -> String {
    let seconds = span.duration().as_secs();
    let parts = [
        (months.into(), "month"),
        (seconds / 86_400, "day"),
        (seconds / 3600 % 24, "hour"),
        (seconds / 60 % 60, "minute"),
        (seconds % 60, "second"),
        (span.duration().subsec_micros().into(), "microsecond"),
    ];
    series(parts.into_iter().filter(|&(count, _)| count > 0).map(|(count, unit)| counted(count, unit)))
}

fn cron(expression: &Expression) -> String {
    let days = match &expression.days {
        Days::Any => None,
        Days::Listed { days, last } => {
            let numbered = (!days.is_empty()).then(|| format!("day {}", ranges(days, |day| day)));
            let days = series(numbered.into_iter().chain(last.then(|| "the last day".to_owned())));
            Some(format!("on {days} of the month"))
        }
        Days::WorkdayNear(day) => Some(format!("on the weekday nearest to day {day} of the month")),
    };
    let weekdays = match &expression.weekdays {
        Weekdays::Any => None,
        Weekdays::Listed(weekdays) => Some(format!("on {}", ranges(weekdays, |day| name(&WEEKDAY, day)))),
        Weekdays::Counted(counted) => {
            let each = counted.iter().map(|&(which, day)| format!("the {} {}", ordinal(which), name(&WEEKDAY, day)));
            Some(format!("on {} of the month", series(each)))
        }
    };
    let joint = if expression.takes_day_or_weekday() { " and also " } else { " if it falls " };
    let days = days.into_iter().chain(weekdays).reduce(|days, weekdays| format!("{days}{joint}{weekdays}"));
    let months = &expression.months;
    let months = (months.len() < 12).then(|| format!("in {}", ranges(months, |month| name(&MONTH, month))));
    [Some(times(expression)), days, months].into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn times(expression: &Expression) -> String {
    let Expression { seconds, minutes, hours, .. } = expression;
    let on_the_minute = seconds.iter().eq([&0]);
    if seconds.len() == 1 && hours.len() * minutes.len() <= LISTED_TIMES {
        let second: String = seconds.iter().filter(|_| !on_the_minute).map(|second| format!(":{second:02}")).collect();
        let clock = |hour| minutes.iter().map(move |minute| format!("{hour:02}:{minute:02}"));
        return format!("At {}", series(hours.iter().flat_map(clock).map(|time| time + &second)));
    }
    let units = [(seconds, 60, "second"), (minutes, 60, "minute"), (hours, 24, "hour")];
    let mut words = String::new();
    let mut repeats = false;
    for (values, size, unit) in units.into_iter().skip(on_the_minute.into()) {
        let step = even_step(values, size);
        let phrase = match step {
            Some(1) if repeats => continue,
            Some(1) => format!("every {unit}"),
            Some(step) => format!("every {step} {unit}s"),
            None => format!("{unit} {}", ranges(values, |value| value)),
        };
        words = match (words.is_empty(), step) {
            (true, Some(_)) => phrase.replacen('e', "E", 1),
            (true, None) => format!("At {phrase}"),
            (false, _) => format!("{words} of {phrase}"),
        };
        repeats = step.is_some();
    }
    words
}

/// The step of values that start at 0 and divide the whole round evenly.
fn even_step(values: &Values, size: u32) -> Option<u32> {
    let step = *values.iter().nth(1)?;
    (size.is_multiple_of(step) && values.iter().copied().eq((0..size).step_by(step as usize))).then_some(step)
}

fn name(field: &Field, value: u32) -> &'static str {
    field.names[(value - field.min) as usize]
}

fn ordinal(which: Occurrence) -> &'static str {
    match which {
        Occurrence::Nth(nth) => ["first", "second", "third", "fourth", "fifth"][nth as usize - 1],
        Occurrence::Last => "last",
    }
}

/// "1, 3 and 10 to 12".
fn ranges<Word: Display>(values: &Values, word: impl Fn(u32) -> Word) -> String {
    let values: Vec<u32> = values.iter().copied().collect();
    series(values.chunk_by(|a, b| a + 1 == *b).flat_map(|run| match *run {
        [first, _, .., last] => vec![format!("{} to {}", word(first), word(last))],
        _ => run.iter().map(|&value| word(value).to_string()).collect(),
    }))
}

/// "a, b and c".
fn series(items: impl Iterator<Item = String>) -> String {
    let items: Vec<String> = items.collect();
    match items.split_last() {
        Some((last, others @ [_, ..])) => format!("{} and {last}", others.join(", ")),
        _ => items.concat(),
    }
}

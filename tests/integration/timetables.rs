//! Schedules: Airflow's recorded answers, the kinds that the table lacks, and what holds for all of them.

use chrono::{DateTime, TimeDelta};
use chrono_tz::{TZ_VARIANTS, Tz};
use dagwind::{
    model::{
        dag::Timing,
        schedule::{Period, Schedule, Ticks},
        time::{Interval, Span, Timestamp},
    },
    rules::timetable::{ScheduledRun, Timetable},
};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{Value, json};

fn at(text: &str) -> Timestamp {
    text.parse().expect("it is a moment")
}

fn cron(expression: &str) -> Ticks {
    Ticks::Cron { expression: expression.into(), timezone: None }
}

fn intervals(expression: &str) -> Schedule {
    Schedule::Intervals { ticks: cron(expression) }
}

fn timetable(schedule: Schedule, start: Option<&str>, catchup: bool) -> Timetable {
    Timetable::new(&Timing { schedule, start_date: start.map(at), catchup, ..Timing::default() })
        .expect("the schedule is sound")
}

fn dates(runs: impl Iterator<Item = ScheduledRun>) -> Vec<String> {
    runs.take(3).map(|run| run.logical_date.format("%m-%d %H:%M:%S").to_string()).collect()
}

fn recorded_timetable(case: &Value) -> Result<Timetable, String> {
    let schedule = match &case["schedule"] {
        Value::Null => Schedule::Never,
        Value::String(text) if text == "@once" => Schedule::Once,
        Value::String(text) => intervals(text),
        every => {
            let span = Span::from_seconds(every["seconds"].as_f64().expect("it is a number"))?;
            Schedule::Intervals { ticks: Ticks::Every(Period { months: 0, span }) }
        }
    };
    Timetable::new(&Timing {
        schedule,
        timezone: case["timezone"].as_str().and_then(|zone| zone.parse().ok()).expect("it is a zone"),
        start_date: case["start_date"].as_str().map(at),
        end_date: case["end_date"].as_str().map(at),
        catchup: case["catchup"] == true,
    })
}

#[test]
fn every_recorded_schedule_gives_airflows_dates() {
    let moment = |value: &Value| at(value.as_str().unwrap());
    let interval = |value: &Value| Interval {
        start: moment(&value["data_interval_start"]),
        end: moment(&value["data_interval_end"]),
    };
    let mut wrong = Vec::new();
    for line in include_str!("../conformance/tables/schedules.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let expected = case["runs"].as_array().map(|runs| {
            let run = |run: &Value| ScheduledRun {
                logical_date: moment(&run["logical_date"]),
                interval: interval(run),
                run_after: moment(&run["run_after"]),
            };
            let manual = (case["manual"]["error"] != true).then(|| interval(&case["manual"]));
            (runs.iter().map(run).collect::<Vec<_>>(), manual)
        });
        let found = recorded_timetable(&case).ok().map(|timetable| {
            let runs = timetable.upcoming(None, moment(&case["now"])).take(6).collect::<Vec<_>>();
            (runs, timetable.manual_interval(moment(&case["manual_at"])))
        });
        if found != expected {
            wrong.push(format!("{} {}:\n {found:?}\n {expected:?}", case["id"], case["schedule"]));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn each_kind_of_schedule_gives_its_dates() {
    let ticks = |ticks| Schedule::AtTicks { ticks, lookback: Period::default() };
    let month = Schedule::Intervals { ticks: Ticks::Every(Period { months: 1, span: Span::ZERO }) };
    let events = Schedule::Events {
        dates: ["2027-03-20T00:00:00Z", "2027-01-05T00:00:00Z", "2026-01-01T00:00:00Z"].map(at).into(),
        restrict_to_events: false,
    };
    let seoul = Ticks::Cron { expression: "0 9 * * *".into(), timezone: Some(Tz::Asia__Seoul) };
    let start = Some("2027-01-01T00:00:00Z");
    for (why, schedule, start, catchup, expected) in [
        ("seconds", intervals("* * * * * */25"), start, true, "01-01 00:00:00,01-01 00:00:25,01-01 00:00:50"),
        ("months", month, start, true, "01-01 00:00:00,02-01 00:00:00,03-01 00:00:00"),
        ("no start", intervals("@daily"), None, true, "03-09 00:00:00,03-10 00:00:00,03-11 00:00:00"),
        ("zones", ticks(vec![cron("0 6 * * *"), seoul]), start, true, "01-01 00:00:00,01-01 06:00:00,01-02 00:00:00"),
        ("latest tick", ticks(vec![cron("@daily")]), start, false, "03-10 00:00:00,03-11 00:00:00,03-12 00:00:00"),
        ("coming tick", ticks(vec![cron("@daily")]), None, false, "03-11 00:00:00,03-12 00:00:00,03-13 00:00:00"),
        ("events since the start", events.clone(), start, true, "01-05 00:00:00,03-20 00:00:00"),
        ("events to come", events, start, false, "03-20 00:00:00"),
        ("once, at once", Schedule::Once, None, false, "03-10 12:00:00"),
        ("continuous", Schedule::Continuous, start, false, "01-01 00:00:00"),
    ] {
        let timetable = timetable(schedule, start, catchup);
        assert_eq!(dates(timetable.upcoming(None, at("2027-03-10T12:00:00Z"))).join(","), expected, "{why}");
    }
}

#[test]
fn a_run_at_a_tick_looks_back_and_a_late_one_keeps_the_rhythm() {
    let hour = Period { months: 0, span: Span::seconds(3600) };
    let timetable = timetable(Schedule::AtTicks { ticks: vec![Ticks::Every(hour)], lookback: hour }, None, false);
    let last = Interval::instant(at("2027-01-01T00:10:00Z"));
    let tick = at("2027-01-01T05:10:00Z");
    let interval = Interval { start: at("2027-01-01T04:10:00Z"), end: tick };
    let expected = ScheduledRun { logical_date: tick, interval, run_after: tick };
    assert_eq!(timetable.next(Some(last), at("2027-01-01T05:30:00Z")), Some(expected));
}

#[test]
fn a_changed_schedule_never_repeats_a_logical_date() {
    let last = Interval { start: at("2027-01-01T00:00:00Z"), end: at("2027-01-01T01:00:00Z") };
    let next = timetable(intervals("@daily"), Some("2026-01-01T00:00:00Z"), true).next(Some(last), last.end);
    assert_eq!(next.unwrap().logical_date, at("2027-01-02T00:00:00Z"));
}

#[test]
fn a_backfill_reaches_before_the_start_and_includes_both_ends() {
    let timetable = timetable(intervals("@daily"), Some("2030-01-01T00:00:00Z"), false);
    let (from, to) = (at("2027-01-01T00:00:00Z"), at("2027-01-02T00:00:00Z"));
    assert_eq!(dates(timetable.between(from, to)), ["01-01 00:00:00", "01-02 00:00:00"]);
    assert_eq!((timetable.following(from), timetable.preceding(to)), (Some(to), Some(from)));
}

#[test]
fn schedules_are_put_into_words() {
    for (expression, words) in [
        ("@daily", "At 00:00"),
        ("30 9,17 * * 1-5", "At 09:30 and 17:30, on Monday to Friday"),
        ("*/15 * * * *", "Every 15 minutes"),
        ("5 * * * *", "At minute 5 of every hour"),
        ("* * * * * */10", "Every 10 seconds"),
        ("*/10 9-17 * * *", "Every 10 minutes of hour 9 to 17"),
        ("0 0 1,L 1,7 *", "At 00:00, on day 1 and the last day of the month, in January and July"),
        ("0 0 13 * 5", "At 00:00, on day 13 of the month and also on Friday"),
        ("0 9 * * 1#2", "At 09:00, on the second Monday of the month"),
    ] {
        assert_eq!(timetable(intervals(expression), None, false).description(), format!("{words} (UTC)"));
    }
    let every = serde_json::from_value(json!({"kind": "intervals", "ticks": {"every": {"span": 90_000}}})).unwrap();
    let every = timetable(every, None, false);
    assert_eq!(every.summary().unwrap(), "1 day, 1:00:00");
    assert_eq!(every.description(), "Every 1 day and 1 hour");
}

#[test]
fn runs_advance_without_gaps_through_a_year_in_every_zone() {
    for timezone in TZ_VARIANTS {
        let start_date = Some(at("2011-01-01T00:00:00Z"));
        let timing =
            Timing { schedule: intervals("30 0,2 * * 0,5"), timezone, start_date, catchup: true, end_date: None };
        let runs: Vec<_> = Timetable::new(&timing).unwrap().upcoming(None, DateTime::UNIX_EPOCH).take(210).collect();
        assert_eq!(runs.len(), 210, "{timezone}");
        for pair in runs.windows(2) {
            assert!(pair[0].logical_date < pair[1].logical_date, "{timezone}: {pair:?}");
            assert_eq!(pair[0].interval.end, pair[1].interval.start, "{timezone}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_next_run_always_advances(
        expression in r"(\*|0|30|\*/20|15,45) (\*|0|1|2|1-3|23) (\*|\*|8-14,L|1-15) \* (\*|\*|0|0#2)",
        timezone in select(&TZ_VARIANTS[..]),
        change in select(&["2024-03-09", "2024-03-30", "2024-04-06", "2024-10-05", "2024-10-26", "2024-11-02"][..]),
        seconds in 0..200_000_i64,
        catchup: bool,
    ) {
        let now = at(&format!("{change}T00:00:00Z")) + TimeDelta::seconds(seconds);
        let timing = Timing { schedule: intervals(&expression), timezone, start_date: Some(now), end_date: None, catchup };
        let timetable = Timetable::new(&timing).unwrap();
        let runs: Vec<_> = timetable.upcoming(None, now).take(40).collect();
        prop_assert_eq!(runs.len(), 40);
        prop_assert!(runs[0].logical_date >= now);
        for pair in runs.windows(2) {
            prop_assert!(pair[0].logical_date < pair[1].logical_date);
            prop_assert_eq!(timetable.preceding(pair[1].logical_date), Some(pair[0].logical_date));
        }
    }

    #[test]
    fn any_text_is_a_schedule_or_is_refused_by_name(
        text in prop_oneof![r"\PC{0,30}", r"(([0-9*?,/#lLwW한-]{1,4}|\*|\*|\*|[1-5]|mon|4294967295) ){5,6}"],
    ) {
        let now = at("2027-01-01T00:00:00Z");
        match Timetable::new(&Timing { schedule: intervals(&text), ..Timing::default() }) {
            Ok(timetable) => {
                prop_assert!(timetable.following(now).is_none_or(|next| next > now));
                prop_assert!(timetable.description().ends_with("(UTC)"));
            }
            Err(message) => prop_assert!(message.contains("is not a valid schedule"), "{}", message),
        }
    }
}

//! Jinja's global functions, and Airflow's `macros`.

use chrono::{DateTime, NaiveDateTime, TimeDelta};

use super::{Globals, Member};
use crate::{
    model::python_json::Layout,
    template::{
        Outcome,
        dates::{Delta, Moment, Relative, WEEKDAYS, Zone, parse_loosely},
        python::{Args, Kind, Record, Value},
        text::{Origin, Text},
    },
};

/// The longest `range`, as in Jinja's sandbox.
const MAX_RANGE: usize = 100_000;

pub fn member(path: &str) -> Option<Member> {
    use Member::Function;
    Some(match path {
        "range" => Function(|_, args| range(args)),
        "dict" | "namespace" => Function(|_, args| args.pairs().map(Value::dict)),
        "macros"
        | "macros.json"
        | "macros.time"
        | "macros.uuid"
        | "macros.dateutil"
        | "macros.dateutil.parser"
        | "macros.dateutil.relativedelta"
        | "macros.dateutil.tz" => Member::Module,
        "macros.ds_add" => Function(|_, args| ds_add(args)),
        "macros.ds_format" => Function(|_, args| {
            let [date, input, output] = args.bind(["ds", "input_format", "output_format"])?;
            let date = Moment::strptime(&date.to_text()?, input.text()?)?;
            Ok(Value::from(date.strftime(output.text()?)).derived(output.has_caller_text()))
        }),
        "macros.timedelta" => Function(|_, args| Delta::new(args).map(Into::into)),
        "macros.datetime" => Function(|_, args| datetime(args)),
        "macros.datetime.now" => {
            Function(|globals, args| in_zone_or_naive(Moment::standard(globals.context.now), &args.one("tz")?))
        }
        "macros.datetime.utcnow" | "macros.datetime.today" => Function(|globals, args| args.none(naive_now(globals))),
        "macros.datetime.fromtimestamp" | "macros.datetime.utcfromtimestamp" => Function(|_, args| {
            let [seconds, zone] = args.bind(["timestamp", "tz"])?;
            let moment = Moment::standard(DateTime::UNIX_EPOCH).plus(Delta::from_seconds(seconds.float()?)?.length)?;
            in_zone_or_naive(moment, &zone)
        }),
        "macros.datetime.combine" => Function(|_, args| {
            let [date, time] = args.bind(["date", "time"])?;
            let (date, time) = (date.moment()?, time.moment()?);
            Moment::naive(date.wall.date().and_time(time.wall.time())).placed_in(time.zone).map(Into::into)
        }),
        "macros.datetime_diff_for_humans" => Function(|globals, args| {
            let [moment, since] = args.bind(["dt", "since"])?;
            let other = since.given().map_or(Ok(Moment::standard(globals.context.now)), Value::moment)?;
            Ok(moment.moment()?.diff_for_humans(&other, since.given().is_none()).into())
        }),
        "macros.datetime.strptime" => Function(|_, args| {
            let [text, pattern] = args.bind(["date_string", "format"])?;
            Moment::strptime(text.text()?, pattern.text()?).map(Into::into)
        }),
        "macros.datetime.fromisoformat" | "macros.dateutil.parser.parse" | "macros.dateutil.parser.isoparse" => {
            Function(|_, args| parse_loosely(args.one("timestr")?.text()?).map(Into::into))
        }
        "macros.dateutil.relativedelta.relativedelta" => Function(|_, args| Relative::new(args).map(Into::into)),
        "macros.dateutil.relativedelta.MO" => Function(|_, args| nth_weekday(0, args)),
        "macros.dateutil.relativedelta.TU" => Function(|_, args| nth_weekday(1, args)),
        "macros.dateutil.relativedelta.WE" => Function(|_, args| nth_weekday(2, args)),
        "macros.dateutil.relativedelta.TH" => Function(|_, args| nth_weekday(3, args)),
        "macros.dateutil.relativedelta.FR" => Function(|_, args| nth_weekday(4, args)),
        "macros.dateutil.relativedelta.SA" => Function(|_, args| nth_weekday(5, args)),
        "macros.dateutil.relativedelta.SU" => Function(|_, args| nth_weekday(6, args)),
        "macros.dateutil.tz.gettz" => Function(|_, args| Zone::of(&args.one("name")?).map(Into::into)),
        "macros.dateutil.tz.tzutc" => Function(|_, args| args.none(Zone::UTC)),
        "macros.dateutil.tz.UTC" => Member::Value(|_| Ok(Zone::UTC.into())),
        "macros.json.dumps" => Function(|_, args| dumps(args)),
        "macros.json.loads" => Function(|_, args| {
            let text = args.one("s")?;
            let json: serde_json::Value =
                serde_json::from_str(text.text()?).map_err(|error| format!("not JSON: {error}"))?;
            Ok(Value::from(&json).derived(text.has_caller_text()))
        }),
        "macros.time.time" => Function(|globals, args| args.none(globals.context.now.timestamp_micros() as f64 / 1e6)),
        "macros.time.strftime" => Function(|globals, args| {
            let pattern = args.one("format")?;
            Ok(Value::from(Moment::standard(globals.context.now).strftime(pattern.text()?))
                .derived(pattern.has_caller_text()))
        }),
        "macros.random" => Function(|_, args| args.none(rand::random::<f64>())),
        "macros.uuid.uuid4" => Function(|_, args| args.none(uuid4())),
        _ => return None,
    })
}

fn range(args: Args) -> Outcome<Value> {
    let numbers = args.positional.iter().map(Value::int).collect::<Outcome<Vec<i64>>>()?;
    let (start, stop, step) = match numbers[..] {
        [stop] => (0, stop, 1),
        [start, stop] => (start, stop, 1),
        [start, stop, step] if step != 0 => (start, stop, step),
        _ => return Err("it takes a stop, or a start, a stop and a step that is not zero".into()),
    };
    let all = std::iter::successors(Some(start), |number| number.checked_add(step));
    let numbers: Vec<_> = all.take_while(|number| stop.cmp(number) == step.cmp(&0)).take(MAX_RANGE + 1).collect();
    if numbers.len() > MAX_RANGE {
        return Err(format!("it would pass the limit of {MAX_RANGE} numbers"));
    }
    Ok(Value::sequence(Kind::Range(start, stop, step), numbers))
}

fn ds_add(args: Args) -> Outcome<Value> {
    let [date, days] = args.bind(["ds", "days"])?;
    if !days.is_true()? {
        return date.to_text().map(Into::into);
    }
    let length = Delta::from_seconds(days.float()? * TimeDelta::days(1).as_seconds_f64())?.length;
    Ok(Moment::strptime(&date.to_text()?, "%Y-%m-%d")?.plus(length)?.strftime("%F").into())
}

fn datetime(args: Args) -> Outcome<Value> {
    let has = |(index, name)| index < args.positional.len() || args.named.iter().any(|(given, _)| given == name);
    if !["year", "month", "day"].into_iter().enumerate().all(has) {
        return Err("it needs a year, a month and a day".into());
    }
    Moment::naive(NaiveDateTime::default()).replace(args, "tzinfo").map(Into::into)
}

fn nth_weekday(day: usize, args: Args) -> Outcome<Value> {
    let count: i32 = args.one("n")?.int()?;
    let attributes = vec![("weekday", day.into()), ("n", count.into())];
    Ok(Record { printed: format!("{}({count:+})", WEEKDAYS[day]), attributes }.into())
}

fn naive_now(globals: &Globals) -> Moment {
    Moment::naive(globals.context.now.naive_utc())
}

fn in_zone_or_naive(moment: Moment, zone: &Value) -> Outcome<Value> {
    zone.given().map_or_else(|| moment.placed_in(None), |zone| moment.in_zone(Zone::of(zone)?)).map(Into::into)
}

fn dumps(args: Args) -> Outcome<Value> {
    let from_caller = args.has_caller_text();
    let [value, indent, separators, sort_keys, ensure_ascii] =
        args.bind(["obj", "indent", "separators", "sort_keys", "ensure_ascii"])?;
    let layout =
        Layout { sort_keys: sort_keys.flag(), ensure_ascii: ensure_ascii.or(true).flag(), ..Layout::default() };
    Ok(Text::marked_if(from_caller, Origin::Json, value.dumps(&indent, layout, &separators)?).into())
}

fn uuid4() -> Record {
    const VERSION_AND_VARIANT: (u128, u128) = (0xf << 76 | 0b11 << 62, 4 << 76 | 0b10 << 62);
    let hex = format!("{:032x}", rand::random::<u128>() & !VERSION_AND_VARIANT.0 | VERSION_AND_VARIANT.1);
    let printed = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
    Record { printed, attributes: vec![("hex", hex.into())] }
}

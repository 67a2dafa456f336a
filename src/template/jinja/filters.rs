//! Jinja's filters on single values, and Airflow's on dates.

use percent_encoding::{AsciiSet, utf8_percent_encode};

use super::{budget::Budget, sequences};
use crate::{
    model::{
        connection::RESERVED,
        python_json::{self, Layout},
    },
    template::{
        Outcome,
        dates::{Delta, Moment},
        python::{Args, Value, bridge, collections::sorted, format, operators::Operator, strings, value::truncate},
        text::{Origin, Text},
    },
};

type Filter = fn(&Value, Args) -> Outcome<Value>;

pub fn exists(name: &str) -> bool {
    find(name).is_some() || sequences::find(name).is_some()
}

pub fn unknown(name: &str) -> String {
    format!("there is no filter `{name}`")
}

pub fn apply(name: &str, value: &Value, args: Args, budget: &mut Budget) -> Outcome<Value> {
    let value = if ["default", "d", "items"].contains(&name) { value.clone() } else { value.clone().defined()? };
    let result = match (find(name), sequences::find(name)) {
        (Some(filter), _) => filter(&value, args),
        (_, Some(filter)) => filter(&value, args, budget),
        _ => return Err(unknown(name)),
    };
    result.map_err(|message| format!("the filter `{name}`: {message}"))
}

fn find(name: &str) -> Option<Filter> {
    Some(match name {
        "default" | "d" => |value, args| {
            let is_given = args.named.iter().any(|(name, _)| name == "default_value") || !args.positional.is_empty();
            let [default, if_false] = args.bind(["default_value", "boolean"])?;
            let is_kept = value.is_defined() && (!if_false.flag() || value.flag());
            Ok(if is_kept {
                value.clone()
            } else if is_given {
                default
            } else {
                "".into()
            })
        },
        "safe" => |value, args| args.none(&*value.to_text()?),
        "string" => |value, args| args.none(value.to_text()?),
        "length" | "count" => |value, args| args.none(value.length()?),
        "attr" => |value, args| value.item(&args.one("name")?),
        "ds" => |value, args| dated(value, args, |date| date.strftime("%Y-%m-%d")),
        "ds_nodash" => |value, args| dated(value, args, |date| date.strftime("%Y%m%d")),
        "ts" => |value, args| dated(value, args, |date| date.isoformat("T")),
        "ts_nodash" => |value, args| dated(value, args, |date| date.strftime("%Y%m%dT%H%M%S")),
        "ts_nodash_with_tz" => |value, args| dated(value, args, |date| date.isoformat("T").replace(['-', ':'], "")),
        "upper" => |value, args| as_method("upper", value, args),
        "lower" => |value, args| as_method("lower", value, args),
        "capitalize" => |value, args| as_method("capitalize", value, args),
        "trim" => |value, args| as_method("strip", value, args),
        "title" => |value, args| {
            args.none(strings::capitalized(&value.to_text()?, |before| {
                before.is_whitespace() || "-({[<".contains(before)
            }))
        },
        "center" => |value, args| as_method("center", value, Args::of([args.one("width")?.or(80)])),
        "replace" => |value, args| {
            let [old, new, count] = args.bind(["old", "new", "count"])?;
            Ok(value.to_text()?.replace(&old.to_text()?, &new.to_text()?, strings::limit(&count)?)?.into())
        },
        "format" => |value, args| {
            let values = if args.named.is_empty() { Value::tuple(args.positional) } else { Value::dict(args.named) };
            format::percent(&value.to_text()?, &values).map(Into::into)
        },
        "pprint" => |value, args| args.none(with_sorted_keys(value)?.repr_text()),
        "wordwrap" => wordwrap,
        "indent" => indent,
        "truncate" => shorten,
        "escape" | "e" | "forceescape" => |value, args| args.none(value.to_text()?.map(crate::template::escape_html)?),
        "urlencode" => |value, args| args.none(urlencode(value)?),
        "tojson" => tojson,
        "wordcount" => |value, args| {
            let is_gap = |letter: char| !letter.is_alphanumeric() && letter != '_';
            args.none(value.to_text()?.split(is_gap).filter(|word| !word.is_empty()).count())
        },
        "striptags" => |value, args| args.none(bridge::filter("striptags", &[value.to_text()?.into()])?),
        "filesizeformat" => |value, args| {
            bridge::filter(
                "filesizeformat",
                &[to_float(value).ok_or("it needs a number")?.into(), args.one("binary")?.flag().into()],
            )
        },
        "int" => to_int,
        "float" => |value, args| Ok(to_float(value).map_or(args.one("default")?.or(0.0), Value::Float)),
        "abs" => |value, args| {
            let zero = if let Value::Delta(_) = value { Delta::from_seconds(0.0)?.into() } else { Value::Int(0) };
            args.none(Operator::Multiply.apply(value, &Value::Int(if value.compare(&zero)?.is_lt() { -1 } else { 1 }))?)
        },
        "round" => round,
        _ => return None,
    })
}

/// A filter that is a method of the value's text.
pub fn as_method(name: &str, value: &Value, args: Args) -> Outcome<Value> {
    strings::method(name).ok_or_else(|| unknown(name))?(&value.to_text()?, args)
}

fn dated(value: &Value, args: Args, print: fn(&Moment) -> String) -> Outcome<Value> {
    args.none(value.given().map(Value::moment).transpose()?.as_ref().map(print))
}

fn urlencode(value: &Value) -> Outcome<Text> {
    const IN_PATH: &AsciiSet = &RESERVED.remove(b'/');
    let (Value::Dict(_) | Value::Seq(..)) = value else {
        return value.to_text()?.map(|text| utf8_percent_encode(text, IN_PATH).to_string());
    };
    let encode =
        |part: &Value| part.to_text()?.map(|text| utf8_percent_encode(text, RESERVED).to_string().replace("%20", "+"));
    let query = Text::from("&")
        .join(value.pairs()?.iter().map(|(key, value)| Text::from("=").join([encode(key), encode(value)])))?;
    Ok(Text::marked_if(query.has_caller_text(), Origin::Caller, &*query))
}

fn tojson(value: &Value, args: Args) -> Outcome<Value> {
    let from_caller = value.has_caller_text() || args.has_caller_text();
    let json = value.dumps(&args.one("indent")?, Layout { sort_keys: true, ..Layout::default() }, &Value::None)?;
    Ok(Text::marked_if(from_caller, Origin::Json, python_json::escape(&json, |letter| "<>&'".contains(letter))).into())
}

fn indent(value: &Value, args: Args) -> Outcome<Value> {
    let [width, first, blank] = args.bind(["width", "first", "blank"])?;
    let margin = if let Value::Str(_) = width { width } else { Operator::Multiply.apply(&" ".into(), &width.or(4))? };
    let (text, margin) = (value.text()?, margin.text()?);
    let mut indented = if first.flag() { margin.clone() } else { Text::default() };
    let mut lines = text.split_inclusive('\n').peekable();
    while let Some(line) = lines.next() {
        let line = text.narrow(line);
        indented.push(&line)?;
        if line.ends_with('\n') && (blank.flag() || lines.peek().is_some_and(|next| *next != "\n")) {
            // Inside the caller's text the margin is the caller's too, so that the text stays in one piece.
            let is_inside = line.slice(line.len() - 1..line.len()).has_caller_text();
            indented.push(&Text::marked_if(is_inside || margin.has_caller_text(), Origin::Caller, &**margin))?;
        }
    }
    Ok(indented.into())
}

fn with_sorted_keys(value: &Value) -> Outcome<Value> {
    Ok(match value {
        Value::Seq(kind, items) => {
            Value::sequence(*kind, items.borrow().iter().map(with_sorted_keys).collect::<Outcome<Vec<_>>>()?)
        }
        Value::Dict(_) => {
            let pairs = value.pairs()?.into_iter().map(|(key, item)| Ok((key, with_sorted_keys(&item)?)));
            Value::dict(sorted(pairs.collect::<Outcome<_>>()?, false)?)
        }
        _ => value.clone(),
    })
}

fn wordwrap(value: &Value, args: Args) -> Outcome<Value> {
    let width: usize = args.one("width")?.or(79).int()?;
    let mut lines = Vec::new();
    for paragraph in value.text()?.lines() {
        let (mut line, mut used) = (Vec::new(), 0);
        for word in paragraph.split_whitespace() {
            let length = word.chars().count();
            if used > 0 && used + length > width {
                lines.push(std::mem::take(&mut line).join(" "));
                used = 0;
            }
            line.push(word);
            used += length + 1;
        }
        lines.push(line.join(" "));
    }
    Ok(Value::from(lines.join("\n")).derived(value.has_caller_text()))
}

/// The filter `truncate`.
fn shorten(value: &Value, args: Args) -> Outcome<Value> {
    let [length, in_word, end, leeway] = args.bind(["length", "killwords", "end", "leeway"])?;
    let (length, leeway, end): (usize, usize, _) = (length.or(255).int()?, leeway.or(5).int()?, end.or("..."));
    let kept = length.checked_sub(end.length()?).ok_or("the length is less than that of the ending")?;
    if value.length()? <= length.saturating_add(leeway) {
        return Ok(value.clone());
    }
    let head = value.slice(&[Value::None, kept.into(), Value::None])?;
    let head = head.text()?;
    let cut = head.rfind(' ').filter(|_| !in_word.flag()).unwrap_or(head.len());
    Value::from(head.slice(0..cut)).concat(&end)
}

/// The text of a number as Python reads it.
fn digits(text: &str) -> String {
    text.trim().replace('_', "")
}

fn to_float(value: &Value) -> Option<f64> {
    value.text().map_or_else(|_| value.float().ok(), |text| digits(text).parse().ok())
}

fn to_int(value: &Value, args: Args) -> Outcome<Value> {
    let [default, base] = args.bind(["default", "base"])?;
    let (base, prefix) = match base.or(10).int()? {
        2 => (2, "0b"),
        8 => (8, "0o"),
        16 => (16, "0x"),
        base @ 3..=36 => (base, "+"),
        other => return Err(format!("{other} is not a base")),
    };
    let parse = |text: &Text| i128::from_str_radix(digits(text).to_lowercase().trim_start_matches(prefix), base).ok();
    let exact = value.text().map_or_else(|_| value.int().ok(), parse);
    Ok(exact.or_else(|| truncate(to_float(value)?).ok()).map_or(default.or(0), Value::Int))
}

fn round(value: &Value, args: Args) -> Outcome<Value> {
    let [precision, method] = args.bind(["precision", "method"])?;
    let (precision, number) = (i32::from(precision.or(0).int::<i8>()?), value.float()?);
    let scale = 10f64.powi(precision);
    let to_tens = || (number / 10f64.powi(-precision)).round_ties_even() * 10f64.powi(-precision);
    Ok(match (&**method.or("common").text()?, value, usize::try_from(precision)) {
        ("ceil", ..) => ((number * scale).ceil() / scale).into(),
        ("floor", ..) => ((number * scale).floor() / scale).into(),
        ("common", Value::Int(_), Ok(_)) => value.clone(),
        ("common", Value::Int(_), Err(_)) => truncate(to_tens())?.into(),
        // Printing rounds the exact binary value, as Python does; scaling first would not.
        ("common", _, Ok(places)) => format!("{number:.places$}").parse().unwrap_or(number).into(),
        ("common", _, Err(_)) => to_tens().into(),
        _ => return Err("the method must be `common`, `ceil` or `floor`".into()),
    })
}

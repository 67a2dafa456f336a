//! `text % values` and `text.format(…)`, a field at a time so that each part keeps its origin.

use std::sync::LazyLock;

use minijinja::formatting::FormatStyle;
use regex::{Captures, Regex};

use super::{Args, Kind, Value, bridge, print::number_text, value::truncate};
use crate::template::{
    Outcome,
    text::{Origin, Text, check_length},
};

static PERCENT_FIELD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?s)%(?:\(([^)]*)\))?([-+ #0-9.]*)(.?)").expect("a valid pattern"));

static BRACE_FIELD: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\{\{|\}\}|\{([^{}!:.\[]*)([^{}!:]*)(?:!([rs]))?(?::([^{}]*))?\}|[{}]").expect("a valid pattern")
});

pub fn percent(pattern: &Text, values: &Value) -> Outcome<Text> {
    let mut unused = if let Value::Seq(Kind::Tuple, _) = values { values.items()? } else { vec![values.clone()] };
    unused.reverse();
    let filled = fill(pattern, &PERCENT_FIELD, |field| {
        let (flags, conversion) = (&field[2], &field[3]);
        let value = match field.get(1) {
            _ if conversion == "%" => return Ok(pattern.narrow(conversion)),
            Some(key) => values.item(&key.as_str().into())?.defined()?,
            None => unused.pop().ok_or("the format has more fields than values")?,
        };
        let (value, conversion) = match conversion {
            "s" => (value.to_text()?.into(), "s"),
            "r" => (value.repr_text().into(), "s"),
            "d" | "i" => (value.int().or_else(|_| truncate(value.float()?))?.into(), "d"),
            "c" => (value, "c"),
            _ => value.float().map(|_| (value, conversion))?,
        };
        let is_whole = flags.is_empty() && conversion == "s";
        let from_caller = pattern.narrow(&field[0]).has_caller_text() || conversion == "c";
        if is_whole {
            value.to_text()
        } else {
            convert(FormatStyle::Printf, &format!("%{flags}{conversion}"), &value, from_caller)
        }
    })?;
    let is_mapping = matches!(values, Value::Dict(_) | Value::Seq(Kind::List, _));
    if unused.is_empty() || is_mapping { Ok(filled) } else { Err("the format has fewer fields than values".into()) }
}

pub fn braces(pattern: &Text, mut args: Args) -> Outcome<Text> {
    let (named, mut next) = (Value::dict(std::mem::take(&mut args.named)), 0..);
    fill(pattern, &BRACE_FIELD, |field| {
        let name = match (field.get(1), &field[0]) {
            (Some(name), _) => name.as_str(),
            (None, doubled @ ("{{" | "}}")) => return Ok(pattern.narrow(&doubled[..1])),
            (None, single) => return Err(format!("the format has a lone `{single}`")),
        };
        let mut value = match if name.is_empty() { next.next() } else { name.parse::<usize>().ok() } {
            Some(index) => args.positional.get(index).cloned().ok_or("the format has more fields than values")?,
            None => named.item(&name.into())?,
        };
        value = value.follow(field[2].replace('[', ".").replace(']', "").trim_start_matches('.'))?;
        if let Some(conversion) = field.get(3) {
            value = if conversion.as_str() == "r" { value.repr_text() } else { value.to_text()? }.into();
        }
        let from_caller = pattern.narrow(&field[0]).has_caller_text();
        match (field.get(4).map_or("", |spec| spec.as_str()), &value) {
            ("", _) => value.to_text(),
            (spec, Value::Moment(moment)) => {
                Ok(Text::marked_if(from_caller, Origin::Caller, moment.format_field(spec)))
            }
            (spec, _) if spec.ends_with('%') => percentage(spec, &value, from_caller),
            (spec, _) => convert(FormatStyle::StrFormat, &format!("{{:{spec}}}"), &value, from_caller),
        }
    })
}

fn fill(pattern: &Text, fields: &Regex, mut render: impl FnMut(&Captures) -> Outcome<Text>) -> Outcome<Text> {
    let (mut filled, mut copied) = (Text::default(), 0);
    for field in fields.captures_iter(pattern) {
        let range = field.get_match().range();
        filled.push(&pattern.slice(copied..range.start))?;
        filled.push(&render(&field)?)?;
        copied = range.end;
    }
    filled.push(&pattern.slice(copied..pattern.len()))?;
    Ok(filled)
}

fn convert(style: FormatStyle, field: &str, value: &Value, from_caller: bool) -> Outcome<Text> {
    for width in field.split(|letter: char| !letter.is_ascii_digit()).filter(|digits| !digits.is_empty()) {
        check_length(width.parse().unwrap_or(usize::MAX))?;
    }
    let text = bridge::format(style, field, value)?;
    Ok(if from_caller || value.has_caller_text() {
        Text::marked_if(true, Origin::Caller, text)
    } else {
        number_text(text)
    })
}

/// A field such as `{:.1%}`, which minijinja lacks.
fn percentage(spec: &str, value: &Value, from_caller: bool) -> Outcome<Text> {
    let (layout, precision) = spec.trim_end_matches('%').rsplit_once('.').unwrap_or((spec.trim_end_matches('%'), "6"));
    let (flags, width) = layout.split_at(layout.trim_end_matches(|letter: char| letter.is_ascii_digit()).len());
    let sign = if flags.ends_with('+') { "+" } else { "" };
    let number = convert(
        FormatStyle::StrFormat,
        &format!("{{:{sign}.{precision}f}}"),
        &(value.float()? * 100.0).into(),
        from_caller,
    )?;
    let alignment = Some(flags.trim_end_matches('+')).filter(|flags| !flags.is_empty()).unwrap_or(">");
    convert(FormatStyle::StrFormat, &format!("{{:{alignment}{width}}}"), &format!("{}%", &*number).into(), from_caller)
}

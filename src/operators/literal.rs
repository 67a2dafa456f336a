//! Lists and mappings that arrive as text: from a file, or from a template, which writes them as Python does.

use std::{borrow::Cow, sync::LazyLock};

use regex::{Captures, Regex};
use serde_json::Value;

use crate::model::job::Failure;

/// The argument `field` as a structure: itself, or what its text says in JSON or as a Python literal.
pub fn structure<'a>(field: &str, value: &'a Value) -> Result<Cow<'a, Value>, Failure> {
    let Value::String(text) = value else { return Ok(Cow::Borrowed(value)) };
    let read = serde_json::from_str(text).or_else(|_| serde_json::from_str(&python_as_json(text)));
    match read {
        Ok(read @ (Value::Array(_) | Value::Object(_))) => Ok(Cow::Owned(read)),
        Ok(_) => Err(Failure::new(format!("`{field}` is text that holds neither a list nor a mapping"))),
        Err(error) => Err(Failure::new(format!("`{field}` is neither JSON nor a Python literal: {error}"))),
    }
}

fn python_as_json(text: &str) -> Cow<'_, str> {
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|True|False|None|\(|(?:,\s*)?[\])}]"#));
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"\\.|""#));
    let respell = |escape: &Captures| match &escape[0] {
        "\"" => r#"\""#.into(),
        r"\'" => "'".into(),
        r"\x" => r"\u00".into(),
        other => other.to_owned(),
    };
    TOKEN.replace_all(text, |token: &Captures| match &token[0] {
        "None" => "null".into(),
        word @ ("True" | "False") => word.to_lowercase(),
        "(" => "[".into(),
        end if end.ends_with([']', ')']) => "]".into(),
        end if end.ends_with('}') => "}".into(),
        string => format!("\"{}\"", ESCAPE.replace_all(&string[1..string.len() - 1], respell)),
    })
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

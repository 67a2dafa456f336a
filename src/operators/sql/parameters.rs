//! Puts parameters into a statement as literals, as Python's drivers do, so that they work in any statement.

use serde_json::Value;

use crate::{
    model::{operators::Syntax, run::TYPE_TAG},
    template::{Dialect, Segment, quote},
};

/// Text is quoted by the rules that keep a caller's text from becoming syntax, wherever its placeholder stands.
pub fn bind(sql: &str, parameters: &Value, dialect: Dialect) -> Result<String, String> {
    let parameters = untagged(parameters);
    let (mut statement, mut rest, mut position) = (Statement { segments: Vec::new(), dialect }, sql, 0);
    while let Some((before, after)) = rest.split_once('%') {
        statement.code(before);
        rest = if let Some(after) = after.strip_prefix('%') {
            statement.code("%");
            after
        } else if let Some(after) = after.strip_prefix('s') {
            position += 1;
            let lacking = || {
                format!("`parameters` has no value for `%s` number {position}; it must be a list, with one for each")
            };
            statement.literal(parameters.get(position - 1).ok_or_else(lacking)?, before);
            after
        } else if let Some((name, after)) = after.strip_prefix('(').and_then(|named| named.split_once(")s")) {
            let lacking = || format!("`parameters` has no value for `%({name})s`");
            statement.literal(parameters.get(name).ok_or_else(lacking)?, before);
            after
        } else {
            return Err("with `parameters`, a `%` begins `%s` or `%(name)s`; write a percent sign as `%%`".into());
        };
    }
    statement.code(rest);
    if let Some(values) = parameters.as_array().filter(|values| values.len() > position) {
        return Err(format!("`parameters` has {} values, and the statement {position} of `%s`", values.len()));
    }
    quote(&statement.segments, Syntax::Sql, dialect).map_err(|_| {
        "a parameter would not stay text: it holds a NUL, or its placeholder is inside quotes; write a bare `%s`".into()
    })
}

/// An XCom's dates and decimals are their text, and its tuples lists.
fn untagged(value: &Value) -> &Value {
    if value.get(TYPE_TAG).is_some() { &value["value"] } else { value }
}

struct Statement {
    segments: Vec<Segment>,
    dialect: Dialect,
}

impl Statement {
    fn code(&mut self, text: &str) {
        self.segments.push(Segment::Author(text.into()));
    }

    fn text(&mut self, text: String) {
        self.code("'");
        self.segments.push(Segment::Caller(text));
        self.code("'");
    }

    fn literal(&mut self, value: &Value, before: &str) {
        match untagged(value) {
            Value::Null => self.code("NULL"),
            Value::Bool(truth) => self.code(&truth.to_string()),
            // After a minus sign, another would begin a comment.
            Value::Number(number) => {
                self.code(&number.to_string().replacen('-', " -", usize::from(number.as_f64() < Some(0.0))))
            }
            Value::String(text) => self.text(text.clone()),
            object @ Value::Object(_) => self.text(object.to_string()),
            Value::Array(items) => self.list(items, before),
        }
    }

    fn list(&mut self, items: &[Value], before: &str) {
        let last_word = before.trim_end().rsplit(|letter: char| !letter.is_alphanumeric() && letter != '_').next();
        let is_row =
            last_word.is_some_and(|word| ["in", "values"].iter().any(|keyword| word.eq_ignore_ascii_case(keyword)));
        let (open, close) = match (is_row || self.dialect == Dialect::MySql, items) {
            (true, _) => ("(", ")"),
            (false, []) => ("'{", "}'"),
            (false, _) => ("ARRAY[", "]"),
        };
        self.code(open);
        for (index, item) in items.iter().enumerate() {
            self.code(if index == 0 { "" } else { ", " });
            self.literal(item, if is_row { before } else { "" });
        }
        self.code(close);
    }
}

//! Borrows from minijinja the filters and formatting in which it already agrees with Python.

use std::sync::LazyLock;

use minijinja::{
    Environment,
    formatting::{self, FormatStyle},
    value::ValueKind,
};

use super::Value;
use crate::template::Outcome;

static LIBRARY: LazyLock<Environment> = LazyLock::new(|| {
    let mut library = Environment::new();
    minijinja_contrib::add_to_environment(&mut library);
    library
});

/// `values` are the input and then the arguments.
pub fn filter(name: &str, values: &[Value]) -> Outcome<Value> {
    let exported = values.iter().map(export).collect::<Outcome<Vec<_>>>()?;
    let result = LIBRARY.empty_state().apply_filter(name, &exported).map_err(describe)?;
    Ok(import(&result).derived(values.iter().any(Value::has_caller_text)))
}

pub fn format(style: FormatStyle, pattern: &str, value: &Value) -> Outcome<String> {
    formatting::format(style, pattern, &[export(value)?]).map_err(describe)
}

pub fn describe(error: minijinja::Error) -> String {
    error.detail().map_or_else(|| error.kind().to_string(), Into::into)
}

pub fn import(value: &minijinja::Value) -> Value {
    match value.kind() {
        ValueKind::Bool => value.is_true().into(),
        ValueKind::Number if value.is_integer() => i128::try_from(value.clone()).ok().into(),
        ValueKind::Number => f64::try_from(value.clone()).ok().into(),
        _ => value.as_str().into(),
    }
}

fn export(value: &Value) -> Outcome<minijinja::Value> {
    Ok(match value {
        Value::Bool(flag) => (*flag).into(),
        Value::Int(number) => value.int::<i64>().map_or_else(|_| (*number).into(), Into::into),
        Value::Float(_) | Value::Decimal(_) => value.float()?.into(),
        _ => (*value.to_text()?).into(),
    })
}

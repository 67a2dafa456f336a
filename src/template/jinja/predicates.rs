//! Jinja's tests: what follows `is`.

use minijinja::machinery::ast::CompareOpKind;

use super::{budget::Budget, expressions::holds};
use crate::template::{
    Outcome,
    python::{Args, Kind, Value, operators::Operator},
};

pub enum Predicate {
    /// Asks what kind of value it is, which an undefined one can answer too.
    Kind(fn(&Value) -> bool),
    Comparison(CompareOpKind),
    /// Given the value and the argument, if any.
    Other(fn(&Value, Value) -> Outcome<bool>),
}

pub fn find(name: &str) -> Option<Predicate> {
    use Predicate::{Comparison, Other};
    Some(match name {
        "defined" => Predicate::Kind(Value::is_defined),
        "undefined" => Predicate::Kind(|value| !value.is_defined()),
        "none" => Predicate::Kind(|value| matches!(value, Value::None)),
        "true" => Predicate::Kind(|value| matches!(value, Value::Bool(true))),
        "false" => Predicate::Kind(|value| matches!(value, Value::Bool(false))),
        "boolean" => Predicate::Kind(|value| matches!(value, Value::Bool(_))),
        "integer" => Predicate::Kind(|value| matches!(value, Value::Int(_))),
        "float" => Predicate::Kind(|value| matches!(value, Value::Float(_))),
        "number" => Predicate::Kind(|value| value.float().is_ok()),
        "string" => Predicate::Kind(|value| matches!(value, Value::Str(_))),
        "mapping" => Predicate::Kind(|value| matches!(value, Value::Dict(_))),
        "iterable" => Predicate::Kind(|value| matches!(value, Value::Str(_) | Value::Seq(..) | Value::Dict(_))),
        "sequence" => Predicate::Kind(|value| match value {
            Value::Seq(Kind::Set | Kind::FrozenSet | Kind::View(_), _) => false,
            _ => matches!(value, Value::Str(_) | Value::Seq(..) | Value::Dict(_)),
        }),
        "eq" | "equalto" | "==" => Comparison(CompareOpKind::Eq),
        "ne" | "!=" => Comparison(CompareOpKind::Ne),
        "lt" | "lessthan" | "<" => Comparison(CompareOpKind::Lt),
        "le" | "<=" => Comparison(CompareOpKind::Lte),
        "gt" | "greaterthan" | ">" => Comparison(CompareOpKind::Gt),
        "ge" | ">=" => Comparison(CompareOpKind::Gte),
        "in" => Comparison(CompareOpKind::In),
        "sameas" => Other(|value, other| Ok(value.class() == other.class() && *value == other)),
        "even" => Other(|value, _| leaves(value, &2.into(), 0)),
        "odd" => Other(|value, _| leaves(value, &2.into(), 1)),
        "divisibleby" => Other(|value, divisor| leaves(value, &divisor, 0)),
        "lower" => Other(|value, _| has_case(value, "islower")),
        "upper" => Other(|value, _| has_case(value, "isupper")),
        _ => return None,
    })
}

pub fn apply(name: &str, value: &Value, args: Args, budget: &mut Budget) -> Outcome<bool> {
    let other = args.one("other")?;
    let mut weighed = || budget.weigh(value).and_then(|()| budget.weigh(&other)).and_then(|()| value.clone().defined());
    match find(name).ok_or_else(|| unknown(name))? {
        Predicate::Kind(is) => Ok(is(value)),
        Predicate::Comparison(comparison) => holds(&weighed()?, comparison, &other.defined()?),
        Predicate::Other(test) => test(&weighed()?, other),
    }
}

pub fn unknown(name: &str) -> String {
    format!("there is no test `{name}`")
}

fn leaves(value: &Value, divisor: &Value, rest: i32) -> Outcome<bool> {
    Ok(Operator::Remainder.apply(value, divisor)? == rest.into())
}

fn has_case(value: &Value, method: &str) -> Outcome<bool> {
    super::filters::as_method(method, value, Args::default())?.is_true()
}

//! The arguments of a call.

use super::Value;
use crate::template::Outcome;

#[derive(Clone, Default)]
pub struct Args {
    pub positional: Vec<Value>,
    pub named: Vec<(String, Value)>,
}

impl Args {
    pub fn of(positional: impl Into<Vec<Value>>) -> Self {
        Self { positional: positional.into(), named: Vec::new() }
    }

    /// Removes the first argument that has no name.
    pub fn shift(&mut self) -> Option<Value> {
        (!self.positional.is_empty()).then(|| self.positional.remove(0))
    }

    /// Matches the arguments to parameters as Python does. One that was left out is undefined.
    pub fn bind<const N: usize>(self, parameters: [&str; N]) -> Outcome<[Value; N]> {
        let mut bound = self.bind_all(&parameters)?.into_iter();
        Ok(std::array::from_fn(|_| bound.next().unwrap_or(Value::Omitted)))
    }

    pub fn bind_all(self, parameters: &[&str]) -> Outcome<Vec<Value>> {
        let (mut bound, count) = (self.positional, parameters.len());
        let given = bound.len();
        if given > count {
            return Err(format!("it takes at most {count} arguments, but got {given}"));
        }
        bound.extend(parameters[given..].iter().map(|name| Value::undefined(format!("`{name}` is missing"))));
        for (name, value) in self.named {
            match parameters.iter().position(|parameter| *parameter == name) {
                Some(index) if index >= given => bound[index] = value,
                Some(_) => return Err(format!("`{name}` is given twice")),
                None => return Err(format!("it has no argument `{name}`; it takes ({})", parameters.join(", "))),
            }
        }
        Ok(bound)
    }

    /// The only argument.
    pub fn one(self, name: &str) -> Outcome<Value> {
        self.bind([name]).map(|[value]| value)
    }

    /// The result of a function that takes no arguments.
    pub fn none(self, result: impl Into<Value>) -> Outcome<Value> {
        self.bind([]).map(|[]| result.into())
    }

    /// Removes the argument that was given under `name`.
    pub fn take(&mut self, name: &str) -> Option<Value> {
        self.named.iter().position(|(given, _)| given == name).map(|index| self.named.remove(index).1)
    }

    pub fn values(&self) -> impl Iterator<Item = &Value> {
        self.positional.iter().chain(self.named.iter().map(|(_, value)| value))
    }

    pub fn has_caller_text(&self) -> bool {
        self.values().any(Value::has_caller_text)
    }

    /// The entries that `dict(…)` and `update(…)` are given. A name may be a caller's key, spread with `**`.
    pub fn pairs(self) -> Outcome<Vec<(Value, Value)>> {
        let mut pairs = self.positional.first().map(Value::pairs).transpose()?.unwrap_or_default();
        let is_identifier = |name: &str| name.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
        let key = |name: String| Value::from(name.as_str()).derived(!is_identifier(&name));
        pairs.extend(self.named.into_iter().map(|(name, value)| (key(name), value)));
        Ok(pairs)
    }
}

//! The names that a template finds defined. Each is known by its path, and made only when it is used.

mod macros;
mod objects;
mod stored;

use std::{
    cell::{OnceCell, RefCell},
    collections::HashMap,
};

use super::{
    Context, Lookups, Outcome,
    caller::CallerText,
    context::{DATES, VALUES},
    dates::Moment,
    python::{Args, Value},
};
use crate::model::{Object, operators::Syntax};

/// What a path stands for.
pub enum Member {
    Value(fn(&Globals) -> Outcome<Value>),
    /// It may also have members, as the class `datetime` does.
    Function(fn(&Globals, Args) -> Outcome<Value>),
    /// Something with members, and how it prints. It is undefined where that gives nothing.
    Object(fn(&Globals) -> Option<String>),
    Module,
    /// An object whose members are whatever is stored under their names.
    Store(fn(&Globals, &str) -> Outcome<Value>),
    Alias(&'static str),
}

pub fn member(path: &str) -> Option<Member> {
    objects::member(path).or_else(|| macros::member(path)).or_else(|| stored::member(path))
}

pub struct Globals<'a> {
    context: &'a Context,
    lookups: &'a dyn Lookups,
    /// Whether the field is one in which caller text matters.
    is_traced: bool,
    caller_text: OnceCell<CallerText>,
    made: RefCell<HashMap<String, Value>>,
}

impl<'a> Globals<'a> {
    pub fn new(context: &'a Context, lookups: &'a dyn Lookups, syntax: Syntax) -> Self {
        Self {
            context,
            lookups,
            is_traced: syntax != Syntax::Text,
            caller_text: OnceCell::new(),
            made: RefCell::default(),
        }
    }

    pub fn get(&self, path: &str) -> Outcome<Value> {
        self.remembered(path, || {
            let global = |printed: String| Value::Global(path.into(), printed.into());
            let found = match member(path) {
                Some(Member::Value(make)) => Some(make(self)?),
                Some(Member::Object(print)) => print(self).map(global),
                Some(Member::Alias(other)) => Some(self.get(other)?),
                Some(_) => Some(global(format!("<{path}>"))),
                None if DATES.contains(&path) => Some(self.context.date(path).map(Moment::pendulum).into()),
                None if VALUES.contains(&path) => self.context.value(path).as_ref().map(Value::from),
                None => None,
            };
            Ok(found.unwrap_or_else(|| Value::undefined(format!("`{path}` is undefined"))))
        })
    }

    pub fn attribute(&self, owner: &str, name: &str) -> Outcome<Value> {
        let path = format!("{owner}.{name}");
        match member(owner) {
            Some(Member::Store(read)) if member(&path).is_none() => self.remembered(&path, || read(self, name)),
            _ => self.get(&path),
        }
    }

    pub fn call(&self, path: &str, args: Args) -> Outcome<Value> {
        match member(path) {
            Some(Member::Function(function)) => function(self, args),
            _ => Err("it cannot be called".into()),
        }
    }

    pub fn template_file(&self, name: &str) -> Outcome<Option<String>> {
        let text = self.lookups.template_file(name).map_err(|error| error.to_string())?;
        Ok(text.map(|text| text.trim_start_matches('\u{feff}').into()))
    }

    fn remembered(&self, path: &str, make: impl FnOnce() -> Outcome<Value>) -> Outcome<Value> {
        if let Some(value) = self.made.borrow().get(path) {
            return Ok(value.clone());
        }
        let value = make()?;
        self.made.borrow_mut().insert(path.into(), value.clone());
        Ok(value)
    }

    /// A param whose value is its default is the author's, even if the caller sent it again.
    fn params(&self) -> Value {
        let defaults = self.context.params(&Object::new());
        Value::dict(self.context.params(&self.context.run.conf).iter().map(|(name, value)| {
            let default = defaults.get(name);
            (Value::from(name.as_str()).derived(default.is_none()), Value::from(value).derived(default != Some(value)))
        }))
    }
}

fn dict(object: &Object) -> Value {
    Value::dict(object.iter().map(|(key, value)| (key.as_str(), value.into())))
}

//! The `extra` of a connection, as people write it.

use std::time::Duration;

use serde_json::Value;

use super::Fault;
use crate::model::{Object, connection::Connection};

/// A URI gives every extra as text, and Airflow's old forms gave each the prefix `extra__TYPE__`.
#[derive(Clone, Default)]
pub struct Extras {
    conn_id: String,
    values: Object,
}

impl Extras {
    /// Unlike Airflow it refuses an `extra` that it cannot read, which may have named a test server or asked for TLS.
    pub fn of(connection: &Connection) -> Result<Self, Fault> {
        let conn_id = connection.conn_id.clone();
        let written: Object = match connection.extra.as_deref().map(str::trim).filter(|extra| !extra.is_empty()) {
            Some(extra) => serde_json::from_str(extra).map_err(|_| {
                Fault::lasting(format!("the `extra` of the connection `{conn_id}` is not a JSON object"))
            })?,
            None => Object::new(),
        };
        let prefix = format!("extra__{}__", connection.conn_type);
        let mut values = Object::new();
        for (name, value) in written.into_iter().filter(|(_, value)| !value.is_null() && value != "") {
            match name.strip_prefix(&prefix) {
                Some(bare) => drop(values.entry(bare).or_insert(value)),
                None => drop(values.insert(name, value)),
            }
        }
        Ok(Self { conn_id, values })
    }

    /// Lays a task's own choice, if it made one, over the connection's.
    pub fn set(&mut self, name: &str, value: Value) {
        if !value.is_null() {
            self.values.insert(name.into(), value);
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.values.get(name).map(|value| value.as_str().map_or_else(|| value.to_string(), Into::into))
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>, Fault> {
        let read = |text: String| match text.to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err(self.wrong(name, "true or false")),
        };
        self.text(name).map(read).transpose()
    }

    pub fn seconds(&self, name: &str) -> Result<Option<Duration>, Fault> {
        let read = |text: String| text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        self.text(name).map(|text| read(text).ok_or_else(|| self.wrong(name, "a number of seconds"))).transpose()
    }

    pub fn number<N: std::str::FromStr>(&self, name: &str) -> Result<Option<N>, Fault> {
        self.text(name).map(|text| text.parse().map_err(|_| self.wrong(name, "a whole number"))).transpose()
    }

    /// An object, which may be given as its JSON. An absent one is null.
    pub fn object(&self, name: &str) -> Result<Value, Fault> {
        let read = |text: String| serde_json::from_str(&text).map_err(|_| self.wrong(name, "a JSON object"));
        Ok(self.text(name).map(read).transpose()?.map_or(Value::Null, Value::Object))
    }

    /// The value may be a secret, so it is not repeated.
    pub fn wrong(&self, name: &str, wanted: &str) -> Fault {
        Fault::lasting(format!("the extra `{name}` of the connection `{}` must be {wanted}", self.conn_id))
    }
}

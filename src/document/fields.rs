//! Reads a mapping into a struct, reporting each bad key instead of stopping at the first.

use schemars::{JsonSchema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::problem::{Code, Place, Report};
use crate::model::Object;

/// Other names that Airflow has, or had, for an argument.
pub(super) const FORMER_NAMES: [(&str, &str); 7] = [
    ("schedule_interval", "schedule"),
    ("concurrency", "max_active_tasks"),
    ("fail_fast", "fail_stop"),
    ("task_concurrency", "max_active_tis_per_dag"),
    ("xcom_push", "do_xcom_push"),
    ("use_task_execution_date", "use_task_logical_date"),
    ("use_task_execution_day", "use_task_logical_date"),
];

pub(super) const ODD_BLANK: &str = "replace the no-break or wide spaces, which come with pasted text, by plain ones";

pub(super) fn is_odd_blank(letter: char) -> bool {
    letter.is_whitespace() && !letter.is_ascii()
}

pub(super) fn current_name(key: &str) -> &str {
    FORMER_NAMES.iter().find(|(former, _)| *former == key).map_or(key, |(_, current)| current)
}

/// The keys that a struct takes.
pub(super) struct Keys(Vec<String>);

impl Keys {
    pub fn of<T: JsonSchema>() -> Self {
        let schema = T::json_schema(&mut SchemaGenerator::default());
        let properties = schema.get("properties").and_then(Value::as_object);
        Self(properties.into_iter().flat_map(Object::keys).cloned().collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> + Clone {
        self.0.iter().map(String::as_str)
    }

    pub fn contains(&self, key: &str) -> bool {
        let key = current_name(key);
        self.iter().any(|known| known == key)
    }
}

pub(super) fn with_current_names(written: Object, place: &Place, report: &mut Report) -> Object {
    let mut renamed = Object::with_capacity(written.len());
    for (key, value) in written {
        let name = current_name(&key);
        if renamed.insert(name.to_owned(), value).is_some() {
            report.add(&place.at(&key), Code::InvalidArgument, format!("`{name}` is given under two of its names"));
        }
    }
    renamed
}

pub(super) fn report_unknown<'a>(
    key: &str,
    known: impl IntoIterator<Item = &'a str>,
    owner: &str,
    place: &Place,
    report: &mut Report,
) {
    let hint = match key {
        "depends_on" | "dependencies" | "needs" | "after" | "downstream" => {
            "; a task lists the tasks before it in `upstream`".to_owned()
        }
        _ if key.contains(is_odd_blank) => format!("; {ODD_BLANK}"),
        _ => report.hint(key.trim_end_matches("_callback"), known),
    };
    report.add(&place.at(key), Code::UnknownArgument, format!("{owner} has no argument `{key}`{hint}"));
}

/// Reads a mapping that may hold only `keys`. `owner` reads like "a DAG".
pub(super) fn read_only<T: DeserializeOwned + Default>(
    written: Object,
    keys: &Keys,
    owner: &str,
    place: &Place,
    report: &mut Report,
) -> T {
    for key in written.keys().filter(|key| !keys.contains(key)) {
        report_unknown(key, keys.iter(), owner, place, report);
    }
    read(&mut with_current_names(written, place, report), place, report)
}

/// Reads the keys that `T` knows, and takes those with bad values out of `written`. A null is a key left out.
pub(super) fn read<T: DeserializeOwned + Default>(written: &mut Object, place: &Place, report: &mut Report) -> T {
    loop {
        let given = written.iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.as_str(), value));
        let given = serde::de::value::MapDeserializer::<_, serde_json::Error>::new(given);
        let error = match serde_path_to_error::deserialize(given) {
            Ok(read) => return read,
            Err(error) => error,
        };
        let key = error.path().iter().next().map(ToString::to_string).unwrap_or_default();
        let message = format!("`{}`: {}", error.path(), plainly(&error.inner().to_string(), report));
        report.add(&place.at(&key), Code::InvalidArgument, message);
        if written.shift_remove(&key).is_none() {
            return T::default();
        }
    }
}

/// Puts serde's message into an author's words, with what to try.
pub(super) fn plainly(message: &str, report: &Report) -> String {
    if message.starts_with("unknown variant") || message.starts_with("unknown field") {
        let mut quoted = message.split('`').skip(1).step_by(2);
        let hint = quoted.next().map(|written| report.hint(written, quoted)).unwrap_or_default();
        return message.replacen("unknown variant", "unknown value", 1) + &hint;
    }
    let Some((found, expected)) = message.strip_prefix("invalid ").and_then(|rest| rest.rsplit_once(", expected "))
    else {
        return message.to_owned();
    };
    let found = found.split_once(": ").map_or(found, |(_, found)| found);
    let expected = match expected {
        "a string" if found == "map" || found == "sequence" => "text",
        "a string" => "text (put it in quotes)",
        "a boolean" => "true or false",
        "a sequence" => "a list",
        "a map" => "a mapping",
        "u16" => "a whole number from 0 to 65535",
        "u32" | "u64" | "usize" => "a whole number, 0 or more",
        "a nonzero u32" => "a whole number, 1 or more",
        "i32" | "i64" => "a whole number",
        other => other,
    };
    let found = match found {
        "map" => "a mapping",
        "sequence" => "a list",
        other => other,
    };
    format!("expected {expected}, but found {found}")
}

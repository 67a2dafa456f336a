//! JSON that callers and tasks send, read within the limits.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;

use super::{
    Object,
    limits::{InputLimits, check_nesting, too_deep, within},
};

/// `what` reads like "the body".
pub fn read_object(what: &str, text: &str, limits: &InputLimits) -> Result<Object, String> {
    let text = text.trim_start_matches('\u{feff}');
    let value = read_value(what, text, limits.max_values(), "DAGWIND_MAX_BODY_BYTES")?;
    match (place_of_nul(&value), value) {
        (None, Value::Object(object)) => check_nesting(what, &object).map(|()| object),
        (Some(place), Value::Object(_)) => {
            Err(format!("`{}` in {what} holds a NUL character, which text may not", place.trim_start_matches('.')))
        }
        _ => Err(format!("{what} must be a JSON object")),
    }
}

/// Counts the values before it holds any. `setting` is the variable that raises `most_values`.
pub fn read_value(what: &str, text: &str, most_values: usize, setting: &str) -> Result<Value, String> {
    let explain = |error: serde_json::Error| match error.to_string() {
        cause if cause.starts_with("recursion limit") => too_deep(what),
        cause => format!("{what} is not JSON: {cause}"),
    };
    if text.len() > most_values {
        let Count(values) = serde_json::from_str(text).map_err(explain)?;
        within(&format!("the number of values in {what}"), values, most_values, setting)?;
    }
    serde_json::from_str(text).map_err(explain)
}

fn place_of_nul(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => text.contains('\0').then(String::new),
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(index, item)| Some(format!("[{index}]{}", place_of_nul(item)?)))
        }
        Value::Object(fields) => fields.iter().find_map(|(key, field)| {
            let below = if key.contains('\0') { String::new() } else { place_of_nul(field)? };
            Some(format!(".{}{below}", key.escape_debug()))
        }),
        _ => None,
    }
}

/// How many values there are, found without holding any.
struct Count(usize);

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(1))
    }
}

/// The methods of a [`Visitor`] that takes any scalar, and stays as it is.
macro_rules! pass_over_scalars {
    () => {
        pass_over_scalars! {
            visit_unit() visit_none() visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str)
        }
    };
    ($($visit:ident($($kind:ty)?))+) => {$(
        fn $visit<E>(self $(, _: $kind)?) -> Result<Self, E> {
            Ok(self)
        }
    )+};
}
pub(crate) use pass_over_scalars;

impl<'de> Visitor<'de> for Count {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any value")
    }

    pass_over_scalars!();

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(Self(inner)) = items.next_element()? {
            self.0 += inner;
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((IgnoredAny, Self(inner))) = entries.next_entry()? {
            self.0 += inner;
        }
        Ok(self)
    }
}

//! Params: plain values, or declarations with a JSON Schema.

use serde_json::Value;

use super::{
    fields::report_unknown,
    problem::{Code, Place, Report},
};
use crate::model::{
    Object,
    params::{Param, Params},
};

const TYPES: [&str; 7] = ["string", "integer", "number", "boolean", "array", "object", "null"];
/// The keywords that may stand beside `default`; any other goes under `schema`.
const KEYWORDS: &str = "type enum const title examples format pattern minimum maximum exclusiveMinimum \
    exclusiveMaximum multipleOf minLength maxLength items minItems maxItems uniqueItems properties required \
    additionalProperties anyOf oneOf allOf not";

pub(super) fn read(written: Object, owner: &Place, report: &mut Report) -> Params {
    let param = |(name, value): (String, Value)| {
        let param = match value {
            Value::Object(keys) if is_declaration(&keys) => declared(keys, &place_of(&name, owner), report),
            plain => Param { default: Some(plain), ..Param::default() },
        };
        (name, param)
    };
    written.into_iter().map(param).collect()
}

fn place_of(name: &str, owner: &Place) -> Place {
    owner.at("params").at(name).part(format!("param `{name}`"))
}

fn is_declaration(keys: &Object) -> bool {
    let is_type = |name: &Value| TYPES.iter().any(|known| name == known);
    keys.contains_key("default")
        || keys.get("schema").is_some_and(Value::is_object)
        || keys.get("enum").is_some_and(Value::is_array)
        || keys.get("type").is_some_and(|names| is_type(names.get(0).unwrap_or(names)))
}

fn declared(keys: Object, place: &Place, report: &mut Report) -> Param {
    let mut param = Param::default();
    for (key, value) in keys {
        match (key.as_str(), value) {
            ("default", value) => param.default = Some(value),
            ("description", Value::String(text)) => param.description = Some(text),
            ("schema", Value::Object(schema)) => param.schema.extend(schema),
            ("description" | "schema", _) => {
                report.add(&place.at(&key), Code::InvalidParam, "`description` is text, and `schema` a mapping");
            }
            (_, value) if KEYWORDS.split(' ').any(|keyword| keyword == key) => {
                param.schema.insert(key, value);
            }
            _ => {
                let known = KEYWORDS.split(' ').chain(["default", "description", "schema"]);
                report_unknown(&key, known, "a declaration (a plain mapping can go under `default`)", place, report);
            }
        }
    }
    param
}

/// Checks each schema and, if `with_defaults`, that the default meets it.
pub(super) fn check(params: &Params, with_defaults: bool, owner: &Place, report: &mut Report) {
    for (name, param) in params.iter().filter(|(_, param)| !param.schema.is_empty()) {
        let verdict = match &param.default {
            Some(default) if with_defaults => param.check(default),
            _ => param.check_schema(),
        };
        report.accept(&place_of(name, owner), Code::InvalidParam, verdict);
    }
}

/// A run that starts by itself has no conf to fill a gap.
pub(super) fn require_defaults(params: &Params, owner: &Place, report: &mut Report) {
    for (name, _) in params.iter().filter(|(_, param)| param.default.is_none()) {
        report.add(&place_of(name, owner), Code::InvalidParam, "it needs a default, because the DAG has a schedule");
    }
}

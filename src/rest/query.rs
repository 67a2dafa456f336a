//! Query strings, read as the OpenAPI document declares them.

use std::{
    collections::{BTreeMap, HashMap},
    future::{Ready, ready},
    sync::LazyLock,
};

use actix_web::{FromRequest, HttpRequest, dev::Payload};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Moment, body::typed, openapi};
use crate::{
    model::Object,
    service::{Error, Result},
};

/// Some of the query's parameters. The operation must list `params(T)`: one that it does not declare is refused,
/// since a misspelt filter or `dry_run` would otherwise widen what the request does.
///
/// A list may be repeated, separated by commas, or both. An empty value counts as absent.
pub struct Query<T>(pub T);

impl<T: DeserializeOwned> FromRequest for Query<T> {
    type Error = Error;
    type Future = Ready<Result<Self>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(read(request).map(Self))
    }
}

pub(super) fn read<T: DeserializeOwned>(request: &HttpRequest) -> Result<T> {
    typed("the query", parameters(request)?)
}

/// The schema of each query parameter, by the name of the handler, which is the operation's id.
static DECLARED: LazyLock<HashMap<String, BTreeMap<String, Value>>> = LazyLock::new(|| {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let declared = |operation: &Value| {
        let parameters = operation["parameters"].as_array().into_iter().flatten();
        let in_query = parameters.filter(|parameter| parameter["in"] == "query");
        in_query.map(|parameter| (text(&parameter["name"]), parameter["schema"].clone())).collect()
    };
    let document = openapi::with_every_parameter();
    let operations = openapi::operations(&document);
    operations.map(|(_, _, operation)| (text(&operation["operationId"]), declared(operation))).collect()
});

pub(super) fn parameters(request: &HttpRequest) -> Result<Object> {
    let mut object = Object::new();
    for (name, text) in url::form_urlencoded::parse(request.query_string().as_bytes()) {
        let declared = request.match_name().and_then(|operation| DECLARED.get(operation));
        let Some(schema) = declared.and_then(|declared| declared.get(&*name)) else {
            let known: Vec<&str> = declared.into_iter().flat_map(BTreeMap::keys).map(String::as_str).collect();
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            return Err(Error::invalid(format!("`{name}` is not a parameter of this operation, which takes {known}")));
        };
        if has_type(schema, "array") {
            let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
            if let Value::Array(list) = object.entry(name).or_insert(Value::Array(Vec::new())) {
                list.extend(items.map(|item| scalar(&schema["items"], item)));
            }
        } else if !text.is_empty() && object.insert(name.to_string(), scalar(schema, &text)).is_some() {
            return Err(Error::invalid(format!("`{name}` is in the query twice")));
        }
    }
    Ok(object)
}

/// What does not fit its type stays text, for the deserializer to refuse by name.
fn scalar(schema: &Value, text: &str) -> Value {
    let converted = if schema["format"] == "date-time" {
        Moment::in_query(text).map(|moment| moment.0.to_rfc3339().into())
    } else if ["integer", "number", "boolean"].iter().any(|name| has_type(schema, name)) {
        serde_json::from_str(&text.to_ascii_lowercase()).ok()
    } else {
        None
    };
    converted.unwrap_or_else(|| text.into())
}

fn has_type(schema: &Value, name: &str) -> bool {
    schema["type"] == name || schema["type"][0] == name
}

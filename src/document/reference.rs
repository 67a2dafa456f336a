//! The reference page of arguments, made from the structs that read them.

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::Value;

use super::{
    form::{DagForm, GroupForm, TaskForm},
    schema::properties,
};
use crate::model::{
    Object,
    operators::{Kind, Operator, catalog},
    task::SensorSpec,
};

const INTRODUCTION: &str = "# Operators and arguments

The arguments of [documents](documents.md) and of the built-in operators, which Python files use too. A duration is
seconds, or text such as `5m` or `1h 30m`.

This page is generated from the code: `UPDATE_SNAPSHOTS=1 cargo test operator_reference` rewrites it.
";

/// The text of `docs/operators.md`.
pub fn reference() -> String {
    let mut page = INTRODUCTION.to_owned();
    let mut generator = SchemaGenerator::default();
    for (title, schema) in [
        ("A DAG", DagForm::json_schema as fn(&mut SchemaGenerator) -> Schema),
        ("A group", GroupForm::json_schema),
        ("Every task", TaskForm::json_schema),
        ("Every sensor", SensorSpec::json_schema),
    ] {
        page += &format!("\n## {title}\n{}", table(&schema(&mut generator), generator.definitions(), None));
    }
    for operator in catalog() {
        let schema = (operator.schema)(&mut generator);
        let aliases = (!operator.aliases.is_empty()).then(|| format!("Also named {}.", quoted(operator.aliases)));
        let sensor = (operator.kind == Kind::Sensor).then(|| "It takes the [sensor arguments](#every-sensor).".into());
        let about: Vec<String> = [description(schema.as_value()), aliases, sensor].into_iter().flatten().collect();
        let table = table(&schema, generator.definitions(), Some(operator));
        page += &format!("\n## {}\n\n{}\n{table}", operator.name, about.join(" "));
    }
    page
}

fn quoted(names: &[&str]) -> String {
    names.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

fn description(schema: &Value) -> Option<String> {
    Some(schema["description"].as_str()?.split_whitespace().collect::<Vec<_>>().join(" "))
}

fn table(schema: &Schema, definitions: &Object, operator: Option<&Operator>) -> String {
    let row = |(name, property): (String, Value)| {
        let is_required = operator.is_some_and(|operator| operator.required.contains(&name));
        let is_template = operator.is_some_and(|operator| operator.templated.iter().any(|(field, _)| *field == name));
        let default = property.get("default").filter(|default| !default.is_null());
        let notes = [
            is_required.then(|| "**Required.**".to_owned()),
            description(&property),
            default.map(|default| format!("Default: `{}`.", default.to_string().trim_end_matches(".0"))),
            is_template.then(|| "Templated.".to_owned()),
        ];
        let notes = notes.into_iter().flatten().collect::<Vec<_>>().join(" ").replace('|', "\\|");
        format!("| `{name}` | {} | {notes} |\n", kinds(&property, definitions).join(" or "))
    };
    let rows: String = properties(schema).into_iter().map(row).collect();
    if rows.is_empty() { rows } else { format!("\n| Argument | Value | Meaning |\n|---|---|---|\n{rows}") }
}

/// What a value may be, in words.
fn kinds(schema: &Value, definitions: &Object) -> Vec<String> {
    if let Some(name) = schema["$ref"].as_str().and_then(|path| path.rsplit('/').next()) {
        return match (name, definitions.get(name)) {
            ("Duration" | "Date" | "Dataset" | "Schedule", _) | (_, None) => vec![name.to_lowercase()],
            (_, Some(definition)) => kinds(definition, definitions),
        };
    }
    let listed = |key: &str| match &schema[key] {
        Value::Array(items) => items.iter().collect(),
        Value::Null => Vec::new(),
        one => vec![one],
    };
    let choices = [listed("enum"), listed("const")].concat();
    let mut words: indexmap::IndexSet<String> =
        choices.iter().filter_map(|choice| choice.as_str()).map(|choice| format!("`{choice}`")).collect();
    words.extend([listed("anyOf"), listed("oneOf")].concat().into_iter().flat_map(|one| kinds(one, definitions)));
    if words.is_empty() {
        words.extend(listed("type").into_iter().filter_map(Value::as_str).filter(|&name| name != "null").map(|name| {
            match name {
                "string" => "text",
                "array" => "list",
                "object" => "mapping",
                other => other,
            }
            .to_owned()
        }));
    }
    if words.is_empty() && schema.get("type").is_none() { vec!["any".to_owned()] } else { Vec::from_iter(words) }
}

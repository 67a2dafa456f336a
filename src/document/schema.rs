//! The JSON Schema of a document, for editors.

use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema};
use serde_json::{Value, json};

use super::{
    fields::FORMER_NAMES,
    form::{DagForm, GroupForm, TaskForm},
};
use crate::model::{
    Object,
    operators::{Kind, Operator, catalog},
    task::SensorSpec,
};

pub(super) fn tasks_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "items": definition("Task")})
}

pub(super) fn groups_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "items": definition("Group")})
}

pub(super) fn actions_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"anyOf": [definition("Action"), {"type": ["array", "null"], "items": definition("Action")}]})
}

/// The forms' own defaults only mean "not given"; the real ones are in the descriptions.
pub(super) fn without_defaults(schema: &mut Schema) {
    let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
    for property in properties.into_iter().flat_map(Object::values_mut).filter_map(Value::as_object_mut) {
        property.shift_remove("default");
    }
}

fn definition(name: &str) -> Value {
    json!({"$ref": format!("#/definitions/{name}")})
}

pub(super) fn properties(schema: &Schema) -> Object {
    schema.get("properties").and_then(Value::as_object).cloned().unwrap_or_default()
}

/// The keys of a form or an operator, under their former names too.
fn keys(schema: &Schema) -> Object {
    let mut keys = properties(schema);
    for (former, current) in FORMER_NAMES {
        keys.extend(keys.get(current).cloned().map(|schema| (former.to_owned(), schema)));
    }
    keys
}

fn names(operator: &Operator) -> impl Iterator<Item = &'static str> {
    [operator.name].into_iter().chain(operator.aliases.iter().copied())
}

/// A rule for the mappings that name this operator.
fn for_operator(operator: &Operator, keys: Object, required: &[String]) -> Value {
    json!({
        "if": {"properties": {"operator": {"enum": Vec::from_iter(names(operator))}}, "required": ["operator"]},
        "then": {"properties": keys, "required": required, "additionalProperties": false},
    })
}

/// Draft 7, which is what editors understand.
pub fn json_schema() -> Value {
    let generator = &mut SchemaSettings::draft07().into_generator();
    let (mut dag, group) = (keys(&DagForm::json_schema(generator)), keys(&GroupForm::json_schema(generator)));
    let (mut task, sensor) = (keys(&TaskForm::json_schema(generator)), keys(&SensorSpec::json_schema(generator)));
    task["operator"]["enum"] = catalog().iter().flat_map(names).collect();
    dag["default_args"]["properties"] = task.clone().into();
    let (mut of_tasks, mut of_actions, mut acting) = (Vec::new(), Vec::new(), Vec::new());
    for operator in catalog() {
        let mut own = keys(&(operator.schema)(generator));
        own.insert("operator".to_owned(), true.into());
        if operator.kind == Kind::Action {
            of_actions.push(for_operator(operator, own.clone(), &operator.required));
            acting.extend(names(operator));
        }
        let mut all: Object = task.keys().map(|key| (key.clone(), true.into())).collect();
        all.extend(sensor.clone().into_iter().filter(|_| operator.kind == Kind::Sensor).chain(own));
        // A task's arguments may come from `default_args` or an expansion, so none is required here.
        of_tasks.push(for_operator(operator, all, &[]));
    }
    let mut definitions = generator.take_definitions(true);
    for (name, schema) in [
        ("Task", json!({"type": "object", "properties": task, "required": ["task_id"], "allOf": of_tasks})),
        (
            "Group",
            json!({"type": "object", "properties": group, "required": ["group_id"], "additionalProperties": false}),
        ),
        (
            "Action",
            json!({
                "type": "object",
                "properties": {"operator": {"enum": acting}},
                "required": ["operator"],
                "allOf": of_actions,
            }),
        ),
    ] {
        definitions.insert(name.to_owned(), schema);
    }
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "dagwind DAG",
        "type": "object",
        "properties": dag,
        "patternProperties": {r"^(x-|\$schema$)": true},
        "additionalProperties": false,
        "definitions": definitions,
    })
}

//! The parameters of a DAG or task, which a trigger's conf overrides.

use std::collections::HashSet;

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::{Object, dag::DagSpec, is_default};

pub type Params = IndexMap<String, Param>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Param {
    /// Absent when every trigger must give one; `null` is a value.
    #[serde(deserialize_with = "present", skip_serializing_if = "is_default")]
    pub default: Option<Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub description: Option<String>,
    /// JSON Schema keywords that the value must meet.
    #[serde(skip_serializing_if = "is_default")]
    pub schema: Object,
}

/// Reads a field in which `null` differs from leaving it out.
pub fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

impl Param {
    /// Says why `value` does not fit, or why the schema itself is wrong.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        if self.schema.is_empty() {
            return Ok(());
        }
        self.validator()?.validate(value).map_err(|error| error.to_string())
    }

    pub fn check_schema(&self) -> Result<(), String> {
        self.validator().map(drop)
    }

    fn validator(&self) -> Result<jsonschema::Validator, String> {
        jsonschema::options()
            .should_validate_formats(true)
            .build(&Value::Object(self.schema.clone()))
            .map_err(|error| format!("its schema is not valid: {error}"))
    }
}

/// Checks a trigger's conf against the params that it overrides, the tasks' own too, and that none of the DAG's is
/// left without a value.
pub fn check_conf(dag: &DagSpec, conf: &Object) -> Result<(), String> {
    // Through `default_args`, thousands of tasks may declare the same param.
    let mut seen = HashSet::new();
    let of_tasks = dag.tasks.iter().flat_map(|task| &task.params);
    let overridden = of_tasks.filter(|&(name, param)| conf.contains_key(name) && seen.insert((name, &param.schema)));
    let problem = |(name, param): (&String, &Param)| match (conf.get(name), &param.default) {
        (Some(value), _) => param.check(value).err().map(|cause| format!("param `{name}`: {cause}")),
        (None, None) => Some(format!("param `{name}` has no default, so conf must give it")),
        (None, Some(_)) => None,
    };
    let problems: Vec<String> = dag.params.iter().chain(overridden).filter_map(problem).collect();
    if problems.is_empty() { Ok(()) } else { Err(problems.join("; ")) }
}

/// The values that a task sees: the DAG's, then its own, then the conf.
pub fn resolve(dag: &Params, task: &Params, conf: &Object) -> Object {
    let defaults = dag.iter().chain(task).filter_map(|(name, param)| Some((name.clone(), param.default.clone()?)));
    defaults.chain(conf.clone()).collect()
}

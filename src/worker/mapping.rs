//! The arguments that one instance of a mapped built-in task gets from its expansion.

use std::{collections::HashMap, sync::Arc};

use serde_json::{Value, json};

use super::{Job, cache::Cache};
use crate::{
    model::{
        Object,
        ids::{Name, RunKey},
        job::Failure,
        mapping::{Expansion, MapInput},
        run::{RETURN_VALUE, TYPE_TAG, XComQuery},
        time::Timestamp,
    },
    operators::Task,
};

/// The items that a task returned in a run since its last clear. Without this, each of n instances would read all n.
pub type Outputs = Cache<(RunKey, i32, Timestamp, Name), Vec<Value>>;

#[derive(Default)]
pub struct Arguments {
    /// Values from the DAG itself.
    pub written: Object,
    /// Values from XComs.
    pub returned: Object,
}

pub async fn arguments(job: &Job, task: &Task) -> Result<Arguments, Failure> {
    let mut arguments = Arguments::default();
    let (Some(expansion), Ok(mut index)) = (&task.spec().expand, usize::try_from(task.attempt.map_index)) else {
        return Ok(arguments);
    };
    let mut sources = Sources::default();
    for task_id in expansion.sources() {
        let run = task.run();
        let key = (run.key, run.clear_number, run.queued_at, task_id.clone());
        sources.0.insert(task_id, job.life.worker.outputs.get(key, items(job, task, task_id)).await?);
    }
    let gone = || Failure::new("what this task was expanded over has changed; clear it to expand it again");
    match &**expansion {
        Expansion::Product(inputs) => {
            for (name, input) in inputs.iter().rev() {
                let length = sources.length(input).max(1);
                let item = sources.item(input, index % length).ok_or_else(gone)?;
                arguments.side(item.is_written).insert(name.clone(), item.value);
                index /= length;
            }
        }
        Expansion::Rows(rows) => match sources.item(rows, index).ok_or_else(gone)? {
            Item { value: Value::Object(row), is_written } => *arguments.side(is_written) = row,
            _ => return Err(Failure::new(format!("`expand_kwargs`: item {index} is not an object of arguments"))),
        },
    }
    Ok(arguments)
}

impl Arguments {
    fn side(&mut self, is_written: bool) -> &mut Object {
        if is_written { &mut self.written } else { &mut self.returned }
    }
}

async fn items(job: &Job, task: &Task, task_id: &Name) -> Result<Vec<Value>, Failure> {
    let query = XComQuery {
        dag_id: task.run().dag_id.clone(),
        run_id: task.run().run_id.clone(),
        task_ids: Some(vec![task_id.clone()]),
        key: Some(RETURN_VALUE.into()),
        ..XComQuery::default()
    };
    let mut xcoms = job.xcoms(query).await?;
    if xcoms.iter().all(|xcom| xcom.map_index < 0) {
        return Ok(xcoms.pop().map(|xcom| spread(xcom.value)).unwrap_or_default());
    }
    xcoms.sort_by_key(|xcom| xcom.map_index);
    Ok(xcoms.into_iter().map(|xcom| xcom.value).collect())
}

/// A dict gives its pairs.
fn spread(value: Value) -> Vec<Value> {
    match value {
        Value::Array(items) => items,
        Value::Object(mut tagged) if tagged.contains_key(TYPE_TAG) => {
            spread(tagged.remove("value").unwrap_or_default())
        }
        Value::Object(fields) => fields.into_iter().map(|pair| json!(pair)).collect(),
        _ => Vec::new(),
    }
}

#[derive(Default)]
struct Sources<'a>(HashMap<&'a Name, Arc<Vec<Value>>>);

struct Item {
    value: Value,
    is_written: bool,
}

impl Sources<'_> {
    fn length(&self, input: &MapInput) -> usize {
        let length = input.length(&|task_id| self.0.get(task_id).map(|items| items.len() as u64).ok_or(()));
        length.ok().and_then(|length| length.try_into().ok()).unwrap_or(0)
    }

    fn item(&self, input: &MapInput, mut index: usize) -> Option<Item> {
        match input {
            MapInput::Values(values) => Some(Item { value: values.get(index)?.clone(), is_written: true }),
            MapInput::Output(task_id) => {
                Some(Item { value: self.0.get(task_id)?.get(index)?.clone(), is_written: false })
            }
            MapInput::Count(_) => None,
            MapInput::Zip { inputs, .. } => {
                let values = inputs.iter().map(|input| self.item(input, index).map_or(Value::Null, |item| item.value));
                Some(Item { value: values.collect(), is_written: false })
            }
            MapInput::Concat(inputs) => {
                for input in inputs {
                    match index.checked_sub(self.length(input)) {
                        Some(further) => index = further,
                        None => return self.item(input, index),
                    }
                }
                None
            }
        }
    }
}

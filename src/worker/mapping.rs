//! The arguments that one instance of a mapped built-in task gets from its expansion.

use std::sync::Arc;

use serde_json::Value;

use super::{Job, cache::Cache};
use crate::{
    coordinator::CallResult,
    model::{
        Object,
        ids::{Name, RunKey},
        job::Failure,
        mapping::{self, Item, Results},
        run::{Run, XComQuery},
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
    let (Some(expansion), Ok(index)) = (&task.spec().expand, usize::try_from(task.attempt.map_index)) else {
        return Ok(arguments);
    };
    let mut results = Results::new();
    for task_id in expansion.sources() {
        results.insert(task_id, items(job, task.run(), task_id).await?);
    }
    for (name, Item { value, is_written }) in expansion.values_at(index, &results).map_err(Failure::new)? {
        let side = if is_written { &mut arguments.written } else { &mut arguments.returned };
        side.insert(name, value);
    }
    Ok(arguments)
}

pub async fn items(job: &Job, run: &Run, task_id: &Name) -> CallResult<Arc<Vec<Value>>> {
    let key = (run.key, run.clear_number, run.queued_at, task_id.clone());
    let fetch = async { job.xcoms(XComQuery::returned_by(task_id, run)).await.map(mapping::items) };
    job.life.worker.outputs.get(key, fetch).await
}

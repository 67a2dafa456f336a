//! The row of a task instance.

use diesel::prelude::*;
use serde::Serialize;

use super::{Json, Label, schema::task_instances};
use crate::{
    model::{
        ids::{InstanceKey, RunKey, VersionId},
        is_default,
        state::TaskState,
        time::Timestamp,
    },
    rules::board::{Course, Instance, Placement},
};

/// The columns that the scheduler owns. Those with no value are left out of a step, to keep it small.
#[derive(Clone, Debug, Queryable, Selectable, Serialize)]
#[diesel(table_name = task_instances)]
pub struct InstanceRow {
    pub run: RunKey,
    pub task_id: Label,
    pub map_index: i32,
    pub state: TaskState,
    pub try_number: i32,
    pub max_tries: i32,
    pub operator: Label,
    pub pool: Label,
    pub pool_slots: i32,
    pub queue: Label,
    pub priority: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<VersionId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queued_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Timestamp>,
    pub updated_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hostname: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unixname: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub course: Option<Json<Course>>,
    /// The state again, where [`is_unusual_end`] holds for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    unusual_end: Option<TaskState>,
}

/// Whether instances in this state are indexed, so that they are found in any amount of history.
pub(super) fn is_unusual_end(state: TaskState) -> bool {
    state.is_finished() && state != TaskState::Success
}

impl InstanceRow {
    pub fn new(key: &InstanceKey, Placement { instance, task, priority }: Placement<'_>, now: Timestamp) -> Self {
        let pool = task.and_then(|task| task.pools.first());
        Self {
            run: key.run,
            task_id: Label(key.task_id.clone()),
            map_index: key.map_index,
            state: instance.state,
            try_number: instance.try_number,
            max_tries: instance.max_tries,
            operator: Label(task.map(|task| task.operator.clone()).unwrap_or_default()),
            pool: Label(pool.map(|claim| claim.pool.clone()).unwrap_or_default()),
            pool_slots: pool.map_or(1, |claim| claim.slots.try_into().unwrap_or(i32::MAX)),
            queue: Label(task.map(|task| task.queue.clone()).unwrap_or_default()),
            priority,
            version: instance.version,
            queued_at: instance.queued_at,
            started_at: instance.started_at,
            ended_at: instance.ended_at,
            updated_at: now,
            hostname: instance.hostname.clone().map(Label),
            unixname: instance.unixname.clone().map(Label),
            pid: instance.pid,
            cause: instance.cause.clone().map(Label),
            course: (!is_default(&instance.course)).then(|| Json(instance.course.clone())),
            unusual_end: Some(instance.state).filter(|&state| is_unusual_end(state)),
        }
    }

    pub fn into_parts(self) -> (InstanceKey, Instance) {
        let instance = Instance {
            state: self.state,
            try_number: self.try_number,
            max_tries: self.max_tries,
            version: self.version,
            queued_at: self.queued_at,
            started_at: self.started_at,
            ended_at: self.ended_at,
            hostname: self.hostname.map(|name| name.0),
            unixname: self.unixname.map(|name| name.0),
            pid: self.pid,
            cause: self.cause.map(|cause| cause.0),
            course: self.course.map(|course| course.0).unwrap_or_default(),
        };
        (InstanceKey { run: self.run, task_id: self.task_id.0, map_index: self.map_index }, instance)
    }
}

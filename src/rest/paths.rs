//! The parts of a path that name a run or a task instance, and what the lists under them share.

use serde::Deserialize;
use utoipa::IntoParams;

use super::Moment;
use crate::{
    model::{
        ids::UNMAPPED,
        listing::{Bounds, DagScope},
        time::Timestamp,
    },
    service::{instances::InstanceName, runs::RunName},
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct RunPath {
    pub dag_id: String,
    pub dag_run_id: String,
}

impl RunPath {
    pub fn name(&self) -> RunName {
        RunName { dag_id: self.dag_id.clone(), run_id: self.dag_run_id.clone() }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct TaskPath {
    pub dag_id: String,
    pub dag_run_id: String,
    pub task_id: String,
}

impl TaskPath {
    pub fn name(&self, map_index: Option<i32>) -> InstanceName {
        let run = RunName { dag_id: self.dag_id.clone(), run_id: self.dag_run_id.clone() };
        InstanceName { run, task_id: self.task_id.clone(), map_index: map_index.unwrap_or(UNMAPPED) }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct IndexPath {
    pub map_index: i32,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct TryPath {
    /// Tries count from 1.
    pub task_try_number: i32,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct IndexQuery {
    /// Which instance of a mapped task.
    pub map_index: Option<i32>,
}

/// An id in a path, unless it is `~`, which stands for all.
pub(super) fn unless_wildcard(id: &str) -> Option<String> {
    (id != "~").then(|| id.to_owned())
}

pub(super) fn dags_in_path(dag_id: &str) -> DagScope {
    DagScope::named(unless_wildcard(dag_id).as_slice())
}

/// An empty list filters nothing.
pub(super) fn unless_empty<T>(values: impl Into<Option<Vec<T>>>) -> Option<Vec<T>> {
    values.into().filter(|values| !values.is_empty())
}

pub(super) fn between(from: Option<Moment>, to: Option<Moment>) -> Bounds<Timestamp> {
    Bounds { from: from.map(Into::into), to: to.map(Into::into) }
}

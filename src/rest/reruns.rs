//! Clearing runs and task instances, and setting the states of task instances.

use actix_web::{patch, post, web::Path};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Api, Json, Moment, Routes,
    paths::{IndexPath, RunPath, TaskPath, between},
    runs::DagRun,
};
use crate::{
    auth::Caller,
    model::state::TaskState,
    rules::{
        board::{Clear, ClearFilter},
        reach::Reach,
    },
    service::{
        Error, Result,
        instances::InstanceName,
        reruns::{Clearing, Reference, Runs, Selection},
    },
};

pub(super) fn routes(routes: &mut Routes) {
    routes.service(clear_dag_run).service(post_clear_task_instances).service(post_set_task_instances_state);
    routes.service(patch_task_instance).service(patch_mapped_task_instance);
}

fn yes() -> bool {
    true
}

#[derive(Serialize, ToSchema)]
struct TaskInstanceReference {
    dag_id: String,
    dag_run_id: String,
    /// The logical date of the run.
    execution_date: Moment,
    task_id: String,
    map_index: i32,
}

impl From<Reference> for TaskInstanceReference {
    fn from(Reference { key, run, .. }: Reference) -> Self {
        Self {
            dag_id: run.dag_id.0.to_string(),
            dag_run_id: run.run_id.0.to_string(),
            execution_date: run.logical_date.into(),
            task_id: key.task_id.to_string(),
            map_index: key.map_index,
        }
    }
}

#[derive(Serialize, ToSchema)]
struct TaskInstanceReferenceCollection {
    task_instances: Vec<TaskInstanceReference>,
}

impl From<Vec<Reference>> for TaskInstanceReferenceCollection {
    fn from(references: Vec<Reference>) -> Self {
        Self { task_instances: references.into_iter().map(Into::into).collect() }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ClearDagRun {
    /// Only list what would be cleared. True by default.
    #[serde(default = "yes")]
    dry_run: bool,
    /// Run it on the DAG version that it has, instead of the latest.
    #[serde(default)]
    keep_version: bool,
}

/// The task instances of a dry run, or else the run.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum ClearedDagRun {
    Preview(TaskInstanceReferenceCollection),
    Done(Box<DagRun>),
}

/// Start a run over: stop and clear all its tasks, and queue it again.
#[utoipa::path(tag = "DAGRun", params(RunPath), responses((status = 200, body = ClearedDagRun)))]
#[post("/dags/{dag_id}/dagRuns/{dag_run_id}/clear")]
async fn clear_dag_run(
    api: Api,
    caller: Caller,
    path: Path<RunPath>,
    Json(body): Json<ClearDagRun>,
) -> Result<Json<ClearedDagRun>> {
    Ok(Json(match body.dry_run {
        true => ClearedDagRun::Preview(api.preview_clear_run(&caller, path.name(), body.keep_version).await?.into()),
        false => ClearedDagRun::Done(Box::new(api.clear_run(&caller, path.name(), body.keep_version).await?.into())),
    }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ClearTaskInstances {
    /// Only list what would be cleared. True by default.
    #[serde(default = "yes")]
    dry_run: bool,
    /// One run. It goes with neither `start_date` nor `end_date`.
    dag_run_id: Option<String>,
    /// The first logical date.
    start_date: Option<Moment>,
    /// The last logical date.
    end_date: Option<Moment>,
    /// All tasks by default. The setups that they rely on are cleared with them, and their teardowns.
    #[schema(min_items = 1)]
    task_ids: Option<Vec<String>>,
    /// Only those that are `failed` or `upstream_failed`. True by default.
    #[serde(default = "yes")]
    only_failed: bool,
    /// Needs `only_failed` to be false.
    #[serde(default)]
    only_running: bool,
    #[serde(default)]
    include_upstream: bool,
    #[serde(default)]
    include_downstream: bool,
    #[serde(default)]
    include_past: bool,
    #[serde(default)]
    include_future: bool,
    /// Let each ExternalTaskMarker that is cleared carry the clear on to its DAG.
    #[serde(default)]
    include_subdags: bool,
    /// Has no effect, since no DAG has a parent.
    #[serde(default, rename = "include_parentdag")]
    _include_parentdag: bool,
    /// Queue a finished run again, without which its cleared tasks do not run.
    #[serde(default)]
    reset_dag_runs: bool,
    /// Keep each run on the DAG version that it has, instead of moving it to the latest.
    #[serde(default)]
    keep_version: bool,
}

impl ClearTaskInstances {
    fn into_parts(self, dag_id: String) -> Result<(Selection, Clearing)> {
        let runs = match (self.dag_run_id, self.start_date, self.end_date) {
            (None, from, to) => Runs::Between(between(from, to)),
            (Some(run_id), None, None) => Runs::Id(run_id),
            _ => return Err(Error::invalid("`dag_run_id` goes with neither `start_date` nor `end_date`")),
        };
        let filter = match (self.only_failed, self.only_running) {
            (true, true) => {
                return Err(Error::invalid("`only_running` needs `only_failed`, true by default, to be false"));
            }
            (true, false) => ClearFilter::OnlyFailed,
            (false, true) => ClearFilter::OnlyRunning,
            (false, false) => ClearFilter::Any,
        };
        if self.task_ids.as_ref().is_some_and(Vec::is_empty) {
            return Err(Error::invalid("`task_ids` is empty; leave it out to mean every task"));
        }
        let task_ids = self.task_ids.map(|task_ids| task_ids.into_iter().map(Into::into).collect());
        let reach = Reach { upstream: self.include_upstream, downstream: self.include_downstream };
        let how =
            Clear { filter, keep_run_state: !self.reset_dag_runs, keep_version: self.keep_version, backfill: None };
        Ok((
            Selection { dag_id, runs, past: self.include_past, future: self.include_future, task_ids, reach },
            Clearing { how, follow_markers: self.include_subdags, dry_run: self.dry_run },
        ))
    }
}

/// Clear task instances, so that they run again. Their earlier tries and logs are kept.
#[utoipa::path(tag = "DAG", responses((status = 200, body = TaskInstanceReferenceCollection)))]
#[post("/dags/{dag_id}/clearTaskInstances")]
async fn post_clear_task_instances(
    api: Api,
    caller: Caller,
    dag_id: Path<String>,
    Json(body): Json<ClearTaskInstances>,
) -> Result<Json<TaskInstanceReferenceCollection>> {
    let (selection, clearing) = body.into_parts(dag_id.into_inner())?;
    Ok(Json(api.clear_instances(&caller, selection, clearing).await?.into()))
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum UpdateTaskState {
    Success,
    Failed,
    Skipped,
}

impl From<UpdateTaskState> for TaskState {
    fn from(state: UpdateTaskState) -> Self {
        match state {
            UpdateTaskState::Success => Self::Success,
            UpdateTaskState::Failed => Self::Failed,
            UpdateTaskState::Skipped => Self::Skipped,
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct UpdateTaskInstancesState {
    /// Only list what would change. True by default.
    #[serde(default = "yes")]
    dry_run: bool,
    task_id: String,
    /// Give this or `execution_date`.
    dag_run_id: Option<String>,
    /// The logical date of the run.
    execution_date: Option<Moment>,
    new_state: UpdateTaskState,
    #[serde(default)]
    include_upstream: bool,
    #[serde(default)]
    include_downstream: bool,
    #[serde(default)]
    include_past: bool,
    #[serde(default)]
    include_future: bool,
}

/// Set the state of a task's instances, and of their relatives. The failed tasks below them are cleared.
#[utoipa::path(tag = "DAG", responses((status = 200, body = TaskInstanceReferenceCollection)))]
#[post("/dags/{dag_id}/updateTaskInstancesState")]
async fn post_set_task_instances_state(
    api: Api,
    caller: Caller,
    dag_id: Path<String>,
    Json(body): Json<UpdateTaskInstancesState>,
) -> Result<Json<TaskInstanceReferenceCollection>> {
    let selection = Selection {
        dag_id: dag_id.into_inner(),
        runs: match (body.dag_run_id, body.execution_date) {
            (Some(run_id), None) => Runs::Id(run_id),
            (None, date @ Some(_)) => Runs::Between(between(date, date)),
            _ => return Err(Error::invalid("give exactly one of `dag_run_id` and `execution_date`")),
        },
        past: body.include_past,
        future: body.include_future,
        task_ids: Some(vec![body.task_id.into()]),
        reach: Reach { upstream: body.include_upstream, downstream: body.include_downstream },
    };
    Ok(Json(api.mark_instances(&caller, selection, body.new_state.into(), body.dry_run).await?.into()))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct UpdateTaskInstance {
    /// Only check that the instance exists. True by default.
    #[serde(default = "yes")]
    dry_run: bool,
    new_state: UpdateTaskState,
}

async fn mark(
    api: &Api,
    caller: &Caller,
    name: InstanceName,
    body: UpdateTaskInstance,
) -> Result<Json<TaskInstanceReference>> {
    Ok(Json(api.mark_instance(caller, name, body.new_state.into(), body.dry_run).await?.into()))
}

/// Set the state of a task instance, stopping it if it runs. The failed tasks below it are cleared.
#[utoipa::path(tag = "TaskInstance", params(TaskPath), responses((status = 200, body = TaskInstanceReference)))]
#[patch("/dags/{dag_id}/dagRuns/{dag_run_id}/taskInstances/{task_id}")]
async fn patch_task_instance(
    api: Api,
    caller: Caller,
    path: Path<TaskPath>,
    Json(body): Json<UpdateTaskInstance>,
) -> Result<Json<TaskInstanceReference>> {
    mark(&api, &caller, path.name(None), body).await
}

/// Set the state of one instance of a mapped task, stopping it if it runs. The failed tasks below it are cleared.
#[utoipa::path(
    tag = "TaskInstance",
    params(TaskPath, IndexPath),
    responses((status = 200, body = TaskInstanceReference))
)]
#[patch(r"/dags/{dag_id}/dagRuns/{dag_run_id}/taskInstances/{task_id}/{map_index:-?\d+}")]
async fn patch_mapped_task_instance(
    api: Api,
    caller: Caller,
    path: Path<TaskPath>,
    index: Path<IndexPath>,
    Json(body): Json<UpdateTaskInstance>,
) -> Result<Json<TaskInstanceReference>> {
    mark(&api, &caller, path.name(Some(index.map_index)), body).await
}

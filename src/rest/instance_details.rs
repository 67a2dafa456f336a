//! One task instance: its tries, what holds it back, where it leads, and its note.
//!
//! Airflow's API has most of these operations twice, for a task that is mapped and for one that is not.

use std::collections::BTreeMap;

use actix_web::{get, patch, web::Path};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    Api, Json, Paging, Query, Routes,
    instances::{TaskInstance, TaskTry},
    paths::{IndexPath, IndexQuery, TaskPath, TryPath},
    runs::SetNote,
};
use crate::{
    auth::Caller,
    rules::board::{Reason, Waiting},
    service::{
        Result,
        instances::{InstanceName, Link},
    },
};

pub(super) fn routes(routes: &mut Routes) {
    routes.service(get_task_instance).service(get_mapped_task_instance).service(get_extra_links);
    routes.service(get_task_instance_tries).service(get_mapped_task_instance_tries);
    routes.service(get_task_instance_try_details).service(get_mapped_task_instance_try_details);
    routes.service(get_task_instance_dependencies).service(get_mapped_task_instance_dependencies);
    routes.service(set_task_instance_note).service(set_mapped_task_instance_note);
}

/// Get a task instance.
#[utoipa::path(tag = "TaskInstance", params(TaskPath), responses((status = 200, body = TaskInstance)))]
#[get("/dags/{dag_id}/dagRuns/{dag_run_id}/taskInstances/{task_id}")]
async fn get_task_instance(api: Api, caller: Caller, path: Path<TaskPath>) -> Result<Json<TaskInstance>> {
    Ok(Json(api.instance(&caller, path.name(None)).await?.into()))
}

/// Get one instance of a mapped task.
#[utoipa::path(tag = "TaskInstance", params(TaskPath, IndexPath), responses((status = 200, body = TaskInstance)))]
#[get(r"/dags/{dag_id}/dagRuns/{dag_run_id}/taskInstances/{task_id}/{map_index:-?\d+}")]
async fn get_mapped_task_instance(
    api: Api,
    caller: Caller,
    path: Path<TaskPath>,
    index: Path<IndexPath>,
) -> Result<Json<TaskInstance>> {
    Ok(Json(api.instance(&caller, path.name(Some(index.map_index))).await?.into()))
}

#[derive(Serialize, ToSchema)]
struct TaskTryCollection {
    task_instances: Vec<TaskTry>,
    total_entries: i64,
}

async fn tries(api: &Api, caller: &Caller, name: InstanceName, paging: &Paging) -> Result<Json<TaskTryCollection>> {
    let page = paging.page(&[("try_number", ())])?;
    let listed = page.of(api.list_tries(caller, name).await?).map(|one| TaskTry::from(&one));
    Ok(Json(TaskTryCollection { task_instances: listed.items, total_entries: listed.total }))
}

/// List the tries of a task instance, oldest first.
#[utoipa::path(tag = "TaskInstance", params(TaskPath, Paging), responses((status = 200, body = TaskTryCollection)))]
#[get("/dags/{dag_id}/dagRuns/{dag_run_id}/taskInstances/{task_id}/tries")]
async fn get_task_instance_tries(
    api: Api,
    caller: Caller,
    path: Path<TaskPath>,
    Query(paging): Query<Paging>,
) -> Result<Json<TaskTryCollection>> {
    tries(&api, &caller, path.name(None), &paging).await
}

/// List the tries of one instance of a mapped task, oldest first.
#[utoipa::path(
    tag = "TaskInstance",
    params(TaskPath, IndexPath, Paging),
    responses((status = 200, body = TaskTryCollection))
)]
#[get(r"/dags/{dag_id}/dagRuns/{dag_run_id}/taskInstances/{task_id}/{map_index:-?\d+}/tries")]
async fn get_mapped_task_instance_tries(
    api: Api,
    caller: Caller,
    path: Path<TaskPath>,
    index: Path<IndexPath>,
    Query(paging): Query<Paging>,
) -> Result<Json<TaskTryCollection>> {
    tries(&api, &caller, path.name(Some(index.map_index)), &paging).await
}

/// Get one try of a task instance.
#[utoipa::path(tag = "TaskInstance", params(TaskPath, TryPath), responses((status = 200, body = TaskTry)))]
#[get("/dags/{dag_id}/dagRuns/{dag_run_id}/taskInstances/{task_id}/tries/{task_try_number}")]
async fn get_task_instance_try_details(
    api: Api,
    caller: Caller,
    path: Path<TaskPath>,
    which: Path<TryPath>,
) -> Result<Json<TaskTry>> {
    Ok(Json(TaskTry::from(&api.one_try(&caller, path.name(None), which.task_try_number).await?)))
}

/// Get one try of one instance of a mapped task.
#[utoipa::path(tag = "TaskInstance", params(TaskPath, IndexPath, TryPath), responses((status = 200, body = TaskTry)))]
#[get(r"/dags/{dag_id}/dagRuns/{dag_run_id}/taskInstances/{task_id}/{map_index:-?\d+}/tries/{task_try_number}")]
async fn get_mapped_task_instance_try_details(
    api: Api,
    caller: Caller,
    path: Path<TaskPath>,
    index: Path<IndexPath>,
    which: Path<TryPath>,
) -> Result<Json<TaskTry>> {
    Ok(Json(TaskTry::from(&api.one_try(&caller, path.name(Some(index.map_index)), which.task_try_number).await?)))
}

#[derive(Serialize, ToSchema)]
struct TaskDependencyCollection {
    /// Empty unless it waits.
    dependencies: Vec<TaskDependency>,
}

#[derive(Serialize, ToSchema)]
struct TaskDependency {
    name: Reason,
    /// In words that say what to do.
    reason: String,
}

impl From<Option<Waiting>> for TaskDependencyCollection {
    fn from(waiting: Option<Waiting>) -> Self {
        Self { dependencies: Vec::from_iter(waiting.map(|it| TaskDependency { name: it.reason, reason: it.detail })) }
    }
}

/// Say what holds a task instance back.
#[utoipa::path(tag = "TaskInstance", params(TaskPath), responses((status = 200, body = TaskDependencyCollection)))]
#[get("/dags/{dag_id}/dagRuns/{dag_run_id}/taskInstances/{task_id}/dependencies")]
async fn get_task_instance_dependencies(
    api: Api,
    caller: Caller,
    path: Path<TaskPath>,
) -> Result<Json<TaskDependencyCollection>> {
    Ok(Json(api.why_instance(&caller, path.name(None)).await?.into()))
}

/// Say what holds one instance of a mapped task back.
#[utoipa::path(
    tag = "TaskInstance",
    params(TaskPath, IndexPath),
    responses((status = 200, body = TaskDependencyCollection))
)]
#[get(r"/dags/{dag_id}/dagRuns/{dag_run_id}/taskInstances/{task_id}/{map_index:-?\d+}/dependencies")]
async fn get_mapped_task_instance_dependencies(
    api: Api,
    caller: Caller,
    path: Path<TaskPath>,
    index: Path<IndexPath>,
) -> Result<Json<TaskDependencyCollection>> {
    Ok(Json(api.why_instance(&caller, path.name(Some(index.map_index))).await?.into()))
}

/// Set the note on a task instance.
#[utoipa::path(tag = "TaskInstance", params(TaskPath), responses((status = 200, body = TaskInstance)))]
#[patch("/dags/{dag_id}/dagRuns/{dag_run_id}/taskInstances/{task_id}/setNote")]
async fn set_task_instance_note(
    api: Api,
    caller: Caller,
    path: Path<TaskPath>,
    Json(body): Json<SetNote>,
) -> Result<Json<TaskInstance>> {
    Ok(Json(api.set_instance_note(&caller, path.name(None), body.note).await?.into()))
}

/// Set the note on one instance of a mapped task.
#[utoipa::path(tag = "TaskInstance", params(TaskPath, IndexPath), responses((status = 200, body = TaskInstance)))]
#[patch(r"/dags/{dag_id}/dagRuns/{dag_run_id}/taskInstances/{task_id}/{map_index:-?\d+}/setNote")]
async fn set_mapped_task_instance_note(
    api: Api,
    caller: Caller,
    path: Path<TaskPath>,
    index: Path<IndexPath>,
    Json(body): Json<SetNote>,
) -> Result<Json<TaskInstance>> {
    Ok(Json(api.set_instance_note(&caller, path.name(Some(index.map_index)), body.note).await?.into()))
}

/// Paths in this API, by name.
#[derive(Serialize, ToSchema)]
struct ExtraLinks(BTreeMap<String, String>);

/// Get the path of the run that a task triggered (`Triggered DAG`), or of the DAG that it awaits (`External DAG`).
#[utoipa::path(tag = "TaskInstance", params(TaskPath, IndexQuery), responses((status = 200, body = ExtraLinks)))]
#[get("/dags/{dag_id}/dagRuns/{dag_run_id}/taskInstances/{task_id}/links")]
async fn get_extra_links(
    api: Api,
    caller: Caller,
    path: Path<TaskPath>,
    Query(index): Query<IndexQuery>,
) -> Result<Json<ExtraLinks>> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');
    let of_dag = |dag_id: &str| format!("/api/v1/dags/{}", utf8_percent_encode(dag_id, RESERVED));
    let link = api.instance_link(&caller, path.name(index.map_index)).await?.map(|link| match link {
        Link::External { dag_id } => ("External DAG".into(), of_dag(&dag_id)),
        Link::Triggered { dag_id, run_id } => {
            let run = run_id.map(|run_id| format!("/dagRuns/{}", utf8_percent_encode(&run_id, RESERVED)));
            ("Triggered DAG".into(), of_dag(&dag_id) + &run.unwrap_or_default())
        }
    });
    Ok(Json(ExtraLinks(link.into_iter().collect())))
}

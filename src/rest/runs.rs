//! Reading runs, and changing or deleting one.

use std::sync::Arc;

use actix_web::{HttpResponse, delete, get, patch, post, web::Path};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    Api, Cursor, Fields, Json, LocalMoment, Moment, Paging, Query, Routes, Selected,
    paths::{RunPath, between, dags_in_path, unless_empty},
};
use crate::{
    auth::Caller,
    model::{
        Object,
        ids::BackfillId,
        listing::DagScope,
        state::{RunState, RunType},
    },
    rules::board::{Reason, Waiting},
    service::{
        Result,
        runs::{NotedRun, RunFilter, RunOrder},
    },
};

pub(super) fn routes(routes: &mut Routes) {
    routes.service(get_dag_runs).service(get_dag_run).service(get_dag_runs_batch).service(delete_dag_run);
    routes.service(update_dag_run_state).service(set_dag_run_note).service(cancel_dag_run).service(get_dag_run_why);
}

const ORDERS: [(&str, RunOrder); 11] = [
    ("id", RunOrder::Creation),
    ("execution_date", RunOrder::LogicalDate),
    ("logical_date", RunOrder::LogicalDate),
    ("dag_id", RunOrder::DagId),
    ("dag_run_id", RunOrder::RunId),
    ("state", RunOrder::State),
    ("start_date", RunOrder::StartedAt),
    ("end_date", RunOrder::EndedAt),
    ("updated_at", RunOrder::UpdatedAt),
    ("external_trigger", RunOrder::IsManual),
    ("conf", RunOrder::Conf),
];

#[derive(Serialize, ToSchema)]
pub(super) struct DagRun {
    dag_id: String,
    dag_run_id: String,
    state: RunState,
    /// Why it failed.
    cause: Option<String>,
    run_type: RunType,
    /// Whether a caller or a task asked for it.
    external_trigger: bool,
    #[schema(value_type = Moment)]
    pub logical_date: LocalMoment,
    /// The former name of `logical_date`.
    #[schema(value_type = Moment)]
    pub execution_date: LocalMoment,
    #[schema(value_type = Moment)]
    pub data_interval_start: LocalMoment,
    #[schema(value_type = Moment)]
    pub data_interval_end: LocalMoment,
    /// When it was made, or last cleared.
    queued_at: Moment,
    start_date: Option<Moment>,
    end_date: Option<Moment>,
    /// When it last started or ended.
    last_scheduling_decision: Option<Moment>,
    #[schema(value_type = Object)]
    conf: Arc<Object>,
    note: Option<String>,
    backfill_id: Option<i64>,
    /// In the reply to a wait that ended early: why the run cannot go on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<Obstacle>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Obstacle {
    pub reason: Reason,
    /// In words that say what to do.
    pub detail: String,
}

impl From<NotedRun> for DagRun {
    fn from(NotedRun { run, note }: NotedRun) -> Self {
        Self {
            dag_id: run.dag_id.as_ref().into(),
            dag_run_id: run.run_id.as_ref().into(),
            state: run.state,
            cause: run.cause,
            run_type: run.run_type,
            external_trigger: run.run_type == RunType::Manual,
            logical_date: run.logical_date.into(),
            execution_date: run.logical_date.into(),
            data_interval_start: run.interval.start.into(),
            data_interval_end: run.interval.end.into(),
            queued_at: run.queued_at.into(),
            start_date: run.started_at.map(Moment),
            end_date: run.ended_at.map(Moment),
            last_scheduling_decision: run.ended_at.or(run.started_at).map(Moment),
            conf: run.conf,
            note,
            backfill_id: run.backfill.map(|id| id.0),
            waiting: None,
        }
    }
}

#[derive(Serialize, ToSchema)]
struct DagRunCollection {
    #[schema(value_type = Vec<DagRun>)]
    dag_runs: Vec<Selected<DagRun>>,
    /// Exact up to 10,000, and an estimate beyond.
    total_entries: i64,
    /// Given after a full page in the order of `id` or `logical_date`.
    next_cursor: Option<String>,
}

/// Each range includes its ends.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct RunQuery {
    #[serde(default)]
    #[param(required = false, inline)]
    state: Vec<RunState>,
    execution_date_gte: Option<Moment>,
    execution_date_lte: Option<Moment>,
    start_date_gte: Option<Moment>,
    start_date_lte: Option<Moment>,
    end_date_gte: Option<Moment>,
    end_date_lte: Option<Moment>,
    updated_at_gte: Option<Moment>,
    updated_at_lte: Option<Moment>,
    /// Only the runs of this backfill.
    backfill_id: Option<i64>,
}

/// Each range includes its ends.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ListDagRunsForm {
    dag_ids: Option<Vec<String>>,
    states: Option<Vec<RunState>>,
    execution_date_gte: Option<Moment>,
    execution_date_lte: Option<Moment>,
    start_date_gte: Option<Moment>,
    start_date_lte: Option<Moment>,
    end_date_gte: Option<Moment>,
    end_date_lte: Option<Moment>,
    updated_at_gte: Option<Moment>,
    updated_at_lte: Option<Moment>,
    order_by: Option<String>,
    #[schema(minimum = 0)]
    page_limit: Option<i64>,
    #[schema(minimum = 0)]
    page_offset: Option<i64>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

async fn list(
    api: &Api,
    caller: &Caller,
    filter: RunFilter,
    (paging, cursor, fields): (Paging, Cursor, Fields),
) -> Result<Json<DagRunCollection>> {
    let page = paging.page(&ORDERS)?;
    let listed = api.list_runs(caller, filter, page, cursor.position()?).await?;
    let next_cursor = listed.next_cursor(&page, NotedRun::position).filter(|_| page.order.can_resume());
    let dag_runs = listed.items.into_iter().map(|run| fields.select(run.into())).collect::<Result<_>>()?;
    Ok(Json(DagRunCollection { dag_runs, total_entries: listed.total, next_cursor }))
}

/// List the runs of a DAG, or with `~` of all, in the order that they were made.
#[utoipa::path(
    tag = "DAGRun",
    params(RunQuery, Paging, Cursor, Fields),
    responses((status = 200, body = DagRunCollection))
)]
#[get("/dags/{dag_id}/dagRuns")]
async fn get_dag_runs(
    api: Api,
    caller: Caller,
    dag_id: Path<String>,
    Query(query): Query<RunQuery>,
    Query(paging): Query<Paging>,
    Query(cursor): Query<Cursor>,
    Query(fields): Query<Fields>,
) -> Result<Json<DagRunCollection>> {
    let filter = RunFilter {
        dags: dags_in_path(&dag_id),
        states: unless_empty(query.state),
        backfill: query.backfill_id.map(BackfillId),
        logical_date: between(query.execution_date_gte, query.execution_date_lte),
        started_at: between(query.start_date_gte, query.start_date_lte),
        ended_at: between(query.end_date_gte, query.end_date_lte),
        updated_at: between(query.updated_at_gte, query.updated_at_lte),
    };
    list(&api, &caller, filter, (paging, cursor, fields)).await
}

/// List the runs of several DAGs, with the filters in the body.
#[utoipa::path(tag = "DAGRun", responses((status = 200, body = DagRunCollection)))]
#[post("/dags/~/dagRuns/list")]
async fn get_dag_runs_batch(
    api: Api,
    caller: Caller,
    Json(form): Json<ListDagRunsForm>,
) -> Result<Json<DagRunCollection>> {
    let filter = RunFilter {
        dags: DagScope::named(&form.dag_ids.unwrap_or_default()),
        states: unless_empty(form.states),
        backfill: None,
        logical_date: between(form.execution_date_gte, form.execution_date_lte),
        started_at: between(form.start_date_gte, form.start_date_lte),
        ended_at: between(form.end_date_gte, form.end_date_lte),
        updated_at: between(form.updated_at_gte, form.updated_at_lte),
    };
    let paging = Paging { limit: form.page_limit, offset: form.page_offset, order_by: form.order_by };
    list(&api, &caller, filter, (paging, Cursor { cursor: form.cursor }, Fields { fields: Vec::new() })).await
}

/// Get a run.
#[utoipa::path(tag = "DAGRun", params(RunPath, Fields), responses((status = 200, body = DagRun)))]
#[get("/dags/{dag_id}/dagRuns/{dag_run_id}")]
async fn get_dag_run(
    api: Api,
    caller: Caller,
    path: Path<RunPath>,
    Query(fields): Query<Fields>,
) -> Result<Json<Selected<DagRun>>> {
    Ok(Json(fields.select(api.run(&caller, path.name()).await?.into())?))
}

/// Delete a run with its task instances, XComs and logs, and stop its tasks.
#[utoipa::path(tag = "DAGRun", params(RunPath), responses((status = 204)))]
#[delete("/dags/{dag_id}/dagRuns/{dag_run_id}")]
async fn delete_dag_run(api: Api, caller: Caller, path: Path<RunPath>) -> Result<HttpResponse> {
    api.delete_run(&caller, path.name()).await?;
    Ok(HttpResponse::NoContent().finish())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct UpdateDagRunState {
    /// `queued`, `success` or `failed`.
    state: RunState,
}

/// Set a run's state. Success makes all its tasks succeed; failure stops those that run and skips those that wait.
#[utoipa::path(tag = "DAGRun", params(RunPath), responses((status = 200, body = DagRun)))]
#[patch("/dags/{dag_id}/dagRuns/{dag_run_id}")]
async fn update_dag_run_state(
    api: Api,
    caller: Caller,
    path: Path<RunPath>,
    Json(body): Json<UpdateDagRunState>,
) -> Result<Json<DagRun>> {
    Ok(Json(api.mark_run(&caller, path.name(), body.state).await?.into()))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SetNote {
    /// Empty text or null removes the note.
    #[serde(deserialize_with = "Option::deserialize")]
    #[schema(required)]
    pub note: Option<String>,
}

/// Set the note on a run.
#[utoipa::path(tag = "DAGRun", params(RunPath), responses((status = 200, body = DagRun)))]
#[patch("/dags/{dag_id}/dagRuns/{dag_run_id}/setNote")]
async fn set_dag_run_note(
    api: Api,
    caller: Caller,
    path: Path<RunPath>,
    Json(body): Json<SetNote>,
) -> Result<Json<DagRun>> {
    Ok(Json(api.set_run_note(&caller, path.name(), body.note).await?.into()))
}

/// Fail a run and stop its tasks. With teardowns to do, it fails once they are done. One that has ended stays as it is.
#[utoipa::path(tag = "DAGRun", params(RunPath), responses((status = 200, body = DagRun)))]
#[post("/dags/{dag_id}/dagRuns/{dag_run_id}/cancel")]
async fn cancel_dag_run(api: Api, caller: Caller, path: Path<RunPath>) -> Result<Json<DagRun>> {
    Ok(Json(api.cancel_run(&caller, path.name()).await?.into()))
}

#[derive(Serialize, ToSchema)]
struct WaitingTaskCollection {
    tasks: Vec<WaitingTask>,
}

#[derive(Serialize, ToSchema)]
struct WaitingTask {
    task_id: String,
    map_index: i32,
    reason: Reason,
    /// In words that say what to do.
    detail: String,
}

/// Say why each waiting task of a run waits.
#[utoipa::path(tag = "DAGRun", params(RunPath), responses((status = 200, body = WaitingTaskCollection)))]
#[get("/dags/{dag_id}/dagRuns/{dag_run_id}/why")]
async fn get_dag_run_why(api: Api, caller: Caller, path: Path<RunPath>) -> Result<Json<WaitingTaskCollection>> {
    let task = |Waiting { task_id, map_index, reason, detail }| WaitingTask {
        task_id: task_id.to_string(),
        map_index,
        reason,
        detail,
    };
    Ok(Json(WaitingTaskCollection { tasks: api.why(&caller, path.name()).await?.into_iter().map(task).collect() }))
}

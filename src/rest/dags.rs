//! DAGs.

use actix_web::{HttpResponse, delete, get, patch, web::Path};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::{
    Api, Fields, Json, LocalMoment, Moment, Paging, Patch, Query, Routes, Selected, UpdateMask,
    paths::{unless_empty, unless_wildcard},
    python_shapes::{self, ParamEntry, ScheduleInterval, TimeDelta},
};
use crate::{
    auth::{Caller, DagPart},
    model::{dag::file_token, dataset::Condition, listing::DagScope, state::RunState, time::Timestamp},
    rules::timetable::ScheduledRun,
    service::{
        Error, Result,
        dags::{self, DagFilter, Switched},
    },
};

pub(super) fn routes(routes: &mut Routes) {
    routes.service(get_dags).service(patch_dags).service(get_dag).service(patch_dag).service(delete_dag);
    routes.service(get_dag_details).service(get_next_runs).service(get_dag_stats);
}

/// A DAG in its current version. The fields that mean something only in Airflow are constant.
#[derive(Serialize, ToSchema)]
struct Dag {
    dag_id: String,
    dag_display_name: String,
    description: Option<String>,
    /// Counts the DAG's deployed changes, from 1.
    dag_version: i32,
    is_paused: bool,
    /// False once its file is gone.
    is_active: bool,
    owners: Vec<String>,
    tags: Vec<Tag>,
    /// Empty for a document that was deployed by itself.
    fileloc: String,
    file_token: String,
    /// Whether its file has been broken since this version.
    has_import_errors: bool,
    last_parsed_time: Moment,
    schedule_interval: Option<ScheduleInterval>,
    /// The schedule in words.
    timetable_description: String,
    /// The logical date of the next scheduled run.
    next_dagrun: Option<Moment>,
    next_dagrun_data_interval_start: Option<Moment>,
    next_dagrun_data_interval_end: Option<Moment>,
    /// When that run is due.
    next_dagrun_create_after: Option<Moment>,
    max_active_runs: u32,
    max_active_tasks: u32,
    max_consecutive_failed_dag_runs: u32,
    has_task_concurrency_limits: bool,
    /// In the reply to a PATCH: how many overdue runs the schedule makes now that it is unpaused, up to 1000.
    #[serde(skip_serializing_if = "Option::is_none")]
    runs_to_follow: Option<usize>,
    default_view: &'static str,
    is_subdag: bool,
    root_dag_id: Option<String>,
    last_expired: Option<Moment>,
    last_pickled: Option<Moment>,
    pickle_id: Option<String>,
    scheduler_lock: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct Tag {
    name: String,
}

impl From<&dags::Dag> for Dag {
    fn from(dag: &dags::Dag) -> Self {
        let (entry, version, spec) = (&dag.entry, &dag.plan.version, dag.plan.spec());
        let next = dag.upcoming().next();
        let is_limited =
            spec.tasks.iter().any(|task| task.max_active_tis_per_dag.or(task.max_active_tis_per_dagrun).is_some());
        let by_clock = Some(dag.plan.timetable.description()).filter(|_| dag.plan.timetable.summary().is_some());
        Self {
            dag_id: spec.dag_id.to_string(),
            dag_display_name: spec.display_name.clone().unwrap_or_else(|| spec.dag_id.to_string()),
            description: spec.description.clone(),
            dag_version: version.number,
            is_paused: entry.is_paused,
            is_active: entry.is_active,
            owners: spec.owners().into_iter().map(Into::into).collect(),
            tags: spec.tags.iter().map(|name| Tag { name: name.clone() }).collect(),
            fileloc: version.code.as_ref().map(|code| code.location()).unwrap_or_default(),
            file_token: file_token(&spec.dag_id),
            has_import_errors: entry.has_import_errors,
            last_parsed_time: entry.last_parsed_at.into(),
            schedule_interval: ScheduleInterval::of(&dag.plan),
            timetable_description: match (by_clock, &spec.datasets) {
                (_, None) => dag.plan.timetable.description(),
                (None, Some(_)) => "When its datasets are updated".into(),
                (Some(by_clock), Some(_)) => format!("{by_clock}, and when its datasets are updated"),
            },
            next_dagrun: next.map(|run| run.logical_date.into()),
            next_dagrun_data_interval_start: next.map(|run| run.interval.start.into()),
            next_dagrun_data_interval_end: next.map(|run| run.interval.end.into()),
            next_dagrun_create_after: next.map(|run| run.run_after.into()),
            max_active_runs: dag.max_active_runs,
            max_active_tasks: dag.max_active_tasks,
            max_consecutive_failed_dag_runs: spec.max_consecutive_failed_dag_runs,
            has_task_concurrency_limits: is_limited,
            runs_to_follow: None,
            default_view: "grid",
            is_subdag: false,
            root_dag_id: None,
            last_expired: None,
            last_pickled: None,
            pickle_id: None,
            scheduler_lock: None,
        }
    }
}

impl From<Switched> for Dag {
    fn from(Switched { dag, runs_to_follow }: Switched) -> Self {
        Self { runs_to_follow: Some(runs_to_follow), ..Self::from(&dag) }
    }
}

#[derive(Serialize, ToSchema)]
struct DagDetail {
    #[serde(flatten)]
    dag: Dag,
    doc_md: Option<String>,
    timezone: &'static str,
    start_date: Option<Moment>,
    end_date: Option<Moment>,
    catchup: bool,
    /// The dataset updates that start a run: URIs under `all` and `any`.
    #[schema(value_type = Option<Object>)]
    dataset_expression: Option<Value>,
    /// The former name of `max_active_tasks`.
    concurrency: u32,
    dag_run_timeout: Option<TimeDelta>,
    params: IndexMap<String, ParamEntry>,
    is_paused_upon_creation: bool,
    render_template_as_native_obj: bool,
    template_searchpath: Option<Vec<String>>,
    last_parsed: Moment,
    orientation: &'static str,
}

impl From<&dags::Dag> for DagDetail {
    fn from(dag: &dags::Dag) -> Self {
        let spec = dag.plan.spec();
        let expression = |condition: &Condition| match condition {
            Condition::Updated(_) => python_shapes::dataset_expression(&Condition::All(vec![condition.clone()])),
            _ => python_shapes::dataset_expression(condition),
        };
        Self {
            dag: dag.into(),
            doc_md: spec.doc_md.clone(),
            timezone: spec.timing.timezone.name(),
            start_date: spec.timing.start_date.map(Moment),
            end_date: spec.timing.end_date.map(Moment),
            catchup: spec.timing.catchup,
            dataset_expression: spec.datasets.as_ref().map(expression),
            concurrency: dag.max_active_tasks,
            dag_run_timeout: spec.dagrun_timeout.map(Into::into),
            params: python_shapes::params(spec.params.iter()),
            is_paused_upon_creation: spec.is_paused_upon_creation,
            render_template_as_native_obj: spec.render_template_as_native_obj,
            template_searchpath: unless_empty(spec.template_searchpath.clone()),
            last_parsed: dag.entry.last_parsed_at.into(),
            orientation: "LR",
        }
    }
}

#[derive(Serialize, ToSchema)]
struct DagCollection {
    #[schema(value_type = Vec<Dag>)]
    dags: Vec<Selected<Dag>>,
    total_entries: i64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct DagQuery {
    /// Part of the id, in any case. `%` stands for any text, `_` for any character, and `~` alone for every DAG.
    dag_id_pattern: Option<String>,
    /// Only DAGs with at least one of these tags.
    #[serde(default)]
    #[param(required = false)]
    tags: Vec<String>,
    /// Leave out the DAGs whose file is gone. True by default.
    only_active: Option<bool>,
    paused: Option<bool>,
}

impl From<DagQuery> for DagFilter {
    fn from(query: DagQuery) -> Self {
        Self {
            dags: DagScope::All,
            pattern: query.dag_id_pattern.as_deref().and_then(unless_wildcard),
            tags: unless_empty(query.tags),
            paused: query.paused,
            include_inactive: query.only_active == Some(false),
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct DagPatch {
    is_paused: bool,
}

/// List DAGs, by id.
#[utoipa::path(tag = "DAG", params(DagQuery, Paging, Fields), responses((status = 200, body = DagCollection)))]
#[get("/dags")]
async fn get_dags(
    api: Api,
    caller: Caller,
    Query(query): Query<DagQuery>,
    Query(paging): Query<Paging>,
    Query(fields): Query<Fields>,
) -> Result<Json<DagCollection>> {
    let listed = api.list_dags(&caller, query.into(), paging.page(&[("dag_id", ())])?).await?;
    let dags = listed.items.iter().map(|dag| fields.select(dag.into())).collect::<Result<_>>()?;
    Ok(Json(DagCollection { dags, total_entries: listed.total }))
}

/// Pause or unpause one page of the DAGs that match `dag_id_pattern`, which must be given.
#[utoipa::path(
    tag = "DAG",
    params(DagQuery, Paging, UpdateMask),
    request_body = DagPatch,
    responses((status = 200, body = DagCollection))
)]
#[patch("/dags")]
async fn patch_dags(
    api: Api,
    caller: Caller,
    Query(query): Query<DagQuery>,
    Query(paging): Query<Paging>,
    patch: Patch<DagPatch>,
) -> Result<Json<DagCollection>> {
    if query.dag_id_pattern.is_none() {
        return Err(Error::invalid("give a `dag_id_pattern`; `~` stands for every DAG"));
    }
    let listed =
        api.pause_dags(&caller, query.into(), paging.page(&[("dag_id", ())])?, patch.changes.is_paused).await?;
    let listed = listed.map(|switched| Selected::Whole(switched.into()));
    Ok(Json(DagCollection { dags: listed.items, total_entries: listed.total }))
}

/// Get a DAG.
#[utoipa::path(tag = "DAG", params(Fields), responses((status = 200, body = Dag)))]
#[get("/dags/{dag_id}")]
async fn get_dag(
    api: Api,
    caller: Caller,
    dag_id: Path<String>,
    Query(fields): Query<Fields>,
) -> Result<Json<Selected<Dag>>> {
    Ok(Json(fields.select(Dag::from(&api.dag(&caller, DagPart::Dag, dag_id.into_inner()).await?))?))
}

/// Get a DAG with its dates, params and documentation.
#[utoipa::path(tag = "DAG", params(Fields), responses((status = 200, body = DagDetail)))]
#[get("/dags/{dag_id}/details")]
async fn get_dag_details(
    api: Api,
    caller: Caller,
    dag_id: Path<String>,
    Query(fields): Query<Fields>,
) -> Result<Json<Selected<DagDetail>>> {
    Ok(Json(fields.select(DagDetail::from(&api.dag(&caller, DagPart::Dag, dag_id.into_inner()).await?))?))
}

/// Pause or unpause a DAG. A paused DAG starts no run and no task; those that run go on.
#[utoipa::path(tag = "DAG", params(UpdateMask), request_body = DagPatch, responses((status = 200, body = Dag)))]
#[patch("/dags/{dag_id}")]
async fn patch_dag(api: Api, caller: Caller, dag_id: Path<String>, patch: Patch<DagPatch>) -> Result<Json<Dag>> {
    Ok(Json(api.pause_dag(&caller, dag_id.into_inner(), patch.changes.is_paused).await?.into()))
}

/// Delete a DAG with its versions, runs and logs, and stop its tasks. One whose file is still deployed comes back.
#[utoipa::path(tag = "DAG", responses((status = 204)))]
#[delete("/dags/{dag_id}")]
async fn delete_dag(api: Api, caller: Caller, dag_id: Path<String>) -> Result<HttpResponse> {
    api.delete_dag(&caller, dag_id.into_inner()).await?;
    Ok(HttpResponse::NoContent().finish())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct NextRunsQuery {
    /// How many runs to list; 5 by default.
    #[param(minimum = 1, maximum = 1000)]
    count: Option<usize>,
}

#[derive(Serialize, ToSchema)]
struct NextRunCollection {
    next_runs: Vec<NextRun>,
    timezone: &'static str,
    /// While it is, none of these is made.
    is_paused: bool,
}

#[derive(Serialize, ToSchema)]
struct NextRun {
    logical_date: Moment,
    data_interval_start: Moment,
    data_interval_end: Moment,
    /// When it is due.
    run_after: Moment,
    /// In the DAG's time zone.
    #[schema(value_type = Moment)]
    logical_date_local: LocalMoment,
    #[schema(value_type = Moment)]
    run_after_local: LocalMoment,
}

/// List the runs that a DAG's schedule has not made yet, overdue ones first.
#[utoipa::path(tag = "DAG", params(NextRunsQuery), responses((status = 200, body = NextRunCollection)))]
#[get("/dags/{dag_id}/nextRuns")]
async fn get_next_runs(
    api: Api,
    caller: Caller,
    dag_id: Path<String>,
    Query(query): Query<NextRunsQuery>,
) -> Result<Json<NextRunCollection>> {
    let (dag, runs) = api.next_runs(&caller, dag_id.into_inner(), query.count.unwrap_or(5)).await?;
    let zone = dag.plan.spec().timing.timezone;
    let local = |moment: Timestamp| LocalMoment(moment.with_timezone(&zone).fixed_offset());
    let entry = |ScheduledRun { logical_date, interval, run_after }| NextRun {
        logical_date: logical_date.into(),
        data_interval_start: interval.start.into(),
        data_interval_end: interval.end.into(),
        run_after: run_after.into(),
        logical_date_local: local(logical_date),
        run_after_local: local(run_after),
    };
    let next_runs = runs.into_iter().map(entry).collect();
    Ok(Json(NextRunCollection { next_runs, timezone: zone.name(), is_paused: dag.entry.is_paused }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct StatsQuery {
    dag_ids: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct DagStatsCollection {
    dags: Vec<DagStats>,
    total_entries: usize,
}

#[derive(Serialize, ToSchema)]
struct DagStats {
    dag_id: String,
    stats: Vec<StateCount>,
}

#[derive(Serialize, ToSchema)]
struct StateCount {
    state: RunState,
    count: i64,
}

/// Count the runs of some DAGs by state.
#[utoipa::path(tag = "DagStats", params(StatsQuery), responses((status = 200, body = DagStatsCollection)))]
#[get("/dagStats")]
async fn get_dag_stats(api: Api, caller: Caller, Query(query): Query<StatsQuery>) -> Result<Json<DagStatsCollection>> {
    let counts = api.run_counts(&caller, DagScope::named(&query.dag_ids)).await?;
    let dags = counts.iter().map(|(dag_id, counts)| DagStats {
        dag_id: dag_id.to_string(),
        stats: counts.iter().map(|(&state, &count)| StateCount { state, count }).collect(),
    });
    Ok(Json(DagStatsCollection { dags: dags.collect(), total_entries: counts.len() }))
}

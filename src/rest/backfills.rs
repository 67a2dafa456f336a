//! Backfills.

use std::{collections::BTreeMap, sync::Arc};

use actix_web::{get, patch, post, web::Path};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Api, Json, Moment, Paging, Patch, Query, Routes, UpdateMask};
use crate::{
    auth::Caller,
    model::{
        Object,
        backfill::{BackfillSpec, Reprocess},
        ids::BackfillId,
        listing::DagScope,
        state::RunState,
    },
    service::{
        Result,
        backfills::{self, BackfillChanges, Treatment},
    },
};

pub(super) fn routes(routes: &mut Routes) {
    routes.service(get_backfills).service(post_backfill).service(post_backfill_dry_run);
    routes.service(get_backfill).service(patch_backfill).service(cancel_backfill);
}

/// The runs of a DAG for a range of past dates, under a limit of their own.
#[derive(Serialize, ToSchema)]
struct Backfill {
    id: i64,
    dag_id: String,
    from_date: Moment,
    to_date: Moment,
    reprocess_behavior: Reprocess,
    dag_run_conf: Object,
    max_active_runs: i32,
    is_paused: bool,
    /// How many of its runs are in each state.
    #[schema(value_type = BTreeMap<String, i64>)]
    runs: BTreeMap<RunState, i64>,
    created_at: Moment,
    cancelled_at: Option<Moment>,
    /// Set once none of its runs is left to end, however they ended.
    completed_at: Option<Moment>,
}

impl From<backfills::Backfill> for Backfill {
    fn from(backfills::Backfill { entry, runs, completed_at }: backfills::Backfill) -> Self {
        Self {
            id: entry.id.0,
            dag_id: entry.dag_id,
            from_date: entry.from_date.into(),
            to_date: entry.to_date.into(),
            reprocess_behavior: entry.reprocess,
            dag_run_conf: entry.conf.0,
            max_active_runs: entry.max_active_runs,
            is_paused: entry.is_paused,
            runs,
            created_at: entry.created_at.into(),
            cancelled_at: entry.cancelled_at.map(Moment),
            completed_at: completed_at.map(Moment),
        }
    }
}

#[derive(Serialize, ToSchema)]
struct BackfillCollection {
    backfills: Vec<Backfill>,
    total_entries: i64,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewBackfill {
    dag_id: String,
    /// The first logical date. The DAG's own start, end and catchup do not count.
    from_date: Moment,
    /// The last logical date. Runs that are not due yet are left to the schedule.
    to_date: Moment,
    #[serde(default)]
    reprocess_behavior: Reprocess,
    /// The conf of the runs that it makes.
    dag_run_conf: Option<Object>,
    /// How many of its runs go at once, beside the DAG's other runs. By default the DAG's own limit.
    #[schema(minimum = 1)]
    max_active_runs: Option<i32>,
}

impl From<NewBackfill> for BackfillSpec {
    fn from(body: NewBackfill) -> Self {
        Self {
            dag_id: body.dag_id.into(),
            from: body.from_date.0,
            to: body.to_date.0,
            reprocess: body.reprocess_behavior,
            conf: Arc::new(body.dag_run_conf.unwrap_or_default()),
            max_active_runs: body.max_active_runs,
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct BackfillQuery {
    dag_id: Option<String>,
}

/// List backfills, oldest first.
#[utoipa::path(tag = "Backfill", params(BackfillQuery, Paging), responses((status = 200, body = BackfillCollection)))]
#[get("/backfills")]
async fn get_backfills(
    api: Api,
    caller: Caller,
    Query(query): Query<BackfillQuery>,
    Query(paging): Query<Paging>,
) -> Result<Json<BackfillCollection>> {
    let dags = query.dag_id.as_deref().map(DagScope::one).unwrap_or_default();
    let listed = api.list_backfills(&caller, dags, paging.page(&[("id", ())])?).await?.map(Backfill::from);
    Ok(Json(BackfillCollection { backfills: listed.items, total_entries: listed.total }))
}

/// Queue a DAG's runs for a range of dates. They start oldest first, unless the DAG is paused.
#[utoipa::path(tag = "Backfill", responses((status = 200, body = Backfill)))]
#[post("/backfills")]
async fn post_backfill(api: Api, caller: Caller, Json(body): Json<NewBackfill>) -> Result<Json<Backfill>> {
    Ok(Json(api.create_backfill(&caller, body.into()).await?.into()))
}

#[derive(Serialize, ToSchema)]
struct BackfillDateCollection {
    runs: Vec<BackfillDate>,
    total_entries: usize,
}

#[derive(Serialize, ToSchema)]
struct BackfillDate {
    logical_date: Moment,
    data_interval_start: Moment,
    data_interval_end: Moment,
    action: BackfillAction,
}

/// Make a run for the date, clear the one that it has, or leave that as it is.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum BackfillAction {
    Create,
    Redo,
    Keep,
}

/// Say what a backfill would do about each date, and change nothing.
#[utoipa::path(tag = "Backfill", responses((status = 200, body = BackfillDateCollection)))]
#[post("/backfills/dry_run")]
async fn post_backfill_dry_run(
    api: Api,
    caller: Caller,
    Json(body): Json<NewBackfill>,
) -> Result<Json<BackfillDateCollection>> {
    let plan = api.plan_backfill(&caller, &body.into()).await?;
    let runs = plan.iter().map(|(run, treatment)| BackfillDate {
        logical_date: run.logical_date.into(),
        data_interval_start: run.interval.start.into(),
        data_interval_end: run.interval.end.into(),
        action: match treatment {
            Treatment::Create => BackfillAction::Create,
            Treatment::Redo(_) => BackfillAction::Redo,
            Treatment::Keep => BackfillAction::Keep,
        },
    });
    Ok(Json(BackfillDateCollection { runs: runs.collect(), total_entries: plan.len() }))
}

/// Get a backfill, and how far it has come.
#[utoipa::path(tag = "Backfill", responses((status = 200, body = Backfill)))]
#[get("/backfills/{backfill_id}")]
async fn get_backfill(api: Api, caller: Caller, id: Path<i64>) -> Result<Json<Backfill>> {
    Ok(Json(api.backfill(&caller, BackfillId(*id)).await?.into()))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct BackfillPatch {
    is_paused: Option<bool>,
    #[schema(minimum = 1)]
    max_active_runs: Option<i32>,
}

/// Pause or unpause a backfill, or change its limit. Runs that have started go on.
#[utoipa::path(
    tag = "Backfill",
    params(UpdateMask),
    request_body = BackfillPatch,
    responses((status = 200, body = Backfill))
)]
#[patch("/backfills/{backfill_id}")]
async fn patch_backfill(
    api: Api,
    caller: Caller,
    id: Path<i64>,
    patch: Patch<BackfillPatch>,
) -> Result<Json<Backfill>> {
    let BackfillPatch { is_paused, max_active_runs } = patch.changes;
    Ok(Json(
        api.change_backfill(&caller, BackfillId(*id), BackfillChanges { is_paused, max_active_runs }).await?.into(),
    ))
}

/// End a backfill: delete the runs that it made and never started, and cancel its other unfinished ones.
#[utoipa::path(tag = "Backfill", responses((status = 200, body = Backfill)))]
#[post("/backfills/{backfill_id}/cancel")]
async fn cancel_backfill(api: Api, caller: Caller, id: Path<i64>) -> Result<Json<Backfill>> {
    Ok(Json(api.cancel_backfill(&caller, BackfillId(*id)).await?.into()))
}

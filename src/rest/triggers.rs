//! Making runs, and waiting for them.

use actix_web::{HttpRequest, get, post, web::Path};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::{
    Api, Json, LocalMoment, Moment, Query, Routes,
    paths::RunPath,
    runs::{DagRun, Obstacle},
};
use crate::{
    auth::Caller,
    model::{
        Object,
        time::{Interval, Span},
    },
    service::{
        Error, Result,
        triggers::{Awaited, Trigger},
    },
};

pub(super) fn routes(routes: &mut Routes) {
    routes.service(post_dag_run).service(wait_for_dag_run);
}

impl From<Awaited> for DagRun {
    fn from(Awaited { run, obstacle }: Awaited) -> Self {
        let mut reply = Self::from(run);
        reply.waiting = obstacle.map(|(reason, detail)| Obstacle { reason, detail });
        reply
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewDagRun {
    /// By default `manual__` and the logical date.
    dag_run_id: Option<String>,
    /// By default the present. No two runs of a DAG have the same.
    #[schema(value_type = Option<Moment>)]
    logical_date: Option<LocalMoment>,
    /// The former name of `logical_date`.
    #[schema(value_type = Option<Moment>)]
    execution_date: Option<LocalMoment>,
    /// Give both ends or neither. By default the schedule decides.
    data_interval_start: Option<Moment>,
    data_interval_end: Option<Moment>,
    /// Overrides the DAG's params, and is checked against their schemas.
    conf: Option<Object>,
    note: Option<String>,
}

pub(super) fn data_interval(start: Option<Moment>, end: Option<Moment>) -> Result<Option<Interval>> {
    match (start, end) {
        (Some(Moment(start)), Some(Moment(end))) => Ok(Some(Interval { start, end })),
        (None, None) => Ok(None),
        _ => Err(Error::invalid("give both `data_interval_start` and `data_interval_end`, or neither")),
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct TriggerQuery {
    /// Answer only when the run has ended, its DAG is paused, or this many seconds have passed.
    #[param(minimum = 0)]
    wait: Option<f64>,
}

fn seconds(name: &str, seconds: f64) -> Result<Span> {
    Span::from_seconds(seconds).map_err(|cause| Error::invalid(format!("`{name}`: {cause}")))
}

/// Trigger a run.
#[utoipa::path(
    tag = "DAGRun",
    params(
        TriggerQuery,
        (
            "Idempotency-Key" = Option<String>,
            Header,
            nullable = false,
            description = "A repeat under this key gets the first run; another body under it is a conflict.",
        ),
    ),
    responses((status = 200, body = DagRun))
)]
#[post("/dags/{dag_id}/dagRuns")]
async fn post_dag_run(
    api: Api,
    caller: Caller,
    request: HttpRequest,
    dag_id: Path<String>,
    Query(query): Query<TriggerQuery>,
    Json(body): Json<NewDagRun>,
) -> Result<Json<DagRun>> {
    if body.logical_date.zip(body.execution_date).is_some_and(|(one, other)| one != other) {
        return Err(Error::invalid("`logical_date` and `execution_date` differ; give one of them"));
    }
    let key = request.headers().get("idempotency-key").map(|key| key.to_str().map(str::to_owned)).transpose();
    let logical_date = body.logical_date.or(body.execution_date);
    let trigger = Trigger {
        dag_id: dag_id.as_str().into(),
        run_id: body.dag_run_id.filter(|run_id| !run_id.is_empty()).map(Into::into),
        logical_date: logical_date.map(|date| date.0),
        interval: data_interval(body.data_interval_start, body.data_interval_end)?,
        conf: body.conf.unwrap_or_default(),
        note: body.note,
        idempotency_key: key.map_err(|_| Error::invalid("the `Idempotency-Key` header must be ASCII text"))?,
        wait: query.wait.map(|wait| seconds("wait", wait)).transpose()?,
    };
    let mut run = DagRun::from(api.trigger_run(&caller, trigger).await?);
    // This one reply spells the run's dates with the caller's own offset.
    if let Some(LocalMoment(given)) = logical_date {
        for date in
            [&mut run.logical_date, &mut run.execution_date, &mut run.data_interval_start, &mut run.data_interval_end]
        {
            date.0 = date.0.with_timezone(given.offset());
        }
    }
    Ok(Json(run))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct WaitQuery {
    /// The most seconds to wait; 60 by default.
    #[param(minimum = 0)]
    timeout: Option<f64>,
}

/// Get a run once it has ended, its DAG is paused, or the time is up. Its `state` tells which.
#[utoipa::path(tag = "DAGRun", params(RunPath, WaitQuery), responses((status = 200, body = DagRun)))]
#[get("/dags/{dag_id}/dagRuns/{dag_run_id}/wait")]
async fn wait_for_dag_run(
    api: Api,
    caller: Caller,
    path: Path<RunPath>,
    Query(query): Query<WaitQuery>,
) -> Result<Json<DagRun>> {
    let timeout = query.timeout.map(|timeout| seconds("timeout", timeout)).transpose()?;
    Ok(Json(api.wait_for_run(&caller, path.name(), timeout).await?.into()))
}

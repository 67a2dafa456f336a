//! Graphs and timelines, as JSON or as the text of a drawing.

use actix_web::{HttpResponse, get, http::header::ContentType, web::Path};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Api, Moment, Query, Routes, paths::RunPath};
use crate::{
    auth::Caller,
    model::{
        diagram::{Bar, Diagram, mermaid_timeline},
        state::TaskState,
    },
    service::{Result, now},
};

pub(super) fn routes(routes: &mut Routes) {
    routes
        .service(get_dag_graph)
        .service(get_dag_run_graph)
        .service(get_dag_run_timeline)
        .service(get_dag_dependencies);
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct GraphQuery {
    /// `json` by default.
    #[param(inline)]
    format: Option<GraphFormat>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum GraphFormat {
    Json,
    Mermaid,
    Dot,
}

impl GraphQuery {
    fn answer(&self, diagram: &Diagram) -> HttpResponse {
        match self.format {
            None | Some(GraphFormat::Json) => HttpResponse::Ok().json(diagram),
            Some(GraphFormat::Mermaid) => text(diagram.mermaid()),
            Some(GraphFormat::Dot) => text(diagram.dot()),
        }
    }
}

fn text(drawing: String) -> HttpResponse {
    HttpResponse::Ok().insert_header(ContentType::plaintext()).body(drawing)
}

/// Get the graph of a DAG's current version.
#[utoipa::path(
    tag = "DAG",
    params(GraphQuery),
    responses((status = 200, content((Diagram = "application/json"), (String = "text/plain"))))
)]
#[get("/dags/{dag_id}/graph")]
async fn get_dag_graph(
    api: Api,
    caller: Caller,
    dag_id: Path<String>,
    Query(query): Query<GraphQuery>,
) -> Result<HttpResponse> {
    Ok(query.answer(&api.dag_graph(&caller, dag_id.into_inner()).await?))
}

/// Get the graph of a run, with the states of its tasks.
#[utoipa::path(
    tag = "DAGRun",
    params(RunPath, GraphQuery),
    responses((status = 200, content((Diagram = "application/json"), (String = "text/plain"))))
)]
#[get("/dags/{dag_id}/dagRuns/{dag_run_id}/graph")]
async fn get_dag_run_graph(
    api: Api,
    caller: Caller,
    path: Path<RunPath>,
    Query(query): Query<GraphQuery>,
) -> Result<HttpResponse> {
    Ok(query.answer(&api.run_graph(&caller, path.name()).await?))
}

/// Get which DAGs trigger, await and clear which, and the datasets between them.
#[utoipa::path(
    tag = "DAG",
    params(GraphQuery),
    responses((status = 200, content((Diagram = "application/json"), (String = "text/plain"))))
)]
#[get("/dagDependencies")]
async fn get_dag_dependencies(api: Api, caller: Caller, Query(query): Query<GraphQuery>) -> Result<HttpResponse> {
    Ok(query.answer(&api.dag_dependencies(&caller).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct TimelineQuery {
    /// `json` by default.
    #[param(inline)]
    format: Option<TimelineFormat>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum TimelineFormat {
    Json,
    Mermaid,
}

#[derive(Serialize, ToSchema)]
struct Timeline {
    /// In the order that they started.
    tries: Vec<TimelineEntry>,
}

#[derive(Serialize, ToSchema)]
struct TimelineEntry {
    task_id: String,
    map_index: i32,
    try_number: i32,
    state: TaskState,
    queued_when: Option<Moment>,
    start_date: Moment,
    end_date: Option<Moment>,
}

/// Get when each try of a run's tasks waited and ran.
#[utoipa::path(
    tag = "DAGRun",
    params(RunPath, TimelineQuery),
    responses((status = 200, content((Timeline = "application/json"), (String = "text/plain"))))
)]
#[get("/dags/{dag_id}/dagRuns/{dag_run_id}/timeline")]
async fn get_dag_run_timeline(
    api: Api,
    caller: Caller,
    path: Path<RunPath>,
    Query(query): Query<TimelineQuery>,
) -> Result<HttpResponse> {
    let bars = api.timeline(&caller, path.name()).await?;
    let entry = |Bar { task_id, map_index, try_number, state, queued_at, started_at, ended_at }| TimelineEntry {
        task_id,
        map_index,
        try_number,
        state,
        queued_when: queued_at.map(Moment),
        start_date: started_at.into(),
        end_date: ended_at.map(Moment),
    };
    Ok(match query.format {
        None | Some(TimelineFormat::Json) => {
            HttpResponse::Ok().json(Timeline { tries: bars.into_iter().map(entry).collect() })
        }
        Some(TimelineFormat::Mermaid) => text(mermaid_timeline(&bars, now())),
    })
}

//! A task's templates, rendered without running it.

use actix_web::{get, web::Path};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Api, Json, Moment, Query, Routes};
use crate::{
    auth::Caller,
    model::Object,
    service::{Error, Result, rendering::RenderFor},
};

pub(super) fn routes(routes: &mut Routes) {
    routes.service(get_rendered_task);
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct RenderQuery {
    /// Give this or `logical_date`, which is the present by default.
    dag_run_id: Option<String>,
    /// There need be no run for it.
    logical_date: Option<Moment>,
}

#[derive(Serialize, ToSchema)]
struct RenderedTask {
    rendered_fields: Object,
}

/// Render the templated arguments of a task in the DAG's current version.
///
/// Templates see only the Variables, connections and XComs that you may read, with `***` for secrets. A template that
/// needs the DAG's own Python, such as a macro, is a 400.
#[utoipa::path(tag = "DAG", params(RenderQuery), responses((status = 200, body = RenderedTask)))]
#[get("/dags/{dag_id}/tasks/{task_id}/rendered")]
async fn get_rendered_task(
    api: Api,
    caller: Caller,
    path: Path<(String, String)>,
    Query(query): Query<RenderQuery>,
) -> Result<Json<RenderedTask>> {
    let run = match (query.dag_run_id, query.logical_date) {
        (Some(run_id), None) => RenderFor::Run(run_id),
        (None, date) => RenderFor::Date(date.map_or_else(crate::service::now, Into::into)),
        (Some(_), Some(_)) => return Err(Error::invalid("give only one of `dag_run_id` and `logical_date`")),
    };
    let (dag_id, task_id) = path.into_inner();
    Ok(Json(RenderedTask { rendered_fields: api.render_task(&caller, dag_id, &task_id, run).await? }))
}

//! Metrics, and deleting old history.

use actix_web::{HttpResponse, get, post};
use serde::Deserialize;
use utoipa::ToSchema;

use super::{Api, Json, Moment, Routes};
use crate::{
    auth::Caller,
    service::{Result, retention::Cleaned},
};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) fn routes(routes: &mut Routes) {
    routes.service(clean_history);
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct CleanHistory {
    /// What ended before this goes.
    before: Moment,
    /// Only count. True by default.
    dry_run: Option<bool>,
}

/// Delete old runs, events and versions, in small batches. What scheduling may still ask about stays.
#[utoipa::path(tag = "Monitoring", responses((status = 200, body = Cleaned)))]
#[post("/history/clean")]
async fn clean_history(api: Api, caller: Caller, Json(body): Json<CleanHistory>) -> Result<Json<Cleaned>> {
    Ok(Json(api.clean(&caller, body.before.0, body.dry_run.unwrap_or(true)).await?))
}

/// Get metrics, for Prometheus.
#[utoipa::path(
    tag = "Monitoring",
    responses((status = 200, body = String, content_type = "application/openmetrics-text"))
)]
#[get("/metrics")]
pub(super) async fn get_metrics(api: Api, caller: Caller) -> Result<HttpResponse> {
    Ok(HttpResponse::Ok().content_type(OPEN_METRICS).body(api.metrics(&caller).await?))
}

//! Probes, versions, workers, providers and plugins.

use actix_web::{HttpResponse, get};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Api, Json, Moment, Paging, Query, Routes, roles::Named};
use crate::{
    auth::{Action, Caller, Resource},
    service::{
        Error, Kind, Result,
        monitoring::{self, WorkerRow},
        now,
    },
};

/// The release of Airflow whose API this is.
const AIRFLOW_VERSION: &str = "2.11.2";

pub(super) fn routes(routes: &mut Routes) {
    routes.service(get_health).service(get_version).service(get_workers).service(get_providers).service(get_plugins);
}

#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum HealthStatus {
    Healthy,
    Unhealthy,
}

/// One scheduler does what Airflow's scheduler, triggerer and DAG processor do, so those three agree.
#[derive(Serialize, ToSchema)]
struct HealthInfo {
    metadatabase: MetadatabaseStatus,
    scheduler: SchedulerStatus,
    triggerer: TriggererStatus,
    dag_processor: DagProcessorStatus,
}

#[derive(Serialize, ToSchema)]
struct MetadatabaseStatus {
    status: HealthStatus,
}

#[derive(Serialize, ToSchema)]
struct SchedulerStatus {
    status: HealthStatus,
    latest_scheduler_heartbeat: Option<Moment>,
}

#[derive(Serialize, ToSchema)]
struct TriggererStatus {
    status: HealthStatus,
    latest_triggerer_heartbeat: Option<Moment>,
}

#[derive(Serialize, ToSchema)]
struct DagProcessorStatus {
    status: HealthStatus,
    latest_dag_processor_heartbeat: Option<Moment>,
}

impl From<monitoring::Health> for HealthInfo {
    fn from(health: monitoring::Health) -> Self {
        let status_of = |healthy| if healthy { HealthStatus::Healthy } else { HealthStatus::Unhealthy };
        let (status, beat) = (status_of(health.scheduler.is_some()), health.scheduler.map(Moment));
        Self {
            metadatabase: MetadatabaseStatus { status: status_of(health.database) },
            scheduler: SchedulerStatus { status, latest_scheduler_heartbeat: beat },
            triggerer: TriggererStatus { status, latest_triggerer_heartbeat: beat },
            dag_processor: DagProcessorStatus { status, latest_dag_processor_heartbeat: beat },
        }
    }
}

#[derive(Serialize, ToSchema)]
struct VersionInfo {
    /// The release of Airflow whose API this is, then `+dagwind.` and dagwind's own version.
    version: String,
    dagwind_version: &'static str,
    /// Always null.
    git_version: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Worker {
    name: String,
    hostname: String,
    /// Null when it takes every queue that no separate worker has registered for.
    queues: Option<Vec<String>>,
    /// Whether it is a process of its own, rather than part of a server.
    separate: bool,
    slots: i32,
    /// Whether its lease still runs.
    online: bool,
    /// Whether it is finishing its tasks and takes no more.
    draining: bool,
    joined_at: Moment,
    last_seen_at: Moment,
}

impl From<WorkerRow> for Worker {
    fn from(row: WorkerRow) -> Self {
        Self {
            name: row.name.0.to_string(),
            hostname: row.hostname.0.to_string(),
            queues: row.queues.map(|queues| queues.iter().map(|queue| queue.0.to_string()).collect()),
            separate: row.separate,
            slots: row.slots,
            online: row.expires_at > now(),
            draining: row.draining,
            joined_at: row.joined_at.into(),
            last_seen_at: row.renewed_at.into(),
        }
    }
}

#[derive(Serialize, ToSchema)]
struct WorkerCollection {
    workers: Vec<Worker>,
    total_entries: i64,
}

#[derive(Serialize, ToSchema)]
struct Provider {
    package_name: &'static str,
    version: &'static str,
    description: &'static str,
}

#[derive(Serialize, ToSchema)]
struct ProviderCollection {
    providers: Vec<Provider>,
    total_entries: usize,
}

#[derive(Serialize, ToSchema)]
struct PluginCollection {
    plugins: Vec<Named>,
    total_entries: i64,
}

/// Get the health of this server's parts.
#[utoipa::path(tag = "Monitoring", responses((status = 200, body = HealthInfo)))]
#[get("/health")]
async fn get_health(api: Api) -> Json<HealthInfo> {
    Json(api.health().await.into())
}

/// The liveness probe. It answers 200 even while the database is away, since a restart would not help.
#[utoipa::path(tag = "Monitoring", responses((status = 200, body = HealthInfo)))]
#[get("/health")]
pub(super) async fn probe_health(api: Api) -> Json<HealthInfo> {
    Json(api.health().await.into())
}

/// The readiness probe. It answers 503 while this server cannot do its work, and once it is stopping.
#[utoipa::path(tag = "Monitoring", responses((status = 200)))]
#[get("/ready")]
pub(super) async fn probe_ready(api: Api) -> Result<HttpResponse> {
    if !api.is_ready().await {
        return Err(Error::new(Kind::Unavailable, "this server is stopping, or cannot reach the database"));
    }
    Ok(HttpResponse::Ok().finish())
}

/// Get the server's version.
#[utoipa::path(tag = "Monitoring", responses((status = 200, body = VersionInfo)))]
#[get("/version")]
async fn get_version() -> Json<VersionInfo> {
    let own = env!("CARGO_PKG_VERSION");
    Json(VersionInfo { version: format!("{AIRFLOW_VERSION}+dagwind.{own}"), dagwind_version: own, git_version: None })
}

/// List workers.
#[utoipa::path(tag = "Monitoring", params(Paging), responses((status = 200, body = WorkerCollection)))]
#[get("/workers")]
async fn get_workers(api: Api, caller: Caller, Query(paging): Query<Paging>) -> Result<Json<WorkerCollection>> {
    let listed = api.workers(&caller, paging.page(&[("name", ())])?).await?.map(Worker::from);
    Ok(Json(WorkerCollection { workers: listed.items, total_entries: listed.total }))
}

/// List what the server's operators come from. Packages that are installed on workers are not included.
#[utoipa::path(tag = "Provider", responses((status = 200, body = ProviderCollection)))]
#[get("/providers")]
async fn get_providers(api: Api, caller: Caller) -> Result<Json<ProviderCollection>> {
    let spell =
        |it: monitoring::Provider| Provider { package_name: it.name, version: it.version, description: it.description };
    let providers: Vec<Provider> = api.providers(&caller)?.into_iter().map(spell).collect();
    Ok(Json(ProviderCollection { total_entries: providers.len(), providers }))
}

/// List plugins. There are none: a server runs no user code.
#[utoipa::path(tag = "Plugin", params(Paging), responses((status = 200, body = PluginCollection)))]
#[get("/plugins")]
async fn get_plugins(caller: Caller, Query(paging): Query<Paging>) -> Result<Json<PluginCollection>> {
    caller.require(Action::Read, Resource::Plugins)?;
    let listed = paging.page(&[("name", ())])?.of(Vec::new());
    Ok(Json(PluginCollection { plugins: listed.items, total_entries: listed.total }))
}

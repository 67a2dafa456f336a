//! Dataset events that have not started a run yet, by DAG, by dataset or by both.

use actix_web::{HttpResponse, delete, get, web::Path};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Api, Json, Moment, Query, Routes};
use crate::{
    auth::Caller,
    model::listing::DagScope,
    service::{
        Result,
        datasets::{QueueFilter, Queued},
    },
};

pub(super) fn routes(routes: &mut Routes) {
    routes.service(get_dag_dataset_queued_events).service(delete_dag_dataset_queued_events);
    routes.service(get_dag_dataset_queued_event).service(delete_dag_dataset_queued_event);
    routes.service(get_dataset_queued_events).service(delete_dataset_queued_events);
}

/// A dataset that was updated since a DAG that waits for it last ran.
#[derive(Serialize, ToSchema)]
struct QueuedEvent {
    dag_id: String,
    uri: String,
    /// The time of the first such update.
    created_at: Moment,
}

impl From<Queued> for QueuedEvent {
    fn from(Queued { dag_id, uri, since }: Queued) -> Self {
        Self { dag_id, uri, created_at: since.into() }
    }
}

#[derive(Serialize, ToSchema)]
struct QueuedEventCollection {
    queued_events: Vec<QueuedEvent>,
    total_entries: usize,
}

impl From<Vec<Queued>> for QueuedEventCollection {
    fn from(queued: Vec<Queued>) -> Self {
        Self { total_entries: queued.len(), queued_events: queued.into_iter().map(Into::into).collect() }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Before {
    /// Only the events from before this moment.
    before: Option<Moment>,
}

impl Before {
    fn filter(&self, dag_id: Option<&str>, uri: Option<&str>) -> QueueFilter {
        let dags = dag_id.map(DagScope::one).unwrap_or_default();
        QueueFilter { dags, uri: uri.map(Into::into), before: self.before.map(Into::into) }
    }
}

async fn unqueue(api: &Api, caller: &Caller, operation: &str, filter: QueueFilter) -> Result<HttpResponse> {
    api.unqueue_updates(caller, operation, filter).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// List what is queued for a DAG. It is not found when nothing is.
#[utoipa::path(tag = "Dataset", params(Before), responses((status = 200, body = QueuedEventCollection)))]
#[get("/dags/{dag_id}/datasets/queuedEvent")]
async fn get_dag_dataset_queued_events(
    api: Api,
    caller: Caller,
    dag_id: Path<String>,
    Query(query): Query<Before>,
) -> Result<Json<QueuedEventCollection>> {
    Ok(Json(api.queued_updates(&caller, query.filter(Some(&dag_id), None)).await?.into()))
}

/// Empty a DAG's queue.
#[utoipa::path(tag = "Dataset", params(Before), responses((status = 204)))]
#[delete("/dags/{dag_id}/datasets/queuedEvent")]
async fn delete_dag_dataset_queued_events(
    api: Api,
    caller: Caller,
    dag_id: Path<String>,
    Query(query): Query<Before>,
) -> Result<HttpResponse> {
    unqueue(&api, &caller, "delete_dag_dataset_queued_events", query.filter(Some(&dag_id), None)).await
}

/// Get what is queued of one dataset for a DAG.
#[utoipa::path(tag = "Dataset", params(Before), responses((status = 200, body = QueuedEvent)))]
#[get("/dags/{dag_id}/datasets/queuedEvent/{uri}")]
async fn get_dag_dataset_queued_event(
    api: Api,
    caller: Caller,
    path: Path<(String, String)>,
    Query(query): Query<Before>,
) -> Result<Json<QueuedEvent>> {
    Ok(Json(api.queued_updates(&caller, query.filter(Some(&path.0), Some(&path.1))).await?.swap_remove(0).into()))
}

/// Take one dataset's events out of a DAG's queue.
#[utoipa::path(tag = "Dataset", params(Before), responses((status = 204)))]
#[delete("/dags/{dag_id}/datasets/queuedEvent/{uri}")]
async fn delete_dag_dataset_queued_event(
    api: Api,
    caller: Caller,
    path: Path<(String, String)>,
    Query(query): Query<Before>,
) -> Result<HttpResponse> {
    unqueue(&api, &caller, "delete_dag_dataset_queued_event", query.filter(Some(&path.0), Some(&path.1))).await
}

/// List the DAGs for which a dataset is queued. It is not found when there are none.
#[utoipa::path(tag = "Dataset", params(Before), responses((status = 200, body = QueuedEventCollection)))]
#[get("/datasets/queuedEvent/{uri}")]
async fn get_dataset_queued_events(
    api: Api,
    caller: Caller,
    uri: Path<String>,
    Query(query): Query<Before>,
) -> Result<Json<QueuedEventCollection>> {
    Ok(Json(api.queued_updates(&caller, query.filter(None, Some(&uri))).await?.into()))
}

/// Take a dataset's events out of every DAG's queue.
#[utoipa::path(tag = "Dataset", params(Before), responses((status = 204)))]
#[delete("/datasets/queuedEvent/{uri}")]
async fn delete_dataset_queued_events(
    api: Api,
    caller: Caller,
    uri: Path<String>,
    Query(query): Query<Before>,
) -> Result<HttpResponse> {
    unqueue(&api, &caller, "delete_dataset_queued_events", query.filter(None, Some(&uri))).await
}

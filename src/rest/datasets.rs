//! Datasets and their events.

use actix_web::{get, post, web::Path};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Api, Cursor, Json, Moment, Paging, Query, Routes, paths::RunPath};
use crate::{
    auth::Caller,
    model::{
        Object,
        ids::UNMAPPED,
        listing::{DagScope, Listed},
        run::Run,
        state::RunState,
    },
    service::{
        Result,
        datasets::{DatasetFilter, DatasetOrder, EventFilter, EventOrder, Tie, TiedDataset, Update},
    },
};

pub(super) fn routes(routes: &mut Routes) {
    routes.service(get_datasets).service(get_dataset_events).service(create_dataset_event).service(get_dataset);
    routes.service(get_upstream_dataset_events);
}

/// Something that tasks update and DAGs wait for.
#[derive(Serialize, ToSchema)]
struct Dataset {
    id: i64,
    uri: String,
    extra: Object,
    created_at: Moment,
    updated_at: Moment,
    /// The DAGs that are scheduled on it.
    consuming_dags: Vec<DatasetReference>,
    /// The tasks that have it as an outlet.
    producing_tasks: Vec<DatasetReference>,
    /// Always empty.
    aliases: Vec<Object>,
}

#[derive(Serialize, ToSchema)]
struct DatasetReference {
    dag_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    task_id: Option<String>,
    created_at: Moment,
    updated_at: Moment,
}

impl From<TiedDataset> for Dataset {
    fn from(TiedDataset { entry, consumers, producers }: TiedDataset) -> Self {
        let reference = |Tie { dag_id, task_id, created_at, .. }| DatasetReference {
            dag_id,
            task_id: Some(task_id).filter(|task_id| !task_id.is_empty()),
            created_at: created_at.into(),
            updated_at: created_at.into(),
        };
        Self {
            id: entry.id,
            uri: entry.uri,
            extra: entry.extra.0,
            created_at: entry.created_at.into(),
            updated_at: entry.updated_at.into(),
            consuming_dags: consumers.into_iter().map(reference).collect(),
            producing_tasks: producers.into_iter().map(reference).collect(),
            aliases: Vec::new(),
        }
    }
}

#[derive(Serialize, ToSchema)]
struct DatasetCollection {
    datasets: Vec<Dataset>,
    total_entries: i64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct DatasetQuery {
    /// Part of the URI, in any case. `%` stands for any text and `_` for any character.
    uri_pattern: Option<String>,
    /// Only the datasets that these DAGs update or are scheduled on.
    dag_ids: Option<Vec<String>>,
}

/// List datasets.
#[utoipa::path(tag = "Dataset", params(DatasetQuery, Paging), responses((status = 200, body = DatasetCollection)))]
#[get("/datasets")]
async fn get_datasets(
    api: Api,
    caller: Caller,
    Query(query): Query<DatasetQuery>,
    Query(paging): Query<Paging>,
) -> Result<Json<DatasetCollection>> {
    let page = paging.page(&[
        ("id", DatasetOrder::Id),
        ("uri", DatasetOrder::Uri),
        ("created_at", DatasetOrder::CreatedAt),
        ("updated_at", DatasetOrder::UpdatedAt),
    ])?;
    let filter =
        DatasetFilter { pattern: query.uri_pattern, tied_to: DagScope::named(&query.dag_ids.unwrap_or_default()) };
    let listed = api.list_datasets(&caller, filter, page).await?.map(Dataset::from);
    Ok(Json(DatasetCollection { datasets: listed.items, total_entries: listed.total }))
}

/// Get a dataset by its URI, which must be percent-encoded.
#[utoipa::path(tag = "Dataset", responses((status = 200, body = Dataset)))]
#[get("/datasets/{uri}")]
async fn get_dataset(api: Api, caller: Caller, uri: Path<String>) -> Result<Json<Dataset>> {
    Ok(Json(api.dataset(&caller, uri.into_inner()).await?.into()))
}

/// One update of a dataset.
#[derive(Serialize, ToSchema)]
struct DatasetEvent {
    id: i64,
    dataset_id: i64,
    dataset_uri: String,
    timestamp: Moment,
    extra: Object,
    /// Null, like the other sources, when a caller posted it.
    source_dag_id: Option<String>,
    source_run_id: Option<String>,
    source_task_id: Option<String>,
    source_map_index: i32,
    /// The runs that it has started.
    created_dagruns: Vec<StartedDagRun>,
}

#[derive(Serialize, ToSchema)]
struct StartedDagRun {
    dag_id: String,
    dag_run_id: String,
    state: RunState,
    logical_date: Moment,
    data_interval_start: Moment,
    data_interval_end: Moment,
    start_date: Option<Moment>,
    end_date: Option<Moment>,
}

impl From<Update> for DatasetEvent {
    fn from(Update { event, dataset_id, started }: Update) -> Self {
        let run = |run: Run| StartedDagRun {
            dag_id: run.dag_id.to_string(),
            dag_run_id: run.run_id.to_string(),
            state: run.state,
            logical_date: run.logical_date.into(),
            data_interval_start: run.interval.start.into(),
            data_interval_end: run.interval.end.into(),
            start_date: run.started_at.map(Moment),
            end_date: run.ended_at.map(Moment),
        };
        let source = event.source.as_ref();
        Self {
            id: event.id.0,
            dataset_id,
            dataset_uri: event.uri.to_string(),
            timestamp: event.at.into(),
            extra: event.extra,
            source_dag_id: source.map(|source| source.dag_id.to_string()),
            source_run_id: source.map(|source| source.run_id.to_string()),
            source_task_id: source.map(|source| source.task_id.to_string()),
            source_map_index: source.map_or(UNMAPPED, |source| source.map_index),
            created_dagruns: started.into_iter().map(run).collect(),
        }
    }
}

#[derive(Serialize, ToSchema)]
struct DatasetEventCollection {
    dataset_events: Vec<DatasetEvent>,
    /// Exact up to 10,000, and an estimate beyond.
    total_entries: i64,
    /// Given after a full page in the order of `timestamp`.
    next_cursor: Option<String>,
}

impl DatasetEventCollection {
    fn new(listed: Listed<Update>, next_cursor: Option<String>) -> Json<Self> {
        let listed = listed.map(DatasetEvent::from);
        Json(Self { dataset_events: listed.items, total_entries: listed.total, next_cursor })
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct DatasetEventQuery {
    dataset_id: Option<i64>,
    source_dag_id: Option<String>,
    source_run_id: Option<String>,
    source_task_id: Option<String>,
    source_map_index: Option<i32>,
}

/// List dataset events, oldest first.
#[utoipa::path(
    tag = "Dataset",
    params(DatasetEventQuery, Paging, Cursor),
    responses((status = 200, body = DatasetEventCollection))
)]
#[get("/datasets/events")]
async fn get_dataset_events(
    api: Api,
    caller: Caller,
    Query(query): Query<DatasetEventQuery>,
    Query(paging): Query<Paging>,
    Query(cursor): Query<Cursor>,
) -> Result<Json<DatasetEventCollection>> {
    let page = paging.page(&[
        ("timestamp", EventOrder::Time),
        ("source_dag_id", EventOrder::SourceDagId),
        ("source_run_id", EventOrder::SourceRunId),
        ("source_task_id", EventOrder::SourceTaskId),
        ("source_map_index", EventOrder::SourceMapIndex),
    ])?;
    let DatasetEventQuery { dataset_id, source_dag_id, source_run_id, source_task_id, source_map_index } = query;
    let filter = EventFilter {
        dataset_id,
        source_dag_id,
        source_run_id,
        source_task_id,
        source_map_index,
        ..EventFilter::default()
    };
    let listed = api.list_updates(&caller, filter, page, cursor.position()?).await?;
    let next_cursor = listed.next_cursor(&page, |last| last.event.id).filter(|_| page.order == EventOrder::Time);
    Ok(DatasetEventCollection::new(listed, next_cursor))
}

/// List all the dataset events that started a run.
#[utoipa::path(tag = "DAGRun", params(RunPath), responses((status = 200, body = DatasetEventCollection)))]
#[get("/dags/{dag_id}/dagRuns/{dag_run_id}/upstreamDatasetEvents")]
async fn get_upstream_dataset_events(
    api: Api,
    caller: Caller,
    path: Path<RunPath>,
) -> Result<Json<DatasetEventCollection>> {
    Ok(DatasetEventCollection::new(api.updates_behind(&caller, path.name()).await?, None))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct CreateDatasetEvent {
    dataset_uri: String,
    /// It is stored with `from_rest_api: true` added.
    extra: Option<Object>,
}

/// Record an update of a dataset, which starts the unpaused DAGs that waited only for it.
#[utoipa::path(tag = "Dataset", responses((status = 200, body = DatasetEvent)))]
#[post("/datasets/events")]
async fn create_dataset_event(
    api: Api,
    caller: Caller,
    Json(body): Json<CreateDatasetEvent>,
) -> Result<Json<DatasetEvent>> {
    let mut extra = body.extra.unwrap_or_default();
    extra.insert("from_rest_api".into(), true.into());
    Ok(Json(api.post_update(&caller, body.dataset_uri, extra).await?.into()))
}

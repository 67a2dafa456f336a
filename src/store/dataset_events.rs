//! Dataset events for callers: those that happened, the runs that they started, and those still queued.

use diesel::{dsl::min, pg::Pg, prelude::*};

use super::{
    StoreResult,
    history::DatasetEventRow,
    paging::{self, narrow, narrow_to_dags},
    runs::RunRow,
    schema::{dataset_deliveries as deliveries, dataset_events as events, datasets, runs},
    sorted,
};
use crate::model::{
    dataset::DatasetEvent,
    ids::{DatasetEventId, RunKey, UNMAPPED},
    listing::{DagScope, Listed, Page},
    run::Run,
    time::Timestamp,
};

#[derive(Clone, Debug, Default)]
pub struct EventFilter {
    pub dataset_id: Option<i64>,
    /// Events that were posted by a caller have no source, and are in every scope.
    pub sources: DagScope,
    pub source_dag_id: Option<String>,
    pub source_run_id: Option<String>,
    pub source_task_id: Option<String>,
    pub source_map_index: Option<i32>,
    /// Only those that started this run.
    pub started: Option<RunKey>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventOrder {
    /// Only this order can go on from an id.
    Time,
    SourceDagId,
    SourceRunId,
    SourceTaskId,
    SourceMapIndex,
}

fn matching(filter: &EventFilter) -> events::BoxedQuery<'_, Pg> {
    let uri_of = |id: i64| datasets::table.find(id).select(datasets::uri).single_value();
    let taken_by = |run: RunKey| deliveries::table.filter(deliveries::run.eq(run.0)).select(deliveries::event);
    let source = events::source_dag_id;
    let mut query = events::table.into_boxed();
    narrow!(query, filter.dataset_id, |id| events::uri.nullable().eq(uri_of(id)));
    narrow!(query, filter.sources.ids(), |dag_ids| source.is_null().or(source.eq_any(dag_ids)));
    narrow!(query, &filter.source_dag_id, |dag_id| source.eq(dag_id));
    narrow!(query, &filter.source_run_id, |run_id| events::source_run_id.eq(run_id));
    narrow!(query, &filter.source_task_id, |task_id| events::source_task_id.eq(task_id));
    narrow!(query, filter.started, |run| events::id.eq_any(taken_by(run)));
    match filter.source_map_index {
        None => query,
        Some(UNMAPPED) => query.filter(source.is_null().or(events::source_map_index.eq(UNMAPPED))),
        Some(map_index) => query.filter(events::source_map_index.eq(map_index)),
    }
}

/// Each event comes with the id of its dataset.
pub fn list(
    conn: &mut PgConnection,
    filter: &EventFilter,
    page: &Page<EventOrder>,
    after: Option<DatasetEventId>,
) -> StoreResult<Listed<(DatasetEvent, i64)>> {
    let dataset_id = datasets::table.filter(datasets::uri.eq(events::uri)).select(datasets::id).single_value();
    let rows = matching(filter)
        .select((<DatasetEventRow as Selectable<Pg>>::construct_selection(), dataset_id.assume_not_null()));
    let rows = match (after, page.descending) {
        (None, _) => rows,
        (Some(last), false) => rows.filter(events::id.gt(last.0)),
        (Some(last), true) => rows.filter(events::id.lt(last.0)),
    };
    let rows = match page.order {
        EventOrder::Time => rows,
        EventOrder::SourceDagId => sorted!(rows, page, events::source_dag_id),
        EventOrder::SourceRunId => sorted!(rows, page, events::source_run_id),
        EventOrder::SourceTaskId => sorted!(rows, page, events::source_task_id),
        EventOrder::SourceMapIndex => sorted!(rows, page, events::source_map_index),
    };
    let whole = matching(filter).select(events::id);
    let listed: Listed<(DatasetEventRow, i64)> =
        paging::fetch_on(conn, page, after.is_some(), sorted!(rows, page, events::id), &whole)?;
    Ok(listed.map(|(row, dataset_id)| (row.into(), dataset_id)))
}

/// The runs of the DAGs in `scope` that these events started.
pub fn started_runs(
    conn: &mut PgConnection,
    event_ids: Vec<i64>,
    scope: &DagScope,
) -> StoreResult<Vec<(DatasetEventId, Run)>> {
    let started = deliveries::table.inner_join(runs::table.on(runs::key.nullable().eq(deliveries::run)));
    let mut query = started.filter(deliveries::event.eq_any(event_ids)).into_boxed();
    narrow_to_dags!(query, runs::dag_id, scope);
    let rows: Vec<(DatasetEventId, RunRow)> =
        query.order(runs::key).select((deliveries::event, RunRow::as_select())).load(conn)?;
    Ok(rows.into_iter().map(|(event, row)| (event, row.into())).collect())
}

/// A dataset that was updated since a DAG that waits for it last ran.
#[derive(Clone, Debug, Queryable)]
pub struct Queued {
    pub dag_id: String,
    pub uri: String,
    /// The time of the first such update.
    pub since: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub struct QueueFilter {
    pub dags: DagScope,
    pub uri: Option<String>,
    pub before: Option<Timestamp>,
}

diesel::allow_columns_to_appear_in_same_group_by_clause!(deliveries::dag_id, events::uri);

pub fn queued(conn: &mut PgConnection, filter: &QueueFilter) -> StoreResult<Vec<Queued>> {
    let pair = (deliveries::dag_id, events::uri);
    let groups = deliveries::table.inner_join(events::table).filter(deliveries::run.is_null()).group_by(pair);
    let mut query = groups.select((pair.0, pair.1, min(events::at).assume_not_null())).order(pair).into_boxed();
    narrow_to_dags!(query, deliveries::dag_id, filter.dags);
    narrow!(query, &filter.uri, |uri| events::uri.eq(uri));
    narrow!(query, filter.before, |before| events::at.lt(before));
    Ok(query.load(conn)?)
}

/// Takes events out of queues, and returns the DAG of each.
pub fn unqueue(conn: &mut PgConnection, filter: &QueueFilter) -> StoreResult<Vec<String>> {
    let mut named = events::table.select(events::id).into_boxed();
    narrow!(named, &filter.uri, |uri| events::uri.eq(uri));
    narrow!(named, filter.before, |before| events::at.lt(before));
    let wanted = deliveries::run.is_null().and(deliveries::event.eq_any(named));
    let mut query = diesel::delete(deliveries::table.filter(wanted)).into_boxed();
    narrow_to_dags!(query, deliveries::dag_id, filter.dags);
    Ok(query.returning(deliveries::dag_id).get_results(conn)?)
}

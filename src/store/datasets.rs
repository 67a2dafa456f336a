//! The registry of datasets, with the tasks that update them and the DAGs that wait for them.

use std::collections::BTreeMap;

use diesel::{
    pg::Pg,
    prelude::*,
    sql_types::{Array, Text},
};

use super::{
    Json, StoreResult,
    dag_lists::containing,
    paging::{self, narrow, narrow_to_dags},
    schema::{dataset_ties, datasets},
    sorted,
};
use crate::model::{
    Object,
    dag::DagSpec,
    dataset::Condition,
    listing::{DagScope, Listed, Page},
    time::Timestamp,
};

#[derive(Clone, Debug, Queryable, Selectable)]
#[diesel(table_name = datasets)]
pub struct DatasetEntry {
    pub id: i64,
    pub uri: String,
    pub extra: Json<Object>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

#[derive(Clone, Debug, Queryable, Selectable)]
#[diesel(table_name = dataset_ties)]
pub struct Tie {
    pub dataset: i64,
    pub dag_id: String,
    /// The task that updates the dataset; empty if the DAG is scheduled on it.
    pub task_id: String,
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub struct DatasetFilter {
    /// Part of the URI, in any case; `%` and `_` are wildcards.
    pub pattern: Option<String>,
    /// Only those that one of these DAGs updates or waits for.
    pub tied_to: DagScope,
}

#[derive(Clone, Copy, Debug)]
pub enum DatasetOrder {
    Id,
    Uri,
    CreatedAt,
    UpdatedAt,
}

/// Makes a DAG's ties those of `spec`, and adds the datasets that are new. The caller holds the step lock.
pub fn register(conn: &mut PgConnection, spec: &DagSpec) -> StoreResult<()> {
    let awaited = spec.datasets.iter().flat_map(Condition::datasets).map(|dataset| ("", dataset));
    let updated = spec.tasks.iter().flat_map(|task| task.outlets.iter().map(|dataset| (&*task.task_id, dataset)));
    let (task_ids, named): (Vec<&str>, Vec<_>) = awaited.chain(updated).unzip();
    if named.is_empty() {
        return forget(conn, &spec.dag_id);
    }
    let mut extras: BTreeMap<&str, Object> = BTreeMap::new();
    for dataset in &named {
        extras.entry(&dataset.uri).or_default().extend(dataset.extra.clone());
    }
    let (uris, extras): (Vec<&str>, Vec<String>) =
        extras.into_iter().map(|(uri, extra)| (uri, serde_json::Value::Object(extra).to_string())).unzip();
    diesel::sql_query(
        "WITH named AS (SELECT * FROM unnest($1, $2) AS named (uri, extra)),
         described AS (
             UPDATE datasets SET extra = named.extra, updated_at = now() FROM named
             WHERE datasets.uri = named.uri AND named.extra NOT IN ('{}', datasets.extra)
         )
         INSERT INTO datasets (uri, extra)
         SELECT * FROM named WHERE NOT EXISTS (SELECT FROM datasets WHERE datasets.uri = named.uri)",
    )
    .bind::<Array<Text>, _>(uris)
    .bind::<Array<Text>, _>(extras)
    .execute(conn)?;
    diesel::sql_query(
        "WITH wanted AS (SELECT id, task_id FROM unnest($2, $3) AS named (uri, task_id) JOIN datasets USING (uri)),
         loosened AS (DELETE FROM dataset_ties WHERE dag_id = $1 AND (dataset, task_id) NOT IN (TABLE wanted))
         INSERT INTO dataset_ties (dataset, dag_id, task_id) SELECT id, $1, task_id FROM wanted ON CONFLICT DO NOTHING",
    )
    .bind::<Text, _>(&*spec.dag_id)
    .bind::<Array<Text>, _>(named.iter().map(|dataset| &*dataset.uri).collect::<Vec<_>>())
    .bind::<Array<Text>, _>(task_ids)
    .execute(conn)?;
    Ok(())
}

/// Drops a DAG's ties. The datasets stay, with their events.
pub fn forget(conn: &mut PgConnection, dag_id: &str) -> StoreResult<()> {
    diesel::delete(dataset_ties::table.filter(dataset_ties::dag_id.eq(dag_id))).execute(conn)?;
    Ok(())
}

fn matching(filter: &DatasetFilter) -> datasets::BoxedQuery<'_, Pg> {
    let tied = |dag_ids| dataset_ties::table.filter(dataset_ties::dag_id.eq_any(dag_ids)).select(dataset_ties::dataset);
    let mut query = datasets::table.into_boxed();
    narrow!(query, &filter.pattern, |pattern| datasets::uri.ilike(containing(pattern)));
    narrow!(query, filter.tied_to.ids(), |dag_ids| datasets::id.eq_any(tied(dag_ids)));
    query
}

pub fn list(
    conn: &mut PgConnection,
    filter: &DatasetFilter,
    page: &Page<DatasetOrder>,
) -> StoreResult<Listed<DatasetEntry>> {
    let rows = matching(filter).select(DatasetEntry::as_select());
    let rows = match page.order {
        DatasetOrder::Id => rows,
        DatasetOrder::Uri => sorted!(rows, page, datasets::uri),
        DatasetOrder::CreatedAt => sorted!(rows, page, datasets::created_at),
        DatasetOrder::UpdatedAt => sorted!(rows, page, datasets::updated_at),
    };
    paging::fetch(conn, page, sorted!(rows, page, datasets::id), &matching(filter))
}

pub fn find(conn: &mut PgConnection, uri: &str) -> StoreResult<Option<DatasetEntry>> {
    Ok(datasets::table.filter(datasets::uri.eq(uri)).select(DatasetEntry::as_select()).first(conn).optional()?)
}

/// The ties of some datasets to the DAGs in `scope`.
pub fn ties(conn: &mut PgConnection, dataset_ids: Vec<i64>, scope: &DagScope) -> StoreResult<Vec<Tie>> {
    let mut query = dataset_ties::table.filter(dataset_ties::dataset.eq_any(dataset_ids)).into_boxed();
    narrow_to_dags!(query, dataset_ties::dag_id, scope);
    Ok(query.order((dataset_ties::dag_id, dataset_ties::task_id)).select(Tie::as_select()).load(conn)?)
}

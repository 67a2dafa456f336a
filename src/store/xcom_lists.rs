//! Finding XComs for callers.

use diesel::{
    dsl::{InnerJoin, IntoBoxed, sql},
    pg::Pg,
    prelude::*,
    sql_types::{BigInt, Bool, Integer, Text},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Json, StoreResult,
    instance_lists::RunHeading,
    paging::{self, narrow, narrow_to_dags, within_dag},
    run_lists::sole_key,
    schema::{runs, xcoms},
};
use crate::model::{
    ids::RunKey,
    listing::{DagScope, Listed, Page},
    time::Timestamp,
};

/// Also its place in a list.
#[derive(Clone, Debug, Queryable, Selectable, Serialize, Deserialize)]
#[diesel(table_name = xcoms)]
pub struct XComKey {
    run: RunKey,
    pub task_id: String,
    pub map_index: i32,
    pub key: String,
}

/// An XCom without its value.
#[derive(Clone, Debug, Queryable, Selectable)]
#[diesel(table_name = xcoms)]
pub struct XComEntry {
    #[diesel(embed)]
    pub key: XComKey,
    pub at: Timestamp,
    #[diesel(embed)]
    pub run: RunHeading,
}

#[derive(Clone, Debug, Default)]
pub struct XComFilter {
    pub dags: DagScope,
    pub run_id: Option<String>,
    pub task_id: Option<String>,
    pub map_index: Option<i32>,
    pub key: Option<String>,
}

fn matching(filter: &XComFilter) -> IntoBoxed<'_, InnerJoin<xcoms::table, runs::table>, Pg> {
    let mut query = xcoms::table.inner_join(runs::table).into_boxed();
    narrow_to_dags!(query, runs::dag_id, filter.dags);
    narrow!(query, &filter.run_id, |run_id| runs::run_id.eq(run_id));
    narrow!(query, &filter.task_id, |task_id| xcoms::task_id.eq(task_id));
    narrow!(query, filter.map_index, |map_index| xcoms::map_index.eq(map_index));
    narrow!(query, &filter.key, |key| xcoms::key.eq(key));
    query
}

/// By run, oldest made first, then by task id, map index and key.
pub fn list(
    conn: &mut PgConnection,
    filter: &XComFilter,
    page: &Page<()>,
    after: Option<&XComKey>,
) -> StoreResult<Listed<XComEntry>> {
    let run = sole_key(conn, &filter.dags, filter.run_id.as_slice())?;
    let ordered = || match run {
        Some(run) => matching(filter).filter(runs::key.eq(run.0)),
        None => within_dag!(matching(filter), page, filter.dags.sole().is_some()),
    };
    let mut rows = ordered().select(XComEntry::as_select());
    if let Some(last) = after {
        let beyond = if page.descending { "<" } else { ">" };
        let row =
            sql::<Bool>(&format!("(run, task_id, map_index, xcoms.key) {beyond} (")).bind::<BigInt, _>(last.run.0);
        let row = row.sql(", ").bind::<Text, _>(&last.task_id).sql(", ").bind::<Integer, _>(last.map_index);
        let row = row.sql(", ").bind::<Text, _>(&last.key);
        rows = rows.filter(row.sql(&format!(") AND runs.key {beyond}= ")).bind::<BigInt, _>(last.run.0));
    }
    let rows = match page.descending {
        false => rows.then_order_by((xcoms::run, xcoms::task_id, xcoms::map_index, xcoms::key)),
        true => {
            rows.then_order_by((xcoms::run.desc(), xcoms::task_id.desc(), xcoms::map_index.desc(), xcoms::key.desc()))
        }
    };
    paging::fetch_on(conn, page, after.is_some(), rows, &ordered().select(xcoms::run))
}

/// Some XCom that matches, with its value.
pub fn find(conn: &mut PgConnection, filter: &XComFilter) -> StoreResult<Option<(XComEntry, Value)>> {
    let row = matching(filter).select((XComEntry::as_select(), xcoms::value)).first::<(XComEntry, Json<Value>)>(conn);
    Ok(row.optional()?.map(|(entry, value)| (entry, value.0)))
}

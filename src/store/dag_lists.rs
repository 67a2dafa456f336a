//! Finding and pausing DAGs.

use diesel::{pg::Pg, prelude::*};

use super::{
    Label, StoreResult,
    paging::{self, narrow, narrow_to_dags},
    schema::dags,
    sorted,
};
use crate::model::{
    ids::VersionId,
    listing::{DagScope, Listed, Page},
    time::{Interval, Timestamp},
};

#[derive(Clone, Debug, Queryable, Selectable)]
#[diesel(table_name = dags)]
pub struct DagEntry {
    pub dag_id: Label,
    pub version: VersionId,
    pub is_paused: bool,
    pub is_active: bool,
    pub has_import_errors: bool,
    pub last_parsed_at: Timestamp,
    last_interval_start: Option<Timestamp>,
    last_interval_end: Option<Timestamp>,
}

impl DagEntry {
    pub fn last_interval(&self) -> Option<Interval> {
        Some(Interval { start: self.last_interval_start?, end: self.last_interval_end? })
    }
}

#[derive(Clone, Debug, Default)]
pub struct DagFilter {
    pub dags: DagScope,
    /// Part of the id, in any case; `%` and `_` are wildcards.
    pub pattern: Option<String>,
    /// It has at least one of these.
    pub tags: Option<Vec<String>>,
    pub paused: Option<bool>,
    pub include_inactive: bool,
}

fn matching(filter: &DagFilter) -> dags::BoxedQuery<'_, Pg> {
    let mut query = dags::table.into_boxed();
    narrow_to_dags!(query, dags::dag_id, filter.dags);
    narrow!(query, &filter.pattern, |pattern| dags::dag_id.ilike(containing(pattern)));
    narrow!(query, &filter.tags, |tags| dags::tags.overlaps_with(tags));
    narrow!(query, filter.paused, |paused| dags::is_paused.eq(paused));
    if filter.include_inactive { query } else { query.filter(dags::is_active) }
}

/// The `LIKE` pattern that finds a caller's pattern anywhere in a text.
pub(super) fn containing(pattern: &str) -> String {
    format!("%{pattern}%")
}

pub fn list(conn: &mut PgConnection, filter: &DagFilter, page: &Page<()>) -> StoreResult<Listed<DagEntry>> {
    let rows = sorted!(matching(filter).select(DagEntry::as_select()), page, dags::dag_id);
    paging::fetch(conn, page, rows, &matching(filter))
}

/// By id.
pub fn all(conn: &mut PgConnection, filter: &DagFilter) -> StoreResult<Vec<DagEntry>> {
    Ok(matching(filter).select(DagEntry::as_select()).order(dags::dag_id).load(conn)?)
}

pub fn find(conn: &mut PgConnection, dag_id: &str) -> StoreResult<Option<DagEntry>> {
    Ok(dags::table.find(dag_id).select(DagEntry::as_select()).first(conn).optional()?)
}

pub fn set_paused(conn: &mut PgConnection, dag_ids: Vec<&str>, paused: bool) -> StoreResult<()> {
    diesel::update(dags::table.filter(dags::dag_id.eq_any(dag_ids))).set(dags::is_paused.eq(paused)).execute(conn)?;
    Ok(())
}

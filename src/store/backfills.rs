//! Backfills, and how far each has come.

use diesel::{
    dsl::{count_star, max},
    pg::Pg,
    prelude::*,
};

use super::{
    Json, StoreResult,
    paging::{self, narrow_to_dags},
    schema::{backfills, runs},
    sorted,
};
use crate::model::{
    Object,
    backfill::{BackfillSpec, Reprocess},
    ids::BackfillId,
    listing::{DagScope, Listed, Page},
    state::RunState,
    time::Timestamp,
};

#[derive(Clone, Debug, Queryable, Selectable)]
#[diesel(table_name = backfills)]
pub struct BackfillEntry {
    pub id: BackfillId,
    pub dag_id: String,
    pub from_date: Timestamp,
    pub to_date: Timestamp,
    pub reprocess: Reprocess,
    pub conf: Json<Object>,
    pub max_active_runs: i32,
    pub is_paused: bool,
    pub created_at: Timestamp,
    pub cancelled_at: Option<Timestamp>,
    pub is_queued: bool,
}

impl From<BackfillEntry> for BackfillSpec {
    fn from(entry: BackfillEntry) -> Self {
        Self {
            dag_id: entry.dag_id.into(),
            from: entry.from_date,
            to: entry.to_date,
            reprocess: entry.reprocess,
            conf: entry.conf.0.into(),
            max_active_runs: Some(entry.max_active_runs),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct BackfillChanges {
    pub is_paused: Option<bool>,
    pub max_active_runs: Option<i32>,
}

pub fn insert(conn: &mut PgConnection, spec: &BackfillSpec, max_active_runs: i32) -> StoreResult<BackfillId> {
    let row = (
        backfills::dag_id.eq(&*spec.dag_id),
        backfills::from_date.eq(spec.from),
        backfills::to_date.eq(spec.to),
        backfills::reprocess.eq(spec.reprocess.to_string()),
        backfills::conf.eq(serde_json::json!(spec.conf).to_string()),
        backfills::max_active_runs.eq(max_active_runs),
    );
    Ok(diesel::insert_into(backfills::table).values(row).returning(backfills::id).get_result(conn)?)
}

/// Stores what can change in a backfill.
pub fn update(conn: &mut PgConnection, entry: &BackfillEntry) -> StoreResult<()> {
    let changes = (
        backfills::is_paused.eq(entry.is_paused),
        backfills::max_active_runs.eq(entry.max_active_runs),
        backfills::cancelled_at.eq(entry.cancelled_at),
    );
    diesel::update(backfills::table.find(entry.id.0)).set(changes).execute(conn)?;
    Ok(())
}

pub fn mark_queued(conn: &mut PgConnection, id: BackfillId) -> StoreResult<()> {
    diesel::update(backfills::table.find(id.0)).set(backfills::is_queued.eq(true)).execute(conn)?;
    Ok(())
}

/// Those that still lack some of their runs.
pub fn half_queued(conn: &mut PgConnection) -> StoreResult<Vec<BackfillEntry>> {
    let lacking = backfills::is_queued.eq(false).and(backfills::cancelled_at.is_null());
    Ok(backfills::table.filter(lacking).select(BackfillEntry::as_select()).load(conn)?)
}

fn within(scope: &DagScope) -> backfills::BoxedQuery<'_, Pg> {
    let mut query = backfills::table.into_boxed();
    narrow_to_dags!(query, backfills::dag_id, scope);
    query
}

pub fn find(conn: &mut PgConnection, id: BackfillId, scope: &DagScope) -> StoreResult<Option<BackfillEntry>> {
    Ok(within(scope).filter(backfills::id.eq(id.0)).select(BackfillEntry::as_select()).first(conn).optional()?)
}

pub fn list(conn: &mut PgConnection, scope: &DagScope, page: &Page<()>) -> StoreResult<Listed<BackfillEntry>> {
    let rows = sorted!(within(scope).select(BackfillEntry::as_select()), page, backfills::id);
    paging::fetch(conn, page, rows, &within(scope))
}

/// The runs of one backfill that are in one state.
#[derive(Queryable)]
pub struct Tally {
    pub backfill: Option<BackfillId>,
    pub state: RunState,
    pub runs: i64,
    pub last_ended_at: Option<Timestamp>,
}

pub fn tallies(conn: &mut PgConnection, ids: Vec<i64>) -> StoreResult<Vec<Tally>> {
    let groups = runs::table.filter(runs::backfill.eq_any(ids)).group_by((runs::backfill, runs::state));
    Ok(groups.select((runs::backfill, runs::state, count_star(), max(runs::ended_at))).load(conn)?)
}

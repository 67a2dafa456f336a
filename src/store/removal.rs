//! Deleting runs and DAGs.
//!
//! A run's own row goes under the step lock, and leaves its key in `deleted_runs`. All else of it can be reached only
//! through that row, so [`sweep`] can take its time, without the lock, and go on after a crash.

use diesel::{
    prelude::*,
    sql_types::{Array, BigInt},
};

use super::{
    StoreResult,
    schema::{backfills, dag_specs, dag_versions, dags, dataset_deliveries, deleted_runs, runs},
};
use crate::model::{
    ids::{BackfillId, RunKey},
    state::{RunState, RunType},
};

/// The most rows that one statement of a sweep deletes.
const SWEEP_ROWS: usize = 5000;
const PARTS_OF_RUNS: [&str; 6] =
    ["log_chunks", "archived_logs", "xcoms", "earlier_tries", "task_instances", "dataset_deliveries"];

/// Returns the runs that were live, which boards must be told of.
pub fn delete_runs(conn: &mut PgConnection, keys: &[RunKey]) -> StoreResult<Vec<RunKey>> {
    let doomed = runs::table.filter(runs::key.eq_any(keys.iter().map(|key| key.0)));
    let gone: Vec<(RunKey, bool)> = diesel::delete(doomed).returning((runs::key, runs::is_live)).get_results(conn)?;
    let rows: Vec<_> = gone.iter().map(|(key, _)| deleted_runs::run.eq(key.0)).collect();
    diesel::insert_into(deleted_runs::table).values(rows).execute(conn)?;
    Ok(gone.into_iter().filter_map(|(key, is_live)| is_live.then_some(key)).collect())
}

/// The latest made first, so that what still runs is the first to go.
pub fn some_runs(conn: &mut PgConnection, dag_id: &str, limit: i64) -> StoreResult<Vec<RunKey>> {
    Ok(runs::table.filter(runs::dag_id.eq(dag_id)).select(runs::key).order(runs::key.desc()).limit(limit).load(conn)?)
}

/// The runs that a backfill made and that never started.
pub fn unstarted_runs(conn: &mut PgConnection, backfill: BackfillId) -> StoreResult<Vec<RunKey>> {
    let made = runs::backfill.eq(backfill.0).and(runs::run_type.eq(RunType::Backfill.as_str()));
    let unstarted = runs::state.eq(RunState::Queued.as_str()).and(runs::clear_number.eq(0));
    Ok(runs::table.filter(made.and(unstarted)).select(runs::key).load(conn)?)
}

/// Keeps a DAG from getting new runs. False if there is no such DAG.
pub fn deactivate(conn: &mut PgConnection, dag_id: &str) -> StoreResult<bool> {
    Ok(diesel::update(dags::table.find(dag_id)).set(dags::is_active.eq(false)).execute(conn)? > 0)
}

/// Deletes a DAG that has no runs left. The event log keeps what it says of it.
pub fn delete_dag(conn: &mut PgConnection, dag_id: &str) -> StoreResult<()> {
    let queued = dataset_deliveries::dag_id.eq(dag_id).and(dataset_deliveries::run.is_null());
    diesel::delete(dataset_deliveries::table.filter(queued)).execute(conn)?;
    diesel::delete(backfills::table.filter(backfills::dag_id.eq(dag_id))).execute(conn)?;
    diesel::delete(dags::table.find(dag_id)).execute(conn)?;
    let versions = diesel::delete(dag_versions::table.filter(dag_versions::dag_id.eq(dag_id)));
    let digests: Vec<String> = versions.returning(dag_versions::spec_digest).get_results(conn)?;
    // A spec holds its DAG's id, so no other DAG shares it.
    diesel::delete(dag_specs::table.filter(dag_specs::digest.eq_any(digests))).execute(conn)?;
    Ok(())
}

/// Deletes a bounded part of what deleted runs have left behind. False once there is nothing left.
pub fn sweep(conn: &mut PgConnection) -> StoreResult<bool> {
    let keys: Vec<i64> =
        deleted_runs::table.select(deleted_runs::run).order(deleted_runs::run).limit(500).load(conn)?;
    if keys.is_empty() {
        return Ok(false);
    }
    for table in PARTS_OF_RUNS {
        // In key order, so that the planner reads the index even where it expects to find the rows at once.
        let found = format!("SELECT ctid FROM {table} WHERE run = ANY($1) ORDER BY run LIMIT {SWEEP_ROWS} FOR UPDATE");
        let statement = diesel::sql_query(format!("DELETE FROM {table} WHERE ctid = ANY(ARRAY({found}))"));
        if statement.bind::<Array<BigInt>, _>(&keys).execute(conn)? == SWEEP_ROWS {
            return Ok(true);
        }
    }
    diesel::delete(deleted_runs::table.filter(deleted_runs::run.eq_any(keys))).execute(conn)?;
    Ok(true)
}

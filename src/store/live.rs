//! Reading what is stored onto the board.

use std::collections::{BTreeSet, HashMap};

use diesel::{
    dsl::sql,
    prelude::*,
    sql_types::{Array, BigInt, Bool, Integer, Text},
};

use super::{
    Json, Label, StoreResult,
    instances::InstanceRow,
    plans::Plans,
    runs::RunRow,
    schema::{backfills, chores, dags, pools, reserved_queues, runs, task_instances},
    workers,
};
use crate::{
    model::{
        ids::{BackfillId, ChoreId, InstanceKey, LeaseId, Name, RunKey, VersionId, WorkerId},
        job::Chore,
        time::{Interval, Timestamp},
        touched::Touched,
    },
    rules::board::{Backfill, Board, Capacity, ChoreRecord, DagRecord, Instances, Lease, Pool},
};

/// Names everything that belongs on a board.
pub fn everything(conn: &mut PgConnection) -> StoreResult<Touched> {
    Ok(Touched {
        whole_runs: runs::table.filter(runs::is_live).select(runs::key).load(conn)?.into_iter().collect(),
        dags: dags::table.select(dags::dag_id).load::<Label>(conn)?.into_iter().map(|id| id.0).collect(),
        chores: chores::table.select(chores::id).load(conn)?.into_iter().collect(),
        capacity: true,
        ..Touched::default()
    })
}

/// Makes what `touched` names the same on the board as in the database.
pub fn reload(conn: &mut PgConnection, plans: &Plans, board: &mut Board, touched: &Touched) -> StoreResult<()> {
    // These go first. A step that failed may have given out lease ids that another replica has used since.
    touched.whole_runs.iter().for_each(|&key| drop(board.remove_run(key)));
    touched.chores.iter().for_each(|&id| board.put_chore(id, None));
    if touched.capacity {
        board.put_capacity(capacity(conn)?);
    }
    if !touched.dags.is_empty() {
        reload_dags(conn, plans, board, &touched.dags)?;
    }
    let instances: Vec<&InstanceKey> = touched.instances.iter().filter(|key| board.has_run(key.run)).collect();
    let records: Vec<RunKey> = touched.runs.iter().copied().filter(|&key| board.has_run(key)).collect();
    for row in instance_rows(conn, &instances)? {
        let (key, instance) = row.into_parts();
        board.put_instance(&key, instance);
    }
    for row in run_rows(conn, &records)? {
        board.put_run_record(row.into());
    }
    let whole: Vec<RunKey> = touched.whole_runs.iter().copied().collect();
    let (live, ended): (Vec<RunRow>, Vec<RunRow>) = run_rows(conn, &whole)?.into_iter().partition(|row| row.is_live);
    ended.iter().for_each(|row| board.stir_past_of(&row.dag_id.0));
    put_runs(conn, plans, board, live)?;
    if !touched.chores.is_empty() {
        reload_chores(conn, board, &touched.chores)?;
    }
    Ok(())
}

/// Puts finished runs on the board, for a caller who is about to change them.
pub fn fetch_runs(conn: &mut PgConnection, plans: &Plans, board: &mut Board, keys: &[RunKey]) -> StoreResult<()> {
    let missing: Vec<RunKey> = keys.iter().copied().filter(|&key| !board.has_run(key)).collect();
    let rows = run_rows(conn, &missing)?;
    put_runs(conn, plans, board, rows)
}

fn run_rows(conn: &mut PgConnection, keys: &[RunKey]) -> StoreResult<Vec<RunRow>> {
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    let keys: Vec<i64> = keys.iter().map(|key| key.0).collect();
    Ok(runs::table.filter(runs::key.eq_any(keys)).select(RunRow::as_select()).load(conn)?)
}

fn instance_rows(conn: &mut PgConnection, keys: &[&InstanceKey]) -> StoreResult<Vec<InstanceRow>> {
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    let is_wanted = sql::<Bool>("(run, task_id, map_index) IN (SELECT * FROM unnest(")
        .bind::<Array<BigInt>, _>(keys.iter().map(|key| key.run.0).collect::<Vec<_>>())
        .sql(", ")
        .bind::<Array<Text>, _>(keys.iter().map(|key| &*key.task_id).collect::<Vec<_>>())
        .sql(", ")
        .bind::<Array<Integer>, _>(keys.iter().map(|key| key.map_index).collect::<Vec<_>>())
        .sql("))");
    Ok(task_instances::table.filter(is_wanted).select(InstanceRow::as_select()).load(conn)?)
}

fn put_runs(conn: &mut PgConnection, plans: &Plans, board: &mut Board, rows: Vec<RunRow>) -> StoreResult<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let plans = plans.get_many(conn, rows.iter().map(|row| row.version))?;
    let of_runs = task_instances::run.eq_any(rows.iter().map(|row| row.key.0).collect::<Vec<_>>());
    let mut instances: HashMap<RunKey, Instances> = HashMap::new();
    let query = task_instances::table.filter(of_runs).select(InstanceRow::as_select());
    for row in query.load_iter::<InstanceRow, diesel::pg::PgRowByRowLoadingMode>(conn)? {
        let (key, instance) = row?.into_parts();
        instances.entry(key.run).or_default().insert((key.task_id, key.map_index), instance);
    }
    for row in rows {
        if let Some(plan) = plans.get(&row.version) {
            let instances = instances.remove(&row.key).unwrap_or_default();
            board.put_run(row.into(), plan.clone(), instances);
        }
    }
    Ok(())
}

fn reload_dags(conn: &mut PgConnection, plans: &Plans, board: &mut Board, ids: &BTreeSet<Name>) -> StoreResult<()> {
    type Row = (Label, VersionId, bool, bool, Option<Timestamp>, Option<Timestamp>);
    let rows: Vec<Row> = dags::table
        .filter(dags::dag_id.eq_any(ids.iter().map(|id| &**id).collect::<Vec<_>>()))
        .select((
            dags::dag_id,
            dags::version,
            dags::is_paused,
            dags::is_active,
            dags::last_interval_start,
            dags::last_interval_end,
        ))
        .load(conn)?;
    let plans = plans.get_many(conn, rows.iter().map(|row| row.1))?;
    let records = rows.into_iter().filter_map(|(dag_id, version, is_paused, is_active, start, end)| {
        let last_interval = start.zip(end).map(|(start, end)| Interval { start, end });
        Some((dag_id.0, DagRecord { plan: plans.get(&version)?.clone(), is_paused, is_active, last_interval }))
    });
    let mut records: HashMap<Name, DagRecord> = records.collect();
    ids.iter().for_each(|dag_id| board.put_dag(dag_id, records.remove(dag_id)));
    Ok(())
}

fn reload_chores(conn: &mut PgConnection, board: &mut Board, ids: &BTreeSet<ChoreId>) -> StoreResult<()> {
    type Row = (ChoreId, Json<Chore>, Option<Label>, Option<LeaseId>, Option<WorkerId>);
    let rows: Vec<Row> =
        chores::table.filter(chores::id.eq_any(ids.iter().map(|id| id.0).collect::<Vec<_>>())).load(conn)?;
    for (id, chore, queue, lease, worker) in rows {
        let lease = lease.zip(worker).map(|(id, worker)| Lease::new(id, worker));
        board.put_chore(id, Some(ChoreRecord { chore: chore.0.into(), queue: queue.map(|queue| queue.0), lease }));
    }
    Ok(())
}

fn capacity(conn: &mut PgConnection) -> StoreResult<Capacity> {
    let pools: Vec<(Label, i32, bool)> =
        pools::table.select((pools::name, pools::slots, pools::include_deferred)).load(conn)?;
    let backfills: Vec<(BackfillId, i32, bool)> = backfills::table
        .filter(backfills::cancelled_at.is_null())
        .select((backfills::id, backfills::max_active_runs, backfills::is_paused))
        .load(conn)?;
    let reserved: Vec<Label> = reserved_queues::table.select(reserved_queues::queue).load(conn)?;
    let pool = |(name, slots, include_deferred): (Label, i32, bool)| {
        (name.0, Pool { slots: slots.try_into().ok(), include_deferred })
    };
    let backfill = |(id, runs, is_paused): (BackfillId, i32, bool)| {
        (id, Backfill { max_active_runs: runs.unsigned_abs(), is_paused })
    };
    Ok(Capacity {
        pools: pools.into_iter().map(pool).collect(),
        backfills: backfills.into_iter().map(backfill).collect(),
        workers: workers::all(conn)?.into_iter().map(|row| (row.id, row.into())).collect(),
        reserved_queues: reserved.into_iter().map(|queue| queue.0).collect(),
    })
}

//! Storing runs that ended somewhere else.

use diesel::{
    dsl::sql,
    prelude::*,
    sql_types::{Array, BigInt, Jsonb},
};
use serde::Serialize;

use super::{StoreResult, instances::InstanceRow, runs::RunRow, schema::dags};
use crate::model::{ids::RunKey, time::Interval};

#[derive(Serialize)]
pub struct Noted<Row> {
    #[serde(flatten)]
    pub row: Row,
    pub note: Option<String>,
}

#[derive(QueryableByName)]
struct Stored {
    #[diesel(sql_type = BigInt)]
    key: RunKey,
}

pub fn fresh_keys(conn: &mut PgConnection, count: usize) -> StoreResult<Vec<RunKey>> {
    let keys = format!("ARRAY(SELECT nextval('imported_run_keys') FROM generate_series(1, {count}))");
    Ok(diesel::select(sql::<Array<BigInt>>(&keys)).get_result(conn)?)
}

/// Stores the runs whose ids and dates are free, with their instances, and returns how many those are.
pub fn insert(
    conn: &mut PgConnection,
    runs: &[Noted<RunRow>],
    mut instances: Vec<Noted<InstanceRow>>,
) -> StoreResult<usize> {
    let stored: Vec<Stored> = diesel::sql_query(
        "INSERT INTO runs SELECT * FROM jsonb_populate_recordset(NULL::runs, $1) ON CONFLICT DO NOTHING RETURNING key",
    )
    .bind::<Jsonb, _>(serde_json::json!(runs))
    .load(conn)?;
    instances.retain(|instance| stored.iter().any(|run| run.key == instance.row.run));
    diesel::sql_query("INSERT INTO task_instances SELECT * FROM jsonb_populate_recordset(NULL::task_instances, $1)")
        .bind::<Jsonb, _>(serde_json::json!(instances))
        .execute(conn)?;
    Ok(stored.len())
}

/// Makes the DAG's schedule go on after `interval`, unless it is further already.
pub fn advance_schedule(conn: &mut PgConnection, dag_id: &str, interval: Interval) -> StoreResult<()> {
    let behind = dags::last_interval_end.is_null().or(dags::last_interval_end.lt(interval.end));
    diesel::update(dags::table.find(dag_id).filter(behind))
        .set((dags::last_interval_start.eq(interval.start), dags::last_interval_end.eq(interval.end)))
        .execute(conn)?;
    Ok(())
}

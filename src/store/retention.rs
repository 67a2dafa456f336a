//! Finding and deleting old history, a small batch at a time.

use diesel::{
    prelude::*,
    sql_types::{BigInt, Text, Timestamptz},
};

use super::{StoreResult, schema::dags};
use crate::model::{ids::RunKey, time::Timestamp};

const BATCH: i64 = 2000;

pub fn dag_ids(conn: &mut PgConnection) -> StoreResult<Vec<String>> {
    Ok(dags::table.select(dags::dag_id).order(dags::dag_id).load(conn)?)
}

#[derive(QueryableByName)]
pub struct OldRun {
    #[diesel(sql_type = BigInt)]
    pub key: RunKey,
    #[diesel(sql_type = Timestamptz)]
    pub logical_date: Timestamp,
}

/// The next runs of a DAG, by logical date, that ended before a moment and that scheduling will not ask about.
///
/// Any run to come, and each live one, looks back to the run before it, the scheduled run before it, and the
/// successful run before it. Those stay.
pub fn old_runs(
    conn: &mut PgConnection,
    dag_id: &str,
    before: Timestamp,
    after: Timestamp,
) -> StoreResult<Vec<OldRun>> {
    let latest = |which: &str| {
        format!(
            "(SELECT key FROM runs WHERE dag_id = $1 AND logical_date < mark AND {which}
              ORDER BY logical_date DESC LIMIT 1)"
        )
    };
    let needed = [latest("true"), latest("run_type <> 'manual'"), latest("state = 'success'")].join(", ");
    let statement = diesel::sql_query(format!(
        "WITH marks (mark) AS (
             SELECT logical_date FROM runs WHERE dag_id = $1 AND state IN ('queued', 'running')
             UNION ALL VALUES ('infinity'::timestamptz)
         ), needed AS MATERIALIZED (SELECT unnest(ARRAY[{needed}]) AS key FROM marks)
         SELECT key, logical_date FROM runs
         WHERE dag_id = $1 AND logical_date > $3 AND ended_at < $2 AND NOT is_live
             AND NOT EXISTS (SELECT FROM needed WHERE needed.key = runs.key)
         ORDER BY logical_date LIMIT 200"
    ));
    Ok(statement.bind::<Text, _>(dag_id).bind::<Timestamptz, _>(before).bind::<Timestamptz, _>(after).load(conn)?)
}

/// What is kept apart from runs.
#[derive(Clone, Copy, Debug)]
pub enum Kept {
    Events,
    DatasetEvents,
    Backfills,
    Versions,
}

impl Kept {
    /// Its table, and which rows may go if `$1` is the moment before which history is not kept.
    fn old_rows(self) -> (&'static str, &'static str) {
        match self {
            // A webhook has come only as far as the last event that it asked for, so its filters count too.
            Self::Events => (
                "events",
                "at < $1 AND id < (SELECT max(id) FROM events) AND NOT EXISTS (
                     SELECT FROM webhooks AS hook WHERE hook.active AND hook.delivered_through < events.id
                         AND (hook.events = '{}' OR events.event = ANY(hook.events))
                         AND (hook.dag_ids = '{}' OR events.dag_id = ANY(hook.dag_ids)))",
            ),
            Self::DatasetEvents => {
                ("dataset_events", "at < $1 AND NOT EXISTS (SELECT FROM dataset_deliveries WHERE event = id)")
            }
            Self::Backfills => ("backfills", "created_at < $1 AND NOT EXISTS (SELECT FROM runs WHERE backfill = id)"),
            // The last ten stay, whatever their age, to roll back to.
            Self::Versions => (
                "dag_versions",
                "created_at < $1 AND NOT EXISTS (SELECT FROM dags WHERE version = id)
                 AND number + 10 <= (SELECT max(number) FROM dag_versions v WHERE v.dag_id = dag_versions.dag_id)
                 AND NOT EXISTS (SELECT FROM runs WHERE runs.dag_id = dag_versions.dag_id AND version = id)",
            ),
        }
    }

    pub fn count_old(self, conn: &mut PgConnection, before: Timestamp) -> StoreResult<u64> {
        #[derive(QueryableByName)]
        struct Count {
            #[diesel(sql_type = BigInt)]
            count: i64,
        }
        let (table, is_old) = self.old_rows();
        let statement = diesel::sql_query(format!("SELECT count(*) FROM {table} WHERE {is_old}"));
        Ok(statement.bind::<Timestamptz, _>(before).get_result::<Count>(conn)?.count.unsigned_abs())
    }

    /// Returns how many it deleted; none once there are no more.
    pub fn delete_some(self, conn: &mut PgConnection, before: Timestamp) -> StoreResult<u64> {
        let (table, is_old) = self.old_rows();
        let batch = format!("SELECT id FROM {table} WHERE {is_old} LIMIT {BATCH}");
        let statement = diesel::sql_query(format!("DELETE FROM {table} WHERE id = ANY(ARRAY({batch}))"));
        Ok(statement.bind::<Timestamptz, _>(before).execute(conn)? as u64)
    }
}

/// Call it under the step lock, so that no deploy is about to use one.
pub fn delete_unused_specs(conn: &mut PgConnection) -> StoreResult<()> {
    diesel::sql_query("DELETE FROM dag_specs WHERE NOT EXISTS (SELECT FROM dag_versions WHERE spec_digest = digest)")
        .execute(conn)?;
    Ok(())
}

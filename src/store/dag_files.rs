//! The files that define DAGs, as they were last read, and the import errors among them.

use chrono::TimeDelta;
use diesel::{
    prelude::*,
    sql_types::{Bool, Interval, Jsonb, Text, Timestamptz},
};
use serde::Serialize;

use super::{
    StoreResult,
    schema::{bundles, dag_files, dags},
};
use crate::model::time::Timestamp;

#[derive(Clone, Debug, Serialize, Queryable, QueryableByName, Selectable)]
#[diesel(table_name = dag_files)]
pub struct FileRecord {
    pub bundle: String,
    pub file: String,
    pub inputs: String,
    /// The files of the bundle that it imported, opened or looked for.
    pub reads: Vec<String>,
    /// The DAGs that it keeps deployed.
    pub dag_ids: Vec<String>,
    pub error: Option<String>,
    /// Whether it is read again on a timer.
    pub follows_time: bool,
    /// Whether it is read again when a Variable or a connection changes.
    pub follows_secrets: bool,
    /// Whether one of its DAG ids belongs to another file.
    pub is_contested: bool,
}

pub fn of_bundle(conn: &mut PgConnection, bundle: &str) -> StoreResult<Vec<FileRecord>> {
    Ok(dag_files::table.filter(dag_files::bundle.eq(bundle)).select(FileRecord::as_select()).load(conn)?)
}

/// Also flags the DAGs of the files that have an error, and clears the flag of the others.
pub fn write(conn: &mut PgConnection, bundle: &str, records: &[FileRecord], now: Timestamp) -> StoreResult<()> {
    diesel::sql_query(
        "INSERT INTO dag_files AS old (bundle, file, inputs, reads, dag_ids, error, failed_at,
            follows_time, follows_secrets, is_contested, read_at)
        SELECT bundle, file, inputs, reads, dag_ids, error, CASE WHEN error IS NOT NULL THEN $2 END,
            follows_time, follows_secrets, is_contested, $2
        FROM jsonb_populate_recordset(NULL::dag_files, $1)
        ON CONFLICT (bundle, file) DO UPDATE SET
            inputs = excluded.inputs, reads = excluded.reads, dag_ids = excluded.dag_ids, error = excluded.error,
            failed_at = CASE WHEN old.error = excluded.error THEN old.failed_at ELSE excluded.failed_at END,
            follows_time = excluded.follows_time, follows_secrets = excluded.follows_secrets,
            is_contested = excluded.is_contested, read_at = excluded.read_at",
    )
    .bind::<Jsonb, _>(serde_json::json!(records))
    .bind::<Timestamptz, _>(now)
    .execute(conn)?;
    diesel::sql_query(
        "UPDATE dags SET has_import_errors = f.error IS NOT NULL FROM dag_files f
        WHERE f.bundle = $1 AND dags.bundle = $1 AND dags.file = f.file
            AND dags.is_active AND dags.has_import_errors <> (f.error IS NOT NULL)",
    )
    .bind::<Text, _>(bundle)
    .execute(conn)?;
    Ok(())
}

pub fn keep_only(conn: &mut PgConnection, bundle: &str, files: &[&str]) -> StoreResult<()> {
    let gone = dag_files::table.filter(dag_files::bundle.eq(bundle)).filter(dag_files::file.ne_all(files));
    diesel::delete(gone).execute(conn)?;
    Ok(())
}

pub fn request(conn: &mut PgConnection, bundle: &str, files: &[&str]) -> StoreResult<()> {
    let named = dag_files::table.filter(dag_files::bundle.eq(bundle)).filter(dag_files::file.eq_any(files));
    diesel::update(named).set(dag_files::is_requested.eq(true)).execute(conn)?;
    Ok(())
}

/// What has happened that may change what unchanged files give.
#[derive(Clone, Copy, Debug, Default)]
pub struct News {
    pub secrets_changed: bool,
    pub id_freed: bool,
}

/// Takes the files that are due to be read again, so that no other replica does. One that follows time is due
/// after `age`, or, while it fails, after as long as it has failed, up to ten minutes.
pub fn take_due(conn: &mut PgConnection, news: News, age: TimeDelta, now: Timestamp) -> StoreResult<Vec<FileRecord>> {
    let due = diesel::sql_query(
        "UPDATE dag_files SET read_at = $4, is_requested = false
        WHERE is_requested OR (follows_secrets AND $1) OR (is_contested AND $2)
            OR (follows_time AND $4 - read_at >= greatest($3, least(coalesce(read_at - failed_at, '0'), '10 min')))
        RETURNING *",
    );
    let due = due.bind::<Bool, _>(news.secrets_changed).bind::<Bool, _>(news.id_freed);
    Ok(due.bind::<Interval, _>(age).bind::<Timestamptz, _>(now).load(conn)?)
}

/// The files that define a DAG which has since been deleted.
pub fn with_deleted_dags(conn: &mut PgConnection, bundle: &str) -> StoreResult<Vec<String>> {
    let lacks_one = diesel::dsl::sql::<Bool>(
        "EXISTS (SELECT FROM unnest(dag_ids) AS wanted WHERE NOT EXISTS (SELECT FROM dags WHERE dag_id = wanted))",
    );
    Ok(dag_files::table.filter(dag_files::bundle.eq(bundle)).filter(lacks_one).select(dag_files::file).load(conn)?)
}

/// The active DAGs of a bundle, by id.
pub fn dags_of(conn: &mut PgConnection, bundle: &str) -> StoreResult<Vec<String>> {
    let active = dags::table.filter(dags::bundle.eq(bundle)).filter(dags::is_active).order(dags::dag_id);
    Ok(active.select(dags::dag_id).load(conn)?)
}

/// Every DAG that has come from a file, active or not.
pub fn dags_from(conn: &mut PgConnection, bundle: &str, file: &str) -> StoreResult<Vec<String>> {
    Ok(dags::table.filter(dags::bundle.eq(bundle)).filter(dags::file.eq(file)).select(dags::dag_id).load(conn)?)
}

#[derive(Clone, Debug, Queryable)]
pub struct ImportError {
    pub id: i64,
    pub bundle: String,
    pub folder: Option<String>,
    pub file: String,
    pub message: String,
    pub at: Timestamp,
    /// The DAGs that have come from the file.
    pub dag_ids: Vec<String>,
}

pub fn import_errors(conn: &mut PgConnection) -> StoreResult<Vec<ImportError>> {
    let dag_ids = diesel::dsl::sql::<diesel::sql_types::Array<Text>>(
        "ARRAY(SELECT dag_id FROM dags
            WHERE dags.bundle = dag_files.bundle AND dags.file = dag_files.file)",
    );
    let (message, at) = (dag_files::error.assume_not_null(), dag_files::failed_at.assume_not_null());
    let failed = dag_files::table.inner_join(bundles::table).filter(dag_files::error.is_not_null());
    let columns = (dag_files::id, dag_files::bundle, bundles::folder, dag_files::file, message, at, dag_ids);
    Ok(failed.select(columns).order(dag_files::id).load(conn)?)
}

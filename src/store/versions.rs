//! Which version of each DAG is deployed, and those before it. Writers hold the step lock.

use std::collections::HashSet;

use diesel::{
    prelude::*,
    sql_types::{BigInt, Binary, Integer, Jsonb, Nullable, Text, Timestamptz},
};
use serde::Serialize;
use serde_json::json;

use super::{
    Json, Label, StoreResult,
    schema::{dag_checks, dag_grants, dag_versions, dags, dataset_ties},
};
use crate::model::{
    dag::SPEC_FORMAT,
    deployment::{Caution, Origin},
    ids::{Name, VersionId},
    listing::{Listed, Page},
    time::{Interval, Timestamp},
};

/// A DAG as deployment finds it.
#[derive(Clone, Debug)]
pub struct Standing {
    pub dag_id: Name,
    pub origin: Origin,
    pub is_active: bool,
    pub is_paused: bool,
    pub last_interval: Option<Interval>,
    pub version: VersionId,
    pub number: i32,
    pub fingerprint: String,
    /// After a rollback: the fingerprint of what its file gives.
    pub overrides: Option<String>,
}

type StandingRow = (
    (Label, Option<String>, Option<String>, bool, bool),
    (Option<Timestamp>, Option<Timestamp>),
    (VersionId, i32, String, Option<String>),
);

/// The DAGs that have these ids, and the active ones of `bundle`.
pub fn standing(conn: &mut PgConnection, dag_ids: &[&str], bundle: Option<&str>) -> StoreResult<Vec<Standing>> {
    let rows: Vec<StandingRow> = dags::table
        .inner_join(dag_versions::table)
        .filter(dags::dag_id.eq_any(dag_ids).or(dags::bundle.eq(bundle).and(dags::is_active)))
        .select((
            (dags::dag_id, dags::bundle, dags::file, dags::is_active, dags::is_paused),
            (dags::last_interval_start, dags::last_interval_end),
            (dag_versions::id, dag_versions::number, dag_versions::fingerprint, dag_versions::overrides),
        ))
        .load(conn)?;
    let standing = |(dag, (start, end), (version, number, fingerprint, overrides)): StandingRow| {
        let (Label(dag_id), bundle, file, is_active, is_paused) = dag;
        let (origin, last_interval) = (Origin::new(bundle, file), start.zip(end));
        let last_interval = last_interval.map(|(start, end)| Interval { start, end });
        Standing { dag_id, origin, is_active, is_paused, last_interval, version, number, fingerprint, overrides }
    };
    Ok(rows.into_iter().map(standing).collect())
}

pub fn find(conn: &mut PgConnection, dag_id: &str) -> StoreResult<Option<Standing>> {
    Ok(standing(conn, &[dag_id], None)?.pop())
}

#[derive(Serialize)]
pub struct NewVersion<'a> {
    pub dag_id: &'a str,
    pub number: i32,
    pub spec_digest: String,
    pub spec: &'a str,
    pub fingerprint: &'a str,
    pub bundle_digest: Option<&'a str>,
    pub folder: Option<&'a str>,
    pub file: Option<&'a str>,
    pub volatile: bool,
    pub uses: &'a [String],
}

pub fn add(conn: &mut PgConnection, versions: &[NewVersion], by: Option<&str>, now: Timestamp) -> StoreResult<()> {
    diesel::sql_query(
        "WITH given AS (
            SELECT * FROM jsonb_to_recordset($1) AS given (dag_id text, number integer, spec_digest text, spec text,
                fingerprint text, bundle_digest text, folder text, file text, volatile boolean, uses text[])
        ), specs AS (
            INSERT INTO dag_specs SELECT spec_digest, $2, spec FROM given ON CONFLICT DO NOTHING
        )
        INSERT INTO dag_versions (dag_id, number, spec_digest, fingerprint, bundle_digest, folder, file, volatile,
            uses, created_by, created_at)
        SELECT dag_id, number, spec_digest, fingerprint, bundle_digest, folder, file, volatile, uses, $3, $4
        FROM given",
    )
    .bind::<Jsonb, _>(json!(versions))
    .bind::<Integer, _>(SPEC_FORMAT)
    .bind::<Nullable<Text>, _>(by)
    .bind::<Timestamptz, _>(now)
    .execute(conn)?;
    Ok(())
}

/// Adds the version after `current` as a copy of an earlier one.
pub fn copy(
    conn: &mut PgConnection,
    earlier: VersionId,
    current: &Standing,
    by: &str,
    now: Timestamp,
) -> StoreResult<()> {
    diesel::sql_query(
        "INSERT INTO dag_versions (dag_id, number, spec_digest, fingerprint, bundle_digest, folder, file, volatile,
            uses, document, restores, overrides, created_by, created_at)
        SELECT dag_id, $2, spec_digest, fingerprint, bundle_digest, folder, file, volatile, uses,
            document, number, $3, $4, $5
        FROM dag_versions WHERE id = $1",
    )
    .bind::<BigInt, _>(earlier.0)
    .bind::<Integer, _>(current.number + 1)
    .bind::<Text, _>(current.overrides.as_ref().unwrap_or(&current.fingerprint))
    .bind::<Text, _>(by)
    .bind::<Timestamptz, _>(now)
    .execute(conn)?;
    Ok(())
}

/// Keeps a document that was deployed by itself, as it was written, beside the DAG's version.
pub fn keep_document(conn: &mut PgConnection, dag_id: &str, document: &[u8]) -> StoreResult<()> {
    diesel::sql_query("UPDATE dag_versions SET document = $2 WHERE id = (SELECT version FROM dags WHERE dag_id = $1)")
        .bind::<Text, _>(dag_id)
        .bind::<Binary, _>(document)
        .execute(conn)?;
    Ok(())
}

pub fn document(conn: &mut PgConnection, version: VersionId) -> StoreResult<Option<Vec<u8>>> {
    Ok(dag_versions::table.find(version.0).select(dag_versions::document).first(conn)?)
}

/// A DAG that is to be active at one of its versions.
#[derive(Serialize)]
pub struct Activation<'a> {
    pub dag_id: &'a str,
    pub number: i32,
    /// Counts only if the DAG is new.
    pub is_paused: bool,
    pub tags: &'a [String],
    pub owners: Vec<&'a str>,
    pub bundle: Option<&'a str>,
    pub file: Option<&'a str>,
    pub warnings: Json<Vec<&'a Caution>>,
    pub pools: Vec<&'a str>,
    pub awaits: Vec<Name>,
}

pub fn activate(conn: &mut PgConnection, dags: &[Activation], now: Timestamp) -> StoreResult<()> {
    diesel::sql_query(
        "WITH given AS (
            SELECT * FROM jsonb_to_recordset($1) AS given (dag_id text, number integer, is_paused boolean, tags text[],
                owners text[], bundle text, file text, warnings text, pools text[], awaits text[])
        ), checks AS (
            INSERT INTO dag_checks SELECT dag_id, warnings, pools, awaits FROM given
            ON CONFLICT (dag_id) DO UPDATE SET
                warnings = excluded.warnings, pools = excluded.pools, awaits = excluded.awaits
        )
        INSERT INTO dags (dag_id, version, is_paused, is_active, tags, owners, bundle, file, last_parsed_at)
        SELECT dag_id, (SELECT id FROM dag_versions v WHERE (v.dag_id, v.number) = (given.dag_id, given.number)),
            is_paused, true, tags, owners, bundle, file, $2
        FROM given
        ON CONFLICT (dag_id) DO UPDATE SET
            version = excluded.version, is_active = true, tags = excluded.tags, owners = excluded.owners,
            bundle = excluded.bundle, file = excluded.file, last_parsed_at = excluded.last_parsed_at",
    )
    .bind::<Jsonb, _>(json!(dags))
    .bind::<Timestamptz, _>(now)
    .execute(conn)?;
    Ok(())
}

/// Those of these DAGs that are tied to a dataset or grant rights.
pub fn with_ties(conn: &mut PgConnection, dag_ids: &[&str]) -> StoreResult<HashSet<String>> {
    let granting = dag_grants::table.filter(dag_grants::dag_id.eq_any(dag_ids)).select(dag_grants::dag_id);
    let tied = dataset_ties::table.filter(dataset_ties::dag_id.eq_any(dag_ids)).select(dataset_ties::dag_id);
    Ok(granting.load::<String>(conn)?.into_iter().chain(tied.load::<String>(conn)?).collect())
}

pub fn note_parsed(conn: &mut PgConnection, dag_ids: &[&str], now: Timestamp) -> StoreResult<()> {
    diesel::update(dags::table.filter(dags::dag_id.eq_any(dag_ids))).set(dags::last_parsed_at.eq(now)).execute(conn)?;
    Ok(())
}

pub fn deactivate(conn: &mut PgConnection, dag_ids: &[&str]) -> StoreResult<()> {
    let named = dags::table.filter(dags::dag_id.eq_any(dag_ids));
    diesel::update(named).set((dags::is_active.eq(false), dags::has_import_errors.eq(false))).execute(conn)?;
    Ok(())
}

#[derive(Clone, Debug, Queryable, Selectable)]
#[diesel(table_name = dag_versions)]
pub struct VersionEntry {
    pub id: VersionId,
    pub number: i32,
    pub spec_digest: String,
    pub bundle_digest: Option<String>,
    pub file: Option<String>,
    pub volatile: bool,
    pub uses: Vec<String>,
    pub restores: Option<i32>,
    pub fingerprint: String,
    pub created_at: Timestamp,
    pub created_by: Option<String>,
}

pub fn list(conn: &mut PgConnection, dag_id: &str, page: Page<()>) -> StoreResult<Listed<VersionEntry>> {
    let all = dag_versions::table.filter(dag_versions::dag_id.eq(dag_id));
    let query = all.select(VersionEntry::as_select()).limit(page.limit).offset(page.offset).into_boxed();
    let items = super::sorted!(query, page, dag_versions::number).load(conn)?;
    Ok(Listed { items, total: all.count().get_result(conn)? })
}

pub fn numbered(conn: &mut PgConnection, dag_id: &str, number: i32) -> StoreResult<Option<VersionEntry>> {
    let named = dag_versions::table.filter(dag_versions::dag_id.eq(dag_id)).filter(dag_versions::number.eq(number));
    Ok(named.select(VersionEntry::as_select()).first(conn).optional()?)
}

/// What the warnings of an active DAG are made from.
#[derive(Queryable)]
pub struct Checks {
    pub dag_id: Label,
    pub version: VersionId,
    pub parsed_at: Timestamp,
    pub warnings: Json<Vec<Caution>>,
    pub pools: Vec<String>,
    /// The DAGs that its sensors wait for.
    pub awaits: Vec<String>,
}

/// Leaves out the DAGs that cannot have a warning.
pub fn checks(conn: &mut PgConnection, dag_ids: Option<&[&str]>, present_pools: &[String]) -> StoreResult<Vec<Checks>> {
    use dag_checks::{awaits, pools, warnings};
    let has_pools = pools.is_contained_by(present_pools);
    let mut query = dag_checks::table
        .inner_join(dags::table)
        .filter(dags::is_active)
        .filter(warnings.ne("[]").or(awaits.ne(Vec::<String>::new())).or(diesel::dsl::not(has_pools)))
        .select((dags::dag_id, dags::version, dags::last_parsed_at, warnings, pools, awaits))
        .order(dags::dag_id)
        .into_boxed();
    if let Some(dag_ids) = dag_ids {
        query = query.filter(dags::dag_id.eq_any(dag_ids));
    }
    Ok(query.load(conn)?)
}

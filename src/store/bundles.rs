//! Bundles: their content, stored by hash, and their revisions.

use std::collections::{BTreeSet, HashMap};

use bytes::Bytes;
use diesel::{connection::SimpleConnection, dsl::exists, prelude::*, sql_types};

use super::{
    Json, StoreError, StoreResult,
    schema::{blobs, bundle_revisions, bundles, manifests, reserved_queues},
};
use crate::model::{
    dag::{BundleRef, Manifest},
    deployment::Revision,
    time::Timestamp,
};

/// Shared by those who store content, and held alone to remove it.
const CONTENT_LOCK: i64 = 7_233_451_688_123_010;

/// Held by the session of the replica that scans the watched folder.
const FOLDER_LOCK: i64 = 7_233_451_688_123_011;

/// Stores whatever of a bundle is not there yet.
pub fn store(
    conn: &mut PgConnection,
    manifest: &Manifest,
    contents: &HashMap<String, Bytes>,
    now: Timestamp,
) -> StoreResult<()> {
    let digest = manifest.digest();
    conn.transaction(|conn| {
        conn.batch_execute(&format!("SELECT pg_advisory_xact_lock_shared({CONTENT_LOCK})"))?;
        if diesel::update(manifests::table.find(&digest)).set(manifests::offered_at.eq(now)).execute(conn)? > 0 {
            return Ok(());
        }
        // In order, so that two deploys which share files cannot deadlock.
        let mut missing: BTreeSet<&String> = contents.keys().collect();
        let present = blobs::table.filter(blobs::digest.eq_any(&missing)).select(blobs::digest).load::<String>(conn)?;
        for digest in &present {
            missing.remove(digest);
        }
        for batch in Vec::from_iter(missing).chunks(500) {
            let rows = batch.iter().map(|&digest| (blobs::digest.eq(digest), blobs::content.eq(&contents[digest][..])));
            diesel::insert_into(blobs::table).values(Vec::from_iter(rows)).on_conflict_do_nothing().execute(conn)?;
        }
        let text = serde_json::json!(manifest).to_string();
        diesel::insert_into(manifests::table)
            .values((manifests::digest.eq(&digest), manifests::manifest.eq(text), manifests::offered_at.eq(now)))
            .on_conflict_do_nothing()
            .execute(conn)?;
        Ok::<_, StoreError>(())
    })
}

pub fn manifest(conn: &mut PgConnection, digest: &str) -> StoreResult<Option<Manifest>> {
    let found = manifests::table.find(digest).select(manifests::manifest).first::<Json<Manifest>>(conn);
    Ok(found.optional()?.map(|manifest| manifest.0))
}

pub fn contents(conn: &mut PgConnection, digests: &[&str]) -> StoreResult<HashMap<String, Bytes>> {
    let rows = blobs::table.filter(blobs::digest.eq_any(digests)).load::<(String, Vec<u8>)>(conn)?;
    Ok(rows.into_iter().map(|(digest, content)| (digest, content.into())).collect())
}

/// Removes the content that no version or revision refers to, and that no deploy has brought since `before`.
pub fn sweep(conn: &mut PgConnection, before: Timestamp) -> StoreResult<()> {
    conn.transaction(|conn| {
        conn.batch_execute(&format!("SELECT pg_advisory_xact_lock({CONTENT_LOCK})"))?;
        let removed = diesel::sql_query(
            "DELETE FROM manifests m WHERE offered_at < $1
                AND NOT EXISTS (SELECT FROM dag_versions WHERE bundle_digest = m.digest)
                AND NOT EXISTS (SELECT FROM bundles WHERE digest = m.digest)
                AND NOT EXISTS (SELECT FROM bundle_revisions WHERE digest = m.digest)",
        );
        if removed.bind::<sql_types::Timestamptz, _>(before).execute(conn)? > 0 {
            conn.batch_execute(
                "DELETE FROM blobs WHERE digest IN (
                    SELECT digest FROM blobs
                    EXCEPT SELECT file.value ->> 'digest' FROM manifests, json_each(manifest::json -> 'files') file)",
            )?;
        }
        Ok::<_, StoreError>(())
    })
}

/// A bundle as it is now.
#[derive(Clone, Debug)]
pub struct Current {
    pub revision: Revision,
    pub folder: Option<String>,
}

impl Current {
    pub fn reference(&self) -> BundleRef {
        BundleRef { digest: self.revision.digest.clone(), folder: self.folder.as_ref().map(Into::into) }
    }
}

type RevisionRow = (String, i32, String, Timestamp, Option<String>);

fn revision((name, number, digest, deployed_at, deployed_by): RevisionRow) -> Revision {
    Revision { name, number, digest, deployed_at, deployed_by }
}

/// All bundles by name, or the one that has `name`.
pub fn list(conn: &mut PgConnection, name: Option<&str>) -> StoreResult<Vec<Current>> {
    let row = (bundles::name, bundles::revision, bundles::digest, bundles::deployed_at, bundles::deployed_by);
    let mut query = bundles::table.select((row, bundles::folder)).order(bundles::name).into_boxed();
    if let Some(name) = name {
        query = query.filter(bundles::name.eq(name));
    }
    let rows = query.load::<(RevisionRow, Option<String>)>(conn)?;
    Ok(rows.into_iter().map(|(row, folder)| Current { revision: revision(row), folder }).collect())
}

pub fn find(conn: &mut PgConnection, name: &str) -> StoreResult<Option<Current>> {
    Ok(list(conn, Some(name))?.pop())
}

/// Oldest first.
pub fn revisions(conn: &mut PgConnection, name: &str) -> StoreResult<Vec<Revision>> {
    let rows = bundle_revisions::table.filter(bundle_revisions::name.eq(name)).order(bundle_revisions::revision);
    Ok(rows.load(conn)?.into_iter().map(revision).collect())
}

/// Makes `next` the bundle's present state. A watched folder keeps no revisions: its DAGs' versions are its history.
pub fn advance(conn: &mut PgConnection, next: &Current) -> StoreResult<()> {
    let Revision { name, number, digest, deployed_at, deployed_by } = &next.revision;
    let state = (
        bundles::revision.eq(number),
        bundles::digest.eq(digest),
        bundles::folder.eq(&next.folder),
        bundles::deployed_at.eq(deployed_at),
        bundles::deployed_by.eq(deployed_by),
    );
    let row = diesel::insert_into(bundles::table).values((bundles::name.eq(name), state));
    row.on_conflict(bundles::name).do_update().set(state).execute(conn)?;
    if next.folder.is_none() {
        let row = (
            bundle_revisions::name.eq(name),
            bundle_revisions::revision.eq(number),
            bundle_revisions::digest.eq(digest),
            bundle_revisions::deployed_at.eq(deployed_at),
            bundle_revisions::deployed_by.eq(deployed_by),
        );
        diesel::insert_into(bundle_revisions::table).values(row).execute(conn)?;
    }
    Ok(())
}

pub fn delete(conn: &mut PgConnection, name: &str) -> StoreResult<()> {
    diesel::delete(bundles::table.find(name)).execute(conn)?;
    Ok(())
}

/// Whether a worker has ever joined that is a process of its own, and so may not see the watched folder.
pub fn has_separate_workers(conn: &mut PgConnection) -> StoreResult<bool> {
    Ok(diesel::select(exists(reserved_queues::table.select(reserved_queues::queue))).get_result(conn)?)
}

/// Takes or keeps the turn to scan the watched folder. It passes on when this session ends or is silent for `idle`.
pub fn hold_folder(conn: &mut PgConnection, idle: std::time::Duration) -> StoreResult<bool> {
    conn.batch_execute(&format!("SET idle_session_timeout = '{}s'", idle.as_secs()))?;
    let lock = diesel::dsl::sql::<sql_types::Bool>(&format!("pg_try_advisory_lock({FOLDER_LOCK})"));
    Ok(diesel::select(lock).get_result(conn)?)
}

//! Looking at bundles, going back to an earlier revision, deleting them, and handing their files to workers.

use bytes::Bytes;
use diesel::PgConnection;
use serde_json::json;

use super::{Deployed, release::deactivate};
use crate::{
    auth::{Action, Caller, Resource},
    model::{
        dag::Manifest,
        deployment::{Revision, WATCHED},
        ids::Name,
        listing::{DagScope, Listed, Page},
    },
    service::{Error, Result, Service},
    store::{
        bundles::{self, Current},
        dag_files,
    },
};

pub struct BundleState {
    pub revision: Revision,
    /// Set for the watched folder.
    pub folder: Option<String>,
    /// Its active DAGs, as far as the caller may read them.
    pub dag_ids: Vec<String>,
}

impl Service {
    pub async fn bundles(&self, caller: &Caller, page: Page<()>) -> Result<Listed<BundleState>> {
        caller.require(Action::Read, Resource::Deployments)?;
        let readable = caller.readable_dags();
        let list = move |conn: &mut _| {
            let Listed { items, total } = page.of(bundles::list(conn, None)?);
            let items = items.into_iter().map(|current| state(conn, current, &readable)).collect::<Result<_>>()?;
            Ok(Listed { items, total })
        };
        self.db.run(list).await
    }

    pub async fn bundle(&self, caller: &Caller, name: String) -> Result<BundleState> {
        caller.require(Action::Read, Resource::Deployments)?;
        let readable = caller.readable_dags();
        self.db.run(move |conn| find(conn, &name).and_then(|current| state(conn, current, &readable))).await
    }

    pub async fn bundle_revisions(&self, caller: &Caller, name: String, page: Page<()>) -> Result<Listed<Revision>> {
        caller.require(Action::Read, Resource::Deployments)?;
        Ok(page.of(self.revisions(name).await?))
    }

    async fn revisions(&self, name: String) -> Result<Vec<Revision>> {
        self.db.run(move |conn| find(conn, &name).and_then(|_| Ok(bundles::revisions(conn, &name)?))).await
    }

    /// Deploys the files of an earlier revision again, as an upload of them would.
    pub async fn roll_back_bundle(&self, caller: &Caller, name: &str, number: i32, dry_run: bool) -> Result<Deployed> {
        caller.require(Action::Create, Resource::Deployments)?;
        let earlier = self.revisions(name.to_owned()).await?.into_iter().find(|revision| revision.number == number);
        let earlier = earlier.ok_or_else(|| Error::not_found(format!("bundle `{name}` has no revision {number}")))?;
        let everything = self.bundle_manifest(earlier.digest.clone()).await?.files.into_keys().collect();
        let bundle = self.load_bundle(earlier.digest, everything).await?;
        self.deploy_files(caller, name, bundle, caller.audit("rollback_bundle"), dry_run).await
    }

    /// Deactivates its DAGs. Their history stays, and so does the code that their versions need.
    pub async fn delete_bundle(&self, caller: &Caller, name: String) -> Result<()> {
        caller.require(Action::Delete, Resource::Deployments)?;
        if name == WATCHED && self.settings.dags_folder.is_some() {
            return Err(Error::conflict(
                "this server watches that folder; delete its files, or stop watching it first",
            ));
        }
        let audit = caller.audit("delete_bundle").with_extra(&json!({"bundle": name}));
        self.scheduler
            .transact(move |conn, announcement| {
                find(conn, &name)?;
                let dag_ids: Vec<Name> = dag_files::dags_of(conn, &name)?.into_iter().map(Name::from).collect();
                bundles::delete(conn, &name)?;
                announcement.events.push(audit.clone());
                deactivate(conn, announcement, &dag_ids, audit.owner.as_ref())
            })
            .await
    }

    /// For workers, as are the blobs.
    pub(in crate::service) async fn bundle_manifest(&self, digest: String) -> Result<Manifest> {
        let missing = Error::not_found(format!("no bundle has the digest {digest}"));
        self.db.run(move |conn| bundles::manifest(conn, &digest)).await?.ok_or(missing)
    }

    pub(in crate::service) async fn bundle_blobs(&self, digests: Vec<String>) -> Result<Vec<Bytes>> {
        let load = move |conn: &mut _| {
            let contents = bundles::contents(conn, &Vec::from_iter(digests.iter().map(String::as_str)))?;
            let missing = |digest| Error::not_found(format!("no file has the digest {digest}"));
            digests.iter().map(|digest| contents.get(digest).cloned().ok_or_else(|| missing(digest))).collect()
        };
        self.db.run(load).await
    }
}

fn find(conn: &mut PgConnection, name: &str) -> Result<Current> {
    bundles::find(conn, name)?.ok_or_else(|| Error::not_found(format!("there is no bundle `{name}`")))
}

fn state(conn: &mut PgConnection, Current { revision, folder }: Current, readable: &DagScope) -> Result<BundleState> {
    let mut dag_ids = dag_files::dags_of(conn, &revision.name)?;
    dag_ids.retain(|dag_id| readable.contains(dag_id));
    Ok(BundleState { revision, folder, dag_ids })
}

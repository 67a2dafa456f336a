//! Deploying: a document by itself, an uploaded bundle, or the watched folder.
//!
//! All three read their files into a [`Release`] first, which may take long and locks nothing. Settling it is then
//! one brief step.

mod bundles;
mod findings;
mod reading;
mod refresher;
mod release;
mod report;
mod scan;
mod versions;
mod watcher;

use std::sync::Arc;

pub use bundles::BundleState;
use bytes::Bytes;
pub use findings::{DagWarning, ImportError, ImportErrorOrder, WarningOrder};
pub use release::Change;
pub use report::{Deployed, DeployedDag, FileWarning};
use serde_json::json;

use self::{
    reading::{ReadFile, WORKER_PATIENCE},
    release::{Manner, Release, Target},
};
use super::{Error, Result, Service};
pub use crate::store::versions::VersionEntry;
use crate::{
    auth::{Action, Caller, Resource},
    bundle::{self, Bundle, Reading},
    document::{Code, Problem, Source},
    model::{Object, dag::BundleRef, deployment::WATCHED, event::Event, ids::check_id},
};

impl Service {
    pub(super) fn start_deploying(&self) {
        self.spawn(self.clone().keep_refreshing());
        if let Some(folder) = &self.settings.dags_folder {
            // Links in the path are kept, since swapping one is how git-sync brings a new commit.
            self.spawn(self.clone().keep_deployed(folder.components().collect()));
        }
    }

    /// Deploys one YAML or JSON document. It can be triggered as soon as this returns.
    pub async fn deploy_document(&self, caller: &Caller, dag_id: &str, text: Bytes, dry_run: bool) -> Result<Deployed> {
        caller.require(Action::Create, Resource::Deployments)?;
        check_id("the DAG id", dag_id).map_err(Error::invalid)?;
        let (service, id, content) = (self.clone(), dag_id.to_owned(), text.clone());
        let read = move || {
            let (timezone, limits) = (service.settings.timezone, &service.settings.limits);
            let source = Source { file: &id, timezone, limits, default_dag_id: Some(&id), read_file: &|_| None };
            ReadFile::whole(Reading::of_document(&content, &source), "")
        };
        let manner = Manner::Deploy(caller.audit("put_dag").of_dag(dag_id));
        let release = Release { target: Target::Document(text), files: vec![blocking(read).await?], manner };
        self.roll_out(caller, release, dry_run).await
    }

    /// Deploys a tar.gz as the whole of the bundle `name`: its DAGs that the archive lacks are deactivated.
    pub async fn deploy_bundle(&self, caller: &Caller, name: &str, archive: Bytes, dry_run: bool) -> Result<Deployed> {
        caller.require(Action::Create, Resource::Deployments)?;
        check_id("the bundle's name", name).map_err(Error::invalid)?;
        if name == WATCHED {
            return Err(Error::invalid(format!("`{WATCHED}` is the name of the watched folder; choose another")));
        }
        let limits = self.settings.limits;
        let bundle =
            blocking(move || Bundle::unpack(&archive, &limits)).await?.map_err(|problems| refusal(&problems))?;
        self.deploy_files(caller, name, bundle, caller.audit("put_bundle"), dry_run).await
    }

    async fn deploy_files(
        &self,
        caller: &Caller,
        name: &str,
        bundle: Bundle,
        audit: Event,
        dry_run: bool,
    ) -> Result<Deployed> {
        let known = self.records(name).await?;
        let find = move || (bundle.dag_files(|path| known.contains_key(path)), Arc::new(bundle));
        let (dag_files, bundle) = blocking(find).await?;
        let reference = BundleRef { digest: bundle.manifest().digest(), folder: None };
        let has_python = dag_files.iter().any(|file| bundle::is_python(file));
        if has_python {
            self.require_worker(WORKER_PATIENCE).await?;
        }
        if has_python || !dry_run {
            self.store_bundle(&bundle).await?;
        }
        let readings = self.read_files(&bundle, &reference, dag_files).await?.all()?;
        if readings.iter().all(|reading| reading.dags.is_empty() && reading.problems.is_empty()) {
            let message = "it defines no DAG; to deactivate all the DAGs of a bundle, delete the bundle";
            return Err(refusal(&[bundle::problem(bundle::ARCHIVE, Code::MissingFile, message)]));
        }
        let files = readings.into_iter().map(|reading| ReadFile::whole(reading, &reference.digest)).collect();
        let manner = Manner::Deploy(audit.with_extra(&json!({"bundle": name, "digest": reference.digest})));
        let target = Target::Bundle { name: name.to_owned(), reference };
        self.roll_out(caller, Release { target, files, manner }, dry_run).await
    }
}

/// A 400 that lists every problem, for people in `detail` and for programs in `problems`.
fn refusal(problems: &[Problem]) -> Error {
    let lines: Vec<String> = problems.iter().map(ToString::to_string).collect();
    let members = Object::from_iter([("problems".to_owned(), json!(problems))]);
    Error { members: Some(Box::new(members)), ..Error::invalid(lines.join("\n")) }
}

/// Runs what would hold up other requests on a thread of its own.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)
}

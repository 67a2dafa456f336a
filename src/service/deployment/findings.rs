//! What is known about deployed files: their source, their import errors, and their DAGs' warnings.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use diesel::PgConnection;

use crate::{
    auth::{Action, Caller, DagPart, Resource},
    document::{self, Relation},
    model::{
        dag::{DagSpec, dag_of_token},
        deployment::{Caution, Origin},
        ids::Name,
        listing::{DagScope, Listed, Page},
        time::Timestamp,
        touched::Topic,
    },
    rules::plan::Plan,
    scheduler::now,
    service::{Error, Result, Service, dags::permitted},
    store::{
        dag_files, pools,
        versions::{self, Checks, Standing},
    },
};

#[derive(Clone, Debug)]
pub struct ImportError {
    pub id: i64,
    pub bundle: String,
    /// The whole path for the watched folder, and else the path in the bundle.
    pub filename: String,
    pub message: String,
    pub at: Timestamp,
}

#[derive(Clone, Copy)]
pub enum ImportErrorOrder {
    Id,
    Time,
    Filename,
}

#[derive(Clone, Debug)]
pub struct DagWarning {
    pub dag_id: Name,
    pub kind: String,
    pub message: String,
    pub at: Timestamp,
}

#[derive(Clone, Copy)]
pub enum WarningOrder {
    Time,
    Dag,
    Kind,
    Message,
}

impl Service {
    pub async fn import_errors(&self, caller: &Caller, page: Page<ImportErrorOrder>) -> Result<Listed<ImportError>> {
        caller.require(Action::Read, Resource::ImportErrors)?;
        let (stored, readable) = (self.db.run(dag_files::import_errors).await?, caller.readable_dags());
        let mut errors: Vec<ImportError> = stored.into_iter().filter_map(|error| shown(error, &readable)).collect();
        match page.order {
            ImportErrorOrder::Id => {}
            ImportErrorOrder::Time => errors.sort_by_key(|error| error.at),
            ImportErrorOrder::Filename => errors.sort_by(|one, other| one.filename.cmp(&other.filename)),
        }
        Ok(page.of(errors))
    }

    pub async fn import_error(&self, caller: &Caller, id: i64) -> Result<ImportError> {
        caller.require(Action::Read, Resource::ImportErrors)?;
        let stored = self.db.run(dag_files::import_errors).await?.into_iter().find(|error| error.id == id);
        let stored = stored.ok_or_else(|| Error::not_found(format!("there is no import error {id}")))?;
        shown(stored, &caller.readable_dags()).ok_or_else(|| Error::forbidden("you may read no DAG of that file"))
    }

    pub async fn dag_warnings(
        &self,
        caller: &Caller,
        dag_id: Option<String>,
        kind: Option<String>,
        page: Page<WarningOrder>,
    ) -> Result<Listed<DagWarning>> {
        let scope = permitted(caller, DagPart::Warnings, dag_id.as_deref().map(DagScope::one).unwrap_or_default())?;
        let (service, readable) = (self.clone(), caller.readable_dags());
        let mut warnings = self.db.run(move |conn| service.present_warnings(conn, &scope, &readable)).await?;
        warnings.retain(|warning| kind.as_ref().is_none_or(|kind| *kind == warning.kind));
        match page.order {
            WarningOrder::Dag => {}
            WarningOrder::Time => warnings.sort_by_key(|warning| warning.at),
            WarningOrder::Kind => warnings.sort_by(|one, other| one.kind.cmp(&other.kind)),
            WarningOrder::Message => warnings.sort_by(|one, other| one.message.cmp(&other.message)),
        }
        Ok(page.of(warnings))
    }

    fn present_warnings(
        &self,
        conn: &mut PgConnection,
        scope: &DagScope,
        readable: &DagScope,
    ) -> Result<Vec<DagWarning>> {
        let present_pools = pools::names(conn)?;
        let checks = versions::checks(conn, scope.ids().as_deref(), &present_pools)?;
        let waiting = checks.iter().filter(|checks| !checks.awaits.is_empty()).map(|checks| checks.version);
        let waiting = self.scheduler.plans().get_many(conn, waiting)?;
        let others =
            self.current_plans(conn, checks.iter().flat_map(|checks| &checks.awaits).map(String::as_str), readable)?;
        let others: HashMap<&str, &DagSpec> = others.iter().map(|plan| (&*plan.spec().dag_id, plan.spec())).collect();
        let of_dag = |Checks { dag_id, version, parsed_at, warnings, pools, .. }| {
            let sensors = waiting
                .get(&version)
                .map(|plan| document::sensor_warnings(plan.spec(), |dag_id| others.get(dag_id).copied(), now()));
            let pools = unknown_pool(&dag_id.0, pools.iter().map(String::as_str), &present_pools);
            let all = warnings.0.into_iter().chain(sensors.into_iter().flatten().map(Caution::from)).chain(pools);
            all.map(move |Caution { kind, message, .. }| DagWarning {
                dag_id: dag_id.0.clone(),
                kind,
                message,
                at: parsed_at,
            })
        };
        Ok(checks.into_iter().flat_map(of_dag).collect())
    }

    /// The plans of those of these DAGs that are active and `readable`.
    pub(super) fn current_plans<'a>(
        &self,
        conn: &mut PgConnection,
        dag_ids: impl Iterator<Item = &'a str>,
        readable: &DagScope,
    ) -> Result<Vec<Arc<Plan>>> {
        let dag_ids: Vec<&str> = dag_ids.filter(|dag_id| readable.contains(dag_id)).collect();
        let active = versions::standing(conn, &dag_ids, None)?.into_iter().filter(|dag| dag.is_active);
        Ok(self.scheduler.plans().get_many(conn, active.map(|dag| dag.version))?.into_values().collect())
    }

    /// The text of the file that the DAG's current version came from.
    pub async fn dag_source(&self, caller: &Caller, token: &str) -> Result<String> {
        let dag = self.file_of_token(caller, token, Action::Read, DagPart::Code).await?;
        let plan = self.plan(dag.version).await?;
        let content = match &plan.version.code {
            None => self.db.run(move |conn| versions::document(conn, dag.version)).await?.unwrap_or_default().into(),
            Some(code) => {
                let entry = self.bundle_manifest(code.bundle.digest.clone()).await?.files.remove(&code.file);
                self.bundle_blobs(entry.into_iter().map(|entry| entry.digest).collect())
                    .await?
                    .pop()
                    .unwrap_or_default()
            }
        };
        Ok(String::from_utf8_lossy(&content).into_owned())
    }

    /// Has the file read again soon. A document that was deployed by itself would give nothing new.
    pub async fn request_parse(&self, caller: &Caller, token: &str) -> Result<()> {
        let dag = self.file_of_token(caller, token, Action::Edit, DagPart::Dag).await?;
        let audit = caller.audit("reparse_dag_file").of_dag(&dag.dag_id);
        self.scheduler
            .transact(move |conn, announcement| {
                if let Origin::File { bundle, file } = &dag.origin {
                    dag_files::request(conn, bundle, &[file])?;
                    announcement.touched.topics.insert(Topic::Deploys);
                }
                announcement.events.push(audit);
                Ok(())
            })
            .await
    }

    /// The DAG that a token stands for, if the caller has the right on every DAG of its file.
    async fn file_of_token(&self, caller: &Caller, token: &str, action: Action, part: DagPart) -> Result<Standing> {
        let unknown = || Error::not_found("no file has that token; take it from a DAG's `file_token`");
        caller.dags(action, part)?;
        let dag_id = dag_of_token(token).filter(|dag_id| !dag_id.contains('\0')).ok_or_else(unknown)?;
        caller.require_dag(action, part, &dag_id)?;
        let caller = caller.clone();
        let find = move |conn: &mut _| {
            let dag = versions::find(conn, &dag_id)?.ok_or_else(unknown)?;
            if let Origin::File { bundle, file } = &dag.origin
                && dag_files::dags_from(conn, bundle, file)?
                    .iter()
                    .any(|id| caller.require_dag(action, part, id).is_err())
            {
                return Err(Error::forbidden("that file also defines a DAG on which you lack this right"));
            }
            Ok(dag)
        };
        self.db.run(find).await
    }
}

/// A traceback shows code, so it is for those who may read every DAG that the file has given.
fn shown(error: dag_files::ImportError, readable: &DagScope) -> Option<ImportError> {
    let dag_files::ImportError { id, bundle, folder, file, message, at, dag_ids } = error;
    let count = dag_ids.iter().filter(|dag_id| readable.contains(dag_id)).count();
    let filename = folder.map(|folder| format!("{folder}/{file}")).unwrap_or(file);
    let message = match readable {
        DagScope::Only(_) if count == 0 => return None,
        DagScope::Only(_) if count < dag_ids.len() => {
            "REDACTED: that file also defines a DAG that you may not read".into()
        }
        _ => message,
    };
    Some(ImportError { id, bundle, filename, message, at })
}

pub(super) fn pools_of(spec: &DagSpec) -> BTreeSet<&str> {
    let taken = spec.tasks.iter().flat_map(|task| &task.pools).map(|claim| &claim.pool);
    let held = spec.groups.iter().flat_map(|group| &group.hold_pool).chain(&spec.hold_pool);
    taken.chain(held).map(|pool| &**pool).collect()
}

/// The other DAGs that its sensors wait for.
pub(super) fn awaited(spec: &DagSpec) -> Vec<Name> {
    let awaits = document::dependencies(spec).into_iter().filter(|dependency| dependency.relation == Relation::Awaits);
    Vec::from_iter(awaits.map(|dependency| dependency.target).collect::<BTreeSet<_>>())
}

pub(super) fn unknown_pool<'a>(
    dag_id: &Name,
    named: impl IntoIterator<Item = &'a str>,
    present: &[String],
) -> Option<Caution> {
    let unknown = named.into_iter().filter(|pool| !present.iter().any(|known| known == pool));
    let unknown: Vec<String> = unknown.map(|pool| format!("`{pool}`")).collect();
    let message = format!("there is no pool {}; the tasks that need it wait until it is created", unknown.join(" or "));
    let kind = "non-existent pool".to_owned();
    (!unknown.is_empty()).then(|| Caution { dag_id: Some(dag_id.clone()), line: None, kind, message })
}

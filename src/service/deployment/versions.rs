//! A DAG's versions, and going back to one.

use super::{
    findings::{awaited, pools_of},
    release::announce,
};
use crate::{
    auth::{Action, Caller, DagPart, Resource},
    document,
    model::{
        dag::DagSpec,
        deployment::{Caution, Origin},
        listing::{Listed, Page},
    },
    scheduler::now,
    service::{Error, Result, Service, dags::no_dag},
    store::{
        Json,
        versions::{self, Activation, Standing, VersionEntry},
    },
};

impl Service {
    pub async fn dag_versions(&self, caller: &Caller, dag_id: String, page: Page<()>) -> Result<Listed<VersionEntry>> {
        caller.require_dag(Action::Read, DagPart::Dag, &dag_id)?;
        let list = move |conn: &mut _| {
            standing(conn, &dag_id)?;
            Ok(versions::list(conn, &dag_id, page)?)
        };
        self.db.run(list).await
    }

    /// Makes a new version that is a copy of version `number`, code included.
    pub async fn roll_back_dag(&self, caller: &Caller, dag_id: String, number: i32) -> Result<VersionEntry> {
        caller.require(Action::Create, Resource::Deployments)?;
        caller.require_dag(Action::Read, DagPart::Dag, &dag_id)?;
        let audit = caller.audit("rollback_dag").of_dag(&dag_id).with_extra(&serde_json::json!({"version": number}));
        let (service, by) = (self.clone(), caller.name().clone());
        self.scheduler
            .transact(move |conn, announcement| {
                let current = standing(conn, &dag_id)?;
                let earlier = version(conn, &dag_id, number)?;
                if !current.is_active {
                    return Err(Error::conflict(format!("DAG `{dag_id}` is inactive; deploy it again instead")));
                }
                announcement.events.push(audit);
                if earlier.fingerprint == current.fingerprint {
                    return version(conn, &dag_id, current.number);
                }
                let (plan, next, now) = (service.scheduler.plans().get(conn, earlier.id)?, current.number + 1, now());
                let warnings = Vec::from_iter(document::wiring_warnings(plan.spec()).into_iter().map(Caution::from));
                let place = match &current.origin {
                    Origin::Document => None,
                    Origin::File { bundle, file } => Some((&**bundle, &**file)),
                };
                versions::copy(conn, earlier.id, &current, &by, now)?;
                versions::activate(conn, &[activation(plan.spec(), next, place, warnings.iter().collect())], now)?;
                announce(conn, announcement, &[(plan.spec(), next)], Some(&by))?;
                version(conn, &dag_id, next)
            })
            .await
    }
}

fn standing(conn: &mut diesel::PgConnection, dag_id: &str) -> Result<Standing> {
    versions::find(conn, dag_id)?.ok_or_else(|| no_dag(dag_id))
}

fn version(conn: &mut diesel::PgConnection, dag_id: &str, number: i32) -> Result<VersionEntry> {
    let found = versions::numbered(conn, dag_id, number)?;
    found.ok_or_else(|| Error::not_found(format!("DAG `{dag_id}` has no version {number}")))
}

/// `place` is the bundle and the file that keep it deployed.
pub(super) fn activation<'a>(
    spec: &'a DagSpec,
    number: i32,
    place: Option<(&'a str, &'a str)>,
    warnings: Vec<&'a Caution>,
) -> Activation<'a> {
    let (bundle, file) = place.unzip();
    Activation {
        dag_id: &spec.dag_id,
        number,
        is_paused: spec.is_paused_upon_creation,
        tags: &spec.tags,
        owners: spec.owners(),
        bundle,
        file,
        warnings: Json(warnings),
        pools: pools_of(spec).into_iter().collect(),
        awaits: awaited(spec),
    }
}

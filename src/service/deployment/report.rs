//! What a deploy tells its caller.

use std::{collections::HashMap, sync::Arc};

use diesel::PgConnection;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    Change,
    findings::{awaited, pools_of, unknown_pool},
    release::{Claim, Release, Verdict},
};
use crate::{
    auth::Caller,
    model::{dag::DagSpec, deployment::Caution, ids::Name, listing::DagScope, time::Timestamp},
    rules::timetable::Timetable,
    scheduler::now,
    service::{Result, Service},
    store::pools,
};

/// What a deploy did or, in a dry run, would do.
#[derive(Debug, Serialize, ToSchema)]
pub struct Deployed {
    pub dry_run: bool,
    /// Null for a document that was deployed by itself, as is `revision`.
    pub bundle: Option<String>,
    pub revision: Option<i32>,
    pub dags: Vec<DeployedDag>,
    /// The DAGs that the bundle no longer defines. Their history stays.
    pub deactivated: Vec<String>,
    pub warnings: Vec<FileWarning>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct DeployedDag {
    pub dag_id: String,
    pub file: Option<String>,
    pub version: i32,
    pub change: Change,
    pub is_paused: bool,
    /// How many runs its schedule makes at once or, if it is paused, when it is unpaused. Counting stops at 1,000.
    pub runs_due: usize,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct FileWarning {
    pub file: String,
    #[serde(flatten)]
    pub warning: Caution,
}

impl Service {
    /// Settles a caller's release, or only judges it.
    pub(super) async fn roll_out(&self, caller: &Caller, release: Release, dry_run: bool) -> Result<Deployed> {
        let (release, now) = (Arc::new(release), now());
        let given = release.clone();
        let verdict = if dry_run {
            self.db.run(move |conn| given.judge(conn, now)).await?
        } else {
            self.scheduler.transact(move |conn, announcement| given.settle(conn, announcement, now)).await?
        };
        let (service, readable) = (self.clone(), caller.readable_dags());
        let report = move |conn: &mut _| {
            let current = verdict.bundle.as_ref().map(|(current, _)| &current.revision);
            Ok(Deployed {
                dry_run,
                bundle: current.map(|revision| revision.name.clone()),
                revision: current.map(|revision| revision.number),
                dags: verdict.claims.iter().map(|claim| describe(&release, claim, now)).collect(),
                deactivated: verdict.deactivated.iter().map(ToString::to_string).collect(),
                warnings: service.warnings(conn, &release, &verdict, &readable, now)?,
            })
        };
        self.db.run(report).await
    }

    fn warnings(
        &self,
        conn: &mut PgConnection,
        release: &Release,
        verdict: &Verdict,
        readable: &DagScope,
        now: Timestamp,
    ) -> Result<Vec<FileWarning>> {
        let own: Vec<&DagSpec> = verdict.claims.iter().map(|claim| &release.parts(claim).1.spec).collect();
        let awaited: Vec<Name> = own.iter().flat_map(|spec| awaited(spec)).collect();
        let others = self.current_plans(conn, awaited.iter().map(|dag_id| &**dag_id), readable)?;
        let specs = others.iter().map(|plan| plan.spec()).chain(own);
        let specs: HashMap<&str, &DagSpec> = specs.map(|spec| (&*spec.dag_id, spec)).collect();
        let before = verdict.claims.iter().filter_map(|claim| claim.before.as_ref());
        let last: HashMap<&str, _> = before.filter_map(|dag| Some((&*dag.dag_id, dag.last_interval?))).collect();
        let pools = pools::names(conn)?;
        let mut warnings = Vec::new();
        for reading in release.files.iter().map(|file| &file.reading) {
            let mut found = reading.all_warnings(|id| specs.get(id).copied(), |id| last.get(id).copied(), now);
            for spec in reading.dags.iter().map(|definition| &definition.spec) {
                found.extend(unknown_pool(&spec.dag_id, pools_of(spec), &pools));
            }
            warnings.extend(found.into_iter().map(|warning| FileWarning { file: reading.file.clone(), warning }));
        }
        Ok(warnings)
    }
}

fn describe(release: &Release, claim: &Claim, now: Timestamp) -> DeployedDag {
    let (file, definition) = release.parts(claim);
    let (spec, before) = (&definition.spec, claim.before.as_ref());
    let last = before.and_then(|before| before.last_interval);
    DeployedDag {
        dag_id: spec.dag_id.to_string(),
        file: release.bundle().map(|_| file.reading.file.clone()),
        version: claim.number(),
        change: claim.change,
        is_paused: before.map_or(spec.is_paused_upon_creation, |before| before.is_paused),
        runs_due: Timetable::new(&spec.timing).map_or(0, |timetable| timetable.count_due(last, now)),
    }
}

//! Deleting runs and DAGs with all that belongs to them.

use diesel::PgConnection;

use super::{Error, Result, Service, batches, dags::no_dag, runs::RunName};
use crate::{
    auth::{Action, Caller, DagPart},
    model::{ids::RunKey, touched::Topic},
    store::{removal, steps::Announcement},
};

/// How many runs are deleted in one step.
const RUNS_PER_STEP: u16 = 1000;

/// Deletes runs of a DAG inside a step, which stops their tasks. [`Service::sweep`] must follow.
pub(super) fn delete_runs(
    conn: &mut PgConnection,
    announcement: &mut Announcement,
    dag_id: &str,
    keys: &[RunKey],
) -> Result<()> {
    announcement.touched.whole_runs.extend(removal::delete_runs(conn, keys)?);
    announcement.touched.dags.insert(dag_id.into());
    Ok(())
}

impl Service {
    pub async fn delete_run(&self, caller: &Caller, name: RunName) -> Result<()> {
        caller.require_dag(Action::Delete, DagPart::Runs, &name.dag_id)?;
        let (service, audit) = (self.clone(), caller.audit("delete_dag_run"));
        batches::to_the_end(async move {
            let step = service.scheduler.transact(move |conn, announcement| {
                let run = name.load(conn)?.run;
                announcement.events.push(audit.of_run(&run));
                delete_runs(conn, announcement, &run.dag_id, &[run.key])
            });
            step.await?;
            service.sweep().await
        })
        .await
    }

    /// Deletes a DAG with its versions and runs. It is inactive from the first step on, and gone with the last.
    pub async fn delete_dag(&self, caller: &Caller, dag_id: String) -> Result<()> {
        caller.require_dag(Action::Delete, DagPart::Dag, &dag_id)?;
        let (service, mut audit) = (self.clone(), Some(caller.audit("delete_dag").of_dag(&dag_id)));
        batches::to_the_end(async move {
            loop {
                let (dag_id, audit) = (dag_id.clone(), audit.take());
                let step = service.scheduler.transact(move |conn, announcement| {
                    announcement.events.extend(audit);
                    delete_some_of(conn, announcement, &dag_id)
                });
                if step.await? {
                    return service.sweep().await;
                }
            }
        })
        .await
    }

    /// Deletes the task instances, XComs and logs of deleted runs, whoever deleted them.
    pub(super) async fn sweep(&self) -> Result<()> {
        while self.db.run(removal::sweep).await? {}
        Ok(())
    }

    /// Finishes the deletions that a crash cut short.
    pub(super) async fn sweep_after_start(self) {
        if let Err(error) = self.sweep().await {
            tracing::warn!(%error, "what deleted runs left behind stays until the next deletion");
        }
    }
}

/// Returns whether the DAG is gone.
fn delete_some_of(conn: &mut PgConnection, announcement: &mut Announcement, dag_id: &str) -> Result<bool, Error> {
    if !removal::deactivate(conn, dag_id)? {
        return Err(no_dag(dag_id));
    }
    let keys = removal::some_runs(conn, dag_id, RUNS_PER_STEP.into())?;
    delete_runs(conn, announcement, dag_id, &keys)?;
    let is_last = keys.len() < usize::from(RUNS_PER_STEP);
    if is_last {
        removal::delete_dag(conn, dag_id)?;
        announcement.touched.capacity = true;
        announcement.touched.topics.extend([Topic::Access, Topic::Deploys]);
    }
    Ok(is_last)
}

//! Deleting old history: on request, and every hour if a retention is set.

use std::time::Duration;

use serde::Serialize;

use super::{Error, Result, Service, batches, removal::delete_runs};
use crate::{
    auth::{Action, Caller, Resource},
    model::{ids::RunKey, time::Timestamp},
    scheduler::now,
    store::retention::{self, Kept},
};

const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// How much was deleted, or would be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, utoipa::ToSchema)]
pub struct Cleaned {
    /// With their task instances, XComs and logs.
    pub dag_runs: u64,
    pub events: u64,
    /// A dry run leaves out the dataset events, backfills and versions that only its runs still refer to.
    pub dataset_events: u64,
    pub backfills: u64,
    pub dag_versions: u64,
}

impl Service {
    /// Deletes what ended before a moment, but for what scheduling may still ask about.
    pub async fn clean(&self, caller: &Caller, before: Timestamp, dry_run: bool) -> Result<Cleaned> {
        for resource in [Resource::Dags, Resource::DagRuns, Resource::AuditLogs] {
            caller.require(Action::Delete, resource)?;
        }
        let (service, audit) = (self.clone(), caller.audit("clean_history"));
        batches::to_the_end(async move {
            let cleaned = service.clean_before(before, dry_run).await?;
            if !dry_run && cleaned != Cleaned::default() {
                let audit = audit.with_extra(&serde_json::json!({"before": before, "deleted": cleaned}));
                let finish = service.scheduler.transact(move |conn, announcement| {
                    announcement.events.push(audit);
                    retention::delete_unused_specs(conn)
                });
                finish.await?;
            }
            Ok(cleaned)
        })
        .await
    }

    pub(super) async fn keep_retention(self) {
        let Some(retention) = self.settings.retention.retention else { return };
        loop {
            if let Err(error) = self.clean(&Caller::system(), now() - retention.delta(), false).await {
                tracing::warn!(%error, "old history stays for now");
            }
            tokio::time::sleep((retention.duration() / 10).clamp(Duration::from_secs(1), LONGEST_PAUSE)).await;
        }
    }

    async fn clean_before(&self, before: Timestamp, dry_run: bool) -> Result<Cleaned> {
        let mut dag_runs = 0;
        for dag_id in self.db.run(retention::dag_ids).await? {
            dag_runs += self.clean_runs(dag_id, before, dry_run).await?;
        }
        Ok(Cleaned {
            dag_runs,
            events: self.clean_kept(Kept::Events, before, dry_run).await?,
            dataset_events: self.clean_kept(Kept::DatasetEvents, before, dry_run).await?,
            backfills: self.clean_kept(Kept::Backfills, before, dry_run).await?,
            dag_versions: self.clean_kept(Kept::Versions, before, dry_run).await?,
        })
    }

    async fn clean_runs(&self, dag_id: String, before: Timestamp, dry_run: bool) -> Result<u64> {
        let before_year_one = Timestamp::UNIX_EPOCH - chrono::TimeDelta::days(2000 * 365);
        let (mut count, mut after) = (0, before_year_one);
        loop {
            let of_dag = dag_id.clone();
            let find = move |conn: &mut _| retention::old_runs(conn, &of_dag, before, after);
            let mut old = self.db.run(find.clone()).await?;
            if !dry_run && !old.is_empty() {
                let dag_id = dag_id.clone();
                // They are looked up again under the lock, since one may have been cleared meanwhile.
                let delete = self.scheduler.transact(move |conn, announcement| {
                    let old = find(conn)?;
                    delete_runs(conn, announcement, &dag_id, &old.iter().map(|run| run.key).collect::<Vec<RunKey>>())?;
                    Ok::<_, Error>(old)
                });
                old = delete.await?;
                self.sweep().await?;
            }
            let Some(last) = old.last() else { return Ok(count) };
            (count, after) = (count + old.len() as u64, last.logical_date);
        }
    }

    async fn clean_kept(&self, kept: Kept, before: Timestamp, dry_run: bool) -> Result<u64> {
        if dry_run {
            return Ok(self.db.run(move |conn| kept.count_old(conn, before)).await?);
        }
        let mut count = 0;
        while let deleted @ 1.. = self.db.run(move |conn| kept.delete_some(conn, before)).await? {
            count += deleted;
        }
        Ok(count)
    }
}

//! The server's side of the worker protocol.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::mpsc;

use super::{Service, job_calls::JobScope};
use crate::{
    coordinator::{Blob, CallError, CallResult, Coordinator, JobCalls, WorkerCalls},
    model::{
        dag::{Manifest, Version},
        event::Event,
        ids::{LeaseId, VersionId, WorkerId},
        job::{Failure, Job, Order, Outcome, Receipt, Report},
        worker::{PROTOCOL_VERSION, Standing, Welcome, WorkerSpec},
    },
    scheduler::StepError,
    store::{StoreError, workers},
};

#[async_trait]
impl Coordinator for Service {
    async fn attach(&self, worker: WorkerId, held: Vec<LeaseId>) -> CallResult<mpsc::UnboundedReceiver<Order>> {
        Ok(self.scheduler.attach(worker, held).await?)
    }

    fn for_job(&self, lease: LeaseId) -> Arc<dyn JobCalls> {
        Arc::new(JobScope { service: self.clone(), lease })
    }
}

#[async_trait]
impl WorkerCalls for Service {
    async fn join(&self, spec: WorkerSpec, protocol: u32) -> CallResult<Welcome> {
        self.enrol(spec, protocol, false).await
    }

    async fn resume(&self, spec: WorkerSpec, protocol: u32) -> CallResult<(Welcome, Vec<(LeaseId, Job)>)> {
        let welcome = self.enrol(spec, protocol, true).await?;
        let worker = welcome.worker;
        Ok((welcome, self.scheduler.inspect(move |board| board.jobs_of(worker)).await?))
    }

    async fn job_token(&self, lease: LeaseId) -> CallResult<String> {
        Ok(self.issue_job_token(lease)?)
    }

    async fn briefing(&self, lease: LeaseId, protocol: u32) -> CallResult<Option<(Welcome, Job)>> {
        require_protocol(protocol)?;
        let found = self.scheduler.inspect(move |board| board.lease(lease).zip(board.leased_job(lease))).await?;
        Ok(found.map(|(lease, job)| (self.welcome(lease.worker), job)))
    }

    async fn standing(&self, lease: LeaseId) -> CallResult<Option<Standing>> {
        self.standing_of(lease).await
    }

    async fn recall(&self, lease: LeaseId) -> CallResult<bool> {
        Ok(self.scheduler.apply(Vec::new(), move |board| Ok(board.recall(lease))).await?)
    }

    async fn renew(&self, worker: WorkerId) -> CallResult<bool> {
        let lasts = self.settings.lease_terms().expire_after();
        Ok(self.db.run(move |conn| workers::renew(conn, worker, lasts)).await?)
    }

    async fn drain(&self, worker: WorkerId) -> CallResult<()> {
        let drained = self.scheduler.transact(move |conn, announcement| {
            announcement.touched.capacity = true;
            workers::drain(conn, worker)
        });
        Ok(drained.await?)
    }

    async fn leave(&self, worker: WorkerId) -> CallResult<()> {
        let left = self.scheduler.transact(move |conn, announcement| {
            announcement.touched.capacity = true;
            workers::remove(conn, worker)
        });
        Ok(left.await?)
    }

    async fn report(&self, report: Arc<Report>) -> CallResult<Receipt> {
        let record = |report: Arc<Report>| self.scheduler.apply(Vec::new(), move |board| Ok(board.report(&report)));
        match record(report.clone()).await {
            // What cannot be stored fails its own attempt, rather than leave it running for ever.
            Err(StepError::Store(StoreError::Refused(cause))) if report.outcome.is_some() => {
                let outcome = Some(Outcome::Failed(Failure::new(format!("its result could not be stored: {cause}"))));
                let (lease, sequence, log) = (report.lease, report.sequence, report.log.clone());
                Ok(record(Arc::new(Report { lease, sequence, log, outcome, ..Report::default() })).await?)
            }
            receipt => Ok(receipt?),
        }
    }

    async fn version(&self, id: VersionId) -> CallResult<Arc<Version>> {
        Ok(self.plan(id).await?.version.clone())
    }

    async fn manifest(&self, digest: String) -> CallResult<Manifest> {
        Ok(self.bundle_manifest(digest).await?)
    }

    async fn blobs(&self, digests: Vec<String>) -> CallResult<Vec<Blob>> {
        Ok(self.bundle_blobs(digests).await?.into_iter().map(Blob).collect())
    }
}

fn require_protocol(protocol: u32) -> CallResult<()> {
    if protocol == PROTOCOL_VERSION {
        return Ok(());
    }
    Err(CallError::Refused(format!(
        "the worker speaks protocol {protocol} and the server {PROTOCOL_VERSION}; run the same dagwind on both"
    )))
}

impl Service {
    async fn enrol(&self, spec: WorkerSpec, protocol: u32, resumes: bool) -> CallResult<Welcome> {
        require_protocol(protocol)?;
        let lasts = self.settings.lease_terms().expire_after();
        let joined = self.scheduler.transact(move |conn, announcement| {
            announcement.touched.capacity = true;
            announcement
                .events
                .push(Event::named("worker.joined").with_extra(&serde_json::json!({"worker": spec.name})));
            workers::join(conn, &spec, lasts, resumes)
        });
        Ok(self.welcome(joined.await?))
    }

    fn welcome(&self, worker: WorkerId) -> Welcome {
        let (terms, limits, timezone) = (self.settings.lease_terms(), self.settings.limits, self.settings.timezone);
        Welcome { worker, terms, limits, timezone, airflow_config: self.settings.airflow_config() }
    }
}

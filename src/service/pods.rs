//! What the server does for jobs that run in pods of their own.

use super::{Error, Result, Service};
use crate::{
    auth::job_token,
    coordinator::{CallError, CallResult, WorkerCall},
    model::{ids::LeaseId, time::Span, worker::Standing},
    store::workers,
};

impl Service {
    /// The lease of whoever sent this `authorization`, if that is a job's token.
    pub fn job_of(&self, authorization: &str) -> Option<LeaseId> {
        job_token::verify(&self.keyring, authorization.strip_prefix("Bearer ")?)
    }

    pub(super) fn issue_job_token(&self, lease: LeaseId) -> Result<String> {
        job_token::issue(&self.keyring, lease).ok_or_else(|| Error::internal("a job's token cannot be signed"))
    }

    /// Lets the holder of a job's token ask about its own job and fetch code, and nothing else that a worker may.
    pub async fn admit_call(&self, own: LeaseId, call: &WorkerCall) -> CallResult<()> {
        match call {
            // These say by themselves that the lease has ended.
            WorkerCall::Report { report } if report.lease == own => Ok(()),
            WorkerCall::Standing { lease } | WorkerCall::Briefing { lease, .. } if *lease == own => Ok(()),
            WorkerCall::Version { .. } | WorkerCall::Manifest { .. } | WorkerCall::Blobs { .. } => {
                self.admit_job(own, own).await
            }
            _ => Err(only_its_own()),
        }
    }

    /// Lets the holder of the token for the job `own` act as the job `claimed`.
    pub async fn admit_job(&self, own: LeaseId, claimed: LeaseId) -> CallResult<()> {
        if own != claimed {
            return Err(only_its_own());
        }
        let lease = self.scheduler.inspect(move |board| board.lease(own)).await?;
        let live = lease.filter(|lease| !lease.recalled);
        live.map(drop).ok_or_else(|| CallError::Refused("the job that this token is for has ended".into()))
    }

    pub(super) async fn standing_of(&self, id: LeaseId) -> CallResult<Option<Standing>> {
        let lease = self.scheduler.inspect(move |board| board.lease(id)).await?;
        let Some(lease) = lease.filter(|lease| !lease.recalled) else { return Ok(None) };
        let left = self.db.run(move |conn| workers::time_left(conn, lease.worker)).await?;
        let terms = self.settings.lease_terms();
        let lasts = left.and_then(|left| left.checked_sub(terms.expire_after() - terms.fence_after()));
        let lasts = lasts.and_then(|lasts| Span::from_seconds(lasts.as_secs_f64()).ok());
        Ok(lasts.map(|lasts| Standing { lasts, is_wanted: !lease.stopping }))
    }
}

fn only_its_own() -> CallError {
    CallError::Refused("this token is good only for the job that it was issued for".into())
}

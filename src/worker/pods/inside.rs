//! The pod's side: a worker for one job, which lasts no longer than the lease of the worker that made the pod.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::{
    coordinator::{CallError, CallResult, Coordinator},
    model::{
        ids::LeaseId,
        job::Order,
        worker::{PROTOCOL_VERSION, Standing},
    },
    operators::patiently,
    worker::{Settings, Worker, job::Interruption, life::Life, supervisor::Supervisor},
};

/// How long a new pod looks for a server.
const FIRST_CONTACT: Duration = Duration::from_secs(300);

/// Runs the job of a lease. It succeeds if the job's outcome was sent, whatever that was.
pub async fn run_job(
    coordinator: Arc<dyn Coordinator>,
    settings: Settings,
    lease: LeaseId,
    terminated: CancellationToken,
) -> anyhow::Result<()> {
    let (worker, mut supervisor, _identity) = Worker::start(coordinator.clone(), &settings).await?;
    let ask = || async {
        let (briefing, asked_at) = (coordinator.briefing(lease, PROTOCOL_VERSION).await?, Instant::now());
        Ok((briefing, coordinator.standing(lease).await?, asked_at))
    };
    let told = terminated.run_until_cancelled(timeout(FIRST_CONTACT, patiently(ask))).await;
    let told = told.context("the pod was told to end")?.context("no server answers at DAGWIND_GRPC_URL")?;
    let (Some((welcome, job)), Some(Standing { lasts, is_wanted: true }), asked_at) = told? else {
        bail!("the job of this pod has been ended");
    };
    let fence = asked_at + lasts.duration();
    supervisor.set_fence(fence).await?;
    let life = Life::new(Arc::new(worker), welcome, asked_at);
    life.set_fence(fence);
    life.obey(Order::Start(lease, job));
    let lost = tokio::select! {
        () = life.until_idle() => None,
        cause = keep_standing(&life, lease, fence, &mut supervisor) => Some(cause),
        never = end_when_terminated(&life, lease, &terminated) => match never {},
    };
    if lost.is_some() {
        life.end().await;
    }
    supervisor.dismiss().await;
    match lost {
        Some(cause) => bail!("this pod has ended its job, because {cause}"),
        None if terminated.is_cancelled() => bail!("the pod was told to end"),
        None => Ok(()),
    }
}

/// Also gives the moment at which it asked.
async fn ask_standing(life: &Life, lease: LeaseId) -> CallResult<(Option<Standing>, Instant)> {
    let asked_at = Instant::now();
    let answer = timeout(life.welcome.terms.fence_after() / 3, life.worker.coordinator.standing(lease)).await;
    Ok((answer.map_err(|_| CallError::Unavailable("a renewal went unanswered".into()))??, asked_at))
}

/// Moves the fence along with the worker's until that fails, and says why it did.
async fn keep_standing(life: &Arc<Life>, lease: LeaseId, mut fence: Instant, supervisor: &mut Supervisor) -> String {
    loop {
        // Near the fence it asks more often, since the worker may come back and renew at any moment.
        sleep(life.welcome.terms.renew_every().min(fence.saturating_duration_since(Instant::now()) / 4)).await;
        let (standing, asked_at) = match timeout_at(fence, patiently(|| ask_standing(life, lease))).await {
            Ok(Ok((Some(standing), asked_at))) if !life.is_over() => (standing, asked_at),
            Ok(Ok((None, _))) => return "its lease has ended".into(),
            Ok(Err(refusal)) => return refusal.to_string(),
            _ => return "its lease was not renewed in time".into(),
        };
        fence = asked_at + standing.lasts.duration();
        life.set_fence(fence);
        if let Err(error) = supervisor.set_fence(fence).await {
            return format!("its supervisor cannot be started again: {error}");
        }
        if !standing.is_wanted {
            life.obey(Order::Stop(lease));
        }
    }
}

/// The same signal comes when the worker deletes the pod to stop its task, and when the cluster takes the pod away.
async fn end_when_terminated(life: &Life, lease: LeaseId, terminated: &CancellationToken) -> Infallible {
    terminated.cancelled().await;
    let is_ordered = matches!(ask_standing(life, lease).await, Ok((Some(Standing { is_wanted: false, .. }), _)));
    life.each_job(|job| job.interrupt(if is_ordered { Interruption::Stop } else { Interruption::Eviction }));
    std::future::pending().await
}

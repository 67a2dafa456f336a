//! The worker's side of one job: it makes the pod, watches it, and sees to it that nothing of it outlives the lease.

use std::{
    convert::Infallible,
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::Fleet;
use crate::{
    connectors::{
        Fault, Prospect, Repeat,
        kubernetes::{
            Sight,
            pod::{self, Patience, Pod},
        },
        persist,
    },
    model::{
        Object,
        job::{Chore, Failure, Outcome},
    },
    operators::{Host, Task, patiently},
    worker::{
        Job,
        job::{Interruption, Work},
    },
};

/// A log is kept in the order of its reports' numbers. The pod counts from 0, so this worker's go before and after.
const BEFORE_THE_POD: i32 = i32::MIN;
const AFTER_ADOPTION: i32 = i32::MIN / 2;
const AFTER_THE_POD: i32 = i32::MAX - 1000;

/// How long past its grace period a node may take to say that a deleted pod has ended.
const NODE_DELAY: Duration = Duration::from_secs(10);

/// Keeps what the cluster refuses from being asked for in a tight loop.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(30);

struct Keeper<'a> {
    fleet: &'a Fleet,
    job: &'a Arc<Job>,
    name: String,
    /// Whether a request to create the pod may have taken effect.
    may_exist: AtomicBool,
    /// Set once no such request is under way or to come, so that the pod's absence means that it is gone.
    is_watched: CancellationToken,
    /// The pod as it was last seen.
    sight: watch::Sender<Sight>,
}

pub async fn attend(fleet: &Fleet, job: &Arc<Job>) {
    let is_inherited = fleet.inherited.lock().remove(&job.lease);
    job.number_reports_from(if is_inherited { AFTER_ADOPTION } else { BEFORE_THE_POD });
    let (name, may_exist) = (fleet.name_of(job.lease, &job.work), is_inherited.into());
    let keeper =
        Keeper { fleet, job, name, may_exist, is_watched: CancellationToken::new(), sight: Default::default() };
    tokio::select! {
        biased;
        () = job.until_lost() => {}
        never = keeper.keep_watch() => match never {},
        () = keeper.see_through(is_inherited) => {}
    }
    keeper.clean_up().await;
}

/// The first container runs the job.
fn main_of(sight: &Sight) -> Pod<'_> {
    Pod::new(sight, sight.object["spec"]["containers"][0]["name"].as_str().unwrap_or_default())
}

impl Keeper<'_> {
    fn warn(&self, line: &str) {
        tracing::warn!(pod = self.name, "{line}");
    }

    fn look<T>(&self, ask: impl FnOnce(Pod<'_>) -> T) -> T {
        ask(main_of(&self.sight.borrow()))
    }

    async fn until(&self, holds: impl Fn(&Sight) -> bool) {
        // It fails only without a sender, and that is `self`.
        let _ = self.sight.subscribe().wait_for(holds).await;
    }

    /// One watch lasts from start to end, because a pod's last state shows only in the event of its deletion.
    async fn keep_watch(&self) -> Infallible {
        self.is_watched.cancelled().await;
        let note = |seen: &Sight| {
            self.sight.send_modify(|known| match seen.object {
                Value::Null => known.is_gone = seen.is_gone,
                _ => *known = seen.clone(),
            });
            None::<Infallible>
        };
        loop {
            let Err(fault) = self.fleet.pods.until(&self.name, &|line| self.warn(line), note).await;
            self.warn(&format!("a pod cannot be watched: {fault}"));
            sleep(PAUSE_AFTER_REFUSAL).await;
        }
    }

    async fn see_through(&self, is_inherited: bool) {
        let ended = tokio::select! {
            biased;
            interruption = self.job.interruption() => Err(interruption),
            ended = self.run(is_inherited) => Ok(ended.unwrap_or_else(Outcome::Failed)),
        };
        self.put_down().await;
        self.job.number_reports_from(AFTER_THE_POD);
        if ended == Err(Interruption::Stop) {
            self.job.log(&format!("Stopped on request, by deleting the pod {}", self.name));
        }
        // If the pod has reported an outcome, the lease has ended and this one changes nothing.
        self.job.close(self.for_its_work(ended.unwrap_or(Outcome::Stopped)).await);
        self.job.flush().await;
    }

    /// Gives the outcome that stands unless the pod has reported its own.
    async fn run(&self, is_inherited: bool) -> Result<Outcome, Failure> {
        let (Self { fleet, name, .. }, log) = (self, |line: &str| self.job.log(line));
        if !is_inherited {
            self.create().await?;
        }
        self.is_watched.cancel();
        self.until(|sight| sight.is_gone || sight.object.is_object()).await;
        let main = self.look(|pod| pod.main().to_owned());
        let patience = Patience { to_start: fleet.settings.pod_startup_seconds, to_schedule: None };
        if let Some(reason) = pod::await_start(&fleet.pods, name, &main, patience, &log).await? {
            fleet.cluster.log_events(&fleet.namespace, name, &log).await;
            return Err(Failure::new(format!("the pod {name} cannot start: {reason}")));
        }
        let has_ended = |pod: Pod<'_>| pod.is_over() || pod.exit_code().is_some() || pod.dead_end().is_some();
        self.until(|sight| has_ended(main_of(sight))).await;
        Ok(self.look(|pod| match (pod.disruption(), pod.exit_code()) {
            (Some(_), _) => Outcome::Lost(format!("its pod {name} was ended ({})", pod.cause_of_failure())),
            (None, Some(0)) => Outcome::Failed(Failure::new(format!("the pod {name} ended without running the job"))),
            (None, _) => Outcome::Failed(Failure::new(format!("the pod {name} failed: {}", pod.cause_of_failure()))),
        }))
    }

    async fn create(&self) -> Result<(), Failure> {
        let (Self { fleet, job, name, .. }, log) = (self, |line: &str| self.job.log(line));
        let pod = fleet.manifest(name, job.lease, &job.work, &self.executor_config().await?)?;
        let token = patiently(|| job.life.worker.coordinator.job_token(job.lease)).await?;
        let secret = fleet.secret(name, job.lease, &token);
        let about = |fault: Fault| fault.about(format_args!("creating the pod {name}"));
        persist(Repeat::Harmless, log, || fleet.secrets.create(&secret)).await.map_err(about)?;
        let create = || async {
            let before = self.may_exist.swap(true, Relaxed);
            let created = fleet.pods.create(&pod).await;
            let was_refused = created.as_ref().is_err_and(|fault| fault.prospect != Prospect::Uncertain);
            self.may_exist.store(before || !was_refused, Relaxed);
            created
        };
        let Some(created) = persist(Repeat::Harmless, log, create).await.map_err(about)? else { return Ok(()) };
        log(&format!("Created the pod {}/{name}", fleet.namespace));
        self.is_watched.cancel();
        // The Secret then goes with its pod, whoever deletes that.
        let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": name, "uid": created["metadata"]["uid"]});
        if let Err(fault) = fleet.secrets.merge(name, &json!({"metadata": {"ownerReferences": [owner]}})).await {
            self.warn(&format!("a pod cannot be made the owner of its Secret: {fault}"));
        }
        Ok(())
    }

    /// A task's callbacks, and the stopping of its remote job, need its image too.
    async fn executor_config(&self) -> Result<Object, Failure> {
        let host = self.job.clone();
        let task = match &self.job.work {
            Work::Attempt(attempt) => Task::of_attempt(host, attempt.clone()).await?,
            Work::Chore(chore) => match &**chore {
                Chore::Abort(attempt) => Task::of_attempt(host, Arc::new(*attempt.clone())).await?,
                // The alert about a failure must go out even if the task's own pod is what failed.
                Chore::React(reaction) if reaction.failure.is_none() => Task::of_reaction(host, reaction).await?,
                _ => return Ok(Object::new()),
            },
        };
        Ok(task.spec().executor_config.clone())
    }

    /// Returns once the job runs no more, so that a retry cannot run beside it.
    async fn put_down(&self) {
        if !self.may_exist.load(Relaxed) || self.look(|pod| pod.is_surely_dead()) {
            return;
        }
        self.is_watched.cancel();
        let delete = async {
            self.until(|sight| sight.is_gone || sight.object.is_object()).await;
            let deletion =
                persist(Repeat::Endlessly, |line| self.warn(line), || self.fleet.pods.delete(&self.name, None));
            if let Err(fault) = deletion.await {
                self.job.log(&format!("The pod {} cannot be deleted: {fault}", self.name));
            }
            pending::<Infallible>().await
        };
        tokio::select! {
            () = self.until(|sight| main_of(sight).is_surely_dead()) => {}
            () = self.fence_off() => {}
            never = delete => match never {},
        }
    }

    /// A pod whose node is silent, or that was deleted by force, may still run. Once it is refused its renewals it
    /// ends itself within the lease's time, whether or not it can still reach a server.
    async fn fence_off(&self) {
        let grace = pod::grace_of(&self.sight.borrow().object);
        timeout(grace + NODE_DELAY, self.until(|sight| sight.is_gone)).await.unwrap_or_default();
        if self.look(|pod| pod.is_surely_dead()) {
            return;
        }
        if patiently(|| self.job.life.worker.coordinator.recall(self.job.lease)).await != Ok(false) {
            let (name, fence) = (&self.name, self.job.welcome().terms.expire_after());
            self.job.number_reports_from(AFTER_THE_POD - 1000);
            self.job.log(&format!("Nothing confirms that the pod {name} has ended; it will have in {fence:.0?}"));
            sleep(fence).await;
        }
    }

    /// A remote job must be stopped in the end, so that chore is handed out again instead of failing.
    async fn for_its_work(&self, outcome: Outcome) -> Outcome {
        let is_abort = matches!(&self.job.work, Work::Chore(chore) if matches!(**chore, Chore::Abort(_)));
        match outcome {
            Outcome::Failed(failure) if is_abort && self.look(|pod| pod.exit_code()) != Some(0) => {
                self.job.log(&format!("The remote job is not stopped yet: {}", failure.message));
                sleep(PAUSE_AFTER_REFUSAL).await;
                Outcome::Stopped
            }
            outcome => outcome,
        }
    }

    /// What is left here is swept when the worker next joins.
    async fn clean_up(&self) {
        let Self { fleet, name, .. } = self;
        let is_kept = fleet.settings.keep_failed_pods && self.look(|pod| pod.has_failed());
        let delete = || async {
            if !is_kept {
                fleet.pods.delete(name, None).await?;
            }
            fleet.secrets.delete(name, None).await
        };
        let deleted = timeout(NODE_DELAY, persist(Repeat::Harmless, |line| self.warn(line), delete)).await;
        if !matches!(deleted, Ok(Ok(()))) {
            self.warn("a pod or its Secret could not be deleted");
        }
    }
}

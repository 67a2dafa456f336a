//! One life of a worker: from joining until it leaves or loses its lease.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{
    Job, Worker, driver,
    job::Interruption,
    process::{self, Target},
    supervisor::Supervisor,
};
use crate::{
    coordinator::{CallError, CallResult},
    model::{ids::LeaseId, job::Order, worker::Welcome},
    operators::patiently,
};

const PAUSE_BEFORE_ATTACHING_AGAIN: Duration = Duration::from_millis(100);

/// How long a worker that shuts down tries to tell a server that does not answer.
const FAREWELL: Duration = Duration::from_secs(3);

/// Over a network, an order may arrive a little after the answer to a later call.
const ORDERS_IN_TRANSIT: Duration = Duration::from_millis(200);

pub struct Life {
    pub(super) worker: Arc<Worker>,
    pub welcome: Welcome,
    /// From this moment on the server may give this life's jobs to others.
    fence: Mutex<Instant>,
    jobs: Mutex<HashMap<LeaseId, Arc<Job>>>,
    idle: Notify,
    draining: AtomicBool,
}

impl Life {
    pub(super) fn new(worker: Arc<Worker>, welcome: Welcome, asked_at: Instant) -> Arc<Self> {
        let fence = Mutex::new(asked_at + welcome.terms.fence_after());
        Arc::new(Self { worker, welcome, fence, jobs: Mutex::default(), idle: Notify::new(), draining: false.into() })
    }

    pub fn is_over(&self) -> bool {
        Instant::now() >= *self.fence.lock()
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Ordering::SeqCst)
    }

    /// Returns when none of its jobs is left.
    pub async fn live(self: Arc<Self>, supervisor: &mut Supervisor, shutdown: &CancellationToken) {
        let cause = tokio::select! {
            biased;
            cause = self.keep_lease(supervisor) => cause,
            cause = self.follow_orders() => cause.to_string(),
            () = self.drain(shutdown) => return self.leave().await,
        };
        tracing::warn!(%cause, "the worker has lost its lease, and ends its tasks");
        self.end().await;
    }

    pub(super) fn set_fence(&self, fence: Instant) {
        *self.fence.lock() = fence;
    }

    /// Ends every job at once, and reports on none.
    pub(super) async fn end(&self) {
        self.set_fence(Instant::now());
        self.each_job(|job| job.interrupt(Interruption::Lost));
        process::end(Target::Worker(self.worker.launcher.tag()), Duration::ZERO).await;
        self.until_idle().await;
    }

    /// Renews the lease until that fails, and says why it did.
    async fn keep_lease(&self, supervisor: &mut Supervisor) -> String {
        let terms = self.welcome.terms;
        loop {
            let fence = *self.fence.lock();
            if let Err(error) = supervisor.set_fence(fence).await {
                return format!("its supervisor cannot be started again: {error}");
            }
            sleep(terms.renew_every()).await;
            match timeout_at(fence, patiently(|| self.renew())).await {
                Ok(Ok(Some(asked_at))) if !self.is_over() => *self.fence.lock() = asked_at + terms.fence_after(),
                Ok(Ok(None)) => return "the server has ended it".into(),
                Ok(Err(refusal)) => return refusal.to_string(),
                _ => return "it was not renewed in time".into(),
            }
        }
    }

    /// Gives the moment at which it asked, if the renewal is granted.
    async fn renew(&self) -> CallResult<Option<Instant>> {
        let asked_at = Instant::now();
        let answer = timeout(self.welcome.terms.fence_after() / 3, self.worker.coordinator.renew(self.welcome.worker));
        let granted = answer.await.map_err(|_| CallError::Unavailable("a renewal went unanswered".into()))??;
        Ok(granted.then_some(asked_at))
    }

    async fn follow_orders(self: &Arc<Self>) -> CallError {
        let attach = || self.worker.coordinator.attach(self.welcome.worker, self.jobs.lock().keys().copied().collect());
        loop {
            let mut orders = match patiently(attach).await {
                Ok(orders) => orders,
                Err(refusal) => return refusal,
            };
            while let Some(order) = orders.recv().await {
                self.obey(order);
            }
            sleep(PAUSE_BEFORE_ATTACHING_AGAIN).await;
        }
    }

    pub(super) fn obey(self: &Arc<Self>, order: Order) {
        let mut jobs = self.jobs.lock();
        match order {
            Order::Start(lease, work) => {
                if let Entry::Vacant(vacancy) = jobs.entry(lease) {
                    driver::spawn(vacancy.insert(Job::new(self.clone(), lease, work)).clone());
                }
            }
            Order::Stop(lease) => jobs.get(&lease).into_iter().for_each(|job| job.interrupt(Interruption::Stop)),
        }
    }

    /// Forgets a job whose last report was answered, or never will be.
    pub fn dismiss(&self, lease: LeaseId) {
        let mut jobs = self.jobs.lock();
        jobs.remove(&lease);
        if jobs.is_empty() {
            self.idle.notify_waiters();
        }
    }

    pub(super) fn each_job(&self, act: impl Fn(&Job)) {
        self.jobs.lock().values().for_each(|job| act(job));
    }

    pub(super) async fn until_idle(&self) {
        loop {
            let idle = self.idle.notified();
            if self.jobs.lock().is_empty() {
                return;
            }
            idle.await;
        }
    }

    async fn drain(&self, shutdown: &CancellationToken) {
        shutdown.cancelled().await;
        tracing::info!(jobs = self.jobs.lock().len(), "the worker takes no more jobs, and finishes those that run");
        let ask = patiently(|| self.worker.coordinator.drain(self.welcome.worker));
        let in_vain = async {
            sleep(FAREWELL).await;
            self.until_idle().await;
        };
        tokio::select! {
            _ = ask => {}
            () = in_vain => return,
        }
        // Only now, or a job that is given back could be handed to this worker again.
        self.draining.store(true, Ordering::SeqCst);
        self.each_job(Job::give_back_if_due);
        if self.worker.spec.separate {
            sleep(ORDERS_IN_TRANSIT).await;
        } else {
            tokio::task::yield_now().await;
        }
        self.until_idle().await;
    }

    async fn leave(&self) {
        let farewell = timeout(FAREWELL, patiently(|| self.worker.coordinator.leave(self.welcome.worker)));
        if !matches!(farewell.await, Ok(Ok(()))) {
            tracing::warn!("the server could not be told that the worker has left");
        }
    }
}

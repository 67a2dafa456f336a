//! The scheduler: one thread that owns this replica's board, and the handle through which all else reaches it.

mod batching;
mod engine;
mod metrics;
mod peers;
mod request;
mod signals;
mod upkeep;

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
        mpsc::{Sender, channel},
    },
    thread,
};

use chrono::{SubsecRound, Utc};
use diesel::PgConnection;
pub use signals::Signal;
use tokio::sync::{mpsc, oneshot};

use self::{
    engine::Engine,
    peers::Peers,
    request::{Message, Pending, Session},
    signals::Signals,
};
use crate::{
    model::{
        ids::{LeaseId, RunKey, WorkerId},
        job::Order,
        time::Timestamp,
        touched::Topic,
        worker::LeaseTerms,
    },
    rules::board::{Board, Policy, Refusal},
    store::{
        Db, StoreError,
        plans::Plans,
        steps::{self, Announcement},
        workers,
    },
};

/// The present, as exactly as Postgres keeps it.
pub fn now() -> Timestamp {
    Utc::now().trunc_subsecs(6)
}

#[derive(Debug, thiserror::Error)]
pub enum StepError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Store(#[from] StoreError),
}

#[derive(Clone)]
pub struct Scheduler(Arc<Shared>);

struct Shared {
    db: Db,
    inbox: Sender<Message>,
    plans: Plans,
    signals: Arc<Signals>,
    peers: Peers,
    metrics: metrics::Metrics,
    /// How many of this replica's own [`Scheduler::transact`] calls the engine may collide with.
    announcing: AtomicUsize,
}

impl Scheduler {
    /// Returns once the board has been read.
    pub async fn start(url: &str, db: Db, policy: Policy, terms: LeaseTerms) -> anyhow::Result<Self> {
        let (inbox, messages) = channel();
        let news = inbox.clone();
        let peers = Peers::start(url.into(), move || news.send(Message::News).is_ok())?;
        let (plans, signals, metrics, announcing) = Default::default();
        let scheduler = Self(Arc::new(Shared { db, inbox, plans, signals, peers, metrics, announcing }));
        let engine = Engine::new(scheduler.0.clone(), url.into(), policy);
        thread::Builder::new().name("engine".into()).spawn(move || engine.run(&messages))?;
        scheduler.inspect(|_| ()).await?;
        tokio::spawn(upkeep::expire_leases(scheduler.clone(), terms));
        tokio::spawn(upkeep::prune(scheduler.clone()));
        Ok(scheduler)
    }

    /// Makes no more steps after those that have been asked for.
    pub fn stop(&self) {
        let _ = self.0.inbox.send(Message::Stop);
    }

    /// Changes the board, with `runs` on it even if they have ended, and returns once that is committed.
    ///
    /// `change` is called again if its step has to be made again. It must refuse before it changes anything.
    pub async fn apply<T: Send + 'static>(
        &self,
        runs: Vec<RunKey>,
        change: impl Fn(&mut Board) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, StepError> {
        let (reply, answer) = oneshot::channel();
        self.ask(Message::Change(Box::new(Pending { runs, change, result: None, reply })), answer).await?
    }

    /// Reads the board as it stands after every step that was committed before this call, on any replica.
    pub async fn inspect<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Board) -> T + Send + 'static,
    ) -> Result<T, StoreError> {
        let (reply, answer) = oneshot::channel();
        self.ask(Message::Look(Box::new(move |board| drop(reply.send(board.map(look))))), answer).await?
    }

    async fn ask<T>(&self, message: Message, answer: oneshot::Receiver<T>) -> Result<T, StoreError> {
        // If the engine has stopped, the message is dropped, and with it the sender of the answer.
        let _ = self.0.inbox.send(message);
        answer.await.map_err(|_| StoreError::Unavailable("the server is stopping".into()))
    }

    /// Makes a step out of a transaction of the caller's own. Scheduling waits meanwhile, so it must be brief.
    /// By the time it returns, this replica has acted on what it announced.
    pub async fn transact<T, E>(
        &self,
        work: impl FnOnce(&mut PgConnection, &mut Announcement) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<StoreError> + From<diesel::result::Error> + Send + 'static,
    {
        let announcing = Announcing::begin(self.0.clone());
        let (reply, caught_up) = oneshot::channel::<()>();
        // The follow-up is part of the blocking work, so it happens even if the caller goes away.
        let result = self.0.db.run(move |conn| {
            let result = steps::exclusive(conn, now(), work)?;
            let shared = announcing.0.clone();
            shared.peers.ring();
            let _ = shared.inbox.send(Message::Look(Box::new(move |_| drop((announcing, reply)))));
            Ok::<_, E>(result)
        });
        let result = result.await?;
        let _ = caught_up.await;
        Ok(result)
    }

    pub fn subscribe(&self, topic: Topic) -> Signal {
        self.0.signals.subscribe(topic)
    }

    pub async fn metrics(&self) -> Result<prometheus_client::registry::Registry, StoreError> {
        let metrics = self.0.metrics.clone();
        self.inspect(|board| metrics.with_gauges(board)).await
    }

    pub fn plans(&self) -> &Plans {
        &self.0.plans
    }

    /// Opens a worker's stream of orders on this replica, and ends any that it had, here or elsewhere.
    pub async fn attach(
        &self,
        worker: WorkerId,
        held: Vec<LeaseId>,
    ) -> Result<mpsc::UnboundedReceiver<Order>, StepError> {
        let gone = || Refusal::NotFound("the worker's lease has ended".into());
        let open = move |conn: &mut _, announcement: &mut Announcement| {
            announcement.touched.capacity = true;
            workers::open_session(conn, worker)
        };
        let number = self.transact(open).await?.ok_or_else(gone)?;
        let (orders, stream) = mpsc::unbounded_channel();
        let _ = self.0.inbox.send(Message::Open(worker, Session { number, orders: orders.clone() }));
        for order in self.apply(Vec::new(), move |board| board.attach(worker, number, &held).ok_or_else(gone)).await? {
            let _ = orders.send(order);
        }
        Ok(stream)
    }
}

struct Announcing(Arc<Shared>);

impl Announcing {
    fn begin(shared: Arc<Shared>) -> Self {
        shared.announcing.fetch_add(1, Ordering::AcqRel);
        Self(shared)
    }
}

impl Drop for Announcing {
    fn drop(&mut self) {
        self.0.announcing.fetch_sub(1, Ordering::AcqRel);
    }
}

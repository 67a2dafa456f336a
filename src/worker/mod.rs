//! Runs the jobs that the scheduler hands out, in `serve` or as a process of its own.

mod attempt;
mod bundles;
mod cache;
mod chores;
mod driver;
mod identity;
mod job;
mod life;
mod mapping;
#[cfg(feature = "kubernetes")]
pub mod pods;
pub mod process;
mod python;
mod rendering;
pub mod supervisor;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
pub use job::Job;
use tokio_util::sync::CancellationToken;

use self::{
    bundles::Bundles,
    cache::Cache,
    identity::Identity,
    life::Life,
    process::{Launcher, Shells},
    python::Python,
    supervisor::Supervisor,
};
use crate::{
    coordinator::Coordinator,
    model::{
        ids::{Name, VersionId},
        worker::{PROTOCOL_VERSION, WorkerSpec},
    },
    operators::{Dag, patiently},
};

const PAUSE_BETWEEN_LIVES: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Where it keeps its identity and its caches.
    pub home: PathBuf,
    pub slots: u32,
    /// As in [`WorkerSpec`], like `separate`.
    pub queues: Option<Vec<Name>>,
    pub separate: bool,
    /// The interpreter for DAG code; by default a managed one.
    pub python: Option<PathBuf>,
}

/// What a worker keeps from one life to the next.
struct Worker {
    coordinator: Arc<dyn Coordinator>,
    spec: WorkerSpec,
    launcher: Arc<Launcher>,
    shells: Shells,
    python: Python,
    dags: Cache<VersionId, Dag>,
    bundles: Bundles,
    outputs: mapping::Outputs,
    /// Present if its jobs run in pods.
    #[cfg(feature = "kubernetes")]
    fleet: Option<Arc<pods::Fleet>>,
}

/// Works until `shutdown`, then lets its running tasks finish. It fails only if it cannot start or is refused.
pub async fn run(
    coordinator: Arc<dyn Coordinator>,
    settings: Settings,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let (worker, mut supervisor, _identity) = Worker::start(coordinator, &settings).await?;
    let worker = Arc::new(worker);
    // As a task, it hands an order to its job without a change of thread.
    let lives = tokio::spawn(async move {
        let ended = worker.live(&mut supervisor, &shutdown).await;
        drop(worker);
        supervisor.dismiss().await;
        ended
    });
    lives.await?
}

impl Worker {
    /// The identity stays claimed for as long as it is kept.
    async fn start(
        coordinator: Arc<dyn Coordinator>,
        settings: &Settings,
    ) -> anyhow::Result<(Self, Supervisor, Identity)> {
        let identity = Identity::claim(&settings.home)?;
        let supervisor = Supervisor::start(&identity).await.context("the worker's supervisor cannot be started")?;
        let launcher = Arc::new(Launcher::new(identity.tag, !settings.separate));
        let worker = Self {
            coordinator,
            spec: identity.spec(settings),
            shells: Shells::new(launcher.clone()),
            python: Python::new(&settings.home, settings.python.clone(), launcher.clone()),
            launcher,
            dags: Cache::keeping(1024),
            bundles: Bundles::new(&settings.home),
            outputs: Cache::keeping(16),
            #[cfg(feature = "kubernetes")]
            fleet: None,
        };
        Ok((worker, supervisor, identity))
    }

    async fn live(self: &Arc<Self>, supervisor: &mut Supervisor, shutdown: &CancellationToken) -> anyhow::Result<()> {
        let join = || async {
            let asked_at = tokio::time::Instant::now();
            Ok((self.coordinator.join(self.spec.clone(), PROTOCOL_VERSION).await?, asked_at))
        };
        while let Some(joined) = shutdown.run_until_cancelled(patiently(join)).await {
            let (welcome, asked_at) = joined.context("the server refused this worker")?;
            tracing::info!(name = %self.spec.name, slots = self.spec.slots, "the worker has joined");
            Life::new(self.clone(), welcome, asked_at).live(supervisor, shutdown).await;
            shutdown.run_until_cancelled(tokio::time::sleep(PAUSE_BETWEEN_LIVES)).await;
        }
        Ok(())
    }
}

//! The worker that runs each job in a pod of its own, and no user code itself.
//!
//! It holds the leases and watches the pods. A pod reports to the server directly, under a token for its one job, so
//! it goes on while this worker is restarted. The worker speaks only for a pod that could not say how it ended.

mod inside;
mod keeper;
mod manifest;

use std::{collections::HashSet, path::PathBuf, sync::Arc};

use anyhow::Context;
use clap::Args;
pub use inside::run_job;
pub(super) use keeper::attend;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::manifest::{LEASE_LABEL, WORKER_LABEL};
use super::{PAUSE_BETWEEN_LIVES, Settings, Worker, life::Life};
use crate::{
    connectors::{
        Extras, Fault, Repeat,
        kubernetes::{Access, Cluster, Objects, manifest::label},
        persist,
    },
    coordinator::Coordinator,
    model::{ids::LeaseId, job::Order, time::Span, worker::PROTOCOL_VERSION},
    operators::patiently,
};

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Pods")]
pub struct PodSettings {
    /// Run each job in a pod of its own: in the cluster that this worker is in, or else in that of its kubeconfig.
    #[arg(long, env = "DAGWIND_KUBERNETES")]
    pub kubernetes: bool,
    /// A YAML file with the pod that every job starts from. Its first container runs the job.
    #[arg(long, env = "DAGWIND_POD_TEMPLATE")]
    pod_template: Option<PathBuf>,
    /// The image of the pods, in place of the template's. It must have this same dagwind on its PATH.
    #[arg(long, env = "DAGWIND_POD_IMAGE")]
    pod_image: Option<String>,
    /// The namespace of the pods. By default the template's, that of this worker's own pod, or else `default`.
    #[arg(long, env = "DAGWIND_POD_NAMESPACE")]
    pod_namespace: Option<String>,
    /// The servers' gRPC addresses as pods reach them. By default, those that this worker uses.
    #[arg(long, env = "DAGWIND_POD_GRPC_URL", value_delimiter = ',')]
    pod_grpc_url: Option<Vec<String>>,
    /// How long a pod may take to start before its task fails.
    #[arg(long, env = "DAGWIND_POD_STARTUP_SECONDS", default_value = "600")]
    pod_startup_seconds: Span,
    /// Leave a pod that was killed or crashed, to be looked at. Whoever sets this deletes them.
    #[arg(long, env = "DAGWIND_KEEP_FAILED_PODS")]
    keep_failed_pods: bool,
    /// A worker that starts under the name of an earlier one adopts its pods. By default, the host's name.
    #[arg(long, env = "DAGWIND_POD_WORKER_NAME")]
    pod_worker_name: Option<String>,
}

/// This worker's place in the cluster.
pub struct Fleet {
    settings: PodSettings,
    cluster: Cluster,
    namespace: String,
    pods: Objects,
    secrets: Objects,
    template: Value,
    grpc_url: String,
    /// The value of [`WORKER_LABEL`].
    owner: String,
    /// The jobs that an earlier life was given. Their pods are never made again, since they may have run.
    inherited: Mutex<HashSet<LeaseId>>,
}

/// As [`super::run`], but it takes over the jobs of an earlier worker of its name.
pub async fn run(
    coordinator: Arc<dyn Coordinator>,
    settings: Settings,
    pod_settings: PodSettings,
    grpc_urls: &[String],
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let (mut worker, mut supervisor, _identity) = Worker::start(coordinator, &settings).await?;
    worker.spec.name = pod_settings.pod_worker_name.as_deref().unwrap_or(&worker.spec.hostname).into();
    let fleet = Arc::new(Fleet::new(pod_settings, &worker.spec.name, grpc_urls).await?);
    worker.fleet = Some(fleet.clone());
    let worker = Arc::new(worker);
    let resume = || async {
        let asked_at = Instant::now();
        Ok((worker.coordinator.resume(worker.spec.clone(), PROTOCOL_VERSION).await?, asked_at))
    };
    while let Some(resumed) = shutdown.run_until_cancelled(patiently(resume)).await {
        let ((welcome, jobs), asked_at) = resumed.context("the server refused this worker")?;
        tracing::info!(name = %worker.spec.name, adopted = jobs.len(), "the worker has joined");
        *fleet.inherited.lock() = jobs.iter().map(|(lease, _)| *lease).collect();
        let swept = tokio::time::timeout(welcome.terms.fence_after() / 3, fleet.sweep()).await;
        if !matches!(swept, Ok(Ok(()))) {
            tracing::warn!(?swept, "the pods of jobs that have ended are not all deleted");
        }
        let life = Life::new(worker.clone(), welcome, asked_at);
        jobs.into_iter().for_each(|(lease, job)| life.obey(Order::Start(lease, job)));
        life.live(&mut supervisor, &shutdown).await;
        shutdown.run_until_cancelled(tokio::time::sleep(PAUSE_BETWEEN_LIVES)).await;
    }
    supervisor.dismiss().await;
    Ok(())
}

impl Fleet {
    /// Fails unless it can list its pods, so that a worker without rights takes no job.
    async fn new(settings: PodSettings, name: &str, grpc_urls: &[String]) -> anyhow::Result<Self> {
        let template = manifest::template(settings.pod_template.as_deref(), settings.pod_image.as_deref())?;
        let cluster = Cluster::connect(&Access::default(), &Extras::default()).await?;
        let namespace = settings.pod_namespace.as_deref().or(template["metadata"]["namespace"].as_str());
        let namespace = namespace.unwrap_or(&cluster.namespace).to_owned();
        let grpc_url = settings.pod_grpc_url.as_deref().unwrap_or(grpc_urls).join(",");
        let fleet = Self {
            pods: cluster.pods(&namespace)?,
            secrets: cluster.objects("v1", "secrets", &namespace)?,
            // Namesakes that work for different servers may share a namespace.
            owner: label(&format!("{name}.{grpc_url}")),
            inherited: Mutex::default(),
            settings,
            cluster,
            namespace,
            template,
            grpc_url,
        };
        let listed = persist(Repeat::Harmless, |line| tracing::warn!("{line}"), || fleet.own_pods()).await;
        listed.with_context(|| format!("the pods in the namespace `{}` cannot be listed", fleet.namespace))?;
        Ok(fleet)
    }

    async fn own_pods(&self) -> Result<Vec<Value>, Fault> {
        self.pods.with_labels(&format!("{WORKER_LABEL}={}", self.owner)).await
    }

    /// Deletes the pods whose jobs ended while no worker watched them.
    async fn sweep(&self) -> Result<(), Fault> {
        for pod in self.own_pods().await? {
            let lease = pod["metadata"]["labels"][LEASE_LABEL].as_str().and_then(|lease| lease.parse().ok());
            let is_adopted = lease.is_some_and(|lease| self.inherited.lock().contains(&LeaseId(lease)));
            let is_kept = self.settings.keep_failed_pods && pod["status"]["phase"] == "Failed";
            if let Some(name) = pod["metadata"]["name"].as_str().filter(|_| !is_adopted && !is_kept) {
                self.pods.delete(name, None).await?;
                self.secrets.delete(name, None).await?;
            }
        }
        Ok(())
    }
}

//! `dagwind worker`: runs tasks for servers elsewhere. It opens no port and knows no database.

use std::sync::Arc;

use clap::Args;

use super::{
    credentials::Credentials,
    logging::Logging,
    serve::{prepare, shutdown_signal, worker_settings},
};
use crate::{grpc::remote::Remote, model::task::DEFAULT_QUEUE, settings::LocalSettings, worker};

#[derive(Args)]
pub struct Worker {
    /// The servers' gRPC addresses, separated by commas. It uses whichever answers.
    #[arg(long, env = "DAGWIND_GRPC_URL", value_delimiter = ',', default_value = "http://127.0.0.1:50051")]
    grpc_url: Vec<String>,
    #[command(flatten)]
    local: LocalSettings,
    #[command(flatten)]
    credentials: Credentials,
    #[command(flatten)]
    logging: Logging,
    #[cfg(feature = "kubernetes")]
    #[command(flatten)]
    pods: worker::pods::PodSettings,
}

impl Worker {
    pub async fn run(self) -> anyhow::Result<()> {
        let (remote, settings) = self.connect()?;
        #[cfg(feature = "kubernetes")]
        if self.pods.kubernetes {
            return worker::pods::run(remote, settings, self.pods, &self.grpc_url, shutdown_signal()?).await;
        }
        tokio::spawn(worker::run(remote, settings, shutdown_signal()?)).await?
    }

    #[cfg(feature = "kubernetes")]
    pub async fn run_job(self, lease: i64) -> anyhow::Result<()> {
        let (remote, settings) = self.connect()?;
        worker::pods::run_job(remote, settings, crate::model::ids::LeaseId(lease), shutdown_signal()?).await
    }

    fn connect(&self) -> anyhow::Result<(Arc<Remote>, worker::Settings)> {
        self.logging.start()?;
        anyhow::ensure!(self.local.slots > 0, "a worker needs at least one slot (DAGWIND_SLOTS)");
        prepare(&self.local)?;
        let authorization = self.credentials.authorization(&self.local.home, &self.grpc_url)?;
        let remote = Remote::new(&self.grpc_url, &authorization, self.credentials.authority()?.as_deref())?;
        let queues = Some(self.local.queues().unwrap_or_else(|| vec![DEFAULT_QUEUE.into()]));
        let settings = worker::Settings { queues, separate: true, ..worker_settings(&self.local) };
        Ok((Arc::new(remote), settings))
    }
}

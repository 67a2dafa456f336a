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
}

impl Worker {
    pub async fn run(self) -> anyhow::Result<()> {
        self.logging.start()?;
        anyhow::ensure!(self.local.slots > 0, "a worker needs at least one slot (DAGWIND_SLOTS)");
        prepare(&self.local)?;
        let authorization = self.credentials.authorization(&self.local.home, &self.grpc_url)?;
        let remote = Remote::new(&self.grpc_url, &authorization, self.credentials.authority()?.as_deref())?;
        let queues = Some(self.local.queues().unwrap_or_else(|| vec![DEFAULT_QUEUE.into()]));
        let settings = worker::Settings { queues, separate: true, ..worker_settings(&self.local) };
        tokio::spawn(worker::run(Arc::new(remote), settings, shutdown_signal()?)).await?
    }
}

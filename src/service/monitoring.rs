//! How the server is: its health, settings and workers.

use std::time::Duration;

use tokio::time::timeout;

use super::{Result, Service};
pub use crate::store::workers::WorkerRow;
use crate::{
    auth::{Action, Caller, Resource},
    model::{
        listing::{Listed, Page},
        time::Timestamp,
    },
    scheduler::now,
    settings::Setting,
    store,
};

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Health {
    pub database: bool,
    /// When this replica's scheduler answered, which is during this check or not at all.
    pub scheduler: Option<Timestamp>,
}

/// Something that brings operators.
pub struct Provider {
    pub name: &'static str,
    pub version: &'static str,
    pub description: &'static str,
}

impl Service {
    pub async fn health(&self) -> Health {
        let (database, scheduler) = tokio::join!(
            timeout(PROBE_TIMEOUT, self.db.run(store::accounts::version)),
            timeout(PROBE_TIMEOUT, self.scheduler.inspect(|_| now())),
        );
        Health { database: matches!(database, Ok(Ok(_))), scheduler: scheduler.ok().and_then(|answer| answer.ok()) }
    }

    /// Whether a load balancer should send requests here.
    pub async fn is_ready(&self) -> bool {
        !self.stopping.is_cancelled() && matches!(self.health().await, Health { database: true, scheduler: Some(_) })
    }

    /// In the OpenMetrics text format. They name pools, queues and workers, and no DAG.
    pub async fn metrics(&self, caller: &Caller) -> Result<String> {
        caller.require(Action::Read, Resource::Pools)?;
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.scheduler.metrics().await?)
            .map_err(super::Error::internal)?;
        Ok(text)
    }

    /// The settings that are not secret.
    pub fn configuration(&self, caller: &Caller) -> Result<&[Setting]> {
        caller.require(Action::Read, Resource::Configurations)?;
        Ok(&self.settings.shown.0)
    }

    pub async fn workers(&self, caller: &Caller, page: Page<()>) -> Result<Listed<WorkerRow>> {
        caller.require(Action::Read, Resource::Workers)?;
        let mut workers = self.db.run(store::workers::all).await?;
        workers.sort_by_key(|worker| worker.name.0.clone());
        Ok(page.of(workers))
    }

    /// Packages on workers are not known here, so the server names only itself.
    pub fn providers(&self, caller: &Caller) -> Result<Vec<Provider>> {
        caller.require(Action::Read, Resource::Providers)?;
        let description = "The operators and sensors that are built in.";
        Ok(vec![Provider { name: env!("CARGO_PKG_NAME"), version: env!("CARGO_PKG_VERSION"), description }])
    }
}

//! One function per use case, each taking the caller: the only door for REST and gRPC.

mod access;
pub mod backfills;
mod batches;
mod chores;
pub mod connections;
mod coordinator;
pub mod dags;
pub mod datasets;
pub mod deployment;
mod diagrams;
mod error;
pub mod events;
mod feed;
pub mod imports;
mod installation;
pub mod instances;
mod job_calls;
#[cfg(feature = "aws")]
mod log_archive;
pub mod logs;
mod markers;
pub mod monitoring;
mod pods;
pub mod pools;
mod removal;
pub mod rendering;
pub mod reruns;
pub mod retention;
pub mod roles;
pub mod runs;
pub mod tokens;
pub mod triggers;
pub mod users;
pub mod variables;
mod vault;
pub mod webhooks;
pub mod xcoms;

use std::{ops::Deref, sync::Arc};

use diesel::PgConnection;
pub use error::{Error, Kind, Result};
use tokio_util::sync::CancellationToken;

pub use crate::scheduler::now;
use crate::{
    auth::{Directory, Keyring},
    model::touched::Topic,
    scheduler::Scheduler,
    settings::ServerSettings,
    store::{self, Db},
};

/// Cheap to clone. Each file of this module adds the use cases of one resource.
#[derive(Clone)]
pub struct Service(Arc<Parts>);

pub struct Parts {
    pub settings: ServerSettings,
    /// Cancelled when the server stops.
    pub stopping: CancellationToken,
    db: Db,
    scheduler: Scheduler,
    keyring: Keyring,
    access: access::Access,
    feed: feed::Feed,
}

impl Deref for Service {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Service {
    pub async fn start(settings: ServerSettings, db: Db, scheduler: Scheduler) -> anyhow::Result<Self> {
        let (auth, home) = (settings.auth.clone(), settings.local.home.clone());
        let settled = scheduler.transact(move |conn, announcement| {
            let keyring = installation::settle(conn, announcement, &auth, &home)?;
            anyhow::Ok((keyring, Directory::new(store::accounts::load(conn)?)))
        });
        let (keyring, directory) = settled.await?;
        let (stopping, access, feed) = (
            CancellationToken::new(),
            access::Access::new(directory, scheduler.subscribe(Topic::Access)),
            feed::Feed::default(),
        );
        let service = Self(Arc::new(Parts { settings, stopping, db, scheduler, keyring, access, feed }));
        service.spawn(service.clone().follow_accounts());
        service.spawn(service.clone().feed_followers());
        service.spawn(service.clone().deliver_webhooks());
        service.spawn(service.clone().sweep_after_start());
        service.spawn(service.clone().resume_backfills());
        service.spawn(service.clone().keep_retention());
        #[cfg(feature = "aws")]
        service.spawn(service.clone().archive_logs());
        service.start_deploying();
        Ok(service)
    }

    /// Runs `work` with a connection, on a thread that may block.
    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &mut PgConnection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let service = self.clone();
        self.db.run(move |conn| work(&service, conn)).await
    }

    /// Runs a duty in the background until the server stops.
    fn spawn(&self, duty: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(duty));
    }
}

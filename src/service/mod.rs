//! One function per use case, each taking the caller: the only door for REST and gRPC.

mod chores;
mod coordinator;
mod error;
mod job_calls;

use std::{ops::Deref, sync::Arc};

pub use error::{Error, Kind, Result};
use tokio_util::sync::CancellationToken;

use crate::{scheduler::Scheduler, settings::ServerSettings, store::Db};

/// Cheap to clone. Each file of this module adds the use cases of one resource.
#[derive(Clone)]
pub struct Service(Arc<Parts>);

pub struct Parts {
    pub settings: ServerSettings,
    /// Cancelled when the server stops.
    pub stopping: CancellationToken,
    db: Db,
    scheduler: Scheduler,
}

impl Deref for Service {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Service {
    pub async fn start(settings: ServerSettings, db: Db, scheduler: Scheduler) -> anyhow::Result<Self> {
        Ok(Self(Arc::new(Parts { settings, stopping: CancellationToken::new(), db, scheduler })))
    }
}

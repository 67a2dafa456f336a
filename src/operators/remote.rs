//! Work that goes on elsewhere while its task only watches.
//!
//! An operator stores a handle with [`Task::remember`] before or as it starts the work, looks for one with
//! [`Task::recall`] before it starts any, and calls [`Task::forget`] when the work is over. In between, losing the
//! worker costs no try, and stopping the task calls [`Handle::abort`], on any worker.

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{Task, trigger::Child};
use crate::model::job::{Failure, Memo};

/// All that it takes to find the work again and to stop it. It is stored, so it names connections and holds no secret.
pub(super) trait Handle: Serialize + DeserializeOwned {
    const KIND: &'static str;

    /// Succeeds once the work is known to have stopped.
    fn abort(self, task: &Task) -> impl Future<Output = Result<(), Failure>> + Send;
}

impl Task {
    /// Returns once the handle is committed.
    pub(super) async fn remember<H: Handle>(&self, handle: &H) {
        self.host.set_memo(Memo { value: json!({H::KIND: handle}), remote_job: true });
        self.host.flush().await;
    }

    pub(super) fn recall<H: Handle>(&self) -> Option<H> {
        let memo = self.host.memo().filter(|memo| memo.remote_job)?;
        H::deserialize(memo.value.get(H::KIND)?).ok()
    }

    pub(super) fn forget(&self) {
        self.host.set_memo(Memo::default());
    }
}

/// Stops the work that the task's memo names, and tries until that is confirmed.
pub async fn abort(task: &Task) {
    let mut pause = Duration::from_secs(1);
    while let Err(failure) = abort_if::<Child>(task).await {
        task.host.log(&format!("The remote job is not stopped yet: {}", failure.message));
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_secs(300));
    }
    task.forget();
}

async fn abort_if<H: Handle>(task: &Task) -> Result<(), Failure> {
    let Some(handle) = task.recall::<H>() else { return Ok(()) };
    handle.abort(task).await
}

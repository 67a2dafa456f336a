//! Work that goes on elsewhere while its task only watches.
//!
//! An operator stores a handle with [`Task::remember`] before or as it starts the work, looks for one with
//! [`Task::recall`] before it starts any, and calls [`Task::forget`] when the work is over. In between, losing the
//! worker costs no try, and stopping the task calls [`Handle::abort`], on any worker.
//!
//! [`Task::submit_once`] and [`Task::watch`] are those steps for a job on an outside system.

use std::{
    fmt::Display,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{Task, trigger::Child};
use crate::{
    connectors::{Fault, Prospect, Repeat},
    model::{
        job::{Failure, Memo, Wait},
        state::{Hold, TaskState},
    },
};

/// All that it takes to find the work again and to stop it. It is stored, so it names connections and holds no secret.
///
/// It is displayed to complete "waits for …".
pub trait Handle: Serialize + DeserializeOwned + Display + Send + Sync {
    const KIND: &'static str;

    /// Succeeds once the work is known to have stopped.
    fn abort(self, task: &Task) -> impl Future<Output = Result<(), Failure>> + Send;
}

/// How a job gets onto an outside system.
pub trait Submission: Sync {
    type Handle: Handle;

    /// Looks for the job by what was known before it was sent, and gives the handle with all that is known now.
    fn find(&self, handle: &Self::Handle) -> impl Future<Output = Result<Option<Self::Handle>, Fault>> + Send;

    /// Makes one request, and gives the handle with what the reply adds.
    fn submit(&self, handle: &Self::Handle) -> impl Future<Output = Result<Self::Handle, Fault>> + Send;
}

impl Task {
    /// Submits a job under the handle `fresh`, unless an earlier attempt has submitted one.
    ///
    /// The handle is committed first, and whenever a request may have arrived, the job is looked for before another.
    pub async fn submit_once<S: Submission>(&self, submission: &S, fresh: S::Handle) -> Result<S::Handle, Failure> {
        let handle = match self.recall() {
            Some(earlier) => match self.persist(Repeat::Endlessly, || submission.find(&earlier)).await? {
                Some(found) => {
                    self.host.log(&format!("Reattached to {found}"));
                    self.remember(&found).await;
                    return Ok(found);
                }
                None => earlier,
            },
            None => fresh,
        };
        self.remember(&handle).await;
        let may_exist = AtomicBool::new(false);
        let submit = || async {
            if may_exist.load(Relaxed)
                && let Some(found) = submission.find(&handle).await?
            {
                return Ok(found);
            }
            let doubt = |fault: &Fault| _ = may_exist.fetch_or(fault.prospect == Prospect::Uncertain, Relaxed);
            submission.submit(&handle).await.inspect_err(doubt)
        };
        match self.persist(Repeat::Harmless, submit).await {
            Ok(submitted) => {
                self.host.log(&format!("Submitted {submitted}"));
                self.remember(&submitted).await;
                Ok(submitted)
            }
            Err(fault) => {
                // What was refused needs no stopping, and a job that has its name belongs to someone else.
                if !may_exist.load(Relaxed) {
                    self.forget();
                }
                Err(fault.into())
            }
        }
    }

    /// Gives back the worker slot, and follows the job to its end. `follow` begins again after any passing fault.
    pub async fn watch<T, Follow>(
        &self,
        handle: &impl Handle,
        deferrable: bool,
        follow: impl FnMut() -> Follow,
    ) -> Result<T, Fault>
    where
        Follow: Future<Output = Result<T, Fault>>,
    {
        let shown_as = if deferrable { TaskState::Deferred } else { TaskState::Running };
        self.host.wait(Wait { hold: Hold::Limits.max(self.attempt.hold), shown_as, subject: handle.to_string() });
        self.persist(Repeat::Endlessly, follow).await
    }

    /// Returns once the handle is committed.
    pub async fn remember<H: Handle>(&self, handle: &H) {
        self.host.set_memo(Memo { value: json!({H::KIND: handle}), remote_job: true });
        self.host.flush().await;
    }

    pub fn recall<H: Handle>(&self) -> Option<H> {
        let memo = self.host.memo().filter(|memo| memo.remote_job)?;
        H::deserialize(memo.value.get(H::KIND)?).ok()
    }

    pub fn forget(&self) {
        self.host.set_memo(Memo::default());
    }
}

/// Stops the work that the task's memo names, and tries until that is confirmed.
pub async fn abort(task: &Task) {
    let mut pause = Duration::from_secs(1);
    while let Err(failure) = abort_any(task).await {
        task.host.log(&format!("The remote job is not stopped yet: {}", failure.message));
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_secs(300));
    }
    task.forget();
}

async fn abort_any(task: &Task) -> Result<(), Failure> {
    abort_if::<Child>(task).await?;
    #[cfg(feature = "aws")]
    abort_if::<super::aws::Steps>(task).await?;
    #[cfg(feature = "aws")]
    abort_if::<super::aws::PartialCopy>(task).await?;
    #[cfg(feature = "kubernetes")]
    abort_if::<super::kubernetes::Workload>(task).await?;
    Ok(())
}

async fn abort_if<H: Handle>(task: &Task) -> Result<(), Failure> {
    let Some(handle) = task.recall::<H>() else { return Ok(()) };
    handle.abort(task).await
}

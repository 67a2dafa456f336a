//! Runs the Python of DAG files: attempts, callbacks, parses and connection tests, each in a fresh fork.
//!
//! The other end is `dagwind_sdk.runtime`, in `clients/sdk`.

mod channel;
mod conversation;
mod environments;
mod fork;
mod parents;
mod parse;
mod protocol;
mod requirements;
mod sdk;
mod sensing;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use self::{
    conversation::Conversation,
    environments::Environments,
    parents::{Origin, Parents},
    protocol::{AttemptEnd, Effects, Ending, Request, Setting},
};
use super::{Job, process::Launcher};
use crate::{
    model::{
        job::{ConnectionVerdict, Failure, Memo, Outcome, Reaction, Success},
        limits,
        run::RETURN_VALUE,
    },
    operators::{self, Done, Halt, Host, Task},
};

/// How many processes may wait without a slot: sensors in `poke` mode, and deferred tasks.
const KEPT_PROCESSES: usize = 128;

pub struct Python {
    environments: Environments,
    parents: Arc<Parents>,
    kept: Semaphore,
}

impl Python {
    /// Starts nothing yet. With no `interpreter`, it makes virtual environments under `home`.
    pub fn new(home: &Path, interpreter: Option<PathBuf>, launcher: Arc<Launcher>) -> Self {
        let folder = std::path::absolute(home).unwrap_or_else(|_| home.into()).join("python");
        // A virtual environment remembers its path, which must outlast a home that only links to this folder.
        let folder = folder.canonicalize().unwrap_or(folder);
        Self {
            environments: Environments::new(folder.clone(), interpreter, launcher.clone()),
            parents: Parents::new(folder, launcher),
            kept: Semaphore::new(KEPT_PROCESSES),
        }
    }

    pub async fn attempt(&self, job: &Arc<Job>, task: &Task) -> Outcome {
        let mut outlet_extras = Vec::new();
        let ending = async {
            let (done, effects) = self.run_attempt(job, task).await?;
            for (uri, extra) in &effects.outlet_extras {
                limits::check_nesting(&format!("the `extra` for `{uri}`"), extra).map_err(Failure::new)?;
            }
            outlet_extras = effects.outlet_extras;
            Ok(Done { skip: [done.skip, effects.skip].concat(), ..done })
        };
        match task.conclude(ending.await) {
            Outcome::Succeeded(success) => Outcome::Succeeded(Success { outlet_extras, ..success }),
            other => other,
        }
    }

    async fn run_attempt(&self, job: &Arc<Job>, task: &Task) -> Result<(Done, Effects), Halt> {
        // The process says so only if rendering changes them.
        job.set_rendered(task.spec().arguments.clone());
        let attempt = &task.attempt;
        let instance = attempt.running_try();
        let origin = self.origin_of(job, task).await?;
        let request = Request::Attempt {
            setting: Setting::of(task, &origin, Some(&instance))?,
            memo: attempt.memo.as_ref().map(|memo| &memo.value),
        };
        let (mut conversation, output) = Conversation::begin(self, job, Some(task), &origin, &request).await?;
        let (tree, parent) = (conversation.tree, conversation.parent());
        let end: AttemptEnd = job.copy_output(output, async move { conversation.result().await }).await?;
        parent.preload(end.imported);
        if !matches!(end.ending, Ending::Failed(_)) {
            job.release(tree);
        }
        match end.ending {
            Ending::Succeeded { value, effects } => {
                let value = value.map(|json| job.read_xcom(RETURN_VALUE, &json)).transpose()?;
                Ok((Done { value, ..Done::default() }, effects))
            }
            Ending::HandedOver { order, effects } => {
                Ok((operators::run(task, &order.operator, &order.arguments, order.sensor).await?, effects))
            }
            Ending::Skipped(reason) => Err(Halt::Skipped(reason)),
            Ending::Failed(failure) => Err(failure.into()),
            Ending::Suspended { until, shown_as, subject, memo } => {
                if let Some(value) = memo {
                    job.set_memo(Memo { value, remote_job: false });
                }
                Err(Halt::Suspended { until, shown_as, subject })
            }
        }
    }

    /// Calls the callbacks that the file has for this occasion. One that raises is in the log, and is no error here.
    pub async fn callbacks(&self, job: &Arc<Job>, task: &Task, reaction: &Reaction) -> Result<(), Failure> {
        let origin = self.origin_of(job, task).await?;
        let request = Request::Callbacks {
            setting: Setting::of(task, &origin, reaction.task.as_ref())?,
            occasion: reaction.occasion,
            failure: reaction.failure.as_ref(),
            reason: reaction.reason.as_deref(),
        };
        self.chore(job, Some(task), &origin, &request).await
    }

    /// Asks the hook that a provider package has for the connection's type, in the first environment that has one.
    pub async fn test_connection(&self, job: &Arc<Job>, conn_id: &str) -> Result<ConnectionVerdict, Failure> {
        for interpreter in self.environments.with_providers() {
            let origin = Origin::without_file(interpreter);
            if let Some(verdict) = self.chore(job, None, &origin, &Request::TestConnection(conn_id)).await? {
                return Ok(verdict);
            }
        }
        let kind = job.connection(conn_id).await?.map(|connection| connection.conn_type).unwrap_or_default();
        let message = format!(
            "no provider package on this worker has a hook for connections of type `{kind}`; add its \
             `apache-airflow-providers-…` package to a bundle's requirements.txt"
        );
        Ok(ConnectionVerdict { works: false, message })
    }

    async fn chore<T: DeserializeOwned>(
        &self,
        job: &Arc<Job>,
        task: Option<&Task>,
        origin: &Origin,
        request: &Request<'_>,
    ) -> Result<T, Failure> {
        let (mut conversation, output) = Conversation::begin(self, job, task, origin, request).await?;
        let tree = conversation.tree;
        let result = job.copy_output(output, async move { conversation.result().await }).await;
        result.inspect(|_| job.release(tree)).map_err(conversation::as_failure)
    }

    async fn origin_of(&self, job: &Arc<Job>, task: &Task) -> Result<Origin, Failure> {
        let code = task.dag.version.code.as_ref().ok_or_else(|| Failure::new("this DAG has no Python file"))?;
        let root = job.code_folder(code).await?;
        let runtime = self.environments.of_bundle(&code.bundle.digest, &root).await?;
        Ok(Origin::of_code(&runtime, code, root))
    }
}

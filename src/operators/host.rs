//! What the worker does for the operator of one job.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use indexmap::IndexMap;
use serde_json::Value;

use super::Dag;
use crate::{
    coordinator::{CallError, CallResult, JobCalls},
    model::{
        connection::Connection,
        ids::VersionId,
        job::{Failure, Memo, Wait},
        worker::Welcome,
    },
};

/// What is logged, pushed or set here is stored with the job's next report, which is never far off.
#[async_trait]
pub trait Host: Send + Sync {
    /// Adds a dated line to the log.
    fn log(&self, line: &str);
    /// Keeps what is logged from now on in memory, and forgets what was kept that way before.
    fn hold_log_back(&self);
    /// Ends [`Host::hold_log_back`], and logs what was kept.
    fn release_log(&self);
    fn push_xcom(&self, key: &str, value: Value) -> Result<(), Failure>;
    /// The memo as it was last set, by this job or an earlier attempt.
    fn memo(&self) -> Option<Memo>;
    fn set_memo(&self, memo: Memo);
    fn wait(&self, wait: Wait);
    /// Returns once all that was pushed and set is committed, and never if the job's lease has ended.
    async fn flush(&self);
    /// Counts up from 0, to tell apart the operators that one job runs in turn.
    fn next_ordinal(&self) -> u32;
    fn welcome(&self) -> &Welcome;
    /// Make these calls [`patiently`].
    fn calls(&self) -> Arc<dyn JobCalls>;
    /// Looks in the worker's environment first. The connection's secrets are masked from then on.
    async fn connection(&self, conn_id: &str) -> CallResult<Option<Connection>>;
    async fn dag(&self, version: VersionId) -> CallResult<Arc<Dag>>;
    /// Runs a command in a shell of its own, with its output going to the log.
    async fn shell(&self, script: Script<'_>) -> Result<Exit, Failure>;
}

pub struct Script<'a> {
    pub command: &'a str,
    /// The variables that describe the task.
    pub context: Vec<(&'static str, String)>,
    /// The variables that the author set.
    pub env: Option<&'a IndexMap<String, String>>,
    /// Whether the worker's own variables are there too.
    pub inherits_env: bool,
    /// By default a fresh temporary folder.
    pub folder: Option<&'a str>,
    pub output_encoding: Option<&'a str>,
    /// Pokes hold no slot, so only a few run at once.
    pub is_poke: bool,
}

pub struct Exit {
    /// Negative when a signal ended the shell.
    pub code: i32,
    /// The last line of output; an error when that is too long for an XCom.
    pub last_line: Result<String, Failure>,
}

/// Makes a call again for as long as the server is unavailable. A job is dropped when its lease ends, so this waits
/// out any outage that the lease survives.
pub async fn patiently<T, Call>(mut call: impl FnMut() -> Call) -> CallResult<T>
where
    Call: Future<Output = CallResult<T>>,
{
    let mut pause = Duration::from_millis(20);
    loop {
        match call().await {
            Err(CallError::Unavailable(cause)) => tracing::debug!(%cause, "the server is unavailable"),
            answer => return answer,
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(500));
    }
}

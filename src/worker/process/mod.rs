//! Child processes: starting them cheaply, and ending them with everything that they started.

mod launcher;
mod scratch;
mod shells;
mod spares;
mod spawn;
mod trees;

use std::time::Duration;

pub use launcher::{Child, Environment, Launcher, Program, watch_exit};
pub use scratch::remove_scratch_folders;
pub use shells::{Shell, Shells};
pub use trees::{Target, Tree, WorkerTag};

/// [`Target::end`], on a thread that may block.
pub async fn end(target: Target, grace: Duration) {
    if let Err(error) = tokio::task::spawn_blocking(move || target.end(grace)).await {
        tracing::error!(%error, "processes may have been left running");
    }
}

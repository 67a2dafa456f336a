//! The task that sees one job through: it runs the work, ends it when told to, and has it reported.
//!
//! Each waiting sensor has one, so whatever is large and brief is boxed.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};

use super::{
    Job, attempt, chores,
    job::{Interruption, Work},
};
use crate::{
    model::job::{Failure, Outcome},
    operators::{self, Host, Task},
};

/// How long the work may go on after its processes have ended, to read what they last wrote.
const LAST_WORDS: Duration = Duration::from_millis(500);

/// Work that is ready to run.
pub type Running = BoxFuture<'static, Outcome>;

pub fn spawn(job: Arc<Job>) {
    tokio::spawn(async move {
        futures_util::future::join(attend(&job), job.ship()).await;
        job.life.dismiss(job.lease);
    });
}

async fn attend(job: &Arc<Job>) {
    #[cfg(feature = "kubernetes")]
    if let Some(fleet) = &job.life.worker.fleet {
        return Box::pin(super::pods::attend(fleet, job)).await;
    }
    let mut running = None;
    let wind_up = match unless_interrupted(job, Box::pin(prepare(job))).await {
        Ok(prepared) => {
            let ended = unless_interrupted(job, running.insert(prepared)).await;
            Box::pin(wind_up(job, running.take(), ended))
        }
        Err(cut) => Box::pin(wind_up(job, None, Err(cut))),
    };
    wind_up.await;
}

enum Cut {
    Interrupted(Interruption),
    Panicked,
}

fn unless_interrupted<T>(
    job: &Job,
    work: impl Future<Output = T> + Unpin,
) -> impl Future<Output = Result<T, Cut>> + Unpin {
    let mut work = AssertUnwindSafe(work).catch_unwind();
    std::future::poll_fn(move |context| match job.poll_interruption(context) {
        Some(interruption) => Err(Cut::Interrupted(interruption)).into(),
        None => work.poll_unpin(context).map_err(|_| Cut::Panicked),
    })
}

async fn prepare(job: &Arc<Job>) -> Running {
    job.give_back_if_due();
    let job = job.clone();
    match job.work.clone() {
        Work::Attempt(attempt) => match attempt::prepare(job, attempt).await {
            Ok(running) => running,
            Err(failure) => Box::pin(async { Outcome::Failed(failure) }),
        },
        Work::Chore(chore) => Box::pin(async move { chores::perform(&job, &chore).await }),
    }
}

/// Leaves nothing of the job running before it gives the outcome, so that a retry cannot run beside it.
async fn wind_up(job: &Arc<Job>, running: Option<Running>, ended: Result<Outcome, Cut>) {
    if let (Some(running), Err(Cut::Interrupted(_))) = (running, &ended)
        && job.has_processes()
    {
        let_processes_end(job, running).await;
    }
    job.end_processes().await;
    let outcome = match ended {
        Ok(outcome) => outcome,
        Err(Cut::Panicked) => Outcome::Failed(Failure::new("dagwind met an internal error; see the worker's log")),
        Err(Cut::Interrupted(Interruption::Lost)) => return,
        Err(Cut::Interrupted(Interruption::Shutdown)) => {
            job.log("The worker is shutting down, and hands this wait over");
            return job.close(Outcome::Stopped);
        }
        #[cfg(feature = "kubernetes")]
        Err(Cut::Interrupted(Interruption::Eviction)) => return job.fall_silent("The pod is being ended").await,
        Err(Cut::Interrupted(Interruption::Stop)) => {
            job.log("Stopped on request");
            Outcome::Stopped
        }
        Err(Cut::Interrupted(Interruption::Timeout(limit))) => Outcome::Failed(Failure::past_execution_timeout(limit)),
    };
    if matches!(outcome, Outcome::Failed(_) | Outcome::Stopped) && job.has_remote_job() {
        tokio::select! {
            () = abort_remote_job(job) => {}
            () = job.until_lost() => return,
        }
    }
    job.close(outcome);
}

/// The work is still polled while its processes are ended, so that they can log and call as they clean up.
async fn let_processes_end(job: &Job, running: Running) {
    let ending = job.end_processes().shared();
    let patience = async {
        ending.clone().await;
        tokio::time::sleep(LAST_WORDS).await;
    };
    tokio::select! {
        _ = AssertUnwindSafe(running).catch_unwind() => {}
        () = patience => {}
    }
    ending.await;
}

async fn abort_remote_job(job: &Arc<Job>) {
    if let Work::Attempt(attempt) = &job.work
        && let Ok(task) = Task::of_attempt(job.clone(), attempt.clone()).await
    {
        operators::abort(&task).await;
    }
}

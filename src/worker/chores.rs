//! Jobs that are not task attempts.

use std::sync::Arc;

use serde_json::json;

use super::{Job, rendering};
use crate::{
    model::{
        job::{Chore, Failure, Outcome, Reaction, Success},
        state::Occasion,
        task::Action,
    },
    operators::{self, Halt, Host, Task},
};

pub async fn perform(job: &Arc<Job>, chore: &Chore) -> Outcome {
    let python = &job.life.worker.python;
    let result = async {
        match chore {
            Chore::React(reaction) => react(job, reaction).await?,
            Chore::Abort(attempt) => {
                operators::abort(&Task::of_attempt(job.clone(), Arc::new(*attempt.clone())).await?).await;
            }
            Chore::Parse(request) => return Ok(Some(json!(python.parse(job, request).await?))),
            Chore::TestConnection { conn_id, .. } => {
                return Ok(Some(json!(python.test_connection(job, conn_id).await?)));
            }
        }
        Ok(None)
    };
    result.await.map_or_else(Outcome::Failed, |result| Outcome::Succeeded(Success { result, ..Success::default() }))
}

/// Runs the callbacks and then the alerts. One that fails is logged, and keeps none of the others from running.
async fn react(job: &Arc<Job>, reaction: &Reaction) -> Result<(), Failure> {
    let task = Task::of_reaction(job.clone(), reaction).await?;
    let occasion = reaction.occasion;
    let is_for_dag = reaction.task.is_none() || occasion == Occasion::SlaMiss;
    let reactions = if is_for_dag { &task.dag.spec().reactions } else { &task.spec().reactions };
    if reactions.callbacks.contains(&occasion)
        && let Err(failure) = job.life.worker.python.callbacks(job, &task, reaction).await
    {
        job.log(&format!("The {occasion} callback failed: {}", failure.message));
    }
    for action in reactions.actions.iter().filter(|action| action.on == occasion) {
        if let Err(Halt::Failed(failure)) = alert(job, &task, reaction, action).await {
            job.log(&format!("The {} of `on_{occasion}` failed: {}", action.operator, failure.message));
        }
    }
    Ok(())
}

async fn alert(job: &Arc<Job>, task: &Task, reaction: &Reaction, action: &Action) -> Result<(), Halt> {
    let operator = operators::declaration(&action.operator)?;
    let mut context = task.context();
    context.log_tail = Some(operators::log_tail(task, reaction.task.as_ref()).await);
    let arguments = rendering::arguments(job, task, context, operator, action.arguments.clone()).await?;
    operators::run(task, &action.operator, &arguments, None).await.map(drop)
}

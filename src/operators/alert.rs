//! What an alert says when its author wrote no text.

use super::{Task, patiently};
use crate::model::{
    ids::{InstanceKey, UNMAPPED},
    job::Reaction,
    run::Try,
    state::{Occasion, TaskState},
    time::isoformat,
};

const LOG_LINES: u32 = 20;

/// Slack takes 3,000 characters in a section, and nobody reads more.
const LONGEST_PART: usize = 2500;

/// All of it is plain text.
pub struct Alert {
    pub headline: String,
    pub facts: Vec<(&'static str, String)>,
    /// Empty if there is none.
    pub log_tail: String,
}

impl Alert {
    /// None unless the task is a reaction.
    pub async fn of(task: &Task) -> Option<Self> {
        let reaction = task.reaction.as_deref()?;
        let run = &reaction.run;
        let mut facts = vec![("DAG", run.dag_id.to_string())];
        let culprit = culprit(task, reaction).await;
        if let Some(instance) = &culprit {
            facts.push(("Task", name_of(instance)));
            facts.push((
                "Try",
                format!("{} of {}", instance.try_number, instance.try_number.max(instance.max_tries + 1)),
            ));
        }
        facts.extend([("Run", run.run_id.to_string()), ("Logical date", isoformat(&run.logical_date))]);
        let of_run = run.cause.as_deref().filter(|_| reaction.task.is_none());
        let cause = reaction.failure.as_ref().map(|failure| &*failure.message).or(of_run);
        facts.extend(cause.map(|cause| ("Cause", cause[..cause.floor_char_boundary(LONGEST_PART)].into())));
        let mut log_tail = log_tail(task, culprit.as_ref()).await;
        log_tail.drain(..log_tail.ceil_char_boundary(log_tail.len().saturating_sub(LONGEST_PART)));
        Some(Self { headline: headline(reaction), facts, log_tail })
    }
}

fn name_of(instance: &Try) -> String {
    match instance.map_index {
        UNMAPPED => instance.task_id.to_string(),
        index => format!("{}[{index}]", instance.task_id),
    }
}

fn headline(reaction: &Reaction) -> String {
    let subject = match &reaction.task {
        Some(instance) => format!("task {}", name_of(instance)),
        None => format!("run {}", reaction.run.run_id),
    };
    let news = match reaction.occasion {
        Occasion::Success => "succeeded",
        Occasion::Failure => "failed",
        Occasion::Retry => "failed and will be tried again",
        Occasion::Skipped => "was skipped",
        Occasion::SlaMiss => "is late",
    };
    format!("{}: {subject} {news}", reaction.run.dag_id)
}

/// The task concerned, or for a run that failed, the first of its tasks that did.
async fn culprit(task: &Task, reaction: &Reaction) -> Option<Try> {
    if reaction.task.is_some() || reaction.occasion != Occasion::Failure {
        return reaction.task.clone();
    }
    let calls = task.host.calls();
    let tries = patiently(|| calls.tries(reaction.run.key, None)).await.ok()?;
    tries.into_iter().filter(|each| each.state == TaskState::Failed).min_by_key(|each| each.ended_at)
}

/// The last lines of a try's log. An alert without them is better than none.
pub async fn log_tail(task: &Task, instance: Option<&Try>) -> String {
    let Some(Try { task_id, map_index, try_number, .. }) = instance else { return String::new() };
    let (calls, key) =
        (task.host.calls(), InstanceKey { run: task.run().key, task_id: task_id.clone(), map_index: *map_index });
    patiently(|| calls.log_tail(key.clone(), *try_number, LOG_LINES)).await.unwrap_or_default()
}

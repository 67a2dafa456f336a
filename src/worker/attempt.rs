//! From an attempt to the future that runs it.

use std::sync::Arc;

use chrono::Utc;

use super::{Job, driver::Running, job::Interruption, mapping, rendering};
use crate::{
    model::{
        Object,
        ids::UNMAPPED,
        job::{Attempt, Failure},
        operators::{Operator, Syntax},
        task::{Runner, SensorMode},
        time::Span,
    },
    operators::{self, Host, Task},
    template,
};

pub async fn prepare(job: Arc<Job>, attempt: Arc<Attempt>) -> Result<Running, Failure> {
    let task = Task::of_attempt(job.clone(), attempt.clone()).await?;
    let spec = task.spec();
    let is_rescheduled = spec.sensor.is_some_and(|sensor| sensor.mode == SensorMode::Reschedule);
    // A rescheduled sensor applies the timeout to each poke itself.
    let limit = spec.execution_timeout.filter(|_| !is_rescheduled);
    if spec.sensor.is_some() {
        job.allow_hand_over();
    } else {
        let (last, host) = (attempt.try_number.max(attempt.max_tries + 1), &job.life.worker.spec.hostname);
        job.log(&format!("Running try {} of {last} on {host}", attempt.try_number));
    }
    let running = match spec.runner {
        Runner::Builtin | Runner::Nothing => builtin(&job, task).await?,
        Runner::Python => in_python(job.clone(), task),
    };
    Ok(match limit {
        Some(limit) => within(limit, job, &attempt, running),
        None => running,
    })
}

fn in_python(job: Arc<Job>, task: Task) -> Running {
    Box::pin(async move { job.life.worker.python.attempt(&job, &task).await })
}

fn within(limit: Span, job: Arc<Job>, attempt: &Attempt, running: Running) -> Running {
    let left = (attempt.started_at + limit.delta() - Utc::now()).to_std().unwrap_or_default();
    Box::pin(async move {
        let mut running = running;
        if let Ok(outcome) = tokio::time::timeout(left, &mut running).await {
            return outcome;
        }
        job.interrupt(Interruption::Timeout(limit));
        // The driver sees the interruption first, and then polls the work only while its processes end.
        tokio::task::yield_now().await;
        running.await
    })
}

async fn builtin(job: &Arc<Job>, task: Task) -> Result<Running, Failure> {
    let spec = task.spec();
    let operator = operators::declaration(&spec.operator)?;
    let arguments = arguments(job, &task, operator).await?;
    if operators::needs_provider(&task, &arguments).await {
        return Ok(in_python(job.clone(), task));
    }
    let field = |(name, _): &(&str, Syntax)| (name.to_string(), arguments.get(*name).cloned().unwrap_or_default());
    job.set_rendered(operator.templated.iter().map(field).collect());
    if let Some(source) = spec.map_index_template.clone().filter(|_| task.attempt.map_index != UNMAPPED) {
        let label = rendering::text(job, &task, source).await;
        job.set_rendered_map_index(label.map_err(|error| Failure::new(format!("`map_index_template`: {error}")))?);
    }
    let ending = operators::start(task.clone(), &spec.operator, &arguments, spec.sensor)?;
    Ok(Box::pin(futures_util::FutureExt::map(ending, move |ending| task.conclude(ending))))
}

/// What the author wrote is a template, also in an expansion. What a task returned is data.
async fn arguments(job: &Arc<Job>, task: &Task, operator: &'static Operator) -> Result<Object, Failure> {
    let mapping::Arguments { written, returned } = mapping::arguments(job, task).await?;
    let mut arguments = task.spec().arguments.clone();
    arguments.extend(written);
    let mut arguments = rendering::arguments(job, task, task.context(), operator, arguments).await?;
    for (name, mut value) in returned {
        if let Some(&(_, syntax)) = operator.templated.iter().find(|(field, _)| *field == name) {
            template::quote_returned(&mut value, syntax, &task.context())
                .map_err(|cause| Failure::new(format!("`{name}`: {cause}")))?;
        }
        arguments.insert(name, value);
    }
    Ok(arguments)
}

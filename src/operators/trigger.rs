//! TriggerDagRunOperator.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Action, Done, Ending, Halt, Task, external::WATCH_TIMEOUT, patiently, remote::Handle};
use crate::{
    coordinator::{CallError, ChildRun, RunChoice, Subject},
    model::{
        Object,
        dag::digest,
        ids::Name,
        job::{Failure, Wait},
        operators::{Arguments, TriggerDagRun},
        run::Run,
        state::{Hold, RunState, TaskState},
        time::isoformat,
    },
};

/// The run that a task has started and waits for.
#[derive(Serialize, Deserialize)]
pub(super) struct Child {
    dag_id: Name,
    run_id: Name,
}

impl Handle for Child {
    const KIND: &'static str = "dag_run";

    /// As in Airflow, a run that was started is a run of its own.
    async fn abort(self, task: &Task) -> Result<(), Failure> {
        task.host.log(&format!("No longer waiting for {self}, which goes on"));
        Ok(())
    }
}

impl std::fmt::Display for Child {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "the run `{}` of the DAG `{}`", self.run_id, self.dag_id)
    }
}

impl Action for TriggerDagRun {
    async fn execute(self, task: &Task) -> Ending {
        let request = self.request(task)?;
        let mut run = self.trigger(task, &request).await?;
        let failed_in_earlier_try = self.failed_states().contains(&run.state)
            && run.ended_at.is_some_and(|ended_at| ended_at < task.attempt.started_at);
        if self.reset_dag_run && failed_in_earlier_try {
            let idempotency_key = format!("{}/{}", request.idempotency_key, task.attempt.try_number);
            let (run_id, logical_date) = (Some(run.run_id), Some(run.logical_date));
            run = self.trigger(task, &ChildRun { run_id, logical_date, idempotency_key, ..request }).await?;
        }
        task.host.push_xcom("trigger_logical_date_iso", isoformat(&run.logical_date).into())?;
        task.host.push_xcom("trigger_run_id", json!(run.run_id))?;
        let child = Child { dag_id: run.dag_id, run_id: run.run_id };
        task.host.log(&format!("Triggered {child}"));
        if !self.wait_for_completion {
            return Ok(Done::default());
        }
        task.remember(&child).await;
        let ending = self.await_end(task, &child).await;
        task.forget();
        ending
    }
}

impl TriggerDagRun {
    fn failed_states(&self) -> &[RunState] {
        self.failed_states.as_deref().unwrap_or(&[RunState::Failed])
    }

    fn request(&self, task: &Task) -> Result<ChildRun, Failure> {
        let conf: Object = match &self.conf {
            Some(Value::Object(conf)) => conf.clone(),
            Some(Value::String(text)) => serde_json::from_str(text)
                .map_err(|error| Failure::new(format!("`conf` is not the JSON of an object: {error}")))?,
            _ => Object::new(),
        };
        let date = self.execution_date.as_ref().or(self.logical_date.as_ref());
        let logical_date = date.map(|date| task.moment("logical_date", date)).transpose()?;
        let run_id = self.trigger_run_id.clone().filter(|run_id| !run_id.is_empty());
        // A retry of this operator means the same child even if its templates render differently. Python code that
        // calls it may mean other children on a retry, so there the arguments tell them apart.
        let asked = (&*task.spec().operator != Self::NAME).then(|| json!([run_id, logical_date, conf]));
        let attempt = &task.attempt;
        let origin = (attempt.run.key, &attempt.task_id, attempt.map_index, attempt.first_started_at);
        let key = json!([origin, task.host.next_ordinal(), self.trigger_dag_id, asked]);
        let idempotency_key = digest(key.to_string().as_bytes());
        let (dag_id, reset) = (self.trigger_dag_id.clone(), self.reset_dag_run);
        Ok(ChildRun { dag_id, run_id, logical_date, conf, idempotency_key, reset })
    }

    async fn trigger(&self, task: &Task, request: &ChildRun) -> Result<Run, Halt> {
        let calls = task.host.calls();
        patiently(|| calls.trigger(request.clone())).await.map_err(|error| match error {
            CallError::Conflict(cause) if self.skip_when_already_exists => Halt::Skipped(format!("Skipping: {cause}")),
            CallError::Conflict(cause) => Failure::of_class("DagRunAlreadyExists", cause).into(),
            CallError::NotFound(cause) => Failure::of_class("DagNotFound", cause).into(),
            other => other.into(),
        })
    }

    async fn await_end(&self, task: &Task, child: &Child) -> Ending {
        let (hold, shown_as) = match self.deferrable {
            true => (Hold::Nothing, TaskState::Deferred),
            false => (Hold::NamedLimits, TaskState::Running),
        };
        task.host.wait(Wait { hold: hold.max(task.attempt.hold), shown_as, subject: child.to_string() });
        let allowed = self.allowed_states.as_deref().filter(|states| !states.is_empty());
        let subject =
            Subject { dag_id: child.dag_id.clone(), runs: RunChoice::Id(child.run_id.clone()), task_ids: Vec::new() };
        let (calls, mut seen) = (task.host.calls(), None);
        loop {
            let found = patiently(|| calls.watch(subject.clone(), seen.clone(), WATCH_TIMEOUT)).await?;
            let state = found.first().ok_or_else(|| Failure::new(format!("{child} was deleted")))?.state;
            if self.failed_states().contains(&state) {
                return Err(Failure::new(format!("{child} is in the state `{state}`")).into());
            }
            if allowed.unwrap_or(&[RunState::Success]).contains(&state) {
                task.host.log(&format!("The run is in the state `{state}`"));
                return Ok(Done::default());
            }
            seen = Some(found);
        }
    }
}

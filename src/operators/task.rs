//! The task that an operator works for.

use std::sync::{Arc, LazyLock};

use chrono::Utc;

use super::{Done, Ending, Halt, Host};
use crate::{
    connectors::{self, Fault, Repeat},
    model::{
        connection::Connection,
        dag::{DagSpec, Version},
        ids::{Name, UNMAPPED},
        job::{Attempt, Failure, Outcome, Reaction, Success},
        run::{RETURN_VALUE, Run},
        state::Hold,
        task::TaskSpec,
        time::{Timestamp, parse_moment},
    },
    rules::graph::{Graph, TaskIndex},
    template::Context,
};

/// A version of a DAG, as a worker keeps it.
pub struct Dag {
    pub version: Arc<Version>,
    pub graph: Graph,
}

impl Dag {
    pub fn new(version: Arc<Version>) -> Self {
        Self { graph: Graph::new(&version.spec), version }
    }

    pub fn spec(&self) -> &DagSpec {
        &self.version.spec
    }

    /// The tasks in a group, at any depth.
    pub fn members(&self, group_id: &str) -> Vec<TaskIndex> {
        let spec = self.spec();
        let is_member = |&task: &TaskIndex| spec.groups_of(&spec.tasks[task]).any(|group| &*group.group_id == group_id);
        (0..spec.tasks.len()).filter(is_member).collect()
    }
}

#[derive(Clone)]
pub struct Task {
    pub host: Arc<dyn Host>,
    pub dag: Arc<Dag>,
    /// For a reaction, a stand-in that begins when the task or run that it reacts to ended.
    pub attempt: Arc<Attempt>,
    /// Absent for a reaction to a run.
    pub index: Option<TaskIndex>,
    pub(super) reaction: Option<Arc<Reaction>>,
}

impl Task {
    pub async fn of_attempt(host: Arc<dyn Host>, attempt: Arc<Attempt>) -> Result<Self, Failure> {
        let dag = host.dag(attempt.version).await?;
        let missing = || Failure::new(format!("this version of the DAG has no task `{}`", attempt.task_id));
        let index = dag.graph.find(&attempt.task_id).ok_or_else(missing)?;
        Ok(Self { host, dag, attempt, index: Some(index), reaction: None })
    }

    pub async fn of_reaction(host: Arc<dyn Host>, reaction: &Reaction) -> Result<Self, Failure> {
        let (run, instance) = (&reaction.run, reaction.task.as_ref());
        let dag = host.dag(run.version).await?;
        let ended_at = instance.map_or(run.ended_at, |instance| instance.ended_at);
        let attempt = Attempt {
            run: run.clone(),
            version: run.version,
            task_id: instance.map(|instance| instance.task_id.clone()).unwrap_or_default(),
            map_index: instance.map_or(UNMAPPED, |instance| instance.map_index),
            map_length: None,
            try_number: instance.map_or(0, |instance| instance.try_number),
            max_tries: instance.map_or(0, |instance| instance.max_tries),
            started_at: Utc::now(),
            first_started_at: ended_at.unwrap_or(run.queued_at),
            hold: Hold::Slot,
            memo: None,
        };
        let index = dag.graph.find(&attempt.task_id);
        Ok(Self { host, dag, attempt: attempt.into(), index, reaction: Some(reaction.clone().into()) })
    }

    pub fn spec(&self) -> &TaskSpec {
        static NO_TASK: LazyLock<TaskSpec> = LazyLock::new(TaskSpec::default);
        self.index.map_or(&NO_TASK, |index| &self.dag.spec().tasks[index])
    }

    pub fn run(&self) -> &Run {
        &self.attempt.run
    }

    pub fn context(&self) -> Context {
        let (version, now) = (self.dag.version.clone(), Utc::now());
        match &self.reaction {
            Some(reaction) => Context::of_reaction(version, self.index, reaction, now),
            None => Context::of_attempt(version, self.index.unwrap_or_default(), &self.attempt, now),
        }
    }

    /// The variables that tell a process which task it is.
    pub fn environment(&self) -> Vec<(&'static str, String)> {
        let mut variables = self.context().environment();
        // Commands find their scripts as `$AIRFLOW_HOME/dags/…`.
        let watched = self.dag.version.code.as_ref().and_then(|code| code.bundle.folder.as_deref());
        if let Some(home) = watched.filter(|folder| folder.ends_with("dags")).and_then(|folder| folder.parent())
            && std::env::var_os("AIRFLOW_HOME").is_none()
        {
            variables.push(("AIRFLOW_HOME", home.display().to_string()));
        }
        variables
    }

    /// The connection of this id, which must exist.
    pub async fn connection(&self, conn_id: &str) -> Result<Connection, Failure> {
        self.host.connection(conn_id).await?.ok_or_else(|| missing_connection(conn_id))
    }

    /// Makes a call, and again after throttling and passing faults, which it logs.
    pub async fn persist<T, Call>(&self, repeat: Repeat, call: impl FnMut() -> Call) -> Result<T, Fault>
    where
        Call: Future<Output = Result<T, Fault>>,
    {
        connectors::persist(repeat, |line| self.host.log(line), call).await
    }

    /// Reads the argument `field` as a moment, in the server's zone unless it names an offset.
    pub(super) fn moment(&self, field: &str, text: &str) -> Result<Timestamp, Failure> {
        parse_moment(text, self.host.welcome().timezone).map_err(|cause| Failure::new(format!("`{field}`: {cause}")))
    }

    /// Stores what the operator returned, and says how the attempt ended.
    pub fn conclude(&self, ending: Ending) -> Outcome {
        match ending {
            Ok(Done { value, skip }) => {
                let value = value.filter(|value| self.spec().do_xcom_push && !value.is_null());
                match value.map(|value| self.host.push_xcom(RETURN_VALUE, value)) {
                    Some(Err(failure)) => Outcome::Failed(failure),
                    _ => Outcome::Succeeded(Success { skip, ..Success::default() }),
                }
            }
            Err(Halt::Failed(failure)) => Outcome::Failed(failure),
            Err(Halt::Skipped(reason)) => {
                self.host.log(&reason);
                Outcome::Skipped
            }
            Err(Halt::Suspended { until, shown_as, subject }) => Outcome::Suspended { until, shown_as, subject },
        }
    }

    pub(super) fn id_of(&self, task: TaskIndex) -> Name {
        self.dag.spec().tasks[task].task_id.clone()
    }
}

pub(super) fn missing_connection(conn_id: &str) -> Failure {
    Failure::of_class("AirflowNotFoundException", format!("there is no connection `{conn_id}`"))
}

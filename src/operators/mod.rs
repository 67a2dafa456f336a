//! What each built-in operator does. An operator is a future: the worker stops it by dropping it.

mod alert;
#[cfg(feature = "aws")]
mod aws;
mod bash;
mod branch;
mod clock;
#[cfg(feature = "email")]
mod email;
mod external;
mod file;
#[cfg(feature = "hive")]
mod hive;
mod host;
mod http;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod literal;
pub mod remote;
pub mod sensor;
mod slack;
#[cfg(feature = "sql")]
mod sql;
mod task;
mod trigger;

pub use alert::log_tail;
use futures_util::future::BoxFuture;
pub use host::{Exit, Host, Script, patiently};
pub use remote::abort;
use serde_json::Value;
pub use task::{Dag, Task};

use self::sensor::{Poke, Sensor};
use crate::{
    connectors::Fault,
    coordinator::CallError,
    model::{
        Object,
        ids::Name,
        job::Failure,
        operators::{self as declared, ArgumentError, Arguments, Kind, Operator},
        state::TaskState,
        task::SensorSpec,
        time::Timestamp,
    },
    template::Dialect,
};

pub type Ending = Result<Done, Halt>;

#[derive(Debug, Default)]
pub struct Done {
    /// What `execute` returns in Airflow.
    pub value: Option<Value>,
    /// The downstream tasks that it rules out.
    pub skip: Vec<Name>,
}

impl Done {
    fn returning(value: impl Into<Value>) -> Self {
        Self { value: Some(value.into()), skip: Vec::new() }
    }
}

/// Why an operator ended without success.
#[derive(Debug)]
pub enum Halt {
    Failed(Failure),
    /// With the reason.
    Skipped(String),
    Suspended {
        until: Timestamp,
        shown_as: TaskState,
        subject: String,
    },
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<Fault> for Halt {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault.into())
    }
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        Self::new(error.to_string())
    }
}

impl From<CallError> for Halt {
    fn from(error: CallError) -> Self {
        Self::Failed(error.into())
    }
}

/// An operator that does its work once.
trait Action: Arguments + Send + 'static {
    fn execute(self, task: &Task) -> impl Future<Output = Ending> + Send;
}

/// An operator whose arguments in Python include functions, which are given what it finds.
trait Probe: Arguments + Send + 'static {
    /// Makes one request, query or poke.
    fn observe(self, task: &Task) -> impl Future<Output = Result<Value, Halt>> + Send;
}

/// The declaration of the built-in operator of this name.
pub fn declaration(name: &str) -> Result<&'static Operator, Failure> {
    declared::find(name).ok_or_else(|| unknown(name))
}

fn unknown(name: &str) -> Failure {
    let hint = "is its dagwind older than the server's, or built without the feature for it?";
    Failure::new(format!("this worker has no operator `{name}`; {hint}"))
}

/// Runs a built-in operator whose arguments are already rendered.
pub async fn run(task: &Task, operator: &str, arguments: &Object, sensor: Option<SensorSpec>) -> Ending {
    start(task.clone(), operator, arguments, sensor)?.await
}

/// As [`run`], but the future borrows nothing, so that a long wait does not keep the arguments alive.
pub fn start(
    task: Task,
    operator: &str,
    arguments: &Object,
    sensor: Option<SensorSpec>,
) -> Result<BoxFuture<'static, Ending>, Failure> {
    let mut pacing = sensor.unwrap_or_default();
    pacing.deferrable |= operator.ends_with("Async");
    launch(operator, Launch { task, arguments, pacing: Some(pacing) })
}

/// Pokes a built-in sensor once, and says whether it is done.
pub async fn poke(task: &Task, operator: &str, arguments: &Object) -> Result<bool, Halt> {
    let done = launch(operator, Launch { task: task.clone(), arguments, pacing: None })?.await?;
    Ok(done.value == Some(true.into()))
}

/// What a built-in operator finds, in the form that its class in the SDK reads.
pub async fn observe(task: &Task, operator: &str, arguments: &Object) -> Result<Value, Halt> {
    let launch = Launch { task: task.clone(), arguments, pacing: None };
    let started = match declaration(operator)?.name {
        declared::Http::NAME => launch.probe::<declared::Http>(),
        declared::HttpSensor::NAME => launch.probe::<declared::HttpSensor>(),
        #[cfg(feature = "sql")]
        declared::SqlExecuteQuery::NAME => launch.probe::<declared::SqlExecuteQuery>(),
        #[cfg(feature = "sql")]
        declared::Postgres::NAME => launch.probe::<declared::Postgres>(),
        #[cfg(feature = "sql")]
        declared::MySql::NAME => launch.probe::<declared::MySql>(),
        #[cfg(feature = "sql")]
        declared::SqlSensor::NAME => launch.probe::<declared::SqlSensor>(),
        #[cfg(feature = "aws")]
        declared::S3KeySensor::NAME => launch.probe::<declared::S3KeySensor>(),
        name => return Err(unknown(name).into()),
    };
    let done = started.map_err(|error| Failure::new(format!("{operator}: {error}")))?.await?;
    Ok(done.value.unwrap_or_default())
}

/// Whether the task is SQL for a database that only a provider package speaks, and a Python file can run it.
pub async fn needs_provider(task: &Task, arguments: &Object) -> bool {
    let is_sql = [declared::SqlExecuteQuery::NAME, declared::SqlSensor::NAME].contains(&&*task.spec().operator);
    let is_python = task.dag.version.code.as_ref().is_some_and(|code| code.file.ends_with(".py"));
    match arguments.get("conn_id").and_then(Value::as_str).filter(|_| is_sql && is_python) {
        Some(conn_id) => {
            task.connection(conn_id).await.is_ok_and(|found| Dialect::of(&found.conn_type) == Dialect::Unknown)
        }
        None => false,
    }
}

fn launch(operator: &str, launch: Launch) -> Result<BoxFuture<'static, Ending>, Failure> {
    let declaration = declaration(operator)?;
    let started = match declaration.name {
        _ if declaration.kind == Kind::Marker => return Ok(Box::pin(async { Ok(Done::default()) })),
        declared::Bash::NAME => launch.action::<declared::Bash>(),
        declared::LatestOnly::NAME => launch.action::<declared::LatestOnly>(),
        declared::BranchDateTime::NAME => launch.action::<declared::BranchDateTime>(),
        declared::BranchDayOfWeek::NAME => launch.action::<declared::BranchDayOfWeek>(),
        declared::TriggerDagRun::NAME => launch.action::<declared::TriggerDagRun>(),
        declared::ExternalTaskSensor::NAME => launch.sensor_from(external::Lookout::new),
        declared::FileSensor::NAME => launch.sensor_from(file::Search::new),
        declared::BashSensor::NAME => launch.sensor::<declared::BashSensor>(),
        declared::DateTimeSensor::NAME => launch.sensor::<declared::DateTimeSensor>(),
        declared::TimeSensor::NAME => launch.sensor::<declared::TimeSensor>(),
        declared::TimeDeltaSensor::NAME => launch.sensor::<declared::TimeDeltaSensor>(),
        declared::DayOfWeekSensor::NAME => launch.sensor::<declared::DayOfWeekSensor>(),
        declared::Http::NAME => launch.action::<declared::Http>(),
        declared::HttpSensor::NAME => launch.sensor::<declared::HttpSensor>(),
        #[cfg(feature = "sql")]
        declared::SqlExecuteQuery::NAME => launch.action::<declared::SqlExecuteQuery>(),
        #[cfg(feature = "sql")]
        declared::Postgres::NAME => launch.action::<declared::Postgres>(),
        #[cfg(feature = "sql")]
        declared::MySql::NAME => launch.action::<declared::MySql>(),
        #[cfg(feature = "sql")]
        declared::SqlSensor::NAME => launch.sensor::<declared::SqlSensor>(),
        #[cfg(feature = "email")]
        declared::Email::NAME => launch.action::<declared::Email>(),
        declared::SlackApiPost::NAME => launch.action::<declared::SlackApiPost>(),
        declared::SlackWebhook::NAME => launch.action::<declared::SlackWebhook>(),
        #[cfg(feature = "aws")]
        declared::S3KeySensor::NAME => launch.sensor::<declared::S3KeySensor>(),
        #[cfg(feature = "aws")]
        declared::S3CopyObject::NAME => launch.action::<declared::S3CopyObject>(),
        #[cfg(feature = "aws")]
        declared::EmrAddSteps::NAME => launch.action::<declared::EmrAddSteps>(),
        #[cfg(feature = "aws")]
        declared::EmrStepSensor::NAME => launch.sensor::<declared::EmrStepSensor>(),
        #[cfg(feature = "hive")]
        declared::HivePartitionSensor::NAME => launch.sensor::<declared::HivePartitionSensor>(),
        #[cfg(feature = "hive")]
        declared::NamedHivePartitionSensor::NAME => launch.sensor::<declared::NamedHivePartitionSensor>(),
        #[cfg(feature = "kubernetes")]
        declared::KubernetesPod::NAME => launch.action::<declared::KubernetesPod>(),
        #[cfg(feature = "kubernetes")]
        declared::SparkKubernetes::NAME => launch.action::<declared::SparkKubernetes>(),
        #[cfg(feature = "kubernetes")]
        declared::SparkKubernetesSensor::NAME => launch.sensor::<declared::SparkKubernetesSensor>(),
        name => return Err(unknown(name)),
    };
    started.map_err(|error| Failure::new(format!("{operator}: {error}")))
}

struct Launch<'a> {
    task: Task,
    arguments: &'a Object,
    /// Absent for a single poke.
    pacing: Option<SensorSpec>,
}

type Launched = Result<BoxFuture<'static, Ending>, ArgumentError>;

impl Launch<'_> {
    fn action<A: Action>(self) -> Launched {
        let (action, task) = (A::read(self.arguments)?, self.task);
        Ok(Box::pin(async move { action.execute(&task).await }))
    }

    fn probe<P: Probe>(self) -> Launched {
        let (probe, task) = (P::read(self.arguments)?, self.task);
        Ok(Box::pin(async move { Ok(Done::returning(probe.observe(&task).await?)) }))
    }

    fn sensor<S: Arguments + Sensor + 'static>(self) -> Launched {
        self.sensor_from(|sensor: S| sensor)
    }

    /// For a sensor that keeps more between its pokes than its arguments.
    fn sensor_from<A: Arguments, S: Sensor + 'static>(self, make: fn(A) -> S) -> Launched {
        let (mut sensor, task, pacing) = (make(A::read(self.arguments)?), self.task, self.pacing);
        Ok(match pacing {
            Some(pacing) => Box::pin(async move { sensor::wait_for(&task, &pacing, &mut sensor).await }),
            None => Box::pin(async move {
                let is_done = matches!(sensor.poke(&task).await?, Poke::Done(_));
                Ok(Done::returning(is_done))
            }),
        })
    }
}

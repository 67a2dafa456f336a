//! SparkKubernetesOperator and SparkKubernetesSensor.

use async_trait::async_trait;
use futures_util::future::join;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;

use super::{Finish, Kind, Route, Verdict, Workload, push_pod_name};
use crate::{
    connectors::{
        Fault, Repeat,
        kubernetes::{Cluster, Objects, Sight, manifest, pod::Pod},
    },
    model::{
        job::Failure,
        operators::{Arguments, SparkKubernetes, SparkKubernetesSensor, check_spark_sections},
        time::Span,
    },
    operators::{
        Action, Done, Ending, Halt, Task,
        sensor::{Poke, Sensor},
    },
};

/// The container that runs the driver.
pub const DRIVER: &str = "spark-kubernetes-driver";

const API_GROUP: &str = "sparkoperator.k8s.io";
const API_VERSION: &str = "v1beta2";
const STARTUP_TIMEOUT: Span = Span::seconds(600);

fn state_of(application: &Value) -> &str {
    application["status"]["applicationState"]["state"].as_str().unwrap_or_default()
}

pub fn driver_of(application: &Value) -> Option<&str> {
    application["status"]["driverInfo"]["podName"].as_str().filter(|name| manifest::is_name(name))
}

/// Absent while the job goes on. The Spark operator retries a failed submission, or turns it into `FAILED`.
fn outcome_of(application: &Value) -> Option<Result<(), String>> {
    match state_of(application) {
        "COMPLETED" => Some(Ok(())),
        state @ ("FAILED" | "UNKNOWN") => Some(Err(with_message(state, application))),
        _ => None,
    }
}

fn with_message(state: &str, application: &Value) -> String {
    let message = application["status"]["applicationState"]["errorMessage"].as_str().filter(|text| !text.is_empty());
    message.map_or_else(|| state.into(), |message| format!("{state}: {}", message.trim()))
}

impl Action for SparkKubernetes {
    async fn execute(self, task: &Task) -> Ending {
        let route = Route::new(&self.kubernetes_conn_id, self.in_cluster, &self.config_file, &self.cluster_context);
        let cluster = route.connect(task).await?;
        let workload = self.submit(task, route, &cluster).await?;
        let applications = workload.objects(&cluster)?;
        if !self.watch {
            let created = task.persist(Repeat::Endlessly, || applications.get(&workload.name)).await?;
            task.forget();
            return Ok(Done { value: created.map(without_bookkeeping), ..Done::default() });
        }
        let watch = Watch { arguments: &self, task, cluster: &cluster, applications, workload: &workload };
        workload.clone().see_through(task, &cluster, self.deferrable, || watch.follow()).await
    }
}

impl SparkKubernetes {
    fn manifest(&self, task: &Task) -> Result<Value, Failure> {
        let read = || {
            let mut body = match &self.application_file {
                Some(text) => manifest::parse(text)?,
                None => self.template_spec.clone().unwrap_or_default(),
            };
            check_spark_sections(&body)?;
            Ok(body.shift_remove("spark").unwrap_or_else(|| body.into()))
        };
        let written = read().map_err(|cause: String| Failure::new(format!("the Spark manifest: {cause}")))?;
        let given = written["apiVersion"].as_str().and_then(|given| given.split_once('/'));
        let (group, version) = given.unwrap_or((API_GROUP, API_VERSION));
        let api_version = format!(
            "{}/{}",
            self.api_group.as_deref().unwrap_or(group),
            self.api_version.as_deref().unwrap_or(version)
        );
        let mut application = json!({"kind": "SparkApplication", "metadata": {"labels": {}}});
        manifest::overlay(&mut application["metadata"]["labels"], manifest::labels_of(&task.attempt));
        manifest::overlay(&mut application, written);
        let overrides = json!({
            "apiVersion": api_version,
            "metadata": {"namespace": self.namespace},
            "spec": {"image": self.image, "mainApplicationFile": self.code_path},
        });
        manifest::overlay(&mut application, overrides);
        Ok(application)
    }

    /// Older DAGs count on the manifest's name, and newer ones on a name that cannot clash.
    async fn submit(&self, task: &Task, route: Route, cluster: &Cluster) -> Result<Workload, Failure> {
        let application = self.manifest(task)?;
        let metadata = &application["metadata"];
        let own_name = metadata["name"].as_str().filter(|_| self.name.is_none());
        let stem = self.name.as_deref().or(metadata["generateName"].as_str()).unwrap_or(&task.attempt.task_id);
        let name = own_name.filter(|name| manifest::is_name(name)).map(String::from);
        let name = name.unwrap_or_else(|| manifest::name(own_name.unwrap_or(stem), None));
        let kind = Kind::Spark { api_version: application["apiVersion"].as_str().unwrap_or_default().into() };
        let namespace = metadata["namespace"].as_str().unwrap_or(&cluster.namespace);
        let mut fresh = Workload::new(route, kind, namespace.into(), name);
        if self.random_name_suffix.unwrap_or(own_name.is_none()) {
            fresh = fresh.with_suffix();
        }
        if let Some(submitted) = fresh.submit(task, cluster, &application).await? {
            return Ok(submitted);
        }
        if self.watch && self.random_name_suffix != Some(false) && !has_sensor(task) {
            fresh = fresh.with_suffix();
        }
        fresh.replace(task, cluster, &application, |old| outcome_of(old).is_some()).await
    }
}

/// Whether the DAG was written for the operator that only submits. A sensor may look for the job by its plain name.
fn has_sensor(task: &Task) -> bool {
    task.dag.spec().tasks.iter().any(|other| &*other.operator == SparkKubernetesSensor::NAME)
}

fn without_bookkeeping(mut application: Value) -> Value {
    if let Some(metadata) = application["metadata"].as_object_mut() {
        metadata.shift_remove("managedFields");
    }
    application
}

struct Watch<'a> {
    arguments: &'a SparkKubernetes,
    task: &'a Task,
    cluster: &'a Cluster,
    applications: Objects,
    workload: &'a Workload,
}

/// What the watch of an application has found so far.
#[derive(Default)]
struct Progress {
    state: Mutex<String>,
    driver: SetOnce<String>,
    started: CancellationToken,
    over: CancellationToken,
}

impl Watch<'_> {
    async fn follow(&self) -> Result<Finish, Fault> {
        let (progress, pods) = (Progress::default(), self.cluster.pods(&self.workload.namespace)?);
        let (Workload { name, namespace, .. }, log) = (self.workload, |line: &str| self.task.host.log(line));
        let end = async {
            let _at_the_end = progress.over.clone().drop_guard();
            tokio::select! {
                biased;
                finish = self.applications.until(name, &log, |sight| self.look(sight, &progress)) => finish,
                Some(reason) = progress.started.run_until_cancelled(self.false_start(&pods, &progress)) => {
                    Ok(Finish { verdict: self.workload.failed(&reason), value: None, must_delete: true })
                }
            }
        };
        let copy = async {
            progress.over.run_until_cancelled(progress.driver.wait()).await;
            if let Some(driver) = progress.driver.get().filter(|_| self.arguments.get_logs) {
                pods.copy_log(driver, DRIVER, &progress.over, &log).await;
            }
        };
        let finish = join(end, copy).await.0?;
        if let Some(driver) = progress.driver.get() {
            push_pod_name(self.task, namespace, driver).map_err(|failure| Fault::lasting(failure.message))?;
        }
        if self.arguments.log_events_on_failure && finish.verdict != Verdict::Succeeded {
            self.cluster.log_events(namespace, name, &log).await;
        }
        Ok(finish)
    }

    fn look(&self, sight: &Sight, progress: &Progress) -> Option<Finish> {
        let Sight { object: application, is_gone } = self.workload.own_sight(sight);
        let state = state_of(&application);
        let described = with_message(state, &application);
        if std::mem::replace(&mut *progress.state.lock(), described.clone()) != described {
            self.task.host.log(&format!("The Spark application is {described}"));
        }
        if let Some(driver) = driver_of(&application) {
            // A rerun's driver has the same name.
            let _ = progress.driver.set(driver.into());
        }
        if !matches!(state, "" | "SUBMITTED" | "SUBMISSION_FAILED") {
            progress.started.cancel();
        }
        let verdict = match outcome_of(&application) {
            Some(Ok(())) => Verdict::Succeeded,
            Some(Err(reason)) => self.workload.failed(&reason),
            None if is_gone => self.workload.failed("it was deleted"),
            None => return None,
        };
        // In this state the driver's node is out of reach, so it may still run.
        let must_delete = self.arguments.delete_on_termination || state == "UNKNOWN";
        let value = (verdict == Verdict::Succeeded).then(|| without_bookkeeping(application));
        Some(Finish { verdict, value, must_delete })
    }

    /// Completes, with the reason, only if the job will not start or is too slow to.
    async fn false_start(&self, pods: &Objects, progress: &Progress) -> String {
        let obstacle = Mutex::new(None);
        let dead_end = async {
            let look = |sight: &Sight| {
                let driver = Pod::new(sight, DRIVER);
                *obstacle.lock() = driver.obstacle();
                driver.dead_end()
            };
            // The right to see pods is not needed to run a job.
            match pods.until(progress.driver.wait().await, &|line| self.task.host.log(line), look).await {
                Ok(reason) => format!("its driver cannot start: {reason}"),
                Err(_) => std::future::pending().await,
            }
        };
        let usual = if has_sensor(self.task) { Span::MAX } else { STARTUP_TIMEOUT };
        let limit = self.arguments.startup_timeout_seconds.unwrap_or(usual);
        tokio::time::timeout(limit.duration(), dead_end).await.unwrap_or_else(|_| {
            let state = Some(progress.state.lock().clone()).filter(|state| !state.is_empty());
            let why = obstacle.lock().take().or(state);
            let why = why.as_deref().unwrap_or("it has no status; does the Spark operator watch this namespace?");
            format!("it has not started after {limit}: {why}")
        })
    }
}

#[async_trait]
impl Sensor for SparkKubernetesSensor {
    async fn poke(&mut self, task: &Task) -> Result<Poke, Halt> {
        let Self { application_name: name, api_group, api_version, .. } = &*self;
        let route = Route { conn_id: self.kubernetes_conn_id.clone(), ..Route::default() };
        let cluster = route.connect(task).await?;
        let namespace = self.namespace.as_deref().unwrap_or(&cluster.namespace);
        let api_version =
            format!("{}/{}", api_group.as_deref().unwrap_or(API_GROUP), api_version.as_deref().unwrap_or(API_VERSION));
        let applications = Kind::Spark { api_version }.objects(&cluster, namespace)?;
        let found = task.persist(Repeat::Harmless, || applications.get(name)).await?;
        let missing = || Failure::new(format!("there is no Spark application {namespace}/{name}"));
        let application = found.ok_or_else(missing)?;
        let Some(outcome) = outcome_of(&application) else { return Ok(Poke::NotYet) };
        if let Some(driver) = driver_of(&application).filter(|_| self.attach_log) {
            let (container, over) = (self.container_name.as_deref(), CancellationToken::new());
            over.cancel();
            let log = |line: &str| task.host.log(line);
            task.host.release_log();
            cluster.pods(namespace)?.copy_log(driver, container.unwrap_or(DRIVER), &over, &log).await;
        }
        outcome.map_err(|reason| Failure::new(format!("the Spark application {namespace}/{name} failed: {reason}")))?;
        Ok(Poke::Done(None))
    }

    fn subject(&self, _: &Task) -> String {
        format!("the Spark application {}", self.application_name)
    }
}

//! What pods and Spark applications share: an object that is created once, watched, and deleted to stop it.

mod pod;
mod pod_manifest;
mod spark;

use std::{
    fmt,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Done, Ending, Halt, Task,
    remote::{Handle, Submission},
};
use crate::{
    connectors::{
        Extras, Fault, Repeat,
        kubernetes::{
            Access, Cluster, Objects, Sight, manifest,
            pod::{Pod, items},
        },
    },
    model::{job::Failure, operators::DEFAULT_KUBERNETES_CONNECTION, run::RETURN_VALUE},
};

/// The annotation that tells the object which a task made from another of the same name.
const MARK: &str = "dagwind/submission";

/// How a task reaches its cluster.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Route {
    conn_id: Option<String>,
    access: Access,
}

impl Route {
    fn new(
        conn_id: &Option<String>,
        in_cluster: Option<bool>,
        file: &Option<String>,
        context: &Option<String>,
    ) -> Self {
        let access = Access { in_cluster, config_file: file.clone(), context: context.clone() };
        Self { conn_id: conn_id.clone(), access }
    }

    async fn extras(&self, task: &Task) -> Result<Extras, Failure> {
        let connection = match self.conn_id.as_deref() {
            None | Some(DEFAULT_KUBERNETES_CONNECTION) => task.host.connection(DEFAULT_KUBERNETES_CONNECTION).await?,
            Some(conn_id) => Some(task.connection(conn_id).await?),
        };
        Ok(connection.as_ref().map(Extras::of).transpose()?.unwrap_or_default())
    }

    async fn connect(&self, task: &Task) -> Result<Cluster, Failure> {
        Ok(Cluster::connect(&self.access, &self.extras(task).await?).await?)
    }
}

/// A pod or a Spark application that a task has made, or is about to.
#[derive(Clone, Serialize, Deserialize)]
pub struct Workload {
    route: Route,
    kind: Kind,
    namespace: String,
    name: String,
    mark: String,
    /// Known once it exists. From then on it is never made again, even if it vanishes.
    uid: Option<String>,
    /// Stored before the object is deleted, so that a crash just then does not lose how the job went.
    verdict: Option<Verdict>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Pod,
    Spark { api_version: String },
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Succeeded,
    Skipped(String),
    Failed(String),
}

/// How a job has ended.
struct Finish {
    verdict: Verdict,
    value: Option<Value>,
    must_delete: bool,
}

impl Kind {
    fn objects(&self, cluster: &Cluster, namespace: &str) -> Result<Objects, Fault> {
        match self {
            Self::Pod => cluster.pods(namespace),
            Self::Spark { api_version } => cluster.objects(api_version, "sparkapplications", namespace),
        }
    }
}

impl Workload {
    fn new(route: Route, kind: Kind, namespace: String, name: String) -> Self {
        Self { route, kind, namespace, name, mark: random_letters(), uid: None, verdict: None }
    }

    fn with_suffix(self) -> Self {
        Self { name: manifest::name(&self.name, Some(&random_letters())), ..self }
    }

    fn objects(&self, cluster: &Cluster) -> Result<Objects, Fault> {
        self.kind.objects(cluster, &self.namespace)
    }

    fn is(&self, object: &Value) -> bool {
        object["metadata"]["annotations"][MARK] == self.mark
    }

    /// A namesake that has taken its place means that it is gone.
    fn own_sight(&self, sight: &Sight) -> Sight {
        if self.is(&sight.object) { sight.clone() } else { Sight { object: Value::Null, is_gone: true } }
    }

    fn failed(&self, reason: &str) -> Verdict {
        Verdict::Failed(format!("{self} failed: {reason}"))
    }

    fn created_as(&self, object: &Value) -> Self {
        Self { uid: uid_of(object).map(Into::into), ..self.clone() }
    }

    /// Creates the object, or reattaches to that of an earlier attempt. Gives nothing if the name is another's.
    async fn submit(&self, task: &Task, cluster: &Cluster, manifest: &Value) -> Result<Option<Self>, Failure> {
        if !manifest::is_name(&self.name) {
            return Err(Failure::new(format!("{:?} cannot name an object: use a-z, 0-9, `-` and `.`", self.name)));
        }
        let creation = Creation { cluster, manifest, is_taken: AtomicBool::new(false) };
        match task.submit_once(&creation, self.clone()).await {
            Err(_) if creation.is_taken.load(Relaxed) => Ok(None),
            submitted => submitted.map(Some),
        }
    }

    /// Takes the name over from an object that is `dispensable`.
    async fn replace(
        &self,
        task: &Task,
        cluster: &Cluster,
        manifest: &Value,
        dispensable: impl Fn(&Value) -> bool,
    ) -> Result<Self, Failure> {
        let taken = || Failure::new(format!("{self} exists already, and is not this task's to replace"));
        let objects = self.objects(cluster)?;
        if let Some(old) = task.persist(Repeat::Harmless, || objects.get(&self.name)).await? {
            if !dispensable(&old) {
                return Err(taken());
            }
            task.host.log(&format!("Replacing {self}, which has ended"));
            delete(task, cluster, self, &old).await?;
        }
        self.submit(task, cluster, manifest).await?.ok_or_else(taken)
    }

    /// Returns once the object is gone, and nothing of it runs.
    async fn remove(&self, task: &Task, cluster: &Cluster) -> Result<(), Fault> {
        let objects = self.objects(cluster)?;
        let found = task.persist(Repeat::Harmless, || objects.get(&self.name)).await?;
        if let Some(object) = found.filter(|object| self.is(object)) {
            delete(task, cluster, self, &object).await?;
            task.host.log(&format!("Deleted {self}"));
        }
        Ok(())
    }

    /// Follows the job to its end, unless an earlier attempt has seen that, and cleans up.
    async fn see_through<Follow>(
        mut self,
        task: &Task,
        cluster: &Cluster,
        deferrable: bool,
        follow: impl FnMut() -> Follow,
    ) -> Ending
    where
        Follow: Future<Output = Result<Finish, Fault>>,
    {
        let Finish { verdict, value, must_delete } = match self.verdict.clone() {
            Some(verdict) => Finish { verdict, value: None, must_delete: true },
            None => task.watch(&self, deferrable, follow).await?,
        };
        if must_delete {
            if let Some(value) = value.clone().filter(|value| task.spec().do_xcom_push && !value.is_null()) {
                task.host.push_xcom(RETURN_VALUE, value)?;
            }
            self.verdict = Some(verdict.clone());
            task.remember(&self).await;
            if let Err(fault) = self.remove(task, cluster).await {
                task.host.log(&format!("Deleting {self} failed: {fault}"));
                // A job that failed may still run. While its handle is kept, the worker goes on stopping it.
                if let Verdict::Failed(reason) = verdict {
                    return Err(Failure::new(reason).into());
                }
            }
        }
        task.forget();
        match verdict {
            Verdict::Succeeded => Ok(Done { value, ..Done::default() }),
            Verdict::Skipped(reason) => Err(Halt::Skipped(reason)),
            Verdict::Failed(reason) => Err(Failure::new(reason).into()),
        }
    }
}

/// Deletes an object, and waits until it and any Spark driver of its own have stopped.
async fn delete(task: &Task, cluster: &Cluster, place: &Workload, object: &Value) -> Result<(), Fault> {
    let (objects, uid, log) = (place.objects(cluster)?, uid_of(object), |line: &str| task.host.log(line));
    task.persist(Repeat::Harmless, || objects.delete(&place.name, uid)).await?;
    let is_gone = |sight: &Sight| (sight.is_gone || uid_of(&sight.object) != uid).then_some(());
    objects.until(&place.name, &log, is_gone).await?;
    let Some(driver) = spark::driver_of(object) else { return Ok(()) };
    // The garbage collector deletes the driver, a moment after its owner.
    let has_stopped = |sight: &Sight| {
        let owners = &sight.object["metadata"]["ownerReferences"];
        let is_owned = items(owners).any(|owner| owner["uid"].as_str() == uid);
        (!is_owned || Pod::new(sight, spark::DRIVER).is_over()).then_some(())
    };
    if let Err(fault) = cluster.pods(&place.namespace)?.until(driver, &log, has_stopped).await {
        log(&format!("The end of the driver {driver} cannot be seen: {fault}"));
    }
    Ok(())
}

impl fmt::Display for Workload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            Kind::Pod => "pod",
            Kind::Spark { .. } => "Spark application",
        };
        write!(formatter, "the {kind} {}/{}", self.namespace, self.name)
    }
}

impl Handle for Workload {
    const KIND: &'static str = "kubernetes";

    async fn abort(self, task: &Task) -> Result<(), Failure> {
        Ok(self.remove(task, &self.route.connect(task).await?).await?)
    }
}

struct Creation<'a> {
    cluster: &'a Cluster,
    manifest: &'a Value,
    is_taken: AtomicBool,
}

impl Submission for Creation<'_> {
    type Handle = Workload;

    async fn find(&self, workload: &Workload) -> Result<Option<Workload>, Fault> {
        if workload.uid.is_some() {
            return Ok(Some(workload.clone()));
        }
        let found = workload.objects(self.cluster)?.get(&workload.name).await?;
        Ok(found.filter(|object| workload.is(object)).map(|object| workload.created_as(&object)))
    }

    async fn submit(&self, workload: &Workload) -> Result<Workload, Fault> {
        let Workload { name, namespace, mark, .. } = workload;
        let mut named = self.manifest.clone();
        let metadata = json!({"name": name, "namespace": namespace, "annotations": {MARK: mark}});
        manifest::overlay(&mut named, json!({"metadata": metadata}));
        let created = workload.objects(self.cluster)?.create(&named).await;
        if let Some(object) = created.map_err(|fault| fault.about(format_args!("creating {workload}")))? {
            return Ok(workload.created_as(&object));
        }
        self.find(workload).await?.ok_or_else(|| {
            self.is_taken.store(true, Relaxed);
            Fault::lasting(format!("{workload} exists already"))
        })
    }
}

fn uid_of(object: &Value) -> Option<&str> {
    object["metadata"]["uid"].as_str()
}

fn random_letters() -> String {
    hex::encode(rand::random::<[u8; 12]>())
}

fn push_pod_name(task: &Task, namespace: &str, name: &str) -> Result<(), Failure> {
    task.host.push_xcom("pod_name", name.into())?;
    task.host.push_xcom("pod_namespace", namespace.into())
}

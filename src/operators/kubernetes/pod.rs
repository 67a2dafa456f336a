//! KubernetesPodOperator.

use futures_util::future::{join, join_all};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{
    Finish, Kind, Route, Verdict, Workload,
    pod_manifest::{self, XCOM_FILE, XCOM_SIDECAR},
    push_pod_name,
};
use crate::{
    connectors::{
        Fault, Repeat,
        kubernetes::{
            Cluster, Objects, Sight, manifest,
            pod::{self, Patience, Pod},
        },
    },
    model::{
        job::Failure,
        limits,
        operators::{Containers, KubernetesPod, OnFinish},
    },
    operators::{Action, Ending, Task},
};

impl Action for KubernetesPod {
    async fn execute(self, task: &Task) -> Ending {
        let route = Route::new(&self.kubernetes_conn_id, self.in_cluster, &self.config_file, &self.cluster_context);
        let cluster = route.connect(task).await?;
        let mut manifest = pod_manifest::build(&self, task).await?;
        if task.spec().do_xcom_push {
            let image = route.extras(task).await?.text("xcom_sidecar_container_image");
            pod_manifest::add_xcom_sidecar(&mut manifest, image);
        }
        let workload = self.submit(task, route, &cluster, &manifest).await?;
        push_pod_name(task, &workload.namespace, &workload.name)?;
        let containers = pod::items(&manifest["spec"]["containers"]);
        let watch = Watch {
            arguments: &self,
            task,
            cluster: &cluster,
            pods: workload.objects(&cluster)?,
            workload: &workload,
            containers: containers.map(|container| container["name"].as_str().unwrap_or_default()).collect(),
        };
        workload.clone().see_through(task, &cluster, self.deferrable, || watch.follow()).await
    }
}

impl KubernetesPod {
    async fn submit(&self, task: &Task, route: Route, cluster: &Cluster, pod: &Value) -> Result<Workload, Failure> {
        let metadata = &pod["metadata"];
        let namespace = metadata["namespace"].as_str().unwrap_or(&cluster.namespace);
        let name = manifest::name(metadata["name"].as_str().unwrap_or(&task.attempt.task_id), None);
        let fresh = Workload::new(route, Kind::Pod, namespace.into(), name);
        let fresh = if self.random_name_suffix { fresh.with_suffix() } else { fresh };
        if let Some(submitted) = fresh.submit(task, cluster, pod).await? {
            return Ok(submitted);
        }
        let is_own_leftover = |old: &Value| {
            let is_shared = |label: &str| old["metadata"]["labels"][label] == metadata["labels"][label];
            let sight = Sight { object: old.clone(), is_gone: false };
            ["dag_id", "task_id", "map_index"].into_iter().all(is_shared) && Pod::new(&sight, "").is_over()
        };
        fresh.replace(task, cluster, pod, is_own_leftover).await
    }

    fn deletes_after(&self, verdict: &Verdict) -> bool {
        match (self.on_finish_action, self.is_delete_operator_pod) {
            (_, Some(deletes)) => deletes,
            (None | Some(OnFinish::Delete), _) => true,
            (Some(OnFinish::DeleteIfSucceeded), _) => *verdict == Verdict::Succeeded,
            (Some(OnFinish::DeleteIfActive | OnFinish::Keep), _) => false,
        }
    }
}

struct Watch<'a> {
    arguments: &'a KubernetesPod,
    task: &'a Task,
    cluster: &'a Cluster,
    pods: Objects,
    workload: &'a Workload,
    /// The main one is first.
    containers: Vec<&'a str>,
}

impl Watch<'_> {
    fn main(&self) -> &str {
        self.containers[0]
    }

    async fn follow(&self) -> Result<Finish, Fault> {
        let (arguments, Workload { name, namespace, .. }) = (self.arguments, self.workload);
        let log = |line: &str| self.task.host.log(line);
        let patience =
            Patience { to_start: arguments.startup_timeout_seconds, to_schedule: arguments.schedule_timeout_seconds };
        let finish = match pod::await_start(&self.pods, name, self.main(), patience, &log).await? {
            Some(reason) => Finish { verdict: self.workload.failed(&reason), value: None, must_delete: true },
            None => self.judge(&self.run_to_end().await?).await,
        };
        if arguments.log_events_on_failure && matches!(finish.verdict, Verdict::Failed(_)) {
            self.cluster.log_events(namespace, name, &log).await;
        }
        Ok(finish)
    }

    async fn run_to_end(&self) -> Result<Sight, Fault> {
        let (name, over, log) = (&self.workload.name, CancellationToken::new(), |line: &str| self.task.host.log(line));
        let end = async {
            let _at_the_end = over.clone().drop_guard();
            let look = |sight: &Sight| {
                let sight = self.workload.own_sight(sight);
                let pod = Pod::new(&sight, self.main());
                let is_decided = pod.has_done_its_work() || pod.has_failed();
                // A pod that is about to end by itself is waited for, so that it can be kept and its XCom read.
                let is_over = pod.is_over() || (is_decided && pod.has_running_container());
                (is_over || pod.dead_end().is_some()).then_some(sight)
            };
            self.pods.until(name, &log, look).await
        };
        let logged: Vec<&str> = match &self.arguments.container_logs {
            _ if !self.arguments.get_logs => Vec::new(),
            Some(Containers::All(true)) => self.containers.clone(),
            Some(Containers::Named(names)) => names.as_slice().iter().map(String::as_str).collect(),
            _ => vec![self.main()],
        };
        let mut copies = Vec::new();
        for container in logged {
            copies.push(self.pods.copy_log(name, container, &over, &log));
        }
        join(end, join_all(copies)).await.0
    }

    async fn judge(&self, sight: &Sight) -> Finish {
        let pod = Pod::new(sight, self.main());
        let skips = |code: &i64| self.arguments.skip_on_exit_code.iter().any(|codes| codes.as_slice().contains(code));
        let (verdict, value) = match pod.exit_code().filter(skips) {
            Some(code) => (Verdict::Skipped(format!("Skipped, because the pod exited with code {code}")), None),
            None if !pod.has_succeeded() && !pod.has_done_its_work() => {
                (self.workload.failed(&pod.cause_of_failure()), None)
            }
            None if !self.task.spec().do_xcom_push => (Verdict::Succeeded, None),
            None => match self.returned(pod).await {
                Ok(value) => (Verdict::Succeeded, value),
                Err(fault) => (self.workload.failed(&format!("its XCom cannot be read: {fault}")), None),
            },
        };
        Finish { must_delete: !pod.is_over() || self.arguments.deletes_after(&verdict), verdict, value }
    }

    /// What the pod left in its XCom file.
    async fn returned(&self, pod: Pod<'_>) -> Result<Option<Value>, Fault> {
        if pod.exit_code_of(XCOM_SIDECAR) != Some(0) {
            return Err(Fault::lasting(format!("the container `{XCOM_SIDECAR}` did not end in order")));
        }
        let limit = self.task.host.welcome().limits.max_xcom_bytes;
        let read = || self.pods.read_log(&self.workload.name, XCOM_SIDECAR, limit + 1);
        let text = self.task.persist(Repeat::Harmless, read).await?;
        limits::within(&format!("{XCOM_FILE}, in bytes,"), text.len(), limit, "DAGWIND_MAX_XCOM_BYTES")
            .map_err(Fault::lasting)?;
        let json = Some(text.trim_start_matches('\u{feff}').trim()).filter(|json| !json.is_empty());
        let value = json.map(serde_json::from_str).transpose();
        value.map_err(|error| Fault::lasting(format!("{XCOM_FILE} is not JSON: {error}")))
    }
}

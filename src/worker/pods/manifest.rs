//! The pod of a job: the template, then what the task asks for, then what dagwind needs.

use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Fleet;
use crate::{
    connectors::kubernetes::manifest::{self, overlay},
    model::{
        Object,
        dag::digest,
        ids::LeaseId,
        job::{Chore, Failure},
    },
    worker::job::Work,
};

pub const WORKER_LABEL: &str = "dagwind/worker";
pub const LEASE_LABEL: &str = "dagwind/lease";

const TOKEN_KEY: &str = "token";

pub fn template(file: Option<&Path>, image: Option<&str>) -> anyhow::Result<Value> {
    let container = json!({"name": "base", "terminationMessagePolicy": "FallbackToLogsOnError"});
    let mut pod = json!({"spec": {"containers": [container]}});
    if let Some(file) = file {
        let read = || manifest::parse(&std::fs::read_to_string(file)?).map_err(|cause| anyhow!(cause));
        let written = read().with_context(|| format!("cannot read {} (DAGWIND_POD_TEMPLATE)", file.display()))?;
        overlay(&mut pod, written.into());
    }
    overlay(&mut pod, json!({"spec": {"containers": [{"image": image}]}}));
    ensure!(
        pod["spec"]["containers"][0]["image"].is_string(),
        "pods need an image: set DAGWIND_POD_IMAGE, or name one in DAGWIND_POD_TEMPLATE"
    );
    Ok(pod)
}

/// What a task's `executor_config` may say about its pod. Airflow 1.10 put it under `KubernetesExecutor`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wishes {
    image: Option<String>,
    image_pull_policy: Option<String>,
    resources: Option<Object>,
    request_cpu: Option<Value>,
    request_memory: Option<Value>,
    limit_cpu: Option<Value>,
    limit_memory: Option<Value>,
    labels: Option<Object>,
    annotations: Option<Object>,
    #[serde(alias = "node_selectors")]
    node_selector: Option<Object>,
    affinity: Option<Object>,
    tolerations: Option<Vec<Object>>,
    volumes: Option<Vec<Object>>,
    volume_mounts: Option<Vec<Object>>,
    pod_override: Option<Object>,
    #[serde(rename = "KubernetesExecutor")]
    former: Option<Box<Wishes>>,
}

impl Wishes {
    fn apply(self, pod: &mut Value) {
        if let Some(former) = self.former {
            former.apply(pod);
        }
        let amounts = |cpu: Option<Value>, memory: Option<Value>| json!({"cpu": cpu, "memory": memory});
        let mut resources = json!({
            "requests": amounts(self.request_cpu, self.request_memory),
            "limits": amounts(self.limit_cpu, self.limit_memory),
        });
        overlay(&mut resources, json!(self.resources));
        let container = json!({
            "image": self.image,
            "imagePullPolicy": self.image_pull_policy,
            "resources": resources,
            "volumeMounts": self.volume_mounts,
        });
        let spec = json!({
            "containers": [container],
            "nodeSelector": self.node_selector,
            "affinity": self.affinity,
            "tolerations": self.tolerations,
            "volumes": self.volumes,
        });
        overlay(pod, json!({"metadata": {"labels": self.labels, "annotations": self.annotations}, "spec": spec}));
        overlay(pod, json!(self.pod_override));
    }
}

impl Fleet {
    /// It follows from the job alone, so that a restarted worker finds the pod, and no job gets two.
    pub(super) fn name_of(&self, lease: LeaseId, work: &Work) -> String {
        let stem = match work {
            Work::Attempt(attempt) => format!("{}-{}", attempt.run.dag_id, attempt.task_id),
            Work::Chore(chore) => match &**chore {
                Chore::React(reaction) => format!("{}-on-{}", reaction.run.dag_id, reaction.occasion),
                Chore::Abort(attempt) => format!("{}-{}-stop", attempt.run.dag_id, attempt.task_id),
                Chore::Parse(_) => "dagwind-parse".into(),
                Chore::TestConnection { .. } => "dagwind-test-connection".into(),
            },
        };
        manifest::name(&stem, Some(&digest(format!("{lease} {}", self.owner).as_bytes())))
    }

    pub(super) fn manifest(&self, name: &str, lease: LeaseId, work: &Work, config: &Object) -> Result<Value, Failure> {
        let mut pod = self.template.clone();
        overlay(&mut pod, json!({"metadata": {"namespace": self.namespace}}));
        let wrong = |cause: String| Failure::new(format!("`executor_config`: {cause}"));
        let wishes: Wishes = serde_path_to_error::deserialize(config).map_err(|error| wrong(error.to_string()))?;
        wishes.apply(&mut pod);
        if pod["metadata"]["namespace"] != self.namespace {
            let own = &self.namespace;
            return Err(wrong(format!(
                "this worker's pods run in `{own}`; for another namespace, use another `queue`"
            )));
        }
        if let Work::Attempt(attempt) = work {
            let exact = json!({"dag_id": attempt.run.dag_id, "task_id": attempt.task_id, "run_id": attempt.run.run_id});
            overlay(&mut pod, json!({"metadata": {"labels": manifest::labels_of(attempt), "annotations": exact}}));
        }
        let env = json!([
            {"name": "DAGWIND_GRPC_URL", "value": self.grpc_url},
            {"name": "DAGWIND_TOKEN", "valueFrom": {"secretKeyRef": {"name": name, "key": TOKEN_KEY}}},
        ]);
        // Only the arguments are set, so an image keeps an entry point that prepares its environment.
        let container = json!({"args": ["dagwind", "run-job", lease.to_string()], "env": env});
        let fixed = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "labels": self.labels(lease)},
            "spec": {"containers": [container], "restartPolicy": "Never"},
        });
        overlay(&mut pod, fixed);
        Ok(pod)
    }

    /// The token is kept out of the pod's manifest, which far more people may read.
    pub(super) fn secret(&self, name: &str, lease: LeaseId, token: &str) -> Value {
        let metadata = json!({"name": name, "labels": self.labels(lease)});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {TOKEN_KEY: token}})
    }

    fn labels(&self, lease: LeaseId) -> Value {
        json!({WORKER_LABEL: self.owner, LEASE_LABEL: lease.to_string()})
    }
}

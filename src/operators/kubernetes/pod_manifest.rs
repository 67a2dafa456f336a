//! From the arguments of KubernetesPodOperator to a pod.

use serde_json::{Value, json};

use crate::{
    connectors::kubernetes::manifest::{self, overlay},
    model::{
        job::Failure,
        operators::{KubernetesPod, PodSecret, PullSecrets, SecretUse, Variables},
    },
    operators::Task,
    template::python_str,
};

pub const XCOM_SIDECAR: &str = "airflow-xcom-sidecar";
pub const XCOM_FILE: &str = "/airflow/xcom/return.json";

const DEFAULT_SIDECAR_IMAGE: &str = "alpine";

/// The template, then `full_pod_spec`, then the other arguments, then what dagwind needs.
pub async fn build(arguments: &KubernetesPod, task: &Task) -> Result<Value, Failure> {
    let mut pod = json!({"spec": {"containers": [{"name": "base"}]}});
    overlay(&mut pod, template(arguments).await?);
    overlay(&mut pod, json!(arguments.full_pod_spec));
    overlay(&mut pod, of_arguments(arguments));
    for name in arguments.configmaps.iter().flatten() {
        overlay(&mut pod, of_container(json!({"envFrom": [{"configMapRef": {"name": name}}]})));
    }
    for (index, secret) in arguments.secrets.iter().flatten().enumerate() {
        overlay(&mut pod, of_secret(secret, index));
    }
    overlay(&mut pod, of_container(json!({"env": arguments.pod_runtime_info_envs})));
    overlay(&mut pod, json!({"metadata": {"labels": manifest::labels_of(&task.attempt)}}));
    let fixed = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"labels": {"kubernetes_pod_operator": "True"}},
        "spec": {"restartPolicy": "Never"},
    });
    overlay(&mut pod, fixed);
    Ok(pod)
}

async fn template(arguments: &KubernetesPod) -> Result<Value, Failure> {
    let text = match (&arguments.pod_template_file, &arguments.pod_template_text) {
        (Some(path), _) => (tokio::fs::read_to_string(path).await)
            .map_err(|error| Failure::new(format!("`pod_template_file`: {path} cannot be read: {error}")))?,
        (_, Some(text)) => text.clone(),
        _ => return Ok(json!(arguments.pod_template_dict)),
    };
    manifest::parse(&text).map(Value::Object).map_err(|cause| Failure::new(format!("the pod's template: {cause}")))
}

fn of_container(container: Value) -> Value {
    json!({"spec": {"containers": [container]}})
}

fn of_arguments(arguments: &KubernetesPod) -> Value {
    let env = arguments.env_vars.as_ref().map(|variables| match variables {
        Variables::Entries(entries) => json!(entries),
        Variables::Named(named) => {
            let text = |value: &Value| Some(python_str(value)).filter(|_| !value.is_null());
            named.iter().map(|(name, value)| json!({"name": name, "value": text(value)})).collect()
        }
    });
    let pull_secrets = arguments.image_pull_secrets.as_ref().map(|secrets| match secrets {
        PullSecrets::Entries(entries) => json!(entries),
        PullSecrets::Names(names) => names.split(',').map(|name| json!({"name": name.trim()})).collect(),
    });
    let container = json!({
        "name": arguments.base_container_name,
        "image": arguments.image,
        "imagePullPolicy": arguments.image_pull_policy,
        "command": arguments.cmds,
        "args": arguments.arguments,
        "env": env,
        "envFrom": arguments.env_from,
        "ports": arguments.ports,
        "resources": arguments.container_resources,
        "volumeMounts": arguments.volume_mounts,
        "securityContext": arguments.container_security_context,
        "terminationMessagePolicy": arguments.termination_message_policy,
    });
    let spec = json!({
        "containers": [container],
        "initContainers": arguments.init_containers,
        "volumes": arguments.volumes,
        "imagePullSecrets": pull_secrets,
        "affinity": arguments.affinity,
        "nodeSelector": arguments.node_selector,
        "tolerations": arguments.tolerations,
        "securityContext": arguments.security_context,
        "serviceAccountName": arguments.service_account_name,
        "automountServiceAccountToken": arguments.automount_service_account_token,
        "hostNetwork": arguments.hostnetwork,
        "hostAliases": arguments.host_aliases,
        "hostname": arguments.hostname,
        "subdomain": arguments.subdomain,
        "dnsPolicy": arguments.dnspolicy,
        "dnsConfig": arguments.dns_config,
        "schedulerName": arguments.schedulername,
        "priorityClassName": arguments.priority_class_name,
        "runtimeClassName": arguments.runtime_class_name,
        "terminationGracePeriodSeconds": arguments.termination_grace_period,
        "activeDeadlineSeconds": arguments.active_deadline_seconds,
    });
    let KubernetesPod { name, namespace, labels, annotations, .. } = arguments;
    let metadata = json!({"name": name, "namespace": namespace, "labels": labels, "annotations": annotations});
    json!({"metadata": metadata, "spec": spec})
}

fn of_secret(given: &PodSecret, index: usize) -> Value {
    let PodSecret { deploy_target: target, secret, items, .. } = given;
    match (given.deploy_type, &given.key) {
        (SecretUse::Env, None) => of_container(json!({"envFrom": [{"secretRef": {"name": secret}}]})),
        (SecretUse::Env, Some(key)) => {
            let source = json!({"secretKeyRef": {"name": secret, "key": key}});
            of_container(json!({"env": [{"name": target.as_deref().map(str::to_uppercase), "valueFrom": source}]}))
        }
        (SecretUse::Volume, _) => {
            let name = format!("secret-volume-{index}");
            json!({"spec": {
                "containers": [{"volumeMounts": [{"name": name, "mountPath": target, "readOnly": true}]}],
                "volumes": [{"name": name, "secret": {"secretName": secret, "items": items}}],
            }})
        }
    }
}

/// Kubernetes stops a sidecar of this kind once the other containers have ended, and this one then prints the file.
/// So the pod ends even while nobody watches it, and reading the value needs no right to run commands in pods.
pub fn add_xcom_sidecar(pod: &mut Value, image: Option<String>) {
    let script = format!("trap 'cat {XCOM_FILE} 2>/dev/null; exit 0' TERM; while :; do sleep 1 & wait; done");
    let mounts = json!([{"name": "xcom", "mountPath": "/airflow/xcom"}]);
    let sidecar = json!({
        "name": XCOM_SIDECAR,
        "image": image.as_deref().unwrap_or(DEFAULT_SIDECAR_IMAGE),
        "restartPolicy": "Always",
        "command": ["sh", "-c", script],
        "volumeMounts": mounts,
        "resources": {"requests": {"cpu": "1m", "memory": "10Mi"}},
        // It must be able to read what the main container writes, under the same policies.
        "securityContext": pod["spec"]["containers"][0]["securityContext"],
    });
    let volumes = json!([{"name": "xcom", "emptyDir": {}}]);
    overlay(
        pod,
        json!({"spec": {"containers": [{"volumeMounts": mounts}], "initContainers": [sidecar], "volumes": volumes}}),
    );
}

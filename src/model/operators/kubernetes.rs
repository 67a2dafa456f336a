//! Pods and Spark applications on Kubernetes. Parts of a pod are written as in its manifest. The cluster checks them.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Arguments, Kind, OneOrMany, Syntax, values::yes};
use crate::model::{Object, time::Span};

pub const DEFAULT_KUBERNETES_CONNECTION: &str = "kubernetes_default";

/// Runs a pod, logs what it prints, and ends with it. With `do_xcom_push`, which is off by default, it returns what
/// the pod writes to `/airflow/xcom/return.json`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KubernetesPod {
    /// The image of the main container. Required unless a template or `full_pod_spec` names one.
    pub image: Option<String>,
    /// The start of the pod's name; by default the template's, or else the task id.
    pub name: Option<String>,
    /// Add a dash and eight random characters to the name.
    #[serde(default = "yes")]
    pub random_name_suffix: bool,
    /// By default the template's, the connection's, that of the worker's own pod, or else `default`.
    pub namespace: Option<String>,
    /// Replaces the image's entry point.
    pub cmds: Option<Vec<String>>,
    /// Replaces the image's arguments.
    pub arguments: Option<Vec<String>>,
    /// Variables: a mapping of names to values, or a list as in a container's `env`.
    pub env_vars: Option<Variables>,
    /// A container's `envFrom`.
    pub env_from: Option<Vec<Object>>,
    /// The names of ConfigMaps whose entries become variables.
    pub configmaps: Option<Vec<String>>,
    /// Kubernetes Secrets to pass as variables or files.
    pub secrets: Option<Vec<PodSecret>>,
    /// More entries of `env`, for facts about the pod itself.
    pub pod_runtime_info_envs: Option<Vec<Object>>,
    /// A container's `ports`.
    pub ports: Option<Vec<Object>>,
    /// A pod's `volumes`.
    pub volumes: Option<Vec<Object>>,
    /// A container's `volumeMounts`.
    pub volume_mounts: Option<Vec<Object>>,
    /// A container's `resources`.
    pub container_resources: Option<Object>,
    /// A container's `securityContext`.
    pub container_security_context: Option<Object>,
    /// `Always`, `IfNotPresent` or `Never`.
    pub image_pull_policy: Option<String>,
    /// A pod's `imagePullSecrets`, or their names with commas between.
    pub image_pull_secrets: Option<PullSecrets>,
    /// `File` or `FallbackToLogsOnError`.
    pub termination_message_policy: Option<String>,
    /// The name of the main container; by default the template's first, or else `base`.
    pub base_container_name: Option<String>,
    /// The pod's labels, beside those that name the task.
    pub labels: Option<Object>,
    /// The pod's annotations.
    pub annotations: Option<Object>,
    /// A pod's `affinity`.
    pub affinity: Option<Object>,
    /// A pod's `nodeSelector`.
    pub node_selector: Option<Object>,
    /// A pod's `tolerations`.
    pub tolerations: Option<Vec<Object>>,
    /// A pod's `initContainers`.
    pub init_containers: Option<Vec<Object>>,
    /// A pod's `securityContext`.
    pub security_context: Option<Object>,
    /// A pod's `serviceAccountName`.
    pub service_account_name: Option<String>,
    /// A pod's `automountServiceAccountToken`.
    pub automount_service_account_token: Option<bool>,
    /// A pod's `hostNetwork`.
    pub hostnetwork: Option<bool>,
    /// A pod's `hostAliases`.
    pub host_aliases: Option<Vec<Object>>,
    /// A pod's `hostname`.
    pub hostname: Option<String>,
    /// A pod's `subdomain`.
    pub subdomain: Option<String>,
    /// A pod's `dnsPolicy`.
    pub dnspolicy: Option<String>,
    /// A pod's `dnsConfig`.
    pub dns_config: Option<Object>,
    /// A pod's `schedulerName`.
    pub schedulername: Option<String>,
    /// A pod's `priorityClassName`.
    pub priority_class_name: Option<String>,
    /// A pod's `runtimeClassName`.
    pub runtime_class_name: Option<String>,
    /// A pod's `terminationGracePeriodSeconds`.
    pub termination_grace_period: Option<u32>,
    /// A pod's `activeDeadlineSeconds`.
    pub active_deadline_seconds: Option<u32>,
    /// A whole pod. It overrides the template, and the other arguments override it.
    pub full_pod_spec: Option<Object>,
    /// The template, as a YAML file on the worker.
    pub pod_template_file: Option<String>,
    /// The template, as YAML text that is not rendered.
    pub pod_template_text: Option<String>,
    /// The template, as a mapping.
    pub pod_template_dict: Option<Object>,
    /// A connection of type `kubernetes`; by default `kubernetes_default`, which need not exist.
    pub kubernetes_conn_id: Option<String>,
    /// Whether to use the service account of the worker's own pod.
    pub in_cluster: Option<bool>,
    /// A kubeconfig file on the worker.
    pub config_file: Option<String>,
    /// The kubeconfig's context to use.
    pub cluster_context: Option<String>,
    /// Copy what the pod prints to the task's log.
    #[serde(default = "yes")]
    pub get_logs: bool,
    /// The containers whose output is copied, or `true` for all; by default the main one.
    pub container_logs: Option<Containers>,
    /// Log the pod's events if it fails.
    #[serde(default)]
    pub log_events_on_failure: bool,
    /// How long the pod may take to start.
    #[serde(default = "two_minutes")]
    pub startup_timeout_seconds: Span,
    /// How long it may wait for a node before that; by default this counts as part of starting.
    pub schedule_timeout_seconds: Option<Span>,
    /// What becomes of a pod that has ended; by default `delete_pod`. One that still runs is always deleted.
    pub on_finish_action: Option<OnFinish>,
    /// The former name of `on_finish_action`: false keeps the pod.
    pub is_delete_operator_pod: Option<bool>,
    /// The exit codes that skip the task.
    pub skip_on_exit_code: Option<OneOrMany<i64>>,
    /// Show as `deferred` while the pod runs.
    #[serde(default)]
    pub deferrable: bool,
    /// Either way, a lost watcher goes on with its pod, and a retry gets a new one.
    pub reattach_on_restart: Option<bool>,
    /// A change of the pod is seen within this time. The pod is watched, so any value is met.
    pub poll_interval: Option<Span>,
    /// As `poll_interval`, while the pod starts.
    pub startup_check_interval_seconds: Option<Span>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a mapping of names to values, or a list of entries of `env`")]
#[schemars(inline)]
pub enum Variables {
    Named(IndexMap<String, Value>),
    Entries(Vec<Object>),
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected names with commas between, or a list of mappings with a `name`")]
#[schemars(inline)]
pub enum PullSecrets {
    Names(String),
    Entries(Vec<Object>),
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected `true`, a container's name, or a list of names")]
#[schemars(inline)]
pub enum Containers {
    All(bool),
    Named(OneOrMany<String>),
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PodSecret {
    /// `env` for variables, `volume` for files.
    pub deploy_type: SecretUse,
    /// The variable's name, or the folder of the files.
    pub deploy_target: Option<String>,
    /// The Secret's name.
    pub secret: String,
    /// The entry that the variable gets. Without it, each entry becomes a variable.
    pub key: Option<String>,
    /// The entries that become files, as in a volume's `items`.
    pub items: Option<Vec<Object>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SecretUse {
    Env,
    Volume,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum OnFinish {
    #[serde(rename = "delete_pod")]
    Delete,
    #[serde(rename = "delete_succeeded_pod")]
    DeleteIfSucceeded,
    #[serde(rename = "delete_active_pod")]
    DeleteIfActive,
    #[serde(rename = "keep_pod")]
    Keep,
}

impl Arguments for KubernetesPod {
    const NAME: &'static str = "KubernetesPodOperator";
    const PUSHES_XCOM: bool = false;
    const TEMPLATED: &'static [(&'static str, Syntax)] = &[
        ("image", Syntax::Text),
        ("name", Syntax::Text),
        ("namespace", Syntax::Text),
        ("cmds", Syntax::Container),
        ("arguments", Syntax::Container),
        ("env_vars", Syntax::Container),
        ("env_from", Syntax::Text),
        ("configmaps", Syntax::Text),
        ("volumes", Syntax::Text),
        ("volume_mounts", Syntax::Text),
        ("container_resources", Syntax::Text),
        ("base_container_name", Syntax::Text),
        ("labels", Syntax::Text),
        ("annotations", Syntax::Text),
        ("node_selector", Syntax::Text),
        ("hostname", Syntax::Text),
        ("pod_template_file", Syntax::Text),
        ("pod_template_dict", Syntax::Container),
        ("kubernetes_conn_id", Syntax::Text),
        ("config_file", Syntax::Text),
        ("cluster_context", Syntax::Text),
    ];

    fn check(&self) -> Result<(), String> {
        let templates =
            [self.pod_template_file.is_some(), self.pod_template_text.is_some(), self.pod_template_dict.is_some()];
        match templates.into_iter().filter(|given| *given).count() {
            0 if self.image.is_none() && self.full_pod_spec.is_none() => {
                return Err("give an `image`, or a template or `full_pod_spec` that names one".into());
            }
            0 | 1 => {}
            _ => return Err("give only one of `pod_template_file`, `pod_template_text` and `pod_template_dict`".into()),
        }
        let lacks_target = |secret: &&PodSecret| {
            secret.deploy_target.is_none() && (secret.key.is_some() || secret.deploy_type == SecretUse::Volume)
        };
        match self.secrets.iter().flatten().find(lacks_target) {
            Some(secret) => Err(format!("the secret `{}` needs a `deploy_target`", secret.secret)),
            None => Ok(()),
        }
    }
}

/// Submits a SparkApplication to the Spark operator, waits for it to end, and returns the object.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SparkKubernetes {
    /// The manifest's text, or the name of a `.yaml`, `.yml` or `.json` file that holds it.
    pub application_file: Option<String>,
    /// The manifest as a mapping, by itself or under the key `spark`.
    pub template_spec: Option<Object>,
    /// By default the manifest's, the connection's, that of the worker's own pod, or else `default`.
    pub namespace: Option<String>,
    /// Replaces the manifest's name.
    pub name: Option<String>,
    /// Add a dash and eight random characters to the name. By default a manifest's own name is kept while it is free.
    pub random_name_suffix: Option<bool>,
    /// Replaces the manifest's `spec.image`.
    pub image: Option<String>,
    /// Replaces the manifest's `spec.mainApplicationFile`.
    pub code_path: Option<String>,
    /// Wait for the job to end. With false, the task ends once the job is submitted, and no longer holds its pool.
    #[serde(default = "yes")]
    pub watch: bool,
    /// Copy what the driver prints to the task's log.
    #[serde(default = "yes")]
    pub get_logs: bool,
    /// Log the object's events if the job fails.
    #[serde(default)]
    pub log_events_on_failure: bool,
    /// How long the job may take to start; by default ten minutes, or no limit in a DAG with a SparkKubernetesSensor.
    pub startup_timeout_seconds: Option<Span>,
    /// Delete the object when the job has ended, instead of leaving it for a sensor to read.
    #[serde(default)]
    pub delete_on_termination: bool,
    /// Show as `deferred` while the job runs.
    #[serde(default)]
    pub deferrable: bool,
    /// Either way, a lost watcher goes on with its job, and a retry gets a new one.
    pub reattach_on_restart: Option<bool>,
    /// The API group of the object; by default the manifest's.
    pub api_group: Option<String>,
    /// The API version of the object; by default the manifest's.
    pub api_version: Option<String>,
    /// A connection of type `kubernetes`; by default `kubernetes_default`, which need not exist.
    pub kubernetes_conn_id: Option<String>,
    /// Whether to use the service account of the worker's own pod.
    pub in_cluster: Option<bool>,
    /// A kubeconfig file on the worker.
    pub config_file: Option<String>,
    /// The kubeconfig's context to use.
    pub cluster_context: Option<String>,
}

impl Arguments for SparkKubernetes {
    const NAME: &'static str = "SparkKubernetesOperator";
    const TEMPLATED: &'static [(&'static str, Syntax)] = &[
        ("application_file", Syntax::Manifest),
        ("template_spec", Syntax::Text),
        ("namespace", Syntax::Text),
        ("name", Syntax::Text),
        ("kubernetes_conn_id", Syntax::Text),
    ];
    const TEMPLATE_EXTENSIONS: &'static [&'static str] = &[".yaml", ".yml", ".json"];

    fn check(&self) -> Result<(), String> {
        if self.application_file.is_some() == self.template_spec.is_some() {
            return Err("give exactly one of `application_file` and `template_spec`".into());
        }
        if self.delete_on_termination && !self.watch {
            return Err("`delete_on_termination` needs `watch`, to see the job end".into());
        }
        self.template_spec.as_ref().map_or(Ok(()), check_spark_sections)
    }
}

/// Airflow also reads a `kubernetes` section beside `spark`, whose settings it copies into the manifest.
pub fn check_spark_sections(body: &Object) -> Result<(), String> {
    let is_empty = |value: &Value| {
        value.is_null() || value == "" || *value == Value::Array(Vec::new()) || *value == Value::Object(Object::new())
    };
    let mut settings = body.get("kubernetes").and_then(Value::as_object).into_iter().flatten();
    match settings.find(|(_, value)| !is_empty(value)) {
        Some((name, _)) => Err(format!(
            "`kubernetes.{name}` is not read; set it in the manifest, under `spec.driver` and `spec.executor`"
        )),
        None => Ok(()),
    }
}

/// Waits for a SparkApplication to complete, and fails if it fails or does not exist.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SparkKubernetesSensor {
    /// The object's name.
    pub application_name: String,
    /// By default the connection's, that of the worker's own pod, or else `default`.
    pub namespace: Option<String>,
    /// Copy what the driver printed to the task's log, once the job has ended.
    #[serde(default)]
    pub attach_log: bool,
    /// The driver's container; by default `spark-kubernetes-driver`.
    pub container_name: Option<String>,
    /// The API group of the object; by default `sparkoperator.k8s.io`.
    pub api_group: Option<String>,
    /// The API version of the object; by default `v1beta2`.
    pub api_version: Option<String>,
    /// A connection of type `kubernetes`; by default `kubernetes_default`, which need not exist.
    pub kubernetes_conn_id: Option<String>,
}

impl Arguments for SparkKubernetesSensor {
    const NAME: &'static str = "SparkKubernetesSensor";
    const KIND: Kind = Kind::Sensor;
    const TEMPLATED: &'static [(&'static str, Syntax)] =
        &[("application_name", Syntax::Text), ("namespace", Syntax::Text)];
}

fn two_minutes() -> Span {
    Span::seconds(120)
}

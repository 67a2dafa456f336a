//! Tests against a real Kubernetes API server. They share one, and each has a namespace of its own.

mod pod_operator;
mod pod_worker;
mod shipping;
mod spark;

use std::{
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{Client, Reply, Server, eventually, outside::installed, repository, virtualenv};

#[derive(Deserialize)]
struct Address {
    url: String,
    token: String,
    certificate: PathBuf,
}

/// The process ends everything that it started when its input closes, however the tests end.
static CLUSTER: LazyLock<(Address, Child)> = LazyLock::new(|| {
    let mut node = Command::new("python3");
    node.arg(repository().join("tests/integration/kubernetes/node.py")).arg(installed("kubernetes", "bin"));
    node.arg(Path::new(env!("CARGO_BIN_EXE_dagwind")).parent().unwrap());
    let mut node = node.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(node.stdout.take().unwrap()).read_line(&mut line).unwrap();
    (serde_json::from_str(&line).expect("kube-apiserver has not started"), node)
});

/// An interpreter that also has `kubernetes.client`.
fn python() -> &'static str {
    static PYTHON: LazyLock<String> = LazyLock::new(|| {
        let programs = virtualenv("kubernetes", &["pendulum", "jinja2", "python-dateutil", "kubernetes"]);
        programs.join("python").display().to_string()
    });
    &PYTHON
}

/// The documents of a file in `deploy/kubernetes`.
fn shipped(file: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(repository().join("deploy/kubernetes").join(file)).unwrap();
    serde_saphyr::from_multiple(&text).unwrap()
}

struct Namespace {
    name: String,
    http: reqwest::Client,
}

impl Namespace {
    async fn new() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        // It installs the provider of cryptography.
        Client::new("");
        let certificate = reqwest::Certificate::from_pem(&std::fs::read(&CLUSTER.0.certificate).unwrap()).unwrap();
        let http = reqwest::Client::builder().tls_certs_only([certificate]).no_proxy().build().unwrap();
        let namespace = Self { name: format!("test-{}", COUNT.fetch_add(1, Ordering::Relaxed)), http };
        namespace.call("POST", "/api/v1/namespaces", json!({"metadata": {"name": namespace.name}})).await.ok();
        namespace
    }

    /// As the cluster's administrator. `$NS` in the path stands for this namespace.
    async fn call(&self, method: &str, path: &str, body: Value) -> Reply {
        let url = format!("{}{}", CLUSTER.0.url, path.replace("$NS", &self.name));
        let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = self.http.request(method.parse().unwrap(), url).bearer_auth(&CLUSTER.0.token);
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let response = request.header("Content-Type", kind).body(body).send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Reply { status, headers, text: response.text().await.unwrap() }
    }

    async fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.call("GET", path, Value::Null).await.ok()["items"].take()).unwrap()
    }

    async fn pods(&self) -> Vec<Value> {
        self.list(PODS).await
    }

    async fn pod_of(&self, task_id: &str, phase: &str) -> Value {
        let is_it = |pod: &Value| pod["metadata"]["labels"]["task_id"] == task_id && pod["status"]["phase"] == phase;
        eventually(&format!("the pod of `{task_id}`"), async || self.pods().await.into_iter().find(is_it)).await
    }

    async fn until_empty(&self, path: &str) {
        eventually(&format!("{path} to be empty"), async || self.list(path).await.is_empty().then_some(())).await;
    }

    /// The kubeconfig of an account that has, in this namespace, only the rights of the role in a shipped file.
    async fn kubeconfig(&self, file: &str) -> Value {
        let (rbac, metadata) = ("/apis/rbac.authorization.k8s.io/v1/namespaces/$NS", json!({"name": "dagwind"}));
        let role = shipped(file).into_iter().find(|document| document["rules"].is_array()).unwrap();
        self.call("POST", &format!("{rbac}/roles"), json!({"metadata": metadata, "rules": role["rules"]})).await.ok();
        let binding = json!({
            "metadata": metadata,
            "roleRef": {"kind": "Role", "name": "dagwind"},
            "subjects": [{"kind": "ServiceAccount", "name": "dagwind"}],
        });
        self.call("POST", &format!("{rbac}/rolebindings"), binding).await.ok();
        let accounts = "/api/v1/namespaces/$NS/serviceaccounts";
        self.call("POST", accounts, json!({"metadata": metadata})).await.ok();
        let token = self.call("POST", &format!("{accounts}/dagwind/token"), json!({"spec": {}})).await.ok();
        let cluster = json!({"server": CLUSTER.0.url, "certificate-authority": CLUSTER.0.certificate});
        json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token["status"]["token"]}}],
        })
    }

    /// A server whose connection `kubernetes_default` leads here.
    async fn server(&self, settings: &[(&str, &str)]) -> Server {
        let server = Server::with(&[&[("DAGWIND_PYTHON", python())], settings].concat()).await;
        let kubeconfig = self.kubeconfig("operators.yaml").await.to_string();
        let extra = json!({"extra__kubernetes__kube_config": kubeconfig, "namespace": self.name}).to_string();
        let connection = json!({"connection_id": "kubernetes_default", "conn_type": "kubernetes", "extra": extra});
        server.post("/connections", connection).await.ok();
        server
    }
}

const PODS: &str = "/api/v1/namespaces/$NS/pods";

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

#[track_caller]
fn assert_holds(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}

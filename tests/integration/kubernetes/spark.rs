//! The tests play the Spark operator.

use serde_json::{Value, json};

use super::{Namespace, PODS, assert_holds, name_of};
use crate::support::{Server, eventually, repository};

const APPLICATIONS: &str = "/apis/sparkoperator.k8s.io/v1beta2/namespaces/$NS/sparkapplications";

impl Namespace {
    /// Waits for an application that has not been taken up yet.
    async fn submitted(&self) -> Value {
        let is_new = |application: &Value| application["status"].is_null();
        eventually("a Spark application", async || self.list(APPLICATIONS).await.into_iter().find(is_new)).await
    }

    async fn set_state(&self, application: &Value, state: &str, message: &str) {
        let status = json!({"status": {"applicationState": {"state": state, "errorMessage": message}}});
        self.call("PATCH", &format!("{APPLICATIONS}/{}/status", name_of(application)), status).await.ok();
    }

    /// Gives the application a driver whose name cannot be guessed.
    async fn start_driver(&self, application: &Value, script: &str) -> String {
        let name = format!("driver-of-{}", name_of(application));
        let owner = json!({
            "apiVersion": application["apiVersion"],
            "kind": application["kind"],
            "name": name_of(application),
            "uid": application["metadata"]["uid"],
        });
        let container = json!({"name": "spark-kubernetes-driver", "image": "spark", "command": ["sh", "-c", script]});
        let metadata = json!({"name": name, "ownerReferences": [owner], "labels": {"task_id": name}});
        self.call(
            "POST",
            PODS,
            json!({"metadata": metadata, "spec": {"containers": [container], "restartPolicy": "Never"}}),
        )
        .await
        .ok();
        let status = json!({"status": {"applicationState": {"state": "RUNNING"}, "driverInfo": {"podName": name}}});
        self.call("PATCH", &format!("{APPLICATIONS}/{}/status", name_of(application)), status).await.ok();
        name
    }

    async fn run_job(&self, application: &Value, script: &str) {
        let driver = self.start_driver(application, script).await;
        self.pod_of(&driver, "Succeeded").await;
        self.set_state(application, "COMPLETED", "").await;
    }
}

async fn deploy(server: &Server, arguments: &str) {
    let manifest = "metadata: {name: pi}\nspec:\n  arguments:\n    - {{ dag_run.conf.get('day', 'none') }}\n";
    server.write("pi.yaml", manifest);
    let source = format!(
        "
from datetime import datetime
from airflow import DAG
from airflow.providers.cncf.kubernetes.operators.spark_kubernetes import SparkKubernetesOperator

with DAG('spark', start_date=datetime(2021, 1, 1), schedule=None):
    SparkKubernetesOperator(task_id='job', application_file='pi.yaml', {arguments})
"
    );
    server.deploy_python("spark", &source).await;
}

#[tokio::test]
async fn a_pool_of_one_slot_keeps_the_examples_jobs_apart() {
    let namespace = Namespace::new().await;
    let server = namespace.server(&[("DAGWIND_SLOTS", "1")]).await;
    server.post("/pools", json!({"name": "spark", "slots": 1})).await.ok();
    let example = std::fs::read_to_string(repository().join("examples/spark_with_a_pool.py")).unwrap();
    server.deploy_python("spark_with_a_pool", &example).await;
    server.deploy("other", "tasks: [{task_id: t, operator: BashOperator, bash_command: 'true'}]").await;
    let run = server.trigger("spark_with_a_pool", json!({})).await;

    let first = namespace.submitted().await;
    namespace.set_state(&first, "RUNNING", "").await;
    assert_eq!(server.ended(&server.trigger("other", json!({})).await).await, "success", "the worker's slot is free");
    assert_holds(&server.get(&format!("{run}/why")).await.text, &["pool_full", name_of(&first)]);
    assert_eq!(namespace.list(APPLICATIONS).await.len(), 1);
    namespace.run_job(&first, "echo Pi is roughly 3").await;
    namespace.run_job(&namespace.submitted().await, "echo Pi is roughly 3").await;

    assert_eq!(server.ended(&run).await, "success");
    for table in ["sales", "stock"] {
        let returned = server.xcom(&run, &format!("submit_{table}"), "return_value").await;
        assert!(name_of(&returned).starts_with(table), "{returned}");
        assert_holds(&server.log(&run, &format!("{table}_finished"), 1).await, &["Pi is roughly 3"]);
    }
    assert_eq!(namespace.list(APPLICATIONS).await.len(), 2, "the objects are left");
}

#[tokio::test]
async fn a_job_is_submitted_once_though_its_server_is_killed() {
    let namespace = Namespace::new().await;
    let mut server = namespace.server(&[]).await;
    deploy(&server, "delete_on_termination=True").await;
    let hostile = "x\n  image: evil # \"'";
    let run = server.trigger("spark", json!({"day": hostile})).await;
    let application = namespace.submitted().await;
    assert_eq!((name_of(&application), &application["spec"]), ("pi", &json!({"arguments": [hostile]})));

    server.restart().await;
    let reattached = async || server.log(&run, "job", 1).await.contains("Reattached").then_some(());
    eventually("the job to be found again", reattached).await;
    assert_eq!(namespace.list(APPLICATIONS).await, std::slice::from_ref(&application));
    namespace.run_job(&application, "echo done counting").await;

    assert_eq!(server.reaches(&run, "job", "success").await["try_number"], 1);
    assert_holds(&server.log(&run, "job", 1).await, &["done counting"]);
    assert_eq!(server.xcom(&run, "job", "return_value").await["metadata"]["uid"], application["metadata"]["uid"]);
    assert_eq!(server.xcom(&run, "job", "pod_name").await, "driver-of-pi");
    assert!(namespace.list(APPLICATIONS).await.is_empty());
}

#[tokio::test]
async fn cancelling_deletes_only_its_own_job_and_keeps_the_pool_until_the_driver_has_ended() {
    let namespace = Namespace::new().await;
    let server = namespace.server(&[]).await;
    server.post("/pools", json!({"name": "spark", "slots": 2})).await.ok();
    deploy(&server, "pool='spark'").await;
    server.trigger("spark", json!({})).await;
    let first = namespace.submitted().await;
    namespace.set_state(&first, "RUNNING", "").await;
    let run = server.trigger("spark", json!({})).await;
    let second = namespace.submitted().await;
    assert!(name_of(&second).starts_with("pi-"), "the name `pi` is taken: {second}");
    let driver = namespace.start_driver(&second, "exec sleep 600").await;
    namespace.pod_of(&driver, "Running").await;

    server.post(&format!("{run}/cancel"), json!({})).await.ok();
    let only_first = async || Some(namespace.list(APPLICATIONS).await).filter(|left| left.len() == 1);
    assert_eq!(name_of(&eventually("the job to be deleted", only_first).await[0]), "pi");
    let open_slots = async || server.get("/pools/spark").await.ok()["open_slots"].take();
    assert_eq!(open_slots().await, 0);
    // As the garbage collector would.
    namespace.call("DELETE", &format!("{PODS}/{driver}"), Value::Null).await.ok();
    eventually("the slot to be given back", async || (open_slots().await == 1).then_some(())).await;
}

#[tokio::test]
async fn a_failure_has_sparks_own_reason_and_the_retry_replaces_the_object() {
    let namespace = Namespace::new().await;
    let server = namespace.server(&[]).await;
    deploy(&server, "random_name_suffix=False, retries=2, retry_delay=0, startup_timeout_seconds=8").await;
    let run = server.trigger("spark", json!({})).await;
    let first = namespace.submitted().await;
    namespace.set_state(&first, "FAILED", "driver container failed with ExitCode: 1").await;
    let second = namespace.submitted().await;
    assert_eq!(name_of(&second), "pi");
    namespace.call("DELETE", &format!("{APPLICATIONS}/pi"), Value::Null).await.ok();

    assert_eq!(server.ended(&run).await, "failed");
    assert_holds(&server.log(&run, "job", 1).await, &["FAILED: driver container failed with ExitCode: 1"]);
    assert_holds(&server.log(&run, "job", 2).await, &["Replacing", "failed: it was deleted"]);
    assert_holds(&server.log(&run, "job", 3).await, &["does the Spark operator watch this namespace?"]);
    assert!(namespace.list(APPLICATIONS).await.is_empty());
}

#[tokio::test]
async fn without_watch_the_sensor_waits_and_gives_the_reason() {
    let namespace = Namespace::new().await;
    let server = namespace.server(&[]).await;
    let document = "
tasks:
  - {task_id: submit, operator: SparkKubernetesOperator, template_spec: {spark: {spec: {mode: cluster}}}, watch: false}
  - task_id: wait
    operator: SparkKubernetesSensor
    application_name: \"{{ ti.xcom_pull(task_ids='submit')['metadata']['name'] }}\"
    poke_interval: 0.2
    upstream: [submit]
  - {task_id: absent, operator: SparkKubernetesSensor, application_name: nothing}
";
    server.deploy("spark", document).await;
    let run = server.trigger("spark", json!({})).await;
    server.reaches(&run, "wait", "running").await;
    namespace.set_state(&namespace.submitted().await, "FAILED", "out of executors").await;
    assert_eq!(server.ended(&run).await, "failed");
    assert_holds(&server.log(&run, "wait", 1).await, &["FAILED: out of executors"]);
    assert_holds(&server.log(&run, "absent", 1).await, &["there is no Spark application"]);
}

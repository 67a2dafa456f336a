use std::{fs, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use dagwind::{
    coordinator::{CallError, Coordinator, WorkerCalls},
    grpc::remote::Remote,
    model::{
        ids::{LeaseId, WorkerId},
        job::Report,
    },
};
use serde_json::{Value, json};

use super::{Namespace, PODS, assert_holds, name_of, python};
use crate::support::{Process, Server, eventually, is_alive};

const SECRETS: &str = "/api/v1/namespaces/$NS/secrets";

/// Notes its pid, and whether that of an earlier try is still alive. The first try then waits for the file `go`.
const WAITS: &str = "
tasks:
  - task_id: waits
    operator: BashOperator
    retries: 1
    retry_delay: 0
    bash_command: |
      cd $SCRATCH
      if [ -e pid ]; then ! grep -qs 'State:.[^Z]' /proc/$(cat pid)/status; exit; fi
      echo $$ > pid.new; mv pid.new pid; echo begun
      until [ -e go ]; do sleep 0.1; done
";

struct Rig {
    worker: Process,
    server: Server,
    namespace: Namespace,
    token: String,
}

impl Rig {
    async fn start(lease_seconds: &str) -> Self {
        let namespace = Namespace::new().await;
        let server = Server::with(&[("DAGWIND_SLOTS", "0"), ("DAGWIND_LEASE_SECONDS", lease_seconds)]).await;
        let container = json!({"image": "dagwind", "env": [{"name": "DAGWIND_PYTHON", "value": python()}]});
        let template = json!({"metadata": {"namespace": namespace.name}, "spec": {"containers": [container]}});
        fs::write(server.scratch().join("template"), template.to_string()).unwrap();
        fs::write(server.scratch().join("kubeconfig"), namespace.kubeconfig("pod-worker.yaml").await.to_string())
            .unwrap();
        let token = server.worker_token().await;
        Self { worker: start_worker(&server, &token), server, namespace, token }
    }

    /// Gives the run, the pod and the pid of the task in [`WAITS`].
    async fn begin_waiting(&self) -> (String, Value, i32) {
        self.server.deploy("waits", WAITS).await;
        let run = self.server.trigger("waits", json!({})).await;
        let pid = async || fs::read_to_string(self.server.scratch().join("pid")).ok()?.trim().parse().ok();
        let pid = eventually("the task to begin", pid).await;
        (run, self.namespace.pod_of("waits", "Running").await, pid)
    }

    fn let_go(&self) {
        fs::write(self.server.scratch().join("go"), "").unwrap();
    }

    async fn until_clean(&self) {
        self.namespace.until_empty(PODS).await;
        self.namespace.until_empty(SECRETS).await;
    }

    /// The second try of [`WAITS`] succeeds only if the first is dead. Gives the first one's log.
    async fn assert_retried_alone(&self, run: &str) -> String {
        assert_eq!(self.server.ended(run).await, "success");
        assert_eq!(self.server.task(run, "waits").await["try_number"], 2);
        self.until_clean().await;
        self.server.log(run, "waits", 1).await
    }
}

/// Each has a new home, as a container has.
fn start_worker(server: &Server, token: &str) -> Process {
    let file = |name: &str| server.scratch().join(name).display().to_string();
    let settings = [
        ("DAGWIND_KUBERNETES", "true"),
        ("DAGWIND_TOKEN", token),
        ("DAGWIND_POD_TEMPLATE", &file("template")),
        ("KUBECONFIG", &file("kubeconfig")),
        // Tests that are themselves run in a pod must not find that pod's cluster.
        ("KUBERNETES_SERVICE_HOST", ""),
    ];
    server.worker(&format!("worker-{}", rand::random::<u32>()), &settings)
}

#[tokio::test]
async fn a_python_file_is_parsed_and_run_in_pods_shaped_by_its_tasks() {
    let rig = Rig::start("120").await;
    let source = "
import os, time
from datetime import datetime
from airflow.decorators import dag, task
from airflow.models import Variable
from kubernetes.client import models as k8s

env = [k8s.V1EnvVar(name='SIZE', value='large')]
override = k8s.V1Pod(spec=k8s.V1PodSpec(containers=[k8s.V1Container(name='base', image='science', env=env)]))

@dag(start_date=datetime(2021, 1, 1), schedule=None)
def shaped():
    @task(executor_config={'pod_override': override})
    def first():
        print('hello from the pod')
        return [os.environ['SIZE'], Variable.get('colour')]

    @task(executor_config={'KubernetesExecutor': {'image': 'old', 'limit_memory': '2Gi'}})
    def second(found):
        while not os.path.exists('$SCRATCH/go'):
            time.sleep(0.1)
        return found

    second(first())

shaped()
";
    rig.server.post("/variables", json!({"key": "colour", "value": "teal"})).await.ok();
    rig.server.deploy_python("shaped", source).await;
    let run = rig.server.trigger("shaped", json!({})).await;
    let pod = rig.namespace.pod_of("second", "Running").await;
    let container = &pod["spec"]["containers"][0];
    assert_eq!((&container["image"], &container["resources"]["limits"]), (&json!("old"), &json!({"memory": "2Gi"})));
    rig.let_go();

    assert_eq!(rig.server.ended(&run).await, "success");
    assert_eq!(rig.server.xcom(&run, "second", "return_value").await, json!(["large", "teal"]));
    assert_holds(&rig.server.log(&run, "first", 1).await, &["hello from the pod"]);
    rig.until_clean().await;
}

#[tokio::test]
async fn the_log_says_why_a_pod_failed() {
    let rig = Rig::start("120").await;
    let document = "
default_args: {bash_command: 'true'}
tasks:
  - {task_id: pull, operator: BashOperator, executor_config: {image: missing}}
  - {task_id: memory, operator: BashOperator, bash_command: 'kill -9 $PPID; sleep 600'}
  - {task_id: exits, operator: BashOperator, bash_command: 'exit 4'}
  - {task_id: misspelt, operator: BashOperator, executor_config: {imgae: a}}
  - {task_id: elsewhere, operator: BashOperator, executor_config: {pod_override: {metadata: {namespace: default}}}}
";
    rig.server.deploy("failing", document).await;
    let run = rig.server.trigger("failing", json!({})).await;
    assert_eq!(rig.server.ended(&run).await, "failed");
    for (task_id, reason) in [
        ("pull", "ErrImagePull: pull access denied"),
        ("memory", "OOMKilled"),
        ("exits", "code 4"),
        ("misspelt", "unknown field `imgae`"),
        ("elsewhere", "use another `queue`"),
    ] {
        assert_holds(&rig.server.log(&run, task_id, 1).await, &[reason]);
        assert_eq!(rig.server.task(&run, task_id).await["state"], "failed");
    }
    rig.until_clean().await;
}

#[tokio::test]
async fn a_restarted_worker_adopts_its_pod_and_can_stop_it() {
    let mut rig = Rig::start("120").await;
    let (run, pod, pid) = rig.begin_waiting().await;
    rig.worker.kill();
    rig.worker = start_worker(&rig.server, &rig.token);
    eventually("the worker to join", async || rig.worker.output().contains("adopted=1").then_some(())).await;
    assert!(is_alive(pid));
    assert_eq!(rig.namespace.pods().await.iter().map(name_of).collect::<Vec<_>>(), [name_of(&pod)]);
    assert_eq!(rig.server.task(&run, "waits").await["state"], "running");

    rig.server.post(&format!("{run}/cancel"), json!({})).await.ok();
    rig.until_clean().await;
    assert!(!is_alive(pid));
    assert_holds(&rig.server.log(&run, "waits", 1).await, &["begun", "Stopped on request"]);
}

#[tokio::test]
async fn a_pod_finishes_without_its_worker_and_is_swept_by_the_next() {
    let mut rig = Rig::start("120").await;
    let (run, ..) = rig.begin_waiting().await;
    rig.worker.kill();
    rig.let_go();
    assert_eq!(rig.server.reaches(&run, "waits", "success").await["try_number"], 1);
    rig.worker = start_worker(&rig.server, &rig.token);
    rig.until_clean().await;
}

#[tokio::test]
async fn a_pod_whose_lease_runs_out_ends_itself_before_the_retry() {
    let mut rig = Rig::start("6").await;
    let (run, _, pid) = rig.begin_waiting().await;
    rig.worker.kill();
    let is_given_up = async || (rig.server.task(&run, "waits").await["state"] != "running").then_some(());
    eventually("the lease to run out", is_given_up).await;
    assert!(!is_alive(pid));
    rig.namespace.pod_of("waits", "Failed").await;
    rig.worker = start_worker(&rig.server, &rig.token);
    assert_holds(&rig.assert_retried_alone(&run).await, &["its worker was lost"]);
}

#[tokio::test]
async fn an_eviction_is_named_in_the_log() {
    let rig = Rig::start("120").await;
    let (run, pod, _) = rig.begin_waiting().await;
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(&pod)}});
    rig.namespace.call("POST", &format!("{PODS}/{}/eviction", name_of(&pod)), eviction).await.ok();
    let log = rig.assert_retried_alone(&run).await;
    let places =
        ["Created the pod", "begun", "The pod is being ended", "EvictionByEvictionAPI"].map(|part| log.find(part));
    assert!(places[0].is_some() && places.is_sorted(), "{log}");
}

#[tokio::test]
async fn a_pod_that_runs_on_after_a_forced_deletion_is_fenced_off_before_the_retry() {
    let rig = Rig::start("6").await;
    let (run, pod, _) = rig.begin_waiting().await;
    rig.namespace.call("DELETE", &format!("{PODS}/{}", name_of(&pod)), json!({"gracePeriodSeconds": 0})).await.ok();
    assert_holds(&rig.assert_retried_alone(&run).await, &["Nothing confirms", "it was deleted"]);
}

#[tokio::test]
async fn a_pods_token_is_good_only_for_its_job_and_only_while_that_lasts() {
    let rig = Rig::start("120").await;
    let (run, pod, _) = rig.begin_waiting().await;
    let [secret] = &rig.namespace.list(SECRETS).await[..] else { panic!("a pod has one Secret") };
    let token = String::from_utf8(BASE64_STANDARD.decode(secret["data"]["token"].as_str().unwrap()).unwrap()).unwrap();
    for kept_out in [&rig.token, &token, rig.server.database_url()] {
        assert!(!pod.to_string().contains(kept_out));
    }
    let url = [format!("http://{}", rig.server.settings["DAGWIND_GRPC_LISTEN"])];
    let remote = |token: &str| Remote::new(&url, &format!("Bearer {token}"), None).unwrap();
    let own = LeaseId(pod["metadata"]["labels"]["dagwind/lease"].as_str().unwrap().parse().unwrap());
    let (as_pod, other) = (remote(&token), LeaseId(own.0 + 1));
    let variable = async |remote: &Remote, lease| remote.for_job(lease).variable("absent".into()).await.map(drop);

    assert_eq!(variable(&as_pod, own).await, Ok(()));
    let refused = [
        variable(&as_pod, other).await,
        variable(&remote(&format!("{token}x")), own).await,
        as_pod.report(Arc::new(Report { lease: other, ..Report::default() })).await.map(drop),
        as_pod.job_token(other).await.map(drop),
        as_pod.recall(own).await.map(drop),
        as_pod.renew(WorkerId(1)).await.map(drop),
        as_pod.attach(WorkerId(1), Vec::new()).await.map(drop),
    ];
    assert!(refused.iter().all(|answer| matches!(answer, Err(CallError::Refused(_)))), "{refused:?}");
    assert_eq!(rig.server.with_token(&token).get("/dags").await.status, 401);

    rig.let_go();
    assert_eq!(rig.server.ended(&run).await, "success");
    assert!(matches!(variable(&as_pod, own).await, Err(CallError::Refused(_))));
}

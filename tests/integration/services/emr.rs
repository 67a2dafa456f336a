//! moto's steps never end and it cannot cancel them, so the test sets their states. A proxy adds EMR's faults.

use serde_json::{Value, json};

use super::{
    server,
    stub::{Answer, Stub, answer},
};
use crate::support::{
    Client, Server, eventually, free_port,
    outside::{Outside, python_tool},
    repository,
};

const MOTO: &str = "
import http.server, sys, moto.backends, moto.server
class Control(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        _, cluster, step, state = self.path.split('/')
        moto.backends.get_backend('emr')['123456789012']['us-east-1'].describe_step(cluster, step).state = state
        self.send_response(204)
        self.end_headers()
moto.server.ThreadedMotoServer('127.0.0.1', int(sys.argv[1])).start()
http.server.HTTPServer(('127.0.0.1', int(sys.argv[2])), Control).serve_forever()";

const IMPORTS: &str = "
from airflow.contrib.operators.emr_add_steps_operator import EmrAddStepsOperator
from airflow.contrib.sensors.emr_step_sensor import EmrStepSensor
from airflow.operators.python import PythonOperator
def step(name, *arguments):
    return {'Name': name, 'ActionOnFailure': 'CONTINUE',
            'HadoopJarStep': {'Jar': 'command-runner.jar', 'Args': list(arguments)}}
def add(task_id, steps, **more):
    return EmrAddStepsOperator(task_id=task_id, job_flow_name='analytics', steps=steps, **more)";

struct Cluster {
    id: String,
    moto: Client,
    control: Client,
    proxy: Stub,
    _process: Outside,
}

impl Cluster {
    async fn start() -> (Self, Server) {
        let ports = [free_port(), free_port()];
        let process = Outside::start(ports[1], |_| python_tool(MOTO, &ports)).await;
        let [moto, control] = ports.map(|port| Client::new(&format!("http://127.0.0.1:{port}")));
        let mut cluster =
            Self { id: String::new(), moto, control, proxy: Stub::start(Some(ports[0])), _process: process };
        let instances = json!({
            "InstanceCount": 1, "MasterInstanceType": "m5.large", "SlaveInstanceType": "m5.large",
            "KeepJobFlowAliveWhenNoSteps": true,
        });
        let made = cluster
            .call("RunJobFlow", json!({"Name": "analytics", "ReleaseLabel": "emr-7.0.0", "Instances": instances}))
            .await;
        cluster.id = made["JobFlowId"].as_str().unwrap().into();
        let (server, extra) = (server().await, json!({"endpoint_url": cluster.proxy.url, "region_name": "us-east-1"}));
        let mut connection = json!({"conn_type": "aws", "login": "testkey", "password": "testsecret", "extra": extra});
        server.add_connection("aws_default", connection.clone()).await;
        connection["extra"]["role_arn"] = "arn:aws:iam::123456789012:role/pipelines".into();
        server.add_connection("role", connection).await;
        (cluster, server)
    }

    async fn call(&self, operation: &str, input: Value) -> Value {
        let scope = "AWS4-HMAC-SHA256 Credential=testkey/20240101/us-east-1/elasticmapreduce/aws4_request, Signature=0";
        let request = self.moto.request_at_root("POST", "/").header("Authorization", scope);
        let request = request.header("X-Amz-Target", format!("ElasticMapReduce.{operation}"));
        self.moto.send(request.header("Content-Type", "application/x-amz-json-1.1").body(input.to_string())).await.ok()
    }

    async fn steps(&self, name: &str) -> Vec<Value> {
        let all = self.call("ListSteps", json!({"ClusterId": self.id})).await;
        all["Steps"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|step| step["Name"].as_str().unwrap().starts_with(name))
            .cloned()
            .collect()
    }

    /// Waits for the one step whose name begins so.
    async fn step(&self, name: &str) -> Value {
        let found = eventually(name, async || Some(self.steps(name).await).filter(|steps| !steps.is_empty())).await;
        assert_eq!(found.len(), 1, "{found:?}");
        found[0].clone()
    }

    async fn set(&self, step: &Value, state: &str) {
        let path = format!("/{}/{}/{state}", self.id, step["Id"].as_str().unwrap());
        self.control.send(self.control.request_at_root("POST", &path)).await.ok();
    }
}

#[tokio::test]
async fn the_fan_out_example_stays_within_the_rate_limits() {
    let (cluster, server) = Cluster::start().await;
    let throttled = answer(400, r#"{"__type": "ThrottlingException", "message": "Rate exceeded"}"#);
    cluster.proxy.once("AddJobFlowSteps", throttled.clone());
    cluster.proxy.once("ListSteps", throttled);
    let example = std::fs::read_to_string(repository().join("examples/emr_fan_out.py")).unwrap();
    server
        .deploy_python(
            "emr_fan_out",
            &example.replace("poke_interval=60", "poke_interval=0.1").replace("\"@daily\"", "None"),
        )
        .await;
    let run = server.trigger("emr_fan_out", json!({"cluster_id": cluster.id})).await;

    let steps =
        eventually("every step", async || Some(cluster.steps("").await).filter(|steps| steps.len() == 12)).await;
    let asks_for_many = async || {
        let calls = cluster.proxy.seen("ListSteps");
        calls.iter().any(|call| call.json()["StepIds"].as_array().unwrap().len() == 10).then_some(())
    };
    eventually("the sensors to share a call", asks_for_many).await;
    for step in &steps {
        cluster.set(step, "COMPLETED").await;
    }
    assert_eq!(server.ended(&run).await, "success");
    assert_eq!(server.returned(&run, "add_orders").await, json!([cluster.step("convert orders").await["Id"]]));
    assert_eq!(server.xcom(&run, "add_orders", "job_flow_id").await, cluster.id);
    assert_eq!(["AddJobFlowSteps", "DescribeStep"].map(|operation| cluster.proxy.seen(operation).len()), [13, 0]);
}

#[tokio::test]
async fn steps_are_added_once_whatever_becomes_of_the_reply_or_the_server() {
    let (cluster, mut server) = Cluster::start().await;
    cluster.proxy.once("AddJobFlowSteps", Answer { takes_effect: true, ..answer(500, "") });
    cluster.proxy.once("AddJobFlowSteps", Answer { takes_effect: true, never_comes: true, ..Answer::default() });
    let tasks = "\nadd('first', [step('a'), step('b')]) >> add('second', [step('c')], \
        wait_for_completion=True, waiter_delay=0.2, waiter_max_attempts=9999)";
    let run = server.run_tasks(IMPORTS, tasks, json!({})).await;

    assert_eq!(
        server.returned(&run, "first").await,
        json!([cluster.step("a").await["Id"], cluster.step("b").await["Id"]])
    );
    let step = cluster.step("c").await;
    server.restart().await;
    server.logs(&run, "second", "Reattached to the steps s-").await;
    cluster.set(&step, "COMPLETED").await;
    assert_eq!(server.returned(&run, "second").await, json!([step["Id"]]));
    assert_eq!(server.task(&run, "second").await["try_number"], 1);
    assert_eq!(cluster.steps("").await.len(), 3);
}

#[tokio::test]
async fn a_timeout_cancels_the_step_until_emr_confirms_it() {
    let (cluster, server) = Cluster::start().await;
    cluster.proxy.always("CancelSteps", answer(200, r#"{"CancelStepsInfoList": [{"Status": "SUBMITTED"}]}"#));
    let tasks = "\nadd('slow', [step('a')], wait_for_completion=True, execution_timeout=timedelta(seconds=8))";
    let run = server.run_tasks(IMPORTS, tasks, json!({})).await;

    let step = cluster.step("a").await;
    assert_eq!(cluster.proxy.sees("CancelSteps").await.json()["StepIds"], json!([step["Id"]]));
    eventually("a second request", async || cluster.proxy.seen("CancelSteps").get(1).cloned()).await;
    assert_eq!(server.task(&run, "slow").await["state"], "running");
    cluster.set(&step, "CANCELLED").await;
    server.fails_with(&run, "slow", "`execution_timeout`").await;
}

#[tokio::test]
async fn steps_come_as_text_and_failures_give_emrs_reason() {
    let (cluster, server) = Cluster::start().await;
    let details = json!({"Reason": "Out of memory", "Message": "exit 137", "LogFile": "s3://logs/stderr.gz"});
    let failed = json!({"Step": {"Id": "s-1", "Name": "x", "Status": {"State": "FAILED", "FailureDetails": details}}});
    cluster.proxy.always("DescribeStep", answer(200, &failed.to_string()));
    server.write(
        "steps.json",
        r#"[{"Name": "file", "HadoopJarStep": {"Jar": "j", "Args": ["{{ dag_run.conf.note }}"]}}]"#,
    );
    let tasks = r#"
plan = PythonOperator(task_id='plan', python_callable=lambda: [step('text', "it's", 'a "b" \\ \x01 (c,) None')])
plan >> add('text', "{{ ti.xcom_pull('plan') }}", aws_conn_id='role')
add('file', 'steps.json')
add('list', [step('list', '{{ dag_run.conf.note }}')])
EmrAddStepsOperator(task_id='nameless', job_flow_name='other', steps=[step('x')])
EmrStepSensor(task_id='failed', job_flow_id='{{ dag_run.conf.cluster }}', step_id='s-1')"#;
    let note = r#"a", "b': \"#;
    let run = server.run_tasks(IMPORTS, tasks, json!({"note": note, "cluster": cluster.id})).await;

    for (name, arguments) in
        [("text", json!(["it's", "a \"b\" \\ \u{1} (c,) None"])), ("file", json!([note])), ("list", json!([note]))]
    {
        server.ends(&run, name, "success").await;
        assert_eq!(cluster.step(name).await["Config"]["Args"], arguments);
    }
    let as_role = cluster
        .proxy
        .seen("AddJobFlowSteps")
        .into_iter()
        .filter(|call| call.headers.contains_key("x-amz-security-token"));
    assert_eq!(as_role.count(), 1);
    server.fails_with(&run, "nameless", "no cluster named `other`").await;
    server.fails_with(&run, "failed", "is FAILED: Out of memory: exit 137; its log is at s3://logs/stderr.gz").await;
}

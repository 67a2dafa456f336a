use serde_json::json;

use super::{Namespace, PODS, assert_holds, name_of};
use crate::support::eventually;

const HEAD: &str = "
from datetime import datetime
from airflow import DAG
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.providers.cncf.kubernetes.secret import Secret
from kubernetes.client import models as k8s

def pod(task_id, script, kind=KubernetesPodOperator, **more):
    return kind(task_id=task_id, **{'image': 'alpine', 'cmds': ['sh', '-c', script], **more})

with DAG('pods', start_date=datetime(2021, 1, 1), schedule=None):
";

#[tokio::test]
async fn a_pod_is_built_from_its_arguments_and_gives_its_log_and_xcom() {
    let namespace = Namespace::new().await;
    let secret = json!({"metadata": {"name": "logins"}, "stringData": {"db": "hunter2"}});
    namespace.call("POST", "/api/v1/namespaces/$NS/secrets", secret).await.ok();
    let server = namespace.server(&[]).await;
    server.write("pod.yaml.tmpl", "metadata: {annotations: {note: '{{ as is }}'}}\nspec: {containers: [{name: main}]}");
    let tasks = r#"
    import os
    pod(
        'Load_Data',
        'for n in 1 2 3 4 5; do echo "line $n"; sleep 0.3; done; echo "$DAY <$NOTE> $LOGIN"; '
        'echo \'{"rows": 3}\' > /airflow/xcom/return.json',
        secrets=[Secret('env', 'login', 'logins', 'db')],
        pod_runtime_info_envs=[k8s.V1EnvVar(name='LAST', value='x')],
        env_vars=[
            k8s.V1EnvVar(name='DAY', value='{{ ds_nodash | length }}'),
            k8s.V1EnvVar(name='NOTE', value='{{ dag_run.conf.note }}'),
        ],
        container_resources=k8s.V1ResourceRequirements(limits={'memory': '1Gi'}),
        tolerations=[k8s.V1Toleration(key='spot', operator='Exists', toleration_seconds=5, effect='NoExecute')],
        pod_template_file=os.path.join(os.path.dirname(__file__), 'pod.yaml.tmpl'),
        do_xcom_push=True,
        on_finish_action='keep_pod',
    )

    class Mine(KubernetesPodOperator):
        def execute(self, context):
            self.env_vars.append(k8s.V1EnvVar(name='B', value='2'))
            return super().execute(context)['sum']

    script = 'echo "{\\"sum\\": \\"$A$B\\"}" > /airflow/xcom/return.json'
    pod('subclass', script, Mine, env_vars=[k8s.V1EnvVar(name='A', value='{{ 1 }}')], do_xcom_push=True)
"#;
    server.deploy_python("pods", &format!("{HEAD}{tasks}")).await;
    let run = server.trigger("pods", json!({"note": "$(DAY) $$ \"x\""})).await;
    let state = server.ended(&run).await;
    let log = server.log(&run, "Load_Data", 1).await;
    assert_eq!(state, "success", "{log}\n{}", server.log(&run, "subclass", 1).await);

    let printed: Vec<&str> = log.lines().filter_map(|line| Some(line.split_once("[main] ")?.1)).collect();
    assert_eq!(printed, ["line 1", "line 2", "line 3", "line 4", "line 5", "8 <$(DAY) $$ \"x\"> hunter2"]);
    assert_eq!(server.xcom(&run, "Load_Data", "return_value").await, json!({"rows": 3}));
    assert_eq!(server.xcom(&run, "subclass", "return_value").await, "12");
    let [kept] = &namespace.pods().await[..] else { panic!("only the pod with `keep_pod` is left") };
    assert!(name_of(kept).starts_with("load-data-"), "{kept}");
    assert_eq!(server.xcom(&run, "Load_Data", "pod_name").await, name_of(kept));
    assert_eq!(kept["metadata"]["annotations"]["note"], "{{ as is }}");
    assert_eq!(kept["metadata"]["labels"]["task_id"], "Load_Data");
    assert_eq!(kept["spec"]["containers"][0]["resources"]["limits"]["memory"], "1Gi");
    assert_eq!(kept["spec"]["tolerations"][0]["tolerationSeconds"], 5);
}

#[tokio::test]
async fn a_pod_that_fails_says_why_and_is_deleted() {
    let namespace = Namespace::new().await;
    let server = namespace.server(&[]).await;
    let tasks = "
    from airflow.contrib.operators.kubernetes_pod_operator import KubernetesPodOperator as Old
    pod('exits', 'echo last words; exit 3', Old, resources={'limit_memory': '1Gi'}, is_delete_operator_pod=True)
    pod('skips', 'exit 7', skip_on_exit_code=[7])
    pod('memory', 'kill -9 $$$$')
    pod('pull', 'true', image='missing', on_finish_action='keep_pod')
    pod('crowded', 'true', node_selector={'gpu': 'yes'}, startup_timeout_seconds=3)
    pod('misspelt', 'true', tolerations=[{'kye': 'spot'}])
    pod('forbidden', 'true', namespace='default')
    pod('not_json', 'echo { > /airflow/xcom/return.json', do_xcom_push=True)
";
    server.deploy_python("pods", &format!("{HEAD}{tasks}")).await;
    let run = server.trigger("pods", json!({})).await;
    assert_eq!(server.ended(&run).await, "failed");
    for (task_id, state, parts) in [
        ("exits", "failed", &["[base] last words", "exited with code 3"][..]),
        ("skips", "skipped", &["exited with code 7"]),
        ("memory", "failed", &["code 137 (OOMKilled)"]),
        ("pull", "failed", &["ErrImagePull: pull access denied"]),
        ("crowded", "failed", &["has not started after", "0/1 nodes are available"]),
        ("misspelt", "failed", &["unknown field \"spec.tolerations[0].kye\""]),
        ("forbidden", "failed", &["403", "cannot create resource \"pods\""]),
        ("not_json", "failed", &["return.json is not JSON"]),
    ] {
        assert_holds(&server.log(&run, task_id, 1).await, parts);
        assert_eq!(server.task(&run, task_id).await["state"], state, "{task_id}");
    }
    assert_eq!(namespace.pods().await, [] as [serde_json::Value; 0]);
}

#[tokio::test]
async fn a_pod_of_a_document_outlives_its_server_and_ends_with_its_timeout() {
    let namespace = Namespace::new().await;
    let mut server = namespace.server(&[("DAGWIND_SLOTS", "1")]).await;
    let document = "
tasks:
  - task_id: once
    operator: KubernetesPodOperator
    image: alpine
    cmds: [sh, -c, 'echo run >> $SCRATCH/runs; until [ -e $SCRATCH/go ]; do sleep 0.1; done']
  - {task_id: slow, operator: KubernetesPodOperator, image: alpine, cmds: [sleep, '600'], execution_timeout: 5}
";
    server.deploy("pods", document).await;
    let run = server.trigger("pods", json!({})).await;
    let pod = namespace.pod_of("once", "Running").await;
    assert!(pod["spec"]["initContainers"].is_null(), "no sidecar without `do_xcom_push`");
    server.reaches(&run, "slow", "failed").await;
    assert_holds(&server.log(&run, "slow", 1).await, &["Deleted the pod", "execution_timeout"]);

    server.restart().await;
    let reattached = async || server.log(&run, "once", 1).await.contains("Reattached to the pod").then_some(());
    eventually("the pod to be found again", reattached).await;
    std::fs::write(server.scratch().join("go"), "").unwrap();
    assert_eq!(server.reaches(&run, "once", "success").await["try_number"], 1);
    assert_eq!(std::fs::read_to_string(server.scratch().join("runs")).unwrap(), "run\n");
    namespace.until_empty(PODS).await;
}

#[tokio::test]
async fn what_would_not_be_honoured_is_refused_at_deploy() {
    let server = crate::support::Server::start().await;
    for (task, expected) in [
        ("operator: KubernetesPodOperator", "give an `image`"),
        ("operator: KubernetesPodOperator, image: a, callbacks: []", "callbacks"),
        ("operator: KubernetesPodOperator, image: a, secrets: [{deploy_type: volume, secret: s}]", "deploy_target"),
        ("operator: SparkKubernetesOperator", "exactly one of"),
        ("operator: SparkKubernetesOperator, template_spec: {kubernetes: {affinity: {a: b}}}", "kubernetes.affinity"),
    ] {
        let request = server.request("PUT", "/dags/pods").header("Content-Type", "application/yaml");
        let reply = server.send(request.body(format!("tasks: [{{task_id: t, {task}}}]"))).await;
        assert_eq!(reply.status, 400, "{task}");
        assert_holds(&reply.text, &[expected]);
    }
}

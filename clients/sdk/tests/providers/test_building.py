"""Providers whose services cannot run here: their operators are built, rendered and taken up to the first call."""


def test_operators_are_built(bundle):
    bundle.body(
        """
        from airflow.contrib.operators.gcs_to_bq import GoogleCloudStorageToBigQueryOperator as Load
        from airflow.contrib.operators.ssh_operator import SSHOperator
        from airflow.operators.docker_operator import DockerOperator
        from airflow.providers.amazon.aws.operators.ecs import EcsRunTaskOperator
        from airflow.providers.cncf.kubernetes.operators.job import KubernetesJobOperator
        from airflow.providers.google.cloud.operators.bigquery import BigQueryInsertJobOperator
        from airflow.providers.google.cloud.sensors.gcs import GCSObjectExistenceSensor
        from airflow.providers.sftp.operators.sftp import SFTPOperator
        from airflow.providers.slack.operators.slack import SlackAPIFileOperator
        (
            SSHOperator(task_id="ssh", command="uptime")
            >> SFTPOperator(task_id="sftp", local_filepath="a", remote_filepath="b")
            >> DockerOperator.partial(task_id="docker", image="busybox").expand(command=["a", "b"])
            >> SlackAPIFileOperator(task_id="slack", channels="#data", content="x")
            >> KubernetesJobOperator(task_id="job", name="job", image="busybox")
            >> EcsRunTaskOperator(task_id="ecs", task_definition="d", cluster="c", overrides={})
            >> GCSObjectExistenceSensor(task_id="gcs", bucket="b", object="o", poke_interval=5)
            >> Load(task_id="load", bucket="b", source_objects=["o"], destination_project_dataset_table="d.t")
            >> BigQueryInsertJobOperator(task_id="query", configuration={"query": {"query": "select 1"}})
        )
    """,
        "default_args={'ssh_conn_id': 'far', 'project_id': 'shop'}",
    )
    parsed = bundle.parse()
    assert parsed.get("error") is None
    tasks = {task["task_id"]: task for task in parsed["documents"][0]["tasks"]}
    assert [task["upstream"] for task in tasks.values()] == [[], *([each] for each in list(tasks)[:-1])]
    assert tasks["load"]["operator"] == "GCSToBigQueryOperator"
    assert tasks["query"]["arguments"]["project_id"] == "shop"
    assert tasks["gcs"]["sensor"]["poke_interval"] == 5
    assert not any(parsed["reads"].values())


def test_task_decorators_ship_a_script_that_runs(bundle):
    bundle.body("""
        import base64, json, pathlib, pickle, subprocess, sys
        from kubernetes.client import models as k8s
        def run_here(variables):
            script, given, result = (pathlib.Path(dag.folder, name) for name in ("script", "in", "out"))
            script.write_bytes(base64.b64decode(variables["__PYTHON_SCRIPT"]))
            given.write_bytes(base64.b64decode(variables["__PYTHON_INPUT"]))
            subprocess.run([sys.executable, script, given, result], check=True)
            return result.read_bytes()
        def in_pod(self, context):
            variables = {each.name: each.value for each in self.env_vars}
            return [json.loads(run_here(variables)), variables["DAY"]]
        @task.docker(image="python")
        def boxed(day, times):
            return day * times
        @task.kubernetes(image="python", env_vars=[k8s.V1EnvVar(name="DAY", value="{{ ds }}")], do_xcom_push=True)
        def podded(text):
            return text.upper()
        podded(boxed("{{ ds }}x", times=2))
        # In place of Docker and a cluster.
        docker, pod = (type(each).__bases__[1] for each in dag.tasks)
        docker.execute = lambda self, context: pickle.loads(run_here(self.environment))
        pod.execute = in_pod
    """)
    assert bundle.run("boxed").value == "2024-03-01x2024-03-01x"
    assert bundle.run("podded").value == ["2024-03-01X2024-03-01X", "2024-03-01"]


def test_providers_are_discovered(bundle):
    bundle.body("""
        from airflow.configuration import conf
        from airflow.providers_manager import ProvidersManager
        assert ProvidersManager().hooks["ssh"].package_name == "apache-airflow-providers-ssh"
        assert conf.getint("kubernetes_executor", "tcp_keep_idle") == 120
        from airflow.providers.postgres.hooks.gone import Hook
    """)
    assert "the installed release of apache-airflow-providers-postgres lacks it" in bundle.parse()["error"]


def test_our_secret_serves_the_providers_operators(bundle):
    bundle.body("""
        from airflow.providers.cncf.kubernetes.operators.job import KubernetesJobOperator
        from airflow.providers.cncf.kubernetes.secret import Secret
        @task
        def t():
            job = KubernetesJobOperator(task_id="j", name="j", image="i", secrets=[Secret("env", "KEY", "vault", "k")])
            job.hook = type("Hook", (), {"is_in_cluster": False, "get_namespace": lambda: "n"})
            (variable,) = job.build_pod_request_obj().spec.containers[0].env
            return [variable.name, variable.value_from.secret_key_ref.name]
        t()
    """)
    assert bundle.run("t").value == ["KEY", "vault"]

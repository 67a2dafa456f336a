"""Two Spark jobs that must not share the cluster. Make the pool first: `dagwind pools set spark 1 "Spark jobs"`.

Each operator waits for its job and keeps the pool's one slot meanwhile, though it holds no worker slot. The sensors
are how older DAGs wait; here they only attach the driver's log. The connection `kubernetes_default` names the cluster.
"""

from datetime import datetime

from airflow import DAG
from airflow.providers.cncf.kubernetes.operators.spark_kubernetes import SparkKubernetesOperator
from airflow.providers.cncf.kubernetes.sensors.spark_kubernetes import SparkKubernetesSensor

MANIFEST = """
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata:
  name: TABLE-{{ ts_nodash | lower }}
spec:
  type: Scala
  mode: cluster
  image: spark:3.5.3
  sparkVersion: 3.5.3
  mainClass: org.apache.spark.examples.SparkPi
  mainApplicationFile: local:///opt/spark/examples/jars/spark-examples.jar
  arguments: ["{{ params.partitions }}"]
  timeToLiveSeconds: 86400
  driver: {cores: 1, memory: 512m, serviceAccount: spark}
  executor: {cores: 1, memory: 512m, instances: 2}
"""

with DAG(
    "spark_with_a_pool",
    description="Runs two Spark jobs, one at a time",
    start_date=datetime(2021, 1, 1),
    schedule=None,
    params={"partitions": 100},
    tags=["example"],
):
    for table in ("sales", "stock"):
        submit = SparkKubernetesOperator(
            task_id=f"submit_{table}",
            application_file=MANIFEST.replace("TABLE", table),
            get_logs=False,
            do_xcom_push=True,
            pool="spark",
        )
        finished = SparkKubernetesSensor(
            task_id=f"{table}_finished",
            application_name=f"{{{{ ti.xcom_pull(task_ids='submit_{table}')['metadata']['name'] }}}}",
            attach_log=True,
        )
        submit >> finished

"""Converts each of a day's files in an EMR step of its own, and waits for them all.

It needs the connection `aws_default`, with a region. The sensors hold no worker slot, and share their calls to EMR,
so the list can grow to hundreds of files. See docs/connections.md.
"""

from datetime import datetime

from airflow import DAG
from airflow.operators.empty import EmptyOperator
from airflow.providers.amazon.aws.operators.emr import EmrAddStepsOperator
from airflow.providers.amazon.aws.sensors.emr import EmrStepSensor

FILES = [
    *("orders", "refunds", "customers", "products", "prices", "stock"),
    *("stores", "staff", "suppliers", "deliveries", "coupons", "visits"),
]


def convert(name: str) -> dict[str, object]:
    script, source = "s3://{{ params.bucket }}/jobs/convert.py", "s3://{{ params.bucket }}/raw/{{ ds }}/" + name
    return {
        "Name": f"convert {name}",
        "ActionOnFailure": "CONTINUE",
        "HadoopJarStep": {"Jar": "command-runner.jar", "Args": ["spark-submit", script, f"{source}.csv"]},
    }


with DAG(
    "emr_fan_out",
    schedule="@daily",
    start_date=datetime(2025, 1, 1),
    catchup=False,
    params={"cluster_id": "j-EXAMPLE", "bucket": "example-lake"},
):
    converted = EmptyOperator(task_id="converted")
    for name in FILES:
        add = EmrAddStepsOperator(task_id=f"add_{name}", job_flow_id="{{ params.cluster_id }}", steps=[convert(name)])
        watch = EmrStepSensor(
            task_id=f"watch_{name}",
            job_flow_id="{{ params.cluster_id }}",
            step_id="{{ ti.xcom_pull(task_ids='add_" + name + "')[0] }}",
            poke_interval=60,
        )
        add >> watch >> converted

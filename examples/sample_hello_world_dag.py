"""An ordinary Airflow DAG file. Trigger it with the conf `{"supermarket": 1}`."""

from datetime import datetime
from typing import Any

from airflow import DAG
from airflow.operators.bash import BashOperator
from airflow.operators.python import PythonOperator


def count_baskets(params: dict[str, Any], ds: str) -> dict[str, Any]:
    print(f"Counting the baskets of supermarket {params['supermarket']} on {ds}")
    return {"supermarket": params["supermarket"], "baskets": 42}


with DAG(
    "sample_hello_world_dag",
    description="Greets a supermarket and counts its baskets",
    start_date=datetime(2021, 1, 1),
    schedule=None,
    is_paused_upon_creation=False,
    params={"supermarket": 1},  # A trigger's conf overrides this.
    tags=["example"],
):
    hello = BashOperator(task_id="hello", bash_command="echo Hello, supermarket {{ params.supermarket }}")
    count = PythonOperator(task_id="count", python_callable=count_baskets)
    report = BashOperator(
        task_id="report", bash_command="echo {{ ti.xcom_pull(task_ids='count')['baskets'] }} baskets on {{ ds }}"
    )

    hello >> count >> report

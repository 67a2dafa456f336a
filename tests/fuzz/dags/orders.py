"""Gives the API something of each kind to answer with. No task here acts on what a request sends."""

from datetime import datetime, timedelta

from airflow import DAG, Dataset
from airflow.decorators import task, task_group
from airflow.models.param import Param
from airflow.operators.empty import EmptyOperator

ORDERS, STOCK = Dataset("orders"), Dataset("stock")

with DAG(
    "orders",
    start_date=datetime(2020, 1, 1),
    schedule=None,
    params={"store": Param(1, type="integer")},
    tags=["sales"],
    dagrun_timeout=timedelta(hours=1),
    is_paused_upon_creation=False,
):

    @task(outlets=[ORDERS])
    def extract() -> list[int]:
        print("two stores")
        return [1, 2]

    @task
    def load(store: int) -> dict[str, int]:
        return {"store": store}

    @task_group
    def checks() -> None:
        EmptyOperator(task_id="done")

    load.expand(store=extract()) >> checks()

with DAG("report", start_date=datetime(2020, 1, 1), schedule=[ORDERS, STOCK], is_paused_upon_creation=False):
    EmptyOperator(task_id="extract")

with DAG("monthly", start_date=datetime(2020, 1, 1), end_date=datetime(2020, 6, 1), schedule="@monthly"):
    EmptyOperator(task_id="extract")

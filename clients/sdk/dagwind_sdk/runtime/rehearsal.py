"""Makes a parent cheap to fork from.

A fork's cost is mostly the pages that it is the first to write to, and Python writes as it runs code for the first
time: it fills caches and specializes bytecode. So the parent does a job of our own first, with no user code in it.
"""

from __future__ import annotations

import gc
import json
import os

from .. import channel, context, runs, settings
from ..graph import scope
from ..graph.dag import DAG
from ..operators.python import PythonOperator
from . import attempt

#: Enough for the interpreter to count the code as hot.
_ROUNDS = 64
_NAME = "dagwind rehearsal"
_JOB = json.dumps(
    {
        "file": None,
        "volatile": False,
        "memo": None,
        "environment": [[_NAME, _NAME]],
        "run": {"key": 0, "dag_id": _NAME, "run_id": _NAME, "conf": {}, "clear_number": 0},
        "try": {"task_id": _NAME, "map_index": -1, "try_number": 1, "max_tries": 0},
    }
)

_FILE = """
from datetime import datetime
from airflow import DAG
from airflow.decorators import task
from airflow.models import Variable
from airflow.operators.bash import BashOperator
from airflow.operators.empty import EmptyOperator
from airflow.operators.python import PythonOperator

with DAG("d", start_date=datetime(2024, 1, 1), schedule="@daily", default_args={"retries": 1}) as d:
    BashOperator(task_id="a", bash_command="{{ ds }}") >> EmptyOperator(task_id="b") >> task(lambda: 1, task_id="c")()
"""


def rehearse_attempt() -> None:
    """For a parent that has run its file."""
    dag = runs.loaded[_NAME] = DAG(_NAME)
    dag.task_dict[_NAME] = PythonOperator(task_id=_NAME, python_callable=lambda ti, item=None: None, dag=dag)
    # With this set, each round would send its rendered fields to the worker.
    read_environment, settings.read_environment = settings.read_environment, False
    for _ in range(_ROUNDS):
        channel.encode(attempt.run(json.loads(_JOB)))
    settings.read_environment = read_environment
    del runs.loaded[_NAME], os.environ[_NAME]
    context.current = None
    gc.collect()


def rehearse_parse() -> None:
    """For a parent that has run no file."""
    from .spec import describe_dag

    settings.root = _NAME
    code = compile(_FILE, _NAME, "exec")
    for _ in range(_ROUNDS):
        exec(code, {})
        channel.encode(describe_dag(scope.registered.pop(), start_date_moves=False))
    settings.root = ""
    gc.collect()

"""Makes a parent cheap to fork from.

A fork's cost is mostly the pages that it is the first to write to, and Python writes as it runs code for the first
time: it fills caches and specializes bytecode. So the parent runs a task of our own first, with no user code in it.
"""

from __future__ import annotations

import gc
import json
import os

from .. import channel, context, runs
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


def rehearse() -> None:
    """For a parent that has run its file."""
    dag = runs.loaded[_NAME] = DAG(_NAME)
    dag.task_dict[_NAME] = PythonOperator(task_id=_NAME, python_callable=lambda ti, item=None: None, dag=dag)
    for _ in range(_ROUNDS):
        channel.encode(attempt.run(json.loads(_JOB)))
    del runs.loaded[_NAME], os.environ[_NAME]
    context.current = None
    gc.collect()

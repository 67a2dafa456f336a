"""The jobs that are not attempts. The worker names them by their functions here."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from .. import failures, log, settings
from ..connections import Connection
from ..context import Context
from ..runs import TaskInstance
from . import loader
from .attempt import each_callback, enter
from .reads import Watcher
from .spec import describe_dag, warnings_about


def parse(file: dict[str, Any]) -> dict[str, Any]:
    """As `model::job::ParsedFile` reads it. The worker adds the Variables and connections that it was asked for."""
    settings.max_tasks = file["max_tasks"]
    watcher = Watcher()
    try:
        with watcher.watching():
            dags = loader.load(file).values()
            watcher.ignore_clock()
            moving = watcher.line_of_moving_start_date()
            documents = [describe_dag(dag, start_date_moves=moving is not None) for dag in dags]
        warnings = [warning for dag in dags for warning in warnings_about(dag, moving)]
        return {"documents": documents, "warnings": warnings, "reads": watcher.reads()}
    except BaseException as error:
        return {"error": loader.traceback_of(error), "reads": watcher.reads()}


def test_connection(conn_id: str) -> dict[str, Any] | None:
    """None if this interpreter has no hook for it."""
    from ..providers.discovery import NoHook

    try:
        works, message = Connection.get(conn_id).test_connection()
    except NoHook:
        return None
    except Exception as error:
        works, message = False, str(error)
    return {"works": works, "message": message}


def _stand_in(entries: Context) -> None:
    """A run's callbacks expect a task in their context: one that failed if any did, else the last to end."""
    instances: list[TaskInstance] = [each for each in entries["dag_run"].get_task_instances() if each.task]
    if instances:
        chosen = max(instances, key=lambda each: (each.state == "failed", each.stored["ended_at"] or ""))
        vars(entries["ti"]).update(vars(chosen), dag_run=entries["dag_run"])


def _sla_arguments(entries: Context) -> tuple[Any, ...]:
    instance, run = entries["ti"], entries["dag_run"]
    miss = SimpleNamespace(dag_id=run.dag_id, task_id=instance.task_id, execution_date=run.logical_date)
    late = f"{instance.task_id} on {run.logical_date.isoformat()}"
    return entries["dag"], late, late, [miss], [instance]


def callbacks(job: dict[str, Any]) -> None:
    """One that raises is logged, and keeps none of the others from running."""
    occasion, no_try = job["occasion"], {"task_id": "", "map_index": -1, "try_number": 0, "max_tries": 0}
    try:
        entries = enter(job, job["try"] or no_try)
        if not job["try"]:
            _stand_in(entries)
        if job["failure"]:
            entries["exception"] = failures.rebuild(job["failure"])
        if job["reason"]:
            entries["reason"] = job["reason"]
        if occasion == "sla_miss":
            due, arguments = entries["dag"].sla_miss_callback, _sla_arguments(entries)
        else:
            due, arguments = getattr(entries["task" if job["try"] else "dag"], f"on_{occasion}_callback"), (entries,)
    except BaseException as error:
        log.say(f"The {occasion} callback cannot be loaded\n{loader.traceback_of(error)}", "ERROR")
        return
    for callback in each_callback(due):
        try:
            callback(*arguments)
        except BaseException as error:
            log.say(f"The {occasion} callback failed\n{loader.traceback_of(error)}", "ERROR")

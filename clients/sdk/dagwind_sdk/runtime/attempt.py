"""Runs one attempt of a task."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import sys
from typing import Any

from .. import channel, context, dates, failures, log, settings, xcom
from ..context import Context
from ..datasets import Dataset
from ..exceptions import (
    AirflowException,
    AirflowRescheduleException,
    AirflowSkipException,
    AirflowTaskTerminated,
    AirflowTaskTimeout,
    DagNotFound,
    TaskDeferred,
)
from ..operators.base import BaseOperator
from ..operators.builtin import BuiltinOperator
from ..operators.mapped import MappedOperator
from ..operators.python import finish
from ..rendering import Renderer
from ..runs import DagRun, TaskInstance
from . import loader


class Ended(BaseException):
    """Carries an ending that is neither a return nor an error, as `worker::python::protocol::Ending` reads it."""

    def __init__(self, ending: dict[str, Any]) -> None:
        self.ending = ending


def suspended(until: Any, shown_as: str, subject: str, memo: Any = None) -> dict[str, Any]:
    moment = dates.aware(until).isoformat()
    return {"suspended": {"until": moment, "shown_as": shown_as, "subject": subject, "memo": memo}}


def enter(job: dict[str, Any], stored: dict[str, Any]) -> Context:
    """Loads the file if need be, and makes the context of the try that is `stored` the current one."""
    for name, value in job["environment"]:
        os.environ[name] = value
    run = DagRun(job["run"])
    if run.dag_id not in loader.load(job["file"]):
        raise DagNotFound(f"{job['file']['path']} no longer makes the DAG `{run.dag_id}`")
    if "numpy.random" in sys.modules:
        # Unlike `random`, it would give every fork the same numbers.
        sys.modules["numpy.random"].seed()
    context.current = Context.of(TaskInstance(run, stored))
    return context.current


def each_callback(callbacks: Any) -> list[Any]:
    return list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks] if callbacks else []


def run(job: dict[str, Any]) -> dict[str, Any]:
    try:
        ending = _succeed(enter(job, job["try"]), job)
    except Ended as ended:
        ending = ended.ending
    except AirflowSkipException as skip:
        ending = {"skipped": str(skip) or "The task skips itself"}
    except AirflowRescheduleException as later:
        ending = suspended(later.reschedule_date, "up_for_reschedule", "the time that it asked for")
    except BaseException as error:
        log.say(f"The task failed\n{loader.traceback_of(error)}", "ERROR")
        ending = {"failed": failures.describe(error)}
    _signal.signal(_signal.SIGTERM, _signal.SIG_DFL)
    return {"ending": ending}


def _prepare(entries: Context) -> BaseOperator:
    instance: TaskInstance = entries["ti"]
    task: BaseOperator = instance.task or entries["dag"].get_task(instance.task_id)
    if isinstance(task, MappedOperator):
        task = instance.task = task.unmap(entries)
    pid = os.getpid()

    def stop(*_: Any) -> None:
        if os.getpid() != pid:
            # A fork of the task's own, such as a worker of a pool, ends as it would with no handler.
            os._exit(128 + _signal.SIGTERM)
        task.on_kill()
        limit, start = task.execution_timeout, instance.start_date
        if limit and start and dates.utcnow() >= start + limit:
            raise AirflowTaskTimeout(f"The task ran past its execution_timeout of {limit}")
        raise AirflowTaskTerminated("The task was told to stop")

    _signal.signal(_signal.SIGTERM, stop)
    if type(task).prepare_template is not BaseOperator.prepare_template:
        task.resolve_template_files()
    task.render_template_fields(entries)
    return task


def _succeed(entries: Context, job: dict[str, Any]) -> dict[str, Any]:
    task = _prepare(entries)
    if job["volatile"] or settings.read_environment:
        Renderer(task, entries).report()
    try:
        value = _execute(task, entries, job["memo"])
    except SystemExit as leaving:
        if leaving.code:
            raise AirflowException(f"The task called sys.exit({leaving.code!r})") from leaving
        value = None
    finally:
        if task.map_index_template:
            channel.send("map_index", str(Renderer(task, entries).render(task.map_index_template)))
    returned = _returned(task, entries["ti"], value)
    task.post_execute(entries, value)
    return {"succeeded": {"value": returned, "effects": _effects(task, entries)}}


def _execute(task: BaseOperator, entries: Context, memo: Any) -> Any:
    deferred = memo.get("deferred") if isinstance(memo, dict) else None
    try:
        if deferred and deferred["try_number"] == entries["ti"].try_number:
            from . import deferral

            return deferral.resume(task, entries, deferred)
        task.pre_execute(entries)
        for callback in each_callback(task.on_execute_callback):
            try:
                callback(entries)
            except Exception as error:
                log.say(f"The on_execute_callback failed\n{loader.traceback_of(error)}", "ERROR")
        if not (isinstance(task, BuiltinOperator) and task.can_hand_over()):
            return finish(task.execute(entries))
        if task.prepare(entries):
            raise Ended({"handed_over": {"order": task.order(), "effects": _effects(task, entries)}})
        return None
    except TaskDeferred as wish:
        from . import deferral

        return deferral.wait(task, entries, wish)


def _returned(task: BaseOperator, instance: TaskInstance, value: Any) -> Any:
    if value is None or not task.do_xcom_push:
        return None
    if task.multiple_outputs:
        if not hasattr(value, "items") or not all(isinstance(key, str) for key in value):
            raise AirflowException(f"with `multiple_outputs` a task returns a dict with text keys, not {value!r}")
        for key, item in value.items():
            instance.xcom_push(key, item)
    return xcom.encode(value)


def _effects(task: BaseOperator, entries: Context) -> dict[str, Any]:
    """The tasks that it skips, and what it adds to the events of datasets."""
    events = entries.peek("outlet_events")
    outlets = [outlet for outlet in task.outlets if isinstance(outlet, Dataset)]
    extras = [(uri, xcom.encode(event.extra)) for uri, event in events.updates(outlets)] if events else []
    return {"skip": sorted(entries["ti"].skipped), "outlet_extras": extras}

"""Runs and task instances, as a task or a callback sees them. They are read from the worker, and change nothing."""

from __future__ import annotations

import os
from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

from . import channel, dates, settings, xcom
from .exceptions import Unsupported
from .log import LoggingMixin
from .states import DagRunState, DagRunType, TaskInstanceState

if TYPE_CHECKING:
    import pendulum

    from .graph.dag import DAG
    from .operators.base import BaseOperator

#: The DAGs of the file that was run, by id.
loaded: dict[str, DAG] = {}


def moment(text: str | None) -> pendulum.DateTime | None:
    return dates.convert_to_utc(dates.parse(text)) if text else None


def _text(value: datetime | None) -> str | None:
    return dates.aware(value).isoformat() if value else None


class _StoredMoment:
    """Reads a date out of an object's `stored` form, only when it is asked for."""

    def __init__(self, *path: str) -> None:
        self._path = path

    def __get__(self, instance: Any, owner: type) -> pendulum.DateTime | None:
        if instance is None:
            raise Unsupported(f"dagwind has no ORM; find runs with DagRun.find, or use the REST API ({owner.__name__})")
        value = instance.stored
        for key in self._path:
            value = value.get(key)
        return moment(value)


class DagRun(LoggingMixin):
    logical_date = execution_date = _StoredMoment("logical_date")
    data_interval_start = _StoredMoment("interval", "start")
    data_interval_end = run_after = _StoredMoment("interval", "end")
    queued_at, start_date, end_date = _StoredMoment("queued_at"), _StoredMoment("started_at"), _StoredMoment("ended_at")

    def __init__(self, stored: dict[str, Any]) -> None:
        self.stored = stored
        self.id, self.dag_id, self.run_id = stored["key"], stored["dag_id"], stored["run_id"]
        self.conf, self.clear_number = stored["conf"], stored["clear_number"]

    def __repr__(self) -> str:
        return f"<DagRun {self.dag_id} @ {self.logical_date}: {self.run_id}, state:{self.state}>"

    @property
    def state(self) -> DagRunState:
        return DagRunState(self.stored["state"])

    @property
    def run_type(self) -> DagRunType:
        return DagRunType(self.stored["run_type"])

    @property
    def external_trigger(self) -> bool:
        return self.run_type == DagRunType.MANUAL

    @property
    def is_backfill(self) -> bool:
        return self.run_type == DagRunType.BACKFILL_JOB

    @property
    def dag(self) -> DAG | None:
        return loaded.get(self.dag_id)

    def get_dag(self) -> DAG | None:
        return self.dag

    def get_state(self) -> DagRunState:
        return self.state

    @staticmethod
    def generate_run_id(run_type: str, execution_date: datetime) -> str:
        return f"{run_type}__{execution_date.isoformat()}"

    @classmethod
    def matching(cls, dag_id: str, **conditions: Any) -> list[DagRun]:
        """Latest first. The conditions are those of `model::run::RunQuery`."""
        return [cls(found) for found in channel.query("runs", query={"dag_id": dag_id, **conditions})]

    @classmethod
    def find(
        cls,
        dag_id: str | list[str],
        run_id: str | None = None,
        execution_date: datetime | None = None,
        state: str | None = None,
        external_trigger: bool | None = None,
        no_backfills: bool = False,
        run_type: str | None = None,
        execution_start_date: datetime | None = None,
        execution_end_date: datetime | None = None,
    ) -> list[DagRun]:
        """Earliest first."""
        conditions = {"run_id": run_id, "state": state, "run_type": run_type}
        conditions["from"] = _text(execution_date or execution_start_date)
        conditions["to"] = _text(execution_date or execution_end_date)
        found = [
            run
            for each in ([dag_id] if isinstance(dag_id, str) else dag_id)
            for run in cls.matching(each, **conditions)
            if external_trigger in (None, run.external_trigger) and not (no_backfills and run.is_backfill)
        ]
        return sorted(found, key=lambda run: dates.parse(run.stored["logical_date"]))

    def get_previous_dagrun(self, state: str | None = None) -> DagRun | None:
        return next(iter(self.matching(self.dag_id, before=self.stored["logical_date"], state=state, limit=1)), None)

    def get_task_instances(self, state: Any = None, task_ids: list[str] | None = None) -> list[TaskInstance]:
        instances = [TaskInstance(self, found) for found in channel.query("tries", run=self.id, task_ids=task_ids)]
        wanted = [state] if isinstance(state, str) else state
        return [instance for instance in instances if not wanted or instance.state in wanted]

    @property
    def task_instances(self) -> list[TaskInstance]:
        return self.get_task_instances()

    def get_task_instance(self, task_id: str, *, map_index: int = -1) -> TaskInstance | None:
        return next((each for each in self.get_task_instances(task_ids=[task_id]) if each.map_index == map_index), None)


class TaskInstanceKey(NamedTuple):
    dag_id: str
    task_id: str
    run_id: str
    try_number: int = 1
    map_index: int = -1


class TaskInstance(LoggingMixin):
    start_date, end_date = _StoredMoment("started_at"), _StoredMoment("ended_at")

    def __init__(self, dag_run: DagRun, stored: dict[str, Any]) -> None:
        if not isinstance(dag_run, DagRun):
            raise Unsupported("a TaskInstance cannot be made by hand; use dag_run.get_task_instance(task_id)")
        self.dag_run, self.stored = dag_run, stored
        self.dag_id, self.run_id = dag_run.dag_id, dag_run.run_id
        self.task_id, self.map_index = stored["task_id"], stored["map_index"]
        self.try_number, self.max_tries = stored["try_number"], stored["max_tries"]
        dag = dag_run.dag
        self.task: BaseOperator = dag.task_dict.get(self.task_id) if dag else None  # type: ignore[assignment]
        #: The downstream tasks that this one has ruled out.
        self.skipped: set[str] = set()

    def __repr__(self) -> str:
        return f"<TaskInstance: {self.dag_id}.{self.task_id} {self.run_id} [{self.state}]>"

    def __getattr__(self, name: str) -> Any:
        if name in ("logical_date", "execution_date"):
            return self.dag_run.logical_date
        if name in ("pool", "pool_slots", "queue", "priority_weight", "executor_config", "operator_name"):
            return getattr(self.task, name)
        if name == "set_state":
            raise Unsupported("a task cannot set states; raise AirflowSkipException or AirflowFailException, or PATCH")
        raise AttributeError(f"a TaskInstance has no `{name}` in dagwind")

    @property
    def state(self) -> TaskInstanceState | None:
        state = self.stored.get("state", "running")
        return None if state == "none" else TaskInstanceState(state)

    @property
    def key(self) -> TaskInstanceKey:
        return TaskInstanceKey(self.dag_id, self.task_id, self.run_id, self.try_number, self.map_index)

    @property
    def operator(self) -> str:
        return self.task.task_type

    @property
    def duration(self) -> float | None:
        start, end = self.start_date, self.end_date
        return (end - start).total_seconds() if start and end else None

    @property
    def hostname(self) -> str:
        return os.uname().nodename

    @property
    def log_url(self) -> str:
        server = settings.config.get("webserver", {}).get("base_url", "").rstrip("/")
        run = f"{server}/api/v1/dags/{quote(self.dag_id)}/dagRuns/{quote(self.run_id, safe='')}"
        index = f"?map_index={self.map_index}" if self.map_index >= 0 else ""
        return f"{run}/taskInstances/{quote(self.task_id)}/logs/{self.try_number}{index}"

    def get_dagrun(self) -> DagRun:
        return self.dag_run

    def current_state(self) -> TaskInstanceState | None:
        latest = self.dag_run.get_task_instance(self.task_id, map_index=self.map_index)
        return latest.state if latest else None

    def is_eligible_to_retry(self) -> bool:
        return bool(self.try_number <= self.max_tries)

    def get_previous_ti(self, state: str | None = None) -> TaskInstance | None:
        run = self.dag_run.get_previous_dagrun(state)
        return run.get_task_instance(self.task_id, map_index=self.map_index) if run else None

    def get_template_context(self) -> Any:
        from .context import get_current_context

        return get_current_context()

    def xcom_push(self, key: str, value: Any) -> None:
        channel.call("push", [str(key), xcom.encode(value)])

    def xcom_pull(
        self,
        task_ids: str | Iterable[str] | None = None,
        dag_id: str | None = None,
        key: str | None = xcom.XCOM_RETURN_KEY,
        include_prior_dates: bool = False,
        *,
        map_indexes: int | Iterable[int] | None = None,
        default: Any = None,
        run_id: str | None = None,
    ) -> Any:
        """One value when one task and at most one index are named, unless that task is mapped; else a list."""
        tasks = [task_ids] if isinstance(task_ids, str) else None if task_ids is None else list(task_ids)
        indexes = [map_indexes] if isinstance(map_indexes, int) else None if map_indexes is None else list(map_indexes)
        query = {"dag_id": dag_id or self.dag_id, "run_id": run_id or self.run_id, "task_ids": tasks, "key": key}
        query |= {"map_indexes": indexes, "include_prior_dates": bool(include_prior_dates)}
        is_single = isinstance(task_ids, str | None) and isinstance(map_indexes, int | None)
        if is_single:
            newest = channel.query("xcoms", query=query | {"limit": 1})
            if not newest:
                return default
            if indexes or newest[0]["map_index"] < 0:
                return xcom.decode(newest[0]["value"])
        task_order = {task: place for place, task in enumerate(tasks or ())}
        index_order = {index: place for place, index in enumerate(indexes or ())}
        found = channel.query("xcoms", query=query)
        found.sort(key=lambda x: (task_order.get(x["task_id"], 0), index_order.get(x["map_index"], x["map_index"])))
        return [xcom.decode(each["value"]) for each in found]


def trigger_dag(
    dag_id: str,
    run_id: str | None = None,
    conf: dict[str, Any] | str | None = None,
    execution_date: datetime | None = None,
    replace_microseconds: bool = True,
) -> DagRun:
    import json
    import uuid

    date = execution_date or dates.utcnow()
    child = {
        "dag_id": dag_id,
        "run_id": run_id,
        "logical_date": _text(date.replace(microsecond=0) if replace_microseconds else date),
        "conf": json.loads(conf) if isinstance(conf, str) else conf or {},
        "idempotency_key": str(uuid.uuid4()),
        "reset": False,
    }
    return DagRun(channel.query("trigger", child=child))

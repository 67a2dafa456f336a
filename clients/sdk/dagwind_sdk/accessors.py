"""The entries of the context that look things up: `var`, `conn`, and the events of datasets."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from . import channel, configuration
from .connections import Connection
from .datasets import Dataset, OutletEvents, uri_of
from .exceptions import AirflowNotFoundException
from .runs import DagRun, TaskInstance, moment
from .sentinel import NOTSET
from .variables import Variable


class _Variables:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json

    def __getattr__(self, key: str) -> Any:
        if key.startswith("__"):
            raise AttributeError(key)
        return self.get(key)

    def get(self, key: str, default: Any = NOTSET) -> Any:
        return Variable.get(key, default, self._as_json)


class _Connections:
    def __getattr__(self, conn_id: str) -> Connection:
        if conn_id.startswith("__"):
            raise AttributeError(conn_id)
        return Connection.get(conn_id)

    def get(self, key: str, default_conn: Any = None) -> Any:
        try:
            return Connection.get(key)
        except AirflowNotFoundException:
            return default_conn


class DatasetEvent:
    def __init__(self, stored: dict[str, Any]) -> None:
        source = stored["source"] or {}
        self.id, self.uri, self.extra = stored["id"], stored["uri"], stored["extra"]
        self.timestamp = moment(stored["at"])
        self.dataset = self.asset = Dataset(self.uri)
        self.source_dag_id, self.source_run_id = source.get("dag_id"), source.get("run_id")
        self.source_task_id, self.source_map_index = source.get("task_id"), source.get("map_index", -1)

    def __repr__(self) -> str:
        return f"DatasetEvent(uri={self.uri!r}, extra={self.extra!r}, source_run_id={self.source_run_id!r})"

    @property
    def source_dag_run(self) -> DagRun | None:
        runs = DagRun.matching(self.source_dag_id, run_id=self.source_run_id) if self.source_dag_id else []
        return runs[0] if runs else None

    @property
    def source_task_instance(self) -> TaskInstance | None:
        run = self.source_dag_run
        return run.get_task_instance(self.source_task_id or "", map_index=self.source_map_index) if run else None


class _EventsByUri(dict[str | Dataset, list[DatasetEvent]]):
    """Is asked by URI or by dataset. `fetch` gives the events of a URI that it does not hold."""

    def __init__(self, fetch: Callable[[str], list[DatasetEvent]]) -> None:
        self._fetch = fetch

    def __missing__(self, key: str | Dataset) -> list[DatasetEvent]:
        uri = uri_of(key)
        return self.get(uri) or self.get(Dataset(uri)) or self._fetch(uri)


def triggering_asset_events(instance: TaskInstance) -> _EventsByUri:
    """Airflow 3 has the assets themselves as keys."""
    found = _EventsByUri(lambda _: [])
    found.update({events[0].asset: events for events in triggering_dataset_events(instance).values()})
    return found


def triggering_dataset_events(instance: TaskInstance) -> _EventsByUri:
    found = _EventsByUri(lambda _: [])
    if instance.dag_run.run_type == "dataset_triggered":
        for event in map(DatasetEvent, channel.query("triggering_events", run=instance.dag_run.id)):
            found.setdefault(event.uri, []).append(event)
    return found


def inlet_events(_: TaskInstance) -> _EventsByUri:
    return _EventsByUri(lambda uri: [DatasetEvent(each) for each in channel.query("dataset_events", uri=uri)])


def outlet_events(_: TaskInstance) -> OutletEvents:
    return OutletEvents()


def var(_: TaskInstance) -> dict[str, _Variables]:
    return {"value": _Variables(as_json=False), "json": _Variables(as_json=True)}


def conn(_: TaskInstance) -> _Connections:
    return _Connections()


def conf(_: TaskInstance) -> configuration.Configuration:
    return configuration.conf


def macros(_: TaskInstance) -> ModuleType:
    from . import macros

    return macros

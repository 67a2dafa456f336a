"""The context of a task or a callback. Each entry is worked out when it is first read."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, MutableMapping
from typing import TYPE_CHECKING, Any

from . import channel
from .exceptions import AirflowException

if TYPE_CHECKING:
    from .runs import DagRun, TaskInstance


class Context(MutableMapping[str, Any]):
    """Made by hand, it holds only what it is given."""

    def __init__(self, context: Any = (), **entries: Any) -> None:
        self._entries: dict[str, Any] = dict(context, **entries)
        self._makers: dict[str, Callable[[Facts], Any]] = {}
        self._facts: Any = None

    @classmethod
    def of(cls, instance: TaskInstance) -> Context:
        context = cls(ti=instance, task_instance=instance, dag_run=instance.dag_run, run_id=instance.run_id)
        context._makers, context._facts = _MAKERS, Facts(instance)
        return context

    def __getitem__(self, key: str) -> Any:
        if key not in self._entries:
            self._entries[key] = self._makers[key](self._facts)
        return self._entries[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._entries[key] = value

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self._entries.pop(key, None)
        self._makers = {name: maker for name, maker in self._makers.items() if name != key}

    def __contains__(self, key: object) -> bool:
        return key in self._entries or key in self._makers

    def __iter__(self) -> Iterator[str]:
        return iter({**self._makers, **self._entries})

    def __len__(self) -> int:
        return len(self._makers.keys() | self._entries.keys())

    def __repr__(self) -> str:
        return repr(dict(self))

    def peek(self, key: str) -> Any:
        """The entry if it has been read or set, else None."""
        return self._entries.get(key)

    def copy(self) -> Context:
        copy = Context(self._entries)
        copy._makers, copy._facts = self._makers, self._facts
        return copy

    __copy__ = copy


class Facts:
    """What several entries are made from."""

    def __init__(self, instance: TaskInstance) -> None:
        self.instance = instance

    @functools.cached_property
    def from_worker(self) -> Any:
        return channel.call("context")

    @functools.cached_property
    def last_success(self) -> DagRun | None:
        return self.instance.dag_run.get_previous_dagrun("success")


def _value(name: str, facts: Facts) -> Any:
    return facts.from_worker["values"].get(name)


def _date(name: str, facts: Facts) -> Any:
    from .runs import moment

    return moment(facts.from_worker["dates"][name])


def _of_last_success(name: str, facts: Facts) -> Any:
    return facts.last_success and getattr(facts.last_success, name)


def _params(facts: Facts) -> dict[str, Any]:
    """From the file as it has just run, so that defaults are fresh and may be any object."""
    holder: Any = facts.instance.task or facts.instance.dag_run.dag
    return {**holder.params, **facts.instance.dag_run.conf}


def _accessor(name: str, facts: Facts) -> Any:
    from . import accessors

    return getattr(accessors, name)(facts.instance)


_DAYS = [f"{day}ds{form}" for day in ("", "prev_", "next_", "yesterday_", "tomorrow_") for form in ("", "_nodash")]
_VALUES = [*_DAYS, "ts", "ts_nodash", "ts_nodash_with_tz", "task_instance_key_str", "expanded_ti_count", "test_mode"]
_DATES = ["logical_date", "data_interval_start", "data_interval_end"]
_DATES += ["execution_date", "prev_execution_date", "next_execution_date"]
_PAST = ["execution_date", "start_date", "end_date", "data_interval_start", "data_interval_end"]
_ACCESSORS = ["conf", "conn", "var", "macros", "inlet_events", "outlet_events"]
_ACCESSORS += ["triggering_dataset_events", "triggering_asset_events"]

_MAKERS: dict[str, Callable[[Facts], Any]] = {
    **{name: functools.partial(_value, name) for name in _VALUES},
    **{name: functools.partial(_date, name) for name in _DATES},
    **{f"prev_{name}_success": functools.partial(_of_last_success, name) for name in _PAST},
    **{name: functools.partial(_accessor, name) for name in _ACCESSORS},
    "params": _params,
    "dag": lambda facts: facts.instance.dag_run.dag,
    "task": lambda facts: facts.instance.task,
    "inlets": lambda facts: list(getattr(facts.instance.task, "inlets", ())),
    "outlets": lambda facts: list(getattr(facts.instance.task, "outlets", ())),
    "map_index_template": lambda facts: getattr(facts.instance.task, "map_index_template", None),
}

#: Every name that a task's function may take without being given it.
KEYS = frozenset({*_MAKERS, "ti", "task_instance", "dag_run", "run_id", "templates_dict"})

current: Context | None = None


def get_current_context() -> Context:
    if current is None:
        raise AirflowException("there is no context here; get_current_context() works only while a task runs")
    return current


def context_merge(context: MutableMapping[str, Any], *args: Any, **kwargs: Any) -> None:
    context.update(*args, **kwargs)


class ParsingContext:
    """A file is run once for all its tasks, so it is never told which DAG or task is wanted."""

    dag_id = task_id = None

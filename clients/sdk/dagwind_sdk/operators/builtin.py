"""The classes of the operators that exist in Rust, made from the worker's catalog. They only pass arguments on."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from datetime import date, time, timedelta
from enum import Enum
from types import SimpleNamespace
from typing import Any, ClassVar

from .. import channel, dates, settings, xcom
from ..context import get_current_context
from ..manifests import as_manifest, is_model
from ..signatures import determine_kwargs
from .base import BaseOperator, defaults_for
from .mapped import OperatorPartial
from .sensor import BaseSensorOperator, pacing

_FORMER_NAMES = {
    "use_task_execution_day": "use_task_logical_date",
    "use_task_execution_date": "use_task_logical_date",
}


def plain(value: Any) -> Any:
    """An argument as the worker reads it. Raises TypeError for what JSON cannot carry."""
    if isinstance(value, Enum):
        return plain(value.value)
    if value is None or isinstance(value, str | int | float):
        return xcom.encode(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=str)
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, bytes):
        return value.decode()
    if type(value).__name__ in ("Decimal", "UUID"):
        return str(value)
    if is_model(value):
        return plain(as_manifest(value))
    raise TypeError(f"a built-in operator cannot take {value!r}")


class BuiltinOperator(BaseOperator):
    #: The name that it has in the catalog, and its entry there.
    builtin_name: ClassVar[str]
    declaration: ClassVar[dict[str, Any]]
    #: Its arguments that are functions. With one of them set, the task needs Python.
    function_arguments: ClassVar[tuple[str, ...]] = ()
    #: Its arguments that only tune the Python libraries of Airflow's class.
    ignored_arguments: ClassVar[tuple[str, ...]] = ()

    def __init__(self, **arguments: Any) -> None:
        fields = self.declaration["fields"]
        for former, name in _FORMER_NAMES.items():
            if former in arguments and former not in fields and name in fields:
                arguments[name] = arguments.pop(former)
        arguments = {name: value for name, value in arguments.items() if name not in self.ignored_arguments}
        defaults = defaults_for(arguments)
        given = {
            name: arguments.pop(name) if name in arguments else defaults[name]
            for name in (*fields, *self.function_arguments)
            if name in arguments or name in defaults
        }
        super().__init__(**arguments)
        for name, field in fields.items():
            if field["required"] and name not in given:
                raise TypeError(f"task `{self.task_id}`: {self.task_type} needs the argument `{name}`")
        vars(self).update(given)

    @classmethod
    def argument_names(cls) -> set[str]:
        return super().argument_names() | {*cls.declaration["fields"], *cls.function_arguments, *cls.ignored_arguments}

    def __new__(cls, *args: Any, **arguments: Any) -> Any:
        chosen = cls._class_for(arguments)
        return super().__new__(cls) if chosen is cls else chosen(*args, **arguments)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if hasattr(cls, "builtin_name") and not cls.__module__.startswith("dagwind_sdk."):
            from ..providers import counterparts

            ours = builtin_class(cls.builtin_name)
            if ours in cls.__bases__ and (theirs := counterparts.needed_by(cls, ours, BaseSensorOperator)):
                cls.__bases__ = tuple(theirs if base is ours else base for base in cls.__bases__)
                # CPython goes on calling a `__new__` after the base that defined it has gone.
                cls.__new__ = lambda kind, *_, **__: object.__new__(kind)  # type: ignore[method-assign]

    @classmethod
    def partial(cls, **arguments: Any) -> OperatorPartial:
        return OperatorPartial(cls._class_for(arguments), arguments)

    @classmethod
    def _class_for(cls, arguments: Mapping[str, Any]) -> Any:
        """This class, unless it is given an argument that only the provider's takes."""
        if "builtin_name" not in vars(cls) or arguments.keys() <= _known_arguments(cls.builtin_name):
            return cls
        from ..providers import counterparts

        return counterparts.taking(cls.builtin_name, arguments) or cls

    def _advice(self) -> str:
        from ..providers import counterparts

        return counterparts.advice(self.builtin_name)

    @classmethod
    def own_arguments(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `values` that the worker needs to be told."""
        fields = cls.declaration["fields"]
        return {
            name: values[name]
            for name, field in fields.items()
            if name in values and (values[name] is not None or field["nullable"] and field["default"] is not None)
        }

    def prepare(self, context: Any) -> bool:
        """Works out the arguments that come from Python, and says whether there is anything to run."""
        return True

    def order(self) -> dict[str, Any]:
        """What the worker is asked to run."""
        values = {name: getattr(self, name) for name in self.declaration["fields"]}
        sensor = pacing(vars(self)) if isinstance(self, BaseSensorOperator) else None
        return {"operator": self.builtin_name, "arguments": plain(self.own_arguments(values)), "sensor": sensor}

    def can_hand_over(self) -> bool:
        """Whether nothing is left for Python to do once the worker has the order."""
        return not self._post_execute_hook and not self.multiple_outputs and not self.overrides(*_AFTER_PREPARING)

    @classmethod
    def overrides(cls, *methods: str) -> bool:
        return any(name in vars(base) for base in cls.authored_bases() for name in methods)

    @classmethod
    def authored_bases(cls) -> list[type]:
        return [base for base in cls.__mro__[:-1] if not base.__module__.startswith("dagwind_sdk.")]

    def execute(self, context: Any) -> Any:
        return self.run_in_worker(self.order()) if self.prepare(context) else None

    def run_in_worker(self, order: dict[str, Any]) -> Any:
        done = channel.call("run", order)
        get_current_context()["ti"].skipped.update(done["skip"])
        return xcom.decode(done["value"])


@functools.cache
def _known_arguments(name: str) -> set[str]:
    return builtin_class(name).argument_names() | _FORMER_NAMES.keys()


_AFTER_PREPARING = ("execute", "poke", "post_execute", "on_kill")


class BuiltinSensor(BuiltinOperator, BaseSensorOperator):
    def execute(self, context: Any) -> Any:
        return (BaseSensorOperator if self.overrides("poke") else BuiltinOperator).execute(self, context)

    def poke(self, context: Any) -> Any:
        return self.prepare(context) and channel.call("poke", self.order())


class _Bash(BuiltinOperator):
    function_arguments = ("output_processor",)
    output_processor: Any = None

    def can_hand_over(self) -> bool:
        return super().can_hand_over() and not self.output_processor

    def run_in_worker(self, order: dict[str, Any]) -> Any:
        output = super().run_in_worker(order)
        return self.output_processor(output) if self.output_processor else output


class _ExternalTask(BuiltinSensor):
    function_arguments = ("execution_date_fn",)
    execution_date_fn: Any = None

    def prepare(self, context: Any) -> bool:
        if function := self.execution_date_fn:
            own_date = [context["logical_date"]]
            found = function(*own_date, **determine_kwargs(function, own_date, context))
            self.execution_dates = [dates.aware(each) for each in (found if isinstance(found, list) else [found])]
        return True


class DagRunOrder(SimpleNamespace):
    """What Airflow 1.10 gave the `python_callable` of a TriggerDagRunOperator to fill in."""

    run_id: str | None = None
    payload: dict[str, Any] | None = None


class _TriggerDagRun(BuiltinOperator):
    function_arguments = ("python_callable",)
    python_callable: Any = None

    def prepare(self, context: Any) -> bool:
        if not self.python_callable:
            return True
        order = self.python_callable(context, DagRunOrder())
        if order:
            self.trigger_run_id, self.conf = order.run_id, order.payload
        return bool(order)


#: The operators that take functions beside the arguments in the catalog.
_WITH_FUNCTIONS: dict[str, type[BuiltinOperator]] = {
    "BashOperator": _Bash,
    "ExternalTaskSensor": _ExternalTask,
    "TriggerDagRunOperator": _TriggerDagRun,
}


@functools.cache
def builtin_class(name: str) -> type[BuiltinOperator]:
    declaration = settings.catalog[name]
    if name != declaration["name"]:
        waits_deferred = {"deferrable": True} if name.endswith("Async") else {}
        return type(name, (builtin_class(declaration["name"]),), {"builtin_name": name, **waits_deferred})
    from .kubernetes import PodOperator
    from .services import BASES

    bases = {**_WITH_FUNCTIONS, **BASES, "KubernetesPodOperator": PodOperator}
    base = bases.get(name, BuiltinSensor if declaration["kind"] == "sensor" else BuiltinOperator)
    namespace = {field: about["default"] for field, about in declaration["fields"].items()}
    namespace |= {"builtin_name": name, "declaration": declaration}
    namespace |= {"template_fields": tuple(declaration["templated"]), "template_ext": tuple(declaration["extensions"])}
    return type(name, (base,), namespace)


def __getattr__(name: str) -> type[BuiltinOperator]:
    if name not in settings.catalog:
        raise AttributeError(name)
    return builtin_class(name)

"""The inner parts of Airflow that provider packages import for its web UI, database, metrics, lineage and Kerberos.

DAG files are refused these names. Providers get them so that their modules load.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from ..exceptions import Unsupported
from ..operators.base import BaseOperatorLink

NEW_SESSION = None


def _refuse(name: str) -> NoReturn:
    raise Unsupported(f"this provider code calls `{name}`, which needs a part of Airflow that dagwind lacks")


class _Absent(type):
    """A class that can be named, but not used."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        _refuse(f"{cls.__name__}.{name}")

    def __call__(cls, *_: Any, **__: Any) -> Any:
        _refuse(cls.__name__)


class XCom(metaclass=_Absent): ...


class DatasetDetails(metaclass=_Absent): ...


class expand_alias_to_datasets(metaclass=_Absent): ...


class Kerberos(metaclass=_Absent): ...


def redact(value: Any, name: str | None = None) -> str:
    """Providers ask for this to log a value that may be secret."""
    return "***"


def provide_session(function: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(function)(lambda *_, **__: _refuse(function.__qualname__))


def _discard(*_: Any, **__: Any) -> None:
    """Nothing reads what is reported here, as in an Airflow with no StatsD, lineage reader or cluster policy."""


pod_mutation_hook = store_databricks_job_run_link = _discard
WorkflowJobRunLink = WorkflowJobRepairAllFailedLink = WorkflowJobRepairSingleTaskLink = BaseOperatorLink


class Stats:
    incr = decr = gauge = timing = staticmethod(_discard)


class HookLineage(NamedTuple):
    inputs: tuple[Any, ...] = ()
    outputs: tuple[Any, ...] = ()


class NoOpCollector:
    """It has the members of every release, or `common.compat` would try to add them."""

    add_input_dataset = add_output_dataset = create_dataset = staticmethod(_discard)
    add_input_asset = add_output_asset = create_asset = add_extra = staticmethod(_discard)
    collected_datasets = collected_assets = HookLineage()
    has_collected, _extra = False, None

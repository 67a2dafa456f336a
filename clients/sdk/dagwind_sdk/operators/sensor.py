"""Sensors that poke in Python. The worker sets the pace and keeps the deadline, as for its own."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from .. import channel, dates, failures
from ..exceptions import AirflowException, AirflowRescheduleException, AirflowSkipException, AirflowTaskTimeout
from .base import BaseOperator
from .python import CallsFunction, SkipMixin

_DURATIONS = ("poke_interval", "timeout", "max_wait")
_SWITCHES = ("soft_fail", "silent_fail", "never_fail", "exponential_backoff", "deferrable")


def pacing(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Picks out what `model::task::SensorSpec` reads."""
    given = {name: value for name, value in arguments.items() if value is not None}
    stored: dict[str, Any] = {name: dates.duration(given[name]).total_seconds() for name in _DURATIONS if name in given}
    return (
        stored | {name: bool(given[name]) for name in _SWITCHES if name in given} | {"mode": given.get("mode", "poke")}
    )


class PokeReturnValue:
    def __init__(self, is_done: bool, xcom_value: Any = None) -> None:
        self.is_done, self.xcom_value = is_done, xcom_value

    def __bool__(self) -> bool:
        return bool(self.is_done)


class BaseSensorOperator(BaseOperator, SkipMixin):
    valid_modes = ("poke", "reschedule")

    def __init__(
        self,
        *,
        poke_interval: timedelta | float = 60,
        timeout: timedelta | float = 7 * 86_400,
        mode: str = "poke",
        soft_fail: bool = False,
        silent_fail: bool = False,
        never_fail: bool = False,
        exponential_backoff: bool = False,
        max_wait: timedelta | float | None = None,
        deferrable: bool | None = None,
        **arguments: Any,
    ) -> None:
        super().__init__(**arguments)
        if mode not in self.valid_modes:
            raise AirflowException(f"task `{self.task_id}`: `mode` is `poke` or `reschedule`, not {mode!r}")
        if soft_fail and never_fail:
            raise ValueError(f"task `{self.task_id}`: give only one of `soft_fail` and `never_fail`")
        self.poke_interval = dates.duration(poke_interval).total_seconds()
        self.timeout = dates.duration(timeout).total_seconds()
        self.mode, self.exponential_backoff, self.max_wait = mode, exponential_backoff, max_wait
        self.soft_fail, self.silent_fail, self.never_fail = soft_fail, silent_fail, never_fail
        # Provider classes keep a `deferrable` of their own, which they may have set already.
        self.deferrable = getattr(self, "deferrable", False) if deferrable is None else deferrable

    @property
    def reschedule(self) -> bool:
        return self.mode == "reschedule"

    def poke(self, context: Any) -> Any:
        raise AirflowException(f"{self.task_type} has no `poke` method")

    def execute(self, context: Any) -> Any:
        found: Any = None
        wants_poke = channel.exchange("sense", pacing(vars(self)))
        while wants_poke:
            try:
                found = self.poke(context)
            except (AirflowSkipException, AirflowRescheduleException):
                raise
            except (Exception, AirflowTaskTimeout) as error:
                wants_poke = _report_failed_poke(error)
            else:
                wants_poke = channel.exchange("poked", {"Ok": bool(found)})
        return found.xcom_value if isinstance(found, PokeReturnValue) else None

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any], context: Any) -> Any:
        try:
            return super().resume_execution(next_method, next_kwargs, context)
        except AirflowException as error:
            if self.soft_fail:
                raise AirflowSkipException(str(error)) from error
            raise


def _report_failed_poke(error: BaseException) -> Any:
    """The worker has it poke again, skip or fail. In the last case the error goes on with its own traceback."""
    try:
        return channel.exchange("poked", {"Err": failures.describe(error)})
    except AirflowSkipException:
        raise
    except BaseException as verdict:
        if type(verdict).__name__ != type(error).__name__:
            raise
    raise error


def poke_mode_only(cls: Any) -> Any:
    cls.valid_modes = ("poke",)
    return cls


class PythonSensor(CallsFunction, BaseSensorOperator):
    def poke(self, context: Any) -> Any:
        return self.call_with(context)

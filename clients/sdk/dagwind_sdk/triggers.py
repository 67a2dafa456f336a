"""What a deferred task waits for."""

from __future__ import annotations

from collections.abc import AsyncIterator
from datetime import datetime, timedelta
from types import SimpleNamespace
from typing import Any

from . import dates
from .log import LoggingMixin


class TriggerEvent:
    def __init__(self, payload: Any) -> None:
        self.payload = payload

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TriggerEvent) and other.payload == self.payload

    def __repr__(self) -> str:
        return f"TriggerEvent<{self.payload!r}>"


class StartTriggerArgs(SimpleNamespace):
    """How Airflow's triggerer could start a task without a worker. Here its `execute` runs, and defers."""


class BaseTrigger(LoggingMixin):
    """Runs in the task's own process, which is kept without a slot, so it is never serialized."""

    task_instance: Any = None

    def __init__(self, **_: Any) -> None:
        pass

    def run(self) -> AsyncIterator[TriggerEvent]:
        raise NotImplementedError

    async def cleanup(self) -> None:
        pass


class DateTimeTrigger(BaseTrigger):
    """Keeps no process: the server starts the task again at that moment."""

    def __init__(self, moment: datetime, *, end_from_trigger: bool = False) -> None:
        self.moment, self.end_from_trigger = dates.aware(moment), end_from_trigger


class TimeDeltaTrigger(DateTimeTrigger):
    def __init__(self, delta: timedelta, *, end_from_trigger: bool = False) -> None:
        super().__init__(dates.utcnow() + delta, end_from_trigger=end_from_trigger)

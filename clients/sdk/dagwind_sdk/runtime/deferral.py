"""What `self.defer` leads to. A wait for a time keeps no process; any other trigger runs in this one."""

from __future__ import annotations

from typing import Any

from .. import channel, dates, xcom
from ..context import Context
from ..exceptions import TaskDeferred
from ..operators.base import BaseOperator
from ..triggers import DateTimeTrigger
from .attempt import Ended, suspended

_TIMED_OUT = "The trigger did not fire in time"


def resume(task: BaseOperator, entries: Context, deferred: dict[str, Any]) -> Any:
    if deferred["method"] is None:
        return None
    return task.resume_execution(deferred["method"], xcom.decode(deferred["kwargs"]), entries)


def wait(task: BaseOperator, entries: Context, wish: TaskDeferred) -> Any:
    while not isinstance(wish.trigger, DateTimeTrigger):
        method, kwargs = _await_trigger(entries, wish)
        try:
            return task.resume_execution(method, kwargs, entries)
        except TaskDeferred as again:
            wish = again
    until = wish.trigger.moment
    next_method = None if wish.trigger.end_from_trigger else wish.method_name
    kwargs = wish.kwargs | {"event": until}
    if wish.timeout is not None and (deadline := dates.utcnow() + wish.timeout) < until:
        until, next_method, kwargs = deadline, "__fail__", {"error": _TIMED_OUT}
    deferred = {"try_number": entries["ti"].try_number, "method": next_method, "kwargs": xcom.encode(kwargs)}
    raise Ended(suspended(until, "deferred", until.isoformat(), {"deferred": deferred}))


def _await_trigger(entries: Context, wish: TaskDeferred) -> tuple[str, dict[str, Any]]:
    """The method to go on in, and its arguments."""
    import asyncio

    trigger = wish.trigger
    trigger.task_instance = entries["ti"]
    channel.call("defer", f"the trigger {type(trigger).__name__}")

    async def first_event() -> Any:
        try:
            return await anext(aiter(trigger.run()), None)
        finally:
            await trigger.cleanup()

    seconds = None if wish.timeout is None else wish.timeout.total_seconds()
    try:
        event = asyncio.run(asyncio.wait_for(first_event(), seconds))
    except asyncio.TimeoutError:
        return "__fail__", {"error": _TIMED_OUT}
    if event is None:
        return "__fail__", {"error": "The trigger ended without an event"}
    return wish.method_name, wish.kwargs | {"event": event.payload}

"""An exception as the worker stores it, and back again for callbacks."""

from __future__ import annotations

import builtins
import importlib
from typing import Any

from . import exceptions, xcom

_FATAL = (exceptions.AirflowFailException, exceptions.AirflowSensorTimeout, exceptions.AirflowTaskTerminated)
_LONGEST_MESSAGE = 20_000


def describe(error: BaseException) -> dict[str, Any]:
    kind = type(error)
    known = kind.__module__ in ("builtins", exceptions.__name__)
    try:
        message = str(error)
    except Exception:
        message = kind.__name__
    try:
        plain = error.args == (message,) or len(message) > _LONGEST_MESSAGE
        arguments = None if plain else xcom.encode(list(error.args))
    except (TypeError, ValueError):
        arguments = None
    return {
        "message": message[:_LONGEST_MESSAGE],
        "class": kind.__name__ if known else f"{kind.__module__}.{kind.__qualname__}",
        "arguments": arguments,
        "fatal": isinstance(error, _FATAL),
    }


def _find_class(path: str) -> type[BaseException]:
    module, _, name = path.rpartition(".")
    try:
        homes = [importlib.import_module(module)] if module else [exceptions, builtins]
    except ImportError:
        homes = []
    for home in homes:
        found = getattr(home, name, None)
        if isinstance(found, type) and issubclass(found, BaseException):
            return found
    # A class that was made inside a function is gone, but its name still tells a callback what happened.
    return type(name or "AirflowException", (exceptions.AirflowException,), {"__module__": module or "builtins"})


def rebuild(failure: dict[str, Any]) -> BaseException:
    kind = _find_class(failure["class"])
    given = failure.get("arguments")
    arguments = (failure["message"],) if given is None else tuple(xcom.decode(given))
    try:
        error = kind(*arguments)
        if str(error) == failure["message"] or given is None and error.args == arguments:
            return error
    except Exception:
        pass
    # Its constructor takes other arguments than it keeps, so go round it.
    namespace = {"__module__": kind.__module__, "__str__": lambda _: failure["message"]}
    stand_in: type[BaseException] = type(kind.__name__, (kind,), namespace)
    error = stand_in.__new__(stand_in)
    error.args = arguments
    return error

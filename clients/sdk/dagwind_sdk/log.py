"""The task's log, which is whatever the process writes to its standard output and error."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING, Any

from . import channel

if TYPE_CHECKING:
    import logging


def _line(at: float, level: str, message: str) -> str:
    return f"[{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(at))}.{int(at % 1 * 1000):03}+0000] {level} - {message}"


def say(message: str, level: str = "INFO") -> None:
    """Writes a line of our own, without the cost of importing `logging`."""
    print(_line(time.time(), level, message), file=sys.__stderr__)


def configure() -> None:
    """Sends records from INFO up to the log. It is called once `logging` has been imported, by anyone."""
    import logging

    class Formatter(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return _line(record.created, record.levelname, super().format(record))

    handler = logging.StreamHandler(sys.__stderr__)
    handler.setFormatter(Formatter())
    logging.basicConfig(level=logging.INFO, handlers=[handler])


class LoggingMixin:
    def __init__(self, context: Any = None) -> None:
        super().__init__()

    @classmethod
    def logger(cls) -> logging.Logger:
        import logging

        return logging.getLogger(f"airflow.task.{cls.__name__}")

    @property
    def log(self) -> logging.Logger:
        return self.logger()


def mask_secret(secret: Any, name: str | None = None) -> None:
    """Hides a value from the rest of the log. Of a dict's values, only those with sensitive names are hidden."""
    if isinstance(secret, str):
        channel.call("mask", {"name": name, "value": secret})
    elif isinstance(secret, dict):
        for key, value in secret.items():
            mask_secret(value, str(key))
    elif isinstance(secret, list | tuple | set):
        for value in secret:
            mask_secret(value, name)

"""The small tools from `airflow.utils` that DAG files and provider packages use."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from . import channel
from .exceptions import AirflowTaskTimeout
from .sentinel import NOTSET


def import_string(dotted_path: str) -> Any:
    module, _, name = dotted_path.rpartition(".")
    try:
        return getattr(importlib.import_module(module), name)
    except (AttributeError, ValueError):
        raise ImportError(f"`{dotted_path}` names nothing") from None


def as_flattened_list(iterable: Iterable[Iterable[Any]]) -> list[Any]:
    return [item for inner in iterable for item in inner]


def chunks(items: Sequence[Any], chunk_size: int) -> Iterator[Sequence[Any]]:
    return (items[start : start + chunk_size] for start in range(0, len(items), chunk_size))


def exactly_one(*args: Any) -> bool:
    return sum(map(bool, args)) == 1


def at_most_one(*args: Any) -> bool:
    return sum(bool(each) and each is not NOTSET for each in args) <= 1


def merge_dicts(dict1: dict[Any, Any], dict2: dict[Any, Any]) -> dict[Any, Any]:
    merged = dict(dict1)
    for key, value in dict2.items():
        is_nested = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge_dicts(merged[key], value) if is_nested else value
    return merged


def prune_dict(val: Any, mode: str = "strict") -> Any:
    """Leaves out `None`, or in `truthy` mode all that is false, and the containers that this empties."""

    def is_kept(before: Any, after: Any) -> bool:
        return bool(after) if mode == "truthy" else after is not None and (after is before or not before or bool(after))

    if isinstance(val, dict):
        return {key: pruned for key, item in val.items() if is_kept(item, pruned := prune_dict(item, mode))}
    if isinstance(val, list):
        return [pruned for item in val if is_kept(item, pruned := prune_dict(item, mode))]
    return val


@contextlib.contextmanager
def timeout(seconds: float = 1, error_message: str = "Timeout") -> Iterator[None]:
    import signal

    def ring(*_: Any) -> None:
        raise AirflowTaskTimeout(error_message)

    earlier = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)


def send_email(to: Any, subject: str, html_content: str, **options: Any) -> None:
    from .operators.builtin import plain

    given = {name: value for name, value in options.items() if value}
    arguments = plain({"to": to, "subject": subject, "html_content": html_content, **given})
    channel.call("run", {"operator": "EmailOperator", "arguments": arguments, "sensor": None})

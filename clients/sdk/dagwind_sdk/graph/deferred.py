"""Arguments whose value is known only in a run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any


class Deferred:
    """Replaced by its value when the task's templated fields are rendered. That value is not rendered again."""

    def resolve(self, context: Mapping[str, Any]) -> Any:
        raise NotImplementedError


class LiteralValue(Deferred):
    """Keeps a value from being read as a template."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def resolve(self, context: Mapping[str, Any]) -> Any:
        return self.value


def leaves(value: Any) -> Iterator[Any]:
    """Everything in a templated field that is not a container."""
    if isinstance(value, dict):
        inside = value.values()
    elif isinstance(value, list | tuple | set):
        inside = value  # type: ignore[assignment]
    elif isinstance(value, str | Deferred | type) or not hasattr(value, "template_fields"):
        yield value
        return
    else:
        inside = [getattr(value, field, None) for field in value.template_fields]  # type: ignore[assignment]
    for item in inside:
        yield from leaves(item)

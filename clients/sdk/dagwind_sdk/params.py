"""The parameters of a DAG or task. The server checks values against their schemas."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from .exceptions import ParamValidationError
from .graph.deferred import Deferred
from .sentinel import NOTSET


class Param:
    def __init__(self, default: Any = NOTSET, description: str | None = None, **keywords: Any) -> None:
        self.value, self.description = default, description
        self.schema: dict[str, Any] = keywords.get("schema", keywords)

    @property
    def has_value(self) -> bool:
        return self.value is not NOTSET and self.value is not None

    def resolve(self, value: Any = NOTSET, suppress_exception: bool = False) -> Any:
        if value is not NOTSET:
            self.value = value
        if self.value is NOTSET and not suppress_exception:
            raise ParamValidationError("this param has no default, and was given no value")
        return None if self.value is NOTSET else self.value


class ParamsDict(MutableMapping[str, Any]):
    """Holds a `Param` for each name, and reads as their values."""

    def __init__(self, given: Mapping[str, Any] | None = None) -> None:
        self.declared: dict[str, Param] = {}
        self.update(given.declared if isinstance(given, ParamsDict) else given or {})

    def __getitem__(self, name: str) -> Any:
        return self.declared[name].resolve(suppress_exception=True)

    def __setitem__(self, name: str, value: Any) -> None:
        if not isinstance(value, Param):
            known = self.declared.get(name, Param())
            value = Param(value, known.description, schema=known.schema)
        self.declared[name] = value

    def __delitem__(self, name: str) -> None:
        del self.declared[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.declared)

    def __len__(self) -> int:
        return len(self.declared)

    def __repr__(self) -> str:
        return repr(self.dump())

    def get_param(self, name: str) -> Param:
        return self.declared[name]

    def dump(self) -> dict[str, Any]:
        return dict(self)


class DagParam(Deferred):
    """An argument of a `@dag` function: the param of that name, once there is a run."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __str__(self) -> str:
        return f"{{{{ params[{self.name!r}] }}}}"

    def resolve(self, context: Mapping[str, Any]) -> Any:
        return context["params"][self.name]

"""The default of an argument for which `None` is a value."""

from __future__ import annotations

from typing import Any


class ArgNotSet:
    def __repr__(self) -> str:
        return "NOTSET"

    def __reduce__(self) -> str:
        return "NOTSET"


NOTSET: Any = ArgNotSet()

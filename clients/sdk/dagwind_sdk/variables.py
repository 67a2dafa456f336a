"""Variables."""

from __future__ import annotations

import json
from typing import Any

from . import channel
from .sentinel import NOTSET


class Variable:
    @classmethod
    def get(cls, key: str, default_var: Any = NOTSET, deserialize_json: bool = False, *, default: Any = NOTSET) -> Any:
        """`default` is Airflow 3's name for `default_var`."""
        text = channel.query("variable", key=str(key))
        if text is not None:
            return json.loads(text) if deserialize_json else text
        fallback = default if default_var is NOTSET else default_var
        if fallback is NOTSET:
            raise KeyError(f"Variable {key} does not exist")
        return fallback

    @classmethod
    def set(cls, key: str, value: Any, description: str | None = None, serialize_json: bool = False) -> None:
        text = json.dumps(value, indent=2) if serialize_json else str(value)
        channel.query("set_variable", key=key, value=text, description=description)

    @classmethod
    def setdefault(cls, key: str, default: Any, description: str | None = None, deserialize_json: bool = False) -> Any:
        found = cls.get(key, None, deserialize_json)
        if found is not None:
            return found
        if default is None:
            raise ValueError(f"the Variable {key} does not exist, and its default is None")
        cls.set(key, default, description, serialize_json=deserialize_json)
        return default

    @classmethod
    def update(cls, key: str, value: Any, serialize_json: bool = False) -> None:
        cls.get(key)
        cls.set(key, value, serialize_json=serialize_json)

    @classmethod
    def delete(cls, key: str) -> None:
        channel.query("delete_variable", key=key)

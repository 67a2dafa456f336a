"""The objects of `kubernetes.client`, known by their shape so that the package is never imported here."""

from __future__ import annotations

from typing import Any


def is_model(value: Any) -> bool:
    return isinstance(getattr(value, "attribute_map", None), dict) and hasattr(value, "openapi_types")


def as_manifest(value: Any) -> Any:
    """The value with each model in it turned into the mapping that a manifest has."""
    if is_model(value):
        fields = ((key, getattr(value, attribute)) for attribute, key in value.attribute_map.items())
        return {key: as_manifest(field) for key, field in fields if field is not None}
    if isinstance(value, dict):
        return {key: as_manifest(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_manifest(item) for item in value]
    return value

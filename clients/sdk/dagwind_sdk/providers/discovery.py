"""What the installed provider packages declare about themselves."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from importlib.metadata import entry_points
from typing import Any, NamedTuple

from ..exceptions import AirflowException
from ..helpers import import_string


class ProviderInfo(NamedTuple):
    version: str
    data: dict[str, Any]


class HookInfo(NamedTuple):
    hook_class_name: str
    package_name: str
    connection_type: str


class NoHook(AirflowException):
    """No installed provider package knows a type of connection."""


@functools.cache
def _installed() -> dict[str, ProviderInfo]:
    entries = entry_points(group="apache_airflow_provider")
    found = (ProviderInfo(entry.dist.version if entry.dist else "", entry.load()()) for entry in entries)
    return {provider.data["package-name"]: provider for provider in found}


def _declared(part: str) -> Iterator[tuple[str, Any]]:
    return ((package, each) for package, provider in _installed().items() for each in provider.data.get(part, ()))


class ProvidersManager:
    @property
    def providers(self) -> dict[str, ProviderInfo]:
        return _installed()

    @property
    def hooks(self) -> dict[str, HookInfo]:
        """By type of connection."""
        return {
            each["connection-type"]: HookInfo(each["hook-class-name"], package, each["connection-type"])
            for package, each in _declared("connection-types")
        }


def hook_class(conn_type: str | None) -> Any:
    if not (hook := ProvidersManager().hooks.get(conn_type or "")):
        advice = "add its `apache-airflow-providers-…` package to requirements.txt"
        raise NoHook(f"no installed provider package has a hook for connections of type `{conn_type}`; {advice}")
    return import_string(hook.hook_class_name)


def task_decorator(form: str) -> Any:
    """What a provider offers as `@task.FORM`, if any does."""
    return next(
        (import_string(each["class-name"]) for _, each in _declared("task-decorators") if each["name"] == form), None
    )


def default_setting(section: str, key: str) -> str | None:
    sections = (provider.data.get("config", {}).get(section, {}) for provider in _installed().values())
    return next((each["options"][key].get("default") for each in sections if key in each.get("options", ())), None)

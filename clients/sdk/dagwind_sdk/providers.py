"""What the installed provider packages declare about themselves."""

from __future__ import annotations

import pkgutil
from importlib.metadata import entry_points
from typing import Any

from .exceptions import AirflowException


def hook_class(conn_type: str | None) -> Any:
    for provider in entry_points(group="apache_airflow_provider"):
        for declared in provider.load()().get("connection-types", ()):
            if declared["connection-type"] == conn_type:
                return pkgutil.resolve_name(declared["hook-class-name"])
    raise AirflowException(f"no installed provider package has a hook for connections of type `{conn_type}`")

"""What the worker told this process: once at its start, and again when it was given a bundle."""

from __future__ import annotations

from typing import Any

#: The Airflow release whose behaviour we follow, for files and providers that ask.
AIRFLOW_VERSION = "2.11.2"

#: The built-in operators, by name and by former name.
catalog: dict[str, dict[str, Any]] = {}
#: The zone of dates that name none.
timezone = "UTC"
#: Section, then key.
config: dict[str, dict[str, str]] = {}
#: The most tasks in a DAG. It is known while a file is parsed.
max_tasks: int | None = None

#: The bundle's folder, and the DAG file in it that is being run.
root = ""
file = ""
#: Whose defaults apply: the release that the bundle states, else 3 once its code imports `airflow.sdk`.
stated_major: int | None = None
imports_airflow_3 = False
#: Whether the file read environment variables, so that its values here may not be those that were stored.
read_environment = False


def has_airflow_3_defaults() -> bool:
    return imports_airflow_3 if stated_major is None else stated_major >= 3

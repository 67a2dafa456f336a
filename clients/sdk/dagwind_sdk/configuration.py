"""`airflow.configuration` and `airflow.settings`, answered from dagwind's settings."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from typing import Any

from . import settings
from .exceptions import AirflowConfigException
from .sentinel import NOTSET

#: What provider classes read for the defaults of their arguments.
_DEFAULTS = {
    "core": {"executor": "LocalExecutor", "unit_test_mode": "False", "enable_xcom_pickling": "False", "security": ""},
    "hive": {"default_hive_mapred_queue": ""},
    "logging": {"logging_level": "INFO", "remote_logging": "False"},
    "operators": {"default_deferrable": "False", "default_owner": "airflow", "default_queue": "default"},
    "sensors": {"default_timeout": "604800"},
}


def _boolean(text: str) -> bool:
    word = text.strip().lower()
    if word not in ("true", "t", "1", "false", "f", "0"):
        raise ValueError("it is neither true nor false")
    return word in ("true", "t", "1")


class Configuration:
    """`AIRFLOW__SECTION__KEY` in the environment comes first, as in Airflow."""

    def __init__(self) -> None:
        self._set: dict[str, dict[str, str]] = {}

    def as_dict(self, *_: Any, **__: Any) -> dict[str, dict[str, str]]:
        folders = {"dags_folder": _dags_folder(), "plugins_folder": _plugins_folder()}
        merged: dict[str, dict[str, str]] = {"core": {"default_timezone": settings.timezone.replace("UTC", "utc")}}
        for layer in (_DEFAULTS, settings.config, {"core": folders}, self._set):
            for section, values in layer.items():
                merged.setdefault(section, {}).update(values)
        for name in os.environ:
            if name.startswith("AIRFLOW__") and name.count("__") >= 2:
                section, key = name.lower().split("__", 2)[1:]
                merged.setdefault(section, {})[key] = os.environ[name]
        return merged

    def _read(self, section: str, key: str, fallback: Any, convert: Callable[[str], Any]) -> Any:
        # Asked for by name, so that a parse notes the read even where the variable is not set.
        text = os.environ.get(f"AIRFLOW__{section}__{key}".upper())
        if text is None:
            text = (self.getsection(section) or {}).get(key.lower())
        if text is None and fallback is NOTSET:
            from .providers.discovery import default_setting

            text = default_setting(section.lower(), key.lower())
        if text is None:
            if fallback is NOTSET:
                raise AirflowConfigException(f"dagwind has no setting [{section}] {key}; pass `fallback`")
            return fallback
        try:
            return convert(text)
        except ValueError as error:
            raise AirflowConfigException(f"the setting [{section}] {key} is {text!r}: {error}") from None

    def get(self, section: str, key: str, fallback: Any = NOTSET, **_: Any) -> Any:
        return self._read(section, key, fallback, str)

    get_mandatory_value = get

    def getboolean(self, section: str, key: str, fallback: Any = NOTSET, **_: Any) -> Any:
        return self._read(section, key, fallback, _boolean)

    def getint(self, section: str, key: str, fallback: Any = NOTSET, **_: Any) -> Any:
        return self._read(section, key, fallback, int)

    def getfloat(self, section: str, key: str, fallback: Any = NOTSET, **_: Any) -> Any:
        return self._read(section, key, fallback, float)

    def getjson(self, section: str, key: str, fallback: Any = None, **_: Any) -> Any:
        return self._read(section, key, fallback, json.loads)

    def getimport(self, section: str, key: str, fallback: Any = NOTSET, **_: Any) -> Any:
        from .helpers import import_string

        return self._read(section, key, fallback, lambda path: import_string(path) if path else None)

    def getlist(self, section: str, key: str, delimiter: str = ",", fallback: Any = NOTSET, **_: Any) -> Any:
        return self._read(section, key, fallback, lambda text: [item.strip() for item in text.split(delimiter)])

    def getsection(self, section: str) -> dict[str, str] | None:
        return self.as_dict().get(section.lower())

    def has_section(self, section: str) -> bool:
        return self.getsection(section) is not None

    def has_option(self, section: str, option: str) -> bool:
        return self.get(section, option, fallback=None) is not None

    def __getitem__(self, section: str) -> dict[str, str]:
        return self.as_dict()[section]

    def set(self, section: str, option: str, value: str) -> None:
        """Changes a setting for this process alone."""
        self._set.setdefault(section.lower(), {})[option.lower()] = value

    def read(self, filenames: Any, encoding: str | None = None) -> list[str]:
        import configparser

        parser = configparser.ConfigParser(interpolation=None)
        found = parser.read(filenames, encoding or "utf-8-sig")
        for section in parser.sections():
            for option, value in parser[section].items():
                self.set(section, option, value)
        return found


conf = Configuration()


def get_airflow_home() -> str:
    """Loading a DAG file sets it. Testing a connection loads none."""
    return os.environ.get("AIRFLOW_HOME") or os.path.expanduser("~/airflow")


def _dags_folder() -> str:
    inner = os.path.join(settings.root, "dags")
    return inner if os.path.isdir(inner) else settings.root


def _plugins_folder() -> str:
    inner = os.path.join(settings.root, "plugins")
    return inner if os.path.isdir(inner) else os.path.join(get_airflow_home(), "plugins")


def __getattr__(name: str) -> Any:
    """Airflow's constants, which here depend on the bundle."""
    from . import dates

    constants: dict[str, Callable[[], Any]] = {
        "AIRFLOW_HOME": get_airflow_home,
        "DAGS_FOLDER": _dags_folder,
        "PLUGINS_FOLDER": _plugins_folder,
        "TIMEZONE": lambda: dates.parse_timezone(settings.timezone),
    }
    if name not in constants:
        raise AttributeError(name)
    return constants[name]()

"""Airflow plugins: the macros, operators, sensors and hooks that a `plugins` folder adds to `airflow`."""

from __future__ import annotations

import functools
import importlib
import os
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from .aliases import UNSUPPORTED
from .configuration import conf
from .exceptions import Unsupported

_NO_UI = UNSUPPORTED["www"]
_UNSUPPORTED = {
    **dict.fromkeys(
        ("admin_views", "appbuilder_menu_items", "appbuilder_views", "flask_blueprints", "menu_links"), _NO_UI
    ),
    **dict.fromkeys(("external_views", "fastapi_apps", "fastapi_root_middlewares", "react_apps"), _NO_UI),
    "executors": "tasks run on dagwind's workers; choose one with `queue`",
    "listeners": "follow GET /api/v1/events, or add a webhook",
}


class AirflowPlugin:
    name: ClassVar[str | None] = None

    def __init_subclass__(cls) -> None:
        for part, advice in _UNSUPPORTED.items():
            if getattr(cls, part, None):
                raise Unsupported(f"the plugin {cls.__name__} has `{part}`: {advice}")


@functools.cache
def _plugins() -> list[type[AirflowPlugin]]:
    folder = Path(conf.get("core", "plugins_folder"))
    for file in sorted(folder.rglob("*.py")):
        if b"AirflowPlugin" not in file.read_bytes():
            continue
        module = str(file.relative_to(folder).with_suffix("")).replace(os.sep, ".").removesuffix(".__init__")
        try:
            importlib.import_module(module)
        except Unsupported:
            # Deploying reports it against its own file; it must not take the other plugins with it.
            continue
    return AirflowPlugin.__subclasses__()


def contribution(kind: str, name: str) -> Any:
    """A plugin's `kind` of things as a module, if `name` is the plugin's; else the one thing of that name."""
    if not name.startswith("__"):
        for plugin in _plugins():
            things = {thing.__name__: thing for thing in getattr(plugin, kind, ())}
            if things and name == plugin.name:
                module = ModuleType(f"airflow.{kind}.{name}")
                vars(module).update(things)
                return module
            if name in things:
                return things[name]
    raise AttributeError(f"airflow.{kind} has no `{name}`")

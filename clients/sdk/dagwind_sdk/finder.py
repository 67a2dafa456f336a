"""Answers `import airflow` from the table of aliases. Only a process that calls `install` is affected."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from .aliases import ALIASES, UNSUPPORTED

_PROVIDERS = "airflow.providers"
#: Where the plugins of Airflow 1.10 put their classes.
_OPEN_TO_PLUGINS = ("airflow.operators", "airflow.sensors", "airflow.hooks")


def _paths(written: str) -> list[str]:
    short = [path.lstrip("~") for path in written.split()]
    standard = [f"providers.standard.{path[1:]}" for path in written.split() if path.startswith("~")]
    return ["airflow" if path == "." else f"airflow.{path}" for path in short + standard]


@functools.cache
def modules() -> dict[str, dict[str, tuple[str, str]]]:
    """For each module path: the names in it, and the module and name that each stands for."""
    table: dict[str, dict[str, tuple[str, str]]] = {}
    for source, names, written in ALIASES:
        offered = {name.partition("=")[0]: (source, name.rpartition("=")[2]) for name in names.split()}
        for path in _paths(written):
            table.setdefault(path, {}).update(offered)
            while path := path.rpartition(".")[0]:
                table.setdefault(path, {})
    return table


def _refuse_if_unsupported(path: str) -> None:
    if advice := UNSUPPORTED.get(path.removeprefix("airflow.")):
        raise ImportError(f"`{path}` is not supported: {advice}", name=path)


class AliasModule(ModuleType):
    """Looks a name up when it is first asked for, so that nothing is loaded before it is used."""

    def __getattr__(self, name: str) -> Any:
        path = self.__name__
        if name.startswith("__") and name not in ("__all__", "__version__"):
            raise AttributeError(name)
        if path.startswith(_PROVIDERS):
            return self._from_provider_path(name, asker=sys._getframe(1).f_globals.get("__name__", ""))
        for look in (self._aliased, self._submodule, self._from_plugin):
            try:
                found = look(name)
            except AttributeError:
                continue
            setattr(self, name, found)
            return found
        _refuse_if_unsupported(f"{path}.{name}")
        raise AttributeError(f"dagwind's `{path}` has no `{name}`")

    def _aliased(self, name: str) -> Any:
        offered = modules()[self.__name__]
        if name == "__all__" and "*" not in offered:
            return [each for each in offered if not each.startswith("_") and hasattr(self, each)]
        if name not in offered and "*" not in offered:
            raise AttributeError(name)
        source, real_name = offered.get(name) or (offered["*"][0], name)
        return getattr(importlib.import_module(source, __package__), real_name)

    def _submodule(self, name: str) -> ModuleType:
        """Files reach `airflow.utils.dates` after a bare `import airflow`."""
        if f"{self.__name__}.{name}" not in modules():
            raise AttributeError(name)
        return importlib.import_module(f"{self.__name__}.{name}")

    def _from_plugin(self, name: str) -> Any:
        if self.__name__ not in _OPEN_TO_PLUGINS:
            raise AttributeError(name)
        from .plugins import contribution

        return contribution(self.__name__.removeprefix("airflow."), name)

    def _installed(self, name: str) -> Any:
        """The name in the provider package's own module of this path."""
        if "_real" not in vars(self):
            parent = sys.modules[self.__name__.rpartition(".")[0]]
            spec = PathFinder.find_spec(self.__name__, parent.__path__)
            if not (spec and spec.origin and spec.loader):
                raise AttributeError(name)
            from importlib.util import module_from_spec

            self._real = module_from_spec(spec)
            try:
                spec.loader.exec_module(self._real)
            except BaseException:
                del self._real
                raise
        return getattr(self._real, name)

    def _from_provider_path(self, name: str, asker: str) -> Any:
        """Our class wins, except among a provider's own modules, which build on its own classes."""
        is_theirs = asker.startswith(_PROVIDERS) and not self.__name__.startswith(f"{_PROVIDERS}.standard")
        looks = (self._installed, self._aliased) if is_theirs else (self._aliased, self._installed)
        for look in (self._submodule, *looks):
            try:
                return look(name)
            except AttributeError:
                continue
        raise AttributeError(f"`{self.__name__}` has no `{name}`; is its provider package installed?")


class AirflowFinder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "airflow" and not name.startswith("airflow."):
            return None
        if name in modules():
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        _refuse_if_unsupported(name)
        parent, _, last = name.rpartition(".")
        if parent in _OPEN_TO_PLUGINS and isinstance(getattr(sys.modules[parent], last, None), ModuleType):
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        if name.startswith(_PROVIDERS) and not PathFinder.find_spec(name, path):
            advice = "add its `apache-airflow-providers-…` package to requirements.txt"
            raise ModuleNotFoundError(f"No module named {name!r}; {advice}", name=name)
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        if spec.name not in modules():
            parent, _, last = spec.name.rpartition(".")
            module: ModuleType = getattr(sys.modules[parent], last)
            return module
        if spec.name.startswith(_PROVIDERS):
            folders = (os.path.join(entry, *spec.name.split(".")) for entry in sys.path)
            spec.submodule_search_locations = [folder for folder in folders if os.path.isdir(folder)]
        return AliasModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """An alias module has no code of its own."""


def install() -> None:
    modules()
    sys.meta_path.insert(0, AirflowFinder())

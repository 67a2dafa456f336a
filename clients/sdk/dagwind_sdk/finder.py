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

from .aliases import ALIASES, ONLY_FOR_PROVIDERS, UNSUPPORTED
from .former_paths import FORMER_PATHS

_PROVIDERS = "airflow.providers"
STANDARD = f"{_PROVIDERS}.standard"
#: The folders that hold several providers each.
_FAMILIES = ("apache", "atlassian", "cncf", "common", "dbt", "microsoft")
_INTERNALS = ".providers.internals"
#: Where the plugins of Airflow 1.10 put their classes.
_OPEN_TO_PLUGINS = ("airflow.operators", "airflow.sensors", "airflow.hooks")


def _paths(written: str) -> list[str]:
    short = [path.lstrip("~") for path in written.split()]
    standard = [f"providers.standard.{path[1:]}" for path in written.split() if path.startswith("~")]
    return ["airflow" if path == "." else f"airflow.{path}" for path in short + standard]


@functools.cache
def modules() -> dict[str, dict[str, tuple[str, str]]]:
    """For each module path: the names in it, and the module and name that each stands for."""
    table: dict[str, dict[str, tuple[str, str]]] = {f"{_PROVIDERS}.{family}": {} for family in _FAMILIES}
    former = [(f"{_PROVIDERS}.{module}", f"* {names}", paths) for module, paths, names in FORMER_PATHS]
    internal = [(_INTERNALS, names, paths) for names, paths in ONLY_FOR_PROVIDERS]
    for source, names, written in (*former, *internal, *ALIASES):
        offered = {name.partition("=")[0]: (source, name.rpartition("=")[2]) for name in names.split()}
        for path in _paths(written):
            table.setdefault(path, {}).update(offered)
            while path := path.rpartition(".")[0]:
                table.setdefault(path, {})
    return table


def _refuse_if_unsupported(path: str) -> None:
    above = path
    while above:
        if advice := UNSUPPORTED.get(above.removeprefix("airflow.")):
            raise ImportError(f"`{path}` is not supported: {advice}", name=path)
        above = above.rpartition(".")[0]


def _provider_of(path: str) -> list[str]:
    """The parts of a path that name its provider, such as `common` and `sql`; none if it is in no provider."""
    parts = path.split(".")[2:] if path.startswith(f"{_PROVIDERS}.") else []
    count = 2 if parts and parts[0] in _FAMILIES else 1
    return parts[:count] if len(parts) >= count else []


def package_of(path: str) -> str | None:
    parts = _provider_of(path)
    return "-".join(["apache-airflow-providers", *parts]) if parts else None


def _folders(*parts: str) -> list[str]:
    return [folder for entry in sys.path if os.path.isdir(folder := os.path.join(entry, *parts))]


def is_installed(path: str) -> bool:
    """Whether the provider that this path is in is."""
    return bool(_folders("airflow", "providers", *_provider_of(path)))


def _missing(path: str) -> ModuleNotFoundError:
    package = package_of(path)
    advice = f"add {package} to requirements.txt"
    if is_installed(path):
        advice = f"the installed release of {package} lacks it; pin the one that it was written for in requirements.txt"
    return ModuleNotFoundError(f"No module named {path!r}; {advice}", name=path)


def _asker() -> str:
    """The module whose code asks an alias module for a name."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


class AliasModule(ModuleType):
    """Looks a name up when it is first asked for, so that nothing is loaded before it is used."""

    def __getattr__(self, name: str) -> Any:
        path = self.__name__
        if name.startswith("__") and name not in ("__all__", "__version__"):
            raise AttributeError(name)
        if modules()[path].get(name, ("",))[0] == _INTERNALS:
            if not _asker().startswith(_PROVIDERS):
                _refuse_if_unsupported(f"{path}.{name}")
            return self._aliased(name)
        if path.startswith(_PROVIDERS):
            return self._from_provider_path(name, _asker())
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

    def installed(self, name: str) -> Any:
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
            except BaseException as error:
                del self._real
                if isinstance(error, AttributeError):
                    # It would be taken to mean that there is no such name.
                    raise ImportError(f"`{self.__name__}` cannot be loaded: {error}") from error
                raise
        return getattr(self._real, name)

    def _from_provider_path(self, name: str, asker: str) -> Any:
        """Our class wins, except among a provider's own modules, which build on its own classes."""
        is_theirs = asker.startswith(_PROVIDERS) and not self.__name__.startswith(STANDARD)
        looks = (self.installed, self._aliased) if is_theirs else (self._aliased, self.installed)
        for look in (self._submodule, *looks):
            try:
                return look(name)
            except AttributeError:
                continue
        path = f"{self.__name__}.{name}"
        if package_of(self.__name__) and not is_installed(path) and not path.startswith(STANDARD):
            raise _missing(path)
        raise AttributeError(f"`{self.__name__}` has no `{name}`")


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
            raise _missing(name)
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        if spec.name not in modules():
            parent, _, last = spec.name.rpartition(".")
            module: ModuleType = getattr(sys.modules[parent], last)
            return module
        if spec.name.startswith(_PROVIDERS):
            spec.submodule_search_locations = _folders(*spec.name.split("."))
        return AliasModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """An alias module has no code of its own."""


def install() -> None:
    modules()
    sys.meta_path.insert(0, AirflowFinder())

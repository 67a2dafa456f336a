"""Runs a DAG file, and lets it import the other files of its bundle."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import (
    EXTENSION_SUFFIXES,
    ExtensionFileLoader,
    FileFinder,
    ModuleSpec,
    PathFinder,
    SourceFileLoader,
)
from types import CodeType, ModuleType
from typing import Any

from .. import log, runs, settings
from ..exceptions import AirflowException
from ..graph import scope
from ..graph.dag import DAG


def is_in_bundle(path: str) -> bool:
    return bool(settings.root) and f"{path}/".startswith(f"{settings.root}/")


class _BundleLoader(SourceFileLoader):
    """Keeps no bytecode, since a bundle is read-only or is the author's own folder."""

    def get_code(self, fullname: str) -> CodeType:
        code = self.source_to_code(self.get_data(self.path), self.path)
        if any(f"{name}.".startswith("airflow.sdk.") for name in code.co_names):
            settings.imports_airflow_3 = True
        return code

    def exec_module(self, module: ModuleType) -> None:
        scope.loading.append(self.path)
        try:
            super().exec_module(module)
        finally:
            scope.loading.pop()


def _bundle_finder(folder: str) -> FileFinder:
    if not is_in_bundle(os.path.abspath(folder)):
        raise ImportError
    return FileFinder(folder, (ExtensionFileLoader, EXTENSION_SUFFIXES), (_BundleLoader, [".py"]))


class _LoggingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        log.configure()


class _SpecialModules:
    """Sets `logging` up when it is first imported, and lets files name their own folder as `dags`."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in ("logging", "dags"):
            return None
        spec = PathFinder.find_spec(name)
        if name == "logging" and spec and spec.origin:
            spec.loader = _LoggingLoader(name, spec.origin)
        elif name == "dags" and not spec:
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = [settings.root]
        return spec


def install() -> None:
    sys.path_hooks.insert(0, _bundle_finder)
    sys.meta_path.insert(0, _SpecialModules())
    if "logging" in sys.modules:
        log.configure()


def _enter_bundle(root: str, path: str) -> None:
    settings.root, settings.file = root, path
    is_dags_folder = os.path.basename(root) == "dags"
    home = os.environ.setdefault("AIRFLOW_HOME", os.path.dirname(root) if is_dags_folder else root)
    around = [folder := os.path.dirname(path)]
    while folder != root:
        around.append(folder := os.path.dirname(folder))
    stock = [root, f"{root}/dags", f"{root}/plugins", f"{home}/plugins", f"{home}/config"]
    # They come last, so that a DAG file named `email.py` hides no library.
    sys.path += [each for each in dict.fromkeys([*stock, *around, home]) if os.path.isdir(each)]


def _is_run_by_itself(path: str) -> bool:
    """Whether a file of the bundle passes the worker's test for DAG files."""
    with open(path, "rb") as file:
        text = file.read().lower()
    return b"airflow" in text and (b"dag" in text or b"@asset" in text)


def _found(module: ModuleType) -> dict[str, DAG]:
    """The file's DAGs, without those that another DAG file made when this one imported it."""
    dags: dict[str, DAG] = {}
    for dag in (*scope.registered, *(value for value in vars(module).values() if issubclass(type(value), DAG))):
        if dag.fileloc != settings.file and _is_run_by_itself(dag.fileloc):
            continue
        if dags.setdefault(dag.dag_id, dag) is not dag:
            raise AirflowException(f"this file makes two DAGs with the id `{dag.dag_id}`")
    return dags


def load(file: dict[str, Any]) -> dict[str, DAG]:
    """Runs the file, unless the parent of this fork has. `file` is `worker::python::protocol::DagFile`."""
    if scope.sealed:
        return runs.loaded
    path = os.path.join(file["root"], file["path"])
    settings.stated_major = file["airflow_major"]
    _enter_bundle(file["root"], path)
    # File names need not be module names, and may be the same as that of a package beside them.
    name = "dag_file_" + "".join(letter if letter.isalnum() else "_" for letter in file["path"].removesuffix(".py"))
    module = sys.modules[name] = ModuleType(name)
    module.__file__, module.__loader__ = path, _BundleLoader(name, path)
    module.__loader__.exec_module(module)
    runs.loaded = _found(module)
    for dag in runs.loaded.values():
        for task in dag.tasks:
            task.follow_outputs()
    scope.dags.clear()
    scope.groups.clear()
    scope.sealed = True
    return runs.loaded


def traceback_of(error: BaseException) -> str:
    """The traceback without the frames of the SDK and the import system, which say nothing to the author."""
    import traceback

    sdk = os.path.dirname(os.path.dirname(__file__))
    report = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = report
    while link:
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith((sdk, "<frozen importlib"))]
        link = link.__cause__ or link.__context__
    return "".join(report.format()).rstrip()

"""Where the templates that a DAG names by file are found."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from . import settings

if TYPE_CHECKING:
    from .graph.dag import DAG


def search_path(dag: DAG | None) -> list[str]:
    if dag is None:
        return []
    folders = [os.fspath(folder) for folder in dag.template_searchpath or ()]
    bases = (dag.folder, settings.root, os.environ["AIRFLOW_HOME"])
    found = [dag.folder, os.path.dirname(settings.file), *(os.path.join(b, f) for f in folders for b in bases)]
    return list(dict.fromkeys(map(os.path.normpath, found)))


def find(dag: DAG, name: str) -> str | None:
    """As Jinja2's loader does, this takes even an absolute name to be inside a folder, and never leaves one."""
    parts = name.split("/")
    paths = (os.path.join(folder, *parts) for folder in search_path(dag) if ".." not in parts)
    return next(filter(os.path.isfile, paths), None)

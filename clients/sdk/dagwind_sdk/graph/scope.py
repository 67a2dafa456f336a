"""The `with` blocks that are open while a file runs, innermost last."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..operators.base import BaseOperator
    from .dag import DAG
    from .edges import Bracket
    from .group import TaskGroup

dags: list[DAG] = []
groups: list[TaskGroup] = []
#: Each open `with setup >> teardown`, and the tasks that were made inside it.
brackets: list[tuple[Bracket, list[BaseOperator]]] = []

#: The DAGs that `with` and `@dag` made known, whether or not a global names them.
registered: list[DAG] = []
#: The bundle's files whose top level is running.
loading: list[str] = []
#: Set once the file has run. Operators that are made later, by a task, do not join its DAG.
sealed = False


def current_dag() -> DAG | None:
    return dags[-1] if dags else None


def current_group(dag: DAG | None) -> TaskGroup | None:
    if groups and dag in (None, groups[-1].dag):
        return groups[-1]
    return dag.task_group if dag else None

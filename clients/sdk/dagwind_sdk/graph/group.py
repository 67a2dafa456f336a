"""Task groups."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..exceptions import AirflowException, DuplicateTaskIdFound
from . import scope
from .edges import Node

if TYPE_CHECKING:
    from ..operators.base import BaseOperator
    from .dag import DAG
    from .mapping import Expansion


class TaskGroup(Node):
    """The group without an id is the DAG's own, which holds all others."""

    #: Set on the group of an expanded `@task_group`.
    expansion: Expansion | None = None

    def __init__(
        self,
        group_id: str | None,
        prefix_group_id: bool = True,
        parent_group: TaskGroup | None = None,
        dag: DAG | None = None,
        default_args: dict[str, Any] | None = None,
        tooltip: str = "",
        ui_color: str = "",
        ui_fgcolor: str = "",
        add_suffix_on_collision: bool = False,
        group_display_name: str = "",
        hold_pool: str | None = None,
    ) -> None:
        dag = dag or (parent_group.dag if parent_group else scope.current_dag())
        if dag is None:
            raise AirflowException(f"the task group `{group_id}` is in no DAG; make it inside `with DAG(...)`")
        self.dag: DAG = dag
        self.prefix_group_id, self.tooltip, self.hold_pool = prefix_group_id, tooltip, hold_pool
        self.default_args = dict(default_args or {})
        self.children: dict[str, TaskGroup | BaseOperator] = {}
        self.parent_group: TaskGroup | None = None
        self.group_id = self.label = group_id
        if group_id is None:
            return
        self.parent_group = parent = parent_group or scope.current_group(dag) or dag.task_group
        self.label = parent.unused_label(group_id) if add_suffix_on_collision else group_id
        self.group_id = parent.child_id(self.label)
        if dag.uses_id(self.group_id):
            raise DuplicateTaskIdFound(f"the id `{self.group_id}` is used twice in the DAG `{dag.dag_id}`")
        self.default_args = parent.default_args | self.default_args
        parent.children[self.group_id] = dag.task_group_dict[self.group_id] = self

    def __enter__(self) -> TaskGroup:
        scope.groups.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        scope.groups.pop()

    def __iter__(self) -> Iterator[BaseOperator]:
        for child in self.children.values():
            yield from child if isinstance(child, TaskGroup) else [child]

    iter_tasks = __iter__

    def __getitem__(self, label: str) -> TaskGroup | BaseOperator:
        return self.children[self.child_id(label)]

    get_child_by_label = __getitem__

    @property
    def node_id(self) -> str | None:
        return self.group_id

    @property
    def is_root(self) -> bool:
        return self.group_id is None

    def child_id(self, label: str) -> str:
        return f"{self.group_id}.{label}" if self.prefix_group_id and self.group_id else label

    def unused_label(self, label: str) -> str:
        """`label`, or else `label__1`, `label__2` and so on."""
        if not self.dag.uses_id(self.child_id(label)):
            return label
        stem, _, suffix = label.rpartition("__")
        stem = stem if suffix.isdigit() else label
        whole = self.child_id(stem)
        number = self.dag.last_suffixes.get(whole, 0) + 1
        while self.dag.uses_id(f"{whole}__{number}"):
            number += 1
        self.dag.last_suffixes[whole] = number
        return f"{stem}__{number}"

    def add(self, task: Node) -> Node:
        """Moves a task here. It keeps its id."""
        for operator in task.roots:
            operator.dag = self.dag
            if operator.task_group:
                operator.task_group.children.pop(operator.task_id, None)
            operator.task_group = self
            self.children[operator.task_id] = operator
        return task

    def has_task(self, task: BaseOperator) -> bool:
        return any(each is task for each in self)

    def mapped_group(self) -> TaskGroup | None:
        """This group or the one around it that is expanded."""
        return self if self.expansion else self.parent_group and self.parent_group.mapped_group()

    @property
    def roots(self) -> list[BaseOperator]:
        inside = {task.task_id: task for task in self}
        return [task for task in inside.values() if not any(other in inside for other in task.upstream_task_ids)]

    @property
    def leaves(self) -> list[BaseOperator]:
        """Its last tasks, leaving out teardowns: what follows a group does not wait for its clean-up."""
        inside = {task.task_id: task for task in self}

        def is_last(task: BaseOperator) -> bool:
            after = [inside[other] for other in task.downstream_task_ids if other in inside]
            is_bare_setup = task.is_setup and bool(after)
            return not task.is_teardown and not is_bare_setup and all(other.is_teardown for other in after)

        return [task for task in inside.values() if is_last(task)]

    def get_roots(self) -> Iterator[BaseOperator]:
        return iter(self.roots)

    def get_leaves(self) -> Iterator[BaseOperator]:
        return iter(self.leaves)

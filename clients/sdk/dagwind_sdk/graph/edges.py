"""Joining tasks: `>>`, labels, `chain` and its kin."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from ..exceptions import AirflowException
from . import scope

if TYPE_CHECKING:
    from ..operators.base import BaseOperator


class Node:
    """Whatever may stand beside `>>`: a task, a group, a task's output or a label."""

    @property
    def roots(self) -> Sequence[BaseOperator]:
        """The tasks that an edge into it reaches."""
        raise NotImplementedError

    @property
    def leaves(self) -> Sequence[BaseOperator]:
        """The tasks that an edge out of it starts from."""
        raise NotImplementedError

    def set_downstream(self, task_or_task_list: Any, edge_modifier: EdgeModifier | None = None) -> None:
        connect(self, task_or_task_list, edge_modifier.label if edge_modifier else None)

    def set_upstream(self, task_or_task_list: Any, edge_modifier: EdgeModifier | None = None) -> None:
        connect(task_or_task_list, self, edge_modifier.label if edge_modifier else None)

    def __rshift__(self, other: Any) -> Any:
        self.set_downstream(other)
        return other

    def __lshift__(self, other: Any) -> Any:
        self.set_upstream(other)
        return other

    def __rrshift__(self, other: Any) -> Any:
        self.set_upstream(other)
        return self

    def __rlshift__(self, other: Any) -> Any:
        self.set_downstream(other)
        return self


class EdgeModifier(Node):
    """A label. It joins whatever is put on its two sides, in whichever order they come."""

    def __init__(self, label: str | None = None) -> None:
        self.label = label
        self.before: list[Node] = []
        self.after: list[Node] = []


def nodes(value: Any) -> list[Node]:
    if isinstance(value, Node):
        return [value]
    if isinstance(value, list | tuple | set):
        return [node for item in value for node in nodes(item)]
    hint = "; call it to make a task" if hasattr(value, "override") else ""
    raise AirflowException(f"only tasks, groups and their outputs can depend on each other, not {value!r}{hint}")


def connect(upstream: Any, downstream: Any, label: str | None = None) -> None:
    laters = nodes(downstream)
    for earlier in nodes(upstream):
        for later in laters:
            if isinstance(later, EdgeModifier):
                later.before.append(earlier)
                connect(earlier, later.after, later.label)
            elif isinstance(earlier, EdgeModifier):
                earlier.after.append(later)
                connect(earlier.before, later, earlier.label)
            else:
                roots = later.roots
                for leaf in earlier.leaves:
                    for root in roots:
                        _add_edge(leaf, root, label)


def _add_edge(upstream: BaseOperator, downstream: BaseOperator, label: str | None) -> None:
    if not (upstream.has_dag() or downstream.has_dag()):
        raise AirflowException(f"neither {upstream} nor {downstream} is in a DAG; make them inside `with DAG(...)`")
    dag = upstream.get_dag() or downstream.dag
    upstream.dag = downstream.dag = dag
    upstream.downstream_task_ids.add(downstream.task_id)
    downstream.upstream_task_ids.add(upstream.task_id)
    if label:
        dag.edge_labels.setdefault(downstream.task_id, {})[upstream.task_id] = label


def chain(*tasks: Any) -> None:
    """Joins each to the next; two lists are joined item by item."""
    for earlier, later in pairwise(tasks):
        if isinstance(earlier, Node) or isinstance(later, Node):
            connect(earlier, later)
        elif len(earlier) != len(later):
            raise AirflowException(f"chain needs lists of one length, not {len(earlier)} and {len(later)}")
        else:
            for pair in zip(earlier, later, strict=True):
                connect(*pair)


def chain_linear(*elements: Any) -> None:
    """Joins each to the next; two lists are joined all to all."""
    for earlier, later in pairwise(elements):
        connect(earlier, later)


def cross_downstream(from_tasks: Iterable[Node], to_tasks: Any) -> None:
    connect(list(from_tasks), to_tasks)


class Bracket(Node):
    """What can be a setup or a teardown. As a `with` block, it puts the tasks made inside between the two."""

    def as_setup(self) -> Any:
        for task in self.roots:
            task.is_setup = True
        return self

    def as_teardown(self, *, setups: Any = (), on_failure_fail_dagrun: bool | None = None) -> Any:
        for task in self.roots:
            task.is_teardown, task.trigger_rule = True, "all_done_setup_success"
            if on_failure_fail_dagrun is not None:
                task.on_failure_fail_dagrun = on_failure_fail_dagrun
        for setup in nodes(setups):
            for task in setup.roots:
                task.is_setup = True
            connect(setup, self)
        return self

    def __enter__(self) -> Any:
        if not all(task.is_setup or task.is_teardown for task in self.roots):
            raise AirflowException("only a setup or a teardown can open a `with` block")
        scope.brackets.append((self, []))
        return self

    def add_task(self, task: Node) -> None:
        """Counts a task that was made earlier as inside the open block."""
        scope.brackets[-1][1].extend(task.roots)

    def _ends(self) -> tuple[list[BaseOperator], list[BaseOperator]]:
        """Its setups and its teardowns. It is the ones, and is joined to the others."""
        own = list(self.roots)
        if own[0].is_setup:
            return own, [task for setup in own for task in setup.downstream_list if task.is_teardown]
        return [task for teardown in own for task in teardown.upstream_list if task.is_setup], own

    def __exit__(self, *_: object) -> None:
        setups, teardowns = self._ends()
        work = [task for task in scope.brackets.pop()[1] if not (task.is_setup or task.is_teardown)]
        connect(setups, [task for task in work if not task.upstream_task_ids] or work[:1])
        connect([task for task in work if not task.downstream_task_ids] or work[-1:], teardowns)
        if scope.brackets:
            outer_setups, outer_teardowns = scope.brackets[-1][0]._ends()
            connect(outer_setups, setups)
            connect(teardowns, outer_teardowns)


class Brackets(list[Node], Bracket):
    """Several setups or teardowns that open one `with` block."""

    @property
    def roots(self) -> Sequence[BaseOperator]:
        return [task for node in self for task in node.roots]

    leaves = roots

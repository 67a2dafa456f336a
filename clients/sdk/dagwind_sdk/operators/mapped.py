"""A task that is expanded: it stands in the graph for the operators that are made when its instances run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..exceptions import Unsupported
from ..graph import scope
from ..graph.deferred import LiteralValue, leaves
from ..graph.edges import connect
from ..graph.mapping import Expansion
from ..graph.xcom_arg import XComArg
from .base import COMMON_ARGUMENTS, BaseOperator, defaults_for


class OperatorPartial:
    def __init__(self, operator_class: type[BaseOperator], arguments: dict[str, Any]) -> None:
        self.operator_class, self.kwargs = operator_class, operator_class.modernised(arguments)

    def expand(self, **product: Any) -> MappedOperator:
        for name in product:
            if name in self.kwargs:
                raise TypeError(f"`{name}` is given to both `partial` and `expand`")
            if name in COMMON_ARGUMENTS - {"params"} or name not in self.operator_class.argument_names():
                raise TypeError(f"{self.operator_class.__name__} has no argument `{name}` that can be expanded")
        return MappedOperator(self.operator_class, self.kwargs, Expansion(product))

    def expand_kwargs(self, kwargs: Any, *, strict: bool = True) -> MappedOperator:
        return MappedOperator(self.operator_class, self.kwargs, Expansion(rows=kwargs), strict)


class MappedOperator(BaseOperator):
    expansion: Expansion

    def __init__(
        self, _class: type[BaseOperator], _given: dict[str, Any], _expansion: Expansion, _strict: bool = True
    ) -> None:
        """The underscores keep these apart from the names in `default_args`."""
        self.operator_class, self.expansion, self._strict = _class, _expansion, _strict
        self.template_fields, self.template_ext = _class.template_fields, _class.template_ext
        self.do_xcom_push = _class.do_xcom_push
        own_names = _class.argument_names() - COMMON_ARGUMENTS
        self._defaults = {name: value for name, value in defaults_for(_given).items() if name in own_names}
        self.partial_kwargs = {name: value for name, value in _given.items() if name in own_names}
        super().__init__(**{name: value for name, value in _given.items() if name not in own_names})
        if self.mapped_group():
            raise Unsupported(f"the task `{self.task_id}` is expanded inside an expanded group; expansions do not nest")

    @property
    def task_type(self) -> str:
        return self.operator_class.__name__

    @property
    def shared_arguments(self) -> dict[str, Any]:
        """The operator's own arguments that every instance gets."""
        return self._defaults | self.partial_kwargs

    def templated(self) -> dict[str, Any]:
        shared = self.shared_arguments
        return {field: shared.get(field) for field in self.template_fields}

    def follow_outputs(self) -> None:
        if not scope.sealed:
            shared = [leaf for leaf in leaves(self.partial_kwargs) if isinstance(leaf, XComArg)]
            connect([*shared, *self.expansion.outputs()], self)

    def unmap(self, context: Mapping[str, Any]) -> BaseOperator:
        """The operator of the instance that `context` is for, not yet rendered."""
        mapped, from_tasks = self.expansion.arguments(context, context["ti"].map_index)
        takes_keywords = getattr(self.operator_class, "expands_into_op_kwargs", False)
        shared = self.partial_kwargs["op_kwargs"] if takes_keywords else self.partial_kwargs
        if self._strict and (twice := mapped.keys() & shared.keys()):
            raise TypeError(f"`{min(twice)}` is given to both `partial` and `expand_kwargs`")
        if takes_keywords:
            literal = {name: LiteralValue(mapped[name]) for name in from_tasks}
            mapped, from_tasks = {"op_kwargs": shared | mapped | literal}, set()
        params = mapped.pop("params", None)
        task = self.operator_class(task_id=self.task_id, **self.shared_arguments | mapped)
        own = vars(task).keys() - {"upstream_task_ids", "downstream_task_ids"}
        vars(task).update({name: value for name, value in vars(self).items() if name not in own})
        if params:
            task.params = {**self.params.declared, **params}
        for name in from_tasks.intersection(task.template_fields):
            setattr(task, name, LiteralValue(getattr(task, name)))
        return task

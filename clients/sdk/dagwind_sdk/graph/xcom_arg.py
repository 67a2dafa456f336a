"""A task's output, as an argument of another task."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from ..exceptions import XComNotFound
from ..sentinel import NOTSET
from ..xcom import XCOM_RETURN_KEY
from .deferred import Deferred
from .edges import Bracket

if TYPE_CHECKING:
    from ..operators.base import BaseOperator


def items_of(value: Any) -> Sequence[Any]:
    """What mapping over `value` goes through. A dict gives its pairs."""
    if isinstance(value, list | tuple | range | _Transformed):
        return value
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, set | frozenset):
        # Each instance is a process of its own, so the order must not hang on hashes.
        return sorted(value, key=repr)
    raise TypeError(f"only a list or a dict can be mapped over, not {type(value).__name__}")


class XComArg(Deferred, Bracket):
    def __init__(self, operator: BaseOperator, key: str = XCOM_RETURN_KEY) -> None:
        self.operator, self.key = operator, key

    @property
    def roots(self) -> Sequence[BaseOperator]:
        return [self.operator]

    @property
    def leaves(self) -> Sequence[BaseOperator]:
        return self.roots

    def __getitem__(self, key: str) -> XComArg:
        if not isinstance(key, str):
            raise TypeError(f"a task's output is indexed by the key of an XCom, not by {key!r}")
        return XComArg(self.operator, key)

    def __iter__(self) -> Any:
        raise TypeError("a task's output has no items until the task has run; map over it with `expand`")

    def __repr__(self) -> str:
        return f"XComArg({self.operator!r}, {self.key!r})"

    def __str__(self) -> str:
        """A template, so that it works inside an f-string."""
        return f"{{{{ task_instance.xcom_pull(task_ids={self.operator.task_id!r}, key={self.key!r}) }}}}"

    def map(self, function: Callable[[Any], Any]) -> XComArg:
        return _Derived([self], lambda items: _Transformed(items, function), self.map_input())

    def zip(self, *others: XComArg, fillvalue: Any = NOTSET) -> XComArg:
        inputs, longest = [self, *others], fillvalue is not NOTSET
        stored = {"zip": {"inputs": [each.map_input() for each in inputs], "longest": longest}}
        if longest:
            return _Derived(inputs, lambda *lists: list(zip_longest(*lists, fillvalue=fillvalue)), stored)
        return _Derived(inputs, lambda *lists: list(zip(*lists, strict=False)), stored)

    def concat(self, *others: XComArg) -> XComArg:
        inputs = [self, *others]
        stored = {"concat": [each.map_input() for each in inputs]}
        return _Derived(inputs, lambda *lists: [item for items in lists for item in items], stored)

    def map_input(self) -> dict[str, Any]:
        """As `model::mapping::MapInput` reads it."""
        if self.key != XCOM_RETURN_KEY:
            raise ValueError(f"only what a task returned can be mapped over, not its XCom `{self.key}`")
        return {"output": self.operator.task_id}

    def resolve(self, context: Mapping[str, Any]) -> Any:
        instance, source = context["ti"], self.operator
        group = source.mapped_group()
        if group and group is instance.task.mapped_group():
            value = instance.xcom_pull(source.task_id, key=self.key, map_indexes=instance.map_index, default=NOTSET)
        elif group or source.expansion:
            return instance.xcom_pull([source.task_id], key=self.key)
        else:
            value = instance.xcom_pull(source.task_id, key=self.key, default=NOTSET)
        if value is NOTSET and self.key != XCOM_RETURN_KEY and not source.multiple_outputs:
            raise XComNotFound(f"the task `{source.task_id}` pushed no XCom `{self.key}`")
        return None if value is NOTSET else value


class _Transformed(Sequence[Any]):
    """Applies the function only to the items that are read: one that it skips must not skip every instance."""

    def __init__(self, items: Sequence[Any], function: Callable[[Any], Any]) -> None:
        self._items, self._function = items, function

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        found = self._items[index]
        return [self._function(item) for item in found] if isinstance(index, slice) else self._function(found)


class _Derived(XComArg):
    """The result of `map`, `zip` or `concat`."""

    def __init__(self, inputs: list[XComArg], combine: Callable[..., Any], stored: dict[str, Any]) -> None:
        super().__init__(inputs[0].operator)
        self._inputs, self._combine, self._stored = inputs, combine, stored

    @property
    def roots(self) -> Sequence[BaseOperator]:
        return [task for each in self._inputs for task in each.roots]

    def __str__(self) -> str:
        raise TypeError("the result of `map`, `zip` or `concat` cannot be put in text; pass it as an argument")

    def map_input(self) -> dict[str, Any]:
        return self._stored

    def items(self, context: Mapping[str, Any]) -> Sequence[Any]:
        return items_of(self._combine(*(resolve_items(each, context) for each in self._inputs)))

    def resolve(self, context: Mapping[str, Any]) -> Any:
        return list(self.items(context))


def resolve_items(source: Any, context: Mapping[str, Any]) -> Sequence[Any]:
    if isinstance(source, _Derived):
        return source.items(context)
    return items_of(source.resolve(context) if isinstance(source, XComArg) else source)

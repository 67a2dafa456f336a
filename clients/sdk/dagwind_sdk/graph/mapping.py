"""What a task or a group is expanded over, and which of it one instance gets."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .deferred import Deferred, leaves
from .xcom_arg import XComArg, items_of, resolve_items


class Expansion:
    """`expand(name=values, ...)`, or with no names `expand_kwargs(rows)`."""

    def __init__(self, product: Mapping[str, Any] | None = None, rows: Any = None) -> None:
        if not product and rows is None:
            raise TypeError("`expand` needs at least one argument to expand over")
        self.product, self.rows = dict(product or {}), rows
        for source in self.sources():
            if isinstance(source, XComArg):
                source.map_input()
            else:
                items_of(source)

    def sources(self) -> list[Any]:
        return list(self.product.values()) or [self.rows]

    def outputs(self) -> list[XComArg]:
        return [leaf for leaf in leaves(self.sources()) if isinstance(leaf, XComArg)]

    def arguments(self, context: Mapping[str, Any], index: int) -> tuple[dict[str, Any], set[str]]:
        """The arguments of one instance, and the names of those that came from a task and so are no templates."""
        if not self.product:
            row = resolve_items(self.rows, context)[index]
            from_task = isinstance(self.rows, XComArg) or isinstance(row, XComArg)
            row = row.resolve(context) if isinstance(row, XComArg) else row
            if not isinstance(row, Mapping):
                raise TypeError(f"`expand_kwargs` needs a dict for each instance, not {type(row).__name__}")
            return dict(row), set(row) if from_task else set()
        chosen = {}
        for name, source in reversed(self.product.items()):
            items = resolve_items(source, context)
            index, position = divmod(index, len(items))
            chosen[name] = items[position]
        return chosen, {name for name, source in self.product.items() if isinstance(source, XComArg)}


class MappedArgument(Deferred):
    """An argument of an expanded `@task_group` function."""

    def __init__(self, expansion: Expansion, name: str) -> None:
        self._expansion, self._name = expansion, name

    def resolve(self, context: Mapping[str, Any]) -> Any:
        value = self._expansion.arguments(context, context["ti"].map_index)[0][self._name]
        return value.resolve(context) if isinstance(value, Deferred) else value

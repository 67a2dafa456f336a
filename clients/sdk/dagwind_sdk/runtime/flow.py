"""Tells from a file's text whether a reading of the clock feeds only `start_date`."""

from __future__ import annotations

import ast

#: How the calls that read the clock are spelt in a DAG file.
_CLOCK_CALLS = frozenset({"now", "utcnow", "today", "yesterday", "tomorrow", "days_ago"})


class Flow:
    """Follows a value through a file's text. Where it cannot tell, the value goes elsewhere too."""

    def __init__(self, source: bytes, is_imported: bool) -> None:
        self._is_imported = is_imported
        self._parents = {child: node for node in ast.walk(ast.parse(source)) for child in ast.iter_child_nodes(node)}
        self._followed: set[str] = set()

    def line_feeds_only_start_date(self, line: int) -> bool:
        calls = [
            node
            for node in self._parents
            if isinstance(node, ast.Call)
            and node.lineno <= line <= (node.func.end_lineno or line)
            and getattr(node.func, "attr", getattr(node.func, "id", "")) in _CLOCK_CALLS
        ]
        return bool(calls) and all(map(self._feeds_only_start_date, calls))

    def _feeds_only_start_date(self, node: ast.AST) -> bool:
        parent = self._parents[node]
        if isinstance(parent, ast.keyword) and parent.arg == "start_date":
            return not self._is_task_data(parent)
        if isinstance(parent, ast.Dict) and node in parent.values:
            key = parent.keys[parent.values.index(node)]
            return isinstance(key, ast.Constant) and key.value == "start_date" and not self._is_task_data(parent)
        if isinstance(parent, ast.Assign | ast.AnnAssign):
            targets = parent.targets if isinstance(parent, ast.Assign) else [parent.target]
            return all(isinstance(each, ast.Name) and self._name_feeds_only_start_date(each.id) for each in targets)
        return isinstance(parent, ast.expr | ast.keyword) and self._feeds_only_start_date(parent)

    def _is_task_data(self, node: ast.AST) -> bool:
        """Whether this `start_date` is a key of something else, such as `params`, `env` or `str.format`."""
        while isinstance(node := self._parents[node], ast.expr | ast.keyword):
            if isinstance(node, ast.keyword):
                return node.arg != "default_args"
            if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "format":
                return True
        names = [each.id.lower() for each in getattr(node, "targets", ()) if isinstance(each, ast.Name)]
        is_table = isinstance(getattr(node, "value", None), ast.Dict)
        return is_table and not any("arg" in name or "default" in name for name in names)

    def _name_feeds_only_start_date(self, name: str) -> bool:
        if name in self._followed:
            return True
        self._followed.add(name)
        uses = (node for node in self._parents if isinstance(node, ast.Name) and node.id == name)
        read = [node for node in uses if isinstance(node.ctx, ast.Load)]
        return not self._is_imported and bool(read) and all(map(self._feeds_only_start_date, read))

"""Walks a task's templated fields. Jinja2 is loaded only when it meets a template."""

from __future__ import annotations

import os
from collections.abc import Mapping
from datetime import date, time, timedelta
from enum import Enum
from typing import TYPE_CHECKING, Any

from . import channel
from .graph.deferred import Deferred

if TYPE_CHECKING:
    from .operators.base import BaseOperator

_SYNTAX_BY_NAME = {"sql": "sql", "hql": "sql", "bash_command": "shell", "command": "shell"}
_SYNTAX_BY_RENDERER = {"bash": "shell", **dict.fromkeys(("sql", "postgresql", "mysql", "tsql", "hql"), "sql")}
_CONTAINERS = (list, tuple, dict, str)
_LONGEST_SHOWN = 4096


def is_template(text: str) -> bool:
    return "{{" in text or "{%" in text or "{#" in text


def names_file(text: str, holder: Any) -> bool:
    return text.endswith(tuple(getattr(holder, "template_ext", ())))


def shown(value: Any) -> Any:
    """A value for people to read, as JSON. It names no address, so that one file always gives one version."""
    if isinstance(value, Enum):
        return shown(value.value)
    if value is None or isinstance(value, str) or isinstance(value, int | float) and abs(value) < 2**63:
        return value
    if isinstance(value, Mapping):
        return {str(key): shown(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [shown(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(shown, value), key=str)
    if isinstance(value, date | time | timedelta | os.PathLike | int | float):
        return str(value)
    text = repr(value)
    return getattr(value, "__qualname__", f"<{type(value).__name__}>") if " at 0x" in text else text[:_LONGEST_SHOWN]


def _syntax_of(task: BaseOperator, field: str, value: Any) -> str:
    """The language of a field: declared for built-in operators, and told from its name or renderer for others."""
    declared = getattr(task, "declaration", {}).get("templated", {})
    if field in declared:
        # What is already a list or mapping is never read as YAML or JSON.
        inside = {} if isinstance(value, str) else {"manifest": "text", "slack_blocks": "slack"}
        return inside.get(declared[field], str(declared[field]))
    syntax = _SYNTAX_BY_RENDERER.get(task.template_fields_renderers.get(field, "")) or _SYNTAX_BY_NAME.get(field)
    # A command that is a list reaches its program without a shell.
    return "text" if not syntax or syntax == "shell" and isinstance(value, list | tuple) else syntax


class Renderer:
    def __init__(
        self, task: BaseOperator, context: Mapping[str, Any], environment: Any = None, visited: set[int] | None = None
    ) -> None:
        self._task, self._context, self._environment = task, context, environment
        dag = task.get_dag()
        self._is_native = bool(dag and dag.render_template_as_native_obj)
        self._changed = False
        self._visited = set() if visited is None else visited

    def render_fields(self) -> None:
        task = self._task
        for field in task.template_fields:
            if not hasattr(task, field):
                raise AttributeError(f"`{field}` is among the template_fields of {task.task_type}, which lacks it")
            value = getattr(task, field)
            if value is None or type(value) in _CONTAINERS and not value:
                continue
            try:
                setattr(task, field, self.render(value, _syntax_of(task, field, value)))
            except Exception:
                from .log import say

                say(f"The field `{field}` cannot be rendered", "ERROR")
                raise
        if self._changed or task.expansion:
            self.report()

    def report(self) -> None:
        """Shows the rendered fields in the API, unless the operator is one that a task runs by hand."""
        if getattr(self._context.get("ti"), "task", None) is self._task:
            channel.send("rendered", shown(self._task.templated()))

    def render(self, value: Any, syntax: str = "text") -> Any:
        if isinstance(value, str):
            return self._render_text(value, syntax)
        if isinstance(value, Deferred):
            self._changed = True
            resolved = value.resolve(self._context)
            is_code = syntax != "text" and isinstance(resolved, str)
            return self._quoted({"from_task": resolved}, syntax) if is_code else resolved
        if isinstance(value, dict):
            return {key: self.render(item, syntax) for key, item in value.items()}
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return type(value)(*(self.render(item, syntax) for item in value))
        for collection in (list, tuple, set):
            if isinstance(value, collection):
                return collection(self.render(item, syntax) for item in value)
        if not isinstance(value, type | int | float | None):
            visited = len(self._visited)
            self._task._render_nested_template_fields(value, self._context, self._environment, self._visited)
            self._changed |= len(self._visited) > visited
        return value

    def _render_text(self, text: str, syntax: str) -> Any:
        is_file = names_file(text, self._task)
        # Jinja2 also drops a last line break, and turns CRLF into LF.
        if not (is_file or self._is_native or is_template(text) or text.endswith("\n") or "\r" in text):
            return text
        from . import templates

        self._changed = True
        self._environment = self._environment or self._task.get_template_env()
        if syntax == "text" or "dag_run" not in self._context:
            return templates.render(self._environment, text, self._context, is_file)
        segments = templates.render_segments(self._environment, text, self._context, is_file)
        if all("author" in segment for segment in segments):
            return "".join(segment["author"] for segment in segments)
        if syntax == "sql" and getattr(self._task, "parameters", None):
            # With parameters, a percent sign would begin a placeholder.
            segments = [
                {kind: part if kind == "author" else part.replace("%", "%%") for kind, part in segment.items()}
                for segment in segments
            ]
        return self._quoted({"segments": segments}, syntax)

    def _quoted(self, text: dict[str, Any], syntax: str) -> str:
        """The worker keeps caller text from becoming syntax. For SQL, the connection tells it the dialect."""
        conn_ids = (value for name, value in vars(self._task).items() if name.endswith("conn_id"))
        conn_id = next((each for each in conn_ids if isinstance(each, str)), None)
        return str(channel.call("quote", {"text": text, "syntax": syntax, "conn_id": conn_id}))

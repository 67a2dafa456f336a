"""Decides where a task's work is done: by the worker alone if it can, since that starts no Python."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from .. import settings, template_files
from ..graph.deferred import leaves
from ..graph.mapping import Expansion
from ..graph.xcom_arg import XComArg, items_of
from ..operators.base import BaseOperator
from ..operators.builtin import BuiltinOperator, plain
from ..operators.mapped import MappedOperator
from ..params import ParamsDict
from ..rendering import is_template, names_file, shown
from ..sentinel import NOTSET
from .loader import is_in_bundle

#: What a subclass may define and still be the built-in operator.
_HARMLESS = frozenset({"ui_color", "ui_fgcolor", "custom_operator_name", "operator_extra_links"})


class _NeedsPython(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _NeedsPython


def _json(value: Any) -> Any:
    try:
        stored = plain(value)
    except (TypeError, ValueError):
        raise _NeedsPython from None
    # A path that was made from `__file__` is another on each worker.
    _require(not any(isinstance(leaf, str) and settings.root in leaf for leaf in leaves(stored)))
    return stored


def _map_input(source: Any, with_values: bool) -> dict[str, Any]:
    if isinstance(source, XComArg):
        _require(not with_values or type(source) is XComArg)
        return source.map_input()
    _require(not with_values or isinstance(source, list | tuple))
    return {"values": _json(source)} if with_values else {"count": len(items_of(source))}


def describe_expansion(expansion: Expansion, with_values: bool) -> dict[str, Any]:
    """For a task that runs in Python, the server needs to know only how many values there are."""
    if expansion.product:
        return {"product": {name: _map_input(source, with_values) for name, source in expansion.product.items()}}
    return {"rows": _map_input(expansion.rows, with_values)}


def _check_template(task: BaseOperator, text: str) -> None:
    """The worker checks that it knows the template's syntax. Only we know what the DAG adds to it."""
    dag = task.dag
    _require(not dag.render_template_as_native_obj)
    if not is_template(text):
        return
    _require(not dag.jinja_environment_kwargs and not dag.template_undefined)
    words = set(re.findall(r"\w+", text))
    _require(words.isdisjoint({**(dag.user_defined_macros or {}), **(dag.user_defined_filters or {})}))
    if "params" in words:
        values = [
            param.value for param in (ParamsDict(dag.params).declared | ParamsDict(task._params).declared).values()
        ]
        _require(all(value is NOTSET or _json(value) == value for value in values))


def _inlined(task: BaseOperator, value: Any) -> Any:
    """A templated field, with the templates that it names by file read in."""
    if isinstance(value, dict):
        return {key: _inlined(task, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_inlined(task, item) for item in value]
    if not isinstance(value, str):
        return value
    if names_file(value, task):
        # One that is missing fails only its task, and one outside the bundle may change.
        path = template_files.find(task.dag, value) or ""
        _require(is_in_bundle(path))
        try:
            with open(path, encoding="utf-8-sig") as file:
                value = file.read()
        except UnicodeDecodeError:
            raise _NeedsPython from None
        _require(not names_file(value, task))
    _check_template(task, value)
    return value


def _check_expansion(task: BaseOperator, expansion: Expansion, fields: Mapping[str, Any]) -> None:
    rows = expansion.rows if isinstance(expansion.rows, list | tuple) else [expansion.product]
    _require(all(isinstance(row, dict) and row.keys() <= fields.keys() for row in rows))
    for leaf in leaves(expansion.sources()):
        if isinstance(leaf, str):
            _require(not names_file(leaf, task))
            _check_template(task, leaf)


def _as_builtin(task: BaseOperator, kind: type[BuiltinOperator]) -> dict[str, Any]:
    for base in kind.authored_bases():
        _require(all(name.startswith("__") or name in _HARMLESS for name in vars(base)))
        _require(not (task.expansion and "__init__" in vars(base)))
    given = task.shared_arguments if isinstance(task, MappedOperator) else vars(task)
    _require(not (task.on_execute_callback or task._pre_execute_hook or task._post_execute_hook))
    _require(not task.multiple_outputs and not any(given.get(name) for name in kind.function_arguments))
    _require(not vars(task).keys() & {"execute", "poke", "pre_execute", "post_execute"})
    _require(tuple(task.template_fields) == kind.template_fields and tuple(task.template_ext) == kind.template_ext)
    if task.expansion:
        _check_expansion(task, task.expansion, kind.declaration["fields"])
    if task.map_index_template:
        _check_template(task, task.map_index_template)
    arguments = _json(kind.own_arguments(given))
    templated = {name: _inlined(task, arguments[name]) for name in kind.template_fields if name in arguments}
    return {
        "operator": kind.builtin_name,
        "runner": "nothing" if kind.declaration["kind"] == "marker" else "builtin",
        "arguments": arguments | templated,
        "expand": task.expansion and describe_expansion(task.expansion, with_values=True),
    }


def place(task: BaseOperator) -> dict[str, Any]:
    """The fields of `model::task::TaskSpec` that say what runs, and where."""
    kind = task.operator_class if isinstance(task, MappedOperator) else type(task)
    if issubclass(kind, BuiltinOperator) and not hasattr(kind, "expands_into_op_kwargs"):
        try:
            return _as_builtin(task, kind)
        except _NeedsPython:
            pass
    return {
        "operator": kind.__name__,
        "runner": "python",
        "module": kind.__module__,
        "arguments": shown(task.templated()),
        "expand": task.expansion and describe_expansion(task.expansion, with_values=False),
    }

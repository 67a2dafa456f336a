"""Renders a Jinja2 template into segments of the author's text and the caller's, for the worker to quote.

Caller text travels as a subclass of `str`. The template's tree is rewritten so that every operation which would
lose that class goes through a function here that puts it back.
"""

from __future__ import annotations

import functools
import json
import operator
import re
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView, Sequence, Set
from typing import Any, SupportsIndex, cast

import jinja2
from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.runtime import LoopContext, Macro
from jinja2.visitor import NodeTransformer

Segment = tuple[str, str]
"""An origin (`author`, `caller` or `json`) and text."""

_STAND_IN = re.compile("\ue000([0-9]+)\ue001")


class CallerText:
    """What the caller of a run supplied. `other_confs` gives the confs of the runs that an XCom pull may reach."""

    def __init__(
        self,
        conf: Mapping[str, Any],
        run_id: str,
        defaults: Mapping[str, Any] | None = None,
        other_confs: Callable[[str | None, bool], Iterable[Mapping[str, Any]]] | None = None,
    ) -> None:
        self._conf, self._defaults, self._other_confs = conf, defaults or {}, other_confs
        self._known = _spellings([conf, run_id])

    def params(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """A param whose value is its default is the author's, even if the caller sent it again."""
        marked = dict(params)
        for name in self._conf.keys() & marked.keys():
            if name not in self._defaults or self._defaults[name] != marked[name]:
                marked[name] = _replace(marked[name], _as_callers)
        is_added = self._conf.keys() - self._defaults.keys()
        return {_as_callers(name) if name in is_added else name: value for name, value in marked.items()}

    def recognise(self, value: Any, known: Set[str] = frozenset()) -> Any:
        """Marks the strings in `value` that are the same as the caller's."""

        def mark(text: Any) -> Any:
            spelling = (text if isinstance(text, str) else text.decode(errors="replace")).strip()
            is_known = spelling in self._known or spelling in known
            return _as_callers(text) if is_known and not isinstance(text, _MARKED) else text

        return _replace(value, mark)

    def pulled(self, value: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Marks what `xcom_pull(*args, **kwargs)` returned."""
        given = {**dict(zip(("task_ids", "dag_id", "key", "include_prior_dates"), args, strict=False)), **kwargs}
        dag_id, prior = given.get("dag_id"), bool(given.get("include_prior_dates"))
        others = list(self._other_confs(dag_id, prior)) if self._other_confs and (dag_id or prior) else []
        return self.recognise(value, _spellings(others))


def render_segments(
    env: jinja2.Environment, source: str, context: Mapping[str, Any], caller: CallerText, *, is_file: bool = False
) -> list[dict[str, str]]:
    """Renders `source`, or the file of that name, in a copy of `env`."""
    tracing = _tracing(env, caller)
    template = tracing.get_template(source) if is_file else tracing.from_string(source)
    # The context is shared and not copied, because some of its values are looked up only when they are read.
    names = cast("dict[str, Any]", ChainMap({}, cast("dict[str, Any]", context), template.globals))
    rendered = _join(template.root_render_func(template.new_context(names, shared=True)))
    return [{origin: text} for origin, text in _segments(rendered)]


class _Marked(str):
    """A string that holds caller text."""

    segments: list[Segment]

    def __str__(self) -> str:
        return self

    def __getitem__(self, key: SupportsIndex | slice) -> str:
        return cast("str", _as_callers(super().__getitem__(key)))

    def __iter__(self) -> Iterator[str]:
        return map(_as_callers, super().__iter__())


class _MarkedBytes(bytes):
    """Bytes that were made from caller text."""


_MARKED = (_Marked, _MarkedBytes)


def _segments(text: str) -> list[Segment]:
    return text.segments if isinstance(text, _Marked) else [("author", str.__str__(text))]


def _marked(segments: Iterable[Segment]) -> str:
    merged: list[tuple[str, list[str]]] = []
    for origin, text in segments:
        if merged and merged[-1][0] == origin != "json":
            merged[-1][1].append(text)
        elif text or origin != "author":
            merged.append((origin, [text]))
    joined = [(origin, "".join(parts)) for origin, parts in merged]
    whole = "".join(text for _, text in joined)
    if all(origin == "author" for origin, _ in joined):
        return whole
    marked = _Marked(whole)
    marked.segments = joined
    return marked


def _as_callers(text: Any, origin: str = "caller") -> Any:
    return _marked([(origin, str.__str__(text))]) if isinstance(text, str) else _MarkedBytes(text)


def _join(parts: Iterable[Any]) -> str:
    return _marked(segment for part in parts for segment in _segments(_text(part)))


def _text(value: Any) -> str:
    """`str`. A printed list or dict that holds any caller text is the caller's as a whole."""
    if isinstance(value, str):
        return value
    text = str(value)
    # After another `-`, the sign of a number would start an SQL comment.
    is_negative = isinstance(value, (int, float)) and text.startswith("-") and text[1].isdigit()
    return cast("str", _as_callers(text)) if is_negative or _holds_marked(value) else text


def _strings(value: Any) -> Iterator[Any]:
    """Every `str` and `bytes` in a value, keys included."""
    if isinstance(value, (str, bytes)):
        yield value
    elif isinstance(value, dict):
        yield from _strings(value.items())
    elif isinstance(value, (Sequence, Set, MappingView)):
        for item in cast("Iterable[Any]", value):
            yield from _strings(item)


def _holds_marked(value: Any) -> bool:
    return any(isinstance(text, _MARKED) for text in _strings(value))


def _replace(value: Any, change: Callable[[Any], Any]) -> Any:
    """Changes every `str` and `bytes` in a value. A container in which nothing changes stays the same object."""
    if isinstance(value, (str, bytes)):
        return change(value)
    if not isinstance(value, (dict, Sequence, Set, MappingView)):
        return value
    before = list(value.items() if isinstance(value, dict) else cast("Iterable[Any]", value))
    after = [_replace(item, change) for item in before]
    if all(map(operator.is_, before, after)):
        return value
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(after)
    return dict(after) if isinstance(value, dict) else set(after) if isinstance(value, set) else after


def _spellings(supplied: Any) -> set[str]:
    """A Bash task passes on only the last line that it printed, without the space around it."""
    texts = [text for text in _strings(supplied) if isinstance(text, str)]
    return {line.strip() for text in texts for line in (text, *text.splitlines())} - {""}


def _apply(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], is_pure: bool) -> Any:
    """Calls a function, and marks in its result what may have come from caller text."""
    inputs = list(_strings([args, dict(kwargs)]))
    supplied = [text for text in inputs if isinstance(text, _MARKED)]
    result = function(*args, **kwargs)
    if not supplied:
        return result
    if isinstance(result, Iterator):
        result = list(result)
    passed_on = set(map(id, inputs))
    if isinstance(result, str) and not isinstance(result, _Marked) and id(result) not in passed_on:
        traced = _retrace(function, args, kwargs) if is_pure else _find_inside(result, supplied)
        return traced if traced == result else _as_callers(result)
    return _replace(result, lambda text: text if id(text) in passed_on else _as_callers(text))


def _retrace(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
    """Calls a pure function again with stand-ins for the caller text, to see where it merely copies that."""
    hidden: list[Segment] = []

    def stand_in(segment: Segment) -> str:
        hidden.append(segment)
        return f"\ue000{len(hidden) - 1}\ue001"

    def hide(text: Any) -> Any:
        if not isinstance(text, _Marked):
            return text
        return "".join(part if origin == "author" else stand_in((origin, part)) for origin, part in text.segments)

    try:
        parts = _STAND_IN.split(function(*_replace(args, hide), **_replace(dict(kwargs), hide)))
        traced = _marked(hidden[int(part)] if index % 2 else ("author", part) for index, part in enumerate(parts))
    except Exception:  # It needed the real text, so all of its result counts as the caller's.
        return None
    return traced if isinstance(traced, _Marked) else None


def _find_inside(result: str, supplied: Sequence[Any]) -> str | None:
    """What the author's own Python writes around caller text is the author's."""
    segments = [segment for text in supplied if isinstance(text, str) for segment in _segments(text)]
    texts = {text for origin, text in segments if origin != "author"}
    found = sorted((text for text in texts if text and text in result), key=len, reverse=True)
    if not found or any(result.casefold() in text.casefold() for text in texts):
        return None
    parts = re.split(rf"(?<!\w)({'|'.join(map(re.escape, found))})(?!\w)", result)
    traced = _marked(("caller" if index % 2 else "author", part) for index, part in enumerate(parts))
    return traced if isinstance(traced, _Marked) else None


def _as_json(dumps: Callable[..., str]) -> Callable[..., str]:
    @functools.wraps(dumps)
    def traced(*args: Any, **kwargs: Any) -> str:
        text = dumps(*args, **kwargs)
        return cast("str", _as_callers(text, "json")) if _holds_marked([args, kwargs]) else text

    return traced


def _traced(function: Callable[..., Any], is_pure: bool = False) -> Callable[..., Any]:
    if function is json.dumps or function is jinja2.filters.do_tojson:
        return _as_json(function)

    @functools.wraps(function)
    def traced(*args: Any, **kwargs: Any) -> Any:
        listed = [list(arg) if isinstance(arg, Iterator) and not isinstance(arg, LoopContext) else arg for arg in args]
        return _apply(function, listed, kwargs, is_pure)

    return traced


class _Hooks:
    """What a rewritten template calls, as filters, in place of Jinja's own operations."""

    def __init__(self, env: jinja2.Environment, caller: CallerText) -> None:
        self.env, self.caller = env, caller

    def name(self, value: Any, name: str) -> Any:
        if name == "params" and isinstance(value, Mapping) and not _holds_marked(value):
            return self.caller.params(value)
        return self.caller.recognise(value) if name in ("run_id", "templates_dict") else value

    def reach(self, owner: Any, key: Any, is_attribute: bool) -> Any:
        value = self.env.getattr(owner, key) if is_attribute else self.env.getitem(owner, key)
        if isinstance(owner, (dict, list, tuple, str, jinja2.utils.Namespace)):
            return value
        if key == "conf" and isinstance(value, dict):
            return _replace(value, _as_callers)
        return (
            self.caller.params(value)
            if key == "params" and isinstance(value, Mapping)
            else self.caller.recognise(value)
        )

    def function(self, function: Any) -> Any:
        """The author's own Python may also hand back caller text that it found by itself."""
        if isinstance(function, (Macro, LoopContext, jinja2.Undefined)) or not callable(function):
            return function
        traced = _traced(function)

        @functools.wraps(traced)
        def recognising(*args: Any, **kwargs: Any) -> Any:
            return self.caller.recognise(traced(*args, **kwargs))

        return recognising

    def method(self, owner: Any, name: str) -> Any:
        method = self.env.getattr(owner, name)
        if name == "xcom_pull":
            return lambda *args, **kwargs: self.caller.pulled(method(*args, **kwargs), args, kwargs)
        if name == "get" and not isinstance(method, Macro):
            return method
        if isinstance(owner, (str, bytes, dict, list)) and hasattr(owner, name):
            unbound = _traced(lambda owner, /, *a, **k: self.env.getattr(owner, name)(*a, **k), isinstance(owner, str))
            return functools.partial(unbound, owner)
        return self.function(method)

    def binary(self, left: Any, name: str, right: Any) -> Any:
        return _apply(getattr(operator, name), (left, right), {}, is_pure=True)

    def text(self, value: Any) -> str:
        return _text(value)

    def join(self, parts: Iterable[Any]) -> str:
        return _join(parts)


def _hook(name: str, value: nodes.Expr, *args: Any) -> nodes.Expr:
    given = [arg if isinstance(arg, nodes.Expr) else nodes.Const(arg) for arg in args]
    return nodes.Filter(value, f"_traced_{name}", given, [], None, None, lineno=value.lineno)


def _is_authors(node: nodes.Node) -> bool:
    """Whether it reads a Variable or a connection."""
    while isinstance(node, (nodes.Getattr, nodes.Getitem, nodes.Call)):
        node = node.node
    return isinstance(node, nodes.Name) and node.name in ("var", "conn")


class _Rewriter(NodeTransformer):
    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        if isinstance(node, nodes.Call):
            return self._call(node)
        is_authors = _is_authors(node)
        match self.generic_visit(node):
            case nodes.Output(nodes=parts):
                return nodes.Output([_hook("text", part) for part in parts], lineno=node.lineno)
            case nodes.Concat(nodes=parts):
                return _hook("join", nodes.List(parts, lineno=node.lineno))
            case nodes.Add() | nodes.Mul() | nodes.Mod() as binary:
                return _hook("binary", binary.left, type(binary).__name__.lower(), binary.right)
            case nodes.Name(ctx="load", name="params" | "run_id" | "templates_dict") as name:
                return _hook("name", name, name.name)
            case nodes.Getattr(node=owner, attr=name) if not is_authors:
                return _hook("reach", owner, name, True)
            case nodes.Getitem(node=owner, arg=key) if not is_authors and not isinstance(key, nodes.Slice):
                return _hook("reach", owner, key, False)
        return node

    def _call(self, call: nodes.Call) -> nodes.Call:
        callee = call.node
        is_method = isinstance(callee, nodes.Getattr)
        call.node = callee.node if isinstance(callee, nodes.Getattr) else callee
        self.generic_visit(call)
        call.node = (
            _hook("method", call.node, cast("nodes.Getattr", callee).attr)
            if is_method
            else _hook("function", call.node)
        )
        return call


class _Generator(CodeGenerator):
    def visit_Template(self, node: nodes.Template, frame: Frame | None = None) -> None:
        _Rewriter().visit(node).set_environment(self.environment)
        super().visit_Template(node, frame)


def _tracing(env: jinja2.Environment, caller: CallerText) -> jinja2.Environment:
    tracing = env.overlay(optimized=False, cache_size=0, bytecode_cache=None)
    tracing.code_generator_class, tracing.template_class = _Generator, jinja2.Template
    tracing.concat = _join  # type: ignore[method-assign]
    filters = cast("dict[str, Callable[..., Any]]", env.filters)
    builtin = jinja2.filters.FILTERS
    hooks = _Hooks(tracing, caller)
    traced = {
        name: _traced(function, is_pure=True) if function is builtin.get(name) else hooks.function(function)
        for name, function in filters.items()
    }
    own = {f"_traced_{name}": getattr(hooks, name) for name in vars(_Hooks) if not name.startswith("_")}
    tracing.filters = {**traced, **own, "safe": lambda value: str.__str__(str(value))}
    return tracing

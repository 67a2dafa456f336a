"""Jinja2, set up as Airflow sets it up."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

import jinja2
import jinja2.meta
import jinja2.nativetypes
import jinja2.sandbox

from . import caller_text
from .template_files import search_path

if TYPE_CHECKING:
    from .graph.dag import DAG


class _Sandboxed(jinja2.sandbox.SandboxedEnvironment):
    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        """Names that begin with one underscore are open to templates."""
        return not jinja2.sandbox.is_internal_attribute(obj, attr)


def _date_filter(show: Callable[[datetime], str]) -> Callable[[datetime | None], str | None]:
    return lambda value: None if value is None else show(value)


_FILTERS = {
    "ds": _date_filter(lambda value: value.strftime("%Y-%m-%d")),
    "ds_nodash": _date_filter(lambda value: value.strftime("%Y%m%d")),
    "ts": _date_filter(lambda value: value.isoformat()),
    "ts_nodash": _date_filter(lambda value: value.strftime("%Y%m%dT%H%M%S")),
    "ts_nodash_with_tz": _date_filter(lambda value: value.isoformat().replace("-", "").replace(":", "")),
}


def environment(dag: DAG | None, is_native: bool) -> jinja2.Environment:
    options: dict[str, Any] = {
        "loader": jinja2.FileSystemLoader(search_path(dag), encoding="utf-8-sig"),
        "undefined": dag and dag.template_undefined or jinja2.StrictUndefined,
        "extensions": ["jinja2.ext.do"],
        **(dag and dag.jinja_environment_kwargs or {}),
    }
    made = jinja2.nativetypes.NativeEnvironment(**options) if is_native else _Sandboxed(**options)
    made.filters.update(_FILTERS, **(dag and dag.user_defined_filters or {}))
    made.globals.update(dag and dag.user_defined_macros or {})
    return made


def _entries_read(env: jinja2.Environment, text: str, context: Mapping[str, Any], is_file: bool) -> dict[str, Any]:
    """Jinja2 copies its context, so it is given only what the template names, and the rest stays unread."""
    source = env.loader.get_source(env, text)[0] if is_file and env.loader else text
    tree = env.parse(source)
    # Other templates, and functions that take the context, may read anything.
    functions = (*env.globals.values(), *(env.filters.get(node.name) for node in tree.find_all(jinja2.nodes.Filter)))
    takes_context = any(getattr(getattr(each, "jinja_pass_arg", None), "name", "") == "context" for each in functions)
    if takes_context or any(True for _ in jinja2.meta.find_referenced_templates(tree)):
        return dict(context)
    return {node.name: context[node.name] for node in tree.find_all(jinja2.nodes.Name) if node.name in context}


def render(env: jinja2.Environment, text: str, context: Mapping[str, Any], is_file: bool) -> Any:
    template = env.get_template(text) if is_file else env.from_string(text)
    rendered = template.render(_entries_read(env, text, context, is_file))
    # A native template gives back an undefined value as it is; making text of it raises the usual error.
    return str(rendered) if isinstance(rendered, jinja2.Undefined) else rendered


def render_segments(
    env: jinja2.Environment, text: str, context: Mapping[str, Any], is_file: bool
) -> list[dict[str, str]]:
    """The text in pieces, each marked as the author's or as the caller's."""
    run = context["dag_run"]

    def other_confs(dag_id: str | None, include_prior_dates: bool) -> Iterable[dict[str, Any]]:
        which = {"to": run.stored["logical_date"]} if include_prior_dates else {"run_id": run.run_id}
        return [other.conf for other in run.matching(dag_id or run.dag_id, **which)]

    defaults = dict(context["task"].params) if context.get("task") else None
    caller = caller_text.CallerText(run.conf, run.run_id, defaults, other_confs)
    return caller_text.render_segments(env, text, _entries_read(env, text, context, is_file), caller, is_file=is_file)

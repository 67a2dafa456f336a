"""The operators behind `@task` and its forms. Their names are Airflow's, since the API shows them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..rendering import Renderer
from .base import BaseOperator, group_for
from .builtin import builtin_class
from .python import BranchPythonOperator, CallsFunction, PythonOperator, ShortCircuitOperator
from .sensor import PythonSensor


class _Decorated(BaseOperator):
    #: What `expand` names are arguments of the function, not of the operator.
    expands_into_op_kwargs = True


class DecoratedOperator(_Decorated):
    """The base of the forms of `@task` that providers and authors add. It comes before the operator's own class."""

    template_fields: Sequence[str] = ("op_args", "op_kwargs")

    def __init__(
        self,
        *,
        python_callable: Callable[..., Any],
        op_args: Any = None,
        op_kwargs: Any = None,
        kwargs_to_upstream: dict[str, Any] | None = None,
        **arguments: Any,
    ) -> None:
        self.python_callable, self.op_args, self.op_kwargs = python_callable, op_args or [], op_kwargs or {}
        super().__init__(**(kwargs_to_upstream or {}), **arguments)

    def get_python_source(self) -> str:
        from .virtualenv import source_without_decorators

        return source_without_decorators(self.python_callable)


def get_unique_task_id(task_id: str, dag: Any = None, task_group: Any = None) -> str:
    group = group_for({"dag": dag, "task_group": task_group})
    return group.unused_label(task_id) if group else task_id


class _CallsForCommand(CallsFunction):
    """The function returns the command, which is then a template like any other."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments, bash_command="")

    def prepare(self, context: Any) -> bool:
        command = self.call_with(context)
        if not isinstance(command, str) or not command.strip():
            raise TypeError(f"a @task.bash function returns its command as text, not {command!r}")
        renderer = Renderer(self, context)
        self.bash_command = renderer.render(command, "shell")
        renderer.report()
        return True


def _bases(form: str) -> tuple[str, tuple[type[BaseOperator], ...]]:
    if form == "bash":
        return "Bash", (_CallsForCommand, builtin_class("BashOperator"))
    if form in ("virtualenv", "external_python", "branch_virtualenv", "branch_external_python"):
        from . import virtualenv

        kind = "PythonVirtualenv" if form.endswith("virtualenv") else "ExternalPython"
        name = f"Branch{kind}" if form.startswith("branch") else kind
        return name, (getattr(virtualenv, f"{name}Operator"),)
    return {
        "python": ("Python", (PythonOperator,)),
        "branch": ("BranchPython", (BranchPythonOperator,)),
        "short_circuit": ("ShortCircuit", (ShortCircuitOperator,)),
        "sensor": ("Sensor", (PythonSensor,)),
    }[form]


@functools.cache
def decorated_class(form: str) -> type[BaseOperator]:
    """The operator of `@task.FORM`."""
    name, bases = _bases(form)
    namespace = {
        "custom_operator_name": "@task" if form == "python" else f"@task.{form}",
        "template_fields": tuple(field for base in bases for field in base.template_fields),
    }
    shown_as = "DecoratedSensorOperator" if form == "sensor" else f"_{name}DecoratedOperator"
    return type(shown_as, (_Decorated, *bases), namespace)

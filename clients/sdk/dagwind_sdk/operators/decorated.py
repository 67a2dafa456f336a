"""The operators behind `@task` and its forms. Their names are Airflow's, since the API shows them."""

from __future__ import annotations

import functools
from typing import Any

from ..rendering import Renderer
from .base import BaseOperator
from .builtin import builtin_class
from .python import BranchPythonOperator, CallsFunction, PythonOperator, ShortCircuitOperator
from .sensor import PythonSensor


class DecoratedOperator(BaseOperator):
    #: What `expand` names are arguments of the function, not of the operator.
    expands_into_op_kwargs = True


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
    return type(shown_as, (DecoratedOperator, *bases), namespace)

"""Operators that call a Python function, and those that choose which downstream tasks run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import CoroutineType, GeneratorType
from typing import Any

from .. import channel, log
from ..context import get_current_context
from ..datasets import Metadata
from ..exceptions import AirflowException
from ..signatures import determine_kwargs
from .base import BaseOperator


def finish(result: Any) -> Any:
    """Runs a coroutine or a generator to its end. The `Metadata` that a generator yields go to the task's outlets."""
    if isinstance(result, CoroutineType):
        import asyncio

        return asyncio.run(result)
    if not isinstance(result, GeneratorType):
        return result
    others: list[Any] = []
    while True:
        try:
            item = next(result)
        except StopIteration as end:
            return end.value if end.value is not None else others or None
        if isinstance(item, Metadata):
            events = get_current_context()["outlet_events"]
            events[item.alias or item.target].add(item.target, item.extra)
        else:
            others.append(item)


class CallsFunction(BaseOperator):
    """What the operators and sensors that take a `python_callable` share."""

    template_fields: Sequence[str] = ("templates_dict", "op_args", "op_kwargs")

    def __init__(
        self,
        python_callable: Callable[..., Any],
        op_args: Any = None,
        op_kwargs: Any = None,
        templates_dict: dict[str, Any] | None = None,
        templates_exts: Sequence[str] | None = None,
        **arguments: Any,
    ) -> None:
        super().__init__(**arguments)
        if not callable(python_callable):
            raise AirflowException(f"task `{self.task_id}`: `python_callable` is {python_callable!r}, not a function")
        self.python_callable, self.templates_dict = python_callable, templates_dict
        self.op_args, self.op_kwargs = op_args or (), op_kwargs or {}
        if templates_exts:
            self.template_ext = templates_exts

    def determine_kwargs(self, context: Mapping[str, Any]) -> dict[str, Any]:
        return determine_kwargs(self.python_callable, self.op_args, context)

    def execute_callable(self) -> Any:
        return finish(self.python_callable(*self.op_args, **self.op_kwargs))

    def call_with(self, context: Any) -> Any:
        offered = {} if context is None else context
        offered["templates_dict"] = self.templates_dict
        for name, value in self.op_kwargs.items():
            offered[name] = value
        given, self.op_kwargs = self.op_kwargs, self.determine_kwargs(offered)
        try:
            return self.execute_callable()
        finally:
            self.op_kwargs = given


class PythonOperator(CallsFunction):
    def __init__(self, *args: Any, show_return_value_in_logs: bool = True, **arguments: Any) -> None:
        super().__init__(*args, **arguments)
        self.show_return_value_in_logs = show_return_value_in_logs

    def execute(self, context: Any) -> Any:
        value = self.call_with(context)
        if value is not None and self.show_return_value_in_logs:
            log.say(f"Done. Returned value was: {value}")
        return value


class SkipMixin:
    """The skips take effect when the task succeeds."""

    def skip(self, *args: Any, tasks: Iterable[BaseOperator] | None = None, **_: Any) -> None:
        """Airflow 2 takes `(dag_run, execution_date, tasks)`, and Airflow 3 `(ti, tasks)`."""
        if tasks is None:
            tasks = args[2] if len(args) > 2 else args[1]
        get_current_context()["ti"].skipped.update(task.task_id for task in tasks or ())

    @staticmethod
    def skip_all_except(ti: Any, branch_task_ids: str | Iterable[str] | None) -> None:
        if isinstance(branch_task_ids, Iterable) and not isinstance(branch_task_ids, str):
            chosen = list(branch_task_ids)
        else:
            chosen = [] if branch_task_ids is None else [branch_task_ids]
        if not all(isinstance(each, str) for each in chosen):
            raise AirflowException(f"a branch returns None, a task id or a list of them, not {branch_task_ids!r}")
        log.say(f"Following the branch {branch_task_ids}")
        ti.skipped.update(channel.call("branch", chosen))


class BranchMixIn(SkipMixin):
    def do_branch(self, context: Any, branches_to_execute: Any) -> Any:
        chosen = finish(branches_to_execute)
        self.skip_all_except(context["ti"], chosen)
        return chosen


class BaseBranchOperator(BaseOperator, BranchMixIn):
    def choose_branch(self, context: Any) -> Any:
        raise NotImplementedError

    def execute(self, context: Any) -> Any:
        return self.do_branch(context, self.choose_branch(context))


class BranchPythonOperator(PythonOperator, BranchMixIn):
    def execute(self, context: Any) -> Any:
        return self.do_branch(context, super().execute(context))


class ShortCircuitOperator(PythonOperator, SkipMixin):
    def __init__(self, *args: Any, ignore_downstream_trigger_rules: bool = True, **arguments: Any) -> None:
        super().__init__(*args, **arguments)
        self.ignore_downstream_trigger_rules = ignore_downstream_trigger_rules

    def execute(self, context: Any) -> Any:
        condition = super().execute(context)
        if not condition:
            log.say("The condition does not hold, so the tasks downstream are skipped")
            below = self.get_flat_relatives() if self.ignore_downstream_trigger_rules else self.downstream_list
            self.skip(tasks=[task for task in below if not task.is_teardown])
        return condition

"""A DAG in the form that the server stores: `model::dag::DagSpec`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any

from .. import dates, settings
from ..datasets import Dataset, DatasetAlias
from ..exceptions import AirflowException, Unsupported
from ..graph.dag import DAG
from ..graph.group import TaskGroup
from ..manifests import as_manifest
from ..operators.base import BaseOperator
from ..operators.mapped import MappedOperator
from ..operators.sensor import BaseSensorOperator, pacing
from ..params import Param, ParamsDict
from ..rendering import shown
from ..sentinel import NOTSET
from ..states import TriggerRule, WeightRule
from ..timetables import zone_name
from .placement import describe_expansion, place

#: Arguments of the DAG that do nothing in `default_args`.
_DAG_LEVEL = (
    *("catchup", "concurrency", "dagrun_timeout", "is_paused_upon_creation", "max_active_runs", "max_active_tasks"),
    *("schedule", "schedule_interval", "template_searchpath"),
)


def _seconds(span: timedelta | float | None) -> float | None:
    return None if span is None else dates.duration(span).total_seconds()


def _moment(moment: datetime | None) -> str | None:
    return moment.isoformat() if moment else None


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _params(declared: Mapping[str, Param]) -> dict[str, Any]:
    def stored(param: Param) -> dict[str, Any]:
        default = {} if param.value is NOTSET else {"default": shown(param.value)}
        return {**default, "description": param.description, "schema": shown(param.schema)}

    return {str(name): stored(param) for name, param in declared.items()}


def _datasets(given: Any) -> list[dict[str, Any]]:
    """Other inlets and outlets are only notes about lineage. An alias is updated only by what is added to it."""
    return [shown(each.condition()) for each in given if isinstance(each, Dataset) and type(each) is not DatasetAlias]


def _callbacks(holder: Any, *occasions: str) -> list[str]:
    return [occasion for occasion in occasions if getattr(holder, f"on_{occasion}_callback")]


def _task_reactions(task: BaseOperator) -> dict[str, Any]:
    recipients = task.email if isinstance(task.email, str | None) else list(task.email)
    mailed = [occasion for occasion in ("failure", "retry") if recipients and getattr(task, f"email_on_{occasion}")]
    return {
        "callbacks": _callbacks(task, "success", "failure", "retry", "skipped"),
        "actions": [{"on": on, "operator": "EmailOperator", "arguments": {"to": recipients}} for on in mailed],
    }


def _one_of(task: BaseOperator, argument: str, choices: type[TriggerRule] | type[WeightRule]) -> str:
    value = getattr(task, argument)
    if value not in list(choices):
        raise AirflowException(f"task `{task.task_id}`: `{argument}` is {value!r}; it is one of {', '.join(choices)}")
    return str(value)


def _sensor(task: BaseOperator) -> dict[str, Any] | None:
    if isinstance(task, MappedOperator):
        return pacing(task.shared_arguments) if issubclass(task.operator_class, BaseSensorOperator) else None
    return pacing(vars(task)) if isinstance(task, BaseSensorOperator) else None


def _role(task: BaseOperator) -> Any:
    if task.is_setup and task.is_teardown:
        raise AirflowException(f"task `{task.task_id}` cannot be both a setup and a teardown")
    if task.is_teardown:
        return {"teardown": {"on_failure_fail_dagrun": task.on_failure_fail_dagrun}}
    return "setup" if task.is_setup else None


def _describe_task(task: BaseOperator, start: datetime | None, start_date_moves: bool) -> dict[str, Any]:
    dag = task.dag
    inherited = ParamsDict(dag.params).declared
    own_params = ParamsDict(task._params).declared
    has_own_start = task._start_date != start and not start_date_moves
    fields = {
        "task_id": task.task_id,
        "display_name": task.task_display_name,
        "doc_md": task.doc_md,
        "owner": str(task.owner),
        "group": task.task_group and task.task_group.group_id,
        "upstream": sorted(task.upstream_task_ids),
        "labels": dag.edge_labels.get(task.task_id),
        "trigger_rule": _one_of(task, "trigger_rule", TriggerRule),
        "role": _role(task),
        "map_index_template": task.map_index_template,
        "sensor": _sensor(task),
        "retry": {
            "retries": int(task.retries or 0),
            "delay": _seconds(task.retry_delay),
            "exponential_backoff": bool(task.retry_exponential_backoff),
            "max_delay": _seconds(task.max_retry_delay),
        },
        "execution_timeout": _seconds(task.execution_timeout),
        "sla": _seconds(task.sla),
        "start_date": _moment(task._start_date) if has_own_start else None,
        "end_date": _moment(task._end_date) if task._end_date != dag._end_date else None,
        "depends_on_past": bool(task.depends_on_past),
        "wait_for_downstream": bool(task.wait_for_downstream),
        "ignore_first_depends_on_past": bool(task.ignore_first_depends_on_past),
        "pools": [{"pool": task.pool, "slots": task.pool_slots}],
        "queue": task.queue,
        "priority_weight": max(-(2**31), min(int(task.priority_weight), 2**31 - 1)),
        "weight_rule": _one_of(task, "weight_rule", WeightRule),
        "max_active_tis_per_dag": task.max_active_tis_per_dag,
        "max_active_tis_per_dagrun": task.max_active_tis_per_dagrun,
        "do_xcom_push": bool(task.do_xcom_push),
        "params": _params({name: param for name, param in own_params.items() if param is not inherited.get(name)}),
        "inlets": _datasets(task.inlets),
        "outlets": _datasets(task.outlets),
        "executor_config": shown(as_manifest(task.executor_config)),
        "reactions": _task_reactions(task),
    }
    return _given(fields | place(task))


def _describe_group(group: TaskGroup) -> dict[str, Any]:
    return {
        "group_id": group.group_id,
        "parent": group.parent_group and group.parent_group.group_id,
        "tooltip": group.tooltip or None,
        "hold_pool": group.hold_pool,
        "expand": group.expansion and describe_expansion(group.expansion, with_values=False),
    }


def _access_control(given: dict[str, Any] | None) -> dict[str, Any] | None:
    if given is None:
        return None
    by_resource = {role: rights if isinstance(rights, dict) else {"DAGs": rights} for role, rights in given.items()}
    return {role: {name: sorted(each) for name, each in rights.items()} for role, rights in by_resource.items()}


def _start(dag: DAG) -> datetime | None:
    return dag._start_date or min(filter(None, (task._start_date for task in dag.tasks)), default=None)


def _timing(dag: DAG) -> dict[str, Any]:
    schedule, start = dag.timetable.stored, _start(dag)
    if start is None and dag.catchup and schedule["kind"] not in ("never", "events"):
        if dag.names_schedule:
            raise ValueError(f"the DAG `{dag.dag_id}` has a schedule and catches up, so it needs a `start_date`")
        # Airflow 2's daily default makes no runs without a start either.
        schedule = {"kind": "never"}
    return {
        "schedule": schedule,
        "timezone": zone_name(dag._start_date.tzinfo if dag._start_date else settings.timezone),
        "start_date": _moment(start),
        "end_date": _moment(dag._end_date),
        "catchup": bool(dag.catchup),
    }


def _doc(dag: DAG) -> str | None:
    """`doc_md` may name a file."""
    path = os.path.join(dag.folder, dag.doc_md or "")
    if not (path.endswith(".md") and os.path.isfile(path)):
        return dag.doc_md
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        return file.read()


def describe_dag(dag: DAG, start_date_moves: bool) -> dict[str, Any]:
    if dag.fail_stop and any(task.trigger_rule not in ("all_success", "all_done_setup_success") for task in dag.tasks):
        raise Unsupported(f"the DAG `{dag.dag_id}` has `fail_stop`, so its tasks can have no other trigger rule")
    datasets, start = dag.timetable.datasets, _start(dag)
    return {
        "dag_id": dag.dag_id,
        "display_name": dag.dag_display_name if dag.dag_display_name != dag.dag_id else None,
        "description": dag.description,
        "doc_md": _doc(dag),
        "tags": sorted(set(map(str, dag.tags or ()))),
        "timing": _timing(dag),
        "datasets": datasets and shown(datasets.condition()),
        "is_paused_upon_creation": bool(dag.is_paused_upon_creation),
        "max_active_runs": dag.max_active_runs,
        "max_active_tasks": dag.max_active_tasks,
        "max_consecutive_failed_dag_runs": dag.max_consecutive_failed_dag_runs or 0,
        "dagrun_timeout": _seconds(dag.dagrun_timeout),
        "deadline": _seconds(dag.deadline),
        "fail_stop": bool(dag.fail_stop),
        "hold_pool": dag.hold_pool,
        "params": _params(ParamsDict(dag.params).declared),
        "access_control": _access_control(dag.access_control),
        "render_template_as_native_obj": bool(dag.render_template_as_native_obj),
        # A bundle lies elsewhere on each worker.
        "template_searchpath": [
            os.fspath(folder).replace(settings.root, ".", 1) for folder in dag.template_searchpath or ()
        ],
        "reactions": {"callbacks": _callbacks(dag, "success", "failure") + ["sla_miss"] * bool(dag.sla_miss_callback)},
        "groups": [_describe_group(group) for group in dag.task_group_dict.values()],
        "tasks": [_describe_task(task, start, start_date_moves) for task in dag.tasks],
    }


def warnings_about(dag: DAG, moving_line: int | None) -> Iterator[dict[str, Any]]:
    """As `model::job::ParseWarning` reads them."""
    if moving_line is not None and _start(dag):
        message = "`start_date` is worked out from the clock, so it moves each time the file is read; give a fixed date"
        yield {"dag_id": dag.dag_id, "line": moving_line or None, "kind": "moving start_date", "message": message}
    for key in _DAG_LEVEL:
        if key in dag.default_args:
            message = f"`{key}` has no effect in `default_args`; give it to the DAG itself"
            yield {"dag_id": dag.dag_id, "kind": "DAG-level key in default_args", "message": message}

"""The DAG that a file declares."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from .. import dates, settings
from ..exceptions import AirflowException, DuplicateTaskIdFound, TaskNotFound, Unsupported
from ..log import LoggingMixin
from ..params import DagParam, ParamsDict
from ..sentinel import NOTSET
from . import scope
from .edges import nodes
from .group import TaskGroup

if TYPE_CHECKING:
    import jinja2

    from ..operators.base import BaseOperator
    from ..timetables import Timetable

#: Arguments that only change how Airflow's web UI looks.
_COSMETIC = {"default_view", "orientation", "owner_links", "full_filepath", "disable_bundle_versioning"}


def _default(section: str, key: str, otherwise: bool) -> bool:
    return settings.config.get(section, {}).get(key, str(otherwise)).lower() == "true"


class DAG(LoggingMixin):
    start_date, end_date = dates.Moment(), dates.Moment()
    _start_date: datetime | None
    _end_date: datetime | None

    def __init__(
        self,
        dag_id: str,
        description: str | None = None,
        schedule: Any = NOTSET,
        *,
        schedule_interval: Any = NOTSET,
        timetable: Timetable | None = None,
        start_date: datetime | None = None,
        end_date: datetime | None = None,
        catchup: bool | None = None,
        default_args: dict[str, Any] | None = None,
        params: dict[str, Any] | None = None,
        tags: Iterable[str] | None = None,
        doc_md: str | None = None,
        dag_display_name: str | None = None,
        is_paused_upon_creation: bool | None = None,
        max_active_runs: int | None = None,
        max_active_tasks: int | None = None,
        concurrency: int | None = None,
        max_consecutive_failed_dag_runs: int = 0,
        dagrun_timeout: timedelta | None = None,
        deadline: timedelta | None = None,
        fail_stop: bool = False,
        fail_fast: bool = False,
        hold_pool: str | None = None,
        access_control: dict[str, Any] | None = None,
        on_success_callback: Any = None,
        on_failure_callback: Any = None,
        sla_miss_callback: Any = None,
        template_searchpath: Any = None,
        template_undefined: type[jinja2.Undefined] | None = None,
        user_defined_macros: dict[str, Any] | None = None,
        user_defined_filters: dict[str, Callable[..., Any]] | None = None,
        jinja_environment_kwargs: dict[str, Any] | None = None,
        render_template_as_native_obj: bool = False,
        auto_register: bool = True,
        **cosmetic: Any,
    ) -> None:
        if unknown := cosmetic.keys() - _COSMETIC:
            raise TypeError(f"DAG takes no argument `{min(unknown)}`")
        if not isinstance(dag_id, str):
            raise TypeError(f"a dag_id is text, not {dag_id!r}")
        if isinstance(tags, str):
            raise TypeError(f"`tags` is a list, such as [{tags!r}]")
        if deadline is not None and not isinstance(deadline, timedelta):
            raise Unsupported("`deadline` takes a timedelta, counted from when the run is queued")
        self.dag_id, self.description, self.doc_md = dag_id, description, doc_md
        self.dag_display_name, self.tags = dag_display_name or dag_id, list(tags or ())
        self.default_args = dict(default_args or {})
        self.params = ParamsDict({**ParamsDict(params).declared, **(self.default_args.pop("params", None) or {})})

        self._choose_schedule(schedule, schedule_interval, timetable or NOTSET)
        self.start_date = start_date or self.default_args.get("start_date")
        self.end_date = end_date or self.default_args.get("end_date")
        if catchup is None:
            catchup = not settings.has_airflow_3_defaults() and _default("scheduler", "catchup_by_default", True)
        if is_paused_upon_creation is None:
            is_paused_upon_creation = _default("core", "dags_are_paused_at_creation", True)
        self.catchup, self.is_paused_upon_creation = catchup, is_paused_upon_creation

        self.max_active_runs, self.max_active_tasks = max_active_runs, concurrency or max_active_tasks
        self.max_consecutive_failed_dag_runs, self.fail_stop = max_consecutive_failed_dag_runs, fail_stop or fail_fast
        self.dagrun_timeout, self.deadline = dagrun_timeout, deadline
        self.hold_pool, self.access_control = hold_pool, access_control
        self.on_success_callback, self.on_failure_callback = on_success_callback, on_failure_callback
        self.sla_miss_callback = sla_miss_callback

        is_one_path = isinstance(template_searchpath, str | os.PathLike)
        self.template_searchpath = [template_searchpath] if is_one_path else template_searchpath
        self.template_undefined, self.jinja_environment_kwargs = template_undefined, jinja_environment_kwargs
        self.user_defined_macros, self.user_defined_filters = user_defined_macros, user_defined_filters
        self.render_template_as_native_obj = render_template_as_native_obj

        self.auto_register = auto_register
        self.fileloc = scope.loading[-1] if scope.loading else settings.file
        self.task_dict: dict[str, BaseOperator] = {}
        self.task_group_dict: dict[str, TaskGroup] = {}
        #: By downstream task, then upstream task.
        self.edge_labels: dict[str, dict[str, str]] = {}
        #: The last number that was put after an id to make it unique.
        self.last_suffixes: dict[str, int] = {}
        self.task_group = TaskGroup(None, dag=self)

    def _choose_schedule(self, *spellings: Any) -> None:
        given = [each for each in spellings if each is not NOTSET]
        if len(given) > 1:
            raise ValueError("give only one of `schedule`, `schedule_interval` and `timetable`")
        self.names_schedule = bool(given)
        self.schedule = given[0] if given else None if settings.has_airflow_3_defaults() else timedelta(days=1)

    @property
    def schedule_interval(self) -> Any:
        return self.schedule

    @schedule_interval.setter
    def schedule_interval(self, schedule: Any) -> None:
        self._choose_schedule(schedule)

    @property
    def timetable(self) -> Timetable:
        from ..timetables import from_schedule

        return from_schedule(self.schedule, at_ticks=settings.has_airflow_3_defaults())

    @timetable.setter
    def timetable(self, timetable: Timetable) -> None:
        self._choose_schedule(timetable)

    @property
    def timezone(self) -> Any:
        start = dates.coerce_datetime(self._start_date)
        return start.tzinfo if start else dates.parse_timezone(settings.timezone)

    def __repr__(self) -> str:
        return f"<DAG: {self.dag_id}>"

    def __deepcopy__(self, memo: dict[int, Any]) -> DAG:
        """Copying arguments that mention the DAG must not make a second one."""
        return self

    def __enter__(self) -> DAG:
        scope.dags.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        scope.dags.pop()
        if self.auto_register:
            scope.registered.append(self)

    def __rshift__(self, other: Any) -> Any:
        """Airflow 1.10's way to put tasks in a DAG."""
        self.add_tasks(task for node in nodes(other) for task in node.roots)
        return other

    def uses_id(self, node_id: str) -> bool:
        return node_id in self.task_dict or node_id in self.task_group_dict

    def add_task(self, task: BaseOperator) -> None:
        if self.task_dict.get(task.task_id) is task:
            return
        if task.has_dag():
            raise AirflowException(f"{task} is in the DAG `{task.dag_id}`, so it cannot also be in `{self.dag_id}`")
        if self.uses_id(task.task_id):
            raise DuplicateTaskIdFound(f"the id `{task.task_id}` is used twice in the DAG `{self.dag_id}`")
        if (most := settings.max_tasks) is not None and len(self.task_dict) >= most:
            raise AirflowException(f"the DAG `{self.dag_id}` is past the limit of {most} tasks (DAGWIND_MAX_TASKS)")
        task._dag = self
        self.task_dict[task.task_id] = task
        task.task_group = task.task_group or self.task_group
        task.task_group.children[task.task_id] = task
        task._start_date = max(filter(None, (task._start_date, self._start_date)), default=None)
        task._end_date = min(filter(None, (task._end_date, self._end_date)), default=None)

    def add_tasks(self, tasks: Iterable[BaseOperator]) -> None:
        for task in tasks:
            self.add_task(task)

    def has_task(self, task_id: str) -> bool:
        return task_id in self.task_dict

    def has_task_group(self, task_group_id: str) -> bool:
        return task_group_id in self.task_group_dict

    def get_task(self, task_id: str) -> BaseOperator:
        if task_id not in self.task_dict:
            raise TaskNotFound(f"the DAG `{self.dag_id}` has no task `{task_id}`")
        return self.task_dict[task_id]

    def set_dependency(self, upstream_task_id: str, downstream_task_id: str) -> None:
        self.get_task(upstream_task_id).set_downstream(self.get_task(downstream_task_id))

    @property
    def tasks(self) -> list[BaseOperator]:
        return list(self.task_dict.values())

    @property
    def task_ids(self) -> list[str]:
        return list(self.task_dict)

    @property
    def task_count(self) -> int:
        return len(self.task_dict)

    @property
    def roots(self) -> list[BaseOperator]:
        return [task for task in self.tasks if not task.upstream_task_ids]

    @property
    def leaves(self) -> list[BaseOperator]:
        return [task for task in self.tasks if not task.downstream_task_ids]

    @property
    def teardowns(self) -> list[BaseOperator]:
        return [task for task in self.tasks if task.is_teardown]

    def topological_sort(self) -> tuple[BaseOperator, ...]:
        from graphlib import TopologicalSorter

        order = TopologicalSorter({task.task_id: task.upstream_task_ids for task in self.tasks}).static_order()
        return tuple(map(self.get_task, order))

    @property
    def owner(self) -> str:
        return ", ".join(sorted({task.owner for task in self.tasks}))

    @property
    def folder(self) -> str:
        return os.path.dirname(self.fileloc)

    @property
    def relative_fileloc(self) -> str:
        return os.path.relpath(self.fileloc, settings.root)

    @property
    def safe_dag_id(self) -> str:
        return self.dag_id.replace(".", "__dot__")

    @property
    def task(self) -> Any:
        """`@dag.task`."""
        from functools import partial

        from ..taskflow import task

        return partial(task, dag=self)

    def param(self, name: str, default: Any = NOTSET) -> DagParam:
        if default is not NOTSET or name not in self.params:
            self.params[name] = default
        return DagParam(name)

    def get_template_env(self, force_sandboxed: bool = False) -> jinja2.Environment:
        from ..templates import environment

        return environment(self, self.render_template_as_native_obj and not force_sandboxed)

    def get_dagrun(self, execution_date: datetime | None = None, run_id: str | None = None) -> Any:
        from ..runs import DagRun

        return next(iter(DagRun.find(self.dag_id, run_id=run_id, execution_date=execution_date)), None)

    def get_last_dagrun(self, include_externally_triggered: bool = False) -> Any:
        from ..runs import DagRun

        runs = DagRun.find(self.dag_id, external_trigger=None if include_externally_triggered else False)
        return runs[-1] if runs else None

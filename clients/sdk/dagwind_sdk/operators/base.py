"""The base of every task: the arguments that all take, its place in the graph, and the hooks of its execution."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

from .. import dates
from ..exceptions import AirflowException, TaskDeferralError, TaskDeferred, Unsupported
from ..graph import scope
from ..graph.deferred import leaves
from ..graph.edges import Bracket, connect
from ..graph.xcom_arg import XComArg
from ..log import LoggingMixin
from ..params import ParamsDict
from ..rendering import Renderer, names_file
from ..signatures import signature
from ..states import TriggerRule, WeightRule
from ..xcom import XCOM_RETURN_KEY

if TYPE_CHECKING:
    import jinja2

    from ..graph.dag import DAG
    from ..graph.group import TaskGroup
    from ..graph.mapping import Expansion
    from .mapped import OperatorPartial


class TaskSettings:
    """The arguments that every task takes. An instance holds only those that it was given, which keeps it small."""

    owner: str = "airflow"
    email: str | Iterable[str] | None = None
    email_on_retry: bool = True
    email_on_failure: bool = True
    retries: int = 0
    retry_delay: timedelta = timedelta(minutes=5)
    retry_exponential_backoff: bool = False
    max_retry_delay: timedelta | None = None
    execution_timeout: timedelta | None = None
    sla: timedelta | None = None
    depends_on_past: bool = False
    ignore_first_depends_on_past: bool = True
    wait_for_downstream: bool = False
    trigger_rule: str = TriggerRule.ALL_SUCCESS
    priority_weight: int = 1
    weight_rule: str = WeightRule.DOWNSTREAM
    queue: str = "default"
    pool: str = "default_pool"
    pool_slots: int = 1
    max_active_tis_per_dag: int | None = None
    max_active_tis_per_dagrun: int | None = None
    executor_config: Mapping[str, Any] | None = None
    do_xcom_push: bool = True
    multiple_outputs: bool = False
    map_index_template: str | None = None
    inlets: Any = ()
    outlets: Any = ()
    task_display_name: str | None = None
    doc: str | None = None
    doc_md: str | None = None
    doc_json: str | None = None
    doc_yaml: str | None = None
    doc_rst: str | None = None
    on_execute_callback: Any = None
    on_success_callback: Any = None
    on_failure_callback: Any = None
    on_retry_callback: Any = None
    on_skipped_callback: Any = None
    # We honour only the defaults of these three.
    run_as_user: str | None = None
    executor: str | None = None
    wait_for_past_depends_before_skipping: bool = False


_SETTINGS = frozenset(TaskSettings.__annotations__) | {"start_date", "end_date"}
_DURATIONS = ("retry_delay", "max_retry_delay", "execution_timeout", "sla")
_STORED_AS = {
    "task_concurrency": "max_active_tis_per_dag",
    "pre_execute": "_pre_execute_hook",
    "post_execute": "_post_execute_hook",
}
#: Accepted by Airflow, and without effect on how a task runs there.
_INERT = frozenset({"provide_context", "xcom_push", "resources", "logger_name", "allow_nested_operators"})
COMMON_ARGUMENTS = _SETTINGS | _INERT | {*_STORED_AS, "task_id", "dag", "task_group", "params", "default_args"}


def group_for(arguments: Mapping[str, Any]) -> TaskGroup | None:
    """The group of a task that is made here and now with these arguments; none if it is in no DAG."""
    return arguments.get("task_group") or scope.current_group(arguments.get("dag") or scope.current_dag())


def defaults_for(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The `default_args` of such a task: the DAG's, its groups', its own."""
    group = group_for(arguments)
    inherited = group.dag.default_args | group.default_args if group else {}
    return inherited | (arguments.get("default_args") or {})


def _with_defaults(init: Callable[..., None]) -> Callable[..., None]:
    """Makes a constructor take the arguments that it names from `default_args`."""
    takes = signature(init)

    @functools.wraps(init)
    def construct(self: BaseOperator, *args: Any, **kwargs: Any) -> None:
        defaults = defaults_for(kwargs)
        for name in takes.names[1 + min(len(args), len(takes.positional) - 1) :]:
            if name in defaults:
                kwargs.setdefault(name, defaults[name])
        init(self, *args, **kwargs)
        if type(self).__init__ is construct:
            self.follow_outputs()

    construct.__dict__["takes"] = takes
    return construct


def apply_defaults(function: Any) -> Any:
    """Airflow 1.10's decorator for what every constructor now does."""
    return function


class BaseOperator(TaskSettings, Bracket, LoggingMixin):
    template_fields: Sequence[str] = ()
    template_ext: Sequence[str] = ()
    template_fields_renderers: ClassVar[dict[str, str]] = {}
    shallow_copy_attrs: Sequence[str] = ()
    operator_extra_links: Collection[Any] = ()
    ui_color, ui_fgcolor = "#fff", "#000"

    start_date, end_date = dates.Moment(), dates.Moment()
    _start_date: datetime | None
    _end_date: datetime | None
    is_setup = is_teardown = on_failure_fail_dagrun = False
    task_group: TaskGroup | None = None
    expansion: Expansion | None = None
    _dag: DAG | None = None
    _params: Mapping[str, Any] | None = None
    _pre_execute_hook: Any = None
    _post_execute_hook: Any = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__init__" in vars(cls):
            cls.__init__ = _with_defaults(cls.__init__)  # type: ignore[method-assign]
        if isinstance(cls.template_fields, str):
            cls.template_fields = (cls.template_fields,)
        if isinstance(cls.template_ext, str):
            cls.template_ext = (cls.template_ext,)

    def __init__(self, task_id: str | None = None, **arguments: Any) -> None:
        if unknown := arguments.keys() - COMMON_ARGUMENTS:
            self._refuse(task_id, min(unknown))
        if not isinstance(task_id, str):
            raise TypeError(f"{self.task_type} needs a `task_id` that is text, not {task_id!r}")
        defaults = defaults_for(arguments)
        self._take_settings(defaults | arguments)
        if "params" in defaults or "params" in arguments:
            self._params = {**(defaults.get("params") or {}), **ParamsDict(arguments.get("params")).declared}
        self.upstream_task_ids: set[str] = set()
        self.downstream_task_ids: set[str] = set()
        self.task_id = task_id
        group = group_for(arguments)
        if group and not scope.sealed:
            self.task_id, self.task_group = group.child_id(task_id), group
            group.dag.add_task(self)
            if scope.brackets:
                scope.brackets[-1][1].append(self)
        elif group:
            self._dag = group.dag

    def _advice(self) -> str:
        """What else to try for an argument that it does not take."""
        return ""

    def _refuse(self, task_id: str | None, argument: str) -> NoReturn:
        from difflib import get_close_matches

        close = get_close_matches(argument, self.argument_names(), 1)
        hint = f"; did you mean `{close[0]}`?" if close else self._advice()
        raise TypeError(f"task `{task_id}`: {self.task_type} takes no argument `{argument}`{hint}")

    def _take_settings(self, given: Mapping[str, Any]) -> None:
        for name, value in given.items():
            if name in _STORED_AS:
                setattr(self, _STORED_AS[name], value)
            elif name in _SETTINGS:
                if value is None:
                    value = getattr(TaskSettings, name, None)
                elif name in _DURATIONS:
                    value = dates.duration(value)
                elif name in ("inlets", "outlets") and not isinstance(value, list):
                    value = list(value) if isinstance(value, tuple | set) else [value]
                setattr(self, name, int(value) if name == "retries" else value)
        if self.wait_for_downstream:
            self.depends_on_past = True
        if self.run_as_user:
            raise Unsupported("dagwind does not honour `run_as_user`; start a worker as that user, on its own `queue`")
        if self.executor not in (None, "LocalExecutor"):
            raise Unsupported("dagwind has no executors; choose a worker with `queue`, or use KubernetesPodOperator")
        if self.wait_for_past_depends_before_skipping:
            raise Unsupported("dagwind does not honour `wait_for_past_depends_before_skipping`; remove it")

    @classmethod
    def modernised(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments, with those that older versions of the operator took in today's form."""
        return arguments

    @classmethod
    def argument_names(cls) -> set[str]:
        constructors = (vars(base).get("__init__") for base in cls.__mro__)
        named = {name for init in constructors if hasattr(init, "takes") for name in vars(init)["takes"].names[1:]}
        return named | COMMON_ARGUMENTS

    @classmethod
    def partial(cls, **arguments: Any) -> OperatorPartial:
        from .mapped import OperatorPartial

        return OperatorPartial(cls, arguments)

    def __repr__(self) -> str:
        return f"<Task({self.task_type}): {getattr(self, 'task_id', '')}>"

    @property
    def task_type(self) -> str:
        return type(self).__name__

    @property
    def operator_name(self) -> str:
        return str(getattr(self, "custom_operator_name", self.task_type))

    @property
    def node_id(self) -> str:
        return self.task_id

    @property
    def output(self) -> XComArg:
        return XComArg(self)

    @property
    def params(self) -> ParamsDict:
        """The DAG's params, then its own."""
        if not isinstance(self._params, ParamsDict):
            inherited = ParamsDict(self._dag.params).declared if self._dag else {}
            self._params = ParamsDict({**inherited, **(self._params or {})})
        return self._params

    @params.setter
    def params(self, params: Mapping[str, Any] | None) -> None:
        self._params = ParamsDict(params).declared

    @property
    def dag(self) -> DAG:
        if self._dag is None:
            raise AirflowException(f"{self} is in no DAG")
        return self._dag

    @dag.setter
    def dag(self, dag: DAG) -> None:
        if dag is not self._dag:
            dag.add_task(self)

    @property
    def dag_id(self) -> str:
        return self._dag.dag_id if self._dag else f"adhoc_{self.owner}"

    def has_dag(self) -> bool:
        return self._dag is not None

    def get_dag(self) -> DAG | None:
        return self._dag

    def mapped_group(self) -> TaskGroup | None:
        return self.task_group and self.task_group.mapped_group()

    @property
    def roots(self) -> Sequence[BaseOperator]:
        return [self]

    leaves = roots

    def get_direct_relative_ids(self, upstream: bool = False) -> set[str]:
        return self.upstream_task_ids if upstream else self.downstream_task_ids

    def get_direct_relatives(self, upstream: bool = False) -> list[BaseOperator]:
        return [self.dag.get_task(task_id) for task_id in sorted(self.get_direct_relative_ids(upstream))]

    def get_flat_relative_ids(self, upstream: bool = False) -> set[str]:
        found: set[str] = set()
        edge = self.get_direct_relative_ids(upstream)
        while edge:
            found |= edge
            edge = {far for near in edge for far in self.dag.get_task(near).get_direct_relative_ids(upstream)} - found
        return found

    def get_flat_relatives(self, upstream: bool = False) -> list[BaseOperator]:
        return [self.dag.get_task(task_id) for task_id in sorted(self.get_flat_relative_ids(upstream))]

    @property
    def upstream_list(self) -> list[BaseOperator]:
        return self.get_direct_relatives(upstream=True)

    @property
    def downstream_list(self) -> list[BaseOperator]:
        return self.get_direct_relatives()

    def templated(self) -> dict[str, Any]:
        return {field: getattr(self, field, None) for field in self.template_fields}

    def follow_outputs(self) -> None:
        """Puts it after the tasks whose outputs are among its templated fields."""
        if not scope.sealed:
            connect([leaf for leaf in leaves(self.templated()) if isinstance(leaf, XComArg)], self)

    def get_template_env(self, dag: DAG | None = None) -> jinja2.Environment:
        from ..templates import environment

        dag = dag or self._dag
        return environment(dag, bool(dag and dag.render_template_as_native_obj))

    def render_template(self, content: Any, context: Mapping[str, Any], jinja_env: Any = None) -> Any:
        return Renderer(self, context, jinja_env).render(content)

    def render_template_fields(self, context: Mapping[str, Any], jinja_env: Any = None) -> None:
        Renderer(self, context, jinja_env).render_fields()

    def _render_nested_template_fields(self, value: Any, context: Any, jinja_env: Any, seen_oids: set[int]) -> None:
        """Providers override this to render inside objects that name no `template_fields`, such as a pod's parts."""
        if id(value) not in seen_oids and (fields := getattr(value, "template_fields", ())):
            seen_oids.add(id(value))
            self._do_render_template_fields(value, fields, context, jinja_env, seen_oids)

    def _do_render_template_fields(
        self, parent: Any, template_fields: Iterable[str], context: Any, jinja_env: Any, seen_oids: set[int]
    ) -> None:
        renderer = Renderer(self, context, jinja_env, seen_oids)
        for field in template_fields:
            if value := getattr(parent, field):
                setattr(parent, field, renderer.render(value))

    def prepare_template(self) -> None:
        """Called before rendering, once the template files that its fields name have been read in."""

    def resolve_template_files(self) -> None:
        from .. import template_files

        for field, value in self.templated().items():
            if isinstance(value, str) and names_file(value, self) and (path := template_files.find(self.dag, value)):
                with open(path, encoding="utf-8-sig") as file:
                    setattr(self, field, file.read())
        self.prepare_template()

    def pre_execute(self, context: Any) -> None:
        if self._pre_execute_hook:
            self._pre_execute_hook(context)

    def execute(self, context: Any) -> Any:
        raise NotImplementedError(f"{self.task_type} has no `execute` method")

    def post_execute(self, context: Any, result: Any = None) -> None:
        if self._post_execute_hook:
            self._post_execute_hook(context, result)

    def on_kill(self) -> None:
        """Called when the task is stopped from outside, or its time is up."""

    def defer(
        self, *, trigger: Any, method_name: str, kwargs: dict[str, Any] | None = None, timeout: Any = None
    ) -> NoReturn:
        raise TaskDeferred(trigger=trigger, method_name=method_name, kwargs=kwargs, timeout=timeout)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any], context: Any) -> Any:
        if next_method == "__fail__":
            raise TaskDeferralError(next_kwargs["error"])
        return getattr(self, next_method)(context, **next_kwargs)

    @staticmethod
    def xcom_push(context: Any, key: str, value: Any) -> None:
        context["ti"].xcom_push(key=key, value=value)

    @staticmethod
    def xcom_pull(
        context: Any, task_ids: Any = None, dag_id: str | None = None, key: str = XCOM_RETURN_KEY, **options: Any
    ) -> Any:
        return context["ti"].xcom_pull(task_ids=task_ids, dag_id=dag_id, key=key, **options)


class BaseOperatorLink:
    """A button in Airflow's web UI. Classes may declare them; nothing shows them."""

"""`@dag`, `@task`, `@task_group`, `@setup`, `@teardown` and `@asset`."""

from __future__ import annotations

import functools
import typing
from collections.abc import Callable, Iterable, Mapping
from types import MethodType
from typing import Any

from .context import KEYS
from .datasets import Dataset
from .exceptions import AirflowException, AirflowSkipException, Unsupported
from .graph.dag import DAG
from .graph.edges import Brackets, connect
from .graph.group import TaskGroup
from .graph.mapping import Expansion, MappedArgument
from .graph.xcom_arg import XComArg
from .operators.base import BaseOperator, defaults_for
from .operators.decorated import decorated_class, get_unique_task_id
from .operators.mapped import MappedOperator
from .signatures import signature

Function = Callable[..., Any]


def _returns_mapping(function: Function) -> bool:
    written = getattr(function, "__annotations__", {}).get("return")
    if isinstance(written, str):
        try:
            written = eval(written, getattr(function, "__globals__", {}))
        except Exception:
            # It may name what is imported only for type checkers.
            return False
    kind = typing.get_origin(written) or written
    return isinstance(kind, type) and issubclass(kind, Mapping)


def _check_call(function: Function, args: tuple[Any, ...], names: Iterable[str], is_whole: bool = True) -> None:
    """Finds at deploy the mistakes that a call would raise in the run. The context fills in what it can."""
    takes, called = signature(function), getattr(function, "__name__", function)
    if len(args) > len(takes.positional) and not takes.takes_any_positional:
        raise TypeError(f"{called}() takes {len(takes.positional)} positional arguments, not {len(args)}")
    if (unknown := set(names) - set(takes.names)) and not takes.takes_any_keyword:
        raise TypeError(f"{called}() takes no argument `{min(unknown)}`")
    if is_whole and (missing := takes.required - {*takes.positional[: len(args)], *names, *KEYS}):
        raise TypeError(f"{called}() needs the argument `{min(missing)}`")


class _Decorated:
    """A function that makes a part of the graph when it is called or expanded."""

    def __init__(self, function: Function, options: dict[str, Any], fixed: dict[str, Any] | None = None) -> None:
        self.function, self.kwargs, self._fixed = function, options, fixed or {}
        functools.update_wrapper(self, function, updated=())  # type: ignore[arg-type]

    def _changed(self, **attributes: Any) -> Any:
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **attributes)
        return copy

    def override(self, **options: Any) -> Any:
        return self._changed(kwargs=self.kwargs | options)

    def partial(self, **arguments: Any) -> Any:
        return self._changed(_fixed=self._fixed | arguments)

    def expand(self, **product: Any) -> Any:
        if twice := product.keys() & self._fixed.keys():
            raise TypeError(f"`{min(twice)}` is given to both `partial` and `expand`")
        _check_call(self.function, (), [*product, *self._fixed], is_whole=False)
        return self._expanded(Expansion(product), strict=True)

    def expand_kwargs(self, kwargs: Any, *, strict: bool = True) -> Any:
        return self._expanded(Expansion(rows=kwargs), strict)

    def _expanded(self, expansion: Expansion, strict: bool) -> Any:
        raise NotImplementedError


class Task(_Decorated):
    is_setup = is_teardown = on_failure_fail_dagrun = False

    def __init__(self, function: Function, operator_class: type[BaseOperator], options: dict[str, Any]) -> None:
        if not callable(function):
            raise TypeError(f"@task decorates a function, and takes its options by name; it was given {function!r}")
        super().__init__(function, options)
        self.operator_class = operator_class

    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> XComArg:
        kwargs = self._defaults(len(args)) | self._fixed | kwargs
        _check_call(self.function, args, kwargs)
        return self._output(self.operator_class(**self._arguments(), op_args=args, op_kwargs=kwargs))

    def _expanded(self, expansion: Expansion, strict: bool) -> XComArg:
        arguments = self._arguments() | {"op_kwargs": self._fixed}
        return self._output(MappedOperator(self.operator_class, arguments, expansion, strict))

    def _defaults(self, positional: int) -> dict[str, Any]:
        """The function's other arguments that `default_args` has."""
        defaults = defaults_for(self.kwargs)
        return {name: defaults[name] for name in signature(self.function).names[positional:] if name in defaults}

    def _arguments(self) -> dict[str, Any]:
        arguments: dict[str, Any] = self.kwargs | {"python_callable": self.function}
        task_id = arguments.get("task_id") or self.function.__name__
        arguments["task_id"] = get_unique_task_id(task_id, arguments.get("dag"), arguments.get("task_group"))
        if arguments.get("multiple_outputs") is None:
            inferred = _returns_mapping(self.function)
            arguments["multiple_outputs"] = defaults_for(arguments).get("multiple_outputs", inferred)
        return arguments

    def _output(self, operator: BaseOperator) -> XComArg:
        if self.function.__doc__ and not (operator.doc or operator.doc_md):
            operator.doc_md = self.function.__doc__
        operator.is_setup = self.is_setup
        if self.is_teardown:
            operator.as_teardown(on_failure_fail_dagrun=self.on_failure_fail_dagrun)
        return operator.output


def task_decorator_factory(
    python_callable: Function | None = None, *, decorated_operator_class: type[BaseOperator], **options: Any
) -> Any:
    if python_callable is None:
        return lambda function: Task(function, decorated_operator_class, options)
    return Task(python_callable, decorated_operator_class, options)


class _TaskForms:
    """`task`: a decorator itself, and the home of `task.branch` and the other forms."""

    _FORMS = (
        *("python", "bash", "sensor", "short_circuit", "virtualenv", "external_python"),
        *("branch", "branch_virtualenv", "branch_external_python"),
    )

    _PROVIDED_BY = {
        **dict.fromkeys(("kubernetes", "kubernetes_cmd"), "cncf-kubernetes"),
        **{"docker": "docker", "pyspark": "apache-spark", "sftp_sensor": "sftp", "sql": "common-sql"},
    }

    def __call__(self, python_callable: Function | None = None, **options: Any) -> Any:
        return self.python(python_callable, **options)

    def __getattr__(self, form: str) -> Any:
        if form in self._FORMS:
            return functools.partial(task_decorator_factory, decorated_operator_class=decorated_class(form))
        if form.startswith("_"):
            raise AttributeError(form)
        from .providers.discovery import task_decorator

        if provided := task_decorator(form):
            return provided
        if provider := self._PROVIDED_BY.get(form):
            raise AttributeError(f"@task.{form} needs apache-airflow-providers-{provider}; add it to requirements.txt")
        raise AttributeError(f"no installed provider has @task.{form}; dagwind itself has {', '.join(self._FORMS)}")

    def skip_if(self, condition: Function, skip_message: str | None = None) -> Callable[[Task], Task]:
        def decorate(decorated: Task) -> Task:
            earlier = decorated.kwargs.get("pre_execute")

            def pre_execute(context: Any) -> None:
                if earlier:
                    earlier(context)
                if condition(context):
                    raise AirflowSkipException(skip_message or "The task's condition says to skip it")

            decorated.kwargs = decorated.kwargs | {"pre_execute": pre_execute}
            return decorated

        return decorate

    def run_if(self, condition: Function, skip_message: str | None = None) -> Callable[[Task], Task]:
        return self.skip_if(lambda context: not condition(context), skip_message)


task = _TaskForms()


def _as_task(function: Any) -> Task:
    if isinstance(function, _Group):
        raise AirflowException("a task group cannot be a setup or a teardown")
    return function if isinstance(function, Task) else typing.cast(Task, task(function))


def setup(function: Any) -> Task:
    decorated = _as_task(function)
    decorated.is_setup = True
    return decorated


def teardown(function: Any = None, *, on_failure_fail_dagrun: bool = False) -> Any:
    if function is None:
        return functools.partial(teardown, on_failure_fail_dagrun=on_failure_fail_dagrun)
    decorated = _as_task(function)
    decorated.is_teardown, decorated.on_failure_fail_dagrun = True, on_failure_fail_dagrun
    return decorated


def context_wrapper(tasks: list[Any]) -> Brackets:
    return Brackets(tasks)


class _Group(_Decorated):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._fill(self._new_group(), *args, **self._fixed | kwargs)

    def _new_group(self) -> TaskGroup:
        named = {"group_id": self.function.__name__, "tooltip": self.function.__doc__ or ""}
        options: dict[str, Any] = {**named, "add_suffix_on_collision": True, **self.kwargs}
        return TaskGroup(**options)

    def _fill(self, group: TaskGroup, /, *args: Any, **kwargs: Any) -> Any:
        with group:
            returned = self.function(*args, **kwargs)
        return group if returned is None else returned

    def _expanded(self, expansion: Expansion, strict: bool) -> Any:
        group = self._new_group()
        if group.mapped_group():
            raise Unsupported(f"the group `{group.group_id}` is expanded inside another; expansions do not nest")
        group.expansion = expansion
        names = expansion.product or [name for name in signature(self.function).names if name not in self._fixed]
        returned = self._fill(group, **self._fixed, **{name: MappedArgument(expansion, name) for name in names})
        connect(expansion.outputs(), group)
        return returned


def task_group(python_callable: Function | str | None = None, **options: Any) -> Any:
    if callable(python_callable):
        return _Group(python_callable, options)
    named = {"group_id": python_callable} if python_callable else {}
    return lambda function: _Group(function, named | options)


def dag(dag_id: Function | str = "", **options: Any) -> Any:
    """The function's arguments become the DAG's params."""
    if callable(dag_id):
        return dag(**options)(dag_id)

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def build(*args: Any, **kwargs: Any) -> DAG:
            with DAG(dag_id or function.__name__, **options) as built:
                built.doc_md = built.doc_md or function.__doc__
                values = _bound(function, args, kwargs)
                function(**{name: built.param(name, value) for name, value in values.items()})
            return built

        return build

    return decorate


def _bound(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a call by name, with the defaults filled in."""
    if not (kwargs or args or signature(function).names):
        return {}
    import inspect

    call = inspect.signature(function).bind(*args, **kwargs)
    call.apply_defaults()
    return {name: value for name, value in call.arguments.items() if name in signature(function).names} | kwargs


def asset(
    *, schedule: Any, name: str | None = None, uri: str | None = None, extra: Any = None, **options: Any
) -> Callable[[Function], Dataset]:
    """Makes a DAG of one task that updates an asset. The function may take `self`, `context` and other assets."""

    def decorate(function: Function) -> Dataset:
        made = Dataset(name or function.__name__, uri, extra=extra, group=options.pop("group", "asset"))
        _assets[made.name] = made

        def run(**context: Any) -> Any:
            known = _assets | {"self": made, "context": context}
            return function(**{each: known.get(each) or Dataset(each) for each in signature(function).names})

        with DAG(options.pop("dag_id", made.name), schedule=schedule, **options):
            task(run, task_id=function.__name__, outlets=[made])()
        return made

    return decorate


_assets: dict[str, Any] = {}

"""What the operators for outside services do in Python: apply the author's functions to what the worker has seen."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, ClassVar

from .. import channel, xcom
from ..connections import BaseHook
from ..exceptions import AirflowException
from ..helpers import merge_dicts
from ..signatures import determine_kwargs
from .builtin import BuiltinOperator, BuiltinSensor, plain
from .response import Response
from .sensor import BaseSensorOperator


def _apply(function: Callable[..., Any], value: Any, context: Any) -> Any:
    return function(value, **determine_kwargs(function, [value], context))


class _Observer(BuiltinOperator):
    def needs_python(self) -> bool:
        return any(getattr(self, name, None) for name in self.function_arguments)

    def can_hand_over(self) -> bool:
        return super().can_hand_over() and not self.needs_python()

    def observe(self, **changes: Any) -> Any:
        """Has the worker make one request or query, and gives what came back."""
        order = self.order()
        order["arguments"] |= plain(changes)
        return channel.call("observe", order)


class _ObservingSensor(_Observer, BuiltinSensor):
    def execute(self, context: Any) -> Any:
        return (BaseSensorOperator if self.needs_python() else BuiltinSensor).execute(self, context)


class _Requester(_Observer):
    ignored_arguments: ClassVar[tuple[str, ...]] = (
        *("tcp_keep_alive", "tcp_keep_alive_idle", "tcp_keep_alive_count", "tcp_keep_alive_interval"),
        *("retry_args", "warn_on_non_idempotent"),
    )
    auth_type: Any = None
    http_conn_id: str
    headers: Any
    request_kwargs: Any

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.headers = self.headers or {}

    def request(self, **changes: Any) -> Any:
        """An `auth_type` may set headers. One that needs the reply, such as digest, cannot work."""
        if self.auth_type:
            connection = BaseHook.get_connection(self.http_conn_id)
            auth = self.auth_type(connection.login, connection.password) if connection.login else self.auth_type()
            signed = auth(SimpleNamespace(headers=dict(changes.get("headers", self.headers))))
            changes |= {"headers": signed.headers, "request_kwargs": {**(self.request_kwargs or {}), "auth": []}}
        seen = self.observe(**changes)
        return seen and Response(**seen)


class _Http(_Requester):
    function_arguments = ("response_check", "response_filter", "pagination_function", "auth_type")
    ignored_arguments = (*_Requester.ignored_arguments, "deferrable")
    response_check: Any = None
    response_filter: Any = None
    pagination_function: Any = None

    def execute(self, context: Any) -> Any:
        if not self.needs_python():
            return super().execute(context)
        response: Any = list(self._pages()) if self.pagination_function else self.request()
        if self.response_check and not _apply(self.response_check, response, context):
            raise AirflowException("`response_check` did not accept the response")
        if self.response_filter:
            return _apply(self.response_filter, response, context)
        return [page.text for page in response] if self.pagination_function else response.text

    def _pages(self) -> Iterator[Response]:
        page = self.request()
        yield page
        while changes := self.pagination_function(page):
            given = {
                name: changes[name] for name in ("endpoint", "data", "headers", "extra_options") if changes.get(name)
            }
            page = self.request(**merge_dicts({name: getattr(self, name) or {} for name in given}, given))
            yield page


class _HttpSensor(_Requester, _ObservingSensor):
    function_arguments = ("response_check", "auth_type")
    response_check: Any = None

    def poke(self, context: Any) -> Any:
        response = self.request()
        return response is not None and (not self.response_check or _apply(self.response_check, response, context))


class _DatabaseUser(_Observer):
    """A database that the worker does not speak is reached through the hook of its provider package."""

    sql: Any
    parameters: Any
    hook_params: Any

    def _conn_id(self) -> Any:
        return next(getattr(self, name) for name in self.declaration["fields"] if name.endswith("conn_id"))

    def needs_provider(self) -> bool:
        if "conn_id" not in self.declaration["fields"]:
            return False
        return BaseHook.get_connection(self._conn_id()).conn_type not in ("postgres", "postgresql", "mysql", "mariadb")

    def needs_python(self) -> bool:
        return super().needs_python() or self.needs_provider()

    def get_db_hook(self) -> Any:
        hook = BaseHook.get_hook(self._conn_id(), self.hook_params)
        if database := getattr(self, "database", None):
            setattr(hook, "database" if hasattr(hook, "database") else "schema", database)
        return hook


class _Cursor:
    """The reading half of a DB-API cursor, over rows that are all here."""

    def __init__(self, columns: list[str] | None, rows: list[Any], count: int) -> None:
        self.description = [(name, *[None] * 6) for name in columns] if columns is not None else None
        self.rowcount = count
        self._rows = (tuple(xcom.decode(row)) for row in rows)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return self._rows

    def fetchone(self) -> tuple[Any, ...] | None:
        return next(self._rows, None)

    def fetchmany(self, size: int = 1) -> list[tuple[Any, ...]]:
        return [row for _, row in zip(range(size), self._rows, strict=False)]

    def fetchall(self) -> list[tuple[Any, ...]]:
        return list(self._rows)


def _all_rows(cursor: Any) -> Any:
    return None if cursor.description is None else cursor.fetchall()


class _Sql(_DatabaseUser):
    function_arguments = ("handler", "output_processor")
    ignored_arguments = ("requires_result_fetch", "retry_on_failure")
    handler: Any = None
    output_processor: Any = None
    autocommit: bool
    return_last: bool
    split_statements: bool | None

    def execute(self, context: Any) -> Any:
        if not self.needs_python():
            return super().execute(context)
        handler = self.handler or _all_rows
        is_single = isinstance(self.sql, str) and (self.return_last or self.split_statements is False)
        if self.needs_provider():
            hook = self.get_db_hook()
            options = {name: getattr(self, name) for name in ("sql", "autocommit", "parameters", "return_last")}
            options |= {} if self.split_statements is None else {"split_statements": self.split_statements}
            output = hook.run(handler=handler if self.do_xcom_push else None, **options)
            results, descriptions = [output] if is_single else output, hook.descriptions
        else:
            cursors = [_Cursor(**seen) for seen in self.observe()][-1 if is_single else 0 :]
            results, descriptions = [handler(each) for each in cursors], [each.description for each in cursors]
        if not self.do_xcom_push:
            return None
        results = self.output_processor(results, descriptions) if self.output_processor else results
        return results[-1] if is_single else results


class _SqlSensor(_DatabaseUser, _ObservingSensor):
    function_arguments = ("success", "failure", "selector")
    success: Any = None
    failure: Any = None
    selector: Any = None
    fail_on_empty: bool

    def poke(self, context: Any) -> Any:
        if self.needs_provider():
            row = next(iter(self.get_db_hook().get_records(self.sql, self.parameters) or ()), None)
            if row is None and self.fail_on_empty:
                raise AirflowException("the query gave no rows, and `fail_on_empty` is set")
        else:
            row = xcom.decode(self.observe())
        if row is None:
            return False
        value = self.selector(tuple(row)) if self.selector else row[0]
        if self.failure and self.failure(value):
            raise AirflowException(f"`failure` holds for the query's result, {value!r}")
        return self.success(value) if self.success else bool(value)


class _Aws(BuiltinOperator):
    ignored_arguments = ("botocore_config", "max_attempts")


class _EmrStepSensor(_Aws, BuiltinSensor):
    pass


class _S3KeySensor(_Aws, _ObservingSensor):
    function_arguments = ("check_fn",)
    check_fn: Any = None
    metadata_keys: Any

    def poke(self, context: Any) -> Any:
        found = xcom.decode(self.observe())
        if found is None or not self.check_fn:
            return found is not None
        names = self.metadata_keys or ("Size", "Key")
        told = (
            [each if "*" in names else {name: each.get(name) for name in names} for each in files] for files in found
        )
        return all(_apply(self.check_fn, files, context) for files in told)


class _Slack(BuiltinOperator):
    ignored_arguments = ("retry_handlers",)


#: The class that each of these operators is built on.
BASES: dict[str, type[BuiltinOperator]] = {
    "HttpOperator": _Http,
    "HttpSensor": _HttpSensor,
    **dict.fromkeys(("SQLExecuteQueryOperator", "PostgresOperator", "MySqlOperator"), _Sql),
    "SqlSensor": _SqlSensor,
    "S3KeySensor": _S3KeySensor,
    **dict.fromkeys(("S3CopyObjectOperator", "EmrAddStepsOperator"), _Aws),
    "EmrStepSensor": _EmrStepSensor,
    **dict.fromkeys(("SlackAPIPostOperator", "SlackWebhookOperator"), _Slack),
}

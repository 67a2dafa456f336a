"""Connections, and the base of the hooks that use them."""

from __future__ import annotations

import json
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from . import channel
from .exceptions import AirflowException, AirflowNotFoundException
from .log import LoggingMixin

#: The query key that carries an `extra` which is not flat text.
_WHOLE_EXTRA = "__extra__"
_FIELDS = ("conn_id", "conn_type", "description", "host", "login", "password", "schema", "port", "extra")


def _normal_type(conn_type: str) -> str:
    return "postgres" if conn_type == "postgresql" else conn_type.replace("-", "_")


def _parsed_if_json(value: Any) -> Any:
    try:
        return json.loads(value)
    except (TypeError, ValueError):
        return value


class Connection(LoggingMixin):
    def __init__(
        self,
        conn_id: str | None = None,
        conn_type: str | None = None,
        description: str | None = None,
        host: str | None = None,
        login: str | None = None,
        password: str | None = None,
        schema: str | None = None,
        port: int | None = None,
        extra: str | dict[str, Any] | None = None,
        uri: str | None = None,
    ) -> None:
        self.conn_id, self.conn_type, self.description = conn_id, conn_type, description
        self.host, self.login, self.password, self.schema, self.port = host, login, password, schema, port
        self.extra = json.dumps(extra) if isinstance(extra, dict) else extra
        if uri:
            self._read_uri(uri)

    def __repr__(self) -> str:
        return self.conn_id or ""

    @classmethod
    def get(cls, conn_id: str) -> Connection:
        found = channel.query("connection", conn_id=str(conn_id))
        if found is None:
            raise AirflowNotFoundException(f"The conn_id `{conn_id}` isn't defined")
        return cls(**found)

    get_connection_from_secrets = get

    @classmethod
    def from_json(cls, value: str, conn_id: str | None = None) -> Connection:
        connection = cls(**{**json.loads(value), "conn_id": conn_id})
        connection.conn_type = connection.conn_type and _normal_type(connection.conn_type)
        connection.port = int(connection.port) if connection.port else None
        return connection

    def to_dict(self) -> dict[str, Any]:
        return {field: getattr(self, field) for field in _FIELDS} | {"extra": self.extra_dejson}

    def as_json(self) -> str:
        return json.dumps({field: value for field, value in self.to_dict().items() if value and field != "conn_id"})

    @property
    def extra_dejson(self) -> dict[str, Any]:
        try:
            extra = json.loads(self.extra or "{}")
        except ValueError:
            self.log.warning("The extra of the connection %s is not JSON", self.conn_id)
            return {}
        return extra if isinstance(extra, dict) else {}

    def get_extra_dejson(self, nested: bool = False) -> dict[str, Any]:
        return {name: _parsed_if_json(value) if nested else value for name, value in self.extra_dejson.items()}

    def get_extra(self) -> str | None:
        return self.extra

    def set_extra(self, value: str | None) -> None:
        self.extra = value

    def get_password(self) -> str | None:
        return self.password

    def set_password(self, value: str | None) -> None:
        self.password = value

    def _read_uri(self, uri: str) -> None:
        scheme, _, rest = uri.partition("://")
        protocol, has_protocol, _ = rest.partition("?")[0].partition("://")
        parts = urlsplit(rest if has_protocol else f"//{rest}")
        self.conn_type = _normal_type(scheme.lower())
        # A host with an escape may be the path of a socket, whose case `hostname` keeps.
        host = unquote(parts.hostname or "")
        self.host = f"{protocol}://{host}" if has_protocol and host else host
        self.login = parts.username and unquote(parts.username)
        self.password = parts.password and unquote(parts.password)
        self.schema, self.port = unquote(parts.path[1:]), parts.port
        if query := dict(parse_qsl(parts.query, keep_blank_values=True)):
            self.extra = query.get(_WHOLE_EXTRA) or json.dumps(query)

    def get_uri(self) -> str:
        protocol, separator, host = (self.host or "").rpartition("://")
        uri = f"{(self.conn_type or '').lower().replace('_', '-')}://{protocol}{separator}"
        user = quote(self.login or "", safe="") + ("" if self.password is None else ":" + quote(self.password, safe=""))
        place = quote(host, safe="") + (f":{self.port}" if self.port else "")
        uri += f"{user}@{place}" if user or place.startswith(":") else place
        if self.schema:
            uri += "/" + quote(self.schema, safe="")
        if self.extra:
            extra = self.extra_dejson
            is_flat = extra and all(isinstance(value, str) for value in extra.values())
            uri += ("?" if self.schema else "/?") + urlencode(extra if is_flat else {_WHOLE_EXTRA: self.extra})
        return uri

    def get_hook(self, *, hook_params: dict[str, Any] | None = None) -> Any:
        from .providers.discovery import hook_class

        hook = hook_class(self.conn_type)
        return hook(**{hook.conn_name_attr: self.conn_id}, **(hook_params or {}))

    def test_connection(self) -> tuple[bool, str]:
        hook = self.get_hook()
        if not hasattr(hook, "test_connection"):
            raise AirflowException(f"{type(hook).__name__} cannot test a connection")
        works, message = hook.test_connection()
        return bool(works), str(message)


class BaseHook(LoggingMixin):
    def __init__(self, source: Any = None, logger_name: str | None = None, **_: Any) -> None:
        """`source` is what Airflow 1.10 made every hook pass."""

    @classmethod
    def get_connection(cls, conn_id: str) -> Connection:
        return Connection.get(conn_id)

    @classmethod
    def get_connections(cls, conn_id: str) -> list[Connection]:
        return [cls.get_connection(conn_id)]

    @classmethod
    def get_hook(cls, conn_id: str, hook_params: dict[str, Any] | None = None) -> Any:
        return cls.get_connection(conn_id).get_hook(hook_params=hook_params)

    def get_conn(self) -> Any:
        raise NotImplementedError

"""The parts of `airflow.utils` that provider packages use, and DAG files hardly ever."""

from __future__ import annotations

import contextlib
import hashlib
import os
import pkgutil
import re
import secrets
import string
import subprocess
import sys
from collections.abc import Iterator, Mapping
from email.message import EmailMessage
from email.utils import formatdate
from pathlib import Path
from types import ModuleType
from typing import Any

from ..exceptions import AirflowException
from ..helpers import import_string

_CONTEXT_VARIABLES = ("DAG_ID", "TASK_ID", "EXECUTION_DATE", "TRY_NUMBER", "DAG_RUN_ID", "DAG_OWNER", "DAG_EMAIL")
AIRFLOW_VAR_NAME_FORMAT_MAPPING = {
    f"AIRFLOW_CONTEXT_{name}": {"default": f"airflow.ctx.{name.lower()}", "env_var_format": f"AIRFLOW_CTX_{name}"}
    for name in _CONTEXT_VARIABLES
}


def context_to_airflow_vars(context: Any, in_env_var_format: bool = False) -> dict[str, str]:
    """What names the running task. The worker has put it in the environment."""
    return {
        names["env_var_format" if in_env_var_format else "default"]: value
        for names in AIRFLOW_VAR_NAME_FORMAT_MAPPING.values()
        if (value := os.environ.get(names["env_var_format"]))
    }


class _FormerModule(ModuleType):
    def __init__(self, name: str, moved: Mapping[str, str]) -> None:
        super().__init__(name)
        self._moved = moved

    def __getattr__(self, name: str) -> Any:
        if name not in self._moved:
            raise AttributeError(name)
        return import_string(self._moved[name])


def add_deprecated_classes(module_imports: Mapping[str, Mapping[str, str]], package: str, *_: Any, **__: Any) -> None:
    """Keeps a package's former modules importable. Each name in them leads to where it is now."""
    for module, moved in module_imports.items():
        sys.modules.setdefault(f"{package}.{module}", _FormerModule(f"{package}.{module}", moved))


def to_boolean(astring: str | None) -> bool:
    return (astring or "").lower() in ("true", "t", "yes", "y", "1")


def get_random_string(length: int = 8, choices: str = string.ascii_letters + string.digits) -> str:
    return "".join(secrets.choice(choices) for _ in range(length))


def convert_camel_to_snake(camel_str: str) -> str:
    return re.sub(r"(?<!^)([A-Z]+)", r"_\1", camel_str).lower()


def validate_key(k: str, max_length: int = 250) -> None:
    if len(k) > max_length or not re.fullmatch(r"[\w.-]+", k):
        raise AirflowException(f"{k!r} must be 1 to {max_length} letters, digits, dashes, dots and underscores")


def md5(data: bytes = b"", /) -> Any:
    return hashlib.md5(data, usedforsecurity=False)


def qualname(thing: Any) -> str:
    named = thing if hasattr(thing, "__qualname__") else type(thing)
    return f"{named.__module__}.{named.__qualname__}".removeprefix("builtins.")


def iter_namespace(ns: ModuleType) -> Iterator[pkgutil.ModuleInfo]:
    return pkgutil.iter_modules(ns.__path__, f"{ns.__name__}.")


@contextlib.contextmanager
def patch_environ(new_env_variables: Mapping[str, str]) -> Iterator[None]:
    earlier = {name: os.environ[name] for name in new_env_variables if name in os.environ}
    os.environ.update(new_env_variables)
    try:
        yield
    finally:
        for name in new_env_variables:
            os.environ.pop(name, None)
        os.environ.update(earlier)


def execute_in_subprocess(cmd: list[str], cwd: str | None = None, env: Mapping[str, str] | None = None) -> None:
    subprocess.run(cmd, cwd=cwd, env=env, check=True)


def _addresses(given: Any) -> list[str]:
    listed = re.split("[,;]", given) if isinstance(given, str) else given or ()
    return [address.strip() for address in listed if address.strip()]


def build_mime_message(
    mail_from: str | None,
    to: Any,
    subject: str,
    html_content: str,
    files: list[str] | None = None,
    cc: Any = None,
    bcc: Any = None,
    mime_subtype: str = "mixed",
    mime_charset: str = "utf-8",
    custom_headers: Mapping[str, Any] | None = None,
) -> tuple[EmailMessage, list[str]]:
    """The message, and all who are to get it."""
    message = EmailMessage()
    headers = {"From": mail_from, "To": ", ".join(_addresses(to)), "Cc": ", ".join(_addresses(cc)), "Subject": subject}
    for name, value in {**headers, "Date": formatdate(localtime=True), **(custom_headers or {})}.items():
        if value:
            message[name] = value
    message.set_content(html_content, subtype="html", charset=mime_charset, cte="base64")
    for file in map(Path, files or ()):
        message.add_attachment(file.read_bytes(), "application", "octet-stream", filename=file.name)
    if files:
        message.set_type(f"multipart/{mime_subtype}")
    return message, [*_addresses(to), *_addresses(cc), *_addresses(bcc)]

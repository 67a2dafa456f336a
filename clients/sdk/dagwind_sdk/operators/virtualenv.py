"""Operators whose function runs in another interpreter. Only its source and its pickled arguments go there."""

from __future__ import annotations

import ast
import importlib
import inspect
import os
import site
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from .. import channel, settings
from ..exceptions import AirflowException, AirflowSkipException, Unsupported
from .python import BranchPythonOperator, PythonOperator

#: The entries of the context that mean something without the SDK.
_PORTABLE = (str, int, float, list, dict, datetime, type(None))

_SCRIPT = """\
from __future__ import annotations
import sys
import {serializer} as _serializer
sys.path += {paths!r}
virtualenv_string_args = {string_args!r}

{source}

with open(sys.argv[1], "rb") as _file:
    _args, _kwargs = _serializer.load(_file)
_result = {name}(*_args, **_kwargs)
with open(sys.argv[2], "wb") as _file:
    _serializer.dump(_result, _file, protocol=4)
"""


def source_without_decorators(function: Any) -> str:
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    if not isinstance(definition, ast.FunctionDef):
        raise AirflowException("only a function made with `def` can run in another interpreter")
    definition.decorator_list = []
    return ast.unparse(definition)


class _OtherInterpreter(PythonOperator):
    #: Whether the other interpreter may import what this one has installed.
    shares_packages = False

    def __init__(
        self,
        *,
        string_args: Iterable[str] | None = None,
        serializer: str | None = None,
        use_dill: bool = False,
        skip_on_exit_code: int | Iterable[int] | None = None,
        env_vars: dict[str, str] | None = None,
        inherit_env: bool = True,
        expect_airflow: bool = True,
        expect_pendulum: bool = False,
        **arguments: Any,
    ) -> None:
        super().__init__(**arguments)
        if not inspect.isfunction(self.python_callable) or self.python_callable.__name__ == "<lambda>":
            raise AirflowException(f"task `{self.task_id}`: only a function made with `def` can run there")
        self.string_args, self.serializer = string_args or [], serializer or ("dill" if use_dill else "pickle")
        if self.serializer not in ("pickle", "dill", "cloudpickle"):
            raise AirflowException(f"task `{self.task_id}`: `serializer` is pickle, dill or cloudpickle")
        self.skip_on_exit_code = [skip_on_exit_code] if isinstance(skip_on_exit_code, int) else skip_on_exit_code or []
        self.env_vars, self.inherit_env, self.expect_pendulum = env_vars or {}, inherit_env, expect_pendulum

    def interpreter(self) -> str:
        raise NotImplementedError

    def determine_kwargs(self, context: Mapping[str, Any]) -> dict[str, Any]:
        wanted = super().determine_kwargs(context)
        entries = {name: self._portable(value) for name, value in wanted.items() if isinstance(value, _PORTABLE)}
        return entries | {name: value for name, value in self.op_kwargs.items() if name in wanted}

    def _portable(self, value: Any) -> Any:
        if isinstance(value, datetime) and not (self.shares_packages or self.expect_pendulum):
            return datetime.fromtimestamp(value.timestamp(), timezone.utc)
        return value

    def execute_callable(self) -> Any:
        serializer = importlib.import_module(self.serializer)
        own_paths = [path for path in sys.path if path.startswith(settings.root)]
        script = _SCRIPT.format(
            serializer=self.serializer,
            paths=own_paths + (site.getsitepackages() if self.shares_packages else []),
            string_args=[str(each) for each in self.string_args],
            source=source_without_decorators(self.python_callable),
            name=self.python_callable.__name__,
        )
        environment = (dict(os.environ) if self.inherit_env else {}) | self.env_vars
        with tempfile.TemporaryDirectory(prefix="dagwind-") as folder:
            files = [Path(folder, name) for name in ("task.py", "arguments", "result")]
            files[0].write_text(script, encoding="utf-8")
            files[1].write_bytes(serializer.dumps((self.op_args, self.op_kwargs), protocol=4))
            status = subprocess.run([self.interpreter(), "-u", "-B", *files], env=environment).returncode
            if status in self.skip_on_exit_code:
                raise AirflowSkipException(f"The interpreter exited with {status}")
            if status:
                raise AirflowException(f"The interpreter exited with {status}")
            return serializer.loads(files[2].read_bytes()) if files[2].exists() else None


class PythonVirtualenvOperator(_OtherInterpreter):
    """The worker makes the environment, once for each set of requirements."""

    template_fields: Sequence[str] = (*PythonOperator.template_fields, "requirements", "index_urls")
    template_ext: Sequence[str] = (".txt",)

    def __init__(
        self,
        *,
        requirements: str | Iterable[str] | None = None,
        python_version: str | float | None = None,
        system_site_packages: bool = True,
        pip_install_options: Iterable[str] | None = None,
        index_urls: str | Iterable[str] | None = None,
        venv_cache_path: Any = None,
        index_urls_from_connection_ids: Any = None,
        **arguments: Any,
    ) -> None:
        super().__init__(**arguments)
        if index_urls_from_connection_ids:
            raise Unsupported("dagwind does not honour `index_urls_from_connection_ids`; template `index_urls` instead")
        self.requirements = [requirements] if isinstance(requirements, str) else list(requirements or ())
        self.index_urls = [index_urls] if isinstance(index_urls, str) else list(index_urls or ())
        self.python_version, self.pip_install_options = python_version, list(pip_install_options or ())
        own_version = f"{sys.version_info.major}.{sys.version_info.minor}."
        self.shares_packages = system_site_packages and own_version.startswith(f"{python_version or 3}.")

    def interpreter(self) -> str:
        indexes = [f"--{'extra-' if place else ''}index-url={url}" for place, url in enumerate(self.index_urls)]
        serializers = [] if self.serializer == "pickle" else [self.serializer]
        wish = {
            "requirements": "\n".join([*self.requirements, *serializers]),
            "python": sys.executable if self.shares_packages else str(self.python_version or sys.executable),
            "options": [*indexes, *self.pip_install_options],
        }
        return str(channel.call("environment", wish))


class ExternalPythonOperator(_OtherInterpreter):
    template_fields: Sequence[str] = (*PythonOperator.template_fields, "python")

    def __init__(self, *, python: str, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.python = python

    def interpreter(self) -> str:
        return self.python


class BranchPythonVirtualenvOperator(PythonVirtualenvOperator, BranchPythonOperator): ...


class BranchExternalPythonOperator(ExternalPythonOperator, BranchPythonOperator): ...


def is_venv_installed() -> bool:
    """Files ask this before they use PythonVirtualenvOperator. The worker fetches uv itself."""
    return True

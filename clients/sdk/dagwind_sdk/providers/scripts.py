"""What `@task.docker` and its kin use to run a function in an interpreter of their own."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from .. import channel
from ..exceptions import Unsupported

#: Its arguments are the files for the function's arguments, its result, `string_args` and an error.
_SCRIPT = """\
from __future__ import annotations
import sys
import {pickling_library} as _serializer

{python_callable_source}

_given = {{"args": (), "kwargs": {{}}}}
if {has_arguments}:
    with open(sys.argv[1], "rb") as _file:
        _given = _serializer.load(_file)
try:
    _result = {python_callable}(*_given["args"], **_given["kwargs"])
except Exception as _error:
    with open(sys.argv[4], "w") as _file:
        _file.write(str(_error))
    raise
with open(sys.argv[2], "wb") as _file:
    if _result is not None:
        _serializer.dump(_result, _file)
"""


class _Serializers(Mapping[str, ModuleType]):
    """Each is imported when it is chosen, since only pickle is sure to be there."""

    _NAMES = ("pickle", "dill", "cloudpickle")

    def __getitem__(self, name: str) -> ModuleType:
        if name not in self._NAMES:
            raise KeyError(name)
        return importlib.import_module(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._NAMES)

    def __len__(self) -> int:
        return len(self._NAMES)


_SERIALIZERS = _Serializers()


def write_python_script(jinja_context: Mapping[str, Any], filename: str, **_: Any) -> None:
    has_arguments = bool(jinja_context["op_args"] or jinja_context["op_kwargs"])
    Path(filename).write_text(_SCRIPT.format(**jinja_context, has_arguments=has_arguments), encoding="utf-8")


def prepare_virtualenv(
    venv_directory: str, python_bin: str, system_site_packages: bool, requirements: list[str] | None = None
) -> str:
    """Gives an interpreter that has the requirements. The worker keeps it, so `venv_directory` stays empty."""
    if system_site_packages:
        raise Unsupported("dagwind makes no environment with system site packages here; list them as requirements")
    wish = {"requirements": "\n".join(requirements or ()), "python": python_bin or sys.executable, "options": []}
    return str(channel.call("environment", wish))

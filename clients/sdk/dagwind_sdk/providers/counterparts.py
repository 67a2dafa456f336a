"""A built-in operator gives way to the provider's class of the same name for what only that can do."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Collection
from typing import Any

from .. import finder


def _paths(name: str) -> list[str]:
    offering = (path for path, names in finder.modules().items() if name in names)
    return [path for path in offering if finder.package_of(path) and not path.startswith(finder.STANDARD)]


@functools.cache
def counterpart(name: str) -> Any:
    """The provider's own class, if its package is installed and has one."""
    for path in filter(finder.is_installed, _paths(name)):
        try:
            return importlib.import_module(path).installed(name)
        except AttributeError:
            continue
    return None


def advice(name: str) -> str:
    """What to add to the refusal of an argument."""
    packages = [finder.package_of(path) for path in _paths(name)]
    if not packages or any(map(finder.is_installed, _paths(name))):
        return ""
    return f"; if the provider's class takes it, add {packages[0]} to requirements.txt"


def taking(name: str, arguments: Collection[str]) -> Any:
    """The provider's class, if it takes all of these arguments."""
    theirs = counterpart(name)
    return theirs if theirs and theirs.argument_names().issuperset(arguments) else None


def needed_by(subclass: type, ours: Any, common: type) -> Any:
    """The provider's class, if `subclass` overrides a method of its own, or uses a member that `ours` lacks."""
    defined = {name for name in vars(subclass) if not name.startswith("__") and not hasattr(common, name)}
    functions = (getattr(member, "__wrapped__", member) for member in vars(subclass).values())
    used = {name for function in functions if hasattr(function, "__code__") for name in function.__code__.co_names}
    wanted = {name for name in defined if callable(vars(subclass)[name]) or not hasattr(ours, name)}
    wanted |= {name for name in used if not hasattr(ours, name)}
    theirs = counterpart(ours.builtin_name) if wanted else None
    return theirs if theirs and any(hasattr(theirs, name) for name in wanted) else None

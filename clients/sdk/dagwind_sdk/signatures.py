"""What a callable takes. Plain functions are read without `inspect`, which is large to import."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple

_CO_VARARGS, _CO_VARKEYWORDS = 0x04, 0x08


class Signature(NamedTuple):
    positional: tuple[str, ...] = ()
    #: The positional names, then the keyword-only ones.
    names: tuple[str, ...] = ()
    required: frozenset[str] = frozenset()
    takes_any_positional: bool = True
    takes_any_keyword: bool = False


def signature(function: Callable[..., Any]) -> Signature:
    if not isinstance(function, FunctionType) or function.__dict__:
        return _inspected(function)
    code = function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    positional = names[: code.co_argcount]
    optional = {*positional[len(positional) - len(function.__defaults__ or ()) :], *(function.__kwdefaults__ or ())}
    takes_any = bool(code.co_flags & _CO_VARARGS), bool(code.co_flags & _CO_VARKEYWORDS)
    return Signature(positional, names, frozenset(names) - optional, *takes_any)


def _inspected(function: Callable[..., Any]) -> Signature:
    import inspect

    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return Signature()
    kinds = {each.kind for each in parameters}
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return Signature(
        tuple(each.name for each in named if each.kind is not each.KEYWORD_ONLY),
        tuple(each.name for each in named),
        frozenset(each.name for each in named if each.default is each.empty),
        inspect.Parameter.VAR_POSITIONAL in kinds,
        inspect.Parameter.VAR_KEYWORD in kinds,
    )


def determine_kwargs(func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `kwargs` that `func` takes beside `args`. No other is read, so a lazy context stays lazy."""
    takes = signature(func)
    filled = takes.positional[: len(args)]
    offered = kwargs if takes.takes_any_keyword else (name for name in takes.names if name in kwargs)
    return {name: kwargs[name] for name in offered if name not in filled}


def make_kwargs_callable(func: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: func(*args, **determine_kwargs(func, args, kwargs))

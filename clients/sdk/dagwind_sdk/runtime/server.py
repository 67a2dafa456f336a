"""The fork server. Each job gets a fresh fork of a parent that has already imported what the job needs.

A parent reads its socket a byte at a time. A byte that carries two descriptors asks for a fork, which gets the first
as its own socket and the second as its output. Any other byte is followed by a frame with a request. A fork says its
pid, and waits for one job. That job may be to load a DAG file and become a parent itself.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import atexit
import gc
import importlib
import os
import sys
from typing import Any, NoReturn

from .. import channel, finder, settings
from . import attempt, loader, rehearsal

#: The libraries that are safe to import in a parent once a fork has needed them, beside the standard one.
_SHAREABLE = frozenset({"dagwind_sdk", "pendulum", "jinja2", "markupsafe", "dateutil"})
_TWO_DESCRIPTORS = _socket.CMSG_SPACE(8)
_KEPT_STATUSES = 1024

#: How the children that did not exit with 0 ended, by pid.
_statuses: dict[int, int] = {}


def main() -> NoReturn:
    """The worker's socket arrives as standard input, which no job may read."""
    control = os.dup(0)
    _point_at_nothing(0)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)  # type: ignore[union-attr]
    channel.attach(control)
    setup = channel.receive()
    settings.timezone, settings.config = setup["timezone"], setup["config"]
    settings.catalog = {name: entry for entry in setup["catalog"] for name in (entry["name"], *entry["aliases"])}
    finder.install()
    loader.install()
    _point_at_nothing(1, 2)
    channel.send("ready", True)
    while True:
        control = _fork_on_request(control)
        # From here on this is a fork, which comes round again only if it is to be a parent.
        ((kind, job),) = channel.receive().items()
        if kind != "warm":
            _do(kind, job)
        _warm(job)


def _point_at_nothing(*descriptors: int) -> None:
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in descriptors:
        os.dup2(nothing, descriptor)
    os.close(nothing)


def _reap(*_: Any) -> None:
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[1]:
                _statuses[ended[0]] = os.waitstatus_to_exitcode(ended[1])
            if len(_statuses) > _KEPT_STATUSES:
                del _statuses[next(iter(_statuses))]
    except ChildProcessError:
        pass


def _status(pid: int) -> int:
    """A fork that has closed its socket is of no more use. Killing one that is already exiting changes nothing."""
    try:
        if not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            os.kill(pid, _signal.SIGKILL)
            ended = os.waitpid(pid, 0)
        return os.waitstatus_to_exitcode(ended[1])
    except (ChildProcessError, ProcessLookupError):
        return _statuses.pop(pid, 0)


def _preload(modules: list[str]) -> None:
    for name in modules:
        try:
            importlib.import_module(name)
        except ImportError:
            # Some entries of `sys.modules` were put there by other modules, and cannot be imported by name.
            continue
    gc.freeze()


def _fork_on_request(control: int) -> int:
    """Serves as a parent for good. It returns only in each fork, with the fork's socket."""
    socket = _socket.socket(fileno=control)
    socket.setblocking(True)
    _signal.signal(_signal.SIGCHLD, _reap)
    # What is frozen is never visited by a fork's collector, so its pages stay shared.
    gc.freeze()
    while True:
        byte, ancillary, _, _ = socket.recvmsg(1, _TWO_DESCRIPTORS)
        if not byte:
            os._exit(0)
        if not ancillary:
            ((kind, request),) = channel.receive().items()
            channel.send("status", _status(request)) if kind == "status" else _preload(request)
            continue
        own, output = memoryview(ancillary[0][2]).cast("i")
        if os.fork() == 0:
            break
        os.close(own)
        os.close(output)
    socket.close()
    _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
    os.setsid()
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    os.set_inheritable(own, False)
    channel.attach(own)
    channel.send("pid", os.getpid())
    return own


def _load_for_forks(file: dict[str, Any]) -> bool:
    """If this says no, each task runs the file itself, and has any error in its own log."""
    from .reads import Watcher

    descriptors, watcher = os.listdir("/dev/fd"), Watcher()
    try:
        with watcher.watching(only_after_environment=True):
            loader.load(file)
    except BaseException:
        return False
    # This worker's environment may have led the file to read what the parser's did not.
    if (reads := watcher.reads())["clock"] or reads["outside"]:
        return False
    # Forks would share the position in a file that was left open, and would lack the threads that were started.
    has_threads = "threading" in sys.modules and sys.modules["threading"].active_count() > 1
    return not has_threads and len(os.listdir("/dev/fd")) <= len(descriptors)


def _warm(job: dict[str, Any]) -> None:
    _preload(job["modules"])
    if not job["file"]:
        rehearsal.rehearse_parse()
    elif _load_for_forks(job["file"]):
        rehearsal.rehearse_attempt()
    else:
        _leave("ready", False)
    _flush()
    _point_at_nothing(1, 2)
    channel.send("ready", True)


def _do(kind: str, job: Any) -> NoReturn:
    known = len(sys.modules)
    if kind == "attempt":
        result = attempt.run(job)
    else:
        from . import chores

        result = getattr(chores, kind)(job)
    if "threading" in sys.modules:
        sys.modules["threading"]._shutdown()
    atexit._run_exitfuncs()
    if kind == "attempt" and len(sys.modules) > known:
        shareable = _SHAREABLE | sys.stdlib_module_names
        result["imported"] = [name for name in list(sys.modules)[known:] if name.partition(".")[0] in shareable]
    _leave("done", result)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        if stream and not getattr(stream, "closed", False):
            stream.flush()


def _leave(kind: str, result: Any) -> NoReturn:
    """Closing the output first lets the worker end the log without waiting for the exit."""
    _flush()
    os.closerange(1, 3)
    channel.send(kind, result)
    os._exit(0)

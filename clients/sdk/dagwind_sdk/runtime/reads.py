"""Notes what a DAG file reads while it runs, to tell whether running it again could give other values."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from .. import settings
from .loader import is_in_bundle

#: The C functions that read the clock or make up a value.
_UNSTEADY = frozenset(
    {
        *(f"{kind}.{name}" for kind in ("datetime", "DateTime") for name in ("now", "utcnow", "today")),
        *("date.today", "Date.today", "time", "time_ns", "localtime", "gmtime", "ctime", "strftime"),
        *("urandom", "Random.random", "Random.getrandbits"),
    }
)
_OUTSIDE_EVENTS = frozenset(
    {"socket.connect", "socket.getaddrinfo", "socket.gethostname", "sqlite3.connect"}
    | {"subprocess.Popen", "os.system", "os.posix_spawn", "os.exec", "os.fork"}
)
_LISTING_EVENTS = frozenset({"os.listdir", "os.scandir"})
#: Date libraries read these for themselves.
_ZONE_FILES = ("/etc/localtime", "/etc/timezone", "/etc/sysconfig/clock", "/etc/conf.d/clock")
#: These read the environment to set themselves up, and not to give its values to the file.
_SELF_CONFIGURING = sys.stdlib_module_names | {"dagwind_sdk", "pendulum", "dateutil", "jinja2"}


def _author_behind(frame: FrameType | None) -> FrameType | None:
    """The bundle's code for which this is done; none if a library does it while it is imported, or for a log."""
    while frame and not is_in_bundle(frame.f_code.co_filename):
        module = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name == "<module>" or module.partition(".")[0] in ("logging", "warnings", "importlib"):
            return None
        frame = frame.f_back
    return frame


def _is_path_library(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(("genericpath", "pathlib"))


class Watcher:
    def __init__(self) -> None:
        self._clock_lines: set[tuple[str, int]] = set()
        self._files: set[str] = set()
        self._outside = self._is_watching = False
        self._installed = tuple(f"{folder}/" for folder in (*sys.path, sys.pycache_prefix) if folder)
        self._start_date_lines: dict[tuple[str, int], bool] = {}

    @contextlib.contextmanager
    def watching(self, *, only_after_environment: bool = False) -> Iterator[None]:
        """Until it reads the environment, a file does on every worker what it did when it was parsed."""
        stat, read = os.stat, type(os.environ).__getitem__
        self._watch_environment()
        if not only_after_environment:
            self._start()
        try:
            yield
        finally:
            self.ignore_clock()
            self._is_watching, os.stat, type(os.environ).__getitem__ = False, stat, read  # type: ignore[method-assign]

    def ignore_clock(self) -> None:
        """Watching it slows every call."""
        sys.setprofile(None)

    def _start(self) -> None:
        if not self._is_watching:
            self._is_watching = True
            sys.addaudithook(self._audit)
            self._watch_existence()
            self._watch_clock()

    def _watch_clock(self) -> None:
        """Python raises no audit event for the clock, but tells a profiler of every call to C."""

        def profile(frame: FrameType, event: str, function: Any) -> None:
            if event == "c_call" and function.__qualname__ in _UNSTEADY and (author := _author_behind(frame)):
                self._clock_lines.add((author.f_code.co_filename, author.f_lineno))

        sys.setprofile(profile)

    def _watch_environment(self) -> None:
        """The environment differs between workers, and between their lives."""
        mapping = type(os.environ)
        read = mapping.__getitem__

        def noting(environment: Any, name: str) -> Any:
            caller = sys._getframe(1)
            while caller.f_back and caller.f_globals.get("__name__") in ("os", "collections.abc", "posixpath"):
                caller = caller.f_back
            package = caller.f_globals.get("__name__", "").partition(".")[0]
            if (package not in _SELF_CONFIGURING or str(name).startswith("AIRFLOW__")) and _author_behind(caller):
                settings.read_environment = True
                self._start()
            return read(environment, name)

        mapping.__getitem__ = noting  # type: ignore[method-assign]

    def _watch_existence(self) -> None:
        """`os.path.exists` and its kin raise no audit event either."""
        stat = os.stat

        def noting(path: Any, **options: Any) -> os.stat_result:
            caller = sys._getframe(1)
            # Resolving a path looks at it too, but tells the file nothing about it.
            while caller.f_back and _is_path_library(caller) and caller.f_code.co_name != "resolve":
                caller = caller.f_back
            if self._is_watching and is_in_bundle(caller.f_code.co_filename):
                self._note_path(path, caller)
            return stat(path, **options)

        os.stat = noting
        if sys.version_info < (3, 11):
            import pathlib

            pathlib._NormalAccessor.stat = staticmethod(noting)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._is_watching:
            # An audit hook cannot be taken off again.
            return
        if event == "open":
            # Were a file that it writes among its inputs, each run would call for another.
            if not arguments[2] & os.O_WRONLY:
                self._note_path(arguments[0] or ".", sys._getframe(1))
        elif event in _LISTING_EVENTS:
            self._note_path(arguments[0] or ".", sys._getframe(1), is_listed=True)
        elif event in _OUTSIDE_EVENTS and _author_behind(sys._getframe(1)):
            self._outside = True

    def _note_path(self, path: Any, frame: FrameType, *, is_listed: bool = False) -> None:
        if isinstance(path, int):
            return
        whole = os.path.abspath(os.fsdecode(path))
        if is_in_bundle(whole):
            # A folder that the author listed, or a file that they looked for in vain, is an input too.
            # `access` is used because `stat` is being watched.
            is_absent, is_folder = not os.access(whole, os.F_OK), os.access(f"{whole}/.", os.F_OK)
            if not (is_absent or is_folder) or ((is_absent or is_listed) and _author_behind(frame)):
                self._files.add(whole)
        elif not (
            f"{whole}/".startswith(self._installed) or whole in (*_ZONE_FILES, os.devnull) or "/zoneinfo/" in whole
        ):
            self._outside |= whole.endswith((".py", ".pyc")) or _author_behind(frame) is not None

    def _feeds_only_start_date(self, place: tuple[str, int]) -> bool:
        if place not in self._start_date_lines:
            from .flow import Flow

            with open(place[0], "rb") as file:
                flow = Flow(file.read(), is_imported=place[0] != settings.file)
            self._start_date_lines[place] = flow.line_feeds_only_start_date(place[1])
        return self._start_date_lines[place]

    def line_of_moving_start_date(self) -> int | None:
        """0 if the line is in another file."""
        places = sorted(filter(self._feeds_only_start_date, self._clock_lines))
        return next((line if file == settings.file else 0 for file, line in places), None)

    def reads(self) -> dict[str, Any]:
        clock = not all(map(self._feeds_only_start_date, self._clock_lines))
        files = [os.path.relpath(path, settings.root) for path in self._files - {settings.file}]
        return {
            "clock": clock,
            "outside": self._outside,
            "environment": settings.read_environment,
            "files": sorted(files),
        }

"""The socket to the worker. Each frame is four bytes of length, then that much JSON.

We send `[number, {kind: body}]`. A call is answered by `[number, {"Ok": value}]` or `[number, {"Err": failure}]`.
"""

from __future__ import annotations

import _thread
import json
import os
import sys
from typing import Any

from . import failures

encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False, separators=(",", ":")).encode
_decode = json.JSONDecoder().raw_decode
_turn = _thread.RLock()
_descriptor = -1
_sent = 0


def attach(descriptor: int) -> None:
    global _descriptor
    _descriptor = descriptor


def _read(count: int) -> bytes:
    parts = []
    while count:
        part = os.read(_descriptor, count)
        if not part:
            # The worker has gone, or wants nothing more; nobody is left to tell.
            os._exit(0)
        parts.append(part)
        count -= len(part)
    return b"".join(parts)


def receive() -> Any:
    return _decode(_read(int.from_bytes(_read(4), "big")).decode())[0]


def send(kind: str, body: Any) -> int:
    global _sent
    _sent += 1
    frame = encode([_sent, {kind: body}]).encode(errors="replace")
    rest = len(frame).to_bytes(4, "big") + frame
    while rest:
        rest = rest[os.write(_descriptor, rest) :]
    return _sent


def _lock_out_forks(command: int) -> None:
    """The task's own forks, such as a `multiprocessing` pool, share the socket. Only Linux can lock one."""
    if sys.platform == "linux":
        os.lockf(_descriptor, command, 0)


def call(kind: str, body: Any = None) -> Any:
    """Asks one of `worker::python::protocol::Call`."""
    return exchange("call", {kind: body})


def exchange(kind: str, body: Any) -> Any:
    with _turn:
        _lock_out_forks(os.F_LOCK)
        try:
            asked = send(kind, body)
            answered, reply = receive()
            # A signal may have cut an earlier call short, and left its answer unread.
            while answered != asked:
                answered, reply = receive()
        finally:
            _lock_out_forks(os.F_ULOCK)
    if "Err" in reply:
        raise failures.rebuild(reply["Err"])
    return reply["Ok"]


def query(name: str, /, **arguments: Any) -> Any:
    """Makes one of the coordinator's `JobCalls`."""
    return call("query", {"call": name, **arguments})

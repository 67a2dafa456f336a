"""What the benchmarks at size share: a server of their own, and ways to call it and to take its measure."""

from __future__ import annotations

import contextlib
import io
import json
import os
import re
import statistics
import subprocess
import tarfile
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import bench  # Also puts `servers` on the path.
import servers
from servers import Server

BINARY = Path(os.environ.get("DAGWIND_BIN", "target/release/dagwind")).resolve()
GRPC_ADDRESS = f"127.0.0.1:{servers.free_port()}"


@contextlib.contextmanager
def serve(**settings: str) -> Iterator[Server]:
    """A server that has the one-task DAG `single`."""
    settings = {"SLOTS": str(bench.SLOTS), "GRPC_LISTEN": GRPC_ADDRESS} | settings
    with (
        tempfile.TemporaryDirectory() as dags,
        servers.start("dagwind", Path(dags), settings=settings) as server,
    ):
        server.ok("PUT", "/dags/single", {"tasks": [bash("only")]})
        yield server


def bash(task_id: str, command: str = ":", **more: Any) -> dict[str, Any]:
    return {"task_id": task_id, "operator": "BashOperator", "bash_command": command, **more}


def upload(server: Server, files: dict[str, str]) -> float:
    """Seconds to deploy a bundle."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text.encode())
            archive.addfile(entry, io.BytesIO(text.encode()))
    headers = {"Authorization": server.authorization, "Content-Type": "application/gzip"}
    request = urllib.request.Request(f"{server.url}/api/v1/bundles/all", packed.getvalue(), headers, method="PUT")
    return timed(lambda: urllib.request.urlopen(request).read())


def timed(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def run(server: Server, dag_id: str) -> str:
    """Run a DAG to success, and return the run's path."""
    made = server.ok("POST", f"/dags/{dag_id}/dagRuns?wait=100", {})
    path = f"/dags/{dag_id}/dagRuns/{made['dag_run_id']}"
    while made["state"] != "success":
        if made["state"] == "failed":
            raise RuntimeError(f"{path} failed: {made}")
        made = server.ok("GET", f"{path}/wait?timeout=100")
    return path


def latency(server: Server, dag_id: str = "single", times: int = 100) -> float:
    """The median time from a trigger to its success, in ms."""
    return statistics.median(timed(lambda: run(server, dag_id)) for _ in range(times)) * 1000


def grpc_seconds(
    server: Server, method: str, message: dict[str, Any], times: int, at_once: bool = False
) -> list[float]:
    """How long each of several calls takes from Python's gRPC client."""
    python = servers.virtualenv("grpc", ["grpcio", "grpcio-tools"]) / "python"
    job = {"address": GRPC_ADDRESS, "authorization": server.authorization, "method": method, "message": message}
    job |= {"times": times, "at_once": at_once}
    return list(
        json.loads(subprocess.check_output([python, Path(__file__).with_name("grpc_calls.py"), json.dumps(job)]))
    )


def cli_seconds(server: Server, words: str, times: int) -> list[float]:
    """How long each of several runs of a command takes."""
    env = os.environ | {"DAGWIND_URL": server.url, "DAGWIND_PASSWORD": servers.PASSWORD}
    command = [BINARY, *words.split()]
    return [timed(lambda: subprocess.run(command, env=env, check=True, capture_output=True)) for _ in range(times)]


def psql(server: Server) -> list[str]:
    return ["psql", "-qAtX", "-v", "ON_ERROR_STOP=1", server.database_url]


def sql(server: Server, statements: str) -> str:
    return subprocess.run(psql(server), input=statements, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def peak_mib(server: Server) -> float:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pids[0]}/status").read_text())[0]) / 1024


def cpu_seconds(server: Server) -> float:
    fields = Path(f"/proc/{server.pids[0]}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def wal_bytes(server: Server) -> float:
    return float(sql(server, "SELECT pg_current_wal_lsn() - '0/0'"))

"""Time dagwind at sizes where an orchestrator usually slows down. Each case gets a server and a Postgres of its own.

python3 growth.py                      # every case, about 18 minutes
python3 growth.py sensors fan_in       # some of them
python3 growth.py --shrink 10 mapped   # at a tenth of the size
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import socket
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import bench  # Also puts `servers` on the path.
import servers
from rig import (
    BINARY,
    GRPC_ADDRESS,
    bash,
    cli_seconds,
    cpu_seconds,
    grpc_seconds,
    latency,
    peak_mib,
    psql,
    run,
    serve,
    sql,
    timed,
    upload,
    wal_bytes,
)
from servers import Server

Figures = dict[str, float]
CASES: dict[str, Callable[[int], Figures]] = {}
PYTHON_DAG = """
from airflow import DAG
from airflow.decorators import task
from airflow.operators.bash import BashOperator

with DAG({name!r}, schedule=None, is_paused_upon_creation=False, max_active_tasks=64):
{body}
"""


def case(measure: Callable[[int], Figures]) -> Callable[[int], Figures]:
    CASES[measure.__name__] = measure
    return measure


def fan(width: int) -> dict[str, Any]:
    names = [f"t{n}" for n in range(width - 1)]
    return {"max_active_tasks": 64, "tasks": [*map(bash, names), bash("join", upstream=names)]}


@case
def mapped(shrink: int) -> Figures:
    """A list, 100,000 Bash tasks expanded over it, and a sum of what they return."""
    count = 100_000 // shrink
    body = f"""
    commands = task(lambda: [f"echo {{n}}" for n in range({count})], task_id="commands")()
    each = BashOperator.partial(task_id="each").expand(bash_command=commands)
    task(lambda parts: sum(map(int, parts)), task_id="total")(each.output)"""
    with serve() as server:
        upload(server, {"wide.py": PYTHON_DAG.format(name="wide", body=body)})
        began, path = time.perf_counter(), run(server, "wide")
        seconds = time.perf_counter() - began
        total = server.ok("GET", f"{path}/taskInstances/total/xcomEntries/return_value?stringify=false")["value"]
        if total != sum(range(count)):
            raise RuntimeError(f"the sum is {total}")
        page = statistics.median(
            timed(lambda: server.ok("GET", f"{path}/taskInstances/each/listMapped")) for _ in range(20)
        )
        return {"tasks/s": count / seconds, "peak MiB": peak_mib(server), "a page of them, ms": page * 1000}


@case
def fan_in(shrink: int) -> Figures:
    """10,000 Bash tasks into one, and what each costs in Postgres."""
    count, size = 10_000 // shrink, "SELECT pg_database_size(current_database())"
    with serve() as server:
        deploy = timed(lambda: server.ok("PUT", "/dags/fan", fan(count)))
        stored, logged = float(sql(server, size)), wal_bytes(server)
        return {
            "deploy s": deploy,
            "tasks/s": count / timed(lambda: run(server, "fan")),
            "stored bytes a task": (float(sql(server, size)) - stored) / count,
            "WAL bytes a task": (wal_bytes(server) - logged) / count,
        }


@case
def due(shrink: int) -> Figures:
    """10,000 DAGs that are due at the same moment, and one that is due alone."""
    count = 10_000 // shrink

    def lateness(server: Server, names: list[str], notice: float) -> Figures:
        moment = (datetime.now(UTC) + timedelta(seconds=notice)).replace(microsecond=0)
        document = {"schedule": "@once", "start_date": moment.isoformat(), "tasks": [bash("only")]}
        deploy = upload(server, {f"{name}.json": json.dumps(document | {"dag_id": name}) for name in names})
        time.sleep((moment - datetime.now(UTC)).total_seconds() + 1)
        theirs = f"FROM task_instances AS task JOIN runs ON run = key WHERE logical_date = '{moment}'"
        ended = f"SELECT count(*) {theirs} AND task.state = 'success'"
        servers.wait_until("the runs", lambda: sql(server, ended) == str(len(names)), 300, 2)
        last = sql(
            server, f"SELECT extract(epoch FROM max(task.started_at) - logical_date) {theirs} GROUP BY logical_date"
        )
        return {"deploy s": deploy, "last task started after s": float(last)}

    with serve() as server:
        alone = lateness(server, ["alone"], 2)["last task started after s"]
        return lateness(server, [f"dag{n}" for n in range(count)], 3 + count / 1000) | {"alone, after ms": alone * 1000}


@case
def sensors(shrink: int) -> Figures:
    """100,000 FileSensors at the default interval, on two slots."""
    runs = 100 // shrink
    tasks = [{"task_id": f"s{n}", "operator": "FileSensor", "filepath": f"/nonexistent/{n}"} for n in range(1000)]
    with serve(SLOTS="2") as server:
        server.ok("PUT", "/dags/waiting", {"max_active_runs": runs, "tasks": tasks})
        began = time.perf_counter()
        for _ in range(runs):
            server.ok("POST", "/dags/waiting/dagRuns", {})
        waiting = "SELECT count(*) FROM task_instances WHERE course LIKE '%subject%'"
        servers.wait_until("the sensors", lambda: sql(server, waiting) == str(runs * len(tasks)), 600, 1)
        started, used, steps = time.perf_counter() - began, cpu_seconds(server), "SELECT max(seq) FROM steps"
        before = int(sql(server, steps))
        time.sleep(60)
        return {
            "all waiting after s": started,
            "% of a core": (cpu_seconds(server) - used) / 60 * 100,
            "steps in a minute": int(sql(server, steps)) - before,
            "MiB": bench.memory(server.pids),
            "one task, ms": latency(server),
        }


@case
def backlog(shrink: int) -> Figures:
    """Other work, before and while 100,000 tasks wait for a full pool."""
    with serve() as server:
        server.ok("PUT", "/dags/fan", fan(500))
        server.ok("POST", "/pools", {"name": "full", "slots": 0})
        server.ok(
            "PUT", "/dags/stuck", {"max_active_runs": 100, "tasks": [bash(f"t{n}", pool="full") for n in range(1000)]}
        )
        before = {"one task before, ms": latency(server), "fan before, tasks/s": 500_000 / latency(server, "fan", 3)}
        for _ in range(100 // shrink):
            server.ok("POST", "/dags/stuck/dagRuns", {})
        return before | {"one task, ms": latency(server), "fan, tasks/s": 500_000 / latency(server, "fan", 3)}


@case
def snapshot(shrink: int) -> Figures:
    """Ten minutes of full load while another client holds a snapshot, so that nothing can be vacuumed."""
    with serve() as server, subprocess.Popen(psql(server), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdin and holder.stdout
        holder.stdin.write(b"BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT txid_current();\n")
        holder.stdin.flush()
        holder.stdout.readline()
        server.ok("PUT", "/dags/fan", fan(500))
        server.ok(
            "PUT", "/dags/short", {"max_active_runs": 64, "tasks": [bash("first"), bash("last", upstream="first")]}
        )
        rounds: list[Figures] = []
        end = time.monotonic() + 600 / shrink
        while time.monotonic() < end:
            wide, short = timed(lambda: run(server, "fan")), bench.run_dag(server, "short", 100)
            poll = timed(lambda: server.ok("GET", "/dags/short/dagRuns?state=running"))
            rounds.append({"fan, tasks/s": 500 / wide, "short runs/s": 100 / short, "poll, ms": poll * 1000})
        tenth = max(1, len(rounds) // 10)
        return {
            f"{when} tenth: {label}": statistics.median(figures[label] for figures in part)
            for when, part in {"first": rounds[:tenth], "last": rounds[-tenth:]}.items()
            for label in rounds[0]
        } | {"one task after, ms": latency(server)}


@case
def log(shrink: int) -> Figures:
    """A task that writes 1 GB."""
    with serve() as server:
        server.ok("PUT", "/dags/loud", {"tasks": [bash("loud", f"yes {'x' * 99} | head -c {10**9 // shrink}")]})
        began, path = time.perf_counter(), run(server, "loud")
        figures = {"s": time.perf_counter() - began, "peak MiB": peak_mib(server)}
        url, headers = f"{server.url}/api/v1{path}/taskInstances/loud/logs/1", {"Authorization": server.authorization}
        request = urllib.request.Request(url, headers=headers | {"Accept": "text/plain"})
        name = {"dag_id": "loud", "run_id": path.rpartition("/")[2], "task_id": "loud"}
        return figures | {
            "read through REST, s": timed(lambda: urllib.request.urlopen(request).read()),
            "gRPC, s": grpc_seconds(server, "StreamLog", {"name": name}, 1)[0],
            "CLI, s": cli_seconds(server, "tasks logs loud loud", 1)[0],
            "peak MiB after": peak_mib(server),
        }


@case
def waits(shrink: int) -> Figures:
    """Other work while 1,000 callers wait for a run and 1,000 follow its events."""
    with serve() as server, contextlib.ExitStack() as stack:
        server.ok("PUT", "/dags/slow", {"tasks": [bash("slow", "sleep 600")]})
        server.ok("POST", "/dags/slow/dagRuns", {"dag_run_id": "slow"})
        before, callers = latency(server), []
        for path in ["/dags/slow/dagRuns/slow/wait?timeout=300", "/events?dag_id=slow"] * (1000 // shrink):
            callers.append(stack.enter_context(socket.create_connection(("127.0.0.1", server.port))))
            callers[-1].sendall(
                f"GET /api/v1{path} HTTP/1.1\r\nHost: x\r\nAuthorization: {server.authorization}\r\n\r\n".encode()
            )
        time.sleep(2)
        figures = {"one task before, ms": before, "one task, ms": latency(server), "MiB": bench.memory(server.pids)}
        began = time.perf_counter()
        server.ok("POST", "/dags/slow/dagRuns/slow/cancel")
        for caller in callers:
            while b"failed" not in (received := caller.recv(65536)):
                if not received:
                    raise RuntimeError("a caller was never told")
        figures["all told after ms"] = (time.perf_counter() - began) * 1000
        server.ok("POST", "/dags/slow/dagRuns", {"dag_run_id": "again"})
        wait = {"dag_id": "slow", "run_id": "again", "timeout_seconds": 3}
        late = max(grpc_seconds(server, "WaitForRun", wait, 1000 // shrink, at_once=True)) - 3
        server.ok("POST", "/dags/slow/dagRuns/again/cancel")
        return figures | {"gRPC waits of 3 s, the last late by ms": late * 1000}


@case
def files(shrink: int) -> Figures:
    """Deploying 1,000 Python files, and starting a Python task from a small file and from one of 10,000 tasks."""
    five = "    for n in range(5): BashOperator(task_id=f't{n}', bash_command='echo {{ ds }}')"
    with serve() as server:
        deploy = upload(server, {f"f{n}.py": PYTHON_DAG.format(name=f"f{n}", body=five) for n in range(1000 // shrink)})
        figures = {"deploy s": deploy}
        for name, count in {"small": 200, "large": 10_000}.items():
            # Only a chain of 200 runs; the rest wait for a pool with no slots.
            body = f"""
    steps = [task(lambda: None, task_id=f"t{{n}}", pool="default_pool" if n < 200 else "none")()
             for n in range({count})]
    for before, after in zip(steps, steps[1:200]): before >> after"""
            upload(server, {f"{name}.py": PYTHON_DAG.format(name=name, body=body)})
            server.ok("POST", f"/dags/{name}/dagRuns", {"dag_run_id": "run"})
            path = f"/dags/{name}/dagRuns/run/taskInstances"
            servers.wait_until(
                "the chain", lambda path=path: server.ok("GET", f"{path}/t199")["state"] == "success", every=1
            )
            first, last = (datetime.fromisoformat(server.ok("GET", f"{path}/t{n}")["end_date"]) for n in (0, 199))
            figures[f"{name} file, ms a task"] = (last - first).total_seconds() / 199 * 1000
        return figures


@case
def remote(shrink: int) -> Figures:
    """The benchmark's fan on the server's own worker, and on a separate one."""
    figures = {}
    for name, slots in {"local": bench.SLOTS, "remote": 0}.items():
        with serve(SLOTS=str(slots)) as server, contextlib.ExitStack() as stack:
            if not slots:
                home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                token = server.ok("POST", "/tokens", {"name": "worker", "scopes": ["worker"]})["token"]
                worker = [BINARY, "worker", "--home", home, "--slots", str(bench.SLOTS)]
                worker += ["--grpc-url", f"http://{GRPC_ADDRESS}"]
                stack.enter_context(servers.process(worker, home / "log", env=os.environ | {"DAGWIND_TOKEN": token}))
            server.ok("PUT", "/dags/fan", fan(bench.SIZES["fan"]))
            figures[f"{name}, tasks/s"] = bench.SIZES["fan"] * 1000 / latency(server, "fan", max(3, 15 // shrink))
    return figures | {"%": figures["remote, tasks/s"] / figures["local, tasks/s"] * 100}


@case
def interfaces(shrink: int) -> Figures:
    """One task, from trigger to success, in ms, through each door."""
    with serve() as server:
        through_grpc = grpc_seconds(server, "TriggerRun", {"dag_id": "single", "wait_seconds": 60}, 100 // shrink)
        through_cli = cli_seconds(server, "dags trigger single --wait", 100 // shrink)
        if server.ok("GET", "/dags/single/dagRuns?state=success")["total_entries"] != 2 * (100 // shrink):
            raise RuntimeError("a call came back before its run had succeeded")
        medians = {"gRPC": statistics.median(through_grpc) * 1000, "CLI": statistics.median(through_cli) * 1000}
        return {"REST": latency(server)} | medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--shrink", type=int, default=1, help="divide every size by this")
    given = parser.parse_args()
    for name in given.cases or CASES:
        figures = CASES[name](given.shrink)
        print(f"{name}:", "; ".join(f"{label} {value:,.1f}" for label, value in figures.items()), flush=True)


if __name__ == "__main__":
    main()

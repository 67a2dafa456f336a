"""Time dagwind at sizes where an orchestrator usually slows down. Each case gets a server and a Postgres of its own.

python3 growth.py                      # every case, about 20 minutes
python3 growth.py sensors fan_in       # some of them
python3 growth.py --shrink 10 mapped   # at a tenth of the size
"""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/conformance/harness"))

import bench
import servers
from servers import Server

Figures = dict[str, float]
CASES: dict[str, Callable[[int], Figures]] = {}
BINARY = Path(os.environ.get("DAGWIND_BIN", "target/release/dagwind")).resolve()
PYTHON_DAG = """
from airflow import DAG
from airflow.decorators import task
from airflow.operators.bash import BashOperator

with DAG({name!r}, schedule=None, is_paused_upon_creation=False, max_active_tasks=64):
{body}
"""
GRPC_CLIENT = """
import grpc, statistics, struct, sys, time
trigger = grpc.insecure_channel(sys.argv[1]).unary_unary("/dagwind.v1.Dagwind/TriggerRun")
def once():
    began = time.perf_counter()
    # dag_id = "single", wait_seconds = 60
    run = trigger(b"\\x0a\\x06single\\x39" + struct.pack("<d", 60), metadata=[("authorization", sys.argv[2])])
    assert b"success" in run
    return time.perf_counter() - began
print(statistics.median(once() for _ in range(100)) * 1000)
"""


def case(measure: Callable[[int], Figures]) -> Callable[[int], Figures]:
    CASES[measure.__name__] = measure
    return measure


@contextlib.contextmanager
def serve(**settings: str) -> Iterator[Server]:
    """A server that has the one-task DAG `single`."""
    with (
        tempfile.TemporaryDirectory() as dags,
        servers.start("dagwind", Path(dags), settings={"SLOTS": str(bench.SLOTS)} | settings) as server,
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
        return {"tasks/s": count / seconds, "peak MiB": peak_mib(server)}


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
def history(shrink: int) -> Figures:
    """The slowest of 100 calls but one, in ms, with 10 million task instances stored."""
    dags, runs = 100, 1000 // shrink
    with serve() as server:
        document = {"tasks": [{"task_id": f"t{n}", "operator": "EmptyOperator"} for n in range(100)]}
        upload(server, {f"{n}.json": json.dumps(document | {"dag_id": f"dag{n}"}) for n in range(dags)})
        sql(server, (Path(__file__).parent / "history.sql").read_text().replace(":runs", str(runs)))
        one = "/dags/dag7/dagRuns/day50"
        paths = {
            "DAGs": "/dags",
            "a DAG's runs": "/dags/dag7/dagRuns?order_by=-execution_date",
            "all runs": "/dags/~/dagRuns",
            "all failed runs": "/dags/~/dagRuns?state=failed",
            "a run's tasks": f"{one}/taskInstances",
            "a DAG's tasks": "/dags/dag7/dagRuns/~/taskInstances",
            "all tasks": "/dags/~/dagRuns/~/taskInstances",
            "all running tasks": "/dags/~/dagRuns/~/taskInstances?state=running",
            "all failed tasks": "/dags/~/dagRuns/~/taskInstances?state=failed",
            "a run's XComs": f"{one}/taskInstances/~/xcomEntries",
            "events": "/eventLogs?order_by=-when",
            "a DAG's events": "/eventLogs?dag_id=dag7",
            "statistics": "/dagStats?dag_ids=dag7",
        }
        calls = {name: ("GET", path, None) for name, path in paths.items()}
        calls["trigger"] = ("POST", "/dags/dag7/dagRuns", {})

        def p99(call: tuple[str, str, Any]) -> float:
            return sorted(timed(lambda: server.ok(*call)) for _ in range(100))[-2] * 1000

        return {name: p99(call) for name, call in calls.items()}


@case
def snapshot(shrink: int) -> Figures:
    """Ten minutes of full load while another client holds a snapshot, so that nothing can be vacuumed."""
    with serve() as server, subprocess.Popen(psql(server), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdin and holder.stdout
        holder.stdin.write(b"BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT txid_current();\n")
        holder.stdin.flush()
        holder.stdout.readline()
        server.ok("PUT", "/dags/fan", fan(500))
        rates, end = [], time.monotonic() + 600 / shrink
        while time.monotonic() < end:
            rates.append(500 / timed(lambda: run(server, "fan")))
        tenth = max(1, len(rates) // 10)
        first, last = statistics.median(rates[:tenth]), statistics.median(rates[-tenth:])
        return {"first tenth, tasks/s": first, "last tenth, tasks/s": last, "one task after, ms": latency(server)}


@case
def log(shrink: int) -> Figures:
    """A task that writes 1 GB."""
    with serve() as server:
        server.ok("PUT", "/dags/loud", {"tasks": [bash("loud", f"yes {'x' * 99} | head -c {10**9 // shrink}")]})
        return {"s": timed(lambda: run(server, "loud")), "peak MiB": peak_mib(server)}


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
        return figures | {"all told after ms": (time.perf_counter() - began) * 1000}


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
    figures, address = {}, f"127.0.0.1:{servers.free_port()}"
    for name, slots in {"local": bench.SLOTS, "remote": 0}.items():
        with serve(SLOTS=str(slots), GRPC_LISTEN=address) as server, contextlib.ExitStack() as stack:
            if not slots:
                home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                token = server.ok("POST", "/tokens", {"name": "worker", "scopes": ["worker"]})["token"]
                worker = [
                    BINARY,
                    "worker",
                    "--home",
                    home,
                    "--slots",
                    str(bench.SLOTS),
                    "--grpc-url",
                    f"http://{address}",
                ]
                stack.enter_context(servers.process(worker, home / "log", env=os.environ | {"DAGWIND_TOKEN": token}))
            server.ok("PUT", "/dags/fan", fan(bench.SIZES["fan"]))
            figures[f"{name}, tasks/s"] = bench.SIZES["fan"] * 1000 / latency(server, "fan", max(3, 15 // shrink))
    return figures | {"%": figures["remote, tasks/s"] / figures["local, tasks/s"] * 100}


@case
def interfaces(shrink: int) -> Figures:
    """One task, from trigger to success, in ms, through each door."""
    address = f"127.0.0.1:{servers.free_port()}"
    grpc = [servers.virtualenv("grpc", ["grpcio"]) / "python", "-c", GRPC_CLIENT, address]
    with serve(GRPC_LISTEN=address) as server:
        command = [BINARY, "dags", "trigger", "single", "--wait"]
        env = os.environ | {"DAGWIND_URL": server.url, "DAGWIND_PASSWORD": servers.PASSWORD}
        calls = [
            timed(lambda: subprocess.run(command, env=env, check=True, capture_output=True))
            for _ in range(100 // shrink)
        ]
        through_grpc = float(subprocess.check_output([*grpc, server.authorization]))
        return {"REST": latency(server), "gRPC": through_grpc, "CLI": statistics.median(calls) * 1000}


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

"""Time every list, and the trigger, with 10 million task instances stored. A figure is the p99 of 100 calls, in ms.

python3 benches/history.py                # about 5 minutes
python3 benches/history.py --shrink 10    # with a tenth of the history
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from rig import Server, cli_seconds, grpc_seconds, serve, sql, timed, upload

DAGS, TASKS, RUNS, CALLS = 100, 100, 1000, 100
FIRST_DAY = datetime(2020, 1, 1)
NAMES = {"dag_id": "dag7", "dag_run_id": "day50", "task_id": "t1", "map_index": -1, "name": "all"}
#: These answer 404 when they have nothing to list.
NEED_ENTRIES = ("queuedEvent", "listMapped")
GRPC_CALLS: list[tuple[str, dict[str, Any]]] = [
    ("ListDags", {}),
    ("ListRuns", {"dag_ids": ["dag7"], "latest_first": True}),
    ("ListRuns", {"states": ["failed"]}),
    ("ListTaskInstances", {"dag_ids": ["dag7"], "run_ids": ["day50"]}),
    ("ListTaskInstances", {"states": ["failed"]}),
    ("TriggerRun", {"dag_id": "dag8"}),
]
COMMANDS = [
    "dags list",
    "dags list-runs -d dag7 --limit 100",
    "tasks states-for-dag-run dag7 day50",
    "dags trigger dag9",
]


def fill(server: Server, runs: int) -> None:
    document = {"tasks": [{"task_id": f"t{n}", "operator": "EmptyOperator"} for n in range(TASKS)]}
    upload(server, {f"{n}.json": json.dumps(document | {"dag_id": f"dag{n}"}) for n in range(DAGS)})
    sql(server, Path(__file__).with_name("history.sql").read_text().replace(":runs", str(runs)))


def lists(server: Server) -> Iterator[str]:
    """Each GET that the API's own document says gives a collection."""
    for path, operations in server.ok("GET", "/openapi.json")["paths"].items():
        reply = json.dumps(operations.get("get", {}).get("responses", {}).get("200"))
        if "Collection" in reply and not any(part in path for part in NEED_ENTRIES):
            query = "?dag_ids=dag7" if path.endswith("dagStats") else ""
            yield path.removeprefix(server.prefix).format(**NAMES) + query


def searches(runs: int) -> list[str]:
    """What people ask of a long history."""
    lately = f"{FIRST_DAY + timedelta(days=runs):%FT%TZ}"
    of_runs = ["", "state=failed", "state=running", "order_by=-execution_date", f"end_date_gte={lately}"]
    of_runs += ["order_by=-start_date"]
    of_tasks = ["", "state=failed", "state=running", "state=success", f"start_date_gte={lately}"]
    of_tasks += [f"execution_date_gte={lately}", f"state=failed&end_date_gte={lately}"]
    of_events = ["order_by=-when", "dag_id=dag7", "dag_id=dag7&run_id=day50", f"after={lately}", "event=failed"]
    of_events += ["dag_id=dag7&order_by=-when"]
    return [
        *(f"/dags/{dag}/dagRuns?{query}" for dag in ("dag7", "~") for query in of_runs),
        *(f"/dags/{dag}/dagRuns/~/taskInstances?{query}" for dag in ("dag7", "~") for query in of_tasks),
        *(f"/dags/{dag}/dagRuns/~/taskInstances/~/xcomEntries" for dag in ("dag7", "~")),
        *(f"/eventLogs?{query}" for query in of_events),
        "/datasets/events?order_by=-timestamp",
        "/datasets/events?source_dag_id=dag7",
    ]


def show(name: str, seconds: list[float]) -> None:
    print(f"{sorted(seconds)[len(seconds) * 99 // 100 - 1] * 1000:8.1f}  {name}", flush=True)


def measure(server: Server, runs: int) -> None:
    calls: list[tuple[str, str, Any]] = [("GET", path, None) for path in [*lists(server), *searches(runs)]]
    calls += [
        ("POST", "/dags/~/dagRuns/list", {"dag_ids": ["dag7", "dag8"], "states": ["failed"]}),
        ("POST", "/dags/~/dagRuns/~/taskInstances/list", {"dag_ids": ["dag7", "dag8"], "state": ["failed"]}),
        ("POST", "/dags/dag7/dagRuns", {}),
    ]
    for call in calls:
        show(" ".join(call[:2]), [timed(lambda call=call: server.ok(*call)) for _ in range(CALLS)])
    for method, message in GRPC_CALLS:
        show(f"gRPC {method} {json.dumps(message)}", grpc_seconds(server, method, message, CALLS))
    for words in COMMANDS:
        show(f"dagwind {words}", cli_seconds(server, words, CALLS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shrink", type=int, default=1, help="divide the history by this")
    runs = RUNS // parser.parse_args().shrink
    with serve() as server:
        fill(server, runs)
        measure(server, runs)


if __name__ == "__main__":
    main()

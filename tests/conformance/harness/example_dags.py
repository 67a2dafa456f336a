"""Compare dagwind's graphs of Airflow's own example DAGs with Airflow's.

    python3 example_dags.py

The files are read from the installed package. One passes if it loads, and gives the same DAGs, task ids and edges.
"""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import servers

#: By file, then DAG: the tasks downstream of each task.
Graphs = dict[str, dict[str, dict[str, list[str]]]]

#: The files that cannot pass, and why.
UNSUPPORTED = {
    "example_kubernetes_executor.py": "it imports a helper from Airflow's own package",
    "example_local_kubernetes_executor.py": "it imports a helper from Airflow's own package",
    "example_subdag_operator.py": "SubDAGs",
    "example_workday_timetable.py": "a timetable written in Python",
    "tutorial_objectstorage.py": "ObjectStoragePath",
}

ASK_AIRFLOW = """
import json, os, sys
import airflow.example_dags
from airflow import models, settings
models.import_all_models()
for table in "slot_pool", "dataset_alias":
    models.Base.metadata.tables[table].create(settings.engine)
folder, graphs = airflow.example_dags.__path__[0], {}
bag = models.DagBag(folder, include_examples=False)
assert not bag.import_errors, bag.import_errors
for dag in bag.dags.values():
    edges = {task.task_id: sorted(task.downstream_task_ids) for task in dag.tasks}
    graphs.setdefault(os.path.relpath(dag.fileloc, folder), {})[dag.dag_id] = edges
with open(sys.argv[1], "w") as file:
    json.dump([folder, graphs], file)
"""


def graphs_in_airflow(python: Path) -> tuple[Path, Graphs]:
    # Several examples leave tasks out unless they find this program.
    tool = servers.virtualenv("virtualenv", ["virtualenv"])
    with tempfile.TemporaryDirectory() as home:
        env = os.environ | {"AIRFLOW_HOME": home, "PATH": f"{os.environ['PATH']}{os.pathsep}{tool}"}
        env |= {"AIRFLOW__LOGGING__LOGGING_LEVEL": "ERROR", "AWS_EC2_METADATA_DISABLED": "true"}
        subprocess.run([python, "-W", "ignore", "-c", ASK_AIRFLOW, f"{home}/graphs.json"], env=env, check=True)
        folder, graphs = json.loads(Path(home, "graphs.json").read_text())
    # Without the `kubernetes` package, two files load but make no DAG.
    return Path(folder), {file.name: {} for file in Path(folder).glob("[a-z]*.py")} | graphs


def graphs_in_dagwind(python: Path, folder: Path, files: set[str]) -> tuple[Graphs, dict[str, str]]:
    """Also the errors, by file. Airflow's interpreter is used for its other packages; the SDK answers for `airflow`."""
    graphs: Graphs = defaultdict(dict)
    with servers.start("dagwind", folder, settings={"PYTHON": str(python)}) as server:

        def listed(path: str, key: str) -> list[dict[str, str]]:
            return list(server.ok("GET", f"{path}?limit=100")[key])

        def name(path: str) -> str:
            return path.removeprefix(f"{folder}/")

        def errors() -> dict[str, str]:
            return {name(each["filename"]): each["stack_trace"] for each in listed("/importErrors", "import_errors")}

        def has_read_all() -> bool:
            return files <= {name(dag["fileloc"]) for dag in listed("/dags", "dags")} | errors().keys()

        servers.wait_until("the files to be read", has_read_all, 300, 0.5)
        for dag in listed("/dags", "dags"):
            tasks = server.ok("GET", f"/dags/{dag['dag_id']}/tasks")["tasks"]
            edges = {task["task_id"]: sorted(task["downstream_task_ids"]) for task in tasks}
            graphs[name(dag["fileloc"])][dag["dag_id"]] = edges
        return graphs, errors()


def main() -> int:
    python = servers.virtualenv("airflow2", servers.PACKAGES["airflow2"]) / "python"
    folder, expected = graphs_in_airflow(python)
    found, errors = graphs_in_dagwind(
        python, folder, {file for file in expected if expected[file]} | UNSUPPORTED.keys()
    )
    differing = {file for file in expected if file in errors or found.get(file, {}) != expected[file]}
    for file in sorted(differing):
        cause = errors.get(file) or f"Airflow: {expected[file]}\ndagwind: {found.get(file)}"
        print(f"{file}: {UNSUPPORTED.get(file, cause)}")
    dags = [found.get(file, {}).get(dag_id) == edges for file in expected for dag_id, edges in expected[file].items()]
    for what, same, count in ("files", len(expected) - len(differing), len(expected)), ("DAGs", sum(dags), len(dags)):
        print(f"{same} of {count} {what} are the same ({same / count:.0%})")
    return int(differing != UNSUPPORTED.keys())


if __name__ == "__main__":
    raise SystemExit(main())

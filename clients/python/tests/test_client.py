"""The generated client against the server of scripts/with-server."""

import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from dagwind_client import connect
from dagwind_client.api.dag import get_dag, get_dag_details, get_tasks
from dagwind_client.api.dag_run import get_dag_runs, post_dag_run
from dagwind_client.api.deployment import put_bundle, put_dag
from dagwind_client.api.task_instance import get_log, get_task_instances
from dagwind_client.models import NewDagRun, Problem, PutDagJsonBody
from dagwind_client.types import File

PROJECT = Path(__file__).parent.parent


@pytest.fixture
def client():
    with connect(os.environ["DAGWIND_URL"], os.environ["DAGWIND_TOKEN"]) as client:
        yield client


def document(dag_id, **arguments):
    task = {"task_id": "load", "operator": "BashOperator", "bash_command": "echo store {{ params.store }}"}
    return {"dag_id": dag_id, "params": {"store": 1}, "tasks": [task | arguments]}


def test_every_operation_was_generated():
    paths = json.loads((PROJECT / "../../openapi/openapi.json").read_text())["paths"]
    operations = {operation["operationId"] for path in paths.values() for operation in path.values()}
    assert operations - {module.stem for module in PROJECT.glob("dagwind_client/api/*/*.py")} == set()


def test_a_document_is_deployed_run_and_read(client):
    deployed = put_dag.sync("py_orders", client=client, body=PutDagJsonBody.from_dict(document("py_orders")))
    assert [(dag.dag_id, dag.change) for dag in deployed.dags] == [("py_orders", "created")]
    assert get_dag_details.sync("py_orders", client=client).is_paused is False
    assert [task.task_id for task in get_tasks.sync("py_orders", client=client).tasks] == ["load"]

    body = NewDagRun.from_dict({"conf": {"store": 7}})
    run = post_dag_run.sync("py_orders", client=client, body=body, wait=120, idempotency_key="build-1")
    assert run.state == "success"
    assert run.start_date <= run.end_date
    repeat = post_dag_run.sync("py_orders", client=client, body=body, idempotency_key="build-1")
    assert repeat.dag_run_id == run.dag_run_id
    assert get_dag_runs.sync("py_orders", client=client).total_entries == 1

    (instance,) = get_task_instances.sync("py_orders", run.dag_run_id, client=client).task_instances
    log = get_log.sync("py_orders", run.dag_run_id, "load", instance.try_number, client=client)
    assert "store 7" in log.content
    assert log.end_of_log


def test_a_bundle_is_deployed(client):
    content = json.dumps(document("py_bundled")).encode()
    entry, archive = tarfile.TarInfo("bundled.yaml"), io.BytesIO()
    entry.size = len(content)
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.addfile(entry, io.BytesIO(content))
    archive.seek(0)
    deployed = put_bundle.sync("py_bundle", client=client, body=File(archive))
    assert (deployed.revision, [dag.dag_id for dag in deployed.dags]) == (1, ["py_bundled"])


def test_a_refusal_is_a_problem(client):
    body = PutDagJsonBody.from_dict(document("py_broken", upstream=["missing"]))
    refused = put_dag.sync("py_broken", client=client, body=body)
    assert isinstance(refused, Problem)
    assert (refused.status, refused.code) == (400, "invalid")
    assert "missing" in refused.detail
    assert get_dag.sync("py_broken", client=client).code == "not_found"


def test_the_example_runs():
    assert "Hello from hello_python" in subprocess.check_output([sys.executable, PROJECT / "example.py"], text=True)

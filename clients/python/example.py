"""Deploys a DAG, runs it and prints its log. Needs DAGWIND_URL and DAGWIND_TOKEN."""

import os
import sys
from typing import TypeVar

from dagwind_client import connect
from dagwind_client.api.dag_run import post_dag_run
from dagwind_client.api.deployment import put_dag
from dagwind_client.api.task_instance import get_log
from dagwind_client.models import NewDagRun, Problem, PutDagJsonBody

Reply = TypeVar("Reply")


def ok(reply: Reply | Problem | None) -> Reply:
    """A refusal is returned, not raised."""
    if isinstance(reply, Problem):
        sys.exit(f"{reply.code}: {reply.detail}")
    if reply is None:
        sys.exit("the server's reply has an unexpected status")
    return reply


client = connect(os.environ["DAGWIND_URL"], os.environ["DAGWIND_TOKEN"])
document = {
    "dag_id": "hello_python",
    "tasks": [{"task_id": "greet", "operator": "BashOperator", "bash_command": "echo Hello from {{ dag.dag_id }}"}],
}

ok(put_dag.sync("hello_python", client=client, body=PutDagJsonBody.from_dict(document)))
run = ok(post_dag_run.sync("hello_python", client=client, body=NewDagRun(), wait=60))
print(ok(get_log.sync("hello_python", run.dag_run_id, "greet", 1, client=client)).content)
sys.exit(run.state != "success")

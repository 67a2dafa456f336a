import textwrap

import pytest
from worker import Bundle, Server

PRELUDE = """\
from datetime import date, datetime, timedelta
from airflow import DAG
from airflow.decorators import task, task_group
from airflow.models import BaseOperator, Variable
from airflow.operators.bash import BashOperator
from airflow.operators.empty import EmptyOperator
from airflow.operators.python import PythonOperator
from airflow.utils.task_group import TaskGroup
START = datetime(2024, 1, 1)
"""


class Authored(Bundle):
    def source(self, text):
        self.write("dag.py", PRELUDE + textwrap.dedent(text))
        return self

    def body(self, text, arguments=""):
        """Writes a file whose one DAG, `d`, has this body."""
        opening = f"with DAG('d', start_date=START, schedule=None, {arguments}) as dag:\n"
        return self.source(opening + textwrap.indent(textwrap.dedent(text), "    "))

    def dag(self, **which):
        parsed = self.parse(**which)
        assert "error" not in parsed, parsed["error"]
        (dag,) = parsed["documents"]
        return dag

    def tasks(self):
        return {task["task_id"]: task for task in self.dag()["tasks"]}

    def edges(self):
        return {f"{before}>{task_id}" for task_id, task in self.tasks().items() for before in task["upstream"]}


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("bytecode"))
    yield server
    server.close()


@pytest.fixture
def bundle(server, tmp_path):
    return Authored(server, tmp_path)

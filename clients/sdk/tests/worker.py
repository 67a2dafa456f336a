"""The worker's end of the protocol, so that tests drive the real fork server without a dagwind binary."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

DATE = "2024-03-01T00:00:00Z"
TAKES_NONE = {"required": False, "default": None, "nullable": True}
REQUIRED = TAKES_NONE | {"required": True}


def declare(name, kind, fields, templated=None, extensions=(), aliases=()):
    entry = {"name": name, "aliases": aliases, "kind": kind, "fields": fields}
    return entry | {"templated": templated or {}, "extensions": extensions}


CATALOG = [
    declare("EmptyOperator", "marker", {}, aliases=["DummyOperator"]),
    declare(
        "BashOperator",
        "action",
        {"bash_command": REQUIRED, "env": TAKES_NONE, "skip_on_exit_code": TAKES_NONE | {"default": 99}},
        {"bash_command": "shell", "env": "text"},
        [".sh"],
    ),
    declare("FileSensor", "sensor", {"filepath": REQUIRED}, {"filepath": "text"}),
]


def send(end, message):
    frame = json.dumps(message).encode()
    end.sendall(len(frame).to_bytes(4, "big") + frame)


def receive(end):
    length = int.from_bytes(end.recv(4, socket.MSG_WAITALL), "big")
    number, message = json.loads(end.recv(length, socket.MSG_WAITALL))
    return number, *next(iter(message.items()))


@dataclass
class Job:
    result: object = None
    log: str = ""
    #: The kind and body of every message before the result.
    said: list = field(default_factory=list)

    @property
    def ending(self):
        return next(iter(self.result["ending"]))

    @property
    def details(self):
        return self.result["ending"][self.ending]

    @property
    def value(self):
        assert self.ending == "succeeded", self.log
        return self.details["value"]


class Server:
    def __init__(self, cache, interpreter=sys.executable, catalog=CATALOG):
        self.control, theirs = socket.socketpair()
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "PYTHON"))}
        environment |= {"PYTHONPATH": str(Path(__file__).parent.parent), "PYTHONPYCACHEPREFIX": str(cache)}
        environment["AWS_EC2_METADATA_DISABLED"] = "true"
        program = "import sys; del sys.path[0]; from dagwind_sdk.runtime.server import main; main()"
        with theirs:
            self.process = subprocess.Popen([interpreter, "-c", program], stdin=theirs, env=environment)
        send(self.control, {"catalog": catalog, "timezone": "UTC", "config": {}})
        assert receive(self.control)[1:] == ("ready", True)
        self.root, self.control = self.control, self.fork(sys.stderr)
        send(self.control, {"warm": {"modules": [], "file": None}})
        assert receive(self.control)[1:] == ("ready", True)

    def fork(self, output):
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self.control, [b"\0"], [theirs.fileno(), output.fileno()])
        assert receive(ours)[1] == "pid"
        return ours

    def can_run_ahead(self, file):
        """Whether one run of the file can serve all its tasks."""
        with self.fork(sys.stderr) as parent:
            send(parent, {"warm": {"modules": [], "file": file}})
            _, kind, is_ready = receive(parent)
            assert kind == "ready"
            return is_ready

    def close(self):
        self.control.close()
        self.root.close()
        self.process.wait()

    def do(self, request, answer):
        job = Job()
        with tempfile.TemporaryFile("w+") as output, self.fork(output) as ours:
            send(ours, request)
            while (message := receive(ours))[1] != "done":
                number, kind, body = message
                kind, body = next(iter(body.items())) if kind == "call" else (kind, body)
                job.said.append((kind, body))
                if kind not in ("rendered", "map_index"):
                    send(ours, [number, {"Ok": answer(kind, body)}])
            output.seek(0)
            job.result, job.log = message[2], output.read()
        return job


class Bundle:
    """A folder with the DAG file `dag.py`, and what its jobs find on the server."""

    def __init__(self, server, root):
        self.server, self.root = server, root
        self.variables, self.connections, self.xcoms, self.conf = {}, {}, [], {}

    def write(self, path, text):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else text.encode())

    def file(self, path="dag.py", airflow_major=None):
        return {"root": str(self.root), "path": path, "airflow_major": airflow_major}

    def parse(self, max_tasks=50_000, **which):
        return self.server.do({"parse": self.file(**which) | {"max_tasks": max_tasks}}, self.answer).result

    def setting(self, task_id, map_index=-1):
        run = {"key": 1, "dag_id": "d", "run_id": "r", "run_type": "manual", "state": "running", "conf": self.conf}
        run |= {"logical_date": DATE, "interval": {"start": DATE, "end": DATE}, "clear_number": 0}
        instance = {"task_id": task_id, "map_index": map_index, "state": "running", "try_number": 1, "max_tries": 0}
        return {"file": self.file(), "volatile": False, "environment": [], "run": run, "try": instance}

    def run(self, task_id, map_index=-1, memo=None):
        job = self.server.do({"attempt": self.setting(task_id, map_index) | {"memo": memo}}, self.answer)
        pushed = [body for kind, body in job.said if kind == "push"]
        if job.ending == "succeeded" and job.value is not None:
            pushed.append(["return_value", job.value])
        self.xcoms += [{"task_id": task_id, "map_index": map_index, "key": k, "value": v} for k, v in pushed]
        return job

    def react(self, task_id, occasion, failure=None):
        request = self.setting(task_id) | {"occasion": occasion, "failure": failure, "reason": None}
        return self.server.do({"callbacks": request}, self.answer)

    def answer(self, kind, body):
        if kind == "context":
            names = ("logical_date", "execution_date", "data_interval_start", "data_interval_end")
            dates = dict.fromkeys(names, DATE) | dict.fromkeys(("prev_execution_date", "next_execution_date"))
            return {"values": {"ds": "2024-03-01"}, "dates": dates}
        if kind == "query":
            return getattr(self, f"_{body['call']}")(body)
        return {"run": {"value": "from the worker", "skip": []}, "quote": "QUOTED", "branch": ["other"]}.get(kind)

    def _variable(self, call):
        return self.variables.get(call["key"])

    def _connection(self, call):
        found = self.connections.get(call["conn_id"])
        return found and found | {"conn_id": call["conn_id"]}

    def _runs(self, call):
        return []

    def _xcoms(self, call):
        query = call["query"]
        return [
            xcom
            for xcom in self.xcoms
            if xcom["key"] == query["key"]
            and xcom["task_id"] in (query["task_ids"] or [xcom["task_id"]])
            and xcom["map_index"] in (query["map_indexes"] or [xcom["map_index"]])
        ]

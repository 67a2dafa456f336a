"""The hooks of Airflow's core, which reach only the worker's own machine."""

from __future__ import annotations

import contextlib
import subprocess
import tempfile
from typing import NamedTuple

from .connections import BaseHook
from .exceptions import AirflowNotFoundException


class SubprocessResult(NamedTuple):
    exit_code: int
    #: The last line.
    output: str


class SubprocessHook(BaseHook):
    sub_process: subprocess.Popen[str] | None = None

    def run_command(
        self,
        command: list[str],
        env: dict[str, str] | None = None,
        output_encoding: str = "utf-8",
        cwd: str | None = None,
    ) -> SubprocessResult:
        with contextlib.nullcontext(cwd) if cwd else tempfile.TemporaryDirectory(prefix="dagwind-") as folder:
            self.sub_process = subprocess.Popen(
                command,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=folder,
                env=env,
                encoding=output_encoding,
                errors="backslashreplace",
            )
            line = ""
            for line in self.sub_process.stdout or ():
                self.log.info("%s", line.rstrip())
            return SubprocessResult(self.sub_process.wait(), line.rstrip())

    def send_sigterm(self) -> None:
        if self.sub_process:
            self.sub_process.terminate()


class FSHook(BaseHook):
    conn_name_attr, default_conn_name = "fs_conn_id", "fs_default"

    def __init__(self, fs_conn_id: str = default_conn_name) -> None:
        try:
            self.basepath = str(self.get_connection(fs_conn_id).extra_dejson.get("path", ""))
        except AirflowNotFoundException:
            if fs_conn_id != self.default_conn_name:
                raise
            self.basepath = "/"

    def get_path(self) -> str:
        return self.basepath

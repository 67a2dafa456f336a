"""examples/ci/pipeline.sh against the server of scripts/with-server."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent.parent / "examples"


def dagwind(*arguments):
    return subprocess.check_output([os.environ["DAGWIND_BIN"], *arguments], text=True)


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    home = tmp_path_factory.mktemp("runner")
    (home / "dagwind").symlink_to(Path(os.environ["DAGWIND_BIN"]).resolve())
    environment = os.environ | {
        "PATH": f"{home}:{os.environ['PATH']}",
        "DAGWIND_HOME": str(home),
        "DAGWIND_TOKEN": dagwind("tokens", "create", "ci", "--scope", "deploy", "--scope", "trigger").strip(),
    }
    return lambda *arguments: subprocess.run(
        [EXAMPLES / "ci/pipeline.sh", *arguments],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def write(folder, dag_id, **arguments):
    task = {"task_id": "load", "operator": "BashOperator", **arguments}
    (folder / "dag.yaml").write_text(json.dumps({"dag_id": dag_id, "tasks": [task]}))


def test_a_repeated_build_makes_one_run(pipeline, tmp_path):
    shutil.copy(EXAMPLES / "sample_hello_world_dag.py", tmp_path)
    for _ in range(2):
        build = pipeline(tmp_path, "hello", "sample_hello_world_dag", "17")
        assert build.returncode == 0, build.stdout
    runs = json.loads(dagwind("dags", "list-runs", "-d", "sample_hello_world_dag", "-o", "json"))
    assert [run["state"] for run in runs if run["run_id"].startswith("manual__")] == ["success"]


def test_a_failed_run_fails_the_build_and_shows_its_log(pipeline, tmp_path):
    write(tmp_path, "ci_failing", bash_command="echo lost $((6 * 7)) rows; exit 1")
    build = pipeline(tmp_path, "failing", "ci_failing", "18")
    assert build.returncode == 1
    assert "lost 42 rows" in build.stdout


def test_a_broken_folder_is_not_deployed(pipeline, tmp_path):
    write(tmp_path, "ci_broken", bash_command="true", upstream=["missing"])
    build = pipeline(tmp_path, "broken", "ci_broken", "19")
    assert build.returncode == 1
    assert "dag.yaml:1" in build.stdout
    assert "ci_broken" not in dagwind("dags", "list", "-o", "json")

import json
import shlex
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import jinja2.nativetypes
import jinja2.sandbox
import pytest

from dagwind_sdk.caller_text import CallerText, render_segments

# The worker's own renderer is held to the same cases.
TRACED = json.loads((Path(__file__).parents[3] / "tests/integration/template/traced.json").read_text(encoding="utf-8"))
CONF = {"x": "a; b", "list": ["c d", "e"], "map": {"k y": 1}, "table": "t u", "city": "서울", "n": -1}
DEFAULTS = {"table": "orders", "city": "서울", "flags": "-l -a"}
XCOMS = {"passed": {"inner": ["a; b"]}, "assembled": "echo one; echo two"}


def command(source, environment=jinja2.sandbox.SandboxedEnvironment, is_file=False):
    """The rendered text, with single quotes around each piece of caller text that needs them."""
    env = environment(
        undefined=jinja2.StrictUndefined,
        extensions=["jinja2.ext.do"],
        loader=jinja2.DictLoader(
            {
                "lib": "{% macro say(text) %}echo {{ text }}{% endmacro %}",
                "inner": "echo {{ params.x }}",
                "outer.sh": "{% import 'lib' as lib %}{{ lib.say(params.x) }}; {% include 'inner' %}",
            }
        ),
    )
    env.filters.update(shout=str.upper, quoted=shlex.quote, in_folder=lambda name: f"/data/{name}")
    env.globals.update(pick=lambda run, key: run.conf[key], listing=lambda name: f"cd /data && ls {name}")
    run = SimpleNamespace(conf=CONF, run_id="scheduled__2024-02-29T00:00:00+00:00")
    context = {
        "params": {**DEFAULTS, **CONF},
        "dag_run": run,
        "run_id": run.run_id,
        "ti": SimpleNamespace(dag_run=run, xcom_pull=lambda task, dag_id=None: "f; g" if dag_id else XCOMS[task]),
        "task": SimpleNamespace(rendered_before="a; b"),
        "var": {"value": SimpleNamespace(flags="a; b")},
        "macros": SimpleNamespace(json=json),
        "logical_date": datetime(2024, 2, 29),
    }
    caller = CallerText(CONF, run.run_id, DEFAULTS, lambda dag_id, prior: [{"y": "f; g"}])
    segments = [
        item for segment in render_segments(env, source, context, caller, is_file=is_file) for item in segment.items()
    ]
    return "".join(
        shlex.quote(text) if origin == "caller" and not text.isalnum() else text for origin, text in segments
    )


@pytest.mark.parametrize("environment", [jinja2.sandbox.SandboxedEnvironment, jinja2.nativetypes.NativeEnvironment])
@pytest.mark.parametrize(("source", "expected"), TRACED)
def test_caller_text_is_followed_through_the_template(source, expected, environment):
    assert command(source, environment) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("echo {{ params.x | shout }}", "echo 'A; B'"),
        ("echo {{ params.x | in_folder }}", "echo /data/'a; b'"),
        ("{{ listing(params.x) }}", "cd /data && ls 'a; b'"),
        ("echo {{ pick(dag_run, 'x') }} {{ task.rendered_before }}", "echo 'a; b' 'a; b'"),
        ("echo {{ params.x | quoted | safe }}", "echo 'a; b'"),
        ("echo {{ ('a' | e) + params.x }} {{ params.x | e }}", "echo a'a; b' 'a; b'"),
    ],
)
def test_caller_text_is_followed_through_the_authors_python(source, expected):
    assert command(source) == expected


def test_caller_text_is_followed_through_other_files():
    assert command("outer.sh", is_file=True) == "echo 'a; b'; echo 'a; b'"

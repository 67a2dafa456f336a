import sys

import pytest


def test_a_plain_task_imports_nothing_and_says_one_thing(bundle):
    job = bundle.body("PythonOperator(task_id='t', python_callable=lambda ti: None)").run("t")
    assert job.said == []
    assert not {"pendulum", "jinja2", "logging", "inspect", "asyncio"} & set(job.result["imported"])


def test_xcoms_keep_their_types(bundle):
    bundle.body("""
        from decimal import Decimal
        from datetime import time, timezone
        VALUE = [START, START.replace(tzinfo=timezone.utc), date(2024, 1, 2), time(3, 4), timedelta(seconds=1.5)]
        VALUE += [Decimal("1.10"), (1, (2,)), {3}, frozenset({4}), b"\\xff", {"__dagwind__": "set", "value": [1]}]
        task(lambda got: got == VALUE, task_id="check")(task(lambda: VALUE, task_id="make")())
    """)
    assert bundle.run("make").value[6] == {"__dagwind__": "tuple", "value": [1, {"__dagwind__": "tuple", "value": [2]}]}
    assert bundle.run("check").value is True


@pytest.mark.parametrize(("value", "says"), [("object()", "builtins.object"), ("float('nan')", "nan"), ("2**70", "64")])
def test_other_xcoms_fail_the_task(bundle, value, says):
    job = bundle.body(f"task(lambda: {value}, task_id='t')()").run("t")
    assert job.ending == "failed"
    assert says in job.details["message"]


@pytest.mark.parametrize(
    ("expansion", "values"),
    [
        ("expand(a=[1, 2], b=letters)", [[1, "x"], [1, "y"], [2, "x"], [2, "y"]]),
        ("partial(b='{{ ds }}').expand(a=letters.map(str.upper))", [["X", "2024-03-01"], ["Y", "2024-03-01"]]),
        ("expand_kwargs(letters.zip(letters).map(lambda pair: dict(zip('ab', pair))))", [["x", "x"], ["y", "y"]]),
        ("partial(b=0).expand(a=letters.concat(letters))", [["x", 0], ["y", 0], ["x", 0], ["y", 0]]),
    ],
)
def test_each_instance_gets_its_own_arguments(bundle, expansion, values):
    bundle.body(
        f"letters = task(lambda: ['x', 'y'], task_id='letters')()\ntask(lambda a, b: [a, b], task_id='t').{expansion}"
    )
    bundle.run("letters")
    assert [bundle.run("t", index).value for index in range(len(values))] == values


def test_what_a_task_returned_is_never_a_template(bundle):
    bundle.body("""
        texts = task(lambda: ["{{ ds }}"], task_id="texts")()
        task(lambda text: text, task_id="whole")(texts)
        task(lambda text: text, task_id="each").expand(text=texts)
        PythonOperator.partial(task_id="classic", python_callable=lambda text: text).expand(op_args=texts.zip())
    """)
    bundle.run("texts")
    assert bundle.run("whole").value == ["{{ ds }}"]
    assert bundle.run("each", 0).value == bundle.run("classic", 0).value == "{{ ds }}"


def test_a_mapped_instance_keeps_the_settings_of_its_task(bundle):
    bundle.body("""
        def describe(n, task): return [task.retries, task.dag_id, sorted(task.upstream_task_ids), task.task_id]
        with TaskGroup("g"):
            EmptyOperator(task_id="first") >> task(describe, retries=3).expand(n=[0])
    """)
    assert bundle.run("g.describe", 0).value == [3, "d", ["g.first"], "g.describe"]


def test_templates_are_real_python(bundle):
    bundle.body(
        "task(lambda *values: list(values), task_id='t')('{{ [1, 2] | twice }}', "
        "'{{ (logical_date - macros.dateutil.relativedelta.relativedelta(months=1)) | ds | length }}')",
        "render_template_as_native_obj=True, user_defined_filters={'twice': lambda items: items * 2}",
    )
    assert bundle.run("t").value == [[1, 2, 1, 2], 10]


def test_caller_text_in_a_command_goes_to_the_worker_to_be_quoted(bundle):
    bundle.conf["name"] = "a; b"
    job = bundle.body("task.bash(lambda: 'echo {{ dag_run.conf.name }}', task_id='t')()").run("t")
    assert dict(job.said)["quote"]["text"] == {"segments": [{"author": "echo "}, {"caller": "a; b"}]}
    assert (job.ending, job.details["order"]["arguments"]["bash_command"]) == ("handed_over", "QUOTED")


def test_a_subclass_gets_the_result_of_the_built_in(bundle):
    bundle.body("""
        class Loud(BashOperator):
            def execute(self, context):
                return super().execute(context).upper()
        Loud(task_id="t", bash_command="x")
        task(lambda: BashOperator(task_id="t", bash_command="x").execute({}), task_id="by_hand")()
    """)
    assert (bundle.run("t").value, bundle.run("by_hand").value) == ("FROM THE WORKER", "from the worker")


def test_hooks_run_in_order(bundle):
    bundle.body("""
        def say(word): return lambda *_: print(word)
        def broken(context): raise ValueError
        hooks = {"pre_execute": say("@pre"), "post_execute": say("@post"), "on_execute_callback": [broken, say("@on")]}
        PythonOperator(task_id="t", python_callable=say("@task"), **hooks)
    """)
    assert [line for line in bundle.run("t").log.split() if line[0] == "@"] == ["@pre", "@on", "@task", "@post"]


def test_threads_and_exit_handlers_finish_before_the_result(bundle):
    bundle.body("""
        @task
        def t():
            import atexit, logging, threading
            threading.Timer(0.05, logging.info, ["from a thread"]).start()
            atexit.register(print, "at exit", end="")
        t()
    """)
    assert bundle.run("t").log.endswith("INFO - from a thread\nat exit")


def test_a_wait_for_a_time_keeps_no_process(bundle):
    bundle.body("""
        from airflow.triggers.temporal import DateTimeTrigger
        class Nap(BaseOperator):
            def execute(self, context):
                self.defer(trigger=DateTimeTrigger(START), method_name="wake", kwargs={"pair": (1, 2)})
            def wake(self, context, event, pair):
                return f"{event.year} {pair}"
        Nap(task_id="t")
    """)
    first = bundle.run("t")
    assert (first.ending, first.details["until"]) == ("suspended", "2024-01-01T00:00:00+00:00")
    assert bundle.run("t", memo=first.details["memo"]).value == "2024 (1, 2)"


@pytest.mark.parametrize(("seconds", "ending"), [(0, "succeeded"), (60, "failed")])
def test_other_triggers_run_in_the_task_until_their_timeout(bundle, seconds, ending):
    bundle.body(f"""
        import asyncio
        from airflow.triggers.base import BaseTrigger, TriggerEvent
        class Bell(BaseTrigger):
            async def run(self):
                await asyncio.sleep({seconds})
                yield TriggerEvent("rang")
        class Wait(BaseOperator):
            def execute(self, context):
                self.defer(trigger=Bell(), method_name="wake", timeout=0.2)
            def wake(self, context, event):
                assert event == "rang"
        Wait(task_id="t")
    """)
    job = bundle.run("t")
    assert (job.said, job.ending) == ([("defer", "the trigger Bell")], ending)


def test_metadata_reaches_the_outlets(bundle):
    bundle.body("""
        from airflow.datasets import Dataset, DatasetAlias
        from airflow.datasets.metadata import Metadata
        @task(outlets=[Dataset("a"), DatasetAlias("any")])
        def t(outlet_events):
            yield Metadata(Dataset("a"), {"rows": 1})
            outlet_events[DatasetAlias("any")].add(Dataset("b"), extra={"rows": 2})
        t()
    """)
    extras = dict(bundle.run("t").details["effects"]["outlet_extras"])
    assert extras == {"a": {"rows": 1}, "b": {"rows": 2}, "x-alias:any": {}}


def test_a_function_runs_in_another_interpreter(bundle):
    bundle.body(f"""
        @task.external_python(python={sys.executable!r})
        def t(n, logical_date):
            import sys
            return [n + logical_date.month, "dagwind_sdk" in sys.modules]
        t(1)
    """)
    assert bundle.run("t").value == [4, False]


@pytest.mark.parametrize(
    ("error", "seen"),
    [
        ("KeyError('k')", "True KeyError('k')"),
        ("Odd(1, 2)", "True Odd('1 of 2')"),
        ("OSError(2, 'gone')", "True FileNotFoundError(2, 'gone')"),
    ],
)
def test_a_callback_gets_the_exception_back(bundle, error, seen):
    bundle.body(f"""
        class Odd(Exception):
            def __init__(self, part, whole): super().__init__(f"{{part}} of {{whole}}")
        def fail(): raise {error}
        def note(context): print(isinstance(context["exception"], type({error})), repr(context["exception"]))
        PythonOperator(task_id="t", python_callable=fail, on_failure_callback=note)
    """)
    assert bundle.react("t", "failure", bundle.run("t").details).log.strip() == seen


@pytest.mark.parametrize(
    "uri",
    ["postgres://me:p%40ss@db:5432/sales?sslmode=require", "http://https://api.example.com", "aws:///?region=eu"],
)
def test_a_connection_survives_its_uri(bundle, uri):
    bundle.body(
        f"from airflow.models import Connection\ntask(lambda: Connection(uri={uri!r}).get_uri(), task_id='t')()"
    )
    assert bundle.run("t").value == uri


@pytest.mark.parametrize(
    ("made", "fields"),
    [
        ("Connection(uri='postgresql://[::1]:5432')", ["postgres", "::1", 5432]),
        ("Connection(uri='MySQL://DB.example.com')", ["mysql", "db.example.com", None]),
        ("Connection(uri='postgres://%2Fvar%2FRun')", ["postgres", "/var/Run", None]),
        ("""Connection.from_json('{"conn_type": "postgresql", "port": "5432"}')""", ["postgres", None, 5432]),
    ],
)
def test_a_connection_is_read_as_the_worker_reads_it(bundle, made, fields):
    bundle.body(f"""
        from airflow.models import Connection
        made = {made}
        task(lambda: [made.conn_type, made.host, made.port], task_id="t")()
    """)
    assert bundle.run("t").value == fields


def test_extras_may_hold_json_as_text(bundle):
    bundle.body("""
        from airflow.models import Connection
        task(lambda: Connection(extra={"a": "[1]", "b": "x", "c": 2}).get_extra_dejson(nested=True), task_id="t")()
    """)
    assert bundle.run("t").value == {"a": [1], "b": "x", "c": 2}


@pytest.mark.parametrize("arguments", ["ti.dag_run, None, tasks", "ti, tasks", "ti=ti, tasks=tasks"])
def test_skip_takes_the_arguments_of_airflow_2_and_3(bundle, arguments):
    bundle.body(f"""
        from airflow.models import SkipMixin
        tasks = [EmptyOperator(task_id="later")]
        task(lambda ti: SkipMixin().skip({arguments}), task_id="t")() >> tasks
    """)
    assert bundle.run("t").details["effects"]["skip"] == ["later"]


def test_a_branch_may_be_named_by_an_iterator(bundle):
    bundle.body("""
        from airflow.models import SkipMixin
        task(lambda ti: SkipMixin.skip_all_except(ti, iter(["kept"])), task_id="t")()
    """)
    assert dict(bundle.run("t").said)["branch"] == ["kept"]

import pytest

BASH = "BashOperator(task_id='t', bash_command="


@pytest.mark.parametrize(
    ("body", "arguments", "runner"),
    [
        ("EmptyOperator(task_id='t')", "", "nothing"),
        (BASH + "'echo {{ ds }}', on_failure_callback=print)", "user_defined_macros={'shout': print}", "builtin"),
        ("type('Pink', (BashOperator,), {'ui_color': 'pink'})(task_id='t', bash_command='x')", "", "builtin"),
        ("BashOperator.partial(task_id='t').expand(bash_command=task(list)())", "", "builtin"),
        (BASH + "'echo {{ shout() }}')", "user_defined_macros={'shout': print}", "python"),
        (BASH + "'echo {{ params.day.year }}')", "params={'day': START}", "python"),
        (BASH + "'x', on_execute_callback=print)", "", "python"),
        (BASH + "'x', output_processor=int)", "", "python"),
        (BASH + "task(list)())", "", "python"),
        (BASH + "'missing.sh')", "", "python"),
        (BASH + "f'cat {__file__}')", "", "python"),
        ("type('Loud', (BashOperator,), {'on_kill': print})(task_id='t', bash_command='x')", "", "python"),
        ("BashOperator.partial(task_id='t').expand(bash_command=task(list)().map(str))", "", "python"),
    ],
)
def test_python_is_started_only_when_needed(bundle, body, arguments, runner):
    assert bundle.body(body, arguments).tasks()["t"]["runner"] == runner


def test_template_files_are_read_in_unless_a_space_follows(bundle):
    bundle.write("scripts/load.sh", "\ufeffecho {{ ds }}\r\n")
    bundle.body(
        "BashOperator(task_id='file', bash_command='load.sh'), BashOperator(task_id='text', bash_command='load.sh ')",
        "template_searchpath='scripts'",
    )
    assert [task["arguments"]["bash_command"] for task in bundle.tasks().values()] == ["echo {{ ds }}\n", "load.sh "]
    assert bundle.parse()["reads"]["files"] == ["scripts/load.sh"]


def test_none_is_passed_on_only_where_it_differs_from_the_default(bundle):
    bundle.body(BASH + "'x', env=None, skip_on_exit_code=None)")
    assert bundle.tasks()["t"]["arguments"] == {"bash_command": "x", "skip_on_exit_code": None}


def test_what_is_stored_names_no_address(bundle):
    bundle.body("PythonOperator(task_id='t', python_callable=print, op_args=[object(), lambda: 1, {'b', 'a'}])")
    assert bundle.tasks()["t"]["arguments"]["op_args"] == ["<object>", "<lambda>", ["a", "b"]]


@pytest.mark.parametrize(
    ("source", "clock", "moves"),
    [
        ("dag = DAG('d', start_date=datetime.now() - timedelta(days=1))", False, True),
        ("import pendulum\nfirst = pendulum.today().add(days=-1)\ndag = DAG('d', start_date=first)", False, True),
        (
            "import airflow\nargs = {'start_date': airflow.utils.dates.days_ago(2)}\nd = DAG('d', default_args=args)",
            False,
            True,
        ),
        ("now = datetime.now()\ndag = DAG('d', start_date=now, description=f'{now}')", True, False),
        ("dag = DAG('d', start_date=START, params={'start_date': str(date.today())})", True, False),
        ("import pendulum\ndag = DAG('d', description=str(pendulum.now()))", True, False),
        ("import uuid\ndag = DAG('d', description=str(uuid.uuid4()))", True, False),
        (
            "import logging, pendulum\nlogging.info(START.strftime('%F'))\ndag = DAG('d', start_date=START)",
            False,
            False,
        ),
        ("def later(): return datetime.now()\ndag = DAG('d', start_date=START)", False, False),
    ],
)
def test_the_clock_makes_a_file_volatile_unless_it_feeds_only_start_date(bundle, source, clock, moves):
    parsed = bundle.source(source).parse()
    assert (parsed["reads"]["clock"], parsed["reads"]["outside"]) == (clock, False)
    assert [warning["kind"] for warning in parsed["warnings"]] == ["moving start_date"] * moves


@pytest.mark.parametrize(
    ("source", "outside"),
    [
        ("os.listdir('/')", True),
        ("os.path.exists('/srv/flag')", True),
        ("pathlib.Path('/srv/flag').exists()", True),
        ("import subprocess; subprocess.run('true')", True),
        ("open(__file__).read(), os.listdir(pathlib.Path(__file__).resolve().parent)", False),
        ("import pendulum, sqlite3; pendulum.datetime(2024, 1, 1, tz='Asia/Seoul')", False),
    ],
)
def test_reads_outside_the_bundle_are_noticed(bundle, source, outside):
    parsed = bundle.source(f"import os, pathlib\n{source}").parse()
    assert (parsed.get("error"), parsed["reads"]["outside"]) == (None, outside)


def test_a_module_from_outside_the_bundle_may_change(bundle, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    (elsewhere / "loose.py").write_text("")
    assert bundle.source(f"import sys\nsys.path.append('{elsewhere}')\nimport loose").parse()["reads"]["outside"]


@pytest.mark.parametrize(
    "source",
    [
        "os.getenv('STAGE')",
        "'STAGE' in os.environ",
        "os.environb.get(b'STAGE')",
        "from airflow.configuration import conf; conf.get('shop', 'stage', fallback='')",
    ],
)
def test_a_file_that_reads_only_the_environment_is_run_once_on_a_worker(bundle, source):
    reads = bundle.source(f"import os\n{source}\ndag = DAG('d', start_date=datetime.now())").parse()["reads"]
    assert (reads["environment"], reads["outside"], reads["clock"]) == (True, False, False)
    assert bundle.server.can_run_ahead(bundle.file())


@pytest.mark.parametrize("source", ["date.today()", "os.listdir('/')"])
def test_not_if_that_workers_environment_leads_it_to_read_more(bundle, source):
    bundle.source(f"import os\nvalue = 'PATH' in os.environ and str({source})")
    assert not bundle.server.can_run_ahead(bundle.file())

import pytest

TASKS = "a, b, c, d = (EmptyOperator(task_id=name) for name in 'abcd')\n"
TOOLS = "from airflow.models.baseoperator import *\nfrom airflow.utils.edgemodifier import Label\n"


@pytest.mark.parametrize(
    ("wiring", "edges"),
    [
        ("a >> (b, c) >> d", "a>b a>c b>d c>d"),
        ("[a, b] << c << d", "c>a c>b d>c"),
        ("chain([a, b], [c, d])", "a>c b>d"),
        ("chain_linear([a, b], [c, d])", "a>c a>d b>c b>d"),
        ("chain(a, [Label('x'), Label('y')], [b, c])", "a>b a>c"),
        ("a << Label('x') << [b, c]", "b>a c>a"),
        ("a >> b >> c.as_teardown(setups=a)", "a>b a>c b>c"),
        (
            "with d.as_teardown(setups=a): EmptyOperator(task_id='in') >> EmptyOperator(task_id='on')",
            "a>d a>in in>on on>d",
        ),
    ],
)
def test_wiring(bundle, wiring, edges):
    assert bundle.body(TOOLS + TASKS + wiring).edges() == set(edges.split())


def test_blocks_of_setups_and_teardowns_nest(bundle):
    bundle.body(TASKS + "with d.as_teardown(setups=a), c.as_teardown(setups=b): EmptyOperator(task_id='in')")
    assert bundle.edges() == {"a>d", "a>b", "b>c", "b>in", "in>c", "c>d"}


def test_labels_are_kept(bundle):
    assert bundle.body(TOOLS + TASKS + "a >> Label('why') >> b").tasks()["b"]["labels"] == {"a": "why"}


def test_what_follows_a_group_does_not_wait_for_its_teardown(bundle):
    bundle.body("""
        with TaskGroup("g") as group:
            up, work, down = (EmptyOperator(task_id=name) for name in ("up", "work", "down"))
            up >> work >> down.as_teardown(setups=up)
        EmptyOperator(task_id="first") >> group >> EmptyOperator(task_id="last")
    """)
    assert bundle.edges() == {"first>g.up", "g.up>g.work", "g.up>g.down", "g.work>g.down", "g.work>last"}


def test_repeated_calls_are_numbered_within_their_group(bundle):
    bundle.body("""
        @task
        def step(before=None): ...
        @task_group
        def stage():
            return step(step())
        step(stage()), stage()
    """)
    assert bundle.edges() == {"stage.step>stage.step__1", "stage.step__1>step", "stage__1.step>stage__1.step__1"}


def test_default_args_reach_each_constructor_that_names_them(bundle):
    bundle.body(
        """
        from airflow.utils.decorators import apply_defaults
        class Old(BaseOperator):
            template_fields = "table"
            @apply_defaults
            def __init__(self, table, *args, **kwargs):
                super().__init__(*args, **kwargs)
                self.table = table
        with TaskGroup("g", default_args={"retries": 2}):
            Old(task_id="t", provide_context=True, default_args={"queue": "own"})
        """,
        "default_args={'table': 'sales', 'retries': 1, 'owner': 'me', 'depend_on_past': 1, 'catchup': False}",
    )
    task = bundle.tasks()["g.t"]
    assert (task["arguments"], task["retry"]["retries"]) == ({"table": "sales"}, 2)
    assert (task["owner"], task["queue"]) == ("me", "own")
    assert [warning["kind"] for warning in bundle.parse()["warnings"]] == ["DAG-level key in default_args"]


def test_objects_may_change_after_they_are_made(bundle):
    bundle.source("""
        class Routed(DAG):
            def add_task(self, task):
                task.queue = "routed"
                super().add_task(task)
        dag = Routed("d", start_date=START)
        dag.catchup, dag.doc_md = False, "later"
        dag >> EmptyOperator(task_id="a") >> EmptyOperator(task_id="b", dag=dag)
    """)
    dag = bundle.dag()
    assert (dag["timing"]["catchup"], dag["doc_md"]) == (False, "later")
    assert [task["queue"] for task in dag["tasks"]] == ["routed", "routed"]


@pytest.mark.parametrize(
    ("body", "says"),
    [
        ("BashOperator(task_id='t', bash_comand='x')", "did you mean `bash_command`"),
        ("BashOperator(task_id='t')", "needs the argument `bash_command`"),
        ("EmptyOperator(task_id='t', run_as_user='bob')", "does not honour `run_as_user`"),
        ("EmptyOperator(task_id='t', trigger_rule='sometimes')", "one of all_success"),
        ("EmptyOperator(task_id='t'), EmptyOperator(task_id='t')", "used twice"),
        ("task(lambda size: size)()", "needs the argument `size`"),
        ("EmptyOperator(task_id='t') >> task(print)", "call it"),
        ("BashOperator.partial(task_id='t').expand(retries=[1])", "no argument `retries` that can be expanded"),
        ("raise SystemExit(3)", "SystemExit: 3"),
    ],
)
def test_mistakes_are_named(bundle, body, says):
    assert says in bundle.body(body).parse()["error"]


def test_a_file_stops_at_the_first_task_past_the_limit(bundle):
    assert "error" not in bundle.body("for n in range(3): EmptyOperator(task_id=f't{n}')").parse(max_tasks=3)
    endless = bundle.body("for n in range(10**12): EmptyOperator(task_id=f't{n}')").parse(max_tasks=3)
    assert "limit of 3 tasks (DAGWIND_MAX_TASKS)" in endless["error"]


@pytest.mark.parametrize(
    ("imports", "major", "kind", "catchup"),
    [("", None, "intervals", True), ("from airflow.sdk import DAG", None, "never", False), ("", 3, "never", False)],
)
def test_defaults_follow_the_author(bundle, imports, major, kind, catchup):
    timing = bundle.source(f"{imports}\ndag = DAG('d', start_date=START)").dag(airflow_major=major)["timing"]
    assert (timing["schedule"]["kind"], timing["catchup"]) == (kind, catchup)


@pytest.mark.parametrize(
    ("zone", "name"),
    [
        ("pendulum.timezone('Asia/Seoul')", "Asia/Seoul"),
        ("dateutil.tz.gettz('Europe/Paris')", "Europe/Paris"),
        ("timezone(timedelta(hours=9))", "Etc/GMT-9"),
        ("timezone.utc", "UTC"),
    ],
)
def test_the_zone_is_that_of_the_start_date(bundle, zone, name):
    imports = "import pendulum, dateutil.tz\nfrom datetime import timezone\n"
    bundle.source(f"{imports}dag = DAG('d', start_date=datetime(2024, 1, 1, tzinfo={zone}))")
    assert bundle.dag()["timing"]["timezone"] == name


def test_datasets_combine_with_a_timetable(bundle):
    bundle.source("""
        from airflow.datasets import Dataset
        from airflow.timetables.datasets import DatasetOrTimeSchedule
        from airflow.timetables.trigger import CronTriggerTimetable
        a, b, c = map(Dataset, ["a", "b", "s3://me:secret@lake/c/"])
        hourly = CronTriggerTimetable("0 * * * *", timezone="UTC")
        dag = DAG("d", start_date=START, schedule=DatasetOrTimeSchedule(timetable=hourly, datasets=a & b | c))
    """)
    dag = bundle.dag()
    a, b, c = ({"uri": uri, "extra": {}} for uri in ("a", "b", "s3://lake/c"))
    assert dag["datasets"] == {"any": [{"all": [a, b]}, c]}
    assert dag["timing"]["schedule"]["kind"] == "at_ticks"


def test_email_becomes_an_action(bundle):
    bundle.body("EmptyOperator(task_id='t', email=['a@example.com'], email_on_retry=False)")
    action = {"on": "failure", "operator": "EmailOperator", "arguments": {"to": ["a@example.com"]}}
    assert bundle.tasks()["t"]["reactions"]["actions"] == [action]

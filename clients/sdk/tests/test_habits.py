"""What real DAG files do that a plain reading of Airflow's documentation would not lead one to expect."""

import pytest


@pytest.mark.parametrize(
    "line",
    [
        "from airflow import AirflowException, Asset, Dataset, XComArg, configuration, macros, models, settings, utils",
        "from airflow.models import Connection, DagRun, Operator, Param, SkipMixin, TaskInstance",
        "from airflow.operators import BaseOperator, bash",
        "from airflow.operators.dagrun_operator import DagRunOrder",
        "from airflow.utils import dates, timezone",
        "from airflow.utils.helpers import as_flattened_list, chain",
        "from airflow.models.taskinstance import Context, TaskInstance",
        "from airflow.models.dag import DAG, DagStateChangeCallback",
        "from airflow.models.xcom import XCOM_RETURN_KEY, LazyXComAccess",
        "from airflow.sdk import AssetAlias, Context, Label, Metadata, PokeReturnValue, TriggerRule, chain, timezone",
        "from airflow.sdk.bases.operator import OperatorPartial, cross_downstream",
        "from airflow.sdk.exceptions import AirflowSkipException",
        "from airflow.settings import TIMEZONE",
        "from airflow.compat.functools import cached_property",
        "import airflow; airflow.models.baseoperator.chain, airflow.XComArg",
    ],
)
def test_imports_that_files_use(bundle, line):
    assert bundle.source(line).parse().get("error") is None


def test_dead_arguments_and_stray_defaults_pass(bundle):
    bundle.body(
        """
        from airflow.utils.decorators import apply_defaults
        class Old(BaseOperator):
            @apply_defaults
            def __init__(self, table, *args, **kwargs):
                super(Old, self).__init__(*args, **kwargs)
                self.table = table
        first = BashOperator(task_id="a", bash_command="x", provide_context=True, xcom_push=True)
        first >> (Old(task_id="b"), task(lambda: 1, task_id="c", provide_context=True)())
        assert dag.get_task("b").table == "sales"
        """,
        "default_args={'depend_on_past': True, '_mine': object(), 'catchup': False, 'table': 'sales'}",
    )
    assert bundle.edges() == {"a>b", "a>c"}
    assert [warning["kind"] for warning in bundle.parse()["warnings"]] == ["DAG-level key in default_args"]


def test_operators_are_run_by_hand(bundle):
    bundle.body("""
        @task
        def double(n):
            return 2 * n
        @task
        def t(**context):
            inner = PythonOperator(task_id="inner", python_callable=double.function, op_args=[4])
            return [inner.execute({}), BashOperator(task_id="shell", bash_command="x").execute(context)]
        t()
    """)
    assert bundle.run("t").value == [8, "from the worker"]


def test_a_file_may_share_its_name_with_a_package_and_take_over_its_output(bundle):
    bundle.write("dag/__init__.py", "NAME = 'd'")
    bundle.source("""
        import logging, sys
        from dag import NAME
        logging.basicConfig(stream=sys.stdout, level=logging.DEBUG, force=True)
        print('{"done": null}')
        with DAG(NAME, schedule=None):
            task(lambda: logging.debug("heard"), task_id="t")()
    """)
    assert "heard" in bundle.run("t").log


def test_version_probes_are_answered_truthfully(bundle):
    bundle.body("""
        try:
            from airflow.sdk.definitions.deadline import DeadlineAlert
        except ImportError:
            EmptyOperator(task_id="no_alerts")
        try:
            from airflow.providers.ssh.hooks.ssh import SSHHook
        except ImportError:
            EmptyOperator(task_id="no_ssh")
    """)
    assert list(bundle.tasks()) == ["no_alerts", "no_ssh"]


def test_a_task_walks_the_graph(bundle):
    bundle.body("""
        @task
        def last(task, dag):
            return [each.task_id for each in dag.get_task(task.task_id).get_flat_relatives(upstream=True)]
        EmptyOperator(task_id="a") >> EmptyOperator(task_id="b") >> last()
    """)
    assert bundle.run("last").value == ["a", "b"]


def test_default_args_fill_the_arguments_of_a_task_function(bundle):
    bundle.body(
        "task(lambda region, table: [region, table], task_id='t')(table='own')",
        "default_args=dict(region='eu', table='x')",
    )
    assert bundle.run("t").value == ["eu", "own"]


def test_a_subclass_of_variable_or_task_group(bundle):
    bundle.variables["shop_size"] = "2"
    bundle.body("""
        class Prefixed(Variable):
            @classmethod
            def get(cls, key):
                return super().get(f"shop_{key}", deserialize_json=True)
        class Steps(TaskGroup):
            def __init__(self, **options):
                super().__init__(group_id="steps", ui_color="red", **options)
                for number in range(Prefixed.get("size")):
                    EmptyOperator(task_id=f"s{number}", task_group=self)
        EmptyOperator(task_id="a") >> Steps()
    """)
    assert bundle.edges() == {"a>steps.s0", "a>steps.s1"}

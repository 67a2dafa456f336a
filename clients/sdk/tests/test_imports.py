import pytest


def test_every_alias_names_something(bundle):
    bundle.body("""
        import importlib
        from dagwind_sdk.finder import modules
        for path, names in modules().items():
            module = importlib.import_module(path)
            for name, (source, _) in names.items():
                if name != "*" and source not in (".operators.builtin", "yaml") and "airflow." not in source:
                    module._aliased(name)
    """)
    assert bundle.dag()["dag_id"] == "d"


def test_submodules_need_no_import_of_their_own(bundle):
    bundle.body("""
        import airflow
        from airflow.operators import bash
        from airflow.macros import *
        from airflow.utils import timezone
        assert airflow.utils.dates.days_ago(1) < timezone.utcnow()
        bash.BashOperator(task_id="t", bash_command=ds_add("2024-02-28", 2) + airflow.__version__[0])
    """)
    assert bundle.tasks()["t"]["arguments"] == {"bash_command": "2024-03-012"}


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("from airflow.models import Nothing", "cannot import name 'Nothing'"),
        ("import airflow.nothing", "No module named 'airflow.nothing'"),
        ("from airflow.models import DagModel", "no ORM"),
        ("from airflow.utils.session import provide_session", "no ORM"),
        ("from airflow.operators.subdag import SubDagOperator", "TaskGroup"),
        ("from airflow.models import XCom", "no ORM"),
        ("from airflow.providers.nobody.hooks import Hook", "add apache-airflow-providers-nobody to requirements.txt"),
        ("import airflow.providers.microsoft.mssql.hooks.mssql", "add apache-airflow-providers-microsoft-mssql to"),
        ("from airflow.providers.common.sql.operators.sql import SQLCheckOperator", "providers-common-sql to"),
        ("from airflow.hooks.S3_hook import S3Hook", "add apache-airflow-providers-amazon to"),
        ("task.docker(image='python')", "needs apache-airflow-providers-docker"),
    ],
)
def test_what_is_not_there_fails_with_its_line(bundle, line, says):
    error = bundle.source(line).parse()["error"]
    assert says in error
    assert 'dag.py", line 10' in error
    assert "dagwind_sdk" not in error


def test_installed_providers_are_importable_beneath(bundle):
    bundle.write(
        "airflow/providers/acme/hooks.py", "from airflow.hooks.base import BaseHook\nclass Acme(BaseHook): ..."
    )
    bundle.write("airflow/providers/standard/operators/bash.py", "BashOperator = None\nEXTRA = 'theirs'")
    bundle.body("""
        from airflow.providers.acme.hooks import Acme
        from airflow.providers.standard.operators.bash import EXTRA, BashOperator
        BashOperator(task_id=Acme.__name__, bash_command=EXTRA)
    """)
    assert bundle.tasks()["Acme"]["arguments"] == {"bash_command": "theirs"}


def test_local_modules_are_found_where_people_put_them(bundle):
    for path in ("team/beside.py", "shared/top.py", "plugins/plugged.py"):
        bundle.write(path, "")
    bundle.write(
        "team/1-daily.py",
        "import beside, shared.top, plugged, dags.shared.top\nfrom airflow import DAG\ndag = DAG('d', schedule=None)",
    )
    parsed = bundle.parse(path="team/1-daily.py")
    assert parsed["reads"] == {
        "clock": False,
        "outside": False,
        "environment": False,
        "files": ["plugins/plugged.py", "shared/top.py", "team/beside.py"],
    }
    assert not list(bundle.root.rglob("__pycache__"))


def test_plugins_add_operators_and_macros(bundle):
    bundle.write(
        "plugins/shop.py",
        "from airflow.plugins_manager import AirflowPlugin\nfrom airflow.models import BaseOperator\n"
        "class Till(BaseOperator): ...\ndef price(): return 7\n"
        "class Shop(AirflowPlugin):\n    name, operators, macros = 'shop', [Till], [price]",
    )
    bundle.body("""
        from airflow.operators import Till
        from airflow.operators.shop import Till as Same
        assert Till is Same
        task(lambda text: text, task_id="t")("{{ macros.shop.price() }}")
    """)
    assert bundle.run("t").value == "7"


def test_a_ui_plugin_is_refused(bundle):
    bundle.source("""
        from airflow.plugins_manager import AirflowPlugin
        class Pages(AirflowPlugin):
            appbuilder_views = [{}]
    """)
    assert "no web UI" in bundle.parse()["error"]


def test_the_dags_of_an_imported_dag_file_stay_its_own(bundle):
    bundle.write(
        "other.py", "from airflow import DAG\nwith DAG('other') as theirs: pass\ndef make(): return DAG('made')"
    )
    assert bundle.source("from other import make, theirs\nglobals()['x'] = make()").dag()["dag_id"] == "made"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: f"# coding: euc-kr\n{text}".encode("euc-kr"),
    ],
)
def test_files_read_the_same_however_they_were_saved(bundle, save):
    bundle.write("dag.py", save("from airflow import DAG\ndag = DAG('d', description='''매출\n집계''')\n"))
    assert bundle.dag()["description"] == "매출\n집계"


def test_providers_get_the_inner_parts_that_dag_files_are_refused(bundle):
    bundle.write(
        "airflow/providers/acme/__init__.py",
        "from airflow.utils.deprecation_tools import add_deprecated_classes\n"
        "add_deprecated_classes({'former': {'Old': 'airflow.providers.acme.hooks.renew'}}, __name__)",
    )
    bundle.write(
        "airflow/providers/acme/hooks.py",
        "from airflow.models import XCom\nfrom airflow.security.kerberos import renew_from_kt\n"
        "def renew(): renew_from_kt()",
    )
    bundle.body("from airflow.providers.acme.former import Old\nPythonOperator(task_id='t', python_callable=Old)")
    assert "needs a part of Airflow that dagwind lacks" in bundle.run("t").details["message"]

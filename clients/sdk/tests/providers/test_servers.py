"""Providers' hooks and operators at work."""


def test_postgres_hook(bundle, postgres):
    bundle.connections["pg"] = postgres
    bundle.body("""
        from airflow.hooks.base import BaseHook
        from airflow.hooks.postgres_hook import PostgresHook
        @task
        def t():
            from sqlalchemy import text
            hook = PostgresHook(postgres_conn_id="pg")
            hook.run(["drop table if exists sales", "create table sales (id int primary key, item text)"])
            hook.insert_rows("sales", [(1, "사과"), (2, "pear")], target_fields=["id", "item"])
            hook.insert_rows("sales", [(2, "fig")], target_fields=["id", "item"], replace=True, replace_index="id")
            hook.copy_expert("copy sales to stdout with csv", f"{dag.folder}/sales.csv")
            with hook.get_sqlalchemy_engine().connect() as connection:
                count = connection.execute(text("select count(*) from sales")).scalar()
            found = BaseHook.get_hook("pg")
            assert type(found) is PostgresHook
            return [count, found.get_first("select item from sales where id = %s", (2,))[0]]
        t()
    """)
    job = bundle.run("t")
    assert job.value == [2, "fig"]
    assert "WARNING" not in job.log
    assert (bundle.root / "sales.csv").read_text() == "1,사과\n2,fig\n"


def test_sql_checks_and_branches(bundle, postgres):
    bundle.connections["pg"] = postgres
    bundle.write("day.sql", "select '{{ ds }}'")
    bundle.body("""
        from airflow.operators.check_operator import CheckOperator
        from airflow.providers.common.sql.operators.sql import BranchSQLOperator, SQLValueCheckOperator
        SQLValueCheckOperator(task_id="holds", conn_id="pg", sql="day.sql", pass_value="2024-03-01")
        CheckOperator(task_id="fails", conn_id="pg", sql="select 0")
        choices = {"follow_task_ids_if_true": ["holds"], "follow_task_ids_if_false": ["fails"]}
        BranchSQLOperator(task_id="branch", conn_id="pg", sql="select true", **choices)
    """)
    assert bundle.run("holds").ending == "succeeded"
    assert "Test failed" in bundle.run("fails").log
    assert ("branch", ["holds"]) in bundle.run("branch").said


def test_a_built_in_class_gives_way_only_for_what_it_cannot_do(bundle, postgres):
    bundle.connections["pg"] = postgres
    bundle.body("""
        from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator as Query
        class Pink(Query):
            ui_color = "pink"
        class Rerouted(Query):
            def get_db_hook(self):
                self.conn_id = "pg"
                return super().get_db_hook()
        Query(task_id="ours", conn_id="pg", sql="select 1")
        Pink(task_id="pink", conn_id="pg", sql="select 1")
        Query(task_id="argument", conn_id="pg", sql="select %s", parameters="[2]", show_return_value_in_logs=True)
        Query.partial(task_id="mapped", conn_id="pg", show_return_value_in_logs=True).expand(sql=["select 3"])
        Rerouted(task_id="method", conn_id="absent", sql="select 4")
    """)
    built_in = {task_id for task_id, task in bundle.tasks().items() if task["runner"] == "builtin"}
    assert built_in == {"ours", "pink"}
    jobs = bundle.run("argument"), bundle.run("mapped", 0), bundle.run("method")
    assert [job.value[0]["value"] for job in jobs] == [[2], [3], [4]]


def test_http_hook_and_a_deferred_request(bundle, http):
    bundle.connections["web"] = http
    bundle.body("""
        from airflow.providers.http.hooks.http import HttpHook
        from airflow.providers.http.triggers.http import HttpSensorTrigger
        task(lambda path: HttpHook(http_conn_id="web").run(path, data="hi").json(), task_id="post")("/{{ ds }}")
        task(lambda: HttpHook("GET", "web").run("/missing"), task_id="missing")()
        class Waits(BaseOperator):
            def execute(self, context):
                self.defer(trigger=HttpSensorTrigger(endpoint="/", http_conn_id="web"), method_name="done", timeout=60)
            def done(self, context, event):
                return event
        Waits(task_id="deferred")
    """)
    assert bundle.run("post").value == {"path": "/2024-03-01", "body": "hi", "login": "Basic dTpw", "team": "data"}
    assert "404" in bundle.run("missing").details["message"]
    assert bundle.run("deferred").value is True


def test_s3_hook_and_operator(bundle, s3):
    bundle.connections["aws_default"] = s3
    bundle.body("""
        from airflow.hooks.S3_hook import S3Hook
        from airflow.providers.amazon.aws.operators.s3 import S3ListOperator
        @task
        def write(ds):
            hook = S3Hook()
            if not hook.check_for_bucket("lake"):
                hook.create_bucket("lake")
            hook.load_string("매출", f"{ds}/매출.txt", "lake", replace=True)
            return hook.read_key(f"s3://lake/{ds}/매출.txt")
        write() >> S3ListOperator(task_id="list", bucket="lake", prefix="{{ ds }}/")
    """)
    assert bundle.run("write").value == "매출"
    assert bundle.run("list").value == ["2024-03-01/매출.txt"]


def test_a_connection_is_tested_by_its_hook(bundle, postgres):
    bundle.connections = {"up": postgres, "wrong": postgres | {"schema": "absent"}, "odd": {"conn_type": "odd"}}
    up, wrong, odd = (bundle.server.do({"test_connection": each}, bundle.answer).result for each in bundle.connections)
    assert (up["works"], wrong["works"], odd) == (True, False, None), up
    assert '"absent" does not exist' in wrong["message"]

use std::process::Command;

use dagwind::connectors::sql::split;
use diesel::{Connection, PgConnection, RunQueryDsl, connection::SimpleConnection, dsl::sql, sql_types::BigInt};
use serde_json::json;

use super::{server, server_with};
use crate::support::{
    Postgres, Server, eventually, free_port,
    outside::{Outside, certificate, output_of},
};

const IMPORTS: &str = "
from decimal import Decimal
from airflow.models.baseoperator import chain
from airflow.operators.mysql_operator import MySqlOperator
from airflow.operators.python import PythonOperator
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.providers.common.sql.sensors.sql import SqlSensor
from airflow.providers.postgres.operators.postgres import PostgresOperator
def sql(task_id, text, **more):
    return SQLExecuteQueryOperator(task_id=task_id, conn_id='db', sql=text, **more)
def sensor(task_id, text, **more):
    return SqlSensor(task_id=task_id, conn_id='db', sql=text, poke_interval=0.05, **more)
def shown(task):
    show = lambda ti: repr(ti.xcom_pull(task.task_id))
    return task >> PythonOperator(task_id=f'show_{task.task_id}', python_callable=show)";

const HOSTILE: &str = r"x'); DROP TABLE notes; -- \' 100%% %s %(a)s 한글";

const POSTGRES_SLEEPERS: &str =
    "FROM pg_stat_activity WHERE datname = current_database() AND query = 'SELECT pg_sleep(600)'";

/// What both databases do alike. `SLEEP` stands for a long sleep, and `SLEEPERS` for the count of those who do it.
const SHARED: &str = r#"
made = sql('make', ['CREATE TABLE notes (n int, note text)', "INSERT INTO notes VALUES (1, '{{ dag_run.conf.note }}')"])
made >> [
    sql('caller', "SELECT note, {{ dag_run.conf.note }} FROM notes WHERE n = 1",
        handler=lambda cursor: list(cursor.fetchone())),
    sql('bound', "SELECT '{{ dag_run.conf.note }}', %(a)s, '5%%' FROM notes WHERE n IN %(ns)s AND 1-%(m)s = 2",
        parameters={'a': '{{ dag_run.conf.note }}', 'ns': (1, 7), 'm': -1},
        handler=lambda cursor: list(cursor.fetchone())),
    sql('quoted', "SELECT 'a %s'", parameters=['{{ dag_run.conf.note }}']),
    sql('too_few', 'SELECT %s, %s', parameters=[1]),
    sql('late_error', 'SELECT 1; SELECT * FROM lacking'),
    sensor('empty', 'SELECT n FROM notes WHERE n = 99', fail_on_empty=True),
    sensor('text_zero', "SELECT '0'"),
    sensor('decimal_zero', 'SELECT 0.0', timeout=0.2),
    sensor('judged', 'SELECT n, 5 FROM notes WHERE n = 1', selector=lambda row: row[1], success=lambda n: n == 5),
    sensor('condemned', 'SELECT 7', failure=lambda n: n > 5),
    sensor('waits', 'SELECT count(*) FROM notes WHERE n = %s', parameters=[4]),
]
shown(sql('split', "SELECT 'a;b'; /* ; */ SELECT 2, NULL; -- end;", split_statements=True, return_last=False))
kept = sql('kept', 'SELECT n FROM notes WHERE n IN (2, 3)', trigger_rule='all_done')
made >> [
    sql('undone', ['INSERT INTO notes (n) VALUES (2)', 'SELECT * FROM lacking']),
    sql('autocommit', ['INSERT INTO notes (n) VALUES (3)', 'SELECT * FROM lacking'], autocommit=True),
] >> kept
shown(kept)
sql('sleep', 'SELECT SLEEP')"#;

async fn check_shared(server: &Server, own_tasks: &str, sleep: &str, sleepers: &str) -> String {
    let run = server.run_tasks(IMPORTS, &(SHARED.replace("SLEEP", sleep) + own_tasks), json!({"note": HOSTILE})).await;
    assert_eq!(server.returned(&run, "caller").await, json!([HOSTILE, HOSTILE]));
    assert_eq!(server.returned(&run, "bound").await, json!([HOSTILE, HOSTILE, "5%"]));
    assert_eq!(server.returned(&run, "show_split").await, "[[('a;b',)], [(2, None)]]");
    assert_eq!(server.returned(&run, "show_kept").await, "[(3,)]");
    for (task_id, reason) in [
        ("quoted", "a parameter would not stay text"),
        ("too_few", "no value for `%s` number 2"),
        ("late_error", "exist"),
        ("empty", "`fail_on_empty`"),
        ("decimal_zero", "Gave up waiting"),
        ("condemned", "`failure` holds for the query's result, 7"),
    ] {
        server.fails_with(&run, task_id, reason).await;
    }
    server.ends(&run, "text_zero", "success").await;
    server.ends(&run, "judged", "success").await;
    server.logs(&run, "waits", "Waiting for").await;
    run_document(server, "SQLExecuteQueryOperator", "INSERT INTO notes (n) VALUES (4)").await;
    server.ends(&run, "waits", "success").await;

    run_document(server, "SqlSensor", &format!("SELECT count(*) = 1 {sleepers}")).await;
    server.patch(&format!("{run}/taskInstances/sleep"), json!({"new_state": "failed", "dry_run": false})).await.ok();
    run_document(server, "SqlSensor", &format!("SELECT count(*) = 0 {sleepers}")).await;
    run
}

async fn run_document(server: &Server, operator: &str, sql: &str) {
    let mut task = json!({"task_id": "t", "operator": operator, "conn_id": "db", "sql": sql});
    if operator == "SqlSensor" {
        task["poke_interval"] = 0.1.into();
    }
    server.deploy("once", &json!({"tasks": [task]}).to_string()).await;
    server.ends(&server.trigger("once", json!({})).await, "t", "success").await;
}

#[tokio::test]
async fn postgres() {
    let url = Postgres::fresh_database();
    let settings =
        [("AIRFLOW_CONN_DB", &*url), ("AIRFLOW_CONN_POSTGRES_DEFAULT", &url), ("DAGWIND_MAX_XCOM_BYTES", "9999")];
    let server = server_with(&settings).await;
    server.write(
        "types.sql",
        "SELECT true, 1.50, 0.5::float, DATE '2024-05-01', TIMESTAMP '2024-05-01 03:04:05.6',
        INTERVAL '1 day 2 hours', '{\"a\": [1]}'::jsonb, ARRAY['a \"b\"', NULL, 'NULL', ''], ARRAY[[1], [2]],
        'ab'::bytea",
    );
    let tasks = r#"
shown(PostgresOperator(task_id='types', sql='types.sql'))
shown(sql('script', "CREATE TEMP TABLE t AS SELECT %s::int[] AS a, %s + 1 AS d; SELECT * FROM t;",
    parameters=[[1, 2], Decimal(2)]))
sql('zoned', "SELECT TIMESTAMPTZ '2024-05-01 09:00+09'", handler=lambda cursor: cursor.fetchone()[0].timestamp())
PostgresOperator(task_id='slow', sql='SELECT pg_sleep(60)', runtime_parameters={'statement_timeout': '50ms'})
sql('notice', "DO $$ BEGIN RAISE NOTICE 'half way'; END $$")
sql('vacuum', 'VACUUM', autocommit=True)
sql('elsewhere', 'SELECT 1', database='nowhere')
sql('large', 'SELECT generate_series(1, 10000)')
sql('unwanted', 'SELECT generate_series(1, 10000)', do_xcom_push=False)"#;
    let run = check_shared(&server, tasks, "pg_sleep(600)", POSTGRES_SLEEPERS).await;

    let types = "[(True, Decimal('1.50'), 0.5, datetime.date(2024, 5, 1), \
        datetime.datetime(2024, 5, 1, 3, 4, 5, 600000), \
        datetime.timedelta(days=1, seconds=7200), {'a': [1]}, ['a \"b\"', None, 'NULL', ''], [[1], [2]], b'ab')]";
    assert_eq!(server.returned(&run, "show_types").await, types);
    assert_eq!(server.returned(&run, "show_script").await, "[([1, 2], 3)]");
    assert_eq!(server.returned(&run, "zoned").await, 1_714_521_600.0);
    server.fails_with(&run, "slow", "canceling statement due to statement timeout").await;
    assert!(server.ends(&run, "notice", "success").await.contains("NOTICE: half way"));
    server.ends(&run, "vacuum", "success").await;
    server.fails_with(&run, "elsewhere", "database \"nowhere\" does not exist").await;
    server.fails_with(&run, "large", "a result of 10000 rows is past the limit").await;
    server.ends(&run, "unwanted", "success").await;
}

#[tokio::test]
async fn postgres_ends_the_statement_of_a_killed_worker() {
    let url = Postgres::fresh_database();
    let mut server = server_with(&[("AIRFLOW_CONN_DB", &*url)]).await;
    let mut observer = PgConnection::establish(&url).unwrap();
    let mut sleepers = || {
        diesel::select(sql::<BigInt>(&format!("(SELECT count(*) {POSTGRES_SLEEPERS})")))
            .get_result::<i64>(&mut observer)
            .unwrap()
    };
    server.run_tasks(IMPORTS, "\nsql('sleep', 'SELECT pg_sleep(600)')", json!({})).await;
    eventually("the statement to start", async || (sleepers() == 1).then_some(())).await;

    server.process.kill();
    eventually("the statement to end", async || (sleepers() == 0).then_some(())).await;
}

#[tokio::test]
async fn postgres_is_trusted_as_sslmode_says() {
    let (postgres, folder) = (Postgres::start(), tempfile::tempdir().unwrap());
    let [cert, key] = certificate(folder.path(), "own").await;
    let [other, _] = certificate(folder.path(), "other").await;
    // The server writes these files itself, so that they are its own whichever user it runs as.
    let mut admin = PgConnection::establish(&postgres.url()).unwrap();
    for (from, to) in [(&cert, "server.crt"), (&key, "server.key")] {
        let pem = std::fs::read_to_string(from).unwrap();
        let write = format!("COPY (SELECT unnest(string_to_array('{pem}', E'\\n'))) TO PROGRAM 'umask 077; cat >{to}'");
        admin.batch_execute(&write).unwrap();
    }
    admin.batch_execute("ALTER SYSTEM SET ssl = on").unwrap();
    postgres.crash();
    postgres.resume();
    let (server, port) = (server().await, url::Url::parse(&postgres.url()).unwrap().port());
    let cases = [
        ("default", "127.0.0.1", json!({}), Ok(true)),
        ("disable", "127.0.0.1", json!({"sslmode": "disable"}), Ok(false)),
        ("full", "127.0.0.1", json!({"sslmode": "verify-full", "sslrootcert": cert}), Ok(true)),
        ("chain_only", "localhost", json!({"sslmode": "verify-ca", "sslrootcert": cert}), Ok(true)),
        ("other_name", "localhost", json!({"sslmode": "verify-full", "sslrootcert": cert}), Err("not valid for name")),
        (
            "other_root",
            "127.0.0.1",
            json!({"sslmode": "require", "sslrootcert": other}),
            Err("invalid peer certificate"),
        ),
        ("public_roots", "127.0.0.1", json!({"sslmode": "verify-full"}), Err("invalid peer certificate")),
    ];
    let mut tasks = String::new();
    for (name, host, extra, _) in &cases {
        let connection =
            json!({"conn_type": "postgres", "host": host, "port": port, "login": "postgres", "extra": extra});
        server.add_connection(name, connection).await;
        tasks += &format!(
            "\nSQLExecuteQueryOperator(task_id='{name}', conn_id='{name}', handler=lambda rows: rows.fetchone()[0], \
             sql='SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()')"
        );
    }
    let run = server.run_tasks(IMPORTS, &tasks, json!({})).await;

    for (name, _, _, expected) in cases {
        match expected {
            Ok(is_encrypted) => assert_eq!(server.returned(&run, name).await, is_encrypted, "{name}"),
            Err(reason) => server.fails_with(&run, name, reason).await,
        }
    }
}

fn mariadb_program(name: &str) -> Command {
    let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
    let found = std::env::split_paths(&path).map(|folder| folder.join(name)).find(|program| program.exists());
    let mut command =
        Command::new(found.expect("the test server `mariadb` is missing; run `scripts/test-servers mariadb`"));
    let user = nix::unistd::User::from_uid(nix::unistd::getuid()).unwrap().unwrap().name;
    command.args(["--no-defaults", &format!("--user={user}"), "--innodb-log-file-size=8M", "--skip-name-resolve"]);
    command
}

#[tokio::test]
async fn mariadb() {
    let (port, data) = (free_port(), tempfile::tempdir().unwrap());
    let in_data = format!("--datadir={}", data.path().display());
    let mut install = mariadb_program("mariadb-install-db");
    install.args([&in_data, "--skip-test-db"]);
    output_of(install).await;
    let [cert, key] = certificate(data.path(), "own").await;
    let [other, _] = certificate(data.path(), "other").await;
    let _mariadb = Outside::start(port, |folder| {
        let set_up = "CREATE DATABASE shop CHARACTER SET utf8mb4;\n\
            GRANT ALL ON shop.* TO 'me'@'127.0.0.1' IDENTIFIED BY 'db-word';\n";
        std::fs::write(folder.join("init"), set_up).unwrap();
        let mut mariadb = mariadb_program("mariadbd");
        mariadb.args([format!("--ssl-cert={cert}"), format!("--ssl-key={key}")]);
        mariadb.args([&in_data, "--bind-address=127.0.0.1", &format!("--port={port}")]);
        let folder = folder.display();
        mariadb.args([format!("--init-file={folder}/init"), format!("--socket={folder}/socket")]);
        mariadb
    })
    .await;
    let server = server().await;
    for (conn_id, password, extra) in [
        ("db", "db-word", json!({})),
        ("mysql_default", "db-word", json!({"ssl_mode": "VERIFY_IDENTITY", "ssl": {"ca": cert}})),
        ("other_root", "db-word", json!({"ssl": {"ca": other}})),
        ("wrong", "other-word", json!({"ssl_mode": "REQUIRED"})),
    ] {
        let connection = json!({
            "conn_type": "mysql", "host": "127.0.0.1", "port": port, "schema": "shop", "login": "me",
            "password": password, "extra": extra,
        });
        server.add_connection(conn_id, connection).await;
    }
    let tasks = r#"
shown(MySqlOperator(task_id='types', sql="SELECT 1.50, 5e-1, DATE '2024-05-01', TIME '-01:00:30', X'6162', '한'"))
MySqlOperator(task_id='login', sql='SELECT 1', mysql_conn_id='wrong')
MySqlOperator(task_id='other_root', sql='SELECT 1', mysql_conn_id='other_root')
sql('silent_then_error', 'DO 1; DO 2; SELECT * FROM lacking')
shown(sql('procedure', 'CREATE PROCEDURE p() BEGIN IF 1 THEN SELECT 4; END IF; END; CALL p()',
    split_statements=True))"#;
    let sleepers = "FROM information_schema.processlist WHERE info = 'SELECT sleep(600)'";
    let run = check_shared(&server, tasks, "sleep(600)", sleepers).await;

    let types =
        "[(Decimal('1.50'), 0.5, datetime.date(2024, 5, 1), datetime.timedelta(days=-1, seconds=82770), b'ab', '한')]";
    assert_eq!(server.returned(&run, "show_types").await, types);
    server.fails_with(&run, "other_root", "invalid peer certificate").await;
    server.fails_with(&run, "login", "Access denied for user 'me'").await;
    server.fails_with(&run, "silent_then_error", "doesn't exist").await;
    assert_eq!(server.returned(&run, "show_procedure").await, "[(4,)]");
}

/// The provider is the least that one can be: a hook for SQLite, and the entry point that declares it.
#[tokio::test]
async fn other_databases_go_through_their_provider() {
    let packages = tempfile::tempdir().unwrap();
    let provider = "
import sqlite3
class Hook:
    conn_name_attr, descriptions = 'conn_id', []
    def __init__(self, conn_id): pass
    def get_records(self, sql, parameters): return self.run(sql, lambda cursor: cursor.fetchall(), parameters)
    def run(self, sql, handler, parameters, **options):
        return handler(sqlite3.connect(':memory:').execute(sql, parameters or ()))
def info():
    return {'package-name': 'lite',
            'connection-types': [{'connection-type': 'sqlite', 'hook-class-name': 'lite.Hook'}]}";
    std::fs::write(packages.path().join("lite.py"), provider).unwrap();
    std::fs::create_dir(packages.path().join("lite-1.dist-info")).unwrap();
    let entry_points = "[apache_airflow_provider]\nprovider_info = lite:info";
    std::fs::write(packages.path().join("lite-1.dist-info/entry_points.txt"), entry_points).unwrap();
    std::fs::write(packages.path().join("lite-1.dist-info/METADATA"), "Name: lite\nVersion: 1").unwrap();
    let server =
        server_with(&[("AIRFLOW_CONN_DB", "sqlite://"), ("PYTHONPATH", packages.path().to_str().unwrap())]).await;
    let tasks = "\nshown(sql('query', 'SELECT typeof(?)', parameters=[1]))\nsensor('wait', 'SELECT 1')";
    let run = server.run_tasks(IMPORTS, tasks, json!({})).await;

    assert_eq!(server.returned(&run, "show_query").await, "[('integer',)]");
    server.ends(&run, "wait", "success").await;
}

#[test]
fn statements_end_only_at_semicolons_that_are_code() {
    for (is_mysql, statements) in [
        (false, &[r"SELECT 'a\'", r"SELECT E'\';', 'it''s;', a$b$, $1", r#"SELECT ";""#][..]),
        (false, &["DO $body$ BEGIN x; $$; END $body$", "SELECT /* /* ; */ ; */ 1 -- ;\n+ 2"]),
        (false, &["BEGIN", "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN a THEN 1 END; END", "END"]),
        (false, &["CREATE RULE r AS ON INSERT TO t DO (NOTIFY a; NOTIFY b)", "SELECT '{}' #> 'a'"]),
        (true, &[r#"SELECT 'a\';', "b\";", `;` # ;"#, "SELECT 1--2", "/*!40101 SET a = 1 */"]),
        (true, &["CREATE PROCEDURE p() BEGIN WHILE a DO CASE b WHEN 1 THEN DO 1; END CASE; END WHILE; END", "DO 2"]),
    ] {
        assert_eq!(split(&format!("{}\n;; -- the end", statements.join("\n;")), is_mysql), statements);
    }
}

//! Python DAG files on a real server. What the SDK does by itself is tested in `clients/sdk/tests`.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Server, eventually, is_alive};

const PRELUDE: &str = "import os, signal, sys, time
from datetime import datetime, timedelta
from pathlib import Path
from airflow import DAG
from airflow.decorators import task
from airflow.models import BaseOperator, Variable
from airflow.operators.bash import BashOperator
";

/// A file whose one DAG has this body, which is indented by eight spaces.
fn file(dag_id: &str, body: &str) -> String {
    format!("{PRELUDE}with DAG('{dag_id}', start_date=datetime(2024, 1, 1), schedule=None):{body}")
}

async fn start(server: &Server, body: &str, conf: Value) -> String {
    server.deploy_python("d", &file("d", body)).await;
    server.trigger("d", conf).await
}

async fn returned(server: &Server, run: &str, task_id: &str) -> Value {
    server.reaches(run, task_id, "success").await;
    server.xcom(run, task_id, "return_value").await
}

async fn written(server: &Server, name: &str) -> String {
    let read = async || fs::read_to_string(server.scratch().join(name)).ok().filter(|text| !text.is_empty());
    eventually(name, read).await
}

#[tokio::test]
async fn tasks_share_one_run_of_their_file_and_no_state() {
    let server = Server::start().await;
    let body = "
        seen, importer = [], os.getpid()
        @task
        def visit(before=None):
            seen.append(1)
            leaked = os.environ.get('LEFT')
            os.environ['LEFT'] = 'behind'
            return [len(seen), leaked, importer, os.getpid(), 'DAGWIND_DATABASE_URL' in os.environ]
        visit(visit())";
    let run = start(&server, body, json!({})).await;
    let (first, second) = (returned(&server, &run, "visit").await, returned(&server, &run, "visit__1").await);
    assert_eq!((&second[0], &second[1], &second[4]), (&json!(1), &Value::Null, &json!(false)));
    assert_eq!(first[2], second[2]);
    assert_ne!(first[3], second[3]);
}

#[tokio::test]
async fn a_killed_parent_is_replaced() {
    let server = Server::start().await;
    let body = "
        @task
        def orphan():
            os.kill(os.getppid(), signal.SIGKILL)
        orphan() >> task(lambda: 'again', task_id='after')()";
    let run = start(&server, body, json!({})).await;
    assert_eq!(returned(&server, &run, "after").await, "again");
}

#[tokio::test]
async fn a_process_that_dies_or_babbles_fails_its_own_task() {
    let server = Server::with(&[("DAGWIND_MAX_XCOM_BYTES", "1000")]).await;
    let body = r"
        def say(frame):
            from dagwind_sdk import channel
            os.write(channel._descriptor, frame)
            channel.receive()
        def leave_a_fork():
            if os.fork():
                os._exit(4)
            os.closerange(1, 3)
            time.sleep(600)
        task(lambda: os.kill(os.getpid(), signal.SIGSEGV), task_id='crashes')()
        task(lambda: os._exit(3), task_id='exits')()
        task(leave_a_fork, task_id='forks')()
        task(lambda: say(b'\0\0\0\2{]'), task_id='garbage')()
        task(lambda: say(b'\xff\xff\xff\xff'), task_id='endless')()
        task(lambda: 'x' * 2000, task_id='large')()
        task(lambda: [0] * 300, task_id='many')()
        task(lambda: eval('[' * 101 + ']' * 101), task_id='deep')()
        task(lambda: eval('[' * 150 + ']' * 150), task_id='deeper')()
        task(lambda: 'fine', task_id='healthy')()";
    let run = start(&server, body, json!({})).await;
    for (task_id, cause) in [
        ("crashes", "killed by SIGSEGV"),
        ("exits", "exited with 3"),
        ("forks", "exited with 4"),
        ("garbage", "cannot read"),
        ("endless", "cannot read"),
        ("large", "DAGWIND_MAX_XCOM_BYTES"),
        ("many", "is 301, past the limit of 125 (DAGWIND_MAX_XCOM_BYTES)"),
        ("deep", "limit of 100 levels"),
        ("deeper", "limit of 100 levels"),
    ] {
        server.reaches(&run, task_id, "failed").await;
        let log = server.log(&run, task_id, 1).await;
        assert!(log.contains(cause), "{task_id}: {log}");
    }
    assert_eq!(returned(&server, &run, "healthy").await, "fine");
}

#[tokio::test]
async fn no_frame_harms_more_than_the_task_that_sent_it() {
    let server = Server::start().await;
    let body = r"
        import json, random
        from dagwind_sdk import channel
        SOUND = [{'pid': 1}, {'status': 0}, {'rendered': {'a': ['b']}}, {'map_index': 'a'}, {'poked': {'Ok': True}},
            {'done': {'ending': {'failed': {'message': 'a'}}}}, {'call': {'push': ['key', {'a': 1}]}},
            {'call': {'context': None}}, {'call': {'mask': {'name': None, 'value': 'a'}}}, {'call': {'branch': ['a']}},
            {'call': {'quote': {'text': {'from_task': 'a'}, 'syntax': 'shell'}}}, {'call': {'defer': 'a'}},
            {'call': {'query': {'call': 'variable', 'key': 'a'}}}]
        ODD = [None, True, -1, 2**64, 1e308, '', '\0', '\ud800', '서' * 9999, [], {}, {'\0': '\0'}]
        def bend(value, dice):
            if isinstance(value, dict) and dice.random() < 0.95:
                return {key: bend(inner, dice) for key, inner in value.items()}
            if isinstance(value, list) and dice.random() < 0.8:
                return [bend(inner, dice) for inner in value]
            return dice.choice(ODD) if dice.random() < 0.7 else value
        @task
        def babble(seed):
            dice = random.Random(seed)
            body = json.dumps([1, bend(SOUND[seed % len(SOUND)], dice)]).encode()
            frame = bytearray(len(body).to_bytes(4, 'big') + body)
            if dice.random() < 0.3:
                at = dice.randrange(len(frame))
                frame[at:at + dice.randrange(9)] = dice.randbytes(dice.randrange(9))
            os.write(channel._descriptor, frame)
            os._exit(0)
        babble.expand(seed=list(range(104))) >> task(lambda: 'fine', task_id='after', trigger_rule='all_failed')()";
    let run = start(&server, body, json!({})).await;
    assert_eq!(returned(&server, &run, "after").await, "fine");
}

#[tokio::test]
async fn a_file_that_hangs_crashes_or_exits_fails_alone() {
    let server = Server::with(&[("AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT", "5")]).await;
    server.write("hangs.py", &file("hangs", " Path('$SCRATCH/pid').write_text(str(os.getpid())); time.sleep(600)"));
    server.write("crashes.py", &file("crashes", " os.abort()"));
    server.write("exits.py", &file("exits", " sys.exit(0)"));
    server.write("script.py", "raise RuntimeError('not to be run')");
    server.write("healthy.py", &file("healthy", " print('x' * 1_000_000)"));
    let all_failed = async || Some(server.get("/importErrors").await.ok()).filter(|list| list["total_entries"] == 3);
    let errors = eventually("three import errors", all_failed).await.to_string();
    for cause in ["still running after 5s", "SIGABRT", "SystemExit"] {
        assert!(errors.contains(cause), "{errors}");
    }
    eventually("the healthy DAG", async || (server.get("/dags/healthy").await.status == 200).then_some(())).await;
    assert!(!is_alive(written(&server, "pid").await.parse().unwrap()));
}

#[tokio::test]
async fn what_a_file_reads_never_freezes() {
    let server = Server::start().await;
    let body = "
        BashOperator(task_id='say', bash_command=f\"echo {Path('$SCRATCH/word').read_text()} {{{{ params.n }}}}\")";
    fs::write(server.scratch().join("word"), "old").unwrap();
    server.deploy_python("d", &file("d", body)).await;
    fs::write(server.scratch().join("word"), "new").unwrap();
    let run = server.trigger("d", json!({"n": "1; echo injected"})).await;
    assert_eq!(returned(&server, &run, "say").await, "new 1; echo injected");
}

#[tokio::test]
async fn a_file_that_reads_the_environment_is_run_once_on_each_worker() {
    let server = Server::with(&[("STAGE", "parser"), ("DAGWIND_QUEUES", "default")]).await;
    let token = server.worker_token().await;
    let _worker = server.worker("far", &[("DAGWIND_QUEUES", "far"), ("STAGE", "worker"), ("DAGWIND_TOKEN", &token)]);
    let body = "
        from airflow.sensors.filesystem import FileSensor
        stage, importer = os.environ['STAGE'], os.getpid()
        def note_pid(context):
            Path('$SCRATCH/pid').write_text(str(os.getpid()))
        FileSensor(task_id='wait', filepath=f'$SCRATCH/{stage}', poke_interval=0.05, queue='far', pre_execute=note_pid)
        for task_id in 'ab':
            BashOperator(task_id=task_id, bash_command=f'echo {stage} {importer}', queue='far')";
    server.deploy_python("d", &file("d", body)).await;
    let run = server.trigger("d", json!({})).await;
    let said = returned(&server, &run, "a").await;
    assert!(said.as_str().unwrap().starts_with("worker "), "{said}");
    assert_eq!(returned(&server, &run, "b").await, said);
    let pid = written(&server, "pid").await.parse().unwrap();
    eventually("the process to leave the wait to the worker", async || (!is_alive(pid)).then_some(())).await;
    fs::write(server.scratch().join("worker"), "").unwrap();
    assert_eq!(server.ended(&run).await, "success");
}

#[tokio::test]
async fn a_stopped_task_cleans_up_and_may_still_call() {
    let server = Server::start().await;
    let body = "
        class Careful(BashOperator):
            def on_kill(self):
                Path('$SCRATCH/killed').write_text(Variable.get('absent', 'answered'))
        Careful(task_id='t', bash_command='echo $$ > $SCRATCH/shell; sleep 600')";
    let run = start(&server, body, json!({})).await;
    let shell = written(&server, "shell").await;
    server.post(&format!("{run}/cancel"), json!({})).await.ok();
    assert_eq!(written(&server, "killed").await, "answered");
    eventually("the shell to end", async || (!is_alive(shell.trim().parse().unwrap())).then_some(())).await;
}

#[tokio::test]
async fn waiting_in_python_takes_no_slot() {
    let server = Server::with(&[("DAGWIND_SLOTS", "1")]).await;
    let body = "
        import asyncio
        from airflow.sensors.filesystem import FileSensor
        from airflow.triggers.base import BaseTrigger, TriggerEvent
        from airflow.triggers.temporal import TimeDeltaTrigger
        flag = Path('$SCRATCH/flag')
        class Flag(BaseTrigger):
            async def run(self):
                while not flag.exists():
                    await asyncio.sleep(0.05)
                yield TriggerEvent('raised')
        class Deferred(BaseOperator):
            def execute(self, context):
                self.defer(trigger=Flag(), method_name='nap')
            def nap(self, context, event):
                self.defer(trigger=TimeDeltaTrigger(timedelta(seconds=0.2)), method_name='wake', kwargs={'was': event})
            def wake(self, context, event, was):
                return was
        class Counting(FileSensor):
            def poke(self, context):
                Path('$SCRATCH/poked').write_text('yes')
                return super().poke(context)
        def note_pid(context):
            Path('$SCRATCH/pid').write_text(str(os.getpid()))
        Deferred(task_id='deferred')
        Counting(task_id='poking', filepath=flag, poke_interval=0.05)
        FileSensor(task_id='handed_over', filepath=flag, poke_interval=0.05, on_execute_callback=note_pid)";
    let run = start(&server, body, json!({})).await;
    server.reaches(&run, "deferred", "deferred").await;
    written(&server, "poked").await;
    let pid = written(&server, "pid").await.parse().unwrap();
    eventually("the process to leave the wait to the worker", async || (!is_alive(pid)).then_some(())).await;
    fs::write(server.scratch().join("flag"), "").unwrap();
    assert_eq!(server.ended(&run).await, "success");
    assert_eq!(returned(&server, &run, "deferred").await, "raised");
}

#[tokio::test]
async fn a_poke_may_fail_quietly_or_skip() {
    let server = Server::start().await;
    let body = "
        from airflow.exceptions import AirflowSkipException
        pokes = []
        @task.sensor(poke_interval=0.01, silent_fail=True)
        def patient():
            pokes.append(1)
            return 1 / (len(pokes) > 2)
        @task.sensor(silent_fail=True)
        def skips():
            raise AirflowSkipException('not today')
        @task.sensor
        def fails():
            raise KeyError('in the poke')
        patient(), skips(), fails()";
    let run = start(&server, body, json!({})).await;
    for (task_id, state) in [("patient", "success"), ("skips", "skipped"), ("fails", "failed")] {
        server.reaches(&run, task_id, state).await;
    }
    assert!(server.log(&run, "fails", 1).await.contains("in fails"));
}

#[tokio::test]
async fn secrets_that_python_reads_are_masked() {
    let server = Server::start().await;
    server.post("/variables", json!({"key": "api_key", "value": "hunter2-hunter2"})).await.ok();
    let body = "
        from airflow.utils.log.secrets_masker import mask_secret
        @task
        def leak(given):
            mask_secret('own' + '-secret')
            print(given, 'own' + '-secret', 'end')
        leak('{{ var.value.api_key }}')";
    let run = start(&server, body, json!({})).await;
    let task = server.reaches(&run, "leak", "success").await;
    assert!(server.log(&run, "leak", 1).await.contains("*** *** end"));
    assert_eq!(task["rendered_fields"]["op_args"], json!(["***"]));
}

#[tokio::test]
async fn requirements_become_an_environment_without_airflow() {
    let mut server = Server::start().await;
    server.settings.remove("DAGWIND_PYTHON");
    server.write("requirements.txt", "\u{feff}apache-airflow==2.11.2\r\ntomli-w\r\n");
    let body = "
        import tomli_w
        @task
        def installed():
            from importlib.metadata import distributions
            return sorted(each.name for each in distributions() if each.name.startswith(('apache', 'tomli')))
        @task.virtualenv(requirements=['iniconfig'], system_site_packages=False)
        def apart(ds):
            from importlib.util import find_spec
            return [len(ds), bool(find_spec('iniconfig')), bool(find_spec('tomli_w'))]
        installed(), apart()";
    server.restart().await;
    let run = start(&server, body, json!({})).await;
    assert_eq!(returned(&server, &run, "installed").await, json!(["tomli_w"]));
    assert_eq!(returned(&server, &run, "apart").await, json!([10, true, false]));
}

#[tokio::test]
async fn a_connection_is_tested_by_the_provider_in_a_bundles_environment() {
    let mut server = Server::with(&[("DAGWIND_TEST_CONNECTIONS", "true")]).await;
    server.settings.remove("DAGWIND_PYTHON");
    server.write("requirements.txt", "apache-airflow-providers-sqlite\n");
    server.restart().await;
    let body = "
        from airflow.providers.sqlite.hooks.sqlite import SqliteHook
        task(lambda: SqliteHook('local').get_first('select 7')[0], task_id='ask')()";
    let connection = json!({"connection_id": "local", "conn_type": "sqlite", "host": server.scratch().join("db")});
    server.post("/connections", connection.clone()).await.ok();
    let run = start(&server, body, json!({})).await;
    assert_eq!(returned(&server, &run, "ask").await, 7);
    assert_eq!(server.post("/connections/test", connection).await.ok()["status"], true);
    let unknown = server.post("/connections/test", json!({"connection_id": "x", "conn_type": "unheard_of"})).await.ok();
    assert!(unknown["message"].as_str().unwrap().contains("requirements.txt"), "{unknown}");
}

//! Several servers on one database, and workers of their own.

use std::{collections::BTreeSet, time::Duration};

use dagwind::{
    model::{ids::Name, touched::Touched, worker::WorkerSpec},
    rules::board::{Board, Policy},
    store::{commit::commit, live, plans::Plans, steps, workers},
};
use diesel::{Connection, PgConnection, connection::SimpleConnection};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{Postgres, Process, Server, dagwind, eventually};

const KEY: (&str, &str) = ("DAGWIND_SECRET_KEY", "a secret key that is long enough for the tests");

#[tokio::test]
async fn replicas_that_start_at_once_migrate_once_and_keep_one_limit() {
    let url = Postgres::fresh_database();
    let settings =
        [("DAGWIND_DATABASE_URL", &*url), KEY, ("DAGWIND_SLOTS", "2"), ("DAGWIND_DAGS_FOLDER", "/nonexistent")];
    let (east, west) = tokio::join!(Server::with(&settings), Server::with(&settings));
    west.post("/pools", json!({"name": "three", "slots": 3})).await.ok();
    // Each task waits until three have met, which takes both replicas, and counts who else is there.
    let command = "cd $SCRATCH; mkdir -p in; touch in/$$; until [ -e met ]; do [ $(ls in | wc -l) -ge 3 ] && touch met; sleep 0.02; done; \
        ls in | wc -l >> seen; sleep 0.05; rm in/$$";
    let tasks: Vec<_> = (0..12).map(|n| json!({"task_id": format!("t{n}"), "operator": "BashOperator", "bash_command": command, "pool": "three"})).collect();
    east.deploy("wide", &json!({"tasks": tasks}).to_string()).await;
    let run = west.trigger("wide", json!({})).await;
    assert_eq!(east.get(&format!("{run}/wait?timeout=80")).await.ok()["state"], "success");
    let seen = std::fs::read_to_string(east.scratch().join("seen")).unwrap();
    assert_eq!((seen.lines().count(), seen.lines().max()), (12, Some("3")));
}

#[tokio::test]
async fn a_database_that_a_newer_build_has_migrated_is_refused() {
    let mut server = Server::start().await;
    server.process.kill();
    let mut conn = PgConnection::establish(server.database_url()).unwrap();
    conn.batch_execute("INSERT INTO __diesel_schema_migrations (version) VALUES ('9999')").unwrap();
    let mut again = Process::spawn(dagwind().arg("serve").envs(&server.settings), server.scratch().join("log"));
    assert!(!again.exited().await.success());
    assert!(again.output().contains("newer dagwind"), "{}", again.output());
}

#[tokio::test]
async fn a_worker_takes_its_queues_fetches_code_and_drains() {
    let server = Server::start().await;
    let token = server.worker_token().await;
    let settings = [("DAGWIND_TOKEN", &*token), ("DAGWIND_QUEUES", "main,main2")];
    let mut worker = server.worker("far", &settings);
    eventually("the worker to join", async || (server.get("/workers").await.ok()["total_entries"] == 2).then_some(()))
        .await;
    let source = r#"
import os, time
from airflow.decorators import dag, task

@dag(schedule=None)
def far():
    @task(queue="main2")
    def slow():
        print("waiting for the flag", flush=True)
        while not os.path.exists("$SCRATCH/flag"):
            time.sleep(0.02)
        return [name for name in os.environ if name.startswith("DAGWIND_")]

    @task(queue="main")
    def after(names):
        return names

    after(slow())

far()
"#;
    server.deploy_python("far", source).await;
    let run = server.trigger("far", json!({})).await;
    eventually("the log to arrive", async || {
        server.log(&run, "slow", 1).await.contains("waiting for the flag").then_some(())
    })
    .await;
    worker.signal(Signal::SIGTERM);
    let is_draining = async || server.get("/workers").await.text.contains(r#""draining":true"#).then_some(());
    eventually("the worker to drain", is_draining).await;
    std::fs::write(server.scratch().join("flag"), "").unwrap();
    assert!(worker.exited().await.success());

    // The server's own worker leaves a queue alone once another has registered for it.
    let why = server.get(&format!("{run}/why")).await.ok();
    assert_eq!((&why["tasks"][0]["task_id"], &why["tasks"][0]["reason"]), (&json!("after"), &json!("no_worker")));
    // Code that the watched folder no longer has comes from the database.
    std::fs::remove_file(server.dags_folder().join("far.py")).unwrap();
    let _worker = server.worker("another", &settings);
    assert_eq!(server.ended(&run).await, "success");
    assert_eq!(server.xcom(&run, "after", "return_value").await, json!([]));
}

#[tokio::test]
async fn only_a_worker_token_lets_a_worker_join() {
    let server = Server::with(&[("DAGWIND_SLOTS", "0")]).await;
    let token = server.post("/tokens", json!({"name": "ci", "scopes": ["read", "trigger", "deploy"]})).await.ok();
    for token in [token["token"].as_str().unwrap(), "made-up"] {
        let mut worker = server.worker("stranger", &[("DAGWIND_TOKEN", token)]);
        assert!(!worker.exited().await.success());
        assert!(worker.output().contains("refused"), "{}", worker.output());
    }
    assert_eq!(server.get("/workers").await.ok()["total_entries"], 0);
}

#[tokio::test]
async fn a_schedule_makes_each_run_once_among_replicas() {
    let first = Server::start().await;
    let second = first.replica(&[]).await;
    let document = "schedule: '@daily'\nstart_date: 2024-01-01\nend_date: 2024-02-09\ncatchup: true\nmax_active_runs: 3\n\
        tasks: [{task_id: day, operator: BashOperator, bash_command: 'echo {{ ds }} >> $SCRATCH/days'}]";
    second.deploy("daily", document).await;
    let have_ended =
        async || (first.get("/dags/daily/dagRuns?state=success").await.ok()["total_entries"] == 40).then_some(());
    eventually("forty runs", have_ended).await;
    let days = std::fs::read_to_string(first.scratch().join("days")).unwrap();
    assert_eq!((days.lines().count(), days.lines().collect::<BTreeSet<_>>().len()), (40, 40));
}

#[tokio::test]
async fn a_replica_that_lost_a_race_keeps_the_winners_lease_of_the_same_id() {
    let mut server = Server::with(&[("DAGWIND_SLOTS", "0")]).await;
    for queue in ["east", "west"] {
        server
            .deploy(queue, &format!("tasks: [{{task_id: t, operator: BashOperator, bash_command: x, queue: {queue}}}]"))
            .await;
        server.trigger(queue, json!({})).await;
    }
    server.process.kill();
    let (conn, plans) = (&mut PgConnection::establish(server.database_url()).unwrap(), Plans::default());
    let position = steps::position(conn).unwrap();
    let joined = ["east", "west"].map(|queue| {
        let name = Name::from(queue);
        let spec = WorkerSpec {
            queues: Some(vec![name.clone()]),
            hostname: name.clone(),
            unixname: name.clone(),
            name,
            separate: true,
            slots: 1,
        };
        workers::join(conn, &spec, Duration::from_secs(60), false).unwrap()
    });
    let [(mut loser, lost), (winner, won)] = joined.map(|worker| {
        let mut board = Board::new(Policy {
            parallelism: None,
            schedules: true,
            max_active_runs: 1,
            max_active_tasks: 1,
            limits: Default::default(),
        });
        board.advance_to(dagwind::scheduler::now());
        board.put_next_id(position.next_id);
        let everything = live::everything(conn).unwrap();
        live::reload(conn, &plans, &mut board, &everything).unwrap();
        board.attach(worker, 0, &[]).unwrap();
        board.settle();
        let changes = board.take_changes();
        (board, changes)
    });
    let lease = won.starts[0].1;
    assert_eq!(lost.starts[0].1, lease);
    assert!(
        commit(conn, position.seq + 1, &winner, &won).unwrap()
            && !commit(conn, position.seq + 1, &loser, &lost).unwrap()
    );

    let whole_runs = lost.touched.instances.iter().map(|key| key.run).collect();
    live::reload(conn, &plans, &mut loser, &Touched { whole_runs, ..won.touched }).unwrap();
    assert_eq!((loser.wants(lease), joined.map(|worker| loser.worker_use(worker))), (true, [(0, 0), (1, 1)]));
}

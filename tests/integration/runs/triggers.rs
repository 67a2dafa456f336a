use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{ENDLESS, IDLE, column, endless_pid, keeper_of, set_paused, trigger_at};
use crate::support::{Client, Reply, Server, eventually, is_alive};

async fn trigger_under(client: &Client, key: &str, body: Value) -> Reply {
    client.send(client.request("POST", "/dags/idle/dagRuns").header("Idempotency-Key", key).json(&body)).await
}

#[tokio::test]
async fn an_idempotency_key_makes_one_run_across_replicas() {
    let server = Server::start().await;
    server.deploy("idle", IDLE).await;
    let replica = server.replica(&[]).await;
    let racers =
        [&server, &replica, &server, &replica].map(|it| trigger_under(it, "k", json!({"conf": {"a": 1, "b": 2}})));
    let run_ids: Vec<Value> = join_all(racers).await.iter().map(|reply| reply.ok()["dag_run_id"].take()).collect();
    assert!(run_ids.iter().all(|run_id| *run_id == run_ids[0]), "{run_ids:?}");

    let reordered = trigger_under(&server, "k", json!({"conf": {"b": 2, "a": 1}})).await.ok();
    assert_eq!(reordered["dag_run_id"], run_ids[0]);
    assert_eq!(trigger_under(&server, "k", json!({"conf": {"a": 2}})).await.status, 409);
    let taken = trigger_under(&server, "another", json!({"dag_run_id": run_ids[0]})).await;
    assert!(taken.status == 409 && taken.text.contains("has a run with the id"), "{taken:?}");
    assert_eq!(server.get("/dags/idle/dagRuns").await.ok()["total_entries"], 1);
}

#[tokio::test]
async fn a_wait_ends_with_the_run_the_time_or_a_pause() {
    let server = Server::with(&[("DAGWIND_DATABASE_CONNECTIONS", "2")]).await;
    server
        .deploy("quick", "tasks: [{task_id: work, operator: BashOperator, bash_command: 'exit {{ params.code }}'}]")
        .await;
    for (code, state) in [(0, "success"), (1, "failed")] {
        assert_eq!(
            server.post("/dags/quick/dagRuns?wait=80", json!({"conf": {"code": code}})).await.ok()["state"],
            state
        );
    }
    assert_eq!(server.post("/dags/quick/dagRuns?wait=-1", json!({})).await.status, 400);

    server.deploy("endless", ENDLESS).await;
    let run = trigger_at(&server, "endless", "one", "2024-01-01").await;
    let wait = format!("{run}/wait?timeout=80");
    // More waits than connections: the requests beside them are answered only if they hold none.
    let (waits, ()) = tokio::join!(join_all([(); 8].map(|()| server.get(&wait))), async {
        let timed_out = server.get(&format!("{run}/wait?timeout=0.25")).await.ok();
        assert_eq!((&timed_out["state"], &timed_out["waiting"]), (&json!("running"), &Value::Null));
        set_paused(&server, "endless", true).await;
    });
    assert!(waits.iter().all(|reply| reply.ok()["waiting"]["reason"] == "dag_paused"), "{waits:?}");
}

#[tokio::test]
async fn cancel_stops_the_task_and_says_who_did_it() {
    let server = Server::start().await;
    server.deploy("endless", ENDLESS).await;
    let run = trigger_at(&server, "endless", "one", "2024-01-01").await;
    let pid = endless_pid(&server).await;
    let cancelled = server.send(server.request("POST", &format!("{run}/cancel"))).await.ok();
    assert_eq!((&cancelled["state"], &cancelled["cause"]), (&json!("failed"), &json!("cancelled by admin")));
    eventually("the task's end", async || (!is_alive(pid)).then_some(())).await;
    assert_eq!(server.post(&format!("{run}/cancel"), json!({})).await.ok()["end_date"], cancelled["end_date"]);
    let audit = server.get("/eventLogs?event=api.cancel_dag_run").await.ok();
    assert_eq!(column(&audit["event_logs"], "run_id"), json!(["one", "one"]));
}

#[tokio::test]
async fn why_names_only_the_holders_that_the_caller_may_read() {
    let server = Server::start().await;
    server.post("/pools", json!({"name": "single", "slots": 1})).await.ok();
    let pooled = format!("default_args: {{pool: single}}\n{ENDLESS}");
    for dag_id in ["hidden", "own"] {
        server.deploy(dag_id, &pooled).await;
    }
    trigger_at(&server, "hidden", "first", "2024-01-01").await;
    endless_pid(&server).await;
    let run = trigger_at(&server, "own", "second", "2024-01-01").await;

    let told = server.get(&format!("{run}/why")).await;
    assert_eq!(column(&told.ok()["tasks"], "reason"), json!(["pool_full"]));
    assert!(told.text.contains("hidden/first/work"), "{}", told.text);
    let keeper = keeper_of(&server, &["own"]).await;
    for path in ["why", "taskInstances/work/dependencies"] {
        let told = keeper.get(&format!("{run}/{path}")).await.text;
        assert!(told.contains("pool_full") && !told.contains("hidden"), "{told}");
    }
}

#[tokio::test]
async fn the_runs_to_come_are_told_beforehand() {
    let server = Server::start().await;
    let document = "{schedule: '0 4 * * *', timezone: Asia/Seoul, start_date: 2024-01-01, end_date: 2024-01-03 12:00, \
        catchup: true, is_paused_upon_creation: true, tasks: [{task_id: only, operator: EmptyOperator}]}";
    server.deploy("daily", document).await;
    let next = server.get("/dags/daily/nextRuns?count=2").await.ok();
    assert_eq!(
        column(&next["next_runs"], "logical_date"),
        json!(["2023-12-31T19:00:00+00:00", "2024-01-01T19:00:00+00:00"])
    );
    assert_eq!(next["next_runs"][0]["run_after_local"], "2024-01-02T04:00:00+09:00");
    assert_eq!(server.get("/dags/daily/nextRuns?count=1001").await.status, 400);

    assert_eq!(set_paused(&server, "daily", false).await["runs_to_follow"], 3);
    let done = async || server.get("/dags/daily/dagRuns?state=success").await.ok()["total_entries"] == 3;
    eventually("the three runs", async || done().await.then_some(())).await;
    assert_eq!(server.get("/dags/daily/nextRuns").await.ok()["next_runs"], json!([]));
}

use diesel::connection::SimpleConnection;
use serde_json::{Value, json};

use super::{ENDLESS, column, connect, endless_pid, import, keeper_of, past_run, set_paused};
use crate::support::{Client, Server, eventually, is_alive};

/// Hourly, and with nothing of its own due.
const HOURLY: &str = "schedule: '@hourly'\nstart_date: 2100-01-01\n";

fn first_hours(dag_id: &str, reprocess: &str) -> Value {
    json!({
        "dag_id": dag_id, "from_date": "2020-01-01T00:00:00Z", "to_date": "2020-01-01T03:00:00Z",
        "reprocess_behavior": reprocess, "max_active_runs": 1,
    })
}

async fn completed(client: &Client, path: &str) -> Value {
    eventually("the backfill's end", async || {
        Some(client.get(path).await.ok()).filter(|it| !it["completed_at"].is_null())
    })
    .await
}

#[tokio::test]
async fn a_backfill_that_a_crash_cut_short_is_finished_and_nothing_is_done_twice() {
    let mut server = Server::start().await;
    let command = "'echo {{ logical_date.hour }} >> $SCRATCH/hours'";
    let tasks = format!("tasks: [{{task_id: work, operator: BashOperator, bash_command: {command}}}]");
    server.deploy("hourly", &format!("{HOURLY}{tasks}")).await;
    let path = format!("/backfills/{}", server.post("/backfills", first_hours("hourly", "completed")).await.ok()["id"]);
    completed(&server, &path).await;
    let first_batch_only = "UPDATE backfills SET to_date = to_date + interval '2 hours', is_queued = false";
    connect(&server).batch_execute(first_batch_only).unwrap();
    assert_eq!(server.get(&path).await.ok()["completed_at"], Value::Null);

    server.restart().await;
    assert_eq!(completed(&server, &path).await["runs"]["success"], 6);
    assert_eq!(std::fs::read_to_string(server.scratch().join("hours")).unwrap(), "0\n1\n2\n3\n4\n5\n");
}

#[tokio::test]
async fn a_backfill_fills_gaps_and_redoes_what_it_is_asked_to_one_run_at_a_time() {
    let server = Server::start().await;
    let command =
        "'mkdir $SCRATCH/busy && echo {{ logical_date.hour }} >> $SCRATCH/hours && sleep 0.1 && rmdir $SCRATCH/busy'";
    let tasks = format!("tasks: [{{task_id: work, operator: BashOperator, bash_command: {command}}}]");
    server.deploy("hourly", &format!("{HOURLY}is_paused_upon_creation: true\n{tasks}")).await;
    import(&server, "hourly", [past_run(1, "success"), past_run(2, "failed")]).await;
    for (reprocess, actions) in [
        ("none", json!(["create", "keep", "keep", "create"])),
        ("failed", json!(["create", "keep", "redo", "create"])),
        ("completed", json!(["create", "redo", "redo", "create"])),
    ] {
        let plan = server.post("/backfills/dry_run", first_hours("hourly", reprocess)).await.ok();
        assert_eq!(column(&plan["runs"], "action"), actions, "{reprocess}");
    }
    assert_eq!(server.get("/backfills").await.ok()["total_entries"], 0);

    let made = server.post("/backfills", first_hours("hourly", "failed")).await.ok();
    let path = format!("/backfills/{}", made["id"]);
    assert_eq!(made["runs"], json!({"queued": 3, "running": 0, "success": 0, "failed": 0}));
    server.patch(&path, json!({"is_paused": true})).await.ok();
    set_paused(&server, "hourly", false).await;
    assert_eq!(server.get("/dags/hourly/dagRuns/past-2/why").await.ok()["tasks"][0]["reason"], "backfill_paused");

    server.patch(&path, json!({"is_paused": false})).await.ok();
    assert_eq!(completed(&server, &path).await["runs"]["success"], 3);
    assert_eq!(std::fs::read_to_string(server.scratch().join("hours")).unwrap(), "0\n2\n3\n");
    let runs = server.get(&format!("/dags/hourly/dagRuns?backfill_id={}&order_by=logical_date", made["id"])).await.ok();
    assert_eq!(column(&runs["dag_runs"], "run_type"), json!(["backfill", "scheduled", "backfill"]));
}

#[tokio::test]
async fn cancelling_a_backfill_stops_what_runs_and_frees_the_other_dates() {
    let server = Server::start().await;
    server.deploy("hourly", &format!("{HOURLY}{ENDLESS}")).await;
    server.deploy("manual", ENDLESS).await;
    let path = format!("/backfills/{}", server.post("/backfills", first_hours("hourly", "none")).await.ok()["id"]);
    let pid = endless_pid(&server).await;
    let stranger = keeper_of(&server, &["manual"]).await;
    assert_eq!(stranger.post(&format!("{path}/cancel"), json!({})).await.status, 404);
    assert_eq!(stranger.get("/backfills").await.ok()["total_entries"], 0);

    let cancelled = server.post(&format!("{path}/cancel"), json!({})).await.ok();
    assert_eq!(cancelled["runs"], json!({"queued": 0, "running": 0, "success": 0, "failed": 1}));
    eventually("the task's end", async || (!is_alive(pid)).then_some(())).await;
    assert_eq!(server.patch(&path, json!({"is_paused": false})).await.status, 409);
    let again = server.post("/backfills/dry_run", first_hours("hourly", "none")).await.ok();
    assert_eq!(column(&again["runs"], "action"), json!(["keep", "create", "create", "create"]));

    for (field, value, status, words) in [
        ("dag_id", json!("manual"), 400, "no run that is due"),
        ("dag_id", json!("nowhere"), 404, "no DAG"),
        ("to_date", json!("2019-01-01T00:00:00Z"), 400, "no run that is due"),
        ("to_date", json!("2024-01-01T00:00:00Z"), 400, "over 10000 runs"),
        ("max_active_runs", json!(0), 400, "at least 1"),
    ] {
        let mut body = first_hours("hourly", "none");
        body[field] = value;
        let refused = server.post("/backfills", body).await;
        assert!(refused.status == status && refused.text.contains(words), "{refused:?}");
    }
}

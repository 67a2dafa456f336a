//! Metrics and retention.

use chrono::{TimeDelta, Utc};
use serde_json::{Value, json};

use crate::support::{Client, PASSWORD, Server, dagwind, eventually, free_port};

const EXIT_AS_TOLD: &str =
    "tasks: [{task_id: work, operator: BashOperator, bash_command: 'exit {{ dag_run.conf.code }}'}]";

async fn run_ids(server: &Server) -> Vec<Value> {
    let listed = server.get("/dags/job/dagRuns?order_by=execution_date").await.ok();
    listed["dag_runs"].as_array().unwrap().iter().map(|run| run["dag_run_id"].clone()).collect()
}

/// Runs `job` once for each exit code, as `r0`, `r1` and so on.
async fn make_history(server: &Server, codes: &[u8]) {
    server.deploy("job", EXIT_AS_TOLD).await;
    for (index, code) in codes.iter().enumerate() {
        server
            .post("/dags/job/dagRuns?wait=60", json!({"dag_run_id": format!("r{index}"), "conf": {"code": code}}))
            .await
            .ok();
    }
}

#[tokio::test]
async fn metrics_show_the_backlog_and_need_credentials() {
    let server = Server::start().await;
    make_history(&server, &[0]).await;
    server.post("/pools", json!({"name": "say \"when\"", "slots": 0})).await.ok();
    server
        .deploy(
            "stuck",
            r#"tasks: [{task_id: t, operator: BashOperator, bash_command: x, pool: 'say "when"', queue: slow}]"#,
        )
        .await;
    server.trigger("stuck", json!({})).await;
    let metrics = server.send(server.request_at_root("GET", "/metrics")).await.text;
    for line in [
        r#"dagwind_queue_depth{queue="slow"} 1.0"#,
        r#"dagwind_pool_slots_used{pool="say \"when\"",state="scheduled"} 1.0"#,
        r#"dagwind_runs{state="running"} 1.0"#,
        "dagwind_task_start_delay_seconds_count 1",
        "dagwind_lost_leases_total 0",
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line} is not in\n{metrics}");
    }
    let nobody = Client::new(&server.url);
    assert_eq!(nobody.send(nobody.request_at_root("GET", "/metrics")).await.status, 401);
}

#[tokio::test]
async fn cleaning_keeps_the_runs_that_later_ones_look_back_to() {
    let server = Server::start().await;
    make_history(&server, &[0, 1, 0, 1, 1]).await;
    let clean = async |body: Value| server.post("/history/clean", body).await.ok();
    assert_eq!(clean(json!({"before": Utc::now() - TimeDelta::hours(1), "dry_run": false})).await["dag_runs"], 0);
    let counted = clean(json!({"before": Utc::now()})).await;
    assert_eq!((&counted["dag_runs"], run_ids(&server).await.len()), (&json!(3), 5));
    let mut command = dagwind();
    command.args(["db", "clean", "-y", "-o", "json", "--clean-before-timestamp", &Utc::now().to_rfc3339()]);
    let printed = command.env("DAGWIND_URL", &server.url).env("DAGWIND_PASSWORD", PASSWORD).output().unwrap().stdout;
    assert_eq!(serde_json::from_slice::<Value>(&printed).unwrap(), counted);
    // The last success, and the last run.
    assert_eq!(run_ids(&server).await, ["r2", "r4"]);
    assert_eq!(server.get("/eventLogs?event=api.clean_history").await.ok()["total_entries"], 1);
    assert!(server.log("/dags/job/dagRuns/r2", "work", 1).await.contains("exit 0"));
}

#[tokio::test]
async fn a_retention_deletes_history_as_it_ages() {
    let server = Server::with(&[("DAGWIND_RETENTION", "1s")]).await;
    make_history(&server, &[0, 0, 0]).await;
    eventually("old runs to go", async || (run_ids(&server).await == ["r2"]).then_some(())).await;
}

#[tokio::test]
async fn a_webhook_keeps_only_the_events_that_it_asked_for() {
    let server = Server::with(&[("DAGWIND_WEBHOOK_ALLOW", "127.0.0.1")]).await;
    let nobody_listens = format!("http://127.0.0.1:{}/", free_port());
    server.post("/webhooks", json!({"url": nobody_listens, "events": ["dag_run.failed"]})).await.ok();
    make_history(&server, &[0, 1, 0]).await;
    server.post("/history/clean", json!({"before": Utc::now(), "dry_run": false})).await.ok();
    for (event, kept) in [("dag_run.failed", 1), ("dag_run.running", 0)] {
        assert_eq!(server.get(&format!("/eventLogs?event={event}")).await.ok()["total_entries"], kept, "{event}");
    }
}

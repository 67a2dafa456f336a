//! One DAG starts another, or waits for it.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Server, eventually};

async fn runs_of(server: &Server, dag_id: &str) -> Value {
    server.get(&format!("/dags/{dag_id}/dagRuns")).await.ok()["dag_runs"].take()
}

async fn trigger_at(server: &Server, dag_id: &str, run_id: &str, date: &str) -> String {
    let body = json!({"dag_run_id": run_id, "logical_date": date});
    server.post(&format!("/dags/{dag_id}/dagRuns"), body).await.ok();
    format!("/dags/{dag_id}/dagRuns/{run_id}")
}

async fn waits_for(server: &Server, run: &str, subject: &str) {
    let says_so = async || server.get(&format!("{run}/why")).await.text.contains(subject).then_some(());
    eventually(&format!("a wait for {subject}"), says_so).await;
}

async fn start_parent(server: &Server, arguments: &str) -> String {
    let task = "task_id: call, operator: TriggerDagRunOperator, trigger_dag_id: child, wait_for_completion: true";
    server.deploy("parent", &format!("tasks: [{{{task}, retry_delay: 0, {arguments}}}]")).await;
    server.trigger("parent", json!({})).await
}

#[tokio::test]
async fn a_parent_finds_its_child_again_after_a_restart() {
    let mut server = Server::with(&[("DAGWIND_SLOTS", "1")]).await;
    server
        .deploy("child", "tasks: [{task_id: wait, operator: FileSensor, filepath: $SCRATCH/go, poke_interval: 0.1}]")
        .await;
    let run = start_parent(&server, "retries: 0").await;
    waits_for(&server, &run, "of the DAG `child`").await;
    server.restart().await;
    fs::write(server.scratch().join("go"), "").unwrap();
    assert_eq!(server.ended(&run).await, "success");
    assert_eq!(server.task(&run, "call").await["try_number"], 1);
    assert_eq!(runs_of(&server, "child").await.as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_retry_finds_its_failed_child_and_runs_it_again_only_if_told_to_reset() {
    for (reset, state) in [(false, "failed"), (true, "success")] {
        let server = Server::with(&[("DAGWIND_SLOTS", "1")]).await;
        let second_time_lucky =
            "tasks: [{task_id: work, operator: BashOperator, bash_command: '[ {{ ti.try_number }} = 2 ]'}]";
        server.deploy("child", second_time_lucky).await;
        let run = start_parent(&server, &format!("retries: 1, reset_dag_run: {reset}")).await;
        assert_eq!(server.ended(&run).await, state);
        assert_eq!(server.task(&run, "call").await["try_number"], 2);
        assert_eq!(runs_of(&server, "child").await.as_array().unwrap().len(), 1);
    }
}

#[tokio::test]
async fn a_cleared_parent_starts_another_child() {
    let server = Server::start().await;
    server.deploy("child", "tasks: [{task_id: nothing, operator: EmptyOperator}]").await;
    let run = start_parent(&server, "retries: 0").await;
    server.ended(&run).await;
    server.post(&format!("{run}/clear"), json!({"dry_run": false})).await.ok();
    assert_eq!(server.ended(&run).await, "success");
    assert_eq!(runs_of(&server, "child").await.as_array().unwrap().len(), 2);
}

/// Deploys `reader`, whose sensor never pokes by the clock.
async fn deploy_reader(server: &Server, schedule: &str, arguments: &str) {
    let task = "task_id: wait, operator: ExternalTaskSensor, external_dag_id: source, poke_interval: 1d";
    server.deploy("reader", &format!("{schedule}\ntasks: [{{{task}, {arguments}}}]")).await;
}

#[tokio::test]
async fn the_latest_run_decides_and_wakes_the_sensor() {
    let server = Server::start().await;
    let source = "
tasks:
  - {task_id: work, operator: FileSensor, filepath: '$SCRATCH/{{ run_id }}', poke_interval: 0.1}
";
    server.deploy("source", source).await;
    deploy_reader(&server, "", "match: latest, external_task_id: work").await;
    let finish = |run_id| fs::write(server.scratch().join(run_id), "").unwrap();
    for (run_id, date) in [("earlier", "2024-01-01T00:00:00Z"), ("later", "2024-01-09T00:00:00Z")] {
        finish(run_id);
        server.ended(&trigger_at(&server, "source", run_id, date).await).await;
    }
    trigger_at(&server, "source", "latest", "2024-01-03T00:00:00Z").await;
    let run = trigger_at(&server, "reader", "r", "2024-01-05T00:00:00Z").await;
    waits_for(&server, &run, "the task `work` in the latest run of the DAG `source`").await;
    finish("latest");
    assert_eq!(server.ended(&run).await, "success");
}

#[tokio::test]
async fn an_overlapping_match_waits_for_runs_that_are_not_made_yet() {
    let server = Server::start().await;
    let source = "
schedule: 0 */6 * * *
start_date: 2024-01-01
end_date: 2024-01-02
catchup: true
max_active_runs: 1
tasks: [{task_id: work, operator: FileSensor, filepath: '$SCRATCH/{{ ts_nodash }}', poke_interval: 0.1}]
";
    server.deploy("source", source).await;
    let finish = |hour| fs::write(server.scratch().join(format!("20240101T{hour}0000")), "").unwrap();
    let first = "/dags/source/dagRuns/scheduled__2024-01-01T00:00:00+00:00";
    eventually("the first run", async || (server.get(first).await.status == 200).then_some(())).await;
    // Marked while the DAG is paused, so that every run there is has succeeded and three are missing.
    server.patch("/dags/source", json!({"is_paused": true})).await.ok();
    server.patch(first, json!({"state": "success"})).await.ok();
    deploy_reader(&server, "schedule: '@daily'\nstart_date: 2100-01-01", "match: overlapping").await;
    let run = trigger_at(&server, "reader", "r", "2024-01-02T05:00:00Z").await;
    waits_for(&server, &run, "cover 2024-01-01T00:00:00+00:00 to 2024-01-02T00:00:00+00:00").await;
    server.patch("/dags/source", json!({"is_paused": false})).await.ok();
    ["06", "12", "18"].into_iter().for_each(finish);
    assert_eq!(server.ended(&run).await, "success");
    let last = server.get("/dags/source/dagRuns/scheduled__2024-01-01T18:00:00+00:00").await.ok();
    assert_eq!(last["state"], "success");
}

#[tokio::test]
async fn a_group_is_awaited_without_the_rest_of_its_run() {
    let server = Server::start().await;
    let source = "
groups:
  - group_id: loads
    tasks:
      - {task_id: first, operator: BashOperator, bash_command: 'true'}
      - {task_id: second, operator: FileSensor, filepath: $SCRATCH/go, poke_interval: 0.1}
tasks:
  - {task_id: other, operator: FileSensor, filepath: $SCRATCH/never}
";
    server.deploy("source", source).await;
    deploy_reader(&server, "", "external_task_group_id: loads, execution_delta: -1h, check_existence: true").await;
    trigger_at(&server, "source", "r", "2024-01-01T01:00:00Z").await;
    let run = trigger_at(&server, "reader", "r", "2024-01-01T00:00:00Z").await;
    waits_for(&server, &run, "the task group `loads` in the run of the DAG `source` dated 2024-01-01T01:00").await;
    fs::write(server.scratch().join("go"), "").unwrap();
    assert_eq!(server.ended(&run).await, "success");
}

#[tokio::test]
async fn checking_existence_names_what_is_missing() {
    let server = Server::start().await;
    deploy_reader(&server, "", "external_task_id: wrok, check_existence: true").await;
    for missing in ["the DAG `source` does not exist", "the task `wrok` in the DAG `source` does not exist"] {
        let run = server.trigger("reader", json!({})).await;
        assert_eq!(server.ended(&run).await, "failed");
        assert!(server.log(&run, "wait", 1).await.contains(missing), "{missing}");
        server.deploy("source", "tasks: [{task_id: work, operator: EmptyOperator}]").await;
    }
}

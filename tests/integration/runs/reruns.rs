use serde_json::{Value, json};

use super::{ENDLESS, column, endless_pid, import, keeper_of, past_run, trigger_at};
use crate::support::{Client, Reply, Server, eventually, is_alive};

/// Queues the run again, unless `body` says otherwise.
async fn clear(client: &Client, dag_id: &str, mut body: Value) -> Reply {
    body.as_object_mut().unwrap().entry("reset_dag_runs").or_insert(true.into());
    client.post(&format!("/dags/{dag_id}/clearTaskInstances"), body).await
}

#[tokio::test]
async fn a_clear_runs_the_fix_unless_the_version_is_kept() {
    let server = Server::start().await;
    let document = |command| format!("tasks: [{{task_id: work, operator: BashOperator, bash_command: {command}}}]");
    server.deploy("fixed", &document("exit 1")).await;
    let run = trigger_at(&server, "fixed", "one", "2024-01-01").await;
    assert_eq!(server.ended(&run).await, "failed");
    server.deploy("fixed", &document("exit 0")).await;

    clear(&server, "fixed", json!({"dry_run": false, "keep_version": true})).await.ok();
    assert_eq!(server.ended(&run).await, "failed");
    clear(&server, "fixed", json!({"dry_run": false, "reset_dag_runs": false})).await.ok();
    assert_eq!((server.ended(&run).await, &server.task(&run, "work").await["state"]), ("failed".into(), &Value::Null));
    assert_eq!(server.post(&format!("{run}/clear"), json!({"dry_run": false})).await.ok()["state"], "queued");
    assert_eq!(server.ended(&run).await, "success");
    let tries = server.get(&format!("{run}/taskInstances/work/tries")).await.ok();
    assert_eq!(column(&tries["task_instances"], "state"), json!(["failed", "failed", "success"]));
}

#[tokio::test]
async fn clearing_a_running_task_stops_it_before_it_starts_again() {
    let server = Server::start().await;
    server.deploy("endless", ENDLESS).await;
    let run = trigger_at(&server, "endless", "one", "2024-01-01").await;
    let pid = endless_pid(&server).await;
    let cleared =
        clear(&server, "endless", json!({"dry_run": false, "only_failed": false, "only_running": true})).await;
    assert_eq!(column(&cleared.ok()["task_instances"], "task_id"), json!(["work"]));
    eventually("the second try", async || (endless_pid(&server).await != pid).then_some(())).await;
    assert!(!is_alive(pid));
    assert_eq!(server.task(&run, "work").await["try_number"], 2);
}

#[tokio::test]
async fn past_and_future_reach_across_many_runs() {
    let server = Server::start().await;
    let document =
        "{schedule: '@hourly', is_paused_upon_creation: true, tasks: [{task_id: only, operator: EmptyOperator}]}";
    server.deploy("hourly", document).await;
    import(&server, "hourly", (0..400).map(|hours| past_run(hours, "failed"))).await;
    let manual = json!({"dag_run_id": "between", "logical_date": "2020-01-01T00:30:00Z"});
    server.post("/dags/hourly/dagRuns", manual).await.ok();

    let mark = json!({
        "dry_run": false, "task_id": "only", "dag_run_id": "past-2", "new_state": "success", "include_past": true,
    });
    let marked = server.post("/dags/hourly/updateTaskInstancesState", mark).await.ok();
    assert_eq!(column(&marked["task_instances"], "dag_run_id"), json!(["past-0", "past-1", "past-2"]));
    let cleared =
        clear(&server, "hourly", json!({"dry_run": false, "dag_run_id": "past-1", "include_future": true})).await;
    assert_eq!(cleared.ok()["task_instances"].as_array().unwrap().len(), 397);
    assert_eq!(server.get("/dags/hourly/dagRuns?state=queued").await.ok()["total_entries"], 398);
    assert_eq!(server.get("/eventLogs?event=api.post_clear_task_instances").await.ok()["total_entries"], 397);
}

#[tokio::test]
async fn markers_carry_a_clear_as_far_as_depth_and_rights_allow() {
    let server = Server::start().await;
    let document = |next: &str, arguments: &str| {
        format!(
            "tasks: [{{task_id: start, operator: EmptyOperator}}, {{task_id: mark, operator: ExternalTaskMarker, \
             upstream: start, external_dag_id: {next}, external_task_id: start, {arguments}}}]"
        )
    };
    // A ring, whose second DAG is dated a day after the others.
    server.deploy("a", &document("b", "logical_date: '{{ macros.ds_add(ds, 1) }}'")).await;
    server.deploy("b", &document("c", "execution_date: '2024-01-01', recursion_depth: 2")).await;
    server.deploy("c", &document("a", "recursion_depth: 3")).await;
    for (dag_id, date) in [("a", "2024-01-01"), ("b", "2024-01-02"), ("c", "2024-01-01")] {
        server.ended(&trigger_at(&server, dag_id, "one", date).await).await;
    }
    let across = json!({"only_failed": false, "include_subdags": true, "dry_run": false});
    let alone = clear(&server, "a", json!({"only_failed": false})).await.ok();
    assert_eq!(column(&alone["task_instances"], "dag_id"), json!(["a", "a"]));
    let too_deep = clear(&server, "b", across.clone()).await;
    assert!(too_deep.status == 400 && too_deep.text.contains("recursion_depth"), "{too_deep:?}");
    assert_eq!(clear(&keeper_of(&server, &["a", "b"]).await, "a", across.clone()).await.status, 403);
    assert_eq!(server.get("/eventLogs?event=api.post_clear_task_instances").await.ok()["total_entries"], 0);

    let cleared = clear(&server, "a", across).await.ok();
    assert_eq!(column(&cleared["task_instances"], "dag_id"), json!(["a", "a", "b", "b", "c", "c"]));
}

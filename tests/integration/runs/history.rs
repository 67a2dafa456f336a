use diesel::connection::SimpleConnection;
use serde_json::json;

use super::{ENDLESS, column, connect, count_rows, endless_pid, import, past_run, set_paused, trigger_at};
use crate::support::{Server, eventually, is_alive};

const PARTS_OF_RUNS: [&str; 5] = ["task_instances", "earlier_tries", "xcoms", "log_chunks", "deleted_runs"];

#[tokio::test]
async fn imported_history_is_not_run_again() {
    let server = Server::start().await;
    let document = "
        schedule: '@hourly'
        start_date: 2020-01-01
        end_date: 2020-01-01 03:00
        catchup: true
        is_paused_upon_creation: true
        default_args: {operator: BashOperator, bash_command: 'echo {{ logical_date.hour }} >> $SCRATCH/hours'}
        tasks: [{task_id: old, depends_on_past: true}, {task_id: new, upstream: old}]";
    server.deploy("moved", document).await;
    let mut detailed = past_run(2, "success");
    detailed["note"] = json!("옮겨 온 실행");
    detailed["task_instances"] = json!([{"task_id": "old", "state": "success", "try_number": 2, "pool": "ignored"}]);
    let history = [detailed, past_run(0, "failed")];
    assert_eq!(import(&server, "moved", history.clone()).await, json!({"imported": 2, "skipped": 0}));
    assert_eq!(import(&server, "moved", history).await, json!({"imported": 0, "skipped": 2}));
    let unfinished = json!({"dag_runs": [past_run(1, "success"), past_run(5, "running")]});
    let refused = server.post("/dags/moved/dagRuns/import", unfinished).await;
    assert!(refused.status == 400 && refused.text.contains("run 2 of the batch"), "{refused:?}");

    let run = server.get("/dags/moved/dagRuns/past-2").await.ok();
    assert_eq!(
        (&run["note"], &run["data_interval_end"]),
        (&json!("옮겨 온 실행"), &json!("2020-01-01T03:00:00+00:00"))
    );
    let instances = server.get("/dags/moved/dagRuns/~/taskInstances").await.ok();
    assert_eq!(column(&instances["task_instances"], "state"), json!(["failed", "failed", "skipped", "success"]));

    assert_eq!(set_paused(&server, "moved", false).await["runs_to_follow"], 1);
    let next = "/dags/moved/dagRuns/scheduled__2020-01-01T03:00:00+00:00";
    eventually("the next run", async || (server.get(next).await.status == 200).then_some(())).await;
    assert_eq!(server.ended(next).await, "success");
    assert_eq!(std::fs::read_to_string(server.scratch().join("hours")).unwrap(), "3\n3\n");
    assert_eq!(server.get("/dags/moved/dagRuns").await.ok()["total_entries"], 3);
}

#[tokio::test]
async fn deleting_a_run_stops_it_and_leaves_nothing() {
    let server = Server::start().await;
    let document = "tasks: [{task_id: work, operator: BashOperator, retries: 1, retry_delay: 0, \
        bash_command: 'echo try; test {{ ti.try_number }} = 2'}]";
    server.deploy("done", document).await;
    server.deploy("endless", ENDLESS).await;
    let runs = [
        trigger_at(&server, "done", "one", "2024-01-01").await,
        trigger_at(&server, "endless", "one", "2024-01-01").await,
    ];
    let pid = endless_pid(&server).await;
    assert_eq!(server.ended(&runs[0]).await, "success");
    assert_eq!(count_rows(&server, "earlier_tries"), 1);

    let wait = format!("{}/wait", runs[1]);
    let (waited, ()) = tokio::join!(server.get(&wait), async {
        for run in &runs {
            server.delete(run).await.ok();
        }
    });
    assert_eq!(waited.status, 404);
    eventually("the task's end", async || (!is_alive(pid)).then_some(())).await;
    assert_eq!(PARTS_OF_RUNS.map(|table| count_rows(&server, table)), [0; 5]);
    assert_eq!(server.ended(&trigger_at(&server, "done", "one", "2024-01-01").await).await, "success");
}

#[tokio::test]
async fn deleting_a_dag_takes_several_steps_and_spares_the_others() {
    let mut server = Server::start().await;
    let tasks: Vec<_> = (0..5).map(|n| json!({"task_id": format!("t{n}"), "operator": "EmptyOperator"})).collect();
    for (dag_id, runs) in [("doomed", 1100), ("spared", 1)] {
        server.deploy(dag_id, &json!({"tasks": tasks}).to_string()).await;
        import(&server, dag_id, (0..runs).map(|hours| past_run(hours, "success"))).await;
    }
    server.delete("/dags/doomed").await.ok();
    assert_eq!(server.post("/dags/doomed/dagRuns", json!({})).await.status, 404);
    let left = ["dags", "dag_versions", "dag_specs", "runs", "task_instances"].map(|table| count_rows(&server, table));
    assert_eq!(left, [1, 1, 1, 1, 5]);
    assert_eq!(server.get("/eventLogs?event=api.delete_dag").await.ok()["total_entries"], 1);

    // As a crash between the step and the sweep leaves it.
    server.process.kill();
    let cut_short = "WITH gone AS (DELETE FROM runs RETURNING key) INSERT INTO deleted_runs SELECT key FROM gone";
    connect(&server).batch_execute(cut_short).unwrap();
    server.restart().await;
    let is_swept = || PARTS_OF_RUNS.map(|table| count_rows(&server, table)) == [0; 5];
    eventually("the sweep", async || is_swept().then_some(())).await;
}

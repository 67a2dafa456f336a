use diesel::connection::SimpleConnection;
use serde_json::{Value, json};

use super::{IDLE, column, connect, import, keeper_of, past_run, trigger_at};
use crate::support::{Client, Server};

/// Every entry of a list, read page by page through its cursor.
async fn walk(client: &Client, path: &str, list: &str) -> Value {
    let (mut entries, mut cursor) = (Vec::new(), String::new());
    loop {
        let mut page = client.get(&format!("{path}&limit=2&cursor={cursor}")).await.ok();
        entries.append(page[list].as_array_mut().unwrap());
        let Some(next) = page["next_cursor"].as_str() else { return entries.into() };
        cursor = next.into();
    }
}

#[tokio::test]
async fn a_cursor_gives_what_one_long_page_does() {
    let server = Server::start().await;
    let document = "tasks: [{task_id: each, operator: BashOperator, expand: {bash_command: [echo a, echo b, echo c]}}]";
    for dag_id in ["east", "west"] {
        server.deploy(dag_id, document).await;
        for day in ["03", "01", "02"] {
            server.ended(&trigger_at(&server, dag_id, day, &format!("2024-01-{day}")).await).await;
        }
    }
    for (path, list, length) in [
        ("/dags/east/dagRuns?order_by=id", "dag_runs", 3),
        ("/dags/~/dagRuns?order_by=-id", "dag_runs", 6),
        ("/dags/~/dagRuns?order_by=execution_date&state=success", "dag_runs", 6),
        ("/dags/~/dagRuns?order_by=-logical_date", "dag_runs", 6),
        ("/dags/~/dagRuns/~/taskInstances?order_by=id&duration_gte=0", "task_instances", 18),
        ("/dags/west/dagRuns/01/taskInstances/each/listMapped?order_by=-map_index", "task_instances", 3),
        ("/dags/~/dagRuns/~/taskInstances/~/xcomEntries?order_by=id", "xcom_entries", 18),
        ("/dags/east/dagRuns/~/taskInstances/each/xcomEntries?order_by=-id", "xcom_entries", 9),
    ] {
        let whole = server.get(path).await.ok();
        assert_eq!(whole["total_entries"], length, "{path}");
        assert_eq!(walk(&server, path, list).await, whole[list], "{path}");
    }
    let cursor = server.get("/dags/east/dagRuns?limit=1").await.ok()["next_cursor"].take();
    let in_another_order = format!("/dags/east/dagRuns?order_by=state&cursor={}", cursor.as_str().unwrap());
    assert_eq!(server.get(&in_another_order).await.status, 400);

    for order in ["dag_id", "dag_run_id", "state", "start_date", "end_date", "updated_at", "external_trigger", "conf"] {
        assert_eq!(server.get(&format!("/dags/~/dagRuns?order_by=-{order}")).await.ok()["total_entries"], 6);
    }
    let longest_first = server.get("/dags/~/dagRuns/~/taskInstances?order_by=-duration").await.ok();
    let seconds: Vec<f64> = serde_json::from_value(column(&longest_first["task_instances"], "duration")).unwrap();
    assert!(seconds.is_sorted_by(|one, next| one >= next), "{seconds:?}");
}

#[tokio::test]
async fn a_task_of_an_old_run_is_found_by_what_has_just_happened_to_it() {
    let server = Server::start().await;
    server.deploy("old", "{default_args: {operator: EmptyOperator}, tasks: [{task_id: a}, {task_id: b}]}").await;
    import(&server, "old", [past_run(0, "success"), past_run(1, "success")]).await;
    let long_ago = "UPDATE runs SET updated_at = '2020-01-02'; UPDATE task_instances SET updated_at = '2020-01-02'";
    connect(&server).batch_execute(long_ago).unwrap();
    let found = async |query: &str| {
        column(&server.get(&format!("/dags/~/dagRuns/~/taskInstances?{query}")).await.ok()["task_instances"], "task_id")
    };
    let lately = "updated_at_gte=2021-01-01T00:00:00Z";
    assert_eq!(found(lately).await, json!([]));
    assert_eq!(found("updated_at_gte=2020-01-01T00:00:00Z").await, json!(["a", "b", "a", "b"]));

    for (state, failed) in [("failed", json!(["b"])), ("success", json!([]))] {
        let mark = json!({"dry_run": false, "new_state": state});
        server.patch("/dags/old/dagRuns/past-0/taskInstances/b", mark).await.ok();
        assert_eq!((found(lately).await, found("state=failed&state=skipped").await), (json!(["b"]), failed));
    }
}

#[tokio::test]
async fn a_long_list_is_estimated_until_its_last_page() {
    let server = Server::start().await;
    let tasks: Vec<Value> =
        (0..101).map(|n| json!({"task_id": format!("t{n}"), "operator": "EmptyOperator"})).collect();
    server.deploy("wide", &json!({"tasks": tasks}).to_string()).await;
    import(&server, "wide", (0..102).map(|hours| past_run(hours, "success"))).await;
    let total = async |offset: u32| {
        let page = server.get(&format!("/dags/wide/dagRuns/~/taskInstances?offset={offset}")).await.ok();
        page["total_entries"].as_i64().unwrap()
    };
    assert!(total(0).await > 10_000);
    assert!(total(10_200).await > 10_300, "a client that pages by offset must go on");
    assert_eq!((total(10_300).await, total(20_000).await), (10_302, 10_302));
}

#[tokio::test]
async fn lists_show_only_readable_dags() {
    let server = Server::start().await;
    for dag_id in ["hidden", "own"] {
        server.deploy(dag_id, IDLE).await;
        trigger_at(&server, dag_id, "one", "2024-01-01").await;
    }
    let keeper = keeper_of(&server, &["own"]).await;
    let both = json!({"dag_ids": ["own", "hidden"]});
    for (reply, list) in [
        (keeper.get("/dags").await, "dags"),
        (keeper.get("/dagStats?dag_ids=own,hidden").await, "dags"),
        (keeper.get("/dags/~/dagRuns").await, "dag_runs"),
        (keeper.post("/dags/~/dagRuns/list", both.clone()).await, "dag_runs"),
        (keeper.get("/dags/~/dagRuns/one/taskInstances").await, "task_instances"),
        (keeper.post("/dags/~/dagRuns/~/taskInstances/list", both).await, "task_instances"),
        (keeper.patch("/dags?dag_id_pattern=~", json!({"is_paused": false})).await, "dags"),
    ] {
        let page = reply.ok();
        assert_eq!((column(&page[list], "dag_id"), &page["total_entries"]), (json!(["own"]), &json!(1)));
    }
    assert_eq!(keeper.get("/dags/hidden/dagRuns").await.status, 403);
    assert_eq!(server.get("/dags/hidden").await.ok()["is_paused"], true);
}

use serde_json::json;

use super::{IDLE, column, keeper_of, trigger_at};
use crate::support::Server;

#[tokio::test]
async fn the_registry_follows_deploys_and_hides_unreadable_dags() {
    let server = Server::start().await;
    server.deploy("maker", "tasks: [{task_id: write, operator: EmptyOperator, outlets: orders}]").await;
    server.deploy("taker", "{schedule: [orders, stock], tasks: [{task_id: read, operator: EmptyOperator}]}").await;
    server.ended(&trigger_at(&server, "maker", "one", "2024-01-01").await).await;
    server.post("/datasets/events", json!({"dataset_uri": "stock"})).await.ok();
    let orders = server.get("/datasets/orders").await.ok();
    assert_eq!(column(&orders["producing_tasks"], "dag_id"), json!(["maker"]));

    let keeper = keeper_of(&server, &["taker"]).await;
    assert_eq!(keeper.get("/datasets/orders").await.ok()["producing_tasks"], json!([]));
    assert_eq!(keeper.get("/datasets?dag_ids=maker").await.ok()["total_entries"], 0);
    assert_eq!(column(&keeper.get("/datasets/events").await.ok()["dataset_events"], "dataset_uri"), json!(["stock"]));

    server.deploy("maker", IDLE).await;
    server.delete("/dags/taker").await.ok();
    let untied = server.get("/datasets/orders").await.ok();
    assert_eq!(
        (&untied["id"], &untied["producing_tasks"], &untied["consuming_dags"]),
        (&orders["id"], &json!([]), &json!([]))
    );
    let latest = server.get("/datasets/events?order_by=-timestamp&limit=1").await.ok();
    let rest = format!("/datasets/events?order_by=-timestamp&cursor={}", latest["next_cursor"].as_str().unwrap());
    assert_eq!(column(&server.get(&rest).await.ok()["dataset_events"], "dataset_id"), json!([orders["id"]]));
}

//! Users, roles, and rights on single DAGs.

use serde_json::json;

use super::{Events, actions, assert_refused, new_user, user_in_role, user_with};
use crate::support::Server;

fn document(access_control: &str) -> String {
    format!("{access_control}\ntasks: [{{task_id: only, operator: EmptyOperator}}]")
}

#[tokio::test]
async fn nobody_hands_out_or_takes_over_a_right_that_they_lack() {
    let server = Server::start().await;
    let manage = ["can_create", "can_edit", "can_delete"].map(|action| [(action, "Users"), (action, "Roles")]).concat();
    let clerk = user_with(&server, "clerk", &manage).await;
    let deploying = actions(&[("can_create", "Deployments")]);
    for reply in [
        clerk.post("/users", new_user("puppet", "Admin")).await,
        clerk.patch("/users/clerk", json!({"roles": [{"name": "Op"}]})).await,
        clerk.patch("/users/admin", json!({"password": "mine now"})).await,
        clerk.patch("/users/admin", json!({"roles": []})).await,
        clerk.delete("/users/admin").await,
        clerk.patch("/roles/clerk", json!({"actions": deploying})).await,
        clerk.post("/roles", json!({"name": "deployer", "actions": deploying})).await,
    ] {
        assert_refused(&reply, 403, "`clerk` lacks the right");
    }
    clerk.post("/users", new_user("colleague", "clerk")).await.ok();
}

#[tokio::test]
async fn the_last_administrator_and_the_stock_roles_stay() {
    let server = Server::start().await;
    assert_refused(&server.delete("/users/admin").await, 409, "last active user");
    assert_refused(&server.patch("/users/admin", json!({"active": false})).await, 409, "last active user");
    assert_refused(&server.delete("/roles/Viewer").await, 400, "stock role");
    assert_refused(&server.patch("/roles/Admin", json!({"name": "Root"})).await, 400, "stock role");
    let emptied = server.request("PUT", "/roles/Viewer").json(&json!({"name": "Viewer", "actions": []}));
    assert_refused(&server.send(emptied).await, 400, "must stay");
    assert_refused(&server.post("/users", new_user("ADMIN", "Viewer")).await, 409, "exists");
    let successor = user_in_role(&server, "successor", "Admin").await;
    successor.patch("/users/admin", json!({"active": false})).await.ok();
    assert_eq!(server.get("/pools").await.status, 401);
}

#[tokio::test]
async fn a_patch_adds_rights_and_a_put_takes_them_from_open_streams_too() {
    let server = Server::start().await;
    let reader = user_with(&server, "reader", &[("can_read", "DAGs"), ("can_read", "Audit Logs")]).await;
    let mut stream = Events::open(&reader, "", None).await;
    let pools = actions(&[("can_read", "Pools")]);
    assert_eq!(
        server.patch("/roles/reader", json!({"actions": pools})).await.ok()["actions"].as_array().unwrap().len(),
        3
    );
    reader.get("/pools").await.ok();
    let change = stream.next().await.unwrap();
    assert_eq!((&change["event"], &change["owner"]), (&json!("api.patch_role"), &json!("admin")));

    server.send(server.request("PUT", "/roles/reader").json(&json!({"name": "reader", "actions": pools}))).await.ok();
    assert_eq!(stream.problem().await["status"], 401);
    assert_refused(&reader.get("/eventLogs").await, 403, "can_read on DAGs");
}

#[tokio::test]
async fn a_dag_gives_and_takes_rights_through_its_access_control() {
    let server = Server::start().await;
    let analyst = user_with(&server, "analyst", &[]).await;
    let outsider = user_with(&server, "outsider", &[("can_read", "DAG:sales")]).await;
    let granting = document("access_control: {analyst: {DAGs: [can_read, can_edit], DAG Runs: [can_create]}}");
    server.deploy("sales", &granting).await;
    server.deploy("payroll", &document("")).await;

    analyst.post("/dags/sales/dagRuns", json!({})).await.ok();
    assert_refused(&analyst.post("/dags/payroll/dagRuns", json!({})).await, 403, "can_edit on DAG:payroll");
    assert_refused(&analyst.get("/dags/sales/dagRuns").await, 403, "can_read on DAG Run:sales");
    assert_eq!(outsider.get("/dags/sales").await.status, 403);
    let by_hand = json!({"actions": actions(&[("can_edit", "DAG:sales")])});
    assert_refused(&server.patch("/roles/outsider", by_hand).await, 400, "access_control");

    // Reading a role and writing it back must not make the DAG's grants the role's own.
    let role = server.get("/roles/analyst").await.ok();
    assert_eq!(role["actions"].as_array().unwrap().len(), 3);
    server.send(server.request("PUT", "/roles/analyst").json(&role)).await.ok();
    server.deploy("sales", &document("")).await;
    assert_eq!(analyst.get("/dags/sales").await.status, 403);

    server.deploy("sales", &granting).await;
    analyst.get("/dags/sales").await.ok();
}

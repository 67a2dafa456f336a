//! Tokens for pipelines and workers.

use serde_json::json;

use super::{Events, actions, assert_refused, new_user, user_in_role, with_new_token};
use crate::support::{Server, eventually};

const DOCUMENT: &str = "tasks: [{task_id: only, operator: EmptyOperator}]";

#[tokio::test]
async fn a_token_does_what_it_is_for_and_no_more() {
    let server = Server::start().await;
    server.deploy("orders", DOCUMENT).await;
    server.deploy("payroll", DOCUMENT).await;
    let pipeline = with_new_token(&server, json!({"name": "ci", "scopes": ["trigger"], "dag_ids": ["orders"]})).await;
    let run = pipeline.trigger("orders", json!({})).await;
    assert_eq!(pipeline.ended(&run).await, "success");
    assert_refused(&pipeline.post("/dags/payroll/dagRuns", json!({})).await, 403, "`admin/ci` lacks");
    let deploy = |client: &crate::support::Client| {
        client.request("PUT", "/dags/orders?dry_run=true").header("Content-Type", "application/yaml").body(DOCUMENT)
    };
    assert_refused(&pipeline.send(deploy(&pipeline)).await, 403, "can_create on Deployments");
    let deployer = with_new_token(&server, json!({"name": "release", "scopes": ["deploy"]})).await;
    deployer.send(deploy(&deployer)).await.ok();
    let audited = server.get("/eventLogs?event=api.post_dag_run").await.ok();
    assert_eq!(audited["event_logs"][0]["owner"], "admin/ci");
    assert!(!server.get("/tokens").await.text.contains("dagwind_"));
}

#[tokio::test]
async fn a_token_is_no_way_to_more_rights_or_a_longer_life() {
    let server = Server::start().await;
    let olive = user_in_role(&server, "olive", "Op").await;
    for scope in ["deploy", "worker"] {
        assert_refused(&olive.post("/tokens", json!({"name": "up", "scopes": [scope]})).await, 403, "lacks");
    }
    let narrowed_deploy = json!({"name": "half", "scopes": ["deploy"], "dag_ids": ["orders"]});
    assert_refused(&server.post("/tokens", narrowed_deploy).await, 400, "narrowed");

    let rights = actions(&[("can_create", "My Tokens"), ("can_create", "Users"), ("can_edit", "Users")]);
    let admins = with_new_token(&server, json!({"name": "hr", "actions": rights})).await;
    assert_refused(
        &admins.post("/tokens", json!({"name": "heir", "actions": rights})).await,
        403,
        "cannot make tokens",
    );
    assert_refused(&admins.post("/users", new_user("puppet", "Admin")).await, 403, "lacks");
    assert_refused(&admins.patch("/users/admin", json!({"password": "mine now"})).await, 403, "lacks");

    let olives =
        with_new_token(&olive, json!({"name": "vars", "actions": actions(&[("can_read", "Variables")])})).await;
    olives.get("/variables").await.ok();
    assert_eq!(olive.get("/tokens").await.ok()["total_entries"], 1);
    assert_eq!(olive.delete("/tokens/1").await.status, 404, "another user's");
    server.patch("/users/olive", json!({"roles": [{"name": "Viewer"}]})).await.ok();
    assert_eq!(olives.get("/variables").await.status, 403);
    server.delete("/users/olive").await.ok();
    assert_eq!(olives.get("/variables").await.status, 401);
}

#[tokio::test]
async fn revocation_and_expiry_reach_every_replica_and_its_streams() {
    let first = Server::start().await;
    let second = first.replica(&[]).await;
    let token = first.post("/tokens", json!({"name": "watcher", "scopes": ["read"]})).await.ok();
    let watcher = second.with_token(token["token"].as_str().unwrap());
    let stream = Events::open(&watcher, "", None).await;
    first.delete(&format!("/tokens/{}", token["id"])).await.ok();
    assert_eq!(stream.problem().await["status"], 401);
    assert_refused(&watcher.get("/pools").await, 401, "revoked");

    let brief = with_new_token(&first, json!({"name": "brief", "scopes": ["read"], "expires_in": "1s"})).await;
    eventually("the token to expire", async || (brief.get("/pools").await.status == 401).then_some(())).await;
}

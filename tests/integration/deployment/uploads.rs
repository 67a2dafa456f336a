//! `PUT /dags/{dag_id}` and `PUT /bundles/{name}`, and going back.

use serde_json::{Value, json};

use super::{archive, assert_mentions, dag, document, import_errors, put, python, result, rows, version};
use crate::support::{Client, Server};

fn changes(reply: &Value) -> Vec<String> {
    let line = |dag: &Value| format!("{} {} {}", dag["dag_id"], dag["version"], dag["change"]).replace('"', "");
    reply["dags"].as_array().unwrap().iter().map(line).collect()
}

async fn user_with(server: &Server, name: &str, rights: &[(&str, &str)]) -> Client {
    let right = |(action, resource): &(_, _)| json!({"action": {"name": action}, "resource": {"name": resource}});
    server.post("/roles", json!({"name": name, "actions": Vec::from_iter(rights.iter().map(right))})).await.ok();
    let (email, password) = (format!("{name}@example.org"), "a long enough password");
    let user = json!({"username": name, "first_name": "A", "last_name": "B", "email": email, "password": password,
        "roles": [{"name": name}]});
    server.post("/users", user).await.ok();
    server.as_user(name, password)
}

#[tokio::test]
async fn a_document_is_ready_at_once_and_versioned_only_when_it_changes() {
    let server = Server::start().await;
    let first = document("orders", "echo one");
    assert_eq!(changes(&put(&server, "/dags/orders?dry_run=true", first.clone()).await.ok()), ["orders 1 created"]);
    assert_eq!(version(&server, "orders").await, 0);
    assert_eq!(changes(&server.deploy("orders", &first).await), ["orders 1 created"]);
    assert_eq!(result(&server, "orders").await, "one");

    let as_json = json!({"tasks": [{"task_id": "only", "operator": "BashOperator", "bash_command": "echo one"}]});
    assert_eq!(changes(&server.deploy("orders", &as_json.to_string()).await), ["orders 1 unchanged"]);
    assert_eq!(changes(&server.deploy("orders", &document("orders", "echo two")).await), ["orders 2 updated"]);
    assert_eq!(result(&server, "orders").await, "two");

    let restored = server.post("/dags/orders/rollback", json!({"version": 1})).await.ok();
    assert_eq!((&restored["version"], &restored["restores"]), (&json!(3), &json!(1)));
    assert_eq!(result(&server, "orders").await, "one");
    let token = dag(&server, "orders").await["file_token"].as_str().unwrap().to_owned();
    assert_eq!(server.get(&format!("/dagSources/{token}")).await.text, as_json.to_string());
    assert_eq!(changes(&server.deploy("orders", &document("orders", "echo two")).await), ["orders 4 updated"]);
    assert_eq!(server.post("/dags/orders/rollback", json!({"version": 9})).await.status, 404);
    assert!(server.get("/dagSchema").await.ok()["properties"]["tasks"].is_object());
}

#[tokio::test]
async fn a_reply_counts_the_runs_that_follow_and_warnings_follow_the_pools() {
    let server = Server::start().await;
    let past = "schedule: '@daily'\nstart_date: 2020-01-01\nend_date: 2020-12-31\ncatchup: true\n\
                is_paused_upon_creation: true\ndefault_args: {pool: warehouse}\n";
    let reply = server.deploy("past", &format!("{past}{}", document("past", "echo"))).await;
    assert_eq!((&reply["dags"][0]["runs_due"], &reply["dags"][0]["is_paused"]), (&json!(366), &json!(true)));
    let kinds = Vec::from_iter(reply["warnings"].as_array().unwrap().iter().map(|warning| &warning["kind"]));
    assert_eq!(kinds, ["long catchup", "non-existent pool"]);

    assert_mentions(&server.get("/dagWarnings").await.ok()["dag_warnings"][0]["message"], &["warehouse"]);
    server.post("/pools", json!({"name": "warehouse", "slots": 1})).await.ok();
    assert_eq!(server.get("/dagWarnings").await.ok()["total_entries"], 0);
}

#[tokio::test]
async fn one_problem_refuses_a_whole_bundle_and_all_are_listed() {
    let server = Server::start().await;
    server.deploy("taken", &document("taken", "echo")).await;
    let files = [
        ("good.yaml", &*document("good", "echo")),
        ("raises.py", &python("raises", "raise ValueError('no recipe')", "pass")),
        ("same.yaml", &document("good", "echo")),
        ("taken.yaml", &document("taken", "echo")),
        ("typo.yaml", &document("typo", "echo").replace("BashOperator", "BashOperater")),
    ];
    let reply = put(&server, "/bundles/sales", archive(&files)).await;
    assert_eq!(reply.status, 400, "{}", reply.text);
    let problems = reply.json()["problems"].take();
    let place = |problem: &Value| json!([problem["file"], problem["line"], problem["code"]]);
    let expected = json!([
        ["raises.py", 4, "import_error"],
        ["same.yaml", null, "duplicate_id"],
        ["taken.yaml", null, "duplicate_id"],
        ["typo.yaml", 4, "unknown_operator"]
    ]);
    assert_eq!(Value::from_iter(problems.as_array().unwrap().iter().map(place)), expected);
    assert_mentions(&problems[1]["message"], &["same.yaml", "good.yaml"]);
    assert_eq!(version(&server, "good").await, 0);
    assert_eq!(server.get("/bundles/sales").await.status, 404);
    import_errors(&server, 0).await;
    assert_eq!(put(&server, "/bundles/sales", archive(&[("notes.txt", "")])).await.status, 400);
}

#[tokio::test]
async fn a_bundle_is_replaced_whole_stored_once_and_can_go_back() {
    let server = Server::start().await;
    let (main, extra) = (python("main", "", "import helper; return helper.WORD"), document("extra", "echo"));
    let first = archive(&[("main.py", &main), ("helper.py", "WORD = 'one'"), ("extra.yaml", &extra)]);
    assert_eq!(put(&server, "/bundles/sales?dry_run=true", first.clone()).await.ok()["revision"], 1);
    assert_eq!(server.get("/bundles").await.ok()["total_entries"], 0);
    assert_eq!(
        changes(&put(&server, "/bundles/sales", first.clone()).await.ok()),
        ["extra 1 created", "main 1 created"]
    );
    assert_eq!(result(&server, "main").await, "one");
    assert_eq!(changes(&put(&server, "/bundles/sales", first).await.ok()), ["extra 1 unchanged", "main 1 unchanged"]);

    let second =
        put(&server, "/bundles/sales", archive(&[("main.py", &main), ("helper.py", "WORD = 'two'")])).await.ok();
    assert_eq!((&second["revision"], &second["deactivated"]), (&json!(2), &json!(["extra"])));
    assert_eq!(result(&server, "main").await, "two");
    assert_eq!(rows(&server, "blobs"), 4);

    let back = server.post("/bundles/sales/rollback", json!({"revision": 1})).await.ok();
    assert_eq!(changes(&back), ["extra 1 reactivated", "main 3 updated"]);
    assert_eq!(result(&server, "main").await, "one");
    assert_eq!(server.get("/bundles/sales/revisions").await.ok()["total_entries"], 3);
    assert_eq!(server.get("/bundles/sales").await.ok()["dag_ids"], json!(["extra", "main"]));

    server.delete("/bundles/sales").await.ok();
    assert_eq!(dag(&server, "main").await["is_active"], false);
    assert_eq!(server.get("/dags/main/dagRuns").await.ok()["total_entries"], 3);
}

#[tokio::test]
async fn a_new_version_replaces_the_datasets_of_the_last() {
    let server = Server::start().await;
    let producers = async || server.get("/datasets/sales").await.ok()["producing_tasks"].as_array().unwrap().len();
    server.deploy("a", &format!("{}    outlets: sales\n", document("a", "echo"))).await;
    assert_eq!(producers().await, 1);
    server.deploy("a", &document("a", "echo")).await;
    assert_eq!(rows(&server, "dataset_ties"), 0);
    server.post("/dags/a/rollback", json!({"version": 1})).await.ok();
    assert_eq!(producers().await, 1);
}

#[tokio::test]
async fn content_that_nothing_refers_to_is_swept() {
    let server = Server::start().await;
    put(&server, "/bundles/kept", archive(&[("a.yaml", &document("a", "echo")), ("shared", "both")])).await.ok();
    let tried = archive(&[("b.py", &python("b", "", "pass")), ("shared", "both")]);
    put(&server, "/bundles/tried?dry_run=true", tried).await.ok();
    let mut conn = dagwind::store::connect(server.database_url()).unwrap();
    for (hours, expected) in [(-1, (2, 3)), (1, (1, 2))] {
        dagwind::store::bundles::sweep(&mut conn, chrono::Utc::now() + chrono::TimeDelta::hours(hours)).unwrap();
        assert_eq!((rows(&server, "manifests"), rows(&server, "blobs")), expected);
    }
}

#[tokio::test]
async fn without_a_worker_documents_deploy_and_python_says_why_not() {
    let server = Server::with(&[("DAGWIND_SLOTS", "0"), ("DAGWIND_MAX_BUNDLE_BYTES", "2000")]).await;
    put(&server, "/bundles/documents", archive(&[("a.yaml", &document("a", "echo"))])).await.ok();
    let reply = put(&server, "/bundles/code", archive(&[("b.py", &python("b", "", "pass"))])).await;
    assert_eq!(reply.status, 503);
    assert_mentions(&reply.json()["detail"], &["dagwind worker"]);
    assert_eq!(put(&server, "/bundles/large", vec![0; 2001]).await.status, 413);

    server.write("b.py", &python("b", "", "pass"));
    assert_mentions(&import_errors(&server, 1).await[0]["stack_trace"], &["b.py", "dagwind worker"]);
    let _with_slots = server.replica(&[("DAGWIND_SLOTS", "2")]).await;
    import_errors(&server, 0).await;
    assert_eq!(version(&server, "b").await, 1);
}

#[tokio::test]
async fn deploying_is_its_own_right_and_findings_follow_the_right_to_read() {
    let server = Server::start().await;
    let editor = user_with(&server, "editor", &[("can_read", "DAGs"), ("can_edit", "DAGs")]).await;
    for path in ["/dags/a", "/dags/a?dry_run=true", "/bundles/a", "/bundles/a?dry_run=true"] {
        assert_eq!(put(&editor, path, document("a", "echo")).await.status, 403, "{path}");
    }

    server.write("two.py", &python("mine", "theirs = DAG('theirs', schedule=None)", "pass"));
    server.write("pooled.yaml", &format!("default_args: {{pool: absent}}\n{}", document("pooled", "echo")));
    super::reaches_version(&server, "theirs", 1).await;
    server.write("two.py", "import airflow  # dag\nraise ValueError('a secret')");
    server.write("other.py", "import airflow  # dag\nraise ValueError('a secret')");
    import_errors(&server, 2).await;
    let rights = ["DAG:mine", "ImportError", "DAG Code", "DAG Warnings"].map(|resource| ("can_read", resource));
    let reader = user_with(&server, "reader", &rights).await;
    assert_mentions(&import_errors(&reader, 1).await[0]["stack_trace"], &["REDACTED"]);
    let token = dag(&reader, "mine").await["file_token"].as_str().unwrap().to_owned();
    assert_eq!(reader.get(&format!("/dagSources/{token}")).await.status, 403);
    assert_eq!(server.get("/dagWarnings").await.ok()["total_entries"], 1);
    assert_eq!(reader.get("/dagWarnings").await.ok()["total_entries"], 0);
}

//! Variables and connections: tasks get their secrets, and nobody else does.

use diesel::{Connection, PgConnection, RunQueryDsl, dsl::sql, sql_types::Text};
use serde_json::{Value, json};

use super::assert_refused;
use crate::support::Server;

/// What a task finds in a template, which the API would mask on its way back.
async fn seen_by_a_task(server: &Server, template: &str) -> String {
    let task = json!({
        "task_id": "write", "operator": "BashOperator",
        "bash_command": r#"printf %s "$SEEN" > $SCRATCH/seen"#, "env": {"SEEN": template},
    });
    server.deploy("reader", &json!({"tasks": [task]}).to_string()).await;
    let run = server.trigger("reader", json!({})).await;
    assert_eq!(server.ended(&run).await, "success", "{}", server.log(&run, "write", 1).await);
    std::fs::read_to_string(server.scratch().join("seen")).unwrap()
}

fn stored_text(server: &Server) -> String {
    let rows = "(SELECT string_agg(s::text, '') FROM secrets s) || (SELECT string_agg(e::text, '') FROM events e)";
    diesel::select(sql::<Text>(rows)).get_result(&mut PgConnection::establish(server.database_url()).unwrap()).unwrap()
}

#[tokio::test]
async fn a_variables_secret_stays_in_and_survives_being_sent_back() {
    let server = Server::start().await;
    let settings = json!({"region": "eu", "api_key": "inner-secret", "note": "***"}).to_string();
    for (key, value) in [("db_password", "outer-secret"), ("settings", &settings), ("plain", "plain-text")] {
        let reply = server.post("/variables", json!({"key": key, "value": value})).await;
        assert!(!reply.ok().to_string().contains("-secret"));
    }
    let listed = server.get("/variables?order_by=value").await;
    assert!(!listed.text.contains("-secret"), "{}", listed.text);
    for variable in listed.ok()["variables"].as_array().unwrap() {
        let edited = variable.to_string().replace("eu", "ap").parse::<Value>().unwrap();
        server.post("/variables", variable.clone()).await.ok();
        server.patch(&format!("/variables/{}", variable["key"].as_str().unwrap()), edited).await.ok();
    }
    let template = "{{ var.value.db_password }} {{ var.json.settings.api_key }} {{ var.json.settings.region }}";
    assert_eq!(seen_by_a_task(&server, template).await, "outer-secret inner-secret ap");
    assert!(!["-secret", "plain-text"].iter().any(|text| stored_text(&server).contains(text)));

    for (key, value) in [("other_password", "***"), ("copied", r#"{"token": "***"}"#)] {
        assert_refused(&server.post("/variables", json!({"key": key, "value": value})).await, 400, "mask");
    }
    assert_eq!(server.post("/variables", json!({"key": "stars", "value": "***"})).await.ok()["value"], "***");
}

#[tokio::test]
async fn a_connections_secrets_stay_in_and_survive_being_sent_back() {
    let server = Server::start().await;
    let env = json!([{"name": "A_TOKEN", "value": "a-secret"}, {"name": "B_TOKEN", "value": "b-secret"}]);
    let connection = json!({
        "connection_id": "warehouse", "conn_type": "postgres", "host": "db.invalid", "password": "main-secret",
        "extra": json!({"sslmode": "require", "env": env}).to_string(),
    });
    let mut shown = server.post("/connections", connection).await.ok();
    assert!(!shown.to_string().contains("-secret"), "{shown}");
    let mut extra: Value = shown["extra"].as_str().unwrap().parse().unwrap();
    extra["env"].as_array_mut().unwrap().reverse();
    (shown["extra"], shown["password"], shown["host"]) = (extra.to_string().into(), "***".into(), Value::Null);
    assert_eq!(server.patch("/connections/warehouse", shown).await.ok()["host"], Value::Null);

    let template = "{{ conn.warehouse.password }} {{ conn.warehouse.extra_dejson.env[0].value }}";
    assert_eq!(seen_by_a_task(&server, template).await, "main-secret b-secret");
    assert!(!["-secret", "require"].iter().any(|text| stored_text(&server).contains(text)));
}

#[tokio::test]
async fn a_connection_is_tested_on_a_worker_and_not_stored() {
    let server = Server::with(&[("DAGWIND_TEST_CONNECTIONS", "true")]).await;
    let probe = json!({"connection_id": "probe", "conn_type": "no_such_kind", "password": "probe-secret"});
    let verdict = server.post("/connections/test", probe).await.ok();
    assert_eq!(verdict["status"], false);
    assert!(verdict["message"].as_str().unwrap().contains("no_such_kind"), "{verdict}");
    assert_eq!(server.get("/connections").await.ok()["total_entries"], 0);
}

#[tokio::test]
async fn the_audit_log_names_the_task_that_set_a_variable() {
    let server = Server::start().await;
    let source = r#"
from airflow import DAG
from airflow.models import Variable
from airflow.operators.python import PythonOperator

with DAG("setter", schedule=None):
    PythonOperator(task_id="remember", python_callable=lambda: Variable.set("watermark", "17"))
"#;
    server.deploy_python("setter", source).await;
    assert_eq!(server.ended(&server.trigger("setter", json!({})).await).await, "success");
    assert_eq!(server.get("/variables/watermark").await.ok()["value"], "17");
    let entry = server.get("/eventLogs?event=api.variable.create").await.ok()["event_logs"][0].take();
    assert_eq!(
        [&entry["dag_id"], &entry["task_id"], &entry["extra"]],
        ["setter", "remember", r#"{"key":"watermark"}"#]
    );
}

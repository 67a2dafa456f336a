//! Runs and what hangs on them, through the REST API. What Airflow answers too is in the conformance suites.

mod backfills;
mod clients;
mod datasets;
mod diagrams;
mod history;
mod lists;
mod logs;
mod reach;
mod reruns;
mod triggers;

use diesel::{dsl::sql, prelude::*, sql_types::BigInt};
use serde_json::{Value, json};

use crate::support::{Client, Server, eventually};

/// A DAG of one task that stays paused, so that its runs stay as requests leave them.
const IDLE: &str = "{is_paused_upon_creation: true, tasks: [{task_id: only, operator: EmptyOperator}]}";

/// A DAG whose task notes its pid and never ends.
const ENDLESS: &str =
    "tasks: [{task_id: work, operator: BashOperator, bash_command: 'echo $$ > $SCRATCH/pid; sleep 600'}]";

async fn endless_pid(server: &Server) -> i32 {
    let pid = || std::fs::read_to_string(server.scratch().join("pid")).ok()?.trim().parse().ok();
    eventually("the task to start", async || pid()).await
}

/// One field of each entry of a list.
fn column(entries: &Value, field: &str) -> Value {
    entries.as_array().unwrap().iter().map(|entry| entry[field].clone()).collect()
}

async fn trigger_at(client: &Client, dag_id: &str, run_id: &str, date: &str) -> String {
    let body = json!({"dag_run_id": run_id, "logical_date": format!("{date}T00:00:00Z")});
    client.post(&format!("/dags/{dag_id}/dagRuns"), body).await.ok();
    format!("/dags/{dag_id}/dagRuns/{run_id}")
}

async fn set_paused(client: &Client, dag_id: &str, is_paused: bool) -> Value {
    client.patch(&format!("/dags/{dag_id}"), json!({"is_paused": is_paused})).await.ok()
}

/// A user who may read and edit everything of these DAGs, and nothing of any other.
async fn keeper_of(server: &Server, dag_ids: &[&str]) -> Client {
    let parts = ["DAG Runs", "Task Instances", "Task Logs", "XComs", "Datasets", "DAG Dependencies"];
    let right = |action: &str, resource: &str| json!({"action": {"name": action}, "resource": {"name": resource}});
    let editable = dag_ids.iter().map(|dag_id| format!("DAG:{dag_id}")).chain(parts[..2].iter().map(|&it| it.into()));
    let mut actions: Vec<Value> =
        editable.flat_map(|it: String| [right("can_read", &it), right("can_edit", &it)]).collect();
    actions.extend(parts[2..].iter().map(|part| right("can_read", part)));
    server.post("/roles", json!({"name": "keeper", "actions": actions})).await.ok();
    let user = json!({
        "username": "keeper", "password": "keeper-password", "roles": [{"name": "keeper"}],
        "first_name": "Kim", "last_name": "Example", "email": "keeper@example.org",
    });
    server.post("/users", user).await.ok();
    server.as_user("keeper", "keeper-password")
}

fn connect(server: &Server) -> PgConnection {
    dagwind::store::connect(server.database_url()).unwrap()
}

fn count_rows(server: &Server, table: &str) -> i64 {
    diesel::select(sql::<BigInt>(&format!("(SELECT count(*) FROM {table})"))).get_result(&mut connect(server)).unwrap()
}

/// A run that ended elsewhere, dated `hours` after the start of 2020.
fn past_run(hours: i64, state: &str) -> Value {
    let date =
        "2020-01-01T00:00:00Z".parse::<chrono::DateTime<chrono::Utc>>().unwrap() + chrono::TimeDelta::hours(hours);
    json!({"dag_run_id": format!("past-{hours}"), "run_type": "scheduled", "state": state, "logical_date": date})
}

async fn import(client: &Client, dag_id: &str, runs: impl IntoIterator<Item = Value>) -> Value {
    client.post(&format!("/dags/{dag_id}/dagRuns/import"), json!({"dag_runs": Value::from_iter(runs)})).await.ok()
}

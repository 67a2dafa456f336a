use std::process::Command;

use crate::support::{PASSWORD, Server, repository, virtualenv};

const DOCUMENT: &str = "
schedule: 1h
start_date: 2100-01-01
tags: [sales]
params: {rows: {default: 1, type: integer}}
default_args: {operator: BashOperator}
tasks:
  - {task_id: first, bash_command: echo hello, outlets: orders, execution_timeout: 60}
  - {task_id: each, upstream: first, expand: {bash_command: ['true', 'false']}}
";

#[tokio::test]
async fn airflows_own_client_accepts_the_replies() {
    let server = Server::start().await;
    server.deploy("sales", DOCUMENT).await;
    server.deploy("follower", "{schedule: [orders, stock], tasks: [{task_id: read, operator: EmptyOperator}]}").await;
    let output = Command::new(virtualenv("client", &["apache-airflow-client==2.10.0"]).join("python"))
        .arg(repository().join("tests/integration/runs/official_client.py"))
        .args([&server.url, PASSWORD])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

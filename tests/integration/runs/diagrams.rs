use serde_json::json;

use super::{column, keeper_of, trigger_at};
use crate::support::Server;

const DOCUMENT: &str = r#"
default_args: {operator: BashOperator}
tasks:
  - {task_id: end, bash_command: "true", task_display_name: "a \"]; <b>&amp;\\N\nclick"}
groups:
  - group_id: inner
    tasks:
      - task_id: each
        upstream: [end]
        upstream_labels: {end: "yes|no"}
        retries: 1
        retry_delay: 0
        expand: {bash_command: ["true", "false"]}
"#;

#[tokio::test]
async fn graphs_show_states_and_keep_names_as_text() {
    let server = Server::start().await;
    server.deploy("drawn", DOCUMENT).await;
    let run = trigger_at(&server, "drawn", "one", "2024-01-01").await;
    server.ended(&run).await;

    let graph = server.get(&format!("{run}/graph")).await.ok();
    assert_eq!(column(&graph["nodes"], "state"), json!(["success", "failed"]));
    assert_eq!(graph["nodes"][1]["instances"], json!({"success": 1, "failed": 1}));
    let mermaid = r#"flowchart LR
  n0["a #34;]#59; #60;b#62;#38;amp#59;#92;N#10;click"]
  subgraph g0 ["inner"]
  n1["inner.each []"]
  end
  n0 -->|"yes#124;no"| n1
"#;
    assert_eq!(server.get("/dags/drawn/graph?format=mermaid").await.text, mermaid);
    let dot = r##"digraph {
  rankdir=LR
  n0 [label="a \"]; <b>&amp;amp;\\N click (success)", shape=box, style=filled, fillcolor="#a9dfb0"]
  subgraph cluster_0 { label="inner"
  n1 [label="inner.each [2] (failed)", shape=box, style=filled, fillcolor="#f4a6a6"]
  }
  n0 -> n1 [label="yes|no"]
}
"##;
    assert_eq!(server.get(&format!("{run}/graph?format=dot")).await.text, dot);

    let timeline = server.get(&format!("{run}/timeline")).await.ok();
    assert_eq!(column(&timeline["tries"], "try_number"), json!([1, 1, 1, 2]));
    let gantt = server.get(&format!("{run}/timeline?format=mermaid")).await.text;
    assert!(gantt.contains("section inner.each\n") && gantt.contains("try 2 of index 1 (failed) :crit, "), "{gantt}");
}

#[tokio::test]
async fn dependencies_and_links_lead_between_dags() {
    let server = Server::start().await;
    let parent = "tasks: [{task_id: kick, operator: TriggerDagRunOperator, trigger_dag_id: child, \
        trigger_run_id: 'a+b', outlets: orders}]";
    server.deploy("parent", parent).await;
    server.deploy("child", "tasks: [{task_id: wait, operator: ExternalTaskSensor, external_dag_id: parent}]").await;
    let ties = server.get("/dagDependencies").await.ok();
    assert_eq!(column(&ties["edges"], "label"), json!(["is awaited by", "triggers", "updates"]));
    assert_eq!(column(&ties["edges"], "target"), json!(["dag:child", "dag:child", "dataset:orders"]));
    let seen = keeper_of(&server, &["parent"]).await.get("/dagDependencies").await.ok();
    assert_eq!(column(&seen["nodes"], "id"), json!(["dag:parent", "dataset:orders"]));

    let run = trigger_at(&server, "parent", "one", "2024-01-01").await;
    server.ended(&run).await;
    let links = server.get(&format!("{run}/taskInstances/kick/links")).await.ok();
    assert_eq!(links, json!({"Triggered DAG": "/api/v1/dags/child/dagRuns/a%2Bb"}));
    let links = server.get("/dags/child/dagRuns/a%2Bb/taskInstances/wait/links").await.ok();
    assert_eq!(links, json!({"External DAG": "/api/v1/dags/parent"}));
}

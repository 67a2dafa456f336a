//! Reading unchanged files again.

use serde_json::json;

use super::{archive, dag, import_errors, put, python, reaches_version, version};
use crate::support::{Server, eventually};

pub async fn read_again(server: &Server, dag_id: &str) {
    let parsed_at = async || dag(server, dag_id).await["last_parsed_time"].take();
    let before = parsed_at().await;
    eventually("the file to be read again", async || (parsed_at().await != before).then_some(())).await;
}

#[tokio::test]
async fn a_changed_variable_mends_and_changes_the_files_that_read_it() {
    let server = Server::with(&[("DAGWIND_RESCAN_SECONDS", "3600")]).await;
    let source = |dag_id| {
        python(dag_id, "from airflow.models import Variable", "pass").replace("'only'", "Variable.get('name')")
    };
    server.write("watched.py", &source("watched"));
    import_errors(&server, 1).await;
    server.post("/variables", json!({"key": "name", "value": "one"})).await.ok();
    reaches_version(&server, "watched", 1).await;
    put(&server, "/bundles/uploaded", archive(&[("uploaded.py", &source("uploaded"))])).await.ok();

    server.patch("/variables/name", json!({"key": "name", "value": "two"})).await.ok();
    for dag_id in ["watched", "uploaded"] {
        reaches_version(&server, dag_id, 2).await;
        assert_eq!(server.get(&format!("/dags/{dag_id}/tasks")).await.ok()["tasks"][0]["task_id"], "two");
    }
}

#[tokio::test]
async fn a_file_that_reads_the_world_outside_is_read_on_a_timer() {
    let server = Server::with(&[("DAGWIND_RESCAN_SECONDS", "1")]).await;
    let name = |name| {
        std::fs::write(server.scratch().join("draft"), name).unwrap();
        std::fs::rename(server.scratch().join("draft"), server.scratch().join("name")).unwrap();
    };
    name("one");
    server.deploy_python("a", &python("a", "", "pass").replace("'only'", "open('$SCRATCH/name').read()")).await;
    name("two");
    reaches_version(&server, "a", 2).await;

    server.post("/dags/a/rollback", json!({"version": 1})).await.ok();
    read_again(&server, "a").await;
    assert_eq!(version(&server, "a").await, 3, "a rollback outlasts a reading that gives nothing new");
}

#[tokio::test]
async fn the_clock_alone_makes_no_version() {
    let server = Server::with(&[("DAGWIND_RESCAN_SECONDS", "1")]).await;
    let stamped = python("stamped", "", "pass").replace("=work)", "=work, op_args=[str(datetime.now())])");
    server.deploy_python("stamped", &stamped).await;
    read_again(&server, "stamped").await;
    assert_eq!(version(&server, "stamped").await, 1);

    let moving =
        archive(&[("moving.py", &python("moving", "", "pass").replace("datetime(2024, 1, 1)", "datetime.now()"))]);
    put(&server, "/bundles/moving", moving.clone()).await.ok();
    assert_eq!(put(&server, "/bundles/moving", moving).await.ok()["dags"][0]["change"], "unchanged");
    let warnings = server.get("/dagWarnings?dag_id=moving").await.ok();
    assert_eq!(warnings["dag_warnings"][0]["warning_type"], "moving start_date");

    let before = dag(&server, "moving").await;
    let request = format!("/parseDagFile/{}", before["file_token"].as_str().unwrap());
    assert_eq!(put(&server, &request, "").await.status, 201);
    let is_read =
        async || (dag(&server, "moving").await["last_parsed_time"] != before["last_parsed_time"]).then_some(());
    eventually("the file to be read on request", is_read).await;
    assert_eq!(version(&server, "moving").await, 1);
}

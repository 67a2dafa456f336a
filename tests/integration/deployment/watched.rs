//! The watched folder.

use std::{fs, io::Write, os::unix::fs::symlink, path::Path};

use serde_json::json;

use super::{
    assert_mentions, dag, document, fill, import_errors, python, reaches_version, result, rows, scanned, version,
};
use crate::support::{Server, eventually, repository};

/// So rare that a test which passes owes nothing to it.
const NO_RESCAN: (&str, &str) = ("DAGWIND_RESCAN_SECONDS", "3600");
const QUICK_RESCAN: (&str, &str) = ("DAGWIND_RESCAN_SECONDS", "1");

async fn deactivated(server: &Server, dag_id: &str) {
    eventually("the DAG to be inactive", async || (dag(server, dag_id).await["is_active"] == false).then_some(()))
        .await;
}

fn swap_link(link: &Path, target: &str) {
    let draft = link.with_file_name(".swapping");
    symlink(target, &draft).unwrap();
    fs::rename(draft, link).unwrap();
}

#[tokio::test]
async fn the_examples_run() {
    let server = Server::with(&[("DAGWIND_DAGS_FOLDER", repository().join("examples").to_str().unwrap())]).await;
    reaches_version(&server, "sample_hello_world_dag", 1).await;
    import_errors(&server, 0).await;
    let run = server.trigger("sample_hello_world_dag", json!({"supermarket": 7})).await;
    assert_eq!(server.ended(&run).await, "success");
    assert_eq!(server.xcom(&run, "hello", "return_value").await, "Hello, supermarket 7");
    assert_eq!(server.xcom(&run, "count", "return_value").await["supermarket"], 7);
    assert_eq!(server.ended(&server.trigger("sample_document", json!({})).await).await, "success");
}

#[tokio::test]
async fn a_broken_file_keeps_its_last_good_version_and_a_deleted_one_deactivates() {
    let server = Server::with(&[NO_RESCAN]).await;
    server.deploy_python("a", &python("a", "", "return 'good'")).await;
    server.write("a.py", &python("a", "1 / 0", "return 'bad'"));
    server.write("b.yaml", &document("b", "echo"));
    assert_mentions(&import_errors(&server, 1).await[0]["stack_trace"], &["ZeroDivisionError"]);
    reaches_version(&server, "b", 1).await;
    assert_eq!(dag(&server, "a").await["has_import_errors"], true);
    assert_eq!(result(&server, "a").await, "good");

    server.write("a.py", &python("a", "", "return 'good'"));
    import_errors(&server, 0).await;
    assert_eq!((dag(&server, "a").await["has_import_errors"].take(), version(&server, "a").await), (json!(false), 1));

    fs::remove_file(server.dags_folder().join("a.py")).unwrap();
    deactivated(&server, "a").await;
    assert_eq!(server.get("/dags/a/dagRuns").await.ok()["total_entries"], 1);
}

#[tokio::test]
async fn a_second_file_with_the_same_id_waits_for_the_first_to_go() {
    let server = Server::with(&[NO_RESCAN]).await;
    server.write("z_first.yaml", &document("same", "echo first"));
    reaches_version(&server, "same", 1).await;
    server.write("a_second.yaml", &document("same", "echo second"));
    assert_mentions(&import_errors(&server, 1).await[0]["stack_trace"], &["z_first.yaml", "a_second.yaml"]);
    assert_eq!(result(&server, "same").await, "first");
    fs::remove_file(server.dags_folder().join("z_first.yaml")).unwrap();
    import_errors(&server, 0).await;
    assert_eq!(result(&server, "same").await, "second");

    server.deploy("alone", &document("alone", "echo uploaded")).await;
    server.write("alone.yaml", &document("alone", "echo watched"));
    import_errors(&server, 1).await;
    server.delete("/dags/alone").await.ok();
    import_errors(&server, 0).await;
    assert_eq!(result(&server, "alone").await, "watched");
}

#[tokio::test]
async fn only_the_dags_that_use_a_changed_file_get_a_version() {
    let server = Server::with(&[NO_RESCAN]).await;
    server.write("helper.py", "WORD = 'one'");
    server.deploy_python("eager", &python("eager", "import helper", "return helper.WORD")).await;
    server.deploy_python("lazy", &python("lazy", "", "import helper; return helper.WORD")).await;
    server.deploy_python("apart", &python("apart", "", "pass")).await;
    let untouched = dag(&server, "apart").await["last_parsed_time"].take();
    server.write("helper.py", "WORD = 'two'");
    reaches_version(&server, "lazy", 2).await;
    assert_eq!((version(&server, "eager").await, version(&server, "apart").await), (2, 1));
    assert_eq!(dag(&server, "apart").await["last_parsed_time"], untouched);
    assert_eq!(result(&server, "lazy").await, "two");

    server.post("/dags/lazy/rollback", json!({"version": 1})).await.ok();
    scanned(&server).await;
    assert_eq!(result(&server, "lazy").await, "one");
}

#[tokio::test]
async fn a_file_that_lists_its_settings_sees_a_new_one() {
    let server = Server::with(&[NO_RESCAN]).await;
    let factory = "from pathlib import Path\nfrom airflow import DAG\n\
                   for path in Path(__file__).parent.glob('teams/*.toml'):\n    \
                   globals()[path.stem] = DAG(path.stem, schedule=None)\n";
    server.write("teams/red.toml", "");
    server.write("factory.py", factory);
    reaches_version(&server, "red", 1).await;
    server.write("teams/blue.toml", "");
    reaches_version(&server, "blue", 1).await;
}

#[tokio::test]
async fn what_tasks_write_deploys_nothing_and_is_not_stored() {
    let server = Server::with(&[QUICK_RESCAN]).await;
    let prelude = "import time, uuid\nfrom pathlib import Path\nhere, began = Path(__file__).parent, time.time()";
    let body = "[(here / name).write_text(str(uuid.uuid4())) for name in ('out.csv', 'next.sql', 'state.json')]; \
                return (here / 'next.sql').read_text()";
    server.deploy_python("writer", &python("writer", &format!("{prelude}\nprint(datetime.now())"), body)).await;
    let stored = (rows(&server, "blobs"), rows(&server, "manifests"));
    for _ in 0..2 {
        let written = result(&server, "writer").await;
        assert_eq!(written, fs::read_to_string(server.dags_folder().join("next.sql")).unwrap());
        super::refreshing::read_again(&server, "writer").await;
    }
    assert_eq!((rows(&server, "blobs"), rows(&server, "manifests")), stored);
    scanned(&server).await;
    assert_eq!(version(&server, "writer").await, 1);
}

#[tokio::test]
async fn a_file_that_writes_as_it_loads_does_not_deploy_itself_again() {
    let server = Server::with(&[NO_RESCAN]).await;
    let prelude = "import os\nwith open(os.path.dirname(__file__) + '/loads.log', 'a') as log: log.write('once')";
    server.deploy_python("a", &python("a", prelude, "pass")).await;
    scanned(&server).await;
    scanned(&server).await;
    assert_eq!(fs::read_to_string(server.dags_folder().join("loads.log")).unwrap(), "once");
}

#[tokio::test]
async fn a_file_is_not_read_while_it_is_being_written() {
    let server = Server::with(&[NO_RESCAN]).await;
    server.write("a.yaml", &document("a", "echo old"));
    reaches_version(&server, "a", 1).await;
    let mut file = fs::File::create(server.dags_folder().join("a.yaml")).unwrap();
    file.write_all(document("a", "echo half").trim_end().as_bytes()).unwrap();
    scanned(&server).await;
    assert_eq!(result(&server, "a").await, "old");
    file.write_all(b" and the rest").unwrap();
    drop(file);
    reaches_version(&server, "a", 2).await;
    assert_eq!(result(&server, "a").await, "half and the rest");
}

#[tokio::test]
async fn swapped_links_are_followed() {
    let place = tempfile::tempdir().unwrap();
    let (one, two, three) = (document("a", "echo 1"), document("a", "echo 2"), document("a", "echo 3"));
    fill(place.path(), &[("old/dags/a.yaml", &one), ("new/dags/..1/a.yaml", &two), ("new/dags/..2/a.yaml", &three)]);
    for (link, target) in [("repo", "old"), ("new/dags/..data", "..1"), ("new/dags/a.yaml", "..data/a.yaml")] {
        symlink(target, place.path().join(link)).unwrap();
    }
    let dags = place.path().join("repo/dags");
    let server = Server::with(&[NO_RESCAN, ("DAGWIND_DAGS_FOLDER", dags.to_str().unwrap())]).await;
    reaches_version(&server, "a", 1).await;
    // As git-sync does, and then as a ConfigMap does.
    swap_link(&place.path().join("repo"), "new");
    reaches_version(&server, "a", 2).await;
    swap_link(&dags.join("..data"), "..2");
    reaches_version(&server, "a", 3).await;
    assert_eq!(result(&server, "a").await, "3");

    symlink(place.path().join("old/dags/a.yaml"), dags.join("outside.yaml")).unwrap();
    assert_mentions(&import_errors(&server, 1).await[0]["stack_trace"], &["outside.yaml", "out of the folder"]);
}

#[tokio::test]
async fn an_empty_or_missing_folder_changes_nothing() {
    let server = Server::with(&[NO_RESCAN]).await;
    server.deploy_python("a", &python("a", "", "return 'stored'")).await;
    let complains =
        async |words| eventually(words, async || server.process.output().contains(words).then_some(())).await;
    fs::remove_dir_all(server.dags_folder()).unwrap();
    complains("cannot be read").await;
    fs::create_dir(server.dags_folder()).unwrap();
    complains("it is empty").await;
    assert_eq!(result(&server, "a").await, "stored");
    scanned(&server).await;
    assert_eq!(dag(&server, "a").await["is_active"], false);
}

#[tokio::test]
async fn a_deleted_dag_comes_back_only_if_its_file_is_there() {
    let server = Server::with(&[QUICK_RESCAN]).await;
    for dag_id in ["stays", "goes"] {
        server.write(&format!("{dag_id}.yaml"), &document(dag_id, "echo"));
        reaches_version(&server, dag_id, 1).await;
    }
    fs::remove_file(server.dags_folder().join("goes.yaml")).unwrap();
    server.delete("/dags/goes").await.ok();
    server.delete("/dags/stays").await.ok();
    reaches_version(&server, "stays", 1).await;
    assert_eq!(version(&server, "goes").await, 0);
}

#[tokio::test]
async fn a_restart_reads_only_what_changed_meanwhile() {
    let mut server = Server::with(&[NO_RESCAN]).await;
    server.deploy_python("same", &python("same", "", "pass")).await;
    server.deploy_python("edited", &python("edited", "", "pass")).await;
    let parsed = dag(&server, "same").await["last_parsed_time"].take();
    server.process.kill();
    server.write("same.py", &python("same", "", "pass"));
    server.write("edited.py", &python("edited", "", "return 1"));
    server.restart().await;
    reaches_version(&server, "edited", 2).await;
    assert_eq!(dag(&server, "same").await["last_parsed_time"], parsed);
}

#[tokio::test]
async fn one_replica_scans_until_it_dies() {
    let mut first = Server::with(&[QUICK_RESCAN]).await;
    first.write("a.yaml", &document("a", "echo first"));
    reaches_version(&first, "a", 1).await;
    let other = super::folder(&[("a.yaml", &document("a", "echo second"))]);
    let second = first.replica(&[("DAGWIND_DAGS_FOLDER", other.path().to_str().unwrap())]).await;
    scanned(&first).await;
    assert_eq!((result(&second, "a").await, version(&second, "a").await), (json!("first"), 1));
    first.process.kill();
    reaches_version(&second, "a", 2).await;
}

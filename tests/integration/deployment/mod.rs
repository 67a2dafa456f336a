//! Bundles, the three ways to deploy, `dagwind check`, and the private database.

mod bundles;
mod check;
mod private_database;
mod refreshing;
mod uploads;
mod watched;

use std::{fs, path::Path};

use diesel::{Connection, PgConnection, RunQueryDsl, dsl::sql, sql_types::BigInt};
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use tar::{EntryType, Header};

use crate::support::{Client, Reply, Server, eventually};

fn document(dag_id: &str, command: &str) -> String {
    format!("dag_id: {dag_id}\ntasks:\n  - task_id: only\n    operator: BashOperator\n    bash_command: {command}\n")
}

/// A Python file whose one task runs `body`, after `prelude` has run as the file loads.
fn python(dag_id: &str, prelude: &str, body: &str) -> String {
    format!(
        "from datetime import datetime\nfrom airflow import DAG\nfrom airflow.operators.python import PythonOperator\n\
         {prelude}\ndef work():\n    {body}\n\
         with DAG('{dag_id}', start_date=datetime(2024, 1, 1), schedule=None, is_paused_upon_creation=False):\n    \
         PythonOperator(task_id='only', python_callable=work)\n"
    )
}

fn folder(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fill(folder.path(), files);
    folder
}

fn fill(folder: &Path, files: &[(&str, &str)]) {
    for (name, text) in files {
        fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        fs::write(folder.join(name), text).unwrap();
    }
}

/// Each entry has its kind, its path, and its content or target. Paths are written as they are, however wrong.
fn archive_of(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for &(kind, path, text) in entries {
        let (content, target) = if kind.is_file() { (text, "") } else { ("", text) };
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(0o644);
        header.set_size(content.len() as u64);
        header.set_cksum();
        archive.append(&header, content.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

fn archive(files: &[(&str, &str)]) -> Vec<u8> {
    archive_of(&Vec::from_iter(files.iter().map(|&(path, text)| (EntryType::Regular, path, text))))
}

async fn put(client: &Client, path: &str, body: impl Into<reqwest::Body>) -> Reply {
    client.send(client.request("PUT", path).body(body)).await
}

/// 0 when there is no such DAG.
async fn version(client: &Client, dag_id: &str) -> i64 {
    client.get(&format!("/dags/{dag_id}/versions")).await.json()["total_entries"].as_i64().unwrap_or(0)
}

async fn reaches_version(client: &Client, dag_id: &str, wanted: i64) {
    let what = format!("version {wanted} of `{dag_id}`");
    let found = eventually(&what, async || Some(version(client, dag_id).await).filter(|&found| found >= wanted)).await;
    assert_eq!(found, wanted, "{what}");
}

async fn dag(client: &Client, dag_id: &str) -> Value {
    client.get(&format!("/dags/{dag_id}")).await.ok()
}

async fn import_errors(client: &Client, count: usize) -> Vec<Value> {
    let list = async || client.get("/importErrors").await.ok()["import_errors"].as_array().cloned();
    eventually(&format!("{count} import errors"), async || list().await.filter(|errors| errors.len() == count)).await
}

/// Runs the DAG, and gives what its one task returned.
async fn result(client: &Client, dag_id: &str) -> Value {
    let run = client.trigger(dag_id, json!({})).await;
    assert_eq!(client.ended(&run).await, "success", "{}", client.log(&run, "only", 1).await);
    client.xcom(&run, "only", "return_value").await
}

/// Returns once the watched folder has been scanned as it is now.
async fn scanned(server: &Server) {
    let next = version(server, "marker").await + 1;
    server.write("marker.yaml", &document("marker", &format!("echo {next}")));
    reaches_version(server, "marker", next).await;
}

fn rows(server: &Server, table: &str) -> i64 {
    let count = diesel::select(sql::<BigInt>(&format!("(SELECT count(*) FROM {table})")));
    count.get_result(&mut PgConnection::establish(server.database_url()).unwrap()).unwrap()
}

#[track_caller]
fn assert_mentions(text: &Value, words: &[&str]) {
    assert!(words.iter().all(|word| text.as_str().unwrap().contains(word)), "{text} lacks one of {words:?}");
}

//! `dagwind check`.

use std::path::Path;

use serde_json::{Value, json};

use super::{assert_mentions, document, folder, python};
use crate::support::{self, dagwind};

/// Whether it passed, and what it printed.
fn check(path: &Path, flags: &[&str]) -> (bool, String) {
    let home = tempfile::tempdir().unwrap();
    let mut command = dagwind();
    command.arg("check").arg(path).args(flags).env("DAGWIND_HOME", home.path());
    let output = command.env("DAGWIND_PYTHON", support::python()).env("AIRFLOW_VAR_TEAM", "red").output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

#[test]
fn it_lists_dags_errors_and_warnings_and_fails_on_an_error() {
    let place = folder(&[
        ("broken.py", &python("broken", "import absent_module", "pass")),
        ("copy.yaml", &document("plain", "echo")),
        ("moving.py", &python("moving", "", "pass").replace("datetime(2024, 1, 1)", "datetime.now()")),
        ("plain.yaml", &document("plain", "echo")),
        ("settings.yaml", "retries: 3"),
        (
            "team/named.py",
            &python("x", "from airflow.models import Variable", "pass").replace("'x'", "Variable.get('team')"),
        ),
    ]);
    let (passed, text) = check(place.path(), &["--json"]);
    let found: Value = serde_json::from_str(&text).unwrap();
    let pairs = |list: &str, key: &str| {
        Value::from_iter(found[list].as_array().unwrap().iter().map(|entry| json!([entry["file"], entry[key]])))
    };
    assert!(!passed);
    assert_eq!(
        pairs("dags", "dag_id"),
        json!([["copy.yaml", "plain"], ["moving.py", "moving"], ["team/named.py", "red"]])
    );
    assert_eq!(pairs("errors", "line"), json!([["broken.py", 4], ["plain.yaml", null]]));
    assert_mentions(&found["errors"][0]["message"], &["absent_module"]);
    assert_eq!(pairs("warnings", "kind"), json!([["moving.py", "moving start_date"]]));

    let (passed, text) = check(&place.path().join("moving.py"), &[]);
    assert!(passed && text.ends_with("1 DAG, 0 errors, 1 warning\n"), "{text}");
    assert!(!check(&place.path().join("moving.py"), &["--strict"]).0);
}

#[test]
fn a_folder_with_no_dag_does_not_pass() {
    let (passed, text) = check(folder(&[("notes.txt", "")]).path(), &[]);
    assert!(!passed && text.contains("no DAG was found"), "{text}");
}

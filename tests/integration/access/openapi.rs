//! The OpenAPI document.

use std::collections::BTreeSet;

use dagwind::rest::openapi::{document, operations};
use serde_json::Value;

use crate::support::{assert_snapshot, repository};

#[test]
fn the_committed_document_is_current() {
    assert_snapshot("openapi/openapi.json", &format!("{:#}\n", document()));
}

#[test]
fn each_of_airflows_operations_has_its_method_path_and_id() {
    let document = document();
    let row = |(path, method, operation): (&str, &str, &Value)| {
        let (path, id) = (path.trim_start_matches("/api/v1"), operation["operationId"].as_str().unwrap());
        format!("| {} | `{path}` | {id} |", method.to_uppercase())
    };
    let ours: Vec<String> = operations(&document).map(row).collect();
    let table = std::fs::read_to_string(repository().join("tests/conformance/api/OPERATIONS.md")).unwrap();
    let airflows: Vec<&str> = table.lines().filter(|line| line.contains("| `/")).collect();
    assert_eq!(airflows.len(), 89);
    let missing: Vec<_> = airflows.iter().filter(|line| !ours.iter().any(|row| line.starts_with(row))).collect();
    assert!(missing.is_empty(), "{missing:#?}");
}

#[test]
fn ids_are_unique_and_references_lead_somewhere() {
    let (document, mut ids) = (document(), BTreeSet::new());
    for (path, _, operation) in operations(&document) {
        assert!(ids.insert(operation["operationId"].as_str().unwrap()), "{path} repeats an id");
        let parameters = operation["parameters"].as_array().into_iter().flatten();
        assert_eq!(
            parameters.filter(|parameter| parameter["in"] == "path").count(),
            path.matches('{').count(),
            "{path}"
        );
    }
    for rest in document.to_string().split(r##""$ref":"#"##).skip(1) {
        let pointer = rest.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer} leads nowhere");
    }
}

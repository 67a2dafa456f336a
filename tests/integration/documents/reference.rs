//! What is generated from the forms and the catalog, and the examples in the manual.

use dagwind::document::{Source, from_text, json_schema, reference};
use serde_json::{Value, json};

use super::{SAMPLE, source};
use crate::support::assert_snapshot;

#[test]
fn the_operator_reference_is_current() {
    assert_snapshot("docs/operators.md", &reference());
}

#[test]
fn the_schema_takes_a_sound_document_and_refuses_slips() {
    let validator = jsonschema::validator_for(&json_schema()).unwrap();
    let sample: Value = serde_saphyr::from_str(SAMPLE).unwrap();
    assert_eq!(validator.iter_errors(&sample).map(|error| error.to_string()).collect::<Vec<_>>(), [""; 0]);
    for (holder, key, value) in [
        ("", "catchupp", json!(true)),
        ("/tasks/0", "operator", json!("FileSensr")),
        ("/tasks/0", "bash_command", json!("ls")),
        ("/tasks/1", "poke_interval", json!(1)),
        ("/tasks/2/on_retry", "bash_command", json!(1)),
        ("/groups/0/tasks/0", "retries", json!("many")),
    ] {
        let mut slipped = sample.clone();
        slipped.pointer_mut(holder).unwrap()[key] = value;
        assert!(!validator.is_valid(&slipped), "{holder}/{key}");
    }
}

#[test]
fn the_examples_in_the_manual_are_sound() {
    let examples = include_str!("../../../docs/documents.md").split("```yaml\n").skip(1);
    let mut count = 0;
    for example in examples.filter_map(|rest| rest.split("```").next()) {
        let default_dag_id = (!example.starts_with("dag_id")).then_some("example");
        assert_eq!(from_text(example.as_bytes(), &Source { default_dag_id, ..source() }).err(), None, "{example}");
        count += 1;
    }
    assert!(count > 3);
}

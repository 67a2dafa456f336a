//! Reading, naming and combining manifests.

use serde_json::{Value, json};

use crate::model::{Object, dag::digest, ids::UNMAPPED, job::Attempt};

/// The longest label value, and the longest name that can also be a host's.
const LONGEST: usize = 63;
const SUFFIX_LETTERS: usize = 8;

/// Lists that an override adds to. It replaces any other.
const ADDITIVE: [&str; 7] = ["env", "envFrom", "ports", "volumeMounts", "volumeDevices", "volumes", "initContainers"];

/// Reads one manifest from YAML or JSON.
pub fn parse(text: &str) -> Result<Object, String> {
    // Kubernetes reads YAML 1.1, in which a file mode such as 0644 is octal.
    let options = serde_saphyr::options! { legacy_octal_numbers: true };
    let mut documents: Vec<Value> =
        serde_saphyr::from_multiple_with_options(text, options).map_err(|error| error.to_string())?;
    documents.retain(|document| !document.is_null());
    match <[Value; 1]>::try_from(documents) {
        Ok([Value::Object(manifest)]) => Ok(manifest),
        _ => Err("it must hold exactly one manifest".into()),
    }
}

/// Lays one pod over another. Mappings merge by key and containers by position; what is null changes nothing.
pub fn overlay(base: &mut Value, over: Value) {
    match over {
        Value::Null => {}
        Value::Object(fields) => {
            if !base.is_object() {
                *base = json!({});
            }
            for (key, field) in fields.into_iter().filter(|(_, field)| !field.is_null()) {
                match (&mut base[&key], field) {
                    (Value::Array(below), Value::Array(above)) => overlay_list(&key, below, above),
                    (below, above) => overlay(below, above),
                }
            }
        }
        Value::Array(items) => *base = items.into_iter().map(without_nulls).collect(),
        other => *base = other,
    }
}

fn overlay_list(key: &str, below: &mut Vec<Value>, above: Vec<Value>) {
    if key == "containers" {
        below.resize(below.len().max(above.len()), Value::Null);
        return below.iter_mut().zip(above).for_each(|(below, above)| overlay(below, above));
    }
    if !ADDITIVE.contains(&key) && !above.is_empty() {
        below.clear();
    }
    below.extend(above.into_iter().map(without_nulls));
}

fn without_nulls(value: Value) -> Value {
    let mut clean = Value::Null;
    overlay(&mut clean, value);
    clean
}

/// Whether it can be the name of an object, and so a part of a URL's path.
pub fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.chars().all(|letter| matches!(letter, 'a'..='z' | '0'..='9' | '-' | '.'))
}

/// The nearest name that Kubernetes takes, with a suffix if one is given.
pub fn name(stem: &str, suffix: Option<&str>) -> String {
    let words = stem.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut stem = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    if stem.is_empty() {
        stem = "task".into();
    }
    let suffix = suffix.map(|suffix| format!("-{suffix:.SUFFIX_LETTERS$}")).unwrap_or_default();
    stem.truncate(LONGEST - suffix.len());
    format!("{}{suffix}", stem.trim_end_matches('-'))
}

/// Text as a label's value. What has to be changed or cut ends in a digest, so that it stays distinct.
pub fn label(text: &str) -> String {
    let kept: String =
        text.chars().filter(|&letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter)).collect();
    let kept = kept.trim_matches(['-', '_', '.']);
    if kept == text && kept.len() <= LONGEST {
        return text.into();
    }
    format!("{kept:.53}-{:.9}", digest(text.as_bytes())).trim_start_matches('-').into()
}

/// The labels by which Airflow's users find the pods of a task.
pub fn labels_of(attempt: &Attempt) -> Value {
    json!({
        "dag_id": label(&attempt.run.dag_id),
        "task_id": label(&attempt.task_id),
        "run_id": label(&attempt.run.run_id),
        "try_number": attempt.try_number.to_string(),
        "map_index": (attempt.map_index != UNMAPPED).then(|| attempt.map_index.to_string()),
    })
}

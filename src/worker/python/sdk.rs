//! The SDK, which is compiled into the binary, and what it is told at its start.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use include_dir::{Dir, File, include_dir};
use schemars::SchemaGenerator;
use serde_json::{Value, json};

use crate::model::{
    Object,
    dag::digest,
    operators::{Operator, catalog},
    worker::Welcome,
};

static SDK: Dir = include_dir!("$CARGO_MANIFEST_DIR/clients/sdk/dagwind_sdk");

fn sources(folder: &'static Dir) -> Vec<&'static File<'static>> {
    let own = folder.files().filter(|file| file.path().extension().is_some_and(|extension| extension == "py"));
    own.chain(folder.dirs().flat_map(sources)).collect()
}

/// The folder to put on Python's path. It is named by its content, so builds that share a home do not meet.
pub fn unpack(under: &Path) -> io::Result<PathBuf> {
    let files = sources(&SDK);
    let parts = files.iter().flat_map(|file| [file.path().as_os_str().as_encoded_bytes(), file.contents()]);
    let folder = under.join(format!("sdk-{}", &digest(&parts.collect::<Vec<_>>().join(&0))[..16]));
    for file in files {
        let path = folder.join("dagwind_sdk").join(file.path());
        // Comparing also mends what a crash or a cleaner of caches has left incomplete.
        if fs::read(&path).ok().as_deref() != Some(file.contents()) {
            let parent = path.parent().unwrap_or(&folder);
            fs::create_dir_all(parent)?;
            let staged = tempfile::NamedTempFile::new_in(parent)?;
            fs::write(&staged, file.contents())?;
            staged.persist(&path)?;
        }
    }
    Ok(folder)
}

pub fn setup(welcome: &Welcome) -> Value {
    let operators: Vec<Value> = catalog().iter().map(declaration).collect();
    json!({"catalog": operators, "timezone": welcome.timezone, "config": welcome.airflow_config})
}

/// What `dagwind_sdk.operators.builtin` makes a class from.
fn declaration(operator: &Operator) -> Value {
    let schema = (operator.schema)(&mut SchemaGenerator::default()).to_value();
    let field = |name: &String| {
        let property = &schema["properties"][name];
        let is_required = operator.required.contains(name);
        (
            name.clone(),
            json!({"required": is_required, "default": property["default"], "nullable": takes_null(property)}),
        )
    };
    let templated: Object = operator.templated.iter().map(|(name, syntax)| (name.to_string(), json!(syntax))).collect();
    json!({
        "name": operator.name,
        "aliases": operator.aliases,
        "kind": operator.kind,
        "fields": operator.fields.iter().map(field).collect::<Object>(),
        "templated": templated,
        "extensions": operator.template_extensions,
    })
}

fn takes_null(schema: &Value) -> bool {
    let kind = &schema["type"];
    kind == "null"
        || kind.as_array().is_some_and(|kinds| kinds.contains(&json!("null")))
        || schema["anyOf"].as_array().is_some_and(|choices| choices.iter().any(takes_null))
}

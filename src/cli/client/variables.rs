//! `dagwind variables`.

use anyhow::{Context, Result, ensure};
use clap::{Subcommand, ValueEnum};
use serde_json::{Value, json};

use super::{
    Options,
    api::{Api, by_name, text},
    files::{EntryFile, FileFormat, hides_secret, read_text},
    output::{Consent, counted, named, note, print_exactly},
};
use crate::model::masking::{MASK, is_sensitive};

#[derive(Subcommand)]
pub enum Command {
    /// List the keys.
    List,
    /// Print a value.
    Get {
        key: String,
        /// Fail unless the value is JSON.
        #[arg(short, long)]
        json: bool,
        /// Print this if there is no such Variable.
        #[arg(short, long, allow_hyphen_values = true)]
        default: Option<String>,
        /// Print a secret as `***` instead of failing. Secrets never leave the server.
        #[arg(long)]
        allow_masked: bool,
    },
    /// Set a Variable.
    Set {
        key: String,
        #[arg(required_unless_present = "stdin", allow_negative_numbers = true)]
        value: Option<String>,
        /// Read the value from standard input, without its last line end.
        #[arg(long, conflicts_with = "value")]
        stdin: bool,
        #[arg(long)]
        description: Option<String>,
        /// Store the value as a JSON string, in quotes.
        #[arg(short, long)]
        json: bool,
    },
    /// Delete a Variable.
    Delete {
        key: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Set the Variables in a JSON, YAML or .env file.
    Import {
        #[command(flatten)]
        file: EntryFile,
        /// What to do about a key that exists.
        #[arg(short, long, default_value = "overwrite")]
        action_on_existing_key: OnExisting,
    },
    /// Write all Variables to a JSON, YAML or .env file.
    Export {
        #[command(flatten)]
        file: EntryFile,
        /// Write secrets as `***` instead of failing. Secrets never leave the server.
        #[arg(long)]
        allow_masked: bool,
    },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum OnExisting {
    Overwrite,
    Fail,
    Skip,
}

impl Command {
    pub fn run(self, options: &Options) -> Result<()> {
        let api = &options.api()?;
        match self {
            Self::List => options.output.list(&all(api)?, &["key", "description"]),
            Self::Get { key, json, default, allow_masked } => {
                let path = path!("/variables/{}", key);
                let variable = match default {
                    Some(default) => api.find(&path)?.unwrap_or(json!({"value": default})),
                    None => api.get(&path)?,
                };
                ensure!(allow_masked || !is_masked(&variable), masked_warning(&[&key]));
                let value = text(&variable["value"]);
                ensure!(!json || value.parse::<Value>().is_ok(), "the value of `{key}` is not JSON");
                print_exactly(&format!("{value}\n"))
            }
            Self::Set { key, value, description, json, .. } => {
                let value = value.map_or_else(read_value, Ok)?;
                let value = if json { Value::from(value).to_string() } else { value };
                api.post("/variables", &json!({"key": key, "value": value, "description": description}))?;
                note(&format!("Set the Variable `{key}`."));
                Ok(())
            }
            Self::Delete { key, consent } => {
                consent.ask(&format!("Delete the Variable `{key}`?"))?;
                api.delete(&path!("/variables/{}", key)).map(|()| note(&format!("Deleted the Variable `{key}`.")))
            }
            Self::Import { file, action_on_existing_key } => import(api, &file, action_on_existing_key),
            Self::Export { file, allow_masked } => export(api, &file, allow_masked),
        }
    }
}

fn read_value() -> Result<String> {
    let mut value = read_text("-".as_ref())?;
    value.truncate(value.strip_suffix("\r\n").or(value.strip_suffix('\n')).map_or(value.len(), str::len));
    Ok(value)
}

pub fn all(api: &Api) -> Result<Vec<Value>> {
    api.all("/variables?order_by=key", "variables")
}

pub fn is_masked(variable: &Value) -> bool {
    let value = text(&variable["value"]);
    (value == MASK && is_sensitive(text(&variable["key"]))) || hides_secret(value)
}

fn masked_warning(keys: &[&str]) -> String {
    format!(
        "the server does not give out the secrets in {}; add --allow-masked to get `{MASK}` in their place",
        named(keys)
    )
}

pub fn import(api: &Api, file: &EntryFile, on_existing: OnExisting) -> Result<()> {
    let stored = by_name(all(api)?, "key");
    let (mut variables, mut skipped) = (Vec::new(), Vec::new());
    file.read(Some("AIRFLOW_VAR_"), &mut |key, value| {
        let value = match value {
            Value::Null if file.format() == FileFormat::Yaml => {
                return Err(
                    "it has no value; write \"\" for empty text, and put text that starts with `#` in quotes".into()
                );
            }
            Value::String(text) => text,
            other => format!("{other:#}"),
        };
        let old = stored.get(key);
        let variable = json!({"key": key, "value": value, "description": old.map(|old| &old["description"])});
        match (old, on_existing) {
            (Some(_), OnExisting::Fail) => return Err("it exists already".into()),
            (Some(old), OnExisting::Skip) => skipped.push(text(&old["key"])),
            _ if is_masked(&variable) && !old.is_some_and(is_masked) => {
                return Err(format!("it holds the mask `{MASK}` in place of a secret; put the secret in"));
            }
            _ => variables.push(variable),
        }
        Ok(())
    })?;
    for variable in &variables {
        api.post("/variables", variable)
            .with_context(|| format!("the import stopped at `{}`", text(&variable["key"])))?;
    }
    note(&format!("Imported {}.", counted(variables.len(), "Variable")));
    if !skipped.is_empty() {
        note(&format!("Skipped what exists already: {}.", named(&skipped)));
    }
    Ok(())
}

fn export(api: &Api, file: &EntryFile, allow_masked: bool) -> Result<()> {
    let variables = all(api)?;
    let masked: Vec<&str> = variables.iter().filter(|it| is_masked(it)).map(|it| text(&it["key"])).collect();
    ensure!(allow_masked || masked.is_empty(), masked_warning(&masked));
    // JSON is written as itself only where an import would give the same text again.
    let entry = |variable: &Value| {
        let value = text(&variable["value"]);
        let json = value.parse::<Value>().ok().filter(|json| !json.is_string() && format!("{json:#}") == value);
        let json = json.filter(|_| file.format() == FileFormat::Json);
        (text(&variable["key"]).into(), json.unwrap_or_else(|| value.into()))
    };
    file.write(&variables.iter().map(entry).collect(), "Variable")
}

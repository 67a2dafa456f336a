//! `dagwind pools`.

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use serde_json::{Value, json};

use super::{
    Options,
    api::{Api, text},
    files::{EntryFile, FileFormat},
    output::{Consent, counted, note, select},
};

const COLUMNS: &[&str] =
    &["pool=name", "slots", "occupied_slots", "scheduled_slots", "description", "include_deferred"];

/// What defines a pool, beside its name.
pub const FIELDS: &[&str] = &["slots", "description", "include_deferred"];

#[derive(Subcommand)]
pub enum Command {
    /// List the pools, and how full they are.
    List,
    /// Show a pool.
    Get { pool: String },
    /// Create or change a pool.
    Set {
        pool: String,
        /// How many tasks may run at once; -1 for no limit.
        #[arg(allow_negative_numbers = true)]
        slots: i32,
        description: Option<String>,
        /// Deferred tasks keep their slots.
        #[arg(long)]
        include_deferred: bool,
    },
    /// Delete a pool.
    Delete {
        pool: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Create or change the pools in a JSON or YAML file.
    Import(EntryFile),
    /// Write all pools to a JSON or YAML file.
    Export(EntryFile),
}

impl Command {
    pub fn run(self, options: &Options) -> Result<()> {
        let (api, out) = (&options.api()?, options.output);
        match self {
            Self::List => out.list(&api.all("/pools?order_by=name", "pools")?, COLUMNS),
            Self::Get { pool } => out.list(&[api.get(&path!("/pools/{}", pool))?], COLUMNS),
            Self::Set { pool, slots, description, include_deferred } => {
                let mut pool = json!({"name": pool, "slots": slots, "include_deferred": include_deferred});
                description.into_iter().for_each(|description| pool["description"] = description.into());
                out.list(&[set(api, &pool)?], COLUMNS)
            }
            Self::Delete { pool, consent } => {
                let path = path!("/pools/{}", pool);
                api.get(&path)?;
                consent.ask(&format!("Delete the pool `{pool}`? Tasks that name it will wait."))?;
                api.delete(&path).map(|()| note(&format!("Deleted the pool `{pool}`.")))
            }
            Self::Import(file) => import(api, &file),
            Self::Export(file) => {
                ensure!(file.format() != FileFormat::Env, "pools are kept as JSON or YAML");
                let pools = api.all("/pools?order_by=name", "pools")?;
                file.write(
                    &pools.iter().map(|pool| (text(&pool["name"]).into(), select(pool, FIELDS))).collect(),
                    "pool",
                )
            }
        }
    }
}

pub fn set(api: &Api, pool: &Value) -> Result<Value> {
    let path = path!("/pools/{}", text(&pool["name"]));
    if api.find(&path)?.is_some() { api.patch(&path, pool) } else { api.post("/pools", pool) }
}

pub fn import(api: &Api, file: &EntryFile) -> Result<()> {
    let mut pools = Vec::new();
    file.read(None, &mut |name, fields| read(name, &fields).map(|pool| pools.push(pool)))?;
    for pool in &pools {
        set(api, pool).with_context(|| format!("the import stopped at `{}`", text(&pool["name"])))?;
    }
    note(&format!("Imported {}.", counted(pools.len(), "pool")));
    Ok(())
}

fn read(name: &str, fields: &Value) -> Result<Value, String> {
    let mut given = fields.as_object().ok_or("a pool is an object with `slots`")?.keys();
    if let Some(unknown) = given.find(|field| !FIELDS.contains(&field.as_str())) {
        return Err(format!("`{unknown}` is not a field of a pool, which has {}", FIELDS.join(", ")));
    }
    let slots =
        fields["slots"].as_str().map_or_else(|| fields["slots"].to_string(), String::from).trim().parse::<i32>();
    let slots = slots.ok().filter(|&slots| slots >= -1).ok_or("`slots` must be a whole number; -1 means no limit")?;
    let include_deferred = match &fields["include_deferred"] {
        Value::Null => false,
        given => given.as_bool().ok_or("`include_deferred` must be true or false")?,
    };
    let description = match &fields["description"] {
        Value::Null => None,
        given => Some(given.as_str().ok_or("`description` must be text")?),
    };
    Ok(json!({"name": name, "slots": slots, "description": description, "include_deferred": include_deferred}))
}

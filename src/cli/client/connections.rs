//! `dagwind connections`.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, Subcommand, ValueEnum};
use serde_json::{Value, json};

use super::{
    Options,
    api::{Api, by_name, text},
    files::{EntryFile, FileFormat, hides_secret},
    output::{Consent, counted, named, note},
};
use crate::model::{Object, connection::Connection, masking::MASK};

const COLUMNS: &[&str] =
    &["conn_id=connection_id", "conn_type", "host", "port", "schema", "login", "description", "extra"];

#[derive(Subcommand)]
pub enum Command {
    /// List the connections, without their secrets.
    List,
    /// Show a connection, without its secrets.
    Get { conn_id: String },
    /// Add a connection, from a URI, from JSON or field by field.
    Add(Box<Add>),
    /// Delete a connection.
    Delete {
        conn_id: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Add the connections in a JSON, YAML or .env file.
    Import {
        #[command(flatten)]
        file: EntryFile,
        /// Replace those that exist. A password stays unless the file gives one, or null.
        #[arg(long)]
        overwrite: bool,
    },
    /// Write all connections to a JSON, YAML or .env file, without their secrets.
    Export {
        #[command(flatten)]
        file: EntryFile,
        /// How a .env file spells each connection; as a URI by default.
        #[arg(long)]
        serialization_format: Option<Spelling>,
        /// Accept a file without passwords, and with `***` for the secrets in `extra`. Secrets never leave the server.
        #[arg(long)]
        allow_masked: bool,
    },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Spelling {
    Uri,
    Json,
}

const PARTS: [&str; 6] = ["conn_type", "conn_host", "conn_login", "conn_password", "conn_schema", "conn_port"];

#[derive(Args)]
pub struct Add {
    conn_id: String,
    /// The whole connection, as type://login:password@host:port/schema?extra.
    #[arg(long, conflicts_with_all = PARTS)]
    conn_uri: Option<String>,
    /// The whole connection, as a JSON object.
    #[arg(long, conflicts_with_all = PARTS, conflicts_with = "conn_uri")]
    conn_json: Option<String>,
    #[arg(long, required_unless_present_any = ["conn_uri", "conn_json"])]
    conn_type: Option<String>,
    #[arg(long)]
    conn_description: Option<String>,
    #[arg(long)]
    conn_host: Option<String>,
    #[arg(long)]
    conn_login: Option<String>,
    #[arg(long, allow_hyphen_values = true)]
    conn_password: Option<String>,
    #[arg(long)]
    conn_schema: Option<String>,
    #[arg(long)]
    conn_port: Option<u16>,
    /// Further fields, as a JSON object.
    #[arg(long)]
    conn_extra: Option<String>,
}

impl Command {
    pub fn run(self, options: &Options) -> Result<()> {
        let (api, out) = (&options.api()?, options.output);
        match self {
            Self::List => out.list(&all(api)?, COLUMNS),
            Self::Get { conn_id } => out.list(&[api.get(&path!("/connections/{}", conn_id))?], COLUMNS),
            Self::Add(add) => out.list(&[api.post("/connections", &body(&add.connection()?))?], COLUMNS),
            Self::Delete { conn_id, consent } => {
                consent.ask(&format!("Delete the connection `{conn_id}`?"))?;
                api.delete(&path!("/connections/{}", conn_id))?;
                note(&format!("Deleted the connection `{conn_id}`."));
                Ok(())
            }
            Self::Import { file, overwrite } => import(api, &file, overwrite),
            Self::Export { file, serialization_format, allow_masked } => {
                let connections = all(api)?;
                ensure!(
                    allow_masked || connections.is_empty(),
                    "the server gives out no passwords, so the file would be no backup; add --allow-masked to write it \
                     without them, and with `{MASK}` for the secrets in `extra`"
                );
                export(&connections, &file, serialization_format)
            }
        }
    }
}

impl Add {
    fn connection(self) -> Result<Connection> {
        let parts = json!({
            "conn_type": self.conn_type, "host": self.conn_host, "login": self.conn_login,
            "password": self.conn_password, "schema": self.conn_schema, "port": self.conn_port,
        });
        let whole = self.conn_uri.or(self.conn_json).map_or(parts, Value::from);
        let connection = read(&self.conn_id, &whole).map_err(|cause| anyhow!("`{}`: {cause}", self.conn_id))?;
        let (description, extra) =
            (self.conn_description.or(connection.description), self.conn_extra.or(connection.extra));
        Ok(Connection { description, extra, ..connection })
    }
}

fn all(api: &Api) -> Result<Vec<Value>> {
    api.all("/connections?order_by=connection_id", "connections")
}

fn body(connection: &Connection) -> Value {
    let mut body = connection.to_json();
    body["connection_id"] = connection.conn_id.as_str().into();
    body
}

/// Takes each form that Airflow's files have: a URI, JSON as text, an object, or a list of one of those.
fn read(conn_id: &str, given: &Value) -> Result<Connection, String> {
    let connection = match given {
        Value::String(text) => Connection::parse(conn_id, text)?,
        Value::Array(items) if items.len() == 1 => read(conn_id, &items[0])?,
        Value::Object(fields) if fields.get("conn_id").is_some_and(|inner| inner != conn_id) => {
            return Err("its `conn_id` is another than the name that it stands under".into());
        }
        Value::Object(_) => Connection::from_json(conn_id, given)?,
        _ => return Err("a connection is a URI, or an object of fields".into()),
    };
    connection.check().map(|()| connection)
}

fn is_masked(extra: &Value) -> bool {
    extra == MASK || hides_secret(text(extra))
}

/// What the import of a file comes to, once all of it is checked.
pub struct Plan {
    stored: HashMap<String, Value>,
    bodies: Vec<Value>,
    /// Those that exist, and are left alone.
    pub skipped: Vec<String>,
}

impl Plan {
    pub fn of(api: &Api, file: &EntryFile, overwrite: bool) -> Result<Self> {
        let stored = by_name(all(api)?, "connection_id");
        let (mut bodies, mut skipped) = (Vec::new(), Vec::new());
        file.read(Some("AIRFLOW_CONN_"), &mut |conn_id, given| {
            let (mut body, old) = (body(&read(conn_id, &given)?), stored.get(conn_id));
            if old.is_some() && !overwrite {
                skipped.push(conn_id.into());
                return Ok(());
            }
            let has_lost_extra = is_masked(&body["extra"]) && !old.is_some_and(|old| is_masked(&old["extra"]));
            if has_lost_extra || body["password"] == MASK {
                return Err(format!("it holds the mask `{MASK}` in place of a secret; put the secret in"));
            }
            if body["password"].is_null() && given.get("password").is_none() {
                body.as_object_mut().and_then(|fields| fields.shift_remove("password"));
            }
            bodies.push(body);
            Ok(())
        })?;
        Ok(Self { stored, bodies, skipped })
    }

    /// Each connection to send, with its id.
    pub fn changes(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.bodies.iter().map(|body| (text(&body["connection_id"]), body))
    }

    pub fn exists(&self, conn_id: &str) -> bool {
        self.stored.contains_key(conn_id)
    }

    pub fn send(&self, api: &Api, body: &Value) -> Result<Value> {
        match text(&body["connection_id"]) {
            conn_id if self.exists(conn_id) => api.patch(&path!("/connections/{}", conn_id), body),
            _ => api.post("/connections", body),
        }
    }
}

pub fn import(api: &Api, file: &EntryFile, overwrite: bool) -> Result<()> {
    let plan = Plan::of(api, file, overwrite)?;
    for (conn_id, body) in plan.changes() {
        plan.send(api, body).with_context(|| format!("the import stopped at `{conn_id}`"))?;
    }
    note(&format!("Imported {}.", counted(plan.bodies.len(), "connection")));
    if !plan.skipped.is_empty() {
        note(&format!("Skipped what exists already: {}. --overwrite replaces it.", named(&plan.skipped)));
    }
    Ok(())
}

fn export(connections: &[Value], file: &EntryFile, spelling: Option<Spelling>) -> Result<()> {
    let is_env = file.format() == FileFormat::Env;
    ensure!(is_env || spelling.is_none(), "--serialization-format is only for .env files");
    let mut entries = Object::new();
    for connection in connections {
        let mut fields = connection.as_object().cloned().unwrap_or_default();
        let conn_id = fields.shift_remove("connection_id").unwrap_or_default();
        let entry = match spelling.unwrap_or(Spelling::Uri) {
            _ if !is_env => fields.into(),
            Spelling::Json => Value::from(fields).to_string().into(),
            Spelling::Uri => serde_json::from_value::<Connection>(fields.into())?.uri().into(),
        };
        entries.insert(text(&conn_id).into(), entry);
    }
    file.write(&entries, "connection")
}

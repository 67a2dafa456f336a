//! The commands that call a server's REST API. They are plain blocking functions, a file per group.

#[macro_use]
mod api;

mod backfill;
mod connections;
mod dags;
mod db;
mod deploy;
mod drawing;
mod files;
mod import;
mod output;
mod pools;
mod progress;
mod roles;
mod runs;
mod tasks;
mod tokens;
mod trial;
mod users;
mod variables;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use chrono_tz::Tz;
use clap::{Args, CommandFactory, Subcommand};
use serde_json::json;

pub use self::output::{ClosedPipe, clean, counted};
use self::{
    api::Api,
    output::{Format, note, print},
};
use super::credentials::Credentials;
use crate::{
    model::time::{isoformat, parse_moment},
    settings::{absolute, default_home},
};

#[derive(Subcommand)]
pub enum Command {
    /// Deploy a document, a Python file or a folder.
    Deploy(Remote<deploy::Deploy>),
    /// List, trigger, pause, draw and backfill DAGs, or try one out.
    Dags(Group<dags::Command>),
    /// List tasks, read their states and logs, and clear them.
    Tasks(Group<tasks::Command>),
    /// Say why the tasks of a DAG's runs wait.
    Why(Remote<runs::Why>),
    /// Manage pools.
    Pools(Group<pools::Command>),
    /// Manage Variables.
    Variables(Group<variables::Command>),
    /// Manage connections.
    Connections(Group<connections::Command>),
    /// Manage users.
    Users(Group<users::Command>),
    /// Manage roles and their rights.
    Roles(Group<roles::Command>),
    /// Manage tokens for pipelines and workers.
    Tokens(Group<tokens::Command>),
    /// See the workers.
    Workers(Group<Workers>),
    /// Look after the database.
    Db(Group<db::Command>),
    /// Move a running Airflow 2 over: its pools, Variables, run history and paused states.
    Import(Remote<import::Import>),
    /// Print this program's version. With `--server`, the server's too.
    Version(Remote<Version>),
    /// Print a script that completes these commands in a shell.
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Group<Member: Subcommand> {
    #[command(subcommand)]
    command: Member,
    #[command(flatten)]
    options: Options,
}

#[derive(Args)]
pub struct Remote<Own: Args> {
    #[command(flatten)]
    command: Own,
    #[command(flatten)]
    options: Options,
}

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub struct Options {
    /// How to print lists and records.
    #[arg(short, long, global = true, default_value = "table")]
    output: Format,
    /// The server.
    #[arg(long, global = true, env = "DAGWIND_URL", default_value = "http://127.0.0.1:8080", hide_env_values = true)]
    url: String,
    /// The time zone of dates that name none.
    #[arg(long, global = true, env = "DAGWIND_TIMEZONE", default_value = "UTC")]
    timezone: Tz,
    /// The home folder of a local server.
    #[arg(long, global = true, env = "DAGWIND_HOME", default_value_os_t = default_home(), value_parser = absolute)]
    home: PathBuf,
    /// Print each request on standard error.
    #[arg(short, long, global = true)]
    verbose: bool,
    #[command(flatten)]
    credentials: Credentials,
}

impl Options {
    fn api(&self) -> Result<Api> {
        let api = self.anonymous_api()?;
        Ok(api.authorized(self.credentials.authorization(&self.home, std::slice::from_ref(&self.url))?))
    }

    fn anonymous_api(&self) -> Result<Api> {
        Api::new(&self.url, "DAGWIND_URL", self.credentials.authority()?.as_deref(), self.verbose)
    }

    /// A date from the command line, as the API takes it.
    fn date(&self, given: &Option<String>) -> Result<Option<String>> {
        let moment = given.as_ref().map(|text| parse_moment(text, self.timezone)).transpose();
        Ok(moment.map_err(anyhow::Error::msg)?.as_ref().map(isoformat))
    }
}

#[derive(Subcommand)]
pub enum Workers {
    /// List the workers, and the queues that they take.
    List,
}

#[derive(Args)]
pub struct Version {
    /// Ask the server for its version too.
    #[arg(long)]
    server: bool,
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Dags(Group { command, options }) => return command.run(&options),
            Self::Deploy(Remote { command, options }) => command.run(&options),
            Self::Tasks(Group { command, options }) => command.run(&options),
            Self::Why(Remote { command, options }) => command.run(&options),
            Self::Pools(Group { command, options }) => command.run(&options),
            Self::Variables(Group { command, options }) => command.run(&options),
            Self::Connections(Group { command, options }) => command.run(&options),
            Self::Users(Group { command, options }) => command.run(&options),
            Self::Roles(Group { command, options }) => command.run(&options),
            Self::Tokens(Group { command, options }) => command.run(&options),
            Self::Workers(Group { command: Workers::List, options }) => list_workers(&options),
            Self::Db(Group { command, options }) => command.run(&options),
            Self::Import(Remote { command, options }) => command.run(&options),
            Self::Version(Remote { command, options }) => command.run(&options),
            Self::Completions { shell } => completions(shell),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

fn list_workers(options: &Options) -> Result<()> {
    const COLUMNS: &[&str] = &["name", "hostname", "queues", "slots", "online", "draining", "last_seen_at"];
    let workers = options.api()?.all("/workers", "workers")?;
    if workers.is_empty() {
        note("No task can run until `dagwind worker` is started, or a server with slots.");
    }
    options.output.list(&workers, COLUMNS)
}

impl Version {
    fn run(self, options: &Options) -> Result<()> {
        let own = env!("CARGO_PKG_VERSION");
        if !self.server {
            return print(own);
        }
        let server = options.anonymous_api()?.get("/version")?;
        options.output.record(&json!({"client": own, "server": server["dagwind_version"], "api": server["version"]}))
    }
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut super::Cli::command(), "dagwind", &mut script);
    output::write(&String::from_utf8(script)?)
}

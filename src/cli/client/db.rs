//! `dagwind db`.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use diesel::PgConnection;

use super::{
    Options,
    output::{Consent, note},
};
use crate::{cli::postgres::Embedded, store};

#[derive(Subcommand)]
pub enum Command {
    /// Bring the schema up to this version's. A server does the same when it starts.
    #[command(aliases = ["init", "upgrade"])]
    Migrate(Database),
    /// Delete old runs, events and versions, through the server. What scheduling may still ask about stays.
    Clean {
        /// What ended before this date goes.
        #[arg(long)]
        clean_before_timestamp: String,
        /// Only count.
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        consent: Consent,
    },
    /// Fail unless the database can be reached.
    Check {
        #[command(flatten)]
        database: Database,
        /// How many more times to try.
        #[arg(long, default_value_t = 0)]
        retry: u32,
        /// The seconds between tries.
        #[arg(long, default_value_t = 1)]
        retry_delay: u64,
    },
}

#[derive(Args)]
pub struct Database {
    /// The Postgres. Without it, the private one in the home folder.
    #[arg(long, env = "DAGWIND_DATABASE_URL", hide_env_values = true)]
    database_url: Option<String>,
}

impl Command {
    pub fn run(self, options: &Options) -> Result<()> {
        match self {
            Self::Migrate(database) => {
                let (mut conn, _embedded) = database.connect(options)?;
                store::migrate(&mut conn).map(|()| note("The schema is up to date."))
            }
            Self::Clean { clean_before_timestamp, dry_run, consent } => {
                let (api, before) = (options.api()?, options.date(&Some(clean_before_timestamp))?.unwrap_or_default());
                if !dry_run {
                    consent.ask(&format!("Delete the history from before {before}?"))?;
                }
                // Not `post`, which would give up on a long clean.
                let request = api.request(reqwest::Method::POST, "/history/clean");
                let cleaned = api.json(request.json(&serde_json::json!({"before": before, "dry_run": dry_run})))?;
                note(if dry_run { "This would be deleted:" } else { "This was deleted:" });
                options.output.record(&cleaned)
            }
            Self::Check { database, retry, retry_delay } => {
                for _ in 0..retry {
                    let Err(error) = database.connect(options) else { break };
                    note(&format!("{error:#}"));
                    std::thread::sleep(Duration::from_secs(retry_delay));
                }
                database.connect(options).map(|_| note("The database answers."))
            }
        }
    }
}

impl Database {
    /// The private Postgres, if that is the one, runs until it is dropped.
    fn connect(&self, options: &Options) -> Result<(PgConnection, Option<Embedded>)> {
        if let Some(url) = self.database_url.as_ref().filter(|url| !url.is_empty()) {
            return Ok((store::connect(url).context("cannot reach the database (DAGWIND_DATABASE_URL)")?, None));
        }
        let home = options.home.display();
        anyhow::ensure!(
            options.home.is_dir(),
            "there is no database: set DAGWIND_DATABASE_URL, or let `dagwind serve` make one in {home}"
        );
        let embedded = Embedded::start(&options.home)?;
        Ok((store::connect(&embedded.url())?, Some(embedded)))
    }
}

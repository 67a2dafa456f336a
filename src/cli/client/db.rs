//! `dagwind db`.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use diesel::PgConnection;

use super::{Options, output::note};
use crate::{cli::postgres::Embedded, store};

#[derive(Subcommand)]
pub enum Command {
    /// Bring the schema up to this version's. A server does the same when it starts.
    #[command(aliases = ["init", "upgrade"])]
    Migrate(Database),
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

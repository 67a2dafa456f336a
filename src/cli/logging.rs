//! The log of a server or worker, on standard error.

use std::io::IsTerminal;

use clap::{Args, ValueEnum};
use tracing_subscriber::EnvFilter;

#[derive(Args)]
#[command(next_help_heading = "Logging")]
pub struct Logging {
    /// What to log: a level, or a filter such as `info,dagwind::scheduler=trace`.
    #[arg(long, env = "DAGWIND_LOG", default_value = "info,actix_server=warn")]
    log: String,
    #[arg(long, env = "DAGWIND_LOG_FORMAT", default_value = "text")]
    log_format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    /// An object a line.
    Json,
}

impl Logging {
    pub fn start(&self) -> anyhow::Result<()> {
        let logger =
            tracing_subscriber::fmt().with_env_filter(EnvFilter::try_new(&self.log)?).with_writer(std::io::stderr);
        match self.log_format {
            Format::Text => logger.with_target(false).with_ansi(std::io::stderr().is_terminal()).init(),
            Format::Json => logger.json().flatten_event(true).with_span_list(false).init(),
        }
        Ok(())
    }
}

//! What `dagwind serve` can be told. Every setting is a flag and an environment variable.

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf};

use chrono_tz::Tz;
use clap::{ArgMatches, Args, Command, FromArgMatches};

use crate::{
    auth::{AuthSettings, TlsSettings},
    model::{ids::Name, limits::InputLimits, time::Span, worker::LeaseTerms},
};

/// What a process keeps and runs on its own machine.
#[derive(Clone, Debug, Args)]
pub struct LocalSettings {
    /// The folder for the embedded database, generated keys and caches.
    #[arg(long, env = "DAGWIND_HOME", default_value_os_t = default_home(), value_parser = absolute)]
    pub home: PathBuf,
    /// The interpreter for DAG code. By default, a managed virtual environment.
    #[arg(long, env = "DAGWIND_PYTHON")]
    pub python: Option<PathBuf>,
    /// The most tasks that this process runs at once. With 0 it runs no user code at all.
    #[arg(long, env = "DAGWIND_SLOTS", default_value_t = 32)]
    pub slots: u32,
    /// The queues that it takes, separated by commas. A worker's default is `default`; a server's is every queue
    /// that no separate worker has registered for.
    #[arg(short, long, env = "DAGWIND_QUEUES", value_delimiter = ',')]
    pub queues: Option<Vec<String>>,
}

impl LocalSettings {
    pub fn queues(&self) -> Option<Vec<Name>> {
        self.queues.as_ref().map(|queues| queues.iter().map(|queue| queue.trim().into()).collect())
    }
}

pub fn default_home() -> PathBuf {
    dirs::data_dir().unwrap_or_default().join("dagwind")
}

/// Tasks run in folders of their own, so a relative path would not reach them.
pub fn absolute(path: &str) -> std::io::Result<PathBuf> {
    std::path::absolute(path)
}

#[derive(Clone, Debug, Args)]
pub struct ServerSettings {
    // First, because reading a field takes its value out of the matches.
    #[command(flatten)]
    pub shown: Shown,
    #[command(flatten)]
    pub local: LocalSettings,
    /// The Postgres that holds everything. Without it, a private one is run in the home folder.
    #[arg(long, env = "DAGWIND_DATABASE_URL", hide_env_values = true)]
    pub database_url: Option<String>,
    /// The most connections that requests share. The scheduler has two more.
    #[arg(long, env = "DAGWIND_DATABASE_CONNECTIONS", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub database_connections: u32,
    /// The address of the REST API.
    #[arg(long, env = "DAGWIND_LISTEN", default_value = "127.0.0.1:8080")]
    pub listen: SocketAddr,
    /// The address of the gRPC API, which workers dial too.
    #[arg(long, env = "DAGWIND_GRPC_LISTEN", default_value = "127.0.0.1:50051")]
    pub grpc_listen: SocketAddr,
    /// A folder of Python files and documents to keep deployed.
    #[arg(long, env = "DAGWIND_DAGS_FOLDER", value_parser = absolute)]
    pub dags_folder: Option<PathBuf>,
    /// How often files that read the clock or the world outside are run again, and the DAGs folder is looked through
    /// for changes that the system did not report.
    #[arg(long, env = "DAGWIND_RESCAN_SECONDS", default_value_t = 30)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=86_400))]
    pub rescan_seconds: u32,
    /// The time zone of dates that name none, in DAGs.
    #[arg(long, env = "DAGWIND_TIMEZONE", default_value = "UTC")]
    pub timezone: Tz,
    /// The most tasks that run at once, on all workers together. No limit by default.
    #[arg(long, env = "DAGWIND_PARALLELISM")]
    pub parallelism: Option<u32>,
    /// The most runs of a DAG at once, unless it says otherwise.
    #[arg(long, env = "DAGWIND_MAX_ACTIVE_RUNS_PER_DAG", default_value_t = 16)]
    pub max_active_runs_per_dag: u32,
    /// The most tasks of a DAG at once, unless it says otherwise.
    #[arg(long, env = "DAGWIND_MAX_ACTIVE_TASKS_PER_DAG", default_value_t = 16)]
    pub max_active_tasks_per_dag: u32,
    /// Make no run that nobody asked for: none by a schedule, and none by datasets.
    #[arg(long, env = "DAGWIND_NO_SCHEDULES")]
    pub no_schedules: bool,
    /// How long a silent worker keeps its tasks.
    #[arg(long, env = "DAGWIND_LEASE_SECONDS", default_value = "120")]
    pub lease_seconds: Span,
    #[command(flatten)]
    pub limits: InputLimits,
    #[command(flatten)]
    pub auth: AuthSettings,
    #[command(flatten)]
    pub tls: TlsSettings,
    #[command(flatten)]
    pub retention: RetentionSettings,
}

#[derive(Clone, Debug, Args)]
#[group(id = "keeping")]
#[command(next_help_heading = "Retention")]
pub struct RetentionSettings {
    /// How long finished runs and events are kept, such as `90d`. For ever, by default.
    #[arg(long, env = "DAGWIND_RETENTION", value_parser = with_unit)]
    pub retention: Option<Span>,
    /// Where the logs of finished runs move to, such as `s3://bucket/logs`. By default they stay in Postgres.
    #[cfg(feature = "aws")]
    #[arg(long, env = "DAGWIND_LOG_ARCHIVE", value_parser = s3_url)]
    pub log_archive: Option<String>,
    /// The connection with which logs are moved and read back.
    #[cfg(feature = "aws")]
    #[arg(long, env = "DAGWIND_LOG_ARCHIVE_CONNECTION", default_value = "aws_default")]
    pub log_archive_connection: String,
    /// How long after its run has ended a log moves.
    #[cfg(feature = "aws")]
    #[arg(long, env = "DAGWIND_LOG_ARCHIVE_AFTER", default_value = "1h")]
    pub log_archive_after: Span,
}

#[cfg(feature = "aws")]
fn s3_url(text: &str) -> Result<String, String> {
    crate::connectors::aws::Location::new(None, text).map(|_| text.to_owned())
}

/// Whoever writes `90` means days, and read as seconds it would delete nearly everything.
fn with_unit(text: &str) -> Result<Span, String> {
    if text.trim().parse::<f64>().is_ok() { Err(format!("give a unit, as in `{text}d`")) } else { text.parse() }
}

impl ServerSettings {
    pub fn rescan_every(&self) -> std::time::Duration {
        std::time::Duration::from_secs(self.rescan_seconds.into())
    }

    pub fn lease_terms(&self) -> LeaseTerms {
        LeaseTerms { lease: self.lease_seconds.max(Span::seconds(1)) }
    }

    /// Our settings under the names that Airflow gives them.
    pub fn airflow_config(&self) -> BTreeMap<String, BTreeMap<String, String>> {
        let timezone = if self.timezone == chrono_tz::UTC { "utc" } else { self.timezone.name() };
        let scheme = if self.tls.tls_cert.is_some() { "https" } else { "http" };
        let options = [
            ("core", "default_timezone", Some(timezone.to_owned())),
            ("core", "dags_folder", self.dags_folder.as_ref().map(|folder| folder.display().to_string())),
            ("core", "parallelism", Some(self.parallelism.unwrap_or(0).to_string())),
            ("core", "max_active_runs_per_dag", Some(self.max_active_runs_per_dag.to_string())),
            ("core", "max_active_tasks_per_dag", Some(self.max_active_tasks_per_dag.to_string())),
            ("core", "max_map_length", Some(self.limits.max_map_length.to_string())),
            ("webserver", "base_url", Some(format!("{scheme}://{}", self.listen))),
        ];
        let mut config: BTreeMap<String, BTreeMap<String, String>> = BTreeMap::new();
        for (section, key, value) in options {
            config.entry(section.into()).or_default().extend(value.map(|value| (key.into(), value)));
        }
        config
    }
}

#[derive(Clone, Debug)]
pub struct Setting {
    /// Its heading in `--help`, in snake case.
    pub section: String,
    pub key: String,
    /// As it was given, and empty when it is not set.
    pub value: String,
}

/// Each of the [`ServerSettings`] whose value `--help` would show too. It adds no arguments of its own.
#[derive(Clone, Debug)]
pub struct Shown(pub Vec<Setting>);

impl FromArgMatches for Shown {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let setting = |argument: &clap::Arg| {
            let values = matches.get_raw(argument.get_id().as_str()).into_iter().flatten();
            Setting {
                section: argument.get_help_heading().unwrap_or("server").to_lowercase().replace(' ', "_"),
                key: argument.get_id().to_string(),
                value: values.map(|value| value.to_string_lossy()).collect::<Vec<_>>().join(","),
            }
        };
        let command = ServerSettings::augment_args(Command::new("serve"));
        Ok(Self(command.get_arguments().filter(|argument| !argument.is_hide_env_values_set()).map(setting).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|shown| *self = shown)
    }
}

impl Args for Shown {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}

//! What `dagwind serve` can be told. Every setting is a flag and an environment variable.

use std::{net::SocketAddr, path::PathBuf};

use chrono_tz::Tz;
use clap::Args;

use crate::model::{ids::Name, limits::InputLimits, time::Span, worker::LeaseTerms};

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
    #[command(flatten)]
    pub local: LocalSettings,
    /// The Postgres that holds everything. Without it, a private one is run in the home folder.
    #[arg(long, env = "DAGWIND_DATABASE_URL", hide_env_values = true)]
    pub database_url: Option<String>,
    /// The most connections that requests share. The scheduler has two more.
    #[arg(long, env = "DAGWIND_DATABASE_CONNECTIONS", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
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
    /// How long a silent worker keeps its tasks.
    #[arg(long, env = "DAGWIND_LEASE_SECONDS", default_value = "120")]
    pub lease_seconds: Span,
    #[command(flatten)]
    pub limits: InputLimits,
}

impl ServerSettings {
    pub fn lease_terms(&self) -> LeaseTerms {
        LeaseTerms { lease: self.lease_seconds.max(Span::seconds(1)) }
    }
}

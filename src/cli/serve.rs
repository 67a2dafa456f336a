//! `dagwind serve`: puts the server together, and takes it apart in order.

use std::{fs::DirBuilder, net::TcpListener, os::unix::fs::DirBuilderExt, sync::Arc};

use anyhow::Context;
use clap::Args;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::{logging::Logging, postgres::Embedded};
use crate::{
    grpc, rest,
    rules::board::Policy,
    scheduler::Scheduler,
    service::Service,
    settings::{LocalSettings, ServerSettings},
    store::{self, Db},
    worker,
};

/// Tasks inherit it, and some programs are slow to start under a much higher one.
const OPEN_FILES: u64 = 65_536;

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    settings: ServerSettings,
    #[command(flatten)]
    logging: Logging,
}

impl Serve {
    pub async fn run(self) -> anyhow::Result<()> {
        self.logging.start()?;
        let (mut settings, draining) = (self.settings, shutdown_signal()?);
        prepare(&settings.local)?;
        let listener = TcpListener::bind(settings.listen)
            .with_context(|| format!("cannot listen on {} (DAGWIND_LISTEN)", settings.listen))?;
        let grpc_listener = tokio::net::TcpListener::bind(settings.grpc_listen)
            .await
            .with_context(|| format!("cannot listen on {} (DAGWIND_GRPC_LISTEN)", settings.grpc_listen))?;
        let (url, _embedded) = database(&settings)?;
        settings.database_url = Some(url.clone());
        store::migrate(&mut store::connect(&url)?)?;

        let db = Db::new(&url, settings.database_connections);
        let scheduler = Scheduler::start(&url, db.clone(), policy(&settings), settings.lease_terms()).await?;
        let service = Service::start(settings, db, scheduler.clone()).await?;
        tracing::info!("serving on {}", listener.local_addr()?);
        // The APIs stay up while tasks drain, since tasks may call them.
        let work = async {
            let _stop_after = service.stopping.clone().drop_guard();
            run_tasks(&service, draining).await
        };
        let result =
            tokio::try_join!(work, rest::serve(service.clone(), listener), grpc::serve(service.clone(), grpc_listener));
        scheduler.stop();
        result.map(drop)
    }
}

/// The private Postgres, if that is the one, runs until it is dropped.
fn database(settings: &ServerSettings) -> anyhow::Result<(String, Option<Embedded>)> {
    match settings.database_url.clone().filter(|url| !url.is_empty()) {
        Some(url) => Ok((url, None)),
        None => Embedded::start(&settings.local.home).map(|embedded| (embedded.url(), Some(embedded))),
    }
}

async fn run_tasks(service: &Service, draining: CancellationToken) -> anyhow::Result<()> {
    let local = &service.settings.local;
    if local.slots == 0 {
        draining.cancelled().await;
        return Ok(());
    }
    tokio::spawn(worker::run(Arc::new(service.clone()), worker_settings(local), draining)).await?
}

pub(super) fn worker_settings(local: &LocalSettings) -> worker::Settings {
    let LocalSettings { home, python, slots, .. } = local.clone();
    worker::Settings { home, python, slots, queues: local.queues(), separate: false }
}

fn policy(settings: &ServerSettings) -> Policy {
    Policy {
        schedules: !settings.no_schedules,
        parallelism: settings.parallelism.filter(|&limit| limit > 0),
        max_active_runs: settings.max_active_runs_per_dag,
        max_active_tasks: settings.max_active_tasks_per_dag,
        limits: settings.limits,
    }
}

pub(super) fn prepare(local: &LocalSettings) -> anyhow::Result<()> {
    // Each open wait, stream and task takes descriptors, and the usual soft limit is only 1,024.
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(OPEN_FILES)), hard)?;
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&local.home);
    made.with_context(|| format!("cannot make the folder {} (DAGWIND_HOME)", local.home.display()))
}

/// Cancelled by the first SIGTERM or SIGINT. A second ends the process at once, and its supervisor then its tasks.
pub(super) fn shutdown_signal() -> anyhow::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let token = CancellationToken::new();
    let cancel = token.clone();
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        tracing::info!("stopping once the running tasks have ended; signal again to stop at once");
        cancel.cancel();
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        std::process::exit(1);
    });
    Ok(token)
}

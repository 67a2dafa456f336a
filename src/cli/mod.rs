//! The commands.

mod check;
mod client;
mod credentials;
mod logging;
mod postgres;
mod serve;
mod worker;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::{Parser, Subcommand};

/// A headless workflow orchestrator that runs Apache Airflow DAG files.
#[derive(Parser)]
#[command(name = "dagwind", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the APIs, schedule DAGs and run their tasks.
    Serve(Box<serve::Serve>),
    /// Run tasks for servers elsewhere.
    Worker(Box<worker::Worker>),
    /// Load DAG files and list their errors and warnings. It needs no server, and fails if there is an error.
    Check(Box<check::Check>),
    #[command(flatten)]
    Client(Box<client::Command>),
    /// Run the one job that a pod was made for.
    #[cfg(feature = "kubernetes")]
    #[command(hide = true)]
    RunJob {
        lease: i64,
        #[command(flatten)]
        worker: Box<worker::Worker>,
    },
    /// End the tasks of the worker that started this process, should it die or freeze.
    #[command(hide = true)]
    Supervise,
}

pub fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(code) => code,
        // As if SIGPIPE had ended it.
        Err(error) if error.is::<client::ClosedPipe>() => ExitCode::from(141),
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {}", client::clean(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    if matches!(command, Command::Supervise) {
        return crate::worker::supervisor::main().map(|()| ExitCode::SUCCESS);
    }
    #[expect(deprecated, reason = "the other provider would add minutes of C to every build")]
    rustls::crypto::ring::default_provider().install_default().expect("nothing has chosen a provider yet");
    if let Command::Client(command) = command {
        return command.run();
    }
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(async {
        match command {
            Command::Serve(serve) => serve.run().await.map(|()| ExitCode::SUCCESS),
            Command::Worker(worker) => worker.run().await.map(|()| ExitCode::SUCCESS),
            Command::Check(check) => check.run().await,
            #[cfg(feature = "kubernetes")]
            Command::RunJob { lease, worker } => worker.run_job(lease).await.map(|()| ExitCode::SUCCESS),
            Command::Client(_) | Command::Supervise => unreachable!("they need no threads"),
        }
    });
    // A blocking call that still waits for the database must not hold the exit up.
    runtime.shutdown_background();
    result
}

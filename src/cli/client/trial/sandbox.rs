//! A server with a private Postgres in a temporary folder, of which nothing stays once it is dropped.

use std::{
    fs::{self, DirBuilder, File},
    net::TcpListener,
    os::unix::{
        fs::{DirBuilderExt, symlink},
        process::CommandExt,
    },
    path::Path,
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, kill, sigaction},
    unistd::Pid,
};
use reqwest::Method;
use tempfile::TempDir;

use crate::{
    auth::random_secret,
    cli::{
        client::{Options, api::Api, runs::path_of},
        credentials::basic,
        postgres::Embedded,
    },
};

const LOG_FILE: &str = "serve.log";

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub struct Sandbox {
    pub api: Api,
    server: Child,
    home: TempDir,
}

impl Sandbox {
    pub fn start(options: &Options, python: Option<&Path>) -> Result<Self> {
        catch_interrupts()?;
        let home = tempfile::Builder::new().prefix("dagwind-").tempdir()?;
        // Making a virtual environment takes longer than most runs, so those of the real home are shared.
        let environments = options.home.join("python");
        if python.is_none() && DirBuilder::new().recursive(true).mode(0o700).create(&environments).is_ok() {
            symlink(environments, home.path().join("python"))?;
        }
        let (address, password) = (TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string(), random_secret());
        let api = Api::new(&format!("http://{address}"), "the test server's address", None, options.verbose)?;
        let mut serve = Command::new(std::env::current_exe()?);
        // None of a real server's settings may reach it, least of all the database.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"DAGWIND_")) {
            serve.env_remove(name);
        }
        serve.args(["serve", "--no-schedules", "--listen", &address, "--grpc-listen", "127.0.0.1:0", "--log", "warn"]);
        serve.args(["--timezone", options.timezone.name(), "--home"]).arg(home.path());
        serve.env("DAGWIND_ADMIN_PASSWORD", &password).envs(python.map(|python| ("DAGWIND_PYTHON", python)));
        let log = File::create(home.path().join(LOG_FILE))?;
        // In a group of its own, so that Ctrl-C reaches only this process, which then stops things in order.
        serve.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).process_group(0);
        // SAFETY: the call is safe between fork and exec.
        unsafe { serve.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?)) };
        let server = serve.spawn().context("the test server cannot be started")?;
        let mut sandbox = Self { api: api.authorized(basic("admin", &password)), server, home };
        while sandbox.api.get("/version").is_err() {
            if sandbox.server.try_wait()?.is_some() {
                bail!(
                    "the test server did not start: {}",
                    fs::read_to_string(sandbox.home.path().join(LOG_FILE))?.trim()
                );
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        sandbox.check().map(|()| sandbox)
    }

    /// Fails once the user has asked to stop.
    pub fn check(&self) -> Result<()> {
        ensure!(!IS_INTERRUPTED.load(Ordering::Relaxed), "interrupted");
        Ok(())
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if matches!(self.server.try_wait(), Ok(None)) {
            // A server that is told to stop lets its tasks finish first.
            for run in self.api.all("/dags/~/dagRuns?state=queued,running", "dag_runs").unwrap_or_default() {
                let _ = self.api.json(self.api.request(Method::POST, &format!("{}/cancel", path_of(&run))));
            }
            let _ = kill(Pid::from_raw(self.server.id().cast_signed()), Signal::SIGTERM);
        }
        if self.server.wait().is_ok_and(|status| status.code().is_none()) {
            // A server that was killed has left its Postgres running, for the next user of it to stop.
            drop(Embedded::start(self.home.path()));
        }
        // Bundles are unpacked read-only.
        make_removable(&self.home.path().join("bundles"));
    }
}

fn make_removable(folder: &Path) {
    let _ = fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .for_each(|entry| make_removable(&entry.path()));
}

/// The first of each signal is noted, and a second has its usual effect.
fn catch_interrupts() -> Result<()> {
    extern "C" fn note(_: libc::c_int) {
        IS_INTERRUPTED.store(true, Ordering::Relaxed);
    }
    let action =
        SigAction::new(SigHandler::Handler(note), SaFlags::SA_RESETHAND | SaFlags::SA_RESTART, SigSet::empty());
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        // SAFETY: the handler only stores to an atomic.
        unsafe { sigaction(signal, &action) }?;
    }
    Ok(())
}

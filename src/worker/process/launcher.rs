//! Starts children, and hands them nothing of the server's.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    io,
    os::{
        fd::{BorrowedFd, FromRawFd, OwnedFd},
        unix::{ffi::OsStrExt, process::ExitStatusExt},
    },
    path::Path,
    process::ExitStatus,
    sync::atomic::{AtomicU32, Ordering},
};

use tokio::io::{Interest, unix::AsyncFd};

use super::{
    spawn::spawn,
    trees::{TAG_VARIABLE, Tree, WorkerTag},
};

pub type Environment = BTreeMap<OsString, OsString>;

/// Settings that are also kept from children when some other variable repeats them, as `DATABASE_URL` often does.
const SECRET_SETTINGS: [&str; 5] =
    ["DAGWIND_DATABASE_URL", "DAGWIND_SECRET_KEY", "DAGWIND_ADMIN_PASSWORD", "DAGWIND_TOKEN", "DAGWIND_PASSWORD"];

/// Shorter secrets are too likely to equal some harmless value.
const SHORTEST_TELLING_SECRET: usize = 12;

/// The variables from which libpq takes the credentials that a URL leaves out.
const POSTGRES_LOGIN: [&str; 7] =
    ["PGPASSWORD", "PGPASSFILE", "PGSERVICE", "PGSERVICEFILE", "PGSSLCERT", "PGSSLKEY", "PGSSLPASSWORD"];

pub struct Launcher {
    tag: WorkerTag,
    environment: Environment,
    trees: AtomicU32,
}

pub struct Program<'a> {
    /// Without a `/`, it is looked for on the worker's `PATH`.
    pub path: &'a OsStr,
    pub arguments: &'a [&'a OsStr],
    pub environment: &'a Environment,
    pub folder: Option<&'a Path>,
    /// They become its descriptors 0, 1, 2 and so on, and it has no others.
    pub descriptors: &'a [BorrowedFd<'a>],
}

impl Launcher {
    /// `in_server` says that this process logs in to the database.
    pub fn new(tag: WorkerTag, in_server: bool) -> Self {
        let secrets: Vec<OsString> = SECRET_SETTINGS.iter().filter_map(std::env::var_os).collect();
        let is_withheld = |(name, value): &(OsString, OsString)| {
            name.as_bytes().starts_with(b"DAGWIND_")
                || (in_server && POSTGRES_LOGIN.iter().any(|login| name == login))
                || (value.len() >= SHORTEST_TELLING_SECRET && secrets.contains(value))
        };
        let mut environment: Environment = std::env::vars_os().filter(|variable| !is_withheld(variable)).collect();
        environment.insert(TAG_VARIABLE.into(), tag.to_string().into());
        if let Some(home) = std::env::home_dir() {
            environment.entry("AIRFLOW_HOME".into()).or_insert(home.join("airflow").into());
        }
        Self { tag, environment, trees: AtomicU32::new(0) }
    }

    pub fn tag(&self) -> WorkerTag {
        self.tag
    }

    /// The worker's variables, less the server's secrets.
    pub fn environment(&self) -> &Environment {
        &self.environment
    }

    /// Makes a process, which has started no other yet, the root of a tree of its own.
    pub fn plant(&self, root: i32) -> Tree {
        Tree::plant(root, self.tag, self.trees.fetch_add(1, Ordering::Relaxed))
    }

    /// Starts a program in a session of its own, where the supervisor will find it. It blocks until the `exec`.
    pub fn spawn(&self, program: Program) -> io::Result<Child> {
        let pid = spawn(&program)?;
        self.plant(pid);
        Ok(Child { pid, state: State::Running(watch_exit(pid)?) })
    }
}

/// A descriptor that becomes readable when a living process exits.
pub fn watch_exit(pid: i32) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the call takes no pointers.
    let opened = unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) };
    let descriptor = i32::try_from(opened).ok().filter(|&fd| fd >= 0).ok_or_else(io::Error::last_os_error)?;
    // SAFETY: the descriptor is new, so the `OwnedFd` is its only owner and keeps it open.
    let exit = unsafe { AsyncFd::register_with_interest(OwnedFd::from_raw_fd(descriptor), Interest::READABLE) }?;
    Ok(exit)
}

/// Dropping it does not end the process; it is reaped whenever it ends.
pub struct Child {
    pid: i32,
    state: State,
}

enum State {
    /// With a descriptor that becomes readable at the exit.
    Running(AsyncFd<OwnedFd>),
    Reaped(ExitStatus),
}

impl Child {
    pub fn pid(&self) -> i32 {
        self.pid
    }

    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        loop {
            match &self.state {
                State::Reaped(status) => return Ok(*status),
                State::Running(exit) => exit.readable().await?.clear_ready(),
            }
            self.has_ended()?;
        }
    }

    pub fn has_ended(&mut self) -> io::Result<bool> {
        if let (State::Running(_), pid) = (&self.state, self.pid)
            && let Some(status) = reap(pid)?
        {
            self.state = State::Reaped(status);
        }
        Ok(matches!(self.state, State::Reaped(_)))
    }
}

fn reap(pid: i32) -> io::Result<Option<ExitStatus>> {
    let mut status = 0;
    // SAFETY: `status` is a valid place for the result.
    match unsafe { libc::waitpid(pid, &raw mut status, libc::WNOHANG) } {
        -1 => Err(io::Error::last_os_error()),
        0 => Ok(None),
        _ => Ok(Some(ExitStatus::from_raw(status))),
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let (pid, state) = (self.pid, std::mem::replace(&mut self.state, State::Reaped(ExitStatus::default())));
        if let (State::Running(exit), Ok(runtime)) = (state, tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move { exit.readable().await.and_then(|_| reap(pid)) });
        }
    }
}

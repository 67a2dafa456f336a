//! Starts children with `posix_spawn`, which does not copy this large process, and hands them nothing of the server's.

use std::{
    collections::BTreeMap,
    ffi::{CString, OsStr, OsString},
    io,
    mem::MaybeUninit,
    os::{
        fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
        unix::{ffi::OsStrExt, process::ExitStatusExt},
    },
    path::Path,
    process::ExitStatus,
    sync::atomic::{AtomicU32, Ordering},
};

use nix::sys::signal::SigSet;
use tokio::io::{Interest, unix::AsyncFd};

use super::trees::{TAG_VARIABLE, Tree, WorkerTag};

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
        let pid = posix_spawn(&program)?;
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

fn posix_spawn(program: &Program) -> io::Result<i32> {
    let text = |text: &OsStr| CString::new(text.as_bytes());
    let pointers = |texts: &[CString]| -> Vec<*mut libc::c_char> {
        texts.iter().map(|text| text.as_ptr().cast_mut()).chain([std::ptr::null_mut()]).collect()
    };
    let variable = |(name, value): (&OsString, &OsString)| {
        CString::from_vec_with_nul([name.as_bytes(), b"=", value.as_bytes(), b"\0"].concat()).map_err(io::Error::other)
    };
    let words: Vec<CString> =
        [&program.path].into_iter().chain(program.arguments).map(|word| text(word)).collect::<Result<_, _>>()?;
    let variables: Vec<CString> = program.environment.iter().map(variable).collect::<Result<_, _>>()?;
    let folder = program.folder.map(|folder| text(folder.as_os_str())).transpose()?;
    let (argv, envp) = (pointers(&words), pointers(&variables));
    let flags = i32::from(libc::POSIX_SPAWN_SETSID) | libc::POSIX_SPAWN_SETSIGDEF | libc::POSIX_SPAWN_SETSIGMASK;
    let check = |status| if status == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(status)) };

    let (mut actions, mut attributes, mut pid) = (MaybeUninit::uninit(), MaybeUninit::uninit(), 0);
    let (actions, attributes) = (actions.as_mut_ptr(), attributes.as_mut_ptr());
    // SAFETY: both structures are initialised before use and destroyed once, and every string, list and descriptor
    // that they point to outlives the call.
    unsafe {
        check(libc::posix_spawnattr_init(attributes))?;
        check(libc::posix_spawn_file_actions_init(actions))?;
        let mut spawn = || {
            check(libc::posix_spawnattr_setflags(attributes, flags.try_into().map_err(io::Error::other)?))?;
            check(libc::posix_spawnattr_setsigdefault(attributes, SigSet::all().as_ref()))?;
            check(libc::posix_spawnattr_setsigmask(attributes, SigSet::empty().as_ref()))?;
            let mut number = 0;
            for descriptor in program.descriptors {
                check(libc::posix_spawn_file_actions_adddup2(actions, descriptor.as_raw_fd(), number))?;
                number += 1;
            }
            check(libc::posix_spawn_file_actions_addclosefrom_np(actions, number))?;
            if let Some(folder) = &folder {
                check(libc::posix_spawn_file_actions_addchdir_np(actions, folder.as_ptr()))?;
            }
            check(libc::posix_spawnp(&raw mut pid, argv[0], actions, attributes, argv.as_ptr(), envp.as_ptr()))
        };
        let spawned = spawn();
        libc::posix_spawn_file_actions_destroy(actions);
        libc::posix_spawnattr_destroy(attributes);
        spawned.map(|()| pid)
    }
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

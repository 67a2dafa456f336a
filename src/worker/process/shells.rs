//! Shells that are started before their command is known, so that a task does not wait for Bash to load.
//!
//! Each is a fresh process in a fresh folder that is blocked reading descriptor 3, and serves exactly one command.

use std::{
    ffi::OsStr,
    fmt::Write,
    fs::{self, File},
    io,
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use tokio::{
    net::unix::pipe,
    runtime::Handle,
    sync::{Mutex, Semaphore, mpsc},
    task::spawn_blocking,
};

use super::{Child, Environment, Launcher, Program, WorkerTag};
use crate::operators::Script;

/// Reads a prelude and evaluates it, which leaves the command in the variable where `bash -c` keeps it. `read -N`
/// reads in blocks where a plain `read` goes byte by byte. It is one line, so that the command's lines count from 1.
const BOOTSTRAP: &str = "TMOUT=0 read -rN 2147483647 -u3 BASH_EXECUTION_STRING; exec 3<&-; \
    eval \"$BASH_EXECUTION_STRING\" || exit; eval \"$BASH_EXECUTION_STRING\"";

/// Threads that start shells. Each holds one spare, and as many again wait in the queue.
const STARTERS: usize = 2;

/// How many commands of sensors, which hold no slot, may run at once.
const POKES_AT_ONCE: usize = 32;

pub struct Shells {
    launcher: Arc<Launcher>,
    /// Filled from the first command on.
    spares: OnceLock<Mutex<mpsc::Receiver<io::Result<Shell>>>>,
    pub pokes: Semaphore,
}

pub struct Shell {
    pub child: Child,
    /// Takes the [`Shell::prelude`]; the command starts when this is closed.
    pub input: pipe::Sender,
    pub output: pipe::Receiver,
    pub scratch: Option<Scratch>,
}

impl Shells {
    pub fn new(launcher: Arc<Launcher>) -> Self {
        Self { launcher, spares: OnceLock::new(), pokes: Semaphore::new(POKES_AT_ONCE) }
    }

    pub async fn take(&self, script: &Script<'_>) -> io::Result<Shell> {
        // Bash acts on some variables as it starts, and the file named by BASH_ENV may want to know the task.
        let is_plain = script.env.is_none() && script.folder.is_none();
        if is_plain
            && !self.launcher.environment().contains_key(OsStr::new("BASH_ENV"))
            && let Some(spare) = self.spare().await
        {
            return Ok(spare);
        }
        let mut environment =
            if script.inherits_env { self.launcher.environment().clone() } else { Environment::new() };
        environment.extend(script.context.iter().map(|(name, value)| (name.into(), value.into())));
        for (name, value) in script.env.into_iter().flatten() {
            if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
                return Err(io::Error::other(format!("`env`: the variable {name:?} cannot be passed to a process")));
            }
            environment.insert(name.into(), value.into());
        }
        let (launcher, folder) = (self.launcher.clone(), script.folder.map(PathBuf::from));
        spawn_blocking(move || Shell::start(&launcher, &environment, folder.as_deref())).await?
    }

    /// A spare may have waited for days, and been killed or lost its folder.
    async fn spare(&self) -> Option<Shell> {
        let spares = self.spares.get_or_init(|| self.keep_spares().into());
        let mut shell = spares.lock().await.recv().await?.ok()?;
        (!shell.child.has_ended().ok()? && shell.scratch.as_ref()?.0.is_dir()).then_some(shell)
    }

    fn keep_spares(&self) -> mpsc::Receiver<io::Result<Shell>> {
        let (sender, spares) = mpsc::channel(STARTERS);
        for _ in 0..STARTERS {
            let (launcher, sender, runtime) = (self.launcher.clone(), sender.clone(), Handle::current());
            std::thread::spawn(move || {
                let _runtime = runtime.enter();
                while sender.blocking_send(Shell::start(&launcher, launcher.environment(), None)).is_ok() {}
            });
        }
        spares
    }
}

impl Shell {
    fn start(launcher: &Launcher, environment: &Environment, folder: Option<&Path>) -> io::Result<Self> {
        let scratch = folder.is_none().then(|| Scratch::new(launcher.tag())).transpose()?;
        let ((its_input, input), (output, its_output)) = (io::pipe()?, io::pipe()?);
        let nothing = File::open("/dev/null")?;
        let child = launcher.spawn(Program {
            path: "bash".as_ref(),
            arguments: &["-c".as_ref(), BOOTSTRAP.as_ref()],
            environment,
            folder: folder.or(scratch.as_ref().map(|scratch| &*scratch.0)),
            descriptors: &[nothing.as_fd(), its_output.as_fd(), its_output.as_fd(), its_input.as_fd()],
        })?;
        let (input, output) =
            (pipe::Sender::from_owned_fd(input.into())?, pipe::Receiver::from_owned_fd(output.into())?);
        Ok(Self { child, input, output, scratch })
    }

    /// It is one braced group, so that none of it runs if the worker dies having written only a part.
    pub fn prelude(script: &Script) -> String {
        let quoted = |text: &str| text.replace('\'', r"'\''");
        let mut prelude = String::from("{ ");
        for (name, value) in &script.context {
            if !script.env.is_some_and(|env| env.contains_key(*name)) {
                write!(prelude, "export {name}='{}'; ", quoted(value)).unwrap_or_default();
            }
        }
        prelude + "SECONDS=0 BASH_EXECUTION_STRING='" + &quoted(script.command) + "'; }"
    }
}

/// A temporary folder that is deleted in the background.
pub struct Scratch(PathBuf);

fn scratch_prefix(tag: WorkerTag) -> String {
    format!("dagwind-task-{tag}-")
}

impl Scratch {
    fn new(tag: WorkerTag) -> io::Result<Self> {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        Ok(Self(tempfile::Builder::new().prefix(&scratch_prefix(tag)).permissions(private).tempdir()?.keep()))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let folder = std::mem::take(&mut self.0);
        if let Ok(runtime) = Handle::try_current() {
            // Nearly all are empty, and not worth a thread.
            runtime.spawn(async move {
                if fs::remove_dir(&folder).is_err() {
                    spawn_blocking(move || fs::remove_dir_all(folder));
                }
            });
        }
    }
}

/// Deletes the temporary folders that a worker has left behind, as far as it can.
pub fn remove_scratch_folders(tag: WorkerTag) {
    let prefix = scratch_prefix(tag);
    for entry in fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()) {
            fs::remove_dir_all(entry.path()).unwrap_or_default();
        }
    }
}

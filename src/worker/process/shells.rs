//! Shells that are started before their command is known, so that a task does not wait for Bash to load.
//!
//! Each is a fresh process in a fresh folder that is blocked reading descriptor 3, and serves exactly one command.

use std::{
    ffi::OsStr,
    fmt::Write,
    fs::File,
    io,
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use tokio::{net::unix::pipe, sync::Semaphore, task::spawn_blocking};

use super::{
    Child, Environment, Launcher, Program,
    scratch::{Scratch, ScratchFolders},
    spares::Spares,
};
use crate::operators::Script;

/// Reads a prelude and evaluates it, which leaves the command in the variable where `bash -c` keeps it. `read -N`
/// reads in blocks where a plain `read` goes byte by byte. It is one line, so that the command's lines count from 1.
const BOOTSTRAP: &str = "TMOUT=0 read -rN 2147483647 -u3 BASH_EXECUTION_STRING; exec 3<&-; \
    eval \"$BASH_EXECUTION_STRING\" || exit; eval \"$BASH_EXECUTION_STRING\"";

/// How many commands of sensors, which hold no slot, may run at once.
const POKES_AT_ONCE: usize = 32;

pub struct Shells {
    starter: Arc<Starter>,
    /// Filled from the first command on.
    spares: OnceLock<Spares<io::Result<Shell>>>,
    pub pokes: Semaphore,
}

struct Starter {
    launcher: Arc<Launcher>,
    bash: PathBuf,
    folders: ScratchFolders,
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
        // Found once, which spares each shell two searches. Airflow too starts it by its full path.
        let path = std::env::var_os("PATH").unwrap_or_default();
        let mut places = std::env::split_paths(&path).map(|folder| folder.join("bash"));
        let bash = places.find(|place| place.is_absolute() && place.is_file()).unwrap_or("bash".into());
        let starter = Arc::new(Starter { folders: ScratchFolders::new(launcher.tag()), launcher, bash });
        Self { starter, spares: OnceLock::new(), pokes: Semaphore::new(POKES_AT_ONCE) }
    }

    pub async fn take(&self, script: &Script<'_>) -> io::Result<Shell> {
        // Bash acts on some variables as it starts, and the file named by BASH_ENV may want to know the task.
        let is_plain = script.env.is_none() && script.folder.is_none();
        let inherited = self.starter.launcher.environment();
        if is_plain
            && !inherited.contains_key(OsStr::new("BASH_ENV"))
            && let Some(spare) = self.spare().await
        {
            return Ok(spare);
        }
        let mut environment = if script.inherits_env { inherited.clone() } else { Environment::new() };
        environment.extend(script.context.iter().map(|(name, value)| (name.into(), value.into())));
        for (name, value) in script.env.into_iter().flatten() {
            if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
                return Err(io::Error::other(format!("`env`: the variable {name:?} cannot be passed to a process")));
            }
            environment.insert(name.into(), value.into());
        }
        let (starter, folder) = (self.starter.clone(), script.folder.map(PathBuf::from));
        spawn_blocking(move || starter.start(&environment, folder.as_deref())).await?
    }

    /// A spare may have waited for days, and been killed or lost its folder.
    async fn spare(&self) -> Option<Shell> {
        let spares = self.spares.get_or_init(|| {
            let starter = self.starter.clone();
            Spares::keep(move || starter.start(starter.launcher.environment(), None))
        });
        let mut shell = spares.take().await?.ok()?;
        (!shell.child.has_ended().ok()? && shell.scratch.as_ref()?.path().is_dir()).then_some(shell)
    }
}

impl Starter {
    fn start(&self, environment: &Environment, folder: Option<&Path>) -> io::Result<Shell> {
        let scratch = folder.is_none().then(|| self.folders.make()).transpose()?;
        let ((its_input, input), (output, its_output)) = (io::pipe()?, io::pipe()?);
        let nothing = File::open("/dev/null")?;
        let child = self.launcher.spawn(Program {
            path: self.bash.as_os_str(),
            arguments: &["-c".as_ref(), BOOTSTRAP.as_ref()],
            environment,
            folder: folder.or(scratch.as_ref().map(Scratch::path)),
            descriptors: &[nothing.as_fd(), its_output.as_fd(), its_output.as_fd(), its_input.as_fd()],
        })?;
        let (input, output) =
            (pipe::Sender::from_owned_fd(input.into())?, pipe::Receiver::from_owned_fd(output.into())?);
        Ok(Shell { child, input, output, scratch })
    }
}

impl Shell {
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

//! The warm interpreters that jobs are forked from. They start when first needed, and end when idle.
//!
//! Each interpreter has a small root. From it come one parent with the usual libraries, for parses and for files that
//! must be run afresh, and one for each other file that has tasks to run, with that file already run.

use std::{
    collections::HashMap,
    ffi::OsStr,
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use super::{
    environments::Runtime,
    fork::{Ends, Fork, Parent, keep_tail},
    parse::time_limit,
    protocol::{DagFile, Message, Request},
    sdk,
};
use crate::{
    model::{dag::Code, job::Failure, worker::Welcome},
    worker::process::{self, Launcher, Program, Target},
};

const MOST_FILES: usize = 16;
const IDLE_LIFE: Duration = Duration::from_secs(120);

/// What nearly every parse needs.
const USUAL_MODULES: &[&str] = &[
    "dagwind_sdk.runtime.chores",
    "dagwind_sdk.runtime.flow",
    "dagwind_sdk.taskflow",
    "dagwind_sdk.variables",
    "urllib.parse",
    "logging",
    "inspect",
    "pendulum",
];

/// Puts the SDK in place of the current folder on the path. Another process compiles it, since compiling scatters
/// objects over many pages, each of which every fork would then copy.
const BOOTSTRAP: &str = "import os, sys
if sys.version_info < (3, 10): sys.exit('dagwind needs Python 3.10 or later, and this is ' + sys.version)
sys.path[:] = [sys.argv.pop()] + [entry for entry in sys.path if entry]
if not os.path.exists(f'{sys.path[0]}/dagwind_sdk/__pycache__/xcom.{sys.implementation.cache_tag}.pyc'):
    os.spawnl(os.P_WAIT, sys.executable, sys.executable, '-ISm', 'compileall', '-qq', sys.path[0])
from dagwind_sdk.runtime.server import main
main()";

/// What a job's process must have come from.
pub struct Origin {
    interpreter: Arc<Path>,
    pub file: Option<DagFile>,
    /// The bundle's digest, if one run of the file can serve all its tasks.
    pub reusable_for: Option<String>,
}

impl Origin {
    pub fn without_file(interpreter: Arc<Path>) -> Self {
        Self { interpreter, file: None, reusable_for: None }
    }

    pub fn of_code(runtime: &Runtime, code: &Code, root: PathBuf) -> Self {
        Self {
            interpreter: runtime.interpreter.clone(),
            file: Some(DagFile { root, path: code.file.clone(), airflow_major: runtime.airflow_major }),
            reusable_for: (!code.volatile).then(|| code.bundle.digest.clone()),
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key(Arc<Path>, Kind);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Kind {
    Root,
    Libraries,
    File(String, DagFile),
}

/// None for a file that cannot be run ahead: it fails, asks the server something, or leaves threads running.
type Started = Result<Option<Arc<Parent>>, Failure>;

struct Entry {
    parent: Shared<BoxFuture<'static, Started>>,
    last_used: Instant,
}

pub struct Parents {
    folder: PathBuf,
    launcher: Arc<Launcher>,
    entries: Mutex<HashMap<Key, Entry>>,
}

impl Parents {
    pub fn new(folder: PathBuf, launcher: Arc<Launcher>) -> Arc<Self> {
        Arc::new(Self { folder, launcher, entries: Mutex::default() })
    }

    pub async fn fork(self: &Arc<Self>, origin: &Origin, welcome: &Welcome) -> Result<Fork, Failure> {
        let key = |kind| Key(origin.interpreter.clone(), kind);
        if let (Some(digest), Some(file)) = (&origin.reusable_for, &origin.file)
            && let Some(fork) = self.fork_of(key(Kind::File(digest.clone(), file.clone())), welcome).await?
        {
            return Ok(fork);
        }
        self.fork_of(key(Kind::Libraries), welcome).await?.ok_or_else(|| Failure::new("Python cannot be started"))
    }

    /// A parent may have been killed since it was last used, so it is started anew once.
    async fn fork_of(self: &Arc<Self>, key: Key, welcome: &Welcome) -> Result<Option<Fork>, Failure> {
        let mut may_restart = true;
        loop {
            let starting = self.entry(&key, welcome);
            let forked = match starting.clone().await {
                Ok(None) => return Ok(None),
                Ok(Some(parent)) => parent.fork().await.map_err(|error| Failure::new(format!("fork: {error}"))),
                Err(failure) => {
                    may_restart = false;
                    Err(failure)
                }
            };
            if forked.is_err() {
                self.entries.lock().retain(|_, entry| !entry.parent.ptr_eq(&starting));
            }
            if forked.is_ok() || !std::mem::take(&mut may_restart) {
                return forked.map(Some);
            }
        }
    }

    fn entry(self: &Arc<Self>, key: &Key, welcome: &Welcome) -> Shared<BoxFuture<'static, Started>> {
        let mut entries = self.entries.lock();
        if let Some(entry) = entries.get_mut(key) {
            entry.last_used = Instant::now();
            return entry.parent.clone();
        }
        let files = || entries.iter().filter(|(key, _)| matches!(key.1, Kind::File(..)));
        if files().count() >= MOST_FILES
            && let Some(oldest) = files().min_by_key(|(_, entry)| entry.last_used).map(|(key, _)| key.clone())
        {
            entries.remove(&oldest);
        }
        // As a task of its own, it goes on if the job that first asked is stopped.
        let starting = tokio::spawn(self.clone().start(key.clone(), welcome.clone()));
        let parent = starting.map(|ended| ended.map_err(|error| Failure::new(error.to_string()))?).boxed().shared();
        entries.insert(key.clone(), Entry { parent: parent.clone(), last_used: Instant::now() });
        tokio::spawn(Self::end_when_idle(Arc::downgrade(self), key.clone()));
        parent
    }

    async fn end_when_idle(parents: Weak<Self>, key: Key) -> Option<()> {
        loop {
            let idle_at = {
                let parents = parents.upgrade()?;
                let mut entries = parents.entries.lock();
                let idle_at = entries.get(&key)?.last_used + IDLE_LIFE;
                if idle_at <= Instant::now() {
                    return entries.remove(&key).map(drop);
                }
                idle_at
            };
            sleep_until(idle_at).await;
        }
    }

    fn start(self: Arc<Self>, Key(interpreter, kind): Key, welcome: Welcome) -> BoxFuture<'static, Started> {
        Box::pin(async move {
            let request = match &kind {
                Kind::Root => return self.start_root(&interpreter, &welcome).await.map(Some),
                Kind::Libraries => Request::Warm { modules: USUAL_MODULES, file: None },
                Kind::File(_, file) => Request::Warm { modules: &[], file: Some(file) },
            };
            let Some(fork) = self.fork_of(Key(interpreter, Kind::Root), &welcome).await? else { return Ok(None) };
            let tree = self.launcher.plant(fork.pid);
            match await_readiness(fork.ends, &request, time_limit(&welcome)).await {
                Ok(parent) => Ok(Some(parent)),
                Err(output) => {
                    process::end(Target::Trees(vec![tree]), Duration::ZERO).await;
                    match kind {
                        Kind::File(..) => Ok(None),
                        _ => Err(Failure::new(format!("Python cannot load its libraries: {output}"))),
                    }
                }
            }
        })
    }

    async fn start_root(&self, interpreter: &Path, welcome: &Welcome) -> Result<Arc<Parent>, Failure> {
        let failure = |cause: String| Failure::new(format!("{} cannot be started: {cause}", interpreter.display()));
        let spawn = || {
            let sdk = sdk::unpack(&self.folder)?;
            let (ends, [socket, output]) = Ends::new()?;
            let mut environment = self.launcher.environment().clone();
            // Unless the operator chose one, the SDK derives it from where each bundle lies.
            if std::env::var_os("AIRFLOW_HOME").is_none() {
                environment.remove(OsStr::new("AIRFLOW_HOME"));
            }
            self.launcher.spawn(Program {
                path: interpreter.as_os_str(),
                arguments: &["-c".as_ref(), BOOTSTRAP.as_ref(), sdk.as_os_str()],
                environment: &environment,
                folder: None,
                descriptors: &[socket.as_fd(), output.as_fd(), output.as_fd()],
            })?;
            std::io::Result::Ok(ends)
        };
        let ends = spawn().map_err(|error| failure(error.to_string()))?;
        await_readiness(ends, &sdk::setup(welcome), time_limit(welcome)).await.map_err(failure)
    }
}

/// Tells a process to become a parent. If it does not, the error is the end of its output.
async fn await_readiness(ends: Ends, request: &impl serde::Serialize, limit: Duration) -> Result<Arc<Parent>, String> {
    let Ends { mut channel, mut output } = ends;
    let mut tail = Vec::new();
    let ready = async move {
        channel.send(request).await.ok()?;
        matches!(channel.receive().await, Ok(Some((_, Message::Ready(true))))).then_some(channel)
    };
    let both = async { tokio::join!(ready, keep_tail(&mut output, &mut tail)).0 };
    let channel = timeout(limit, both).await.ok().flatten();
    channel.map(Parent::new).ok_or_else(|| String::from_utf8_lossy(&tail).trim().into())
}

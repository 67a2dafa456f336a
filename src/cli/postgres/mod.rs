//! The private Postgres that `serve` runs in its home folder when it is given no database.
//!
//! Three file locks, which end with their holders however those end, keep order:
//! - every Postgres process inherits one on its folder, so that is held exactly while the server is alive;
//! - each dagwind that uses the server shares one, and the last to let go stops the server;
//! - starting and stopping take turns through a third.

mod programs;

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::{
        fd::AsRawFd,
        unix::{
            fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, chown, fchown},
            process::CommandExt,
        },
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, Uid, setsid},
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use self::programs::{Account, Programs};
use crate::{auth::home, model::dag::digest, store};

const FOLDER: &str = "postgres";
const PASSWORD_FILE: &str = "postgres-password";
const LOG_FILE: &str = "postgres.log";
const USERS_LOCK: &str = "postgres-users.lock";
const TURN_LOCK: &str = "postgres-turn.lock";

/// It only names the socket: no TCP port is opened.
const PORT: u16 = 5432;
const SOCKET_LOCK: &str = ".s.PGSQL.5432.lock";

/// What is left for a socket's folder of the 103 bytes that every system allows its path.
const LONGEST_SOCKET_FOLDER: usize = 88;

/// Recovery after a crash, and the checkpoint of a shutdown, may take a while.
const PATIENCE: Duration = Duration::from_secs(300);
const PAUSE: Duration = Duration::from_millis(15);

/// A use of the private Postgres. Dropping the last one on this machine stops it.
pub struct Embedded {
    cluster: Arc<Cluster>,
    users: File,
}

struct Cluster {
    home: PathBuf,
    /// Holds `data`, and belongs to the account that runs the server.
    folder: PathBuf,
    sockets: PathBuf,
    password: String,
    account: Account,
    is_released: AtomicBool,
}

impl Embedded {
    /// Joins the server of this home, after creating or starting it if need be.
    pub fn start(home: &Path) -> anyhow::Result<Self> {
        let cluster = Arc::new(Cluster::of(home)?);
        let _turn = cluster.take_turn()?;
        let users = File::create(cluster.home.join(USERS_LOCK))?;
        users.lock_shared()?;
        cluster.bring_up()?;
        let kept = cluster.clone();
        thread::Builder::new().name("postgres".into()).spawn(move || kept.keep_up())?;
        Ok(Self { cluster, users })
    }

    pub fn url(&self) -> String {
        self.cluster.url()
    }

    fn release(&self) -> anyhow::Result<()> {
        let _turn = self.cluster.take_turn()?;
        self.cluster.is_released.store(true, Ordering::Release);
        self.users.unlock()?;
        if self.users.try_lock().is_ok() {
            let stopped = self.cluster.stop();
            self.users.unlock()?;
            stopped?;
        }
        Ok(())
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        if let Err(error) = self.release() {
            tracing::warn!("the private Postgres may still be running: {error:#}");
        }
    }
}

impl Cluster {
    fn of(home: &Path) -> anyhow::Result<Self> {
        let home = home.canonicalize()?;
        let folder = home.join(FOLDER);
        let account = Account::for_folder(&folder)?;
        private_folder(&folder, account)?;
        let password = home::generate(&home, PASSWORD_FILE)?;
        // Postgres and libpq both read the folder's name as a list.
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "/._-".contains(letter);
        let sockets = match folder.to_str() {
            Some(path) if path.len() <= LONGEST_SOCKET_FOLDER && path.chars().all(is_plain) => folder.clone(),
            _ => format!("/tmp/dagwind-{:.24}", digest(format!("{password}{}", folder.display()).as_bytes())).into(),
        };
        Ok(Self { home, folder, sockets, password, account, is_released: false.into() })
    }

    fn url(&self) -> String {
        let encode = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
        let (password, sockets) = (encode(&self.password), encode(&self.sockets.to_string_lossy()));
        format!("postgresql://dagwind:{password}@{sockets}:{PORT}/postgres")
    }

    fn take_turn(&self) -> io::Result<File> {
        let turn = File::create(self.home.join(TURN_LOCK))?;
        turn.lock()?;
        Ok(turn)
    }

    /// The folder, locked, if no Postgres process is alive in it.
    fn vacant(&self) -> io::Result<Option<File>> {
        let folder = File::open(&self.folder)?;
        Ok(folder.try_lock().is_ok().then_some(folder))
    }

    /// A server that a killed dagwind left behind is used as it is.
    fn bring_up(&self) -> anyhow::Result<()> {
        let (began, mut is_launched) = (Instant::now(), false);
        loop {
            let Err(error) = store::connect(&self.url()) else { return Ok(()) };
            if let Some(folder) = self.vacant()? {
                ensure!(!is_launched, "the private Postgres did not start:\n{}", self.last_words());
                self.launch(&folder)?;
                is_launched = true;
            }
            if error.to_string().contains("authentication failed") {
                bail!("the private Postgres does not take the password in {}", self.home.join(PASSWORD_FILE).display());
            }
            ensure!(began.elapsed() < PATIENCE, "the private Postgres does not answer: {error}\n{}", self.last_words());
            thread::sleep(PAUSE);
        }
    }

    /// Starts the server again whenever it dies.
    fn keep_up(&self) {
        let outlive = || -> anyhow::Result<bool> {
            File::open(&self.folder)?.lock()?;
            let _turn = self.take_turn()?;
            if self.is_released.load(Ordering::Acquire) {
                return Ok(false);
            }
            tracing::warn!("the private Postgres has ended, and is started again");
            self.bring_up().map(|()| true)
        };
        while outlive().inspect_err(|error| tracing::error!("{error:#}")).unwrap_or(true) {
            thread::sleep(Duration::from_secs(1));
        }
    }

    fn launch(&self, folder: &File) -> anyhow::Result<()> {
        let data = self.folder.join("data");
        let programs = match fs::read_to_string(data.join("PG_VERSION")) {
            Ok(version) => Programs::for_data(version.trim(), &data, self.account)?,
            Err(_) => self.create(folder)?,
        };
        private_folder(&self.sockets, self.account)?;
        // These name a process that is gone. Postgres would trust them if another had been given its number.
        for stale in [data.join("postmaster.pid"), self.sockets.join(SOCKET_LOCK)] {
            let _ = fs::remove_file(stale);
        }
        let inside = self.seen_by_server(folder);
        let sockets = if self.sockets == self.folder { &inside } else { &self.sockets };
        let mut server = self.command(&programs, "postgres", folder)?;
        server.arg("-D").arg(inside.join("data")).arg("-k").arg(sockets).args(["-p", &PORT.to_string()]);
        for setting in ["listen_addresses=", "unix_socket_permissions=0700", "fsync=on", "synchronous_commit=on"] {
            server.args(["-c", setting]);
        }
        let mut server = server.spawn().context("the private Postgres cannot be started")?;
        thread::Builder::new().name("postgres".into()).spawn(move || server.wait())?;
        Ok(())
    }

    /// The data folder gets its name only once it is whole.
    fn create(&self, folder: &File) -> anyhow::Result<Programs> {
        let programs = Programs::for_new_data(self.account)?;
        let (draft, password) = (self.folder.join("draft"), self.folder.join("draft-password"));
        let _ = (fs::remove_dir_all(&draft), fs::remove_file(&password));
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&password)?;
        fchown(&file, Some(self.account.uid), None)?;
        writeln!(file, "{}", self.password)?;
        let inside = self.seen_by_server(folder);
        let mut initdb = self.command(&programs, "initdb", folder)?;
        initdb.args(["-U", "dagwind", "-A", "scram-sha-256", "-E", "UTF8", "--locale=C", "--lc-ctype=C.UTF-8"]);
        initdb.arg("--pwfile").arg(inside.join("draft-password")).arg("-D").arg(inside.join("draft"));
        tracing::info!("creating a private Postgres in {}", self.folder.display());
        let status = initdb.status().context("initdb cannot be started")?;
        fs::remove_file(&password)?;
        ensure!(status.success(), "the private Postgres could not be created:\n{}", self.last_words());
        fs::rename(&draft, self.folder.join("data"))?;
        folder.sync_all()?;
        Ok(programs)
    }

    /// Root's home is closed to the account that runs the server, which gets in through the open folder instead.
    fn seen_by_server(&self, folder: &File) -> PathBuf {
        if cfg!(target_os = "linux") && Uid::effective().is_root() {
            return format!("/proc/self/fd/{}", folder.as_raw_fd()).into();
        }
        self.folder.clone()
    }

    /// In a session of its own, so that Ctrl-C leaves the database up while tasks drain.
    fn command(&self, programs: &Programs, name: &str, folder: &File) -> io::Result<Command> {
        let path = self.home.join(LOG_FILE);
        let _ = fs::rename(&path, path.with_extension("log.1"));
        let log = File::options().create(true).append(true).mode(0o600).open(path)?;
        let mut command = programs.command(name, self.account);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let descriptor = folder.as_raw_fd();
        let inherit = move || {
            // SAFETY: the descriptor is open until the command has been spawned.
            nix::errno::Errno::result(unsafe { libc::fcntl(descriptor, libc::F_SETFD, 0) })?;
            Ok(setsid().map(drop)?)
        };
        // SAFETY: both calls are safe between fork and exec.
        unsafe { command.pre_exec(inherit) };
        Ok(command)
    }

    fn stop(&self) -> anyhow::Result<()> {
        if self.vacant()?.is_none() {
            let record = fs::read_to_string(self.folder.join("data/postmaster.pid"))?;
            let pid = record.lines().next().unwrap_or_default().parse().ok().filter(|&pid| pid > 1);
            // A fast shutdown: sessions are ended, and a checkpoint is written.
            kill(Pid::from_raw(pid.context("postmaster.pid names no process")?), Signal::SIGINT)?;
        }
        let began = Instant::now();
        while self.vacant()?.is_none() {
            ensure!(began.elapsed() < PATIENCE, "it has not stopped");
            thread::sleep(PAUSE);
        }
        if self.sockets != self.folder {
            fs::remove_dir(&self.sockets)?;
        }
        Ok(())
    }

    fn last_words(&self) -> String {
        let log = fs::read(self.home.join(LOG_FILE)).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<&str> = log.lines().collect();
        lines[lines.len().saturating_sub(10)..].join("\n")
    }
}

/// Makes a folder that only `account` can enter, or checks that it is one.
fn private_folder(path: &Path, account: Account) -> anyhow::Result<()> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        made => made.with_context(|| format!("cannot make the folder {}", path.display()))?,
    }
    let facts = path.symlink_metadata()?;
    let is_ours = facts.is_dir() && [account.uid, Uid::effective().as_raw()].contains(&facts.uid());
    ensure!(is_ours, "{} belongs to another user; run dagwind as that user, or set DAGWIND_HOME", path.display());
    if facts.uid() != account.uid {
        chown(path, Some(account.uid), Some(account.gid))?;
    }
    Ok(fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o700))?)
}

//! A throwaway Postgres, as durable as a real one.

use std::{
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
};

use diesel::{Connection, PgConnection, connection::SimpleConnection};
use nix::unistd::{Uid, User};

use super::free_port;

pub struct Postgres {
    folder: PathBuf,
    port: u16,
    /// Stops the server and removes its folder when its input closes, however the tests end.
    keeper: Child,
}

impl Postgres {
    /// A server of one's own, for a test that stops it.
    pub fn start() -> Self {
        let folder = tempfile::Builder::new().prefix("dagwind-test-pg-").tempdir().unwrap().keep();
        std::os::unix::fs::chown(&folder, owner().map(|user| user.uid.as_raw()), None).unwrap();
        run(program("initdb")
            .args(["-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync", "-D"])
            .arg(folder.join("data")));
        let clean_up = r#"cat >/dev/null; "$0" -D "$1/data" -m immediate stop >/dev/null 2>&1; rm -rf "$1""#;
        let mut keeper = as_owner(Command::new("sh"));
        keeper.args(["-c", clean_up]).arg(programs().join("pg_ctl")).arg(&folder);
        let keeper = keeper.stdin(Stdio::piped()).process_group(0).spawn().unwrap();
        let postgres = Self { folder, port: free_port(), keeper };
        postgres.resume();
        postgres
    }

    /// The URL of an empty database on the server that tests share.
    pub fn fresh_database() -> String {
        static SHARED: LazyLock<Postgres> = LazyLock::new(Postgres::start);
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test_{}", COUNT.fetch_add(1, Ordering::Relaxed));
        PgConnection::establish(&SHARED.url()).unwrap().batch_execute(&format!("CREATE DATABASE {name}")).unwrap();
        SHARED.url_of(&name)
    }

    pub fn url(&self) -> String {
        self.url_of("postgres")
    }

    fn url_of(&self, database: &str) -> String {
        format!("postgresql://postgres@127.0.0.1:{}/{database}", self.port)
    }

    /// Stops it without a checkpoint, so that it recovers from its log when it is resumed.
    pub fn crash(&self) {
        run(self.control().args(["-m", "immediate", "stop"]));
    }

    pub fn resume(&self) {
        let options = format!(
            "-p {} -k {} -c listen_addresses=127.0.0.1 -c max_connections=300",
            self.port,
            self.folder.display()
        );
        run(self.control().args(["-o", &options, "start"]));
    }

    fn control(&self) -> Command {
        let mut command = program("pg_ctl");
        command.arg("-w").arg("-D").arg(self.folder.join("data")).arg("-l").arg(self.folder.join("log"));
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.keeper.wait().unwrap();
    }
}

fn programs() -> PathBuf {
    let found = Command::new("pg_config").arg("--bindir").output().unwrap();
    String::from_utf8(found.stdout).unwrap().trim().into()
}

fn program(name: &str) -> Command {
    as_owner(Command::new(programs().join(name)))
}

/// Postgres refuses to run as root.
fn owner() -> Option<User> {
    Uid::effective().is_root().then(|| User::from_name("nobody").unwrap().unwrap())
}

fn as_owner(mut command: Command) -> Command {
    if let Some(user) = owner() {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw()).current_dir("/");
    }
    command
}

fn run(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

//! The Postgres that `serve` runs when it is given none.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::{document, result};
use crate::support::{Server, dagwind, eventually, free_port, is_alive};

/// Stops whatever server a failing test leaves behind.
struct Home {
    path: PathBuf,
    _around: tempfile::TempDir,
}

impl Home {
    /// Inside a folder that is closed to other users, as root's is.
    fn new(name: &str) -> Self {
        let around = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o700)).tempdir().unwrap();
        Self { path: around.path().join(name), _around: around }
    }

    async fn serve(&self) -> Server {
        Server::with(&[("DAGWIND_DATABASE_URL", ""), ("DAGWIND_HOME", self.path.to_str().unwrap())]).await
    }

    fn record(&self) -> Vec<String> {
        let record = fs::read_to_string(self.path.join("postgres/data/postmaster.pid")).unwrap_or_default();
        record.lines().map(str::to_owned).collect()
    }

    fn postmaster(&self) -> Option<i32> {
        self.record().first()?.parse().ok()
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        if let Some(pid) = self.postmaster() {
            let _ = kill(Pid::from_raw(pid), Signal::SIGQUIT);
        }
    }
}

async fn stop(server: &mut Server) {
    server.process.signal(Signal::SIGTERM);
    assert!(server.process.exited().await.success());
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[tokio::test]
async fn it_is_private_outlives_kills_and_stops_with_its_last_server() {
    let home = Home::new("home");
    let mut first = home.serve().await;
    first.deploy("a", &document("a", "echo kept")).await;
    let original = home.postmaster().unwrap();
    assert_eq!(mode(&home.path.join("postgres")), 0o700);
    assert_eq!(home.record()[5], "", "it listens on no TCP address");
    let without_password = format!("host={} user=dagwind dbname=postgres", home.path.join("postgres").display());
    assert!(dagwind::store::connect(&without_password).err().unwrap().to_string().contains("password"));

    first.restart().await;
    assert_eq!(home.postmaster(), Some(original), "it is taken over");
    let mut second = first.replica(&[]).await;
    stop(&mut first).await;
    assert_eq!((result(&second, "a").await, home.postmaster()), ("kept".into(), Some(original)));

    kill(Pid::from_raw(original), Signal::SIGKILL).unwrap();
    let restarted = eventually("a new postmaster", async || home.postmaster().filter(|&pid| pid != original)).await;
    eventually("an answer", async || (second.get("/dags/a").await.status == 200).then_some(())).await;
    stop(&mut second).await;
    assert!(!is_alive(restarted));
}

#[tokio::test]
async fn it_works_in_a_long_odd_path_and_refuses_data_of_another_version() {
    let home = Home::new(&format!("Application Support, {}", "집".repeat(40)));
    let mut server = home.serve().await;
    server.deploy("a", &document("a", "echo kept")).await;
    let sockets = PathBuf::from(&home.record()[4]);
    assert_eq!(mode(&sockets), 0o700);
    stop(&mut server).await;
    assert!(!sockets.exists());
    server.restart().await;
    assert_eq!(result(&server, "a").await, "kept");
    stop(&mut server).await;

    fs::write(home.path.join("postgres/data/PG_VERSION"), "3\n").unwrap();
    let mut command = dagwind();
    command.arg("serve").envs(&server.settings).env("DAGWIND_LISTEN", format!("127.0.0.1:{}", free_port()));
    let refusal = String::from_utf8(command.output().unwrap().stderr).unwrap();
    assert!(refusal.contains("needs Postgres 3") && refusal.contains("pg_upgrade"), "{refusal}");
}

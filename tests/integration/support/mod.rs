//! Real parts for the tests: Postgres, `dagwind` processes, and a client.

mod client;
pub mod outside;
mod postgres;
mod server;

use std::{
    net::TcpListener,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
    time::{Duration, Instant},
};

pub use client::{Client, Reply};
pub use postgres::Postgres;
pub use server::{PASSWORD, Process, Server, dagwind};

/// Generous, because it only decides how long a failing test takes.
const PATIENCE: Duration = Duration::from_secs(90);

/// Asks until there is an answer, and fails the test if none comes.
pub async fn eventually<T>(what: &str, mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(answer) = ask().await {
            return answer;
        }
        assert!(began.elapsed() < PATIENCE, "waited in vain for {what}");
        tokio::time::sleep((began.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(250))).await;
    }
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Fails when a generated file of the repository is not `current`. With `UPDATE_SNAPSHOTS=1`, rewrites it instead.
#[track_caller]
pub fn assert_snapshot(file: &str, current: &str) {
    let path = repository().join(file);
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some_and(|value| value == "1") {
        std::fs::write(&path, current).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == current,
        "{file} is stale; run this test with UPDATE_SNAPSHOTS=1"
    );
}

/// The `bin` folder of a cached virtual environment that holds `packages`.
pub fn virtualenv(name: &str, packages: &[&str]) -> PathBuf {
    let make = Command::new("python3")
        .args(["-B", "-c", "import servers, sys; print(servers.virtualenv(sys.argv[1], sys.argv[2:]))", name])
        .args(packages)
        .current_dir(repository().join("tests/conformance/harness"))
        .output()
        .unwrap();
    assert!(make.status.success(), "{}", String::from_utf8_lossy(&make.stderr));
    String::from_utf8(make.stdout).unwrap().trim().into()
}

/// An interpreter with only what the SDK depends on.
pub fn python() -> &'static Path {
    static PYTHON: LazyLock<PathBuf> =
        LazyLock::new(|| virtualenv("tasks", &["pendulum", "jinja2", "python-dateutil"]).join("python"));
    &PYTHON
}

/// Whether a process exists and is not just waiting to be reaped.
pub fn is_alive(pid: i32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

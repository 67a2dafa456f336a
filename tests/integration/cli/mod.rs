//! The client commands, as processes against real servers.

mod access;
mod files;
mod import;
mod runs;
mod trial;

use std::{
    io::Write,
    process::{Command, Output, Stdio},
};

use serde_json::Value;

use crate::support::{PASSWORD, Server, dagwind, free_port};

#[derive(Debug)]
struct Ran {
    code: i32,
    out: String,
    err: String,
}

impl Ran {
    fn of(command: &mut Command, input: &str) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // A command that fails early reads nothing.
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        child.wait_with_output().unwrap().into()
    }

    #[track_caller]
    fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:#?}");
        self.out
    }

    #[track_caller]
    fn json(self) -> Value {
        self.ok().parse().unwrap()
    }

    #[track_caller]
    fn fails(self, code: i32, words: &[&str]) -> Self {
        assert_eq!(self.code, code, "{self:#?}");
        assert!(words.iter().all(|word| self.err.contains(word)), "{words:?} in {self:#?}");
        self
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let (out, err) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
        Self { code: output.status.code().unwrap(), out, err }
    }
}

/// `words` are split at spaces. It runs as the administrator, in the server's scratch folder.
fn command(server: &Server, words: &str) -> Command {
    let mut command = dagwind();
    command.env("DAGWIND_URL", &server.url).env("DAGWIND_PASSWORD", PASSWORD).env_remove("CLICOLOR_FORCE");
    command.current_dir(server.scratch()).args(words.split(' '));
    command
}

fn cli(server: &Server, words: &str) -> Ran {
    Ran::of(&mut command(server, words), "")
}

fn save(server: &Server, name: &str, content: impl AsRef<[u8]>) {
    let path = server.scratch().join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}

#[test]
fn some_commands_need_no_server() {
    assert_eq!(Ran::of(dagwind().arg("version"), "").ok().trim(), env!("CARGO_PKG_VERSION"));
    // In a debug build this also has clap check every command's definition.
    for shell in ["bash", "zsh", "fish"] {
        assert!(Ran::of(dagwind().args(["completions", shell]), "").ok().contains("states-for-dag-run"));
    }
}

#[tokio::test]
async fn errors_say_what_to_do() {
    let server = Server::start().await;
    let with = |name, value: &str| Ran::of(command(&server, "pools list").env(name, value), "");
    with("DAGWIND_URL", &format!("http://127.0.0.1:{}", free_port())).fails(1, &["cannot reach", "DAGWIND_URL"]);
    with("DAGWIND_URL", "localhost:8080").fails(1, &["not an address"]);
    with("DAGWIND_PASSWORD", "wrong").fails(1, &["refused the credentials", "DAGWIND_TOKEN"]);
    assert!(with("DAGWIND_URL", &format!("{}/api/v1/", server.url)).ok().contains("default_pool"));
    cli(&server, "dags trigger any -c [1]").fails(1, &["--conf must be a JSON object"]);
    cli(&server, "dags trigger any -e 01/02/2027").fails(1, &["not clearly"]);
    cli(&server, "dags list-runs -d absent").fails(1, &["no DAG `absent`"]);
}

#[tokio::test]
async fn a_closed_pipe_ends_a_command_quietly() {
    let server = Server::start().await;
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let ran = Ran::from(command(&server, "pools list").stdout(writer).output().unwrap());
    assert_eq!((ran.code, &*ran.err), (141, ""));
}

#[tokio::test]
async fn text_from_the_server_cannot_steer_the_terminal() {
    let (server, text) = (Server::start().await, "a\u{1b}]0;title\u{7}\u{9b}2J\r\u{7f}b");
    server.post("/pools", serde_json::json!({"name": "odd", "slots": 1, "description": text})).await.ok();
    for format in ["table", "plain", "json", "yaml"] {
        let out = cli(&server, &format!("pools get odd -o {format}")).ok();
        assert!(out.contains("title") && !out.contains(|it: char| it.is_control() && !"\n\t".contains(it)), "{out:?}");
    }
    assert_eq!(cli(&server, "pools get odd -o json").json()[0]["description"], text);
    let yaml: Value = serde_saphyr::from_str(&cli(&server, "pools get odd -o yaml").ok()).unwrap();
    assert_eq!(yaml[0]["description"], text);
}

#[tokio::test]
async fn the_database_is_checked_and_migrated() {
    let url = crate::support::Postgres::fresh_database();
    let db = |words: &[&str], url: &str| Ran::of(dagwind().arg("db").args(words).env("DAGWIND_DATABASE_URL", url), "");
    db(&["check"], &url).ok();
    db(&["migrate"], &url).ok();
    let pools = diesel::sql_query("SELECT FROM pools");
    assert_eq!(diesel::RunQueryDsl::execute(pools, &mut dagwind::store::connect(&url).unwrap()), Ok(1));
    let nowhere = format!("postgresql://127.0.0.1:{}/x", free_port());
    let ran = db(&["check", "--retry", "2", "--retry-delay", "0"], &nowhere).fails(1, &[]);
    assert_eq!(ran.err.matches("cannot reach the database").count(), 3);
}

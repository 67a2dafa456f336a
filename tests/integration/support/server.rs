//! `dagwind` processes.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    ops::Deref,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Arc,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::TempDir;

use super::{Client, Postgres, eventually, free_port, python};

pub const PASSWORD: &str = "test-password";

/// The binary, with none of the settings of whoever runs the tests.
pub fn dagwind() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dagwind"));
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("DAGWIND_")) {
        command.env_remove(name);
    }
    command
}

/// A process that is killed when this is dropped, and whose output is shown if the test fails.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: PathBuf) -> Self {
        let output = File::options().create(true).append(true).open(&log).unwrap();
        let child = command.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap();
        Self { child, log }
    }

    pub fn pid(&self) -> i32 {
        self.child.id().cast_signed()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid()), signal).unwrap();
    }

    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub async fn exited(&mut self) -> ExitStatus {
        eventually("the process to exit", async || self.status()).await
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("---- {}\n{}", self.log.display(), self.output());
        }
    }
}

/// `dagwind serve` on a database and folders of its own. It derefs to a client that is the administrator.
pub struct Server {
    pub process: Process,
    /// Its environment. Edit it before [`Server::restart`].
    pub settings: BTreeMap<String, String>,
    client: Client,
    folder: Arc<TempDir>,
}

impl Server {
    pub async fn start() -> Self {
        Self::with(&[]).await
    }

    /// `settings` are environment variables.
    pub async fn with(settings: &[(&str, &str)]) -> Self {
        let folder = Arc::new(tempfile::Builder::new().prefix("dagwind-test-").tempdir().unwrap());
        let text = |path: &Path| path.display().to_string();
        ["dags", "scratch"].iter().for_each(|name| fs::create_dir(folder.path().join(name)).unwrap());
        let mut all = BTreeMap::from([
            ("DAGWIND_HOME".into(), text(&folder.path().join("home"))),
            ("DAGWIND_DAGS_FOLDER".into(), text(&folder.path().join("dags"))),
            ("DAGWIND_PYTHON".into(), text(python())),
            ("DAGWIND_ADMIN_PASSWORD".into(), PASSWORD.into()),
        ]);
        all.extend(settings.iter().map(|&(name, value)| (name.into(), value.into())));
        all.entry("DAGWIND_DATABASE_URL".into()).or_insert_with(Postgres::fresh_database);
        Self::launch(folder, all).await
    }

    /// Another server with the same database and folders.
    pub async fn replica(&self, settings: &[(&str, &str)]) -> Self {
        let mut all = self.settings.clone();
        all.retain(|name, _| !name.ends_with("_LISTEN"));
        all.extend(settings.iter().map(|&(name, value)| (name.into(), value.into())));
        Self::launch(self.folder.clone(), all).await
    }

    async fn launch(folder: Arc<TempDir>, mut settings: BTreeMap<String, String>) -> Self {
        for name in ["DAGWIND_LISTEN", "DAGWIND_GRPC_LISTEN"] {
            settings.entry(name.into()).or_insert_with(|| format!("127.0.0.1:{}", free_port()));
        }
        let address = &settings["DAGWIND_LISTEN"];
        let client = Client::new(&format!("http://{address}")).as_user("admin", PASSWORD);
        let mut process =
            Process::spawn(dagwind().arg("serve").envs(&settings), folder.path().join(format!("{address}.log")));
        let is_up = async || {
            assert_eq!(process.status(), None, "the server has ended");
            client.try_send(client.request("GET", "/version")).await.ok()
        };
        eventually("the server to answer", is_up).await;
        Self { process, settings, client, folder }
    }

    /// Kills it, if it still runs, and starts it again on the same addresses.
    pub async fn restart(&mut self) {
        self.process.kill();
        *self = Self::launch(self.folder.clone(), self.settings.clone()).await;
    }

    pub async fn worker_token(&self) -> String {
        let token = self.post("/tokens", serde_json::json!({"name": "workers", "scopes": ["worker"]})).await.ok();
        token["token"].as_str().unwrap().into()
    }

    /// Starts `dagwind worker` for this server. Workers of one `name` share a home, and so an identity.
    pub fn worker(&self, name: &str, settings: &[(&str, &str)]) -> Process {
        let mut command = dagwind();
        command.arg("worker").env("DAGWIND_HOME", self.folder.path().join(name)).env("DAGWIND_PYTHON", python());
        command.env("DAGWIND_GRPC_URL", format!("http://{}", self.settings["DAGWIND_GRPC_LISTEN"]));
        Process::spawn(command.envs(settings.iter().copied()), self.folder.path().join(format!("{name}.log")))
    }

    pub fn database_url(&self) -> &str {
        &self.settings["DAGWIND_DATABASE_URL"]
    }

    pub fn dags_folder(&self) -> PathBuf {
        self.folder.path().join("dags")
    }

    /// An empty folder for tasks to write to.
    pub fn scratch(&self) -> PathBuf {
        self.folder.path().join("scratch")
    }

    /// Puts a file in the watched folder, whole. `$SCRATCH` in it stands for [`Server::scratch`].
    pub fn write(&self, name: &str, text: &str) {
        let (draft, path) = (self.folder.path().join("draft"), self.dags_folder().join(name));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, self.fill(text)).unwrap();
        fs::rename(draft, path).unwrap();
    }

    /// Deploys a YAML document. `$SCRATCH` in it stands for [`Server::scratch`].
    pub async fn deploy(&self, dag_id: &str, document: &str) -> serde_json::Value {
        let request = self.request("PUT", &format!("/dags/{dag_id}")).header("Content-Type", "application/yaml");
        self.send(request.body(self.fill(document))).await.ok()
    }

    /// Deploys a Python file that defines `dag_id`, and unpauses that.
    pub async fn deploy_python(&self, dag_id: &str, source: &str) {
        self.write(&format!("{dag_id}.py"), source);
        let is_loaded = async || {
            let errors = self.get("/importErrors").await.ok();
            assert_eq!(errors["total_entries"], 0, "{errors:#}");
            (self.get(&format!("/dags/{dag_id}")).await.status == 200).then_some(())
        };
        eventually("the DAG to load", is_loaded).await;
        self.patch(&format!("/dags/{dag_id}"), serde_json::json!({"is_paused": false})).await.ok();
    }

    fn fill(&self, text: &str) -> String {
        text.replace("$SCRATCH", &self.scratch().display().to_string())
    }
}

impl Deref for Server {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

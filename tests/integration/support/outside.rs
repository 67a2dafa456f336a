//! The servers of other projects, as `scripts/test-servers` installs them.

use std::{
    net::TcpStream,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use super::{Process, eventually};

/// A file of an installed server. A test whose server is missing fails here, and names it.
pub fn installed(server: &str, file: &str) -> PathBuf {
    let cache = std::env::var_os("DAGWIND_TEST_SERVERS").map(PathBuf::from).unwrap_or_else(|| {
        let caches = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
        caches.unwrap_or_else(|| dirs::home_dir().unwrap().join(".cache")).join("dagwind-test-servers")
    });
    let path = cache.join(server).join(file);
    assert!(path.exists(), "the test server `{server}` is missing; run `scripts/test-servers {server}`");
    path
}

/// A server in a folder of its own, until this is dropped.
pub struct Outside {
    _process: Process,
    pub folder: TempDir,
}

impl Outside {
    /// `command` is given the folder. Returns once `port` is open.
    pub async fn start(port: u16, command: impl FnOnce(&Path) -> Command) -> Self {
        let folder = tempfile::Builder::new().prefix("dagwind-test-").tempdir().unwrap();
        let mut command = command(folder.path());
        command.current_dir(&folder).env("HOME", folder.path()).env("AWS_EC2_METADATA_DISABLED", "true");
        let mut process = Process::spawn(&mut command, folder.path().join("log"));
        let is_open = async || {
            assert_eq!(process.status(), None, "{command:?} has ended");
            TcpStream::connect(("127.0.0.1", port)).ok()
        };
        eventually("the server to listen", is_open).await;
        Self { _process: process, folder }
    }
}

/// The interpreter that has moto, boto3, aiosmtpd and hmsclient, set to run `source`.
pub fn python_tool(source: &str, arguments: &[impl ToString]) -> Command {
    let mut command = Command::new(installed("python", "bin/python"));
    command.args(["-B", "-c", source]).args(arguments.iter().map(ToString::to_string));
    command.env("AWS_EC2_METADATA_DISABLED", "true").env("NO_PROXY", "*");
    command
}

/// What a command prints. It must succeed.
pub async fn output_of(command: Command) -> String {
    let output = tokio::process::Command::from(command).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// Makes a certificate for 127.0.0.1 that signs itself, and gives its path and its key's.
pub async fn certificate(folder: &Path, name: &str) -> [String; 2] {
    let [cert, key] = ["crt", "key"].map(|kind| folder.join(format!("{name}.{kind}")).display().to_string());
    let mut openssl = Command::new("openssl");
    openssl.args("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test".split(' '));
    openssl.args(["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=critical,CA:FALSE"]);
    openssl.args(["-out", &cert, "-keyout", &key]);
    output_of(openssl).await;
    [cert, key]
}

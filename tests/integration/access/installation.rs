//! First start, the secret key, TLS and the probes.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use dagwind::auth::home;
use serde_json::json;
use tempfile::tempdir;

use super::{assert_refused, set_variable, with_jwt, with_new_token};
use crate::support::{Client, PASSWORD, Postgres, Process, Server, dagwind, eventually, free_port};

const OLD_KEY: &str = "the old key, which is long enough";
const NEW_KEY: &str = "the new key, which is long enough";

/// A server with nothing but a database and a home folder, and its address.
fn bare(database: &str, home: &Path, settings: &[(&str, &str)]) -> (Process, String) {
    let address = format!("127.0.0.1:{}", free_port());
    let mut command = dagwind();
    command.args(["serve", "--slots", "0", "--grpc-listen", "127.0.0.1:0", "--listen", &address]);
    command.env("DAGWIND_DATABASE_URL", database).env("DAGWIND_HOME", home).envs(settings.iter().copied());
    (Process::spawn(&mut command, home.join(format!("{address}.log"))), address)
}

async fn once_up(address: &str) -> Client {
    let client = Client::new(&format!("http://{address}"));
    eventually("the server to answer", async || client.try_send(client.request("GET", "/version")).await.ok()).await;
    client
}

#[tokio::test]
async fn replicas_that_start_at_once_agree_on_a_generated_key_and_password() {
    let (database, folder) = (Postgres::fresh_database(), tempdir().unwrap());
    let replicas = [(); 2].map(|()| bare(&database, folder.path(), &[]));
    let (first, second) = tokio::join!(once_up(&replicas[0].1), once_up(&replicas[1].1));
    let password = home::admin_password(folder.path()).unwrap().unwrap();
    let mut bearer = with_jwt(&first, "admin", &password).await;
    bearer.url = second.url;
    assert_eq!(bearer.get("/users").await.ok()["total_entries"], 1);
    for file in [home::ADMIN_PASSWORD_FILE, home::SECRET_KEY_FILE] {
        assert_eq!(fs::metadata(folder.path().join(file)).unwrap().permissions().mode() & 0o777, 0o600);
    }
    assert!(replicas.iter().all(|(process, _)| !process.output().contains(&password)));
}

#[tokio::test]
async fn a_server_without_the_databases_key_refuses_to_start() {
    let server = Server::with(&[("DAGWIND_SECRET_KEY", OLD_KEY)]).await;
    for (settings, advice) in [
        (&[][..], "this server has none"),
        (&[("DAGWIND_SECRET_KEY", NEW_KEY)], "DAGWIND_PREVIOUS_SECRET_KEY"),
        (&[("DAGWIND_SECRET_KEY", "short")], "at least 16 characters"),
    ] {
        let folder = tempdir().unwrap();
        let (mut process, _) = bare(server.database_url(), folder.path(), settings);
        assert!(!process.exited().await.success());
        assert!(process.output().contains(advice), "{}", process.output());
    }
}

#[tokio::test]
async fn rotating_the_key_keeps_secrets_and_tokens() {
    let outdated = Server::with(&[("DAGWIND_SECRET_KEY", OLD_KEY)]).await;
    let prepared = outdated.replica(&[("DAGWIND_PREVIOUS_SECRET_KEY", NEW_KEY)]).await;
    set_variable(&outdated, "before").await;
    let mut token = with_new_token(&outdated, json!({"name": "ci", "scopes": ["read"]})).await;
    let mut jwt = with_jwt(&outdated, "admin", PASSWORD).await;

    let rotation = [("DAGWIND_SECRET_KEY", NEW_KEY), ("DAGWIND_PREVIOUS_SECRET_KEY", OLD_KEY)];
    let mut rotated = outdated.replica(&rotation).await;
    set_variable(&prepared, "during").await;
    assert_refused(&outdated.post("/variables", json!({"key": "late", "value": ""})).await, 503, "rotated");
    (token.url, jwt.url) = (rotated.url.clone(), rotated.url.clone());
    jwt.get("/pools").await.ok();

    rotated.settings.remove("DAGWIND_PREVIOUS_SECRET_KEY");
    rotated.restart().await;
    for key in ["before", "during"] {
        assert_eq!(rotated.get(&format!("/variables/{key}")).await.ok()["value"], "anything");
    }
    token.get("/pools").await.ok();
    assert_eq!(jwt.get("/pools").await.status, 401);
}

#[tokio::test]
async fn the_admin_password_is_set_once_unless_it_is_reset() {
    let mut server = Server::start().await;
    server.settings.insert("DAGWIND_ADMIN_PASSWORD".into(), "second".into());
    server.restart().await;
    server.get("/pools").await.ok();
    server.settings.insert("DAGWIND_RESET_ADMIN".into(), "true".into());
    server.restart().await;
    assert_eq!(server.get("/pools").await.status, 401);
    server.as_user("admin", "second").get("/pools").await.ok();
}

#[tokio::test]
async fn with_a_certificate_the_api_speaks_tls() {
    let folder = tempdir().unwrap();
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| folder.path().join(name).display().to_string());
    let mut openssl = Command::new("openssl");
    openssl.args("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test".split(' '));
    openssl.args(["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=critical,CA:FALSE"]);
    assert!(openssl.args(["-out", &cert, "-keyout", &key]).output().unwrap().status.success());
    let settings = [("DAGWIND_TLS_CERT", &*cert), ("DAGWIND_TLS_KEY", &key)];
    let (_process, address) = bare(&Postgres::fresh_database(), folder.path(), &settings);

    let plain = Client::new(&format!("http://{address}"));
    let trusted = reqwest::Certificate::from_pem(&fs::read(cert).unwrap()).unwrap();
    let secure = reqwest::Client::builder().tls_certs_only([trusted]).no_proxy().build().unwrap();
    let ready = eventually("TLS", async || secure.get(format!("https://{address}/ready")).send().await.ok()).await;
    assert_eq!(ready.status(), 200);
    assert!(plain.try_send(plain.request("GET", "/version")).await.is_err());
}

#[tokio::test]
async fn the_probes_tell_of_a_database_outage() {
    let postgres = Postgres::start();
    let server = Server::with(&[("DAGWIND_DATABASE_URL", &postgres.url())]).await;
    let probe = async |path| server.send(server.request_at_root("GET", path)).await;
    probe("/ready").await.ok();
    postgres.crash();
    assert_refused(&probe("/ready").await, 503, "database");
    assert_eq!(probe("/health").await.ok()["metadatabase"]["status"], "unhealthy");
    postgres.resume();
    eventually("readiness", async || (probe("/ready").await.status == 200).then_some(())).await;
}

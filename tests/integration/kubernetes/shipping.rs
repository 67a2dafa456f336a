//! The files in `deploy/`.

use std::{path::Path, process::Command};

use serde_json::{Value, json};

use super::{Namespace, assert_holds, shipped};
use crate::support::{Server, repository};

#[tokio::test]
async fn the_api_server_accepts_the_manifests_and_their_pods() {
    let cluster = Namespace::new().await;
    let listed: Vec<String> = serde_json::from_value(shipped("kustomization.yaml")[0]["resources"].take()).unwrap();
    let documents: Vec<Value> = listed.iter().map(String::as_str).chain(["operators.yaml"]).flat_map(shipped).collect();
    let create = async |document: &Value, query: &str| {
        let (version, kind) = (document["apiVersion"].as_str().unwrap(), document["kind"].as_str().unwrap());
        let root = if version == "v1" { "api" } else { "apis" };
        let scope = document["metadata"]["namespace"].as_str().map(|name| format!("/namespaces/{name}"));
        let path = format!("/{root}/{version}{}/{}s", scope.unwrap_or_default(), kind.to_lowercase());
        let reply = cluster.call("POST", &format!("{path}?fieldValidation=Strict{query}"), document.clone()).await;
        assert_eq!((reply.status, reply.headers.get("warning")), (201, None), "{}", reply.text);
    };
    for document in &documents {
        create(document, "").await;
    }
    // No controller runs here, and only a pod is held to its namespace's security standard.
    let workloads: Vec<&Value> = documents.iter().filter(|document| document["spec"]["template"].is_object()).collect();
    assert_eq!(workloads.len(), 2);
    for workload in workloads {
        let (metadata, spec) = (&workload["metadata"], &workload["spec"]["template"]["spec"]);
        create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}), "&dryRun=All").await;
    }
    let text = documents.iter().find_map(|document| document["data"]["pod.yaml"].as_str()).unwrap();
    let mut pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "task"}, "spec": {"containers": [{"image": "a"}]},
    });
    dagwind::connectors::kubernetes::manifest::overlay(&mut pod, serde_saphyr::from_str(text).unwrap());
    create(&pod, "&dryRun=All").await;
}

#[tokio::test]
async fn the_servers_probes_are_answered_without_credentials() {
    let server = Server::with(&[("DAGWIND_SLOTS", "0")]).await;
    let anyone = crate::support::Client::new(&server.url);
    let container = &shipped("server.yaml")[0]["spec"]["template"]["spec"]["containers"][0];
    for probe in ["startupProbe", "readinessProbe", "livenessProbe"] {
        let path = container[probe]["httpGet"]["path"].as_str().unwrap();
        assert_eq!(anyone.send(anyone.request_at_root("GET", path)).await.status, 200, "{path}");
    }
}

#[test]
fn the_images_server_demands_a_database_and_a_key() {
    let programs = Path::new(env!("CARGO_BIN_EXE_dagwind")).parent().unwrap();
    let run = |arguments: &[&str], settings: &[(&str, &str)]| {
        let mut entrypoint = Command::new(repository().join("deploy/entrypoint"));
        entrypoint.env_clear().env("PATH", format!("{}:/usr/bin:/bin", programs.display()));
        let output = entrypoint.args(arguments).envs(settings.iter().copied()).output().unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    for (arguments, settings, succeeds, expected) in [
        (&["serve"][..], &[("DAGWIND_DATABASE_URL", "")][..], false, "set DAGWIND_DATABASE_URL"),
        (&["dagwind", "serve"], &[("DAGWIND_DATABASE_URL", "a")], false, "set DAGWIND_SECRET_KEY"),
        (&["serve", "--database-url=a", "--slots=x"], &[("DAGWIND_SECRET_KEY", "b")], false, "invalid value 'x'"),
        (&["dagwind", "worker", "--help"], &[], true, "--kubernetes"),
    ] {
        let (succeeded, output) = run(arguments, settings);
        assert_eq!(succeeded, succeeds, "{output}");
        assert_holds(&output, &[expected]);
    }
}

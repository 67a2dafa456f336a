use diesel::connection::SimpleConnection;
use serde_json::{Value, json};

use super::{IDLE, connect, trigger_at};
use crate::support::{Client, Server, eventually};

async fn as_json(client: &Client, path: &str) -> Value {
    client.send(client.request("GET", path).header("Accept", "application/json")).await.ok()
}

#[tokio::test]
async fn a_followed_log_arrives_as_it_is_written_and_ends_with_the_try() {
    let server = Server::start().await;
    let command = "expr 1000 + 111; until test -e $SCRATCH/go; do sleep 0.05; done; expr 2000 + 222";
    server
        .deploy("talker", &format!("tasks: [{{task_id: talk, operator: BashOperator, bash_command: '{command}'}}]"))
        .await;
    let replica = server.replica(&[("DAGWIND_SLOTS", "0")]).await;
    let run = trigger_at(&server, "talker", "one", "2024-01-01").await;
    let path = format!("{run}/taskInstances/talk/logs/1");

    let mut stream = replica.request("GET", &format!("{path}?follow=true")).send().await.unwrap();
    let mut followed = Vec::new();
    while !String::from_utf8_lossy(&followed).contains("1111\n") {
        followed.extend(stream.chunk().await.unwrap().expect("the try is not over"));
    }
    let first = as_json(&server, &path).await;
    assert_eq!(first["end_of_log"], false);
    std::fs::write(server.scratch().join("go"), "").unwrap();
    followed.extend(stream.bytes().await.unwrap());

    let whole = server.log(&run, "talk", 1).await;
    assert!(whole.contains("2222\n"), "{whole}");
    assert_eq!(String::from_utf8(followed).unwrap(), whole);
    let rest = as_json(&server, &format!("{path}?token={}", first["continuation_token"].as_str().unwrap())).await;
    assert_eq!(format!("{}{}", first["content"].as_str().unwrap(), rest["content"].as_str().unwrap()), whole);
    assert_eq!(rest["end_of_log"], true);
    assert_eq!(server.get(&format!("{run}/taskInstances/talk/logs/2?follow=true")).await.text, "");
}

#[tokio::test]
async fn characters_survive_the_seams_between_reads() {
    let server = Server::start().await;
    server.deploy("idle", IDLE).await;
    let path = format!("{}/taskInstances/only/logs/1", trigger_at(&server, "idle", "one", "2024-01-01").await);
    let append = |sequence: i32, bytes: &str| {
        let insert = format!("INSERT INTO log_chunks SELECT key, 'only', -1, 1, 1, {sequence}, {bytes} FROM runs");
        connect(&server).batch_execute(&insert).unwrap();
    };
    // `한` is ed 95 9c. The first chunk fills one read by itself.
    append(0, r"convert_to(repeat('a', 1 << 20), 'UTF8') || '\xed'");
    append(1, r"'\x959c2200ff0aed95'");
    let first = as_json(&server, &path).await;
    assert_eq!(first["content"].as_str().unwrap().strip_prefix(&"a".repeat(1 << 20)), Some("한\"\0\u{fffd}\n"));
    append(2, r"'\x9c'");
    let rest = as_json(&server, &format!("{path}?token={}", first["continuation_token"].as_str().unwrap())).await;
    assert_eq!(rest["content"], "한");
}

#[tokio::test]
async fn a_run_keeps_the_output_of_its_own_alerts() {
    let server = Server::start().await;
    let document = "{on_success: {operator: BashOperator, bash_command: expr 4000 + 444}, \
        tasks: [{task_id: only, operator: EmptyOperator}]}";
    server.deploy("alerting", document).await;
    let path = format!("{}/logs", server.trigger("alerting", json!({})).await);
    eventually("the alert's output", async || server.get(&path).await.text.contains("4444\n").then_some(())).await;
}

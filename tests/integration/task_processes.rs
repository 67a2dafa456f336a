//! Stopping is real: whatever ends a task ends everything that it started.

use std::{fs, path::PathBuf};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{Postgres, Server, eventually, is_alive};

/// On its first try it starts processes that hide in each usual way, and records them and itself. On a later one it
/// fails if any of those is alive.
const ELUSIVE: &str = r#"
tasks:
  - task_id: hide
    operator: BashOperator
    retry_delay: 0
    bash_command: |
      cd $SCRATCH
      if [ -e pids ]; then
        for pid in $(cat pids); do grep -v ') Z ' /proc/$pid/stat && exit 1; done
        exit 0
      fi
      exec >/dev/null 2>&1
      sleep 600 & echo $! >> found
      (setsid env -i sleep 600 & echo $! >> found)
      (trap '' TERM; exec sleep 600) & echo $! >> found
      echo $$ >> found; mv found pids
      eval "${ENDING:-wait}"
"#;

async fn hidden_processes(server: &Server) -> Vec<i32> {
    let pids = eventually("the task to start", async || fs::read_to_string(server.scratch().join("pids")).ok()).await;
    let pids: Vec<i32> = pids.lines().map(|pid| pid.parse().unwrap()).collect();
    assert_eq!(pids.len(), 4);
    pids
}

async fn start_elusive(server: &Server, more: &str) -> (String, Vec<i32>) {
    server.deploy("elusive", &format!("{ELUSIVE}    {more}\n")).await;
    let run = server.trigger("elusive", json!({})).await;
    (run, hidden_processes(server).await)
}

fn survivors(pids: &[i32]) -> Vec<i32> {
    pids.iter().copied().filter(|&pid| is_alive(pid)).collect()
}

async fn all_end(pids: &[i32]) {
    eventually("the task's processes to end", async || survivors(pids).is_empty().then_some(())).await;
}

#[tokio::test]
async fn cancelling_a_run_ends_its_processes() {
    let server = Server::start().await;
    let (run, pids) = start_elusive(&server, "").await;
    assert_eq!(survivors(&pids), pids);
    server.post(&format!("{run}/cancel"), json!({})).await.ok();
    all_end(&pids).await;
}

#[tokio::test]
async fn a_timeout_ends_the_processes_before_the_task_fails() {
    let server = Server::start().await;
    let (run, pids) = start_elusive(&server, "execution_timeout: 3").await;
    server.reaches(&run, "hide", "failed").await;
    assert_eq!(survivors(&pids), [0; 0]);
    assert!(server.log(&run, "hide", 1).await.contains("AirflowTaskTimeout"));
}

#[tokio::test]
async fn what_a_failed_command_leaves_does_not_meet_its_retry() {
    let server = Server::with(&[("ENDING", "exit 1")]).await;
    let (run, _) = start_elusive(&server, "retries: 1").await;
    assert_eq!(server.ended(&run).await, "success");
    assert_eq!(server.task(&run, "hide").await["try_number"], 2);
}

#[tokio::test]
async fn the_tasks_of_a_killed_server_end_and_are_retried_when_it_is_back() {
    let mut server = Server::start().await;
    let (run, pids) = start_elusive(&server, "retries: 1").await;
    server.process.kill();
    all_end(&pids).await;
    server.restart().await;
    assert_eq!(server.ended(&run).await, "success");
    assert_eq!(server.task(&run, "hide").await["try_number"], 2);
}

#[tokio::test]
async fn the_tasks_of_a_frozen_server_end_before_another_retries_them() {
    let frozen = Server::with(&[("DAGWIND_LEASE_SECONDS", "4")]).await;
    let (run, _) = start_elusive(&frozen, "retries: 1").await;
    let other = frozen.replica(&[]).await;
    frozen.process.signal(Signal::SIGSTOP);
    assert_eq!(other.ended(&run).await, "success");
    frozen.process.signal(Signal::SIGCONT);
    assert_eq!(frozen.task(&run, "hide").await["try_number"], 2);
}

/// Starts a task that ends when the returned file is made.
async fn start_gated(server: &Server) -> (String, PathBuf) {
    let document = "
tasks:
  - task_id: work
    operator: BashOperator
    bash_command: cd $SCRATCH; touch started; until [ -e go ]; do sleep 0.05; done; touch ended; echo finished
  - {task_id: wait, operator: FileSensor, filepath: $SCRATCH/ended, poke_interval: 0.1}
";
    server.deploy("gated", document).await;
    let run = server.trigger("gated", json!({})).await;
    eventually("the task to start", async || server.scratch().join("started").exists().then_some(())).await;
    (run, server.scratch().join("go"))
}

async fn succeeds_at_first_try(server: &Server, run: &str) {
    assert_eq!(server.ended(run).await, "success");
    assert_eq!(server.xcom(run, "work", "return_value").await, "finished");
    for task_id in ["work", "wait"] {
        assert_eq!(server.task(run, task_id).await["try_number"], 1, "{task_id}");
    }
}

#[tokio::test]
async fn shutting_down_lets_a_task_finish_and_hands_a_sensor_over() {
    let mut server = Server::start().await;
    let (run, gate) = start_gated(&server).await;
    server.process.signal(Signal::SIGTERM);
    eventually("the drain", async || server.process.output().contains("takes no more jobs").then_some(())).await;
    fs::write(gate, "").unwrap();
    assert!(server.process.exited().await.success());
    server.restart().await;
    succeeds_at_first_try(&server, &run).await;
}

#[tokio::test]
async fn a_task_that_ends_while_the_database_is_down_succeeds() {
    let postgres = Postgres::start();
    let server = Server::with(&[("DAGWIND_DATABASE_URL", &postgres.url())]).await;
    let (run, gate) = start_gated(&server).await;
    postgres.crash();
    fs::write(gate, "").unwrap();
    eventually("the task to end", async || server.scratch().join("ended").exists().then_some(())).await;
    postgres.resume();
    eventually("the server to recover", async || (server.get(&run).await.status == 200).then_some(())).await;
    succeeds_at_first_try(&server, &run).await;
}

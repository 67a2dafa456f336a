//! Real processes under load, made to fail in a seeded order.
//!
//! `FAULTS`, `FAULT_TASKS` and `FAULT_SEED` set the length and the order; by default it is short.

mod checker;
mod cluster;
mod workload;

use std::time::{Duration, Instant};

use diesel::{Connection, PgConnection};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use serde_json::json;
use tokio::sync::watch;

use self::cluster::{Cluster, Fault};
use crate::support::{Client, eventually};

const ALL_FAULTS: [Fault; 6] = {
    use Fault::*;
    [KillServer, KillWorker, FreezeWorker, CrashPostgres, CutConnection, RestartServers]
};

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Runs about `tasks` tasks through `faults`, checks everything, and returns how many tries failed.
async fn endure(mut cluster: Cluster, retries: u32, tasks: usize, faults: &[Fault], random: &mut StdRng) -> usize {
    let began = Instant::now();
    workload::deploy(&cluster, retries).await;
    let clients = [0, 1].map(|index| Client::clone(&cluster.servers[index]));
    let endless = clients[0].trigger("endless", json!({})).await;
    let (allowed, seen) = (watch::Sender::new(0), watch::Sender::new(Vec::new()));
    let triggers = tokio::spawn(workload::trigger(clients.clone(), allowed.subscribe()));
    tokio::spawn(workload::read_events(clients.clone(), seen.clone()));

    let (client, runs) = (&clients[0], tasks / workload::LOAD.len());
    let count = async |query: &str| {
        let listed = client.get(&format!("/dags/{query}&limit=1")).await;
        (listed.status == 200).then(|| listed.json()["total_entries"].as_u64())?
    };
    let unfinished = async |dag_id: &str| count(&format!("{dag_id}/dagRuns?state=queued&state=running")).await;
    for (done, &fault) in faults.iter().enumerate() {
        // Each fault strikes while tasks run, and the backlog never outgrows the faults.
        eventually("the backlog to shrink", async || unfinished("load").await.filter(|count| *count < 60)).await;
        assert!(!triggers.is_finished(), "the triggers have failed");
        allowed.send_replace(runs * (done + 1) / faults.len());
        tokio::time::sleep(Duration::from_millis(random.random_range(20..200))).await;
        cluster.inflict(fault, random.random_range(0..2)).await;
    }
    drop(allowed);
    let acknowledged = triggers.await.unwrap();
    eventually("every run to end", async || unfinished("load").await.filter(|count| *count == 0)).await;
    client.post(&format!("{endless}/cancel"), json!({})).await.ok();
    // Without its schedule, the DAG's last runs still end.
    cluster.servers[0].deploy("ticks", "tasks: [{task_id: tick, operator: EmptyOperator}]").await;
    eventually("every scheduled run to end", async || unfinished("ticks").await.filter(|count| *count == 0)).await;
    eventually("every process to end", async || checker::leftovers(&cluster.scratch()).is_empty().then_some(())).await;

    let mut conn = PgConnection::establish(&cluster.postgres.url()).unwrap();
    let events = checker::events(&mut conn);
    let ids: Vec<i64> = events.iter().map(|event| event.id).collect();
    eventually("the reader to reach the last event", async || (seen.borrow().last() >= ids.last()).then_some(())).await;
    assert!(seen.borrow().starts_with(&ids), "the reader did not see every event once, in order");
    let journal = checker::journal(&cluster.scratch());
    let wrong = [
        checker::violations(&cluster.scratch()),
        checker::check_history(&events, &journal),
        checker::check_runs(&mut conn, &acknowledged),
    ];
    assert_eq!(wrong.concat(), [""; 0]);
    assert_eq!(acknowledged.len(), runs);
    let with = |name: &str| events.iter().filter(|event| event.event == name).count();
    let (succeeded, retried) = (with("success"), with("up_for_retry"));
    println!(
        "{} faults, {succeeded} tasks, {retried} lost tries, {} events, {:.0?}",
        faults.len(),
        ids.len(),
        began.elapsed()
    );
    // Cancelling the endless task fails it on purpose.
    retried + with("failed") - 1
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_lost_or_doubled_whatever_fails() {
    let mut random = StdRng::seed_from_u64(setting("FAULT_SEED", 1) as u64);
    let mut faults: Vec<Fault> = ALL_FAULTS.into_iter().cycle().take(setting("FAULTS", 12)).collect();
    faults.shuffle(&mut random);
    let lost_tries = endure(Cluster::start("2").await, 10_000, setting("FAULT_TASKS", 600), &faults, &mut random).await;
    assert!(lost_tries > 0, "no fault struck a running task");
}

#[tokio::test(flavor = "multi_thread")]
async fn no_task_fails_while_its_worker_lives() {
    use Fault::*;
    let faults = [RestartServers, CrashPostgres, CutConnection, KillServer, RestartServers];
    assert_eq!(endure(Cluster::start("120").await, 0, 300, &faults, &mut StdRng::seed_from_u64(2)).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_checker_notices_a_task_that_outlives_its_lease() {
    let cluster = Cluster::start("2").await;
    workload::deploy(&cluster, 5).await;
    cluster.servers[0].trigger("endless", json!({})).await;
    let scratch = cluster.scratch();
    let is_sleeping =
        |pid: &i32| std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.starts_with(b"sleep\x003000"));
    let sleeper =
        eventually("the task to start", async || checker::leftovers(&scratch).into_iter().find(is_sleeping)).await;
    let which = cluster.workers.iter().position(|worker| descendants(worker.pid()).contains(&sleeper)).unwrap();

    // The guard is broken on purpose: with its supervisor frozen too, nothing ends a frozen worker's tasks.
    let is_supervisor =
        |pid: &i32| std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.ends_with(b"supervise\0"));
    let supervisor = Pid::from_raw(descendants(cluster.workers[which].pid()).into_iter().find(is_supervisor).unwrap());
    kill(supervisor, Signal::SIGSTOP).unwrap();
    cluster.freeze_past_lease(which).await;
    let found = eventually("a violation", async || {
        checker::violations(&scratch).into_iter().find(|it| it.starts_with("endless"))
    })
    .await;
    kill(supervisor, Signal::SIGCONT).unwrap();
    assert!(found.ends_with("runs beside itself"), "{found}");
}

fn descendants(pid: i32) -> Vec<i32> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let listed: String =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok()).collect();
    let children = listed.split_whitespace().map(|child| child.parse().unwrap());
    children.flat_map(|child| [vec![child], descendants(child)].concat()).collect()
}

//! DAGs whose tasks keep their own record, and the clients that trigger them and read the events.

use std::{fs, time::Duration};

use futures_util::StreamExt;
use serde_json::json;
use tokio::sync::watch;

use super::cluster::Cluster;
use crate::support::Client;

pub const POOL: &str = "narrow";
pub const POOL_SLOTS: usize = 3;
/// Each task with its upstream. Those whose id starts with `pooled` are in [`POOL`].
pub const LOAD: [(&str, &[&str]); 5] = [
    ("first", &[]),
    ("pooled_a", &["first"]),
    ("pooled_b", &["first"]),
    ("free", &["first"]),
    ("last", &["pooled_a", "pooled_b", "free"]),
];

/// The kernel drops a lock only when every process that has it is dead, so these checks see what really runs.
const PRELUDE: &str = r#"
cd "$FAULTS"
me="$AIRFLOW_CTX_DAG_ID $AIRFLOW_CTX_DAG_RUN_ID $AIRFLOW_CTX_TASK_ID"
echo "start $me $AIRFLOW_CTX_TRY_NUMBER" >> journal
exec 8> "marks/$me.lock"
flock -n 8 || echo "violation $me runs beside itself" >> journal
after() {
    for parent; do
        [ -e "marks/$AIRFLOW_CTX_DAG_ID $AIRFLOW_CTX_DAG_RUN_ID $parent" ] || echo "violation $me runs before $parent" >> journal
    done
}
take_slot() {
    # Slots change hands while they are tried, so it goes round more than once.
    for slot in $(seq $1) $(seq $1) $(seq $1); do exec 9> "marks/slot$slot"; flock -n 9 && return; done
    echo "violation $me finds its pool full" >> journal
}
finish() { : > "marks/$me"; }
"#;

pub async fn deploy(cluster: &Cluster, retries: u32) {
    let (server, scratch) = (&cluster.servers[0], cluster.scratch());
    fs::create_dir(scratch.join("marks")).unwrap();
    fs::write(scratch.join("prelude"), PRELUDE).unwrap();
    server.post("/pools", json!({"name": POOL, "slots": POOL_SLOTS})).await.ok();
    let task = |task_id: &str, upstream: &[&str], body: &str| {
        let command =
            format!("export FAULTS=$SCRATCH; . $FAULTS/prelude; after {}; {body}; finish", upstream.join(" "));
        let pool = if task_id.starts_with("pooled") { POOL } else { "default_pool" };
        json!({"task_id": task_id, "operator": "BashOperator", "bash_command": command, "upstream": upstream, "pool": pool})
    };
    let body = |task_id: &str| {
        if task_id.starts_with("pooled") { format!("take_slot {POOL_SLOTS}; sleep 0.01") } else { ":".into() }
    };
    let load: Vec<_> = LOAD.iter().map(|(task_id, upstream)| task(task_id, upstream, &body(task_id))).collect();
    let defaults = json!({"retries": retries, "retry_delay": 0});
    let start_date = chrono::Utc::now().format("%FT%TZ").to_string();
    for document in [
        json!({"dag_id": "load", "default_args": defaults, "tasks": load}),
        // Its child leaves the session, and keeps the task's lock.
        json!({"dag_id": "endless", "default_args": defaults, "tasks": [task("endless", &[], "setsid sleep 3000 & sleep 3000")]}),
        json!({"dag_id": "ticks", "default_args": defaults, "schedule": "* * * * * *", "start_date": start_date, "catchup": true,
            "tasks": [task("tick", &[], ":")]}),
    ] {
        server.deploy(document["dag_id"].as_str().unwrap(), &document.to_string()).await;
    }
}

/// Triggers runs as `allowed` grows, each until a server acknowledges it. Returns their ids once it can grow no more.
pub async fn trigger(clients: [Client; 2], mut allowed: watch::Receiver<usize>) -> Vec<String> {
    let mut acknowledged = Vec::new();
    while allowed.wait_for(|allowed| *allowed > acknowledged.len()).await.is_ok() {
        let run_id = format!("run{}", acknowledged.len());
        for client in clients.iter().cycle().skip(acknowledged.len() % 2) {
            let request = client.request("POST", "/dags/load/dagRuns").header("Idempotency-Key", &run_id);
            match client.try_send(request.json(&json!({"dag_run_id": run_id}))).await {
                Ok(reply) if reply.status == 200 => break,
                Ok(reply) => assert_eq!(reply.status, 503, "{reply:?}"),
                Err(_) => {}
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        acknowledged.push(run_id);
    }
    acknowledged
}

/// Reads the event stream for ever, from whichever server answers, and lists the ids in `seen`.
pub async fn read_events(clients: [Client; 2], seen: watch::Sender<Vec<i64>>) {
    for client in clients.iter().cycle() {
        let last = seen.borrow().last().copied().unwrap_or(0);
        if let Ok(response) = client.request("GET", "/events").header("Last-Event-ID", last).send().await {
            let (mut stream, mut unread) = (response.bytes_stream(), String::new());
            while let Some(Ok(bytes)) = stream.next().await {
                unread.push_str(&String::from_utf8_lossy(&bytes));
                let whole: String = unread.drain(..unread.rfind("\n\n").map_or(0, |end| end + 2)).collect();
                let lines = whole.split("\n\n").filter(|frame| frame.contains("data:")).flat_map(str::lines);
                let ids = lines.filter_map(|line| line.strip_prefix("id:")).map(|id| id.trim().parse::<i64>().unwrap());
                seen.send_modify(|seen| seen.extend(ids));
            }
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

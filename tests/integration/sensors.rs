//! Built-in sensors and calendar branches.

use std::fs;

use chrono::{DateTime, TimeDelta, Utc};
use chrono_tz::Asia::Seoul;
use dagwind::model::time::parse_moment;
use serde_json::{Value, json};

use crate::support::{Server, eventually};

async fn start(server: &Server, document: &str) -> String {
    server.deploy("waits", document).await;
    server.trigger("waits", json!({})).await
}

async fn is_waiting(server: &Server, run: &str, task_id: &str) {
    eventually("the sensor to wait", async || server.log(run, task_id, 1).await.contains("Waiting for").then_some(()))
        .await;
}

fn moment(value: &Value) -> DateTime<Utc> {
    value.as_str().unwrap().parse().unwrap()
}

#[test]
fn moments_are_read_as_authors_write_them() {
    for (written, expected) in [
        ("2027-01-31", "2027-01-30T15:00:00Z"),
        ("20270131", "2027-01-30T15:00:00Z"),
        ("2027-01-31 09:30", "2027-01-31T00:30:00Z"),
        ("20270131T093000", "2027-01-31T00:30:00Z"),
        ("2027-01-31T09:30:00Z", "2027-01-31T09:30:00Z"),
        (" 2027-01-31 09:30:00.25+01:00\n", "2027-01-31T08:30:00.25Z"),
        ("2027-01-31T09:30-0500", "2027-01-31T14:30:00Z"),
    ] {
        assert_eq!(parse_moment(written, Seoul), Ok(moment(&expected.into())), "{written}");
    }
    for ambiguous in ["01/02/2027", "2027-02-30", "tomorrow", ""] {
        assert!(parse_moment(ambiguous, Seoul).unwrap_err().contains("is not a date"), "{ambiguous}");
    }
}

#[tokio::test]
async fn file_patterns_match_as_in_python() {
    let server = Server::start().await;
    fs::create_dir_all(server.scratch().join("empty/inside")).unwrap();
    for file in ["a/b/c/deep.csv", "hidden/.part", "odd[/x"] {
        let path = server.scratch().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "").unwrap();
    }
    let cases = [
        ("a/b/c/deep.csv", false, true),
        ("a", false, true),
        ("empty", false, false),
        ("a/?/[a-c]/*.csv", false, true),
        ("**/deep.csv", true, true),
        ("**/deep.csv", false, false),
        ("a/b/c/**/deep.csv", true, true),
        ("a/b/c/d**.csv", true, true),
        ("hidden/*", false, false),
        ("hidden/.*", false, true),
        ("odd[/*", false, true),
    ];
    let task = |(number, (pattern, recursive, _))| {
        json!({"task_id": format!("t{number}"), "operator": "FileSensor", "filepath": format!("$SCRATCH/{pattern}"),
               "recursive": recursive, "timeout": 0, "soft_fail": true})
    };
    let tasks: Vec<Value> = cases.into_iter().enumerate().map(task).collect();
    let run = start(&server, &json!({"tasks": tasks}).to_string()).await;
    server.ended(&run).await;
    for (number, (pattern, recursive, is_found)) in cases.into_iter().enumerate() {
        let state = &server.task(&run, &format!("t{number}")).await["state"];
        assert_eq!(state, if is_found { "success" } else { "skipped" }, "{pattern}, recursive: {recursive}");
    }
}

#[tokio::test]
async fn waiting_sensors_hold_no_slot_and_say_what_they_wait_for() {
    let server = Server::with(&[("DAGWIND_SLOTS", "1"), ("DAGWIND_PARALLELISM", "1")]).await;
    let document = "
default_args: {poke_interval: 0.1}
tasks:
  - {task_id: poking, operator: FileSensor, filepath: $SCRATCH/flag}
  - {task_id: resting, operator: FileSensor, filepath: $SCRATCH/flag, mode: reschedule}
  - {task_id: deferring, operator: FileSensor, filepath: $SCRATCH/flag, deferrable: true}
";
    let run = start(&server, document).await;
    for (task_id, state) in [("poking", "running"), ("resting", "up_for_reschedule"), ("deferring", "deferred")] {
        is_waiting(&server, &run, task_id).await;
        assert_eq!(server.task(&run, task_id).await["state"], state);
    }
    assert_eq!(server.get(&format!("{run}/why")).await.text.matches("scratch/flag").count(), 3);
    server
        .deploy("writes", "tasks: [{task_id: write, operator: BashOperator, bash_command: touch $SCRATCH/flag}]")
        .await;
    server.trigger("writes", json!({})).await;
    assert_eq!(server.ended(&run).await, "success");
}

#[tokio::test]
async fn a_time_sensor_fires_at_its_moment_and_not_at_the_next_poke() {
    let server = Server::start().await;
    let target = Utc::now() + TimeDelta::seconds(2);
    let task = format!("{{task_id: wait, operator: DateTimeSensor, target_time: '{target:?}', poke_interval: 1h}}");
    let run = start(&server, &format!("tasks: [{task}]")).await;
    assert!(moment(&server.reaches(&run, "wait", "success").await["end_date"]) >= target);
}

#[tokio::test]
async fn a_deadline_outlives_a_restart() {
    let mut server = Server::start().await;
    let task =
        "{task_id: wait, operator: FileSensor, filepath: $SCRATCH/never, poke_interval: 1h, timeout: 6, retries: 3}";
    let run = start(&server, &format!("tasks: [{task}]")).await;
    is_waiting(&server, &run, "wait").await;
    server.restart().await;
    assert_eq!(server.reaches(&run, "wait", "failed").await["try_number"], 1);
    let log = server.log(&run, "wait", 1).await;
    let deadlines: Vec<&str> = log.lines().filter_map(|line| Some(line.split_once(", until ")?.1)).collect();
    assert!(log.contains("worker was lost") && log.contains("AirflowSensorTimeout"), "{log}");
    assert!(deadlines.iter().all(|deadline| *deadline == deadlines[0]), "{log}");
}

#[tokio::test]
async fn a_long_wait_logs_only_its_first_pokes_and_its_last() {
    let server = Server::start().await;
    server.post("/pools", json!({"name": "narrow", "slots": 1})).await.ok();
    let document = "
default_args: {poke_interval: 0.01}
tasks:
  - task_id: staying
    operator: BashSensor
    bash_command: &count cd $SCRATCH; echo >> {{ ti.task_id }}; n=$(wc -l < {{ ti.task_id }}); echo poke $n; [ $n = 30 ]
  - {task_id: suspended, operator: BashSensor, bash_command: *count, mode: reschedule, pool: narrow}
";
    let run = start(&server, document).await;
    assert_eq!(server.ended(&run).await, "success");
    for task_id in ["staying", "suspended"] {
        let log = server.log(&run, task_id, 1).await;
        let pokes: Vec<u32> = log.lines().filter_map(|line| line.strip_prefix("poke ")?.parse().ok()).collect();
        assert_eq!(pokes, [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 30], "{log}");
    }
}

#[tokio::test]
async fn an_error_in_a_poke_follows_the_sensors_flags() {
    let server = Server::start().await;
    let document = "
default_args: {poke_interval: 0.05, retry_delay: 0, retries: 1, fs_conn_id: absent, retry_exit_code: 1}
tasks:
  - {task_id: plain, operator: FileSensor, filepath: x}
  - {task_id: soft, operator: FileSensor, filepath: x, soft_fail: true}
  - {task_id: never, operator: FileSensor, filepath: x, never_fail: true}
  - {task_id: silent, operator: FileSensor, filepath: x, silent_fail: true, timeout: 0.3}
  - {task_id: verdict, operator: BashSensor, bash_command: exit 2}
  - {task_id: soft_verdict, operator: BashSensor, bash_command: exit 2, soft_fail: true}
";
    let run = start(&server, document).await;
    server.ended(&run).await;
    for (task_id, state, tries, logged) in [
        ("plain", "failed", 2, "no connection `absent`"),
        ("soft", "failed", 2, "no connection `absent`"),
        ("never", "skipped", 1, "no connection `absent`"),
        ("silent", "failed", 1, "AirflowSensorTimeout"),
        ("verdict", "failed", 1, "AirflowFailException"),
        ("soft_verdict", "skipped", 1, "code 2"),
    ] {
        let task = server.task(&run, task_id).await;
        assert_eq!((&task["state"], &task["try_number"]), (&json!(state), &json!(tries)), "{task_id}");
        assert!(server.log(&run, task_id, 1).await.contains(logged), "{task_id}");
    }
}

#[tokio::test]
async fn calendar_branches_follow_the_logical_date() {
    let server = Server::start().await;
    let document = "
timezone: Asia/Seoul
default_args: {use_task_logical_date: true}
tasks:
  - {task_id: day, operator: BranchDayOfWeekOperator, week_day: [saturday, 7],
     follow_task_ids_if_true: weekend, follow_task_ids_if_false: weekday}
  - {task_id: hour, operator: BranchDateTimeOperator, target_lower: '09:00', target_upper: '18:00',
     follow_task_ids_if_true: open, follow_task_ids_if_false: [closed]}
  - {task_id: weekend, operator: EmptyOperator, upstream: [day]}
  - {task_id: weekday, operator: EmptyOperator, upstream: [day]}
  - {task_id: open, operator: EmptyOperator, upstream: [hour]}
  - {task_id: closed, operator: EmptyOperator, upstream: [hour]}
";
    server.deploy("branches", document).await;
    for (run_id, date, followed) in
        [("a", "2024-01-07T01:00:00Z", ["weekend", "open"]), ("b", "2024-01-08T10:00:00Z", ["weekday", "closed"])]
    {
        server.post("/dags/branches/dagRuns", json!({"dag_run_id": run_id, "logical_date": date})).await.ok();
        let run = format!("/dags/branches/dagRuns/{run_id}");
        server.ended(&run).await;
        for task_id in ["weekend", "weekday", "open", "closed"] {
            let expected = if followed.contains(&task_id) { "success" } else { "skipped" };
            assert_eq!(server.task(&run, task_id).await["state"], expected, "{task_id} on {date}");
        }
    }
}

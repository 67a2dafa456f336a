use serde_json::json;

use super::{Ran, cli, command, save};
use crate::support::Server;

const DIAMOND: &str = r#"
dag_id: diamond
params: {code: 0, nap: 0}
tasks:
  - {task_id: a, operator: EmptyOperator}
  - {task_id: b, operator: BashOperator, upstream: [a], bash_command: "seq 30; printf '\\e[31mred\\e[0m\\n'; sleep {{ params.nap }}; exit {{ params.code }}"}
  - {task_id: c, operator: EmptyOperator, upstream: [a]}
  - {task_id: d, operator: EmptyOperator, upstream: [b, c]}
"#;

async fn with_diamond() -> Server {
    let server = Server::start().await;
    server.deploy("diamond", DIAMOND).await;
    server
}

#[tokio::test]
async fn waiting_exits_with_the_runs_result() {
    let server = with_diamond().await;
    let run =
        cli(&server, "dags trigger diamond -r good -e 2027-01-01T09:00 --timezone Asia/Seoul --wait -o json").json();
    assert_eq!((&run[0]["state"], &run[0]["logical_date"]), (&json!("success"), &json!("2027-01-01T00:00:00+00:00")));
    let ran = cli(&server, r#"dags trigger -c {"code":7} diamond --wait"#)
        .fails(1, &["b failed", "code 7", "  | 30\n  | red\n"]);
    assert!(!ran.err.contains("  | 1\n") && ran.err.contains("d: upstream_failed"), "{ran:#?}");
    assert_eq!(cli(&server, "dags state diamond").ok(), "failed, {\"code\": 7}\n");
    assert_eq!(cli(&server, "dags state diamond 2027-01-01").ok(), "success\n");
    assert_eq!(cli(&server, "tasks state diamond d good").ok(), "success\n");
    assert_eq!(cli(&server, "tasks states-for-dag-run diamond good -o plain").ok().lines().count(), 5);
    assert_eq!(cli(&server, "dags list-runs -d diamond --state success -o json").json()[0]["run_id"], "good");
    assert!(
        cli(&server, "dags timeline diamond good").ok().lines().any(|line| line.starts_with('b') && line.contains('█'))
    );

    cli(&server, "tasks clear diamond -f").fails(1, &["Clear 2 task instances?"]);
    cli(&server, "tasks clear diamond -t ^b -d --run-id good -y").fails(0, &["Cleared 2"]);
    cli(&server, "dags wait diamond good").ok();
    assert!(cli(&server, "tasks logs diamond b good").ok().contains("try 2"));
    cli(&server, "tasks logs diamond b good -t 3").fails(1, &["no try 3"]);
}

#[tokio::test]
async fn a_run_that_cannot_end_is_no_success_and_says_why() {
    let server = with_diamond().await;
    cli(&server, "dags pause diamond").ok();
    cli(&server, r#"dags trigger diamond -c {"nap":600} --wait"#).fails(3, &["dags unpause diamond"]);
    assert_eq!(cli(&server, "why diamond -o json").json()[0]["reason"], "dag_paused");
    let follower =
        command(&server, "tasks logs diamond b --follow").stdout(std::process::Stdio::piped()).spawn().unwrap();
    cli(&server, "dags unpause ^dia --treat-dag-id-as-regex -y").ok();
    cli(&server, "dags wait diamond --timeout 0.5").fails(3, &["time to wait is up"]);
    let has_begun = async || cli(&server, "tasks logs diamond b").out.contains("red").then_some(());
    crate::support::eventually("the log", has_begun).await;
    cli(&server, "dags cancel diamond -y").ok();
    assert!(Ran::from(follower.wait_with_output().unwrap()).ok().contains("30\nred\n"));
    cli(&server, "dags wait diamond").fails(1, &["cancelled by admin"]);
    cli(&server, "dags delete diamond -y").ok();
    assert_eq!(cli(&server, "dags list -o json").json(), json!([]));
}

#[tokio::test]
async fn graphs_are_drawn_with_every_edge() {
    let server = with_diamond().await;
    let expected = "●    a  EmptyOperator\n├─●  b  BashOperator\n● │  c  EmptyOperator\n│ │\n●─╯  d  EmptyOperator\n";
    assert_eq!(cli(&server, "dags show diamond").ok(), expected);
    cli(&server, "dags show diamond --save graph.dot").ok();
    assert_eq!(std::fs::read_to_string(server.scratch().join("graph.dot")).unwrap().matches("->").count(), 4);

    let middle = Vec::from_iter((0..100).map(|number| format!("m{number}")));
    let task =
        |id: &str, upstream: &[String]| json!({"task_id": id, "operator": "EmptyOperator", "upstream": upstream});
    let mut tasks = vec![task("first", &[]), task("last", &middle)];
    tasks.extend(middle.iter().map(|id| task(id, &["first".into()])));
    server.deploy("fan", &json!({"tasks": tasks}).to_string()).await;
    let fan = cli(&server, "tasks list fan --tree").ok();
    assert!(fan.matches('●').count() == 102 && fan.lines().all(|line| line.chars().count() < 30), "{fan}");
}

#[tokio::test]
async fn a_backfill_waits_for_its_runs_and_redoes_them_only_if_asked() {
    let server = Server::start().await;
    let task = "{task_id: t, operator: BashOperator, bash_command: 'test {{ ds }} != 2020-01-02 -o -e $SCRATCH/fixed'}";
    server.deploy("daily", &format!("schedule: '@daily'\nstart_date: 2999-01-01\ntasks: [{task}]")).await;
    let backfill = |flags: &str| cli(&server, &format!("dags backfill daily -s 2020-01-01 -e 2020/01/03{flags}"));
    assert_eq!(backfill(" -n -o json").json().as_array().unwrap().len(), 3);
    backfill("").fails(1, &["2 success, 1 failed"]);
    save(&server, "fixed", "");
    backfill(" --rerun-failed-tasks").fails(1, &["Clear 1 run"]);
    backfill(" --rerun-failed-tasks -y").ok();
    assert_eq!(cli(&server, "dags state daily 2020-01-02").ok(), "success\n");
    assert_eq!(cli(&server, "dags list-runs daily --no-backfill -o json").json(), json!([]));
    assert_eq!(
        cli(&server, "dags next-execution daily -n 2").ok(),
        "2999-01-01T00:00:00+00:00\n2999-01-02T00:00:00+00:00\n"
    );
}

#[tokio::test]
async fn deploying_takes_a_document_a_file_or_a_folder() {
    let server = Server::start().await;
    let document = |id: &str| format!("dag_id: {id}\ntasks:\n  - task_id: t\n    operator: EmptyOperator\n");
    save(&server, "my dags/bad.yaml", document("bad") + "    upstream: [absent]\n");
    Ran::of(command(&server, "deploy").arg("my dags/bad.yaml"), "").fails(1, &["my dags/bad.yaml:5: "]);
    Ran::of(command(&server, "deploy").arg("my dags"), "").fails(1, &["my dags/bad.yaml:5: "]);
    save(&server, "other-name.yaml", document("single"));
    cli(&server, "deploy other-name.yaml --dry-run").ok();
    assert_eq!(server.get("/dags/single").await.status, 404);
    cli(&server, "deploy other-name.yaml").ok();
    save(&server, "code.py", "from airflow import DAG\ndag = DAG('coded', schedule=None)\n");
    assert_eq!(cli(&server, "deploy code.py -o json").json()["bundle"], "code");

    save(&server, "one/dags/a.yaml", document("a"));
    save(&server, "two/dags/b.yaml", document("b"));
    cli(&server, "deploy one/dags").ok();
    cli(&server, "deploy two/dags").fails(1, &["`a`", "--name"]);
    cli(&server, "deploy two/dags --name two").ok();
    assert_eq!(cli(&server, "dags list --columns dag_id -o plain").ok(), "dag_id\na\nb\ncoded\nsingle\n");
    assert_eq!(cli(&server, "dags versions a -o json").json()[0]["file"], "a.yaml");
}

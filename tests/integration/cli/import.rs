//! A second dagwind plays Airflow, whose API it has.

use serde_json::{Value, json};

use super::{Ran, cli, save};
use crate::support::{PASSWORD, Server, dagwind};

/// It has 120 daily runs to catch up on.
fn daily(is_paused: bool) -> String {
    let task = "{task_id: t, operator: BashOperator, bash_command: 'echo {{ ds }} >> $SCRATCH/ran'}";
    format!(
        "schedule: '@daily'\nstart_date: 2020-01-01\nend_date: 2020-04-29\ncatchup: true\nis_paused_upon_creation: {is_paused}\ntasks: [{task}]"
    )
}

fn outcome(report: &Value, name: &str) -> String {
    report["steps"].as_array().unwrap().iter().find(|step| step["name"] == name).unwrap()["outcome"]
        .as_str()
        .unwrap()
        .into()
}

#[tokio::test]
async fn history_comes_before_unpausing_and_a_repeat_changes_nothing() {
    let (there, here) = tokio::join!(Server::with(&[("DAGWIND_NO_SCHEDULES", "true")]), Server::start());
    let idle = "tasks: [{task_id: t, operator: EmptyOperator, pool: absent}]";
    for (dag_id, document) in [("daily", &*daily(false)), ("absent", idle), ("busy", idle), ("resting", idle)] {
        there.deploy(dag_id, document).await;
    }
    let past = (0..119).map(|day| {
        let date = chrono::NaiveDate::from_ymd_opt(2020, 1, 1).unwrap() + chrono::Days::new(day);
        let instance = json!({"task_id": "t", "state": "success", "try_number": day + 1});
        json!({"dag_run_id": format!("old{day}"), "run_type": "scheduled", "state": "success", "logical_date": format!("{date}T00:00:00Z"), "task_instances": [instance]})
    });
    there.post("/dags/daily/dagRuns/import", json!({"dag_runs": past.collect::<Value>()})).await.ok();
    for words in [
        "dags pause resting",
        "dags trigger busy",
        "pools set etl 3",
        "pools set default_pool 7",
        "variables set a 1",
        "variables set b theirs",
    ] {
        cli(&there, words).ok();
    }
    here.deploy("daily", &daily(true)).await;
    here.deploy("busy", &format!("is_paused_upon_creation: true\n{idle}")).await;
    here.deploy("resting", idle).await;
    cli(&here, "variables set b ours").ok();
    save(&here, "c.json", r#"{"db": {"conn_type": "postgres", "password": "p", "port": null, "extra": null}}"#);
    let import = |flags: &str| {
        cli(&here, &format!("import {} --airflow-password {PASSWORD} --connections c.json -o json{flags}", there.url))
    };

    let changes = async || here.get("/eventLogs").await.ok()["total_entries"].take();
    let before = changes().await;
    cli(&here, &format!("import {} --airflow-password wrong --connections c.json", there.url))
        .fails(1, &["DAGWIND_IMPORT_PASSWORD"]);
    let plan = import(" --dry-run").json();
    assert_eq!(changes().await, before);
    assert_eq!(import("").json(), plan);
    assert_eq!(outcome(&plan, "daily"), "copy 119 runs; unpause");
    assert_eq!(outcome(&plan, "resting"), "pause");
    assert!(outcome(&plan, "absent").contains("not deployed") && outcome(&plan, "busy").contains("stays paused"));

    let last = "/dags/daily/dagRuns/scheduled__2020-04-29T00:00:00+00:00";
    crate::support::eventually("the next run", async || (here.get(last).await.status == 200).then_some(())).await;
    assert_eq!(here.ended(last).await, "success");
    assert_eq!(std::fs::read_to_string(here.scratch().join("ran")).unwrap(), "2020-04-29\n");
    assert_eq!(here.task("/dags/daily/dagRuns/old117", "t").await["try_number"], 118);
    assert_eq!(here.get("/dags/busy").await.ok()["is_paused"], true);
    assert_eq!(here.get("/pools/default_pool").await.ok()["slots"], 7);
    assert_eq!(cli(&here, "variables export -").json(), json!({"a": 1, "b": "ours"}));

    let before = changes().await;
    assert_eq!(outcome(&import("").json(), "daily"), "same");
    assert_eq!(changes().await, before);
    cli(&there, "dags pause daily").ok();
    assert!(outcome(&import("").json(), "daily").contains("stays active"));
    assert_eq!(outcome(&import(" --overwrite").json(), "daily"), "pause");
    assert_eq!(cli(&here, "variables get b").ok(), "theirs\n");
}

#[test]
fn an_airflow_cfg_gives_our_settings() {
    let translate = |config: &str| Ran::of(dagwind().args(["import", "--config", "-"]), config);
    let ran = translate(
        "\u{feff}[core]\r\n# default_timezone = utc\r\ndefault_timezone = Asia/Seoul\r\nparallelism: 64\r\ndag_concurrency = 8\r\n\
         default_task_retries = 2\r\n[scheduler]\r\ncatchup_by_default = False\r\n",
    );
    let expected = [
        "DAGWIND_TIMEZONE=Asia/Seoul",
        "DAGWIND_PARALLELISM=64",
        "DAGWIND_MAX_ACTIVE_TASKS_PER_DAG=8",
        "AIRFLOW__SCHEDULER__CATCHUP_BY_DEFAULT=false",
    ];
    assert_eq!(Vec::from_iter(ran.fails(0, &["`retries`"]).out.lines().skip(1)), expected);
    translate("[core]\ndefault_timezone = system\n").fails(1, &["default_timezone is `system`"]);
    translate("[flake8]\nparallelism = 1\n").fails(1, &["no airflow.cfg"]);
}

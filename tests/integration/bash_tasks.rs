//! BashOperator, and the logs of tasks.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::support::{PASSWORD, Server, eventually};

/// Starts a run of one Bash task for each object of arguments, named `t0`, `t1` and so on.
async fn start(server: &Server, tasks: impl IntoIterator<Item = Value>) -> String {
    let complete = |(number, mut task): (usize, Value)| {
        (task["task_id"], task["operator"]) = (format!("t{number}").into(), "BashOperator".into());
        task
    };
    let tasks: Vec<Value> = tasks.into_iter().enumerate().map(complete).collect();
    server.deploy("bash", &json!({"tasks": tasks}).to_string()).await;
    server.trigger("bash", json!({})).await
}

async fn finish(server: &Server, task: Value) -> (String, String) {
    let run = start(server, [task]).await;
    (server.ended(&run).await, run)
}

#[tokio::test]
async fn a_command_behaves_as_under_bash_dash_c() {
    let commands = [
        "echo $0 $# $? $- $LINENO $SECONDS",
        ":\n:\nno-such-program",
        "set -e; echo before; false; echo after",
        "trap 'echo left with $?' EXIT; exit 7",
        "cat; echo input was empty",
        "[ -e /proc/$$/fd/3 ]; echo descriptor $?",
        "echo \"$BASH_EXECUTION_STRING\"",
        "printf '%s' 'it'\\''s \\ \"한글\" \u{1}' | od -An -tx1 | tr -d '\\n'",
        "yes | head -1; echo ${PIPESTATUS[0]}",
        "echo first; echo",
    ];
    let server = Server::start().await;
    let tasks = commands.map(|command| json!({"bash_command": format!("{{% raw %}}{command}{{% endraw %}}")}));
    let run = start(&server, tasks).await;
    server.ended(&run).await;
    for (number, command) in commands.into_iter().enumerate() {
        let mut bash = std::process::Command::new("sh");
        let direct =
            bash.args(["-c", "exec \"$(command -v bash)\" -c \"$0\" 2>&1", command]).current_dir(server.scratch());
        let direct = direct.output().unwrap();
        let (task_id, output) = (format!("t{number}"), String::from_utf8(direct.stdout).unwrap());
        let log = server.log(&run, &task_id, 1).await;
        assert!(log.contains(&format!("\n{output}")), "{command}: {output:?} is not in\n{log}");
        assert!(log.contains(&format!("exited with code {}\n", direct.status.code().unwrap())), "{command}:\n{log}");
        if direct.status.success() {
            let last = output.lines().last().unwrap().trim_end();
            assert_eq!(server.xcom(&run, &task_id, "return_value").await, last, "{command}");
        }
    }
}

#[tokio::test]
async fn a_command_may_be_longer_than_an_argument_can() {
    let server = Server::start().await;
    let (_, run) = finish(&server, json!({"bash_command": format!("echo {} | wc -c", "x".repeat(500_000))})).await;
    assert_eq!(server.xcom(&run, "t0", "return_value").await, "500001");
}

#[tokio::test]
async fn each_command_gets_an_empty_folder_that_is_then_deleted() {
    let server = Server::start().await;
    let run = start(&server, vec![json!({"bash_command": "[ -z \"$(ls -A)\" ] && touch used && pwd"}); 8]).await;
    assert_eq!(server.ended(&run).await, "success");
    let folder = server.xcom(&run, "t7", "return_value").await;
    eventually("the folder to go", async || (!Path::new(folder.as_str().unwrap()).exists()).then_some(())).await;
}

#[tokio::test]
async fn a_background_process_that_keeps_the_output_open_does_not_hang_the_task() {
    let server = Server::start().await;
    let (state, run) = finish(&server, json!({"bash_command": "sleep 600 & (sleep 0.2; echo late) &"})).await;
    assert_eq!(state, "success");
    assert_eq!(server.xcom(&run, "t0", "return_value").await, "late");
}

#[tokio::test]
async fn output_in_another_encoding_is_decoded() {
    let server = Server::start().await;
    let (_, run) =
        finish(&server, json!({"bash_command": r"printf '\xc7\xd1\xb1\xdb'", "output_encoding": "cp949"})).await;
    assert_eq!(server.xcom(&run, "t0", "return_value").await, "한글");
}

#[tokio::test]
async fn a_task_is_handed_none_of_the_servers_secrets() {
    let key = "a long key that signs and encrypts everything";
    let variables = [("DAGWIND_SECRET_KEY", key), ("COPY", key), ("PGPASSWORD", "for-the-server"), ("SHOP", "north")];
    let server = Server::with(&variables).await;
    let (_, run) = finish(&server, json!({"bash_command": "env; tr '\\0' '\\n' < /proc/$$/environ"})).await;
    let log = server.log(&run, "t0", 1).await;
    assert!(log.contains("SHOP=north"), "{log}");
    for secret in [key, "for-the-server", PASSWORD, server.database_url()] {
        assert!(!log.contains(secret), "{secret} is in\n{log}");
    }
}

#[tokio::test]
async fn a_log_can_be_read_while_its_task_runs() {
    let server = Server::start().await;
    let command = "printf 'under %s' way; until [ -e $SCRATCH/go ]; do sleep 0.05; done";
    let run = start(&server, [json!({"bash_command": command})]).await;
    eventually("the output", async || server.log(&run, "t0", 1).await.contains("under way").then_some(())).await;
    fs::write(server.scratch().join("go"), "").unwrap();
    assert_eq!(server.ended(&run).await, "success");
}

#[tokio::test]
async fn a_log_past_its_limit_keeps_its_beginning_and_its_end() {
    let server = Server::with(&[("DAGWIND_MAX_LOG_BYTES", "1000000")]).await;
    let (_, run) = finish(&server, json!({"bash_command": "seq 2000000"})).await;
    assert_eq!(server.xcom(&run, "t0", "return_value").await, "2000000");
    let log = server.log(&run, "t0", 1).await;
    assert!((990_000..=1_000_000).contains(&log.len()), "{} bytes", log.len());
    let lines =
        |numbers: std::ops::RangeInclusive<u32>| numbers.map(|number| format!("{number}\n")).collect::<String>();
    assert!(log.contains(&lines(1..=80_000)) && log.contains(&lines(1_940_000..=2_000_000)));
    assert!(log.contains("DAGWIND_MAX_LOG_BYTES"));
}

#[tokio::test]
async fn a_last_line_past_the_xcom_limit_fails_only_a_task_that_pushes_it() {
    let server = Server::with(&[("DAGWIND_MAX_XCOM_BYTES", "1000")]).await;
    let task = |pushes| json!({"bash_command": "seq -s, 1000", "do_xcom_push": pushes});
    let run = start(&server, [task(true), task(false)]).await;
    server.reaches(&run, "t1", "success").await;
    server.reaches(&run, "t0", "failed").await;
    assert!(server.log(&run, "t0", 1).await.contains("DAGWIND_MAX_XCOM_BYTES"));
}

#[tokio::test]
async fn secrets_are_masked_even_when_printed_in_pieces() {
    let server = Server::with(&[("AIRFLOW_CONN_SHOP", "postgres://clerk:opensesame@db/shop")]).await;
    server.post("/variables", json!({"key": "api_key", "value": "abracadabra"})).await.ok();
    let command = "echo {{ conn.shop.login }} {{ conn.shop.password }}; key={{ var.value.api_key }}; \
                   printf \"[${key:0:4}\"; sleep 0.5; echo \"${key:4}]\"";
    let (_, run) = finish(&server, json!({"bash_command": command})).await;
    let (log, task) = (server.log(&run, "t0", 1).await, server.task(&run, "t0").await);
    assert!(log.contains("\nclerk ***\n[***]\n"), "{log}");
    assert!(task["rendered_fields"]["bash_command"].as_str().unwrap().starts_with("echo clerk ***; key=***;"));
    assert!(!log.contains("opensesame") && !log.contains("abra"), "{log}");
}

#[tokio::test]
async fn a_script_is_read_from_beside_its_document_as_an_editor_saved_it() {
    let server = Server::start().await;
    server.write("jobs/greet.sh", "\u{feff}name={{ params.name }}\r\necho hello $name\r\n");
    let tasks = "tasks: [{task_id: greet, operator: BashOperator, bash_command: greet.sh}]";
    server.write("jobs/greet.yaml", &format!("dag_id: greet\nparams: {{name: 민준}}\n{tasks}"));
    eventually("the DAG to load", async || (server.get("/dags/greet").await.status == 200).then_some(())).await;
    let run = server.trigger("greet", json!({})).await;
    assert_eq!(server.ended(&run).await, "success");
    assert_eq!(server.xcom(&run, "greet", "return_value").await, "hello 민준");
}

#[tokio::test]
async fn an_alert_is_told_the_cause_and_the_last_lines_and_its_own_failure_changes_nothing() {
    let server = Server::start().await;
    let alerts = json!([
        {"operator": "BashOperator", "bash_command": "exit 5"},
        {
            "operator": "BashOperator",
            "bash_command": "cd $SCRATCH; echo \"$TEXT\" > draft; mv draft alert",
            "env": {"TEXT": "{{ ti.task_id }}: {{ exception }}\n{{ log_tail }}"},
        },
    ]);
    let (state, run) = finish(&server, json!({"bash_command": "seq 100; exit 3", "on_failure": alerts})).await;
    let alert = eventually("the alert", async || fs::read_to_string(server.scratch().join("alert")).ok()).await;
    assert!(alert.starts_with("t0: The command exited with code 3\n"), "{alert}");
    assert!(alert.contains("\n99\n100\n") && !alert.contains("\n50\n"), "{alert}");
    let is_logged = async || server.log(&run, "t0", 1).await.contains("exited with code 5").then_some(());
    eventually("the failed alert to be logged", is_logged).await;
    assert_eq!(state, "failed");
}

#[tokio::test]
async fn mapped_arguments_are_templates_only_where_the_author_wrote_them() {
    let server = Server::start().await;
    let document = r#"
default_args: {operator: BashOperator}
tasks:
  - task_id: plan
    expand:
      bash_command: ["echo 'echo {{ dag.dag_id }} $N'", "echo 'echo {''{ ds }''} $N'"]
  - task_id: work
    map_index_template: "part {{ ti.map_index }}"
    expand:
      bash_command: {output: plan}
      env: [{N: one}, {N: two}]
"#;
    server.deploy("mapped", document).await;
    let run = server.trigger("mapped", json!({})).await;
    assert_eq!(server.ended(&run).await, "success");
    for (index, expected) in ["mapped one", "mapped two", "{{ ds }} one", "{{ ds }} two"].into_iter().enumerate() {
        let instance = format!("{run}/taskInstances/work");
        let returned = server.get(&format!("{instance}/xcomEntries/return_value?map_index={index}")).await.ok();
        assert_eq!(returned["value"], expected);
        assert_eq!(
            server.get(&format!("{instance}/{index}")).await.ok()["rendered_map_index"],
            format!("part {index}")
        );
    }
}

#[tokio::test]
async fn tasks_in_an_expanded_group_see_its_values() {
    let server = Server::start().await;
    let document = r#"
default_args: {operator: BashOperator}
tasks:
  - task_id: list
    expand:
      bash_command: [echo seoul, "echo {{ params.city }}"]
groups:
  - group_id: store
    expand: {city: {output: list}, shift: [1, 2]}
    tasks: [{task_id: load, bash_command: "echo {{ group.city }} {{ group.shift }}"}]
"#;
    server.deploy("grouped", document).await;
    let run = server.trigger("grouped", json!({"city": "it's; x"})).await;
    assert_eq!(server.ended(&run).await, "success");
    for (index, expected) in ["seoul 1", "seoul 2", "it's; x 1", "it's; x 2"].into_iter().enumerate() {
        let returned = format!("{run}/taskInstances/store.load/xcomEntries/return_value?map_index={index}");
        assert_eq!(server.get(&returned).await.ok()["value"], expected);
    }
}

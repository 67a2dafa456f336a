use std::{fs, process::Command};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::Ran;
use crate::support::{Process, dagwind, eventually, free_port, is_alive, python};

/// `dags test` in a folder of `files`, with a temporary folder of its own and the settings of some other server.
fn trial(files: &[(&str, &str)], words: &str) -> (TempDir, Command) {
    let root = tempfile::tempdir().unwrap();
    ["dags", "tmp"].iter().for_each(|name| fs::create_dir(root.path().join(name)).unwrap());
    for (name, content) in files {
        fs::write(root.path().join("dags").join(name), content.replace("$ROOT", root.path().to_str().unwrap()))
            .unwrap();
    }
    let mut command = dagwind();
    command.args(["dags", "test"]).args(words.split(' ')).current_dir(root.path().join("dags"));
    command
        .env("TMPDIR", root.path().join("tmp"))
        .env("DAGWIND_HOME", root.path().join("home"))
        .env("DAGWIND_PYTHON", python());
    command.env("DAGWIND_DATABASE_URL", format!("postgresql://127.0.0.1:{}/production", free_port()));
    (root, command)
}

#[track_caller]
fn assert_nothing_is_left(root: &TempDir) {
    let left: Vec<_> = fs::read_dir(root.path().join("tmp")).unwrap().collect();
    assert!(left.is_empty() && !root.path().join("home").exists(), "{left:?}");
    let folders =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|process| fs::read_link(process.path().join("cwd")).ok());
    assert_eq!(folders.filter(|folder| folder.starts_with(root.path())).count(), 0, "a process lives on");
}

#[test]
fn one_run_of_one_dag_is_made_and_its_logs_are_printed() {
    let wanted = r#"
import pendulum, helper
from airflow.decorators import dag, task
from airflow.models import Variable

@dag(schedule="@daily", start_date=pendulum.datetime(2020, 1, 1))
def wanted():
    @task(pool="unknown")
    def work(ds=None, params=None):
        open("$ROOT/ran", "a").write(ds)
        print(helper.WORD, Variable.get("city"), params["n"])
        raise ValueError("boom")
    work()
wanted()
"#;
    let other = "dag_id: other\nschedule: '* * * * *'\nstart_date: 2020-01-01\ntasks: [{task_id: t, operator: BashOperator, bash_command: 'echo other >> $ROOT/ran'}]";
    let files = [
        ("wanted.py", wanted),
        ("helper.py", "WORD = 'hello'"),
        ("other.yaml", other),
        ("broken.py", "from airflow import DAG\n1 / 0"),
        ("v.env", "city=Seoul"),
    ];
    let (root, mut command) = trial(&files, r#"wanted 2021-02-03 -c {"n":4} --variables v.env"#);
    let ran = Ran::of(&mut command, "").fails(1, &["Leaving out broken.py", "The run failed"]);
    assert!(ran.out.contains("work | hello Seoul 4\n") && ran.out.contains("ValueError: boom"), "{ran:#?}");
    assert_eq!(fs::read_to_string(root.path().join("ran")).unwrap(), "2021-02-03");
    assert_nothing_is_left(&root);
}

#[tokio::test]
async fn an_interrupt_stops_the_task_and_the_server() {
    let slow =
        "dag_id: slow\ntasks: [{task_id: t, operator: BashOperator, bash_command: 'echo pid $$; exec sleep 600'}]";
    let (root, mut command) = trial(&[("slow.yaml", slow)], "slow.yaml");
    let mut process = Process::spawn(&mut command, root.path().join("output"));
    let pid = async || process.output().lines().find_map(|line| line.strip_prefix("t | pid ")?.parse().ok());
    let pid = eventually("the task to start", pid).await;
    process.signal(Signal::SIGINT);
    assert_eq!(process.exited().await.code(), Some(1));
    assert!(!is_alive(pid));
    assert_nothing_is_left(&root);
}

//! DAG documents, and the checks that the DAGs of Python files share with them.

mod analysis;
mod files;
mod problems;
mod python;
mod reading;
mod reference;

use chrono_tz::Tz;
use dagwind::{
    document::{Problem, Source, from_text},
    model::{dag::DagSpec, limits::InputLimits, task::TaskSpec, time::Timestamp},
};

/// A document that uses nearly everything.
const SAMPLE: &str = include_str!("sample.yaml");

fn source() -> Source<'static> {
    Source {
        file: "dags/orders.yaml",
        timezone: Tz::UTC,
        limits: &InputLimits::DEFAULT,
        default_dag_id: Some("orders"),
        read_file: &|_| None,
    }
}

fn read(text: &str) -> DagSpec {
    from_text(text.as_bytes(), &source()).unwrap_or_else(|problems| panic!("{problems:#?}"))
}

fn problems(text: impl AsRef<[u8]>) -> Vec<Problem> {
    from_text(text.as_ref(), &source()).map(drop).expect_err("it has a fault")
}

/// A document of these top-level lines and one task.
fn with_task(top: &str) -> String {
    format!("{top}\ntasks: [{{task_id: a, operator: EmptyOperator}}]")
}

fn task<'a>(spec: &'a DagSpec, task_id: &str) -> &'a TaskSpec {
    spec.tasks.iter().find(|task| &*task.task_id == task_id).expect("the task is there")
}

fn upstream(spec: &DagSpec, task_id: &str) -> String {
    task(spec, task_id).upstream.join(" ")
}

fn at(text: &str) -> Timestamp {
    text.parse().expect("it is a moment")
}

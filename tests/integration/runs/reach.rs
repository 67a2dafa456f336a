use dagwind::{
    document::{self, Source},
    model::limits::InputLimits,
    rules::{graph::Graph, reach::Reach},
};

const DOCUMENT: &str = "
default_args: {operator: EmptyOperator}
tasks:
  - {task_id: first}
  - {task_id: up, is_setup: true, upstream: [first]}
  - {task_id: work, upstream: [up]}
  - {task_id: down, is_teardown: true, upstream: [up, work]}
  - {task_id: after, upstream: [work]}
  - {task_id: open, is_setup: true}
  - {task_id: last, upstream: [after, open]}
";

#[test]
fn a_clear_takes_setups_and_teardowns_along_and_a_mark_does_not() {
    let limits = InputLimits::DEFAULT;
    let source = Source {
        file: "dag.yaml",
        timezone: chrono_tz::UTC,
        limits: &limits,
        default_dag_id: Some("d"),
        read_file: &|_| None,
    };
    let spec = document::from_text(DOCUMENT.as_bytes(), &source).unwrap();
    let graph = Graph::new(&spec);
    for (why, task, (upstream, downstream), cleared, marked) in [
        ("work needs its setup, and that its teardown", "work", (false, false), "up work down", "work"),
        ("a task past the teardown's reach needs neither", "after", (false, false), "after", "after"),
        ("a setup is torn down again", "up", (false, false), "up down", "up"),
        ("a teardown goes alone", "down", (false, false), "down", "down"),
        ("a setup with no teardown serves all below it", "last", (false, false), "open last", "last"),
        ("downstream tasks bring their own setups", "after", (false, true), "after open last", "after last"),
        (
            "upstream setups bring their teardowns",
            "after",
            (true, false),
            "first up work down after",
            "first up work after",
        ),
    ] {
        let (reach, named) = (Reach { upstream, downstream }, [graph.find(task).unwrap()].into());
        let names = |tasks: std::collections::BTreeSet<usize>| {
            tasks.into_iter().map(|task| &*spec.tasks[task].task_id).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(names(reach.cleared(&spec, &graph, &named)), cleared, "{why}");
        assert_eq!(names(reach.marked(&graph, &named)), marked, "{why}");
    }
}

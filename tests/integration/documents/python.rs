//! The DAGs that Python files hand in.

use dagwind::{
    bundle::Reading,
    document::{Code, Problem, from_python},
    model::{dag::DagSpec, job::ParsedFile, limits::InputLimits, task::Runner},
};
use serde_json::{Value, json, to_value};

use super::{SAMPLE, read, upstream};

fn load(stored: Value) -> Result<DagSpec, Vec<Problem>> {
    from_python(stored, "orders.py", &InputLimits::DEFAULT)
}

fn bash(task_id: &str, command: &str) -> Value {
    json!({"task_id": task_id, "operator": "BashOperator", "arguments": {"bash_command": command}})
}

#[test]
fn a_stored_dag_comes_back_unchanged() {
    let spec = read(SAMPLE);
    assert_eq!(load(to_value(&spec).unwrap()), Ok(spec));
}

#[test]
fn a_template_that_only_jinja2_can_judge_moves_its_task_to_python() {
    let spec = load(json!({"dag_id": "d", "tasks": [bash("a", "echo {{ ds }}"), bash("b", "echo {{ ds")]})).unwrap();
    assert_eq!([spec.tasks[0].runner, spec.tasks[1].runner], [Runner::Builtin, Runner::Python]);
    let expand = json!({"product": {"bash_command": {"values": ["ls", "echo {{ ds | own_filter }}"]}}});
    let spec = load(json!({"dag_id": "d", "tasks": [{"task_id": "a", "operator": "BashOperator", "expand": expand}]}));
    assert_eq!(spec.unwrap().tasks[0].runner, Runner::Python);
}

#[test]
fn what_an_expansion_reads_is_put_upstream() {
    let over_list = json!({"product": {"bash_command": {"output": "list"}}});
    let spec = load(json!({
        "dag_id": "d",
        "groups": [{"group_id": "g", "expand": over_list}],
        "tasks": [
            bash("list", "ls"),
            {"task_id": "each", "operator": "BashOperator", "expand": over_list},
            {"task_id": "g.first", "operator": "Mine", "runner": "python", "group": "g"},
            {"task_id": "g.second", "operator": "Mine", "runner": "python", "group": "g", "upstream": ["g.first"]},
        ],
    }))
    .unwrap();
    assert_eq!(["each", "g.first", "g.second"].map(|id| upstream(&spec, id)), ["list", "list", "g.first"]);
}

#[test]
fn faults_name_the_dag_and_the_task() {
    let found = load(json!({
        "dag_id": "d",
        "timing": {"schedule": {"kind": "intervals", "ticks": {"cron": {"expression": "daily"}}}},
        "params": {"n": {"default": null, "schema": {"type": "integer"}}},
        "tasks": [{"task_id": "a", "operator": "BashOperator", "upstream": ["a", "b"]}],
    }))
    .unwrap_err();
    let codes: Vec<Code> = found.iter().map(|problem| problem.code).collect();
    let expected =
        [Code::InvalidSchedule, Code::UnknownUpstream, Code::Cycle, Code::MissingArgument, Code::InvalidParam];
    assert_eq!(codes, expected);
    assert_eq!(found[3].to_string(), "orders.py: DAG `d`, task `a`: BashOperator needs `bash_command`");
}

#[test]
fn a_dag_that_is_only_triggered_may_leave_a_param_to_its_triggers() {
    let spec = load(json!({"dag_id": "d", "params": {"n": {"default": null, "schema": {"type": "integer"}}}})).unwrap();
    assert_eq!(spec.params["n"].default, Some(Value::Null));
}

#[test]
fn a_dag_that_a_worker_could_not_be_sent_is_refused() {
    let mut stored = to_value(read(SAMPLE)).unwrap();
    stored["params"]["store"]["default"] = (0..100).fold(json!(1), |inner, _| json!([inner]));
    let found = load(stored).unwrap_err();
    assert!(found[0].code == Code::LimitExceeded && found[0].message.contains("100 levels"), "{found:?}");
}

#[test]
fn a_file_in_another_encoding_is_told_so() {
    for error in [
        "SyntaxError: source code string cannot contain null bytes\n",
        "SyntaxError: (unicode error) 'utf-8' codec can't decode byte 0xc1 in position 0: invalid start byte\n",
    ] {
        let parsed = ParsedFile { error: Some(error.into()), ..ParsedFile::default() };
        assert!(Reading::of_python(parsed, &InputLimits::DEFAULT).problems[0].message.ends_with("save it as UTF-8"));
    }
}

//! What a faulty document is told.

use dagwind::{
    document::{Code, Source, from_text},
    model::limits::InputLimits,
};

use super::{problems, source, with_task};

#[test]
fn every_problem_is_reported_at_once_with_its_line() {
    let found = problems(
        "schedule: 0 25 * * *
catchupp: true
default_args:
  catchup: false
tasks:
  - task_id: extract
    operator: BashOperator
    bash_comand: ls
    retries: many
    trigger_rule: all_sucess
  - task_id: load
    operator: BashOperater
    upstream:
      - extrct
      - clean
  - {task_id: clean, operator: EmptyOperator, upstream: load}
  - {task_id: extract, operator: EmptyOperator}
",
    );
    let expected = [
        (1, Code::InvalidSchedule, "the hour is \"25\", but must be from 0 to 23"),
        (2, Code::UnknownArgument, "did you mean `catchup`?"),
        (4, Code::UnknownArgument, "move it to the top level"),
        (6, Code::MissingArgument, "task `extract`: BashOperator needs `bash_command`"),
        (8, Code::UnknownArgument, "did you mean `bash_command`?"),
        (9, Code::InvalidArgument, "expected a whole number from 0 to 65535, but found string \"many\""),
        (10, Code::InvalidArgument, "did you mean `all_success`?"),
        (12, Code::UnknownOperator, "did you mean `BashOperator`?"),
        (14, Code::UnknownUpstream, "did you mean `extract`?"),
        (16, Code::Cycle, "clean -> load -> clean"),
        (17, Code::DuplicateId, "has the same id"),
    ];
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (problem, (line, code, ending)) in found.iter().zip(expected) {
        assert_eq!((problem.line, problem.code), (Some(line), code), "{problem}");
        assert!(problem.message.ends_with(ending), "{problem}");
    }
    assert!(found[0].to_string().starts_with("dags/orders.yaml:1: "));
}

#[track_caller]
fn has_one(text: &str, code: Code, words: &str) {
    let found = problems(text);
    assert!(matches!(&found[..], [one] if one.code == code && one.message.contains(words)), "{text}\n{found:#?}");
}

#[test]
fn each_fault_of_the_dag_is_named() {
    for (top, code, words) in [
        ("dag_id: other", Code::InvalidId, "deployed as `orders`"),
        ("timezone: Seoul", Code::InvalidSchedule, "did you mean `Asia/Seoul`?"),
        ("start_date: 01/02/2027", Code::InvalidArgument, "not clearly one"),
        ("start_date: 27-01-02", Code::InvalidArgument, "not clearly one"),
        ("default_args: {start_date: soon}", Code::InvalidArgument, "`soon` is not a date"),
        ("start_date: 2027-02-01\nend_date: 2027-01-01", Code::InvalidSchedule, "before `start_date`"),
        ("schedule: 0", Code::InvalidSchedule, "more than zero"),
        ("schedule: ['0 4 * * *']", Code::InvalidSchedule, "under `at`"),
        ("schedule: {every: 1h, at: 1h}", Code::InvalidSchedule, "only one of"),
        ("schedule: []", Code::InvalidSchedule, "is empty"),
        ("schedule: @daily", Code::Syntax, "needs quotes"),
        ("catchup:\u{a0}true", Code::Syntax, "no-break"),
        ("\u{a0}catchup: true", Code::UnknownArgument, "no-break"),
        ("catchup: no", Code::InvalidArgument, "true or false"),
        ("catchup: true\ncatchup: false", Code::Syntax, "catchup"),
        ("concurrency: 1\nmax_active_tasks: 2", Code::InvalidArgument, "two of its names"),
        ("params: {n: {default: 0, minimum: 1}}", Code::InvalidParam, "param `n`: 0 is less than"),
        ("params: {n: {schema: {type: whole}}}", Code::InvalidParam, "schema is not valid"),
        ("params: {n: {default: 1, minimun: 1}}", Code::UnknownArgument, "did you mean `minimum`?"),
        ("schedule: 1h\nparams: {n: {type: integer}}", Code::InvalidParam, "needs a default"),
        ("access_control: {ops: [can_fly]}", Code::InvalidArgument, "`can_fly` is none of"),
        ("on_failure: {operator: FileSensor, filepath: x}", Code::InvalidArgument, "cannot be an action"),
        ("on_failure: [{operator: BashOperator}]", Code::MissingArgument, "`on_failure`: BashOperator needs"),
        ("description: !Ref other", Code::Syntax, "starts with `!` needs quotes"),
        ("groups: [{group_id: g}]", Code::MissingArgument, "at least one task"),
    ] {
        has_one(&with_task(top), code, words);
    }
    has_one("", Code::Syntax, "is a mapping");
    has_one("tasks: []", Code::MissingArgument, "at least one task");
}

#[test]
fn each_fault_of_a_task_is_named() {
    for (keys, code, words) in [
        ("bash_command: ls, upstream: t", Code::Cycle, "waits for itself"),
        ("bash_command: ls, depends_on: x", Code::UnknownArgument, "in `upstream`"),
        ("bash_command: ls, poke_interval: 1", Code::UnknownArgument, "no argument `poke_interval`"),
        ("bash_command: ls, on_failure_callback: f", Code::UnknownArgument, "did you mean `on_failure`?"),
        ("bash_command: ls, env: {PORT: 80}", Code::InvalidArgument, "put it in quotes"),
        ("bash_command: ls, pool_slots: 0", Code::InvalidArgument, "1 or more"),
        ("bash_command: ls, retry_delay: soon", Code::InvalidArgument, "not a duration"),
        ("bash_command: ls, is_setup: true, is_teardown: true", Code::InvalidArgument, "both"),
        ("bash_command: load.sh", Code::MissingFile, "`load.sh`"),
        ("bash_command: ls, expand: {bash_command: [a]}", Code::InvalidExpansion, "both given and expanded"),
        ("expand: {bash_command: [ls, load.sh]}", Code::MissingFile, "`load.sh`"),
        ("expand_kwargs: [{bash_command: '{{ ds | nope }}'}]", Code::InvalidTemplate, "`nope`"),
        ("expand: {bash_command: [a, 1]}", Code::InvalidArgument, "found integer `1`"),
        ("expand: {bash_command: {output: nobody}}", Code::UnknownUpstream, "`nobody`"),
        ("expand_kwargs: [{bash_command: a}, {cwd: b}]", Code::MissingArgument, "needs `bash_command`"),
    ] {
        has_one(&format!("tasks: [{{task_id: t, operator: BashOperator, {keys}}}]"), code, words);
    }
    has_one("tasks: [{task_id: a b, operator: EmptyOperator}]", Code::InvalidId, "holds ' '");
    has_one("tasks: [{task_id: a, operator: PythonOperator}]", Code::UnknownOperator, "in a Python file");
    has_one("tasks:\n  - task_id: a\n    bash_command: {{ ds }} x", Code::Syntax, "needs quotes");
    let inner = "{task_id: t, operator: BashOperator, expand: {bash_command: [a]}}";
    has_one(&format!("groups: [{{group_id: g, expand: {{x: [1]}}, tasks: [{inner}]}}]"), Code::NestedExpansion, "`g`");
    let rows = "groups: [{group_id: g, expand_kwargs: [1], tasks: [{task_id: t, operator: EmptyOperator}]}]";
    has_one(rows, Code::InvalidExpansion, "must be a mapping");
}

#[test]
fn a_broken_template_is_a_problem_at_any_depth() {
    for (keys, field) in
        [("bash_command: 'echo {{ ds'", "`bash_command`"), ("bash_command: ls, env: {A: '{% if %}'}", "`env`")]
    {
        has_one(&format!("tasks: [{{task_id: t, operator: BashOperator, {keys}}}]"), Code::InvalidTemplate, field);
    }
}

#[test]
fn input_past_a_limit_is_refused_by_the_name_of_its_setting() {
    let limits = InputLimits { max_body_bytes: 20_000, max_tasks: 300, max_map_length: 3, ..InputLimits::DEFAULT };
    let tasks = |count| (0..count).map(|n| format!("{{task_id: t{n}}}")).collect::<Vec<_>>().join(",");
    let levels = (1..30).map(|n| format!("x-{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1));
    let empty = "default_args: {operator: EmptyOperator}";
    for (why, text, setting) in [
        ("size", "#".repeat(20_001), "DAGWIND_MAX_BODY_BYTES"),
        ("alias bomb", format!("x-0: &a0 [1]\n{}", levels.collect::<String>()), "DAGWIND_MAX_BODY_BYTES"),
        ("long aliases", format!("x-a: &a {}\nx-b: [*a, *a, *a]", "a".repeat(9000)), "DAGWIND_MAX_BODY_BYTES"),
        ("nesting", format!("x-a: {}{}", "[".repeat(5000), "]".repeat(5000)), "nested past the limit"),
        ("tasks", format!("tasks: [{}]", tasks(301)), "DAGWIND_MAX_TASKS"),
        (
            "defaults",
            format!("default_args: {{doc_md: {}}}\ntasks: [{}]", "a".repeat(9000), tasks(20)),
            "DAGWIND_MAX_BODY_BYTES",
        ),
        (
            "edges",
            format!(
                "{empty}\ngroups: [{{group_id: a, tasks: [{0}]}}, {{group_id: b, upstream: a, tasks: [{0}]}}]",
                tasks(100)
            ),
            "DAGWIND_MAX_BODY_BYTES",
        ),
        (
            "instances",
            "tasks: [{task_id: t, operator: BashOperator, expand: {bash_command: [a, b], cwd: [c, d]}}]".to_owned(),
            "DAGWIND_MAX_MAP_LENGTH",
        ),
    ] {
        let found = from_text(text.as_bytes(), &Source { limits: &limits, ..source() }).map(drop).expect_err(why);
        assert!(found[0].code == Code::LimitExceeded && found[0].message.contains(setting), "{why}: {found:#?}");
    }
}

#[test]
fn a_flood_of_problems_is_cut_short() {
    let tasks: String = (0..500).map(|n| format!("  - task_id: t{n}\n")).collect();
    let found = problems(format!("tasks:\n{tasks}"));
    assert_eq!(found.len(), 101);
    assert!(found[100].message.contains("there are more"));
}

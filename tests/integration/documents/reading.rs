//! What a sound document becomes.

use chrono_tz::Tz;
use dagwind::{
    document::{Source, from_text},
    model::{
        state::Occasion,
        task::{Role, Runner, SensorMode, TriggerRule},
        time::Span,
    },
};
use serde_json::{json, to_value};

use super::{SAMPLE, at, read, source, task, upstream, with_task};

#[test]
fn a_document_is_active_and_unscheduled_unless_it_says_otherwise() {
    let spec = read(&with_task(""));
    assert_eq!(&*spec.dag_id, "orders");
    assert_eq!(spec.timing, Default::default());
    assert!(!spec.is_paused_upon_creation);
    assert_eq!(spec.tasks[0].runner, Runner::Nothing);
}

#[test]
fn the_arguments_of_the_dag_are_read_under_airflows_names() {
    let spec = read(SAMPLE);
    assert_eq!(spec.timing.start_date, Some(at("2026-12-31T15:00:00Z")));
    assert_eq!((spec.max_active_tasks, spec.deadline), (Some(4), Some(Span::seconds(7200))));
    assert_eq!(to_value(&spec.access_control).unwrap(), json!({"analysts": {"DAGs": ["can_read"]}}));
    let params = json!({
        "store": {"default": 1},
        "country": {"default": "no"},
        "code": {"default": "010"},
        "limit": {"default": 10, "schema": {"type": "integer", "minimum": 1}},
    });
    assert_eq!(to_value(&spec.params).unwrap(), params);
}

#[test]
fn defaults_reach_the_tasks_that_take_them_and_the_nearest_wins() {
    let spec = read(SAMPLE);
    let (wait, list) = (task(&spec, "wait"), task(&spec, "list"));
    assert_eq!([wait, list, task(&spec, "load.copy")].map(|task| task.retry.retries), [2, 0, 5]);
    assert_eq!((list.retry.delay, list.max_active_tis_per_dag), (Span::seconds(30), Some(3)));
    let sensor = wait.sensor.unwrap();
    assert_eq!((sensor.poke_interval, sensor.mode), (Span::seconds(10), SensorMode::Reschedule));
    assert_eq!((list.sensor, &list.arguments["append_env"]), (None, &json!(true)));
    assert!(!wait.arguments.contains_key("append_env"));
}

#[test]
fn a_start_date_among_the_defaults_is_the_dags() {
    let text = with_task("default_args: {start_date: 2027-01-01}");
    let spec = from_text(text.as_bytes(), &Source { timezone: Tz::Europe__Berlin, ..source() }).unwrap();
    assert_eq!((spec.timing.start_date, spec.tasks[0].start_date), (Some(at("2026-12-31T23:00:00Z")), None));
}

#[test]
fn pools_roles_and_actions_are_kept() {
    let spec = read(SAMPLE);
    let pools = json!([{"pool": "disk", "slots": 2}, {"pool": "network", "slots": 1}]);
    assert_eq!(to_value(&task(&spec, "list").pools).unwrap(), pools);
    assert_eq!(task(&spec, "load.open").role, Role::Setup);
    assert_eq!(task(&spec, "load.close").trigger_rule, TriggerRule::AllDoneSetupSuccess);
    let actions = &task(&spec, "report").reactions.actions;
    let actions: Vec<_> = actions.iter().map(|action| (action.on, &*action.operator)).collect();
    assert_eq!(actions, [(Occasion::Retry, "BashOperator"), (Occasion::Failure, "EmailOperator")]);
}

#[test]
fn a_group_is_entered_at_its_first_tasks_and_left_before_its_teardown() {
    let spec = read(SAMPLE);
    assert_eq!(upstream(&spec, "load.open"), "wait");
    assert_eq!(upstream(&spec, "load.copy"), "load.open");
    assert_eq!(upstream(&spec, "report"), "load.copy list", "what it is expanded over is upstream too");
}

#[test]
fn names_are_looked_for_from_the_innermost_group_outwards() {
    let spec = read(
        "
default_args: {operator: EmptyOperator}
tasks:
  - {task_id: a}
  - {task_id: end, upstream: outer, upstream_labels: {outer: done}}
groups:
  - group_id: outer
    tasks:
      - {task_id: a, upstream: a}
      - {task_id: z, upstream: inner}
    groups:
      - {group_id: inner, upstream: a, tasks: [{task_id: b}, {task_id: c}]}
      - {group_id: bare, prefix_group_id: false, tasks: [{task_id: d}]}
",
    );
    assert_eq!(upstream(&spec, "outer.a"), "a");
    assert_eq!(upstream(&spec, "outer.inner.c"), "outer.a");
    assert_eq!(upstream(&spec, "outer.z"), "outer.inner.b outer.inner.c");
    assert_eq!(upstream(&spec, "end"), "outer.z outer.d");
    assert_eq!(task(&spec, "end").labels["outer.d"], "done");
}

#[test]
fn each_way_to_write_a_schedule_is_understood() {
    let daily = json!({"cron": {"expression": "@daily"}});
    let never = json!({"kind": "never"});
    let every = |period| json!({"kind": "intervals", "ticks": {"every": period}});
    for (written, schedule, datasets) in [
        ("null", never.clone(), json!(null)),
        ("'@once'", json!({"kind": "once"}), json!(null)),
        ("'@continuous'", json!({"kind": "continuous"}), json!(null)),
        ("90", every(json!({"span": 90.0})), json!(null)),
        ("1h 30m", every(json!({"span": 5400.0})), json!(null)),
        ("3 months", every(json!({"months": 3, "span": 0.0})), json!(null)),
        (
            "{at: ['@daily'], lookback: 1h}",
            json!({"kind": "at_ticks", "ticks": [daily], "lookback": {"span": 3600.0}}),
            json!(null),
        ),
        ("{dates: [2027-05-01]}", json!({"kind": "events", "dates": ["2027-05-01T00:00:00Z"]}), json!(null)),
        ("[a, {any: [b, c]}]", never, json!({"all": [{"uri": "a"}, {"any": [{"uri": "b"}, {"uri": "c"}]}]})),
        ("{every: '@daily', datasets: a}", json!({"kind": "intervals", "ticks": daily}), json!({"uri": "a"})),
    ] {
        let spec = read(&with_task(&format!("schedule: {written}")));
        assert_eq!(json!([spec.timing.schedule, spec.datasets]), json!([schedule, datasets]), "{written}");
    }
}

#[test]
fn ten_thousand_tasks_may_share_one_anchor() {
    let mut text = "x-step: &step {operator: BashOperator, bash_command: 'echo {{ ds }}'}\ntasks:\n".to_owned();
    text += "  - {<<: *step, task_id: t0}\n";
    text.extend((1..10_000).map(|n| format!("  - {{<<: *step, task_id: t{n}, upstream: t{}}}\n", n - 1)));
    assert_eq!(upstream(&read(&text), "t9999"), "t9998");
}

#[test]
fn an_operator_argument_may_have_a_former_name_or_undo_its_default() {
    let spec = read(
        "default_args: {append_env: true}
tasks:
  - {task_id: day, operator: DayOfWeekSensor, week_day: 1, use_task_execution_day: true}
  - {task_id: bare, operator: BashOperator, bash_command: ls, append_env: null}",
    );
    assert_eq!(task(&spec, "day").arguments["use_task_logical_date"], true);
    assert_eq!(json!(task(&spec, "bare").arguments), json!({"bash_command": "ls"}));
}

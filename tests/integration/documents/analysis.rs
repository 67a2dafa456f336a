//! Warnings, and the ties between DAGs.

use dagwind::document::{catchup_warning, dependencies, sensor_warnings, wiring_warnings};

use super::{at, read, with_task};

const NOW: &str = "2027-01-02T12:00:00Z";

#[test]
fn a_schedule_of_none_may_be_spelt_as_in_python() {
    assert_eq!(read(&with_task("schedule: None")), read(&with_task("schedule: null")));
}

#[test]
fn a_task_left_out_of_its_loop_is_pointed_at() {
    let spec = read(
        "
default_args: {operator: EmptyOperator}
tasks:
  - {task_id: start}
  - {task_id: cleanup}
  - {task_id: load_서울_daily}
  - {task_id: load_busan_daily, upstream: start}
  - {task_id: load_jeju_daily, operator: BashOperator, bash_command: ls}
  - {task_id: ping1}
  - {task_id: ping2}
",
    );
    let warnings = wiring_warnings(&spec);
    assert_eq!(warnings.len(), 1, "{warnings:?}");
    assert!(warnings[0].message.contains("from `load_서울_daily`, unlike the similar task `load_busan_daily`"));
}

#[test]
fn a_long_catchup_is_counted() {
    let warning = |top| catchup_warning(&read(&with_task(top)), None, at(NOW)).map(|warning| warning.message);
    assert!(warning("schedule: '@daily'\nstart_date: 2026-01-02\ncatchup: true").unwrap().contains("make 365 runs"));
    assert!(warning("schedule: 1s\nstart_date: 1990-01-01\ncatchup: true").unwrap().contains("at least 1000 runs"));
    assert_eq!(warning("schedule: '@daily'\nstart_date: 2026-12-01\ncatchup: true"), None);
    assert_eq!(warning("schedule: '@daily'\nstart_date: 2020-01-01"), None);
}

#[test]
fn a_sensor_whose_dates_never_meet_is_told_the_delta_that_would() {
    for (own, other, arguments, advice) in [
        ("0 6 * * *", "30 4 * * *", "", Some("set `execution_delta` to 1h 30m")),
        ("0 6 * * *", "30 4 * * *", "execution_delta: 5400", None),
        ("0 6 * * *", "0 8 * * *", "execution_delta: -2h", None),
        ("0 6 * * *", "0 6 * * *", "execution_delta: 1h", Some("leave `execution_delta` out")),
        ("0 6 * * *", "30 4 * * *", "match: latest", None),
        ("0 6 * * *", "30 4 * * 1", "", Some("use `match: latest`")),
        ("* * * * *", "0 0 1 * *", "", None),
        ("10 * * * *", "1h", "", Some("set `execution_delta` to 10m")),
        ("0 6 * * *", "@once", "", None),
    ] {
        let other = read(&with_task(&format!("schedule: '{other}'")));
        let task = format!("task_id: wait, operator: ExternalTaskSensor, external_dag_id: other, {arguments}");
        let spec = read(&format!("schedule: '{own}'\ntasks: [{{{task}}}]"));
        let warnings = sensor_warnings(&spec, |id| (id == "other").then_some(&other), at(NOW));
        match advice {
            Some(advice) => assert!(matches!(&warnings[..], [one] if one.message.ends_with(advice)), "{warnings:?}"),
            None => assert_eq!(warnings, [], "{own} {arguments}"),
        }
    }
}

#[test]
fn a_dag_knows_whom_it_depends_on() {
    let spec = read(
        "
schedule: [raw]
on_failure: {operator: TriggerDagRunOperator, trigger_dag_id: repair}
tasks:
  - {task_id: a, operator: TriggerDagRunOperator, expand: {trigger_dag_id: [x, y, x]}, outlets: clean}
  - {task_id: b, operator: TriggerDagRunOperator, trigger_dag_id: '{{ params.next }}'}
  - {task_id: c, operator: ExternalTaskSensor, external_dag_id: up}
  - {task_id: d, operator: ExternalTaskMarker, external_dag_id: down, external_task_id: t}
",
    );
    let ties: Vec<String> = dependencies(&spec)
        .iter()
        .map(|tie| format!("{} {} {}", tie.task_id.as_deref().unwrap_or("dag"), tie.relation, tie.target))
        .collect();
    let expected =
        "dag reads raw, dag triggers repair, a triggers x, a triggers y, a writes clean, c awaits up, d marks down";
    assert_eq!(ties.join(", "), expected);
}

//! Holds what the tasks recorded, and the event log, against the promises.

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::Path,
};

use chrono::{DateTime, TimeDelta, Utc};
use dagwind::store::schema::{events, runs};
use diesel::prelude::*;

use super::workload::{LOAD, POOL_SLOTS};

#[derive(Debug, Queryable, Selectable)]
#[diesel(table_name = events)]
pub struct Event {
    pub id: i64,
    pub event: String,
    dag_id: Option<String>,
    run_id: Option<String>,
    task_id: Option<String>,
    try_number: Option<i32>,
}

impl Event {
    /// As the journal names a task instance.
    fn instance(&self, task_id: &str) -> String {
        format!("{} {} {task_id}", self.dag_id.as_deref().unwrap(), self.run_id.as_deref().unwrap())
    }
}

pub fn events(conn: &mut PgConnection) -> Vec<Event> {
    events::table.select(Event::as_select()).order(events::id).load(conn).unwrap()
}

/// What the tasks themselves found wrong.
pub fn violations(scratch: &Path) -> Vec<String> {
    journal(scratch).lines().filter_map(|line| line.strip_prefix("violation ")).map(String::from).collect()
}

pub fn journal(scratch: &Path) -> String {
    fs::read_to_string(scratch.join("journal")).unwrap_or_default()
}

/// The event log keeps to the rules, and every start that a task recorded is in it, once.
pub fn check_history(events: &[Event], journal: &str) -> Vec<String> {
    let (mut faults, mut succeeded, mut running, mut tries) =
        (Vec::new(), HashSet::new(), HashSet::new(), HashMap::new());
    let mut queued = HashSet::new();
    for event in events {
        if event.event == "dag_run.queued" && !queued.insert(event.instance("")) {
            faults.push(format!("made twice: {event:?}"));
        }
        let Some(task_id) = &event.task_id else { continue };
        let instance = event.instance(task_id);
        if event.event != "running" {
            succeeded.extend((event.event == "success").then(|| instance.clone()));
            running.remove(&instance);
            continue;
        }
        let upstream = LOAD.iter().find(|(other, _)| other == task_id).map_or(&[][..], |(_, upstream)| upstream);
        let checks = [
            (succeeded.contains(&instance), "runs again after success"),
            (!running.insert(instance.clone()), "runs beside itself"),
            (upstream.iter().any(|parent| !succeeded.contains(&event.instance(parent))), "runs before its upstream"),
            (running.iter().filter(|other| other.contains(" pooled")).count() > POOL_SLOTS, "passes its pool's limit"),
        ];
        faults
            .extend(checks.iter().filter(|(is_broken, _)| *is_broken).map(|(_, fault)| format!("{fault}: {event:?}")));
        tries.insert(format!("{instance} {}", event.try_number.unwrap()), false);
    }
    for start in journal.lines().filter_map(|line| line.strip_prefix("start ")) {
        match tries.insert(start.into(), true) {
            None => faults.push(format!("`{start}` started, and that was never committed")),
            Some(true) => faults.push(format!("`{start}` started twice")),
            Some(false) => {}
        }
    }
    let successes = events.iter().filter(|event| event.event == "success");
    let imagined = successes
        .filter(|it| !tries[&format!("{} {}", it.instance(it.task_id.as_ref().unwrap()), it.try_number.unwrap())]);
    faults.extend(imagined.map(|event| format!("succeeded without running: {event:?}")));
    faults
}

/// Every acknowledged run has succeeded, and the schedule made one run for each second.
pub fn check_runs(conn: &mut PgConnection, acknowledged: &[String]) -> Vec<String> {
    let succeeded = runs::table.filter(runs::dag_id.eq("load").and(runs::state.eq("success")));
    let succeeded: HashSet<String> = succeeded.select(runs::run_id).load(conn).unwrap().into_iter().collect();
    let lost = acknowledged
        .iter()
        .filter(|run_id| !succeeded.contains(*run_id))
        .map(|run_id| format!("{run_id} has not succeeded"));
    let ticks = runs::table.filter(runs::dag_id.eq("ticks")).select(runs::logical_date).order(runs::logical_date);
    let ticks: Vec<DateTime<Utc>> = ticks.load(conn).unwrap();
    assert!(!ticks.is_empty(), "the schedule made no run");
    let gaps = ticks.windows(2).filter(|pair| pair[1] - pair[0] != TimeDelta::seconds(1));
    lost.chain(gaps.map(|pair| format!("the schedule went from {} to {}", pair[0], pair[1]))).collect()
}

/// The processes that still work in `scratch`, as every task does.
pub fn leftovers(scratch: &Path) -> Vec<i32> {
    let pids = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.filter(|pid| fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|folder| folder == scratch)).collect()
}

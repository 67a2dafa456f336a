//! What must hold for every DAG, however it was written.

use std::collections::{HashMap, HashSet};

use super::{
    arguments, params,
    problem::{Code, Place, Places, Report},
};
use crate::{
    model::{
        dag::{DagSpec, GroupSpec},
        dataset::{Condition, Dataset},
        ids::{MAX_NAME_LENGTH, Name, check_id},
        limits::{InputLimits, within},
        mapping::{Expansion, MapInput},
        operators,
        schedule::Schedule,
        task::{Role, Runner, TaskSpec, TriggerRule},
    },
    rules::{
        graph::{Direction, Graph},
        timetable::Timetable,
    },
};

const MAX_TAG_LENGTH: usize = 100;
const MAX_URI_LENGTH: usize = 3000;
/// A longer cycle is named by its first tasks only.
const SHOWN_CYCLE: usize = 20;

pub(super) fn within_task_limit(count: usize, limits: &InputLimits) -> Result<(), String> {
    within("the number of tasks", count, limits.max_tasks, "DAGWIND_MAX_TASKS")
}

pub(super) fn is_scheduled(spec: &DagSpec) -> bool {
    spec.timing.schedule != Schedule::Never || spec.datasets.is_some()
}

pub(super) fn check(spec: &DagSpec, places: &Places, limits: &InputLimits, report: &mut Report) {
    check_ids(spec, places, report);
    check_schedule(spec, &places.dag, report);
    check_labels(spec, &places.dag, report);
    let graph = Graph::new(spec);
    check_edges(spec, &graph, places, report);
    check_expansions(spec, places, limits, report);
    for (task, place) in spec.tasks.iter().zip(&places.tasks) {
        check_task(task, spec, place, report);
    }
    for (group, place) in spec.groups.iter().zip(&places.groups) {
        check_name("hold_pool", group.hold_pool.as_deref(), MAX_NAME_LENGTH, place, report);
    }
}

fn check_ids(spec: &DagSpec, places: &Places, report: &mut Report) {
    report.accept(&places.dag.at("dag_id"), Code::InvalidId, check_id("the DAG id", &spec.dag_id));
    let groups = spec.groups.iter().map(|group| ("group_id", &group.group_id)).zip(&places.groups);
    let tasks = spec.tasks.iter().map(|task| ("task_id", &task.task_id)).zip(&places.tasks);
    let mut seen = HashSet::new();
    for ((key, id), place) in groups.chain(tasks) {
        if let Err(message) = check_id("the id", id) {
            report.add(&place.at(key), Code::InvalidId, message);
        } else if !seen.insert(id) {
            report.add(&place.at(key), Code::DuplicateId, "another task or group of this DAG has the same id");
        }
    }
}

fn check_schedule(spec: &DagSpec, place: &Place, report: &mut Report) {
    let schedule = place.at("schedule");
    report.accept(&schedule, Code::InvalidSchedule, Timetable::new(&spec.timing));
    if spec.timing.schedule == Schedule::Continuous && spec.max_active_runs.is_none_or(|runs| runs > 1) {
        report.add(&schedule, Code::InvalidSchedule, "a continuous DAG must have `max_active_runs` 1");
    }
    if let Some(condition) = &spec.datasets {
        if has_empty_list(condition) {
            report.add(&schedule, Code::InvalidSchedule, "a list of datasets to wait for is empty");
        }
        check_datasets("schedule", condition.datasets(), place, report);
    }
    if is_scheduled(spec) {
        params::require_defaults(&spec.params, place, report);
    }
}

fn has_empty_list(condition: &Condition) -> bool {
    match condition {
        Condition::All(parts) | Condition::Any(parts) => parts.is_empty() || parts.iter().any(has_empty_list),
        Condition::Updated(_) => false,
    }
}

/// What is stored as plain text, and looked up by it.
fn check_labels(spec: &DagSpec, place: &Place, report: &mut Report) {
    check_name("hold_pool", spec.hold_pool.as_deref(), MAX_NAME_LENGTH, place, report);
    check_name("tags", spec.tags.iter().map(String::as_str), MAX_TAG_LENGTH, place, report);
    for (key, text) in [("description", &spec.description), ("dag_display_name", &spec.display_name)] {
        if text.as_ref().is_some_and(|text| text.contains('\0')) {
            report.add(&place.at(key), Code::InvalidArgument, format!("`{key}` holds a NUL character"));
        }
    }
}

fn check_name<'a>(
    key: &str,
    names: impl IntoIterator<Item = &'a str>,
    longest: usize,
    place: &Place,
    report: &mut Report,
) {
    for name in names {
        if name.trim().is_empty() || name.contains('\0') || name.chars().count() > longest {
            let message = format!("a name in `{key}` must have 1 to {longest} characters, and no NUL");
            report.add(&place.at(key), Code::InvalidArgument, message);
        }
    }
}

fn check_datasets<'a>(key: &str, datasets: impl IntoIterator<Item = &'a Dataset>, place: &Place, report: &mut Report) {
    check_name(key, datasets.into_iter().map(|dataset| &*dataset.uri), MAX_URI_LENGTH, place, report);
}

pub(super) fn report_unknown_upstream<'a>(
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
    place: &Place,
    report: &mut Report,
) {
    let message = format!("it depends on `{name}`, which is not in this DAG{}", report.hint(name, known));
    report.add(place, Code::UnknownUpstream, message);
}

fn check_edges(spec: &DagSpec, graph: &Graph, places: &Places, report: &mut Report) {
    for (index, (task, place)) in spec.tasks.iter().zip(&places.tasks).enumerate() {
        for missing in task.upstream.iter().filter(|id| graph.find(id).is_none()) {
            report_unknown_upstream(missing, spec.tasks.iter().map(|task| &*task.task_id), place, report);
        }
        let mut parents = graph.neighbours(index, Direction::Upstream).iter().map(|&parent| &spec.tasks[parent]);
        if task.trigger_rule != TriggerRule::AllSuccess
            && !task.role.is_teardown()
            && let Some(setup) = parents.find(|parent| parent.role == Role::Setup)
        {
            let message = format!("directly after the setup `{}`, `trigger_rule` must be `all_success`", setup.task_id);
            report.add(&place.at("trigger_rule"), Code::InvalidArgument, message);
        }
    }
    if let Some(cycle) = graph.cycle() {
        let mut ids: Vec<&str> = cycle.iter().take(SHOWN_CYCLE).map(|&task| &*spec.tasks[task].task_id).collect();
        ids.extend((cycle.len() > SHOWN_CYCLE).then_some("..."));
        let message = format!("it is in a cycle, so it can never start: {} -> {}", ids.join(" -> "), ids[0]);
        report.add(&places.tasks[cycle[0]].at("upstream"), Code::Cycle, message);
    }
}

fn check_expansions(spec: &DagSpec, places: &Places, limits: &InputLimits, report: &mut Report) {
    let groups: HashMap<&Name, &GroupSpec> = spec.groups.iter().map(|group| (&group.group_id, group)).collect();
    let of_groups = spec.groups.iter().map(|group| (group.expand.as_ref(), &group.parent)).zip(&places.groups);
    let of_tasks = spec.tasks.iter().map(|task| (task.expand.as_deref(), &task.group)).zip(&places.tasks);
    for ((expansion, parent), place) in of_groups.chain(of_tasks) {
        let find = |id: &Option<Name>| groups.get(id.as_ref()?).copied();
        if let (Some(id), None) = (parent, find(parent)) {
            report.add(place, Code::InvalidId, format!("its group `{id}` is not in this DAG"));
        }
        let Some(expansion) = expansion else { continue };
        let place = place.at(if matches!(expansion, Expansion::Rows(_)) { "expand_kwargs" } else { "expand" });
        let around = std::iter::successors(find(parent), |group| find(&group.parent));
        if let Some(outer) = around.take(groups.len()).find(|group| group.expand.is_some()) {
            let message = format!("it cannot be expanded inside `{}`, which is expanded itself", outer.group_id);
            report.add(&place, Code::NestedExpansion, message);
        }
        if expansion.inputs().is_empty() {
            report.add(&place, Code::InvalidExpansion, "`expand` names no argument");
        }
        if let Expansion::Rows(MapInput::Values(rows)) = expansion {
            for (index, _) in rows.iter().enumerate().filter(|(_, row)| !row.is_object()) {
                report.add(&place.at(index), Code::InvalidExpansion, "each item of `expand_kwargs` must be a mapping");
            }
        }
        // A task's result counts as one value here; the run checks its real length.
        let Ok(least) = expansion.length(&|_| Ok::<_, std::convert::Infallible>(1));
        let least = usize::try_from(least).unwrap_or(usize::MAX);
        let verdict = within("the number of instances", least, limits.max_map_length, "DAGWIND_MAX_MAP_LENGTH");
        report.accept(&place, Code::LimitExceeded, verdict);
    }
}

fn check_task(task: &TaskSpec, spec: &DagSpec, place: &Place, report: &mut Report) {
    if let Some(operator) = operators::find(&task.operator).filter(|_| task.runner != Runner::Python) {
        arguments::check(operator, &task.arguments, task.expand.as_deref(), place, report);
    }
    if task.pools.is_empty() || task.pools.iter().any(|claim| claim.slots == 0) {
        report.add(&place.at("pool_slots"), Code::InvalidArgument, "it must take at least one slot of a pool");
    }
    check_name("pool", task.pools.iter().map(|claim| &*claim.pool), MAX_NAME_LENGTH, place, report);
    check_name("queue", [&*task.queue], MAX_NAME_LENGTH, place, report);
    check_datasets("inlets", &task.inlets, place, report);
    check_datasets("outlets", &task.outlets, place, report);
    if spec.fail_stop && !matches!(task.trigger_rule, TriggerRule::AllSuccess | TriggerRule::AllDoneSetupSuccess) {
        let message = "in a DAG with `fail_stop`, `trigger_rule` must be `all_success`";
        report.add(&place.at("trigger_rule"), Code::InvalidArgument, message);
    }
}

//! Takes in a DAG that a Python file made. The SDK writes the stored form, so this only checks and completes it.

use std::collections::HashSet;

use serde_json::Value;

use super::{
    arguments::find_operator,
    checks, params,
    problem::{Code, Place, Places, Problem, Report},
    templates::visit_templates,
};
use crate::{
    model::{
        dag::DagSpec,
        ids::Name,
        limits::{InputLimits, check_depth},
        operators,
        task::{Runner, TaskSpec},
    },
    template,
};

pub fn from_python(stored: Value, file: &str, limits: &InputLimits) -> Result<DagSpec, Vec<Problem>> {
    let dag = Place::default().called(format!("DAG `{}`", stored["dag_id"].as_str().unwrap_or_default()));
    let mut report = Report::default();
    let count = stored["tasks"].as_array().map_or(0, Vec::len);
    let nesting = check_depth("it", &stored);
    let spec = report
        .accept(&dag, Code::LimitExceeded, checks::within_task_limit(count, limits).and(nesting))
        .and_then(|()| report.accept(&dag, Code::InvalidArgument, serde_path_to_error::deserialize(stored)))
        .map(|spec| complete(spec, dag, limits, &mut report));
    spec.filter(|_| report.is_empty()).ok_or_else(|| report.into_problems(file, |_| None))
}

fn complete(mut spec: DagSpec, dag: Place, limits: &InputLimits, report: &mut Report) -> DagSpec {
    let places = Places {
        tasks: spec.tasks.iter().map(|task| dag.clone().part(format!("task `{}`", task.task_id))).collect(),
        groups: spec.groups.iter().map(|group| dag.clone().part(format!("group `{}`", group.group_id))).collect(),
        dag,
    };
    connect_sources(&mut spec);
    checks::check(&spec, &places, limits, report);
    // Airflow lets a DAG that is only ever triggered have defaults that its triggers must replace.
    params::check(&spec.params, checks::is_scheduled(&spec), &places.dag, report);
    for (task, place) in spec.tasks.iter_mut().zip(&places.tasks) {
        if task.runner == Runner::Builtin
            && let Some(operator) = find_operator(&task.operator, place, report)
            && needs_python(task, operator, spec.render_template_as_native_obj)
        {
            task.runner = Runner::Python;
        }
    }
    spec
}

fn needs_python(task: &mut TaskSpec, operator: &operators::Operator, renders_objects: bool) -> bool {
    let mut needed = task.map_index_template.as_deref().is_some_and(template::needs_jinja2);
    visit_templates(operator, &mut task.arguments, task.expand.as_deref_mut(), &mut |_, _, source| {
        needed = needed || template::needs_jinja2(source) || (renders_objects && source.contains("{{"));
    });
    needed
}

/// Puts the tasks that an expansion reads upstream of the task, or of the first tasks of the group.
fn connect_sources(spec: &mut DagSpec) {
    let mut edges: Vec<(usize, Name)> = Vec::new();
    for (index, task) in spec.tasks.iter().enumerate() {
        edges.extend(task.expand.iter().flat_map(|expansion| expansion.sources()).map(|id| (index, id.clone())));
    }
    for (group, expansion) in spec.groups.iter().filter_map(|group| Some((group, group.expand.as_ref()?))) {
        let sources = expansion.sources();
        if sources.is_empty() {
            continue;
        }
        let is_inside = |task: &TaskSpec| spec.groups_of(task).any(|around| around.group_id == group.group_id);
        let members: Vec<(usize, &TaskSpec)> =
            spec.tasks.iter().enumerate().filter(|(_, task)| is_inside(task)).collect();
        let inside: HashSet<&Name> = members.iter().map(|(_, task)| &task.task_id).collect();
        for (index, _) in members.iter().filter(|(_, task)| !task.upstream.iter().any(|id| inside.contains(id))) {
            edges.extend(sources.iter().map(|&id| (*index, id.clone())));
        }
    }
    for (index, source) in edges {
        if !spec.tasks[index].upstream.contains(&source) {
            spec.tasks[index].upstream.push(source);
        }
    }
}

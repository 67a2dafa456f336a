//! How a DAG is tied to other DAGs and to datasets.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{
    dag::DagSpec,
    dataset::Condition,
    ids::Name,
    mapping::{Expansion, MapInput},
    operators::{Arguments, ExternalTaskMarker, ExternalTaskSensor, TriggerDagRun},
    task::{Reactions, TaskSpec},
};

/// The operators that name another DAG, and the argument that does.
const LINKS: [(&str, &str, Relation); 3] = [
    (TriggerDagRun::NAME, "trigger_dag_id", Relation::Triggers),
    (ExternalTaskSensor::NAME, "external_dag_id", Relation::Awaits),
    (ExternalTaskMarker::NAME, "external_dag_id", Relation::Marks),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Relation {
    Triggers,
    Awaits,
    /// Clearing the task also clears a task of the other DAG.
    Marks,
    /// Without a task, the DAG is scheduled on the dataset; with one, it is that task's inlet.
    Reads,
    Writes,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dependency {
    /// Absent when it is the DAG's own schedule or action.
    pub task_id: Option<Name>,
    pub relation: Relation,
    /// A DAG id, or the URI of a dataset that is read or written.
    pub target: Name,
}

/// Each tie once. A DAG id that is only known when a template is rendered is left out.
pub fn dependencies(spec: &DagSpec) -> Vec<Dependency> {
    let mut found = indexmap::IndexSet::new();
    let awaited = spec.datasets.iter().flat_map(Condition::datasets).map(|set| (Relation::Reads, set.uri.clone()));
    for (relation, target) in awaited.chain(of_actions(&spec.reactions)) {
        found.insert(Dependency { task_id: None, relation, target });
    }
    for task in &spec.tasks {
        let inlets = task.inlets.iter().map(|dataset| (Relation::Reads, dataset.uri.clone()));
        let outlets = task.outlets.iter().map(|dataset| (Relation::Writes, dataset.uri.clone()));
        for (relation, target) in
            of_task(task).into_iter().chain(of_actions(&task.reactions)).chain(inlets).chain(outlets)
        {
            found.insert(Dependency { task_id: Some(task.task_id.clone()), relation, target });
        }
    }
    found.into_iter().collect()
}

fn link(operator: &str) -> Option<(&'static str, Relation)> {
    LINKS.iter().find(|(name, ..)| *name == operator).map(|&(_, argument, relation)| (argument, relation))
}

fn plain_id(value: &Value) -> Option<Name> {
    value.as_str().filter(|id| !id.contains('{')).map(Name::from)
}

fn of_actions(reactions: &Reactions) -> impl Iterator<Item = (Relation, Name)> {
    reactions.actions.iter().filter_map(|action| {
        let (argument, relation) = link(&action.operator)?;
        Some((relation, plain_id(action.arguments.get(argument)?)?))
    })
}

fn of_task(task: &TaskSpec) -> Vec<(Relation, Name)> {
    let Some((argument, relation)) = link(&task.operator) else { return Vec::new() };
    let mut values: Vec<&Value> = task.arguments.get(argument).into_iter().collect();
    match task.expand.as_deref() {
        Some(Expansion::Product(inputs)) => {
            if let Some(MapInput::Values(listed)) = inputs.get(argument) {
                values.extend(listed);
            }
        }
        Some(Expansion::Rows(MapInput::Values(rows))) => values.extend(rows.iter().filter_map(|row| row.get(argument))),
        _ => {}
    }
    values.into_iter().filter_map(plain_id).map(|target| (relation, target)).collect()
}

//! A DAG version with everything that scheduling derives from it, worked out once.

use std::sync::Arc;

use super::{
    graph::{Direction, Graph, TaskIndex},
    timetable::Timetable,
};
use crate::model::{
    dag::{DagSpec, Version},
    ids::Name,
    mapping::Expansion,
    task::{Role, TaskSpec, TriggerRule},
};

#[derive(Debug)]
pub struct Plan {
    pub version: Arc<Version>,
    pub graph: Graph,
    pub timetable: Timetable,
    pub tasks: Vec<TaskPlan>,
    pub scopes: Vec<Scope>,
}

#[derive(Debug, Default)]
pub struct TaskPlan {
    /// Its weight with that of its relatives.
    pub priority: i32,
    /// The mapped group that it is in, as a position in [`DagSpec::groups`].
    pub mapped_group: Option<usize>,
    /// The tasks whose turn depends on this one.
    pub dependents: Vec<Link>,
    /// The tasks of the same mapped group that it depends on, index by index.
    pub partners: Vec<Link>,
    /// Positions in [`Plan::scopes`], outermost first.
    pub scopes: Vec<usize>,
    /// Whether its failure fails the run.
    pub decides_run: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub task: TaskIndex,
    pub kind: LinkKind,
    /// Whether each instance looks only at the instance of its own index.
    pub by_index: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkKind {
    Upstream,
    /// For a teardown, one of its own setups. For any other task, a setup further up that it relies on.
    Setup,
    /// The dependent is expanded over its result.
    Source,
}

/// A DAG or task group that keeps a slot of a pool from its first task to its last.
#[derive(Debug)]
pub struct Scope {
    /// The group's id; empty for the DAG.
    pub name: Name,
    pub pool: Name,
}

impl Plan {
    pub fn new(version: Arc<Version>) -> Result<Self, String> {
        let spec = &version.spec;
        let graph = Graph::new(spec);
        let timetable = Timetable::new(&spec.timing)?;
        let tasks = graph.priorities(spec).into_iter().zip(&spec.tasks).map(|(priority, task)| {
            let mapped = spec.groups_of(task).find(|group| group.expand.is_some());
            let mapped_group =
                mapped.and_then(|mapped| spec.groups.iter().position(|group| group.group_id == mapped.group_id));
            TaskPlan { priority, mapped_group, ..TaskPlan::default() }
        });
        let mut plan = Self { tasks: tasks.collect(), scopes: Vec::new(), version: version.clone(), graph, timetable };
        plan.link(spec);
        plan.find_scopes(spec);
        plan.find_leaves(spec);
        Ok(plan)
    }

    pub fn spec(&self) -> &DagSpec {
        &self.version.spec
    }

    pub fn task(&self, task: TaskIndex) -> &TaskSpec {
        &self.version.spec.tasks[task]
    }

    /// What the task is expanded over: its own inputs, or its group's.
    pub fn expansion(&self, task: TaskIndex) -> Option<&Expansion> {
        let of_group = || self.spec().groups[self.tasks[task].mapped_group?].expand.as_ref();
        self.task(task).expand.as_deref().or_else(of_group)
    }

    pub fn share_indexes(&self, one: TaskIndex, other: TaskIndex) -> bool {
        self.tasks[one].mapped_group.is_some() && self.tasks[one].mapped_group == self.tasks[other].mapped_group
    }

    fn link(&mut self, spec: &DagSpec) {
        for (task, relied_on) in self.graph.setups(spec).into_iter().enumerate() {
            let upstream = self.graph.neighbours(task, Direction::Upstream).to_vec();
            let setups: Vec<TaskIndex> = if spec.tasks[task].trigger_rule == TriggerRule::AllDoneSetupSuccess {
                upstream.iter().copied().filter(|&parent| spec.tasks[parent].role == Role::Setup).collect()
            } else if spec.tasks[task].role.is_teardown() {
                Vec::new()
            } else {
                relied_on.into_iter().filter(|setup| !upstream.contains(setup)).collect()
            };
            let sources = self.expansion(task).map(Expansion::sources).unwrap_or_default();
            let sources: Vec<TaskIndex> = sources.into_iter().filter_map(|task_id| self.graph.find(task_id)).collect();
            for (kind, parents) in
                [(LinkKind::Upstream, upstream), (LinkKind::Setup, setups), (LinkKind::Source, sources)]
            {
                for parent in parents {
                    let by_index = self.share_indexes(parent, task);
                    self.tasks[parent].dependents.push(Link { task, kind, by_index });
                    if by_index {
                        self.tasks[task].partners.push(Link { task: parent, kind, by_index });
                    }
                }
            }
        }
    }

    fn find_scopes(&mut self, spec: &DagSpec) {
        for (task, planned) in spec.tasks.iter().zip(&mut self.tasks) {
            let groups = spec.groups_of(task).map(|group| (group.group_id.clone(), &group.hold_pool));
            let around: Vec<_> = groups.chain([(Name::default(), &spec.hold_pool)]).collect();
            for (name, pool) in around.into_iter().rev() {
                // A group inside a holder of the same pool shares that slot; a second one could never be had.
                let shared = |pool: &&Name| planned.scopes.iter().any(|&outer| self.scopes[outer].pool == **pool);
                let Some(pool) = pool.as_ref().filter(|pool| !shared(pool)) else { continue };
                let known = self.scopes.iter().position(|scope| scope.name == name);
                planned.scopes.push(known.unwrap_or_else(|| {
                    self.scopes.push(Scope { name, pool: pool.clone() });
                    self.scopes.len() - 1
                }));
            }
        }
    }

    /// A teardown has no say in the run's state unless it asks for one, and the tasks before it count as leaves.
    fn find_leaves(&mut self, spec: &DagSpec) {
        let has_say = |task: TaskIndex| spec.tasks[task].role != Role::Teardown { on_failure_fail_dagrun: false };
        let children = |task| self.graph.neighbours(task, Direction::Downstream);
        let is_leaf = |task| has_say(task) && !children(task).iter().copied().any(has_say);
        let any_leaf = (0..spec.tasks.len()).any(is_leaf);
        for (task, planned) in self.tasks.iter_mut().enumerate() {
            planned.decides_run = if any_leaf { is_leaf(task) } else { children(task).is_empty() };
        }
    }
}

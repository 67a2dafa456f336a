//! The graph of a DAG or run, a run's timeline, and the ties between DAGs.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::{Result, Service, dags::DagFilter, runs::RunName};
use crate::{
    auth::{Action, Caller, DagPart},
    document::{self, Dependency, Relation},
    model::{
        diagram::{Bar, Diagram, Edge, Group, Node, NodeKind},
        listing::DagScope,
    },
    rules::plan::Plan,
    store::{dag_lists, instance_lists, instances::InstanceRow},
};

impl Service {
    pub async fn dag_graph(&self, caller: &Caller, dag_id: String) -> Result<Diagram> {
        Ok(graph_of(&self.dag(caller, DagPart::Tasks, dag_id).await?.plan))
    }

    /// The graph of the run's own version, with the states of its tasks.
    pub async fn run_graph(&self, caller: &Caller, name: RunName) -> Result<Diagram> {
        let run = self.run_for(caller, Action::Read, DagPart::TaskInstances, name).await?.run;
        self.read(move |service, conn| {
            let mut diagram = graph_of(&*service.scheduler.plans().get(conn, run.version)?);
            let mut nodes: HashMap<_, _> = diagram.nodes.iter_mut().map(|node| (node.id.clone(), node)).collect();
            for (task_id, state, instances) in instance_lists::count_by_state(conn, run.key)? {
                if let Some(node) = nodes.get_mut(&*task_id.0) {
                    node.count(state, instances);
                }
            }
            Ok(diagram)
        })
        .await
    }

    /// Every try of the run that has started, in the order that they did.
    pub async fn timeline(&self, caller: &Caller, name: RunName) -> Result<Vec<Bar>> {
        let key = self.run_for(caller, Action::Read, DagPart::TaskInstances, name).await?.run.key;
        let tries = self.db.run(move |conn| instance_lists::tries(conn, key, None)).await?;
        let bar = |InstanceRow { task_id, map_index, try_number, state, queued_at, started_at, ended_at, .. }| {
            let started_at = started_at.filter(|_| try_number > 0)?;
            Some(Bar { task_id: task_id.0.to_string(), map_index, try_number, state, queued_at, started_at, ended_at })
        };
        let mut bars: Vec<Bar> = tries.into_iter().filter_map(bar).collect();
        bars.sort_by_key(|bar| bar.started_at);
        Ok(bars)
    }

    /// Who triggers, awaits and feeds whom, among the active DAGs that the caller may read.
    pub async fn dag_dependencies(&self, caller: &Caller) -> Result<Diagram> {
        let filter = DagFilter { dags: caller.dags(Action::Read, DagPart::Dependencies)?, ..DagFilter::default() };
        self.read(move |service, conn| {
            let entries = dag_lists::all(conn, &filter)?;
            let (mut nodes, mut edges) = (IndexMap::new(), Vec::new());
            for dag in service.with_plans(conn, entries)? {
                let ties = document::dependencies(dag.plan.spec()).into_iter();
                for (edge, ends) in ties.filter_map(|tie| tie_of(&dag.entry.dag_id.0, tie, &filter.dags)) {
                    nodes.extend(ends.map(|node| (node.id.clone(), node)));
                    edges.push(edge);
                }
            }
            Ok(Diagram { nodes: nodes.into_values().collect(), edges, groups: Vec::new() })
        })
        .await
    }
}

fn graph_of(plan: &Plan) -> Diagram {
    let mut diagram = Diagram::default();
    for index in plan.graph.sorted() {
        let task = plan.task(index);
        let mut node = Node::new(NodeKind::Task, &task.task_id);
        node.label = task.display_name.clone().unwrap_or(node.label);
        (node.operator, node.group) = (Some(task.operator.to_string()), task.group.as_deref().map(Into::into));
        node.is_mapped = plan.expansion(index).is_some();
        diagram.edges.extend(task.upstream.iter().map(|upstream| Edge {
            source: upstream.to_string(),
            target: node.id.clone(),
            label: task.labels.get(upstream).cloned(),
            task_id: None,
        }));
        diagram.nodes.push(node);
    }
    let groups = plan.spec().groups.iter();
    diagram
        .groups
        .extend(groups.map(|it| Group { id: it.group_id.to_string(), parent: it.parent.as_deref().map(Into::into) }));
    diagram
}

/// The edge points the way that work flows. There is none to a DAG outside `scope`.
fn tie_of(
    dag_id: &str,
    Dependency { task_id, relation, target }: Dependency,
    scope: &DagScope,
) -> Option<(Edge, [Node; 2])> {
    let (kind, label, is_outgoing) = match relation {
        Relation::Triggers => (NodeKind::Dag, "triggers", true),
        Relation::Awaits => (NodeKind::Dag, "is awaited by", false),
        Relation::Marks => (NodeKind::Dag, "clears", true),
        Relation::Writes => (NodeKind::Dataset, "updates", true),
        Relation::Reads => (NodeKind::Dataset, if task_id.is_some() { "is read by" } else { "starts" }, false),
    };
    let (own, other) = (Node::new(NodeKind::Dag, dag_id), Node::new(kind, &target));
    let [from, to] = if is_outgoing { [own, other] } else { [other, own] };
    let task_id = task_id.as_deref().map(Into::into);
    let edge = Edge { source: from.id.clone(), target: to.id.clone(), label: Some(label.into()), task_id };
    (kind == NodeKind::Dataset || scope.contains(&target)).then_some((edge, [from, to]))
}

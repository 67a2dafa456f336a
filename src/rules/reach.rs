//! Which tasks a clear or a change of state touches, beyond those that were named.

use std::collections::BTreeSet;

use super::graph::{Direction, Graph, TaskIndex};
use crate::model::{dag::DagSpec, operators::ExternalTaskMarker, task::Role};

#[derive(Clone, Copy, Debug, Default)]
pub struct Reach {
    pub upstream: bool,
    pub downstream: bool,
}

impl Reach {
    fn relatives(self, graph: &Graph, named: &BTreeSet<TaskIndex>, direction: Direction) -> BTreeSet<TaskIndex> {
        let wanted = if direction == Direction::Upstream { self.upstream } else { self.downstream };
        graph.relatives(named.iter().copied().filter(|_| wanted), direction)
    }

    /// The tasks whose state is set along with those named.
    pub fn marked(self, graph: &Graph, named: &BTreeSet<TaskIndex>) -> BTreeSet<TaskIndex> {
        let relatives = [Direction::Upstream, Direction::Downstream].map(|way| self.relatives(graph, named, way));
        relatives.into_iter().flatten().chain(named.iter().copied()).collect()
    }

    /// The tasks that are cleared along with those named. Work cannot run again without the setups that it relies
    /// on, and a setup that runs again must be torn down again.
    pub fn cleared(self, spec: &DagSpec, graph: &Graph, named: &BTreeSet<TaskIndex>) -> BTreeSet<TaskIndex> {
        let mut cleared = self.marked(graph, named);
        let relied_on = graph.setups(spec);
        let work = cleared.iter().filter(|&&task| spec.tasks[task].role == Role::Work);
        cleared.extend(work.flat_map(|&task| &relied_on[task]).copied().collect::<Vec<_>>());
        let setups = cleared.iter().filter(|&&task| spec.tasks[task].role == Role::Setup);
        cleared.extend(setups.flat_map(|&setup| graph.teardowns(spec, setup)).collect::<Vec<_>>());
        cleared
    }
}

/// How many more markers a clear may pass. The first marker on its way decides.
#[derive(Clone, Copy, Debug, Default)]
pub struct MarkerBudget(Option<u32>);

impl MarkerBudget {
    /// What is left beyond a marker; nothing if it may not be passed.
    pub fn pass(self, marker: &ExternalTaskMarker) -> Option<Self> {
        self.0.unwrap_or(marker.recursion_depth.get()).checked_sub(1).map(|left| Self(Some(left)))
    }
}

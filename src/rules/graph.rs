//! A DAG's tasks by position, with what follows from its edges.

use std::collections::{BTreeSet, HashMap};

use crate::model::{
    dag::DagSpec,
    ids::Name,
    task::{Role, WeightRule},
};

/// The position of a task in [`DagSpec::tasks`].
pub type TaskIndex = usize;

#[derive(Debug)]
pub struct Graph {
    positions: HashMap<Name, TaskIndex>,
    upstream: Vec<Vec<TaskIndex>>,
    downstream: Vec<Vec<TaskIndex>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Upstream,
    Downstream,
}

impl Graph {
    /// Edges from unknown tasks are left out; a checked spec has none.
    pub fn new(spec: &DagSpec) -> Self {
        let positions: HashMap<Name, TaskIndex> =
            spec.tasks.iter().enumerate().map(|(index, task)| (task.task_id.clone(), index)).collect();
        let mut upstream = Vec::with_capacity(spec.tasks.len());
        let mut downstream = vec![Vec::new(); spec.tasks.len()];
        for (index, task) in spec.tasks.iter().enumerate() {
            let parents: BTreeSet<TaskIndex> =
                task.upstream.iter().filter_map(|id| positions.get(id).copied()).collect();
            for &parent in &parents {
                downstream[parent].push(index);
            }
            upstream.push(parents.into_iter().collect());
        }
        Self { positions, upstream, downstream }
    }

    pub fn find(&self, task_id: &str) -> Option<TaskIndex> {
        self.positions.get(task_id).copied()
    }

    pub fn neighbours(&self, task: TaskIndex, direction: Direction) -> &[TaskIndex] {
        match direction {
            Direction::Upstream => &self.upstream[task],
            Direction::Downstream => &self.downstream[task],
        }
    }

    /// Every task that can be reached from these in one or more steps.
    pub fn relatives(&self, of: impl IntoIterator<Item = TaskIndex>, direction: Direction) -> BTreeSet<TaskIndex> {
        let mut found = BTreeSet::new();
        let mut pending: Vec<TaskIndex> = of.into_iter().collect();
        while let Some(task) = pending.pop() {
            pending.extend(self.neighbours(task, direction).iter().filter(|&&next| found.insert(next)));
        }
        found
    }

    /// The tasks, each after all its upstream. Those in or below a cycle are missing.
    pub fn sorted(&self) -> Vec<TaskIndex> {
        let mut waiting: Vec<usize> = self.upstream.iter().map(Vec::len).collect();
        let mut order: Vec<TaskIndex> = (0..waiting.len()).filter(|&task| waiting[task] == 0).collect();
        let mut visited = 0;
        while let Some(&task) = order.get(visited) {
            visited += 1;
            for &child in &self.downstream[task] {
                waiting[child] -= 1;
                if waiting[child] == 0 {
                    order.push(child);
                }
            }
        }
        order
    }

    /// The tasks of one cycle, each upstream of the next, if there is any.
    pub fn cycle(&self) -> Option<Vec<TaskIndex>> {
        let sound: BTreeSet<TaskIndex> = self.sorted().into_iter().collect();
        let mut task = (0..self.upstream.len()).find(|task| !sound.contains(task))?;
        let mut path = indexmap::IndexSet::new();
        while path.insert(task) {
            task = *self.upstream[task].iter().find(|parent| !sound.contains(parent))?;
        }
        let start = path.get_index_of(&task)?;
        Some(path.into_iter().skip(start).rev().collect())
    }

    /// Each task's own weight plus that of the relatives its `weight_rule` names.
    pub fn priorities(&self, spec: &DagSpec) -> Vec<i32> {
        let mut totals: Vec<i64> = spec.tasks.iter().map(|task| task.priority_weight.into()).collect();
        for (rule, direction) in
            [(WeightRule::Downstream, Direction::Downstream), (WeightRule::Upstream, Direction::Upstream)]
        {
            if spec.tasks.iter().any(|task| task.weight_rule == rule) {
                let inherited = self.weights_of_relatives(spec, direction);
                for (task, total) in
                    totals.iter_mut().enumerate().filter(|(task, _)| spec.tasks[*task].weight_rule == rule)
                {
                    *total += inherited[task];
                }
            }
        }
        totals
            .into_iter()
            .map(|total| i32::try_from(total).unwrap_or(if total < 0 { i32::MIN } else { i32::MAX }))
            .collect()
    }

    /// A walk from each task would be quadratic, so reachability is worked out for 64 targets at a time, as bits.
    fn weights_of_relatives(&self, spec: &DagSpec, direction: Direction) -> Vec<i64> {
        let mut order = self.sorted();
        if direction == Direction::Downstream {
            order.reverse();
        }
        let mut sums = vec![0; spec.tasks.len()];
        for (block, targets) in order.chunks(64).enumerate() {
            let mut bits_by_weight: HashMap<i32, u64> = HashMap::new();
            let mut reaches = vec![0_u64; spec.tasks.len()];
            for (bit, &target) in targets.iter().enumerate() {
                *bits_by_weight.entry(spec.tasks[target].priority_weight).or_default() |= 1 << bit;
                reaches[target] = 1 << bit;
            }
            let bits_by_weight: Vec<(i32, u64)> = bits_by_weight.into_iter().collect();
            for &task in &order[block * 64..] {
                let reached = self.neighbours(task, direction).iter().fold(0, |bits, &next| bits | reaches[next]);
                reaches[task] |= reached;
                let weight =
                    |&(weight, bits): &(i32, u64)| i64::from(weight) * i64::from((reached & bits).count_ones());
                sums[task] += bits_by_weight.iter().map(weight).sum::<i64>();
            }
        }
        sums
    }

    /// The teardowns of a setup task.
    pub fn teardowns(&self, spec: &DagSpec, setup: TaskIndex) -> Vec<TaskIndex> {
        self.downstream[setup].iter().copied().filter(|&task| spec.tasks[task].role.is_teardown()).collect()
    }

    /// For each task, the setups that it relies on: those above it whose teardown, if they have one, is below it.
    pub fn setups(&self, spec: &DagSpec) -> Vec<Vec<TaskIndex>> {
        let mut setups = vec![Vec::new(); spec.tasks.len()];
        for setup in (0..spec.tasks.len()).filter(|&task| spec.tasks[task].role == Role::Setup) {
            let teardowns = self.teardowns(spec, setup);
            let before_teardown = self.relatives(teardowns.iter().copied(), Direction::Upstream);
            for task in self.relatives([setup], Direction::Downstream) {
                if teardowns.is_empty() || before_teardown.contains(&task) {
                    setups[task].push(setup);
                }
            }
        }
        setups
    }
}

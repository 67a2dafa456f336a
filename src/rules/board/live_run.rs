//! One run on the board: its task instances, and the counts that spare looking at them all.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use super::records::{Instance, RunRecord};
use crate::{
    model::{
        ids::{InstanceKey, Name, RunKey, UNMAPPED},
        run::{Run, Try},
        state::{Hold, TaskState},
        task::{DEFAULT_POOL, Runner, SensorMode, TaskSpec, TriggerRule},
    },
    rules::{
        admission::{Bearer, Claim, Limit, Needs, Ticket, WorkerNeed},
        graph::TaskIndex,
        plan::{LinkKind, Plan},
        trigger::{self, Seen, Tally, Verdict},
    },
};

/// Where a task instance is on the board.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Spot {
    pub run: RunKey,
    pub task: TaskIndex,
    pub map_index: i32,
}

/// A task instance with what its run's version says about it; nothing, if the task is no longer there.
pub struct Placement<'a> {
    pub instance: &'a Instance,
    pub task: Option<&'a TaskSpec>,
    pub priority: i32,
}

#[derive(Debug)]
pub(super) struct LiveRun {
    pub record: RunRecord,
    pub plan: Arc<Plan>,
    pub tasks: Vec<LiveTask>,
    /// Instances that its version has no place for. They are `removed`.
    pub strays: BTreeMap<(Name, i32), Instance>,
    pub scopes: Vec<LiveScope>,
    pub unfinished: usize,
    pub leased: usize,
    /// Whether the run was last stored as live.
    pub stored_as_live: bool,
}

#[derive(Debug, Default)]
pub(super) struct LiveTask {
    /// One instance until it is expanded, and then one for each index.
    pub instances: Vec<Instance>,
    pub is_expanded: bool,
    /// How many instances have no state yet, and how many are `removed`.
    pub waiting: usize,
    pub removed: usize,
    pub own: Tally,
    /// What its dependents were last told.
    pub shown: Seen,
    /// How the tasks that it depends on stand, by [`LinkKind`], apart from its partners.
    pub around: [Tally; 3],
    pub past: Past,
}

/// What is known of the run before, for a task that depends on it.
#[derive(Debug, Default, PartialEq)]
pub(super) enum Past {
    #[default]
    Unknown,
    Blocks(String),
    Allows,
}

#[derive(Debug, Default)]
pub(super) struct LiveScope {
    /// Its instances that are unfinished, or still being stopped.
    pub open: usize,
    pub scheduled: usize,
    /// The place in line for its pool's slot, while it wants one.
    pub ticket: Option<Ticket>,
}

impl LiveTask {
    pub fn get(&self, map_index: i32) -> Option<&Instance> {
        self.instances.get(self.position(map_index)?)
    }

    pub fn get_mut(&mut self, map_index: i32) -> Option<&mut Instance> {
        let position = self.position(map_index)?;
        self.instances.get_mut(position)
    }

    fn position(&self, map_index: i32) -> Option<usize> {
        if self.is_expanded { usize::try_from(map_index).ok() } else { (map_index == UNMAPPED).then_some(0) }
    }

    pub fn indexed(&self) -> impl Iterator<Item = (i32, &Instance)> {
        (if self.is_expanded { 0 } else { UNMAPPED }..).zip(&self.instances)
    }

    /// How it stands to its dependents. An expansion that shrank to nothing counts as skipped, like an empty one.
    pub fn standing(&self) -> Seen {
        if self.is_expanded && self.removed == self.instances.len() { Seen::SKIPPED } else { self.own.seen() }
    }
}

impl LiveRun {
    pub fn run(&self) -> &Arc<Run> {
        &self.record.run
    }

    pub fn is_live(&self) -> bool {
        !self.run().state.is_finished() || self.leased > 0
    }

    pub fn get(&self, spot: Spot) -> &Instance {
        self.tasks[spot.task].get(spot.map_index).expect("a spot is only made for an instance that exists")
    }

    pub fn spots_of(&self, task: TaskIndex) -> impl Iterator<Item = (Spot, &Instance)> {
        let run = self.run().key;
        self.tasks[task].indexed().map(move |(map_index, instance)| (Spot { run, task, map_index }, instance))
    }

    pub fn spots(&self) -> impl Iterator<Item = (Spot, &Instance)> {
        (0..self.tasks.len()).flat_map(|task| self.spots_of(task))
    }

    pub fn spot(&self, task_id: &str, map_index: i32) -> Option<Spot> {
        let task = self.plan.graph.find(task_id)?;
        self.tasks[task].get(map_index).map(|_| Spot { run: self.run().key, task, map_index })
    }

    pub fn key(&self, spot: Spot) -> InstanceKey {
        InstanceKey { run: spot.run, task_id: self.plan.task(spot.task).task_id.clone(), map_index: spot.map_index }
    }

    pub fn placement(&self, task_id: &Name, map_index: i32) -> Option<Placement<'_>> {
        let Some(spot) = self.spot(task_id, map_index) else {
            let instance = self.strays.get(&(task_id.clone(), map_index))?;
            return Some(Placement { instance, task: None, priority: 0 });
        };
        let priority = self.plan.tasks[spot.task].priority;
        Some(Placement { instance: self.get(spot), task: Some(self.plan.task(spot.task)), priority })
    }

    pub fn latest_try(&self, spot: Spot) -> Try {
        let &Instance { state, try_number, max_tries, started_at, ended_at, .. } = self.get(spot);
        let task_id = self.plan.task(spot.task).task_id.clone();
        Try { task_id, map_index: spot.map_index, state, try_number, max_tries, started_at, ended_at }
    }

    /// The instance of `other` that the one at `spot` is tied to: that of the same index within a mapped group.
    pub fn counterpart(&self, spot: Spot, other: TaskIndex) -> Option<&Instance> {
        let paired = self.tasks[other].is_expanded && self.plan.share_indexes(spot.task, other);
        self.tasks[other].get(if paired { spot.map_index } else { UNMAPPED })
    }

    /// What the tasks that an instance depends on say about it.
    pub fn verdict(&self, spot: Spot) -> Verdict {
        let seen = |kind: LinkKind| {
            let partners = self.plan.tasks[spot.task].partners.iter().filter(|link| link.kind == kind);
            let partners = partners.filter_map(|link| self.counterpart(spot, link.task));
            partners
                .fold(self.tasks[spot.task].around[kind as usize].seen(), |seen, other| seen | Seen::of(other.state))
        };
        let (rule, setups) = (self.plan.task(spot.task).trigger_rule, seen(LinkKind::Setup));
        let by_rule = trigger::verdict(rule, seen(LinkKind::Upstream), setups);
        let by_setups = match rule {
            TriggerRule::Always | TriggerRule::AllDoneSetupSuccess => Verdict::Run,
            _ => trigger::verdict(TriggerRule::AllSuccess, setups, Seen::NOTHING),
        };
        match (by_setups, by_rule) {
            (Verdict::Run, Verdict::Run) if seen(LinkKind::Source).any(Seen::UNFINISHED) => Verdict::Wait,
            (Verdict::Wait, Verdict::Run) => Verdict::Wait,
            (Verdict::Run | Verdict::Wait, verdict) | (verdict, _) => verdict,
        }
    }

    /// What an attempt counts against when it starts, given what the instance still holds.
    pub fn starting_hold(&self, task: TaskIndex, held: Option<Hold>) -> Hold {
        let spec = self.plan.task(task);
        let names_pool = spec.pools.iter().any(|claim| &*claim.pool != DEFAULT_POOL);
        match (spec.runner, &spec.sensor, held) {
            (Runner::Python, ..) | (Runner::Builtin, None, None) => Hold::Slot,
            (_, _, Some(held)) => held,
            (_, Some(sensor), _) if !names_pool && (sensor.deferrable || sensor.mode == SensorMode::Reschedule) => {
                Hold::Nothing
            }
            _ => Hold::NamedLimits,
        }
    }

    /// The limits that an instance in `state` counts against.
    pub fn claims(&self, task: TaskIndex, hold: Option<Hold>, state: TaskState) -> Vec<Claim> {
        let (spec, run) = (self.plan.task(task), self.run());
        let hold = hold.unwrap_or(Hold::Nothing);
        if hold == Hold::Nothing {
            let pools = spec.pools.iter().filter(|_| state == TaskState::Deferred);
            return pools.map(|claim| (Limit::DeferredIn(claim.pool.clone()), claim.slots)).collect();
        }
        let mut claims = Vec::with_capacity(6);
        if spec.max_active_tis_per_dagrun.is_some() {
            claims.push((Limit::TaskInRun(run.key, task), 1));
        }
        if spec.max_active_tis_per_dag.is_some() {
            claims.push((Limit::TaskInDag(run.dag_id.clone(), spec.task_id.clone()), 1));
        }
        for claim in spec.pools.iter().filter(|claim| hold != Hold::NamedLimits || &*claim.pool != DEFAULT_POOL) {
            let held_by =
                self.plan.tasks[task].scopes.iter().find(|&&scope| self.plan.scopes[scope].pool == claim.pool);
            claims.push(match held_by {
                Some(&scope) => (Limit::Turn(run.key, scope), 1),
                None => (Limit::Pool(claim.pool.clone()), claim.slots),
            });
        }
        if hold != Hold::NamedLimits {
            claims.extend([(Limit::DagTasks(run.dag_id.clone()), 1), (Limit::Parallelism, 1)]);
        }
        claims
    }

    /// What a ready instance needs in order to start. One that still holds its limits needs only a worker.
    pub fn needs(&self, task: TaskIndex, held: Option<Hold>) -> Needs {
        let (spec, run, hold) = (self.plan.task(task), self.run(), self.starting_hold(task, held));
        let mut claims = Vec::new();
        if held.is_none() {
            claims.push((Limit::Unpaused(run.dag_id.clone()), 1));
            claims.extend(self.plan.tasks[task].scopes.iter().map(|&scope| (Limit::Held(run.key, scope), 1)));
            claims.extend(self.claims(task, Some(hold), TaskState::Running));
        }
        let worker = WorkerNeed { queue: spec.queue.clone(), takes_slot: hold == Hold::Slot };
        Needs { claims, worker: (spec.runner != Runner::Nothing).then_some(worker) }
    }

    pub fn ticket(&self, spot: Spot) -> Ticket {
        Ticket {
            priority: Reverse(self.plan.tasks[spot.task].priority),
            logical_date: self.run().logical_date,
            map_index: spot.map_index,
            run: spot.run,
            bearer: Bearer::Task(spot.task),
        }
    }

    /// What a scope needs in order to take its slot. Scopes inside it wait for it, so slots are taken outside in.
    pub fn scope_needs(&self, scope: usize) -> Needs {
        let nest = self.plan.tasks.iter().map(|task| &task.scopes).find(|scopes| scopes.contains(&scope));
        let outer = nest.into_iter().flatten().take_while(|&&other| other != scope);
        let mut claims = vec![(Limit::Unpaused(self.run().dag_id.clone()), 1)];
        claims.extend(outer.map(|&outer| (Limit::Held(self.run().key, outer), 1)));
        claims.push((Limit::Pool(self.plan.scopes[scope].pool.clone()), 1));
        Needs { claims, worker: None }
    }

    /// The pool slots that the run's scopes have taken.
    pub fn held_slots(&self) -> Vec<Claim> {
        let held = self.plan.scopes.iter().filter(|scope| self.record.holds.contains(&scope.name));
        held.map(|scope| (Limit::Pool(scope.pool.clone()), 1)).collect()
    }
}

//! How full things are, for the API and for metrics.

use std::collections::BTreeMap;

use super::{Board, live_run::Spot};
use crate::{
    model::{
        ids::{Name, WorkerId},
        state::RunState,
        time::Timestamp,
    },
    rules::admission::{Bearer, Limit},
};

/// Slots of a pool, by what their tasks are doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolUse {
    pub running: u32,
    pub deferred: u32,
    pub scheduled: u32,
}

/// The tasks that are ready on a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueUse {
    pub ready: usize,
    /// Since when the longest waiter among those next in line has been ready.
    pub oldest: Option<Timestamp>,
}

impl Board {
    pub fn capacity(&self) -> &super::Capacity {
        &self.capacity
    }

    /// Every pool that exists.
    pub fn pool_use(&self) -> BTreeMap<Name, PoolUse> {
        let admission = &self.ledger.admission;
        let mut pools = BTreeMap::new();
        for name in self.capacity.pools.keys() {
            let (running, deferred) = (Limit::Pool(name.clone()), Limit::DeferredIn(name.clone()));
            pools.insert(
                name.clone(),
                PoolUse { running: admission.used(&running), deferred: admission.used(&deferred), scheduled: 0 },
            );
        }
        for (needs, tickets) in admission.backlog() {
            for (limit, amount) in &needs.claims {
                if let Limit::Pool(name) = limit
                    && let Some(pool) = pools.get_mut(name)
                {
                    let count = u32::try_from(tickets.len()).unwrap_or(u32::MAX);
                    pool.scheduled = pool.scheduled.saturating_add(amount.saturating_mul(count));
                }
            }
        }
        pools
    }

    /// Every queue on which a task is ready.
    pub fn queue_use(&self) -> BTreeMap<Name, QueueUse> {
        let mut queues: BTreeMap<Name, QueueUse> = BTreeMap::new();
        for (needs, tickets) in self.ledger.admission.backlog() {
            let (Some(need), Some(first)) = (&needs.worker, tickets.first()) else { continue };
            let Bearer::Task(task) = first.bearer else { continue };
            let since = self.instance(Spot { run: first.run, task, map_index: first.map_index }).queued_at;
            let queue = queues.entry(need.queue.clone()).or_default();
            queue.ready += tickets.len();
            queue.oldest = queue.oldest.into_iter().chain(since).min();
        }
        queues
    }

    /// The slots that a worker has in use, and all its jobs, waiting sensors among them.
    pub fn worker_use(&self, worker: WorkerId) -> (u32, usize) {
        self.ledger.loads.get(&worker).map_or((0, 0), |load| (load.slots, load.leases.len()))
    }

    /// How many runs are queued, and how many running.
    pub fn unfinished_runs(&self) -> [(RunState, usize); 2] {
        let lines = || self.ledger.gates.values();
        [
            (RunState::Queued, lines().map(|line| line.queued.len()).sum()),
            (RunState::Running, lines().map(|line| line.running.len()).sum()),
        ]
    }
}

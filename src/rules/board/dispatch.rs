//! Giving ready task instances to workers.

use std::collections::{BTreeSet, HashMap};

use super::{
    Board, LiveDag, Policy,
    ledger::Load,
    live_run::{LiveRun, Spot},
    records::{Capacity, Lease, Output},
};
use crate::{
    model::{
        ids::{LeaseId, Name, RunKey, WorkerId},
        job::{Attempt, Job, Success},
        state::{Hold, TaskState},
    },
    rules::admission::{Admission, Bearer, Limit, Supply, WorkerNeed},
};

/// The board as admission sees it.
pub(super) struct Stock<'a> {
    policy: &'a Policy,
    capacity: &'a Capacity,
    dags: &'a HashMap<Name, LiveDag>,
    runs: &'a HashMap<RunKey, LiveRun>,
    loads: &'a HashMap<WorkerId, Load>,
    /// The workers to consider; all of them, if absent.
    among: Option<&'a BTreeSet<WorkerId>>,
}

/// Borrows the fields one by one, which leaves the board's admission free to be changed.
macro_rules! stock {
    ($board:expr, $among:expr) => {
        Stock {
            policy: &$board.policy,
            capacity: &$board.capacity,
            dags: &$board.dags,
            runs: &$board.runs,
            loads: &$board.ledger.loads,
            among: $among,
        }
    };
}

impl Stock<'_> {
    /// How much of a limit there is in all; absent if there is no end to it.
    pub fn size(&self, limit: &Limit) -> Option<u32> {
        let latest = |dag_id| self.dags.get(dag_id).map(|dag| &dag.record);
        let open_if = |is_open: bool| (!is_open).then_some(0);
        match limit {
            Limit::Unpaused(dag_id) => open_if(latest(dag_id).is_some_and(|dag| !dag.is_paused)),
            Limit::Held(run, scope) => {
                let live = &self.runs[run];
                open_if(live.record.holds.contains(&live.plan.scopes[*scope].name))
            }
            Limit::Turn(..) => Some(1),
            Limit::TaskInRun(run, task) => self.runs[run].plan.task(*task).max_active_tis_per_dagrun,
            Limit::TaskInDag(dag_id, task_id) => {
                let plan = &latest(dag_id)?.plan;
                plan.task(plan.graph.find(task_id)?).max_active_tis_per_dag
            }
            Limit::DagTasks(dag_id) => {
                Some(latest(dag_id)?.plan.spec().max_active_tasks.unwrap_or(self.policy.max_active_tasks))
            }
            Limit::Pool(pool) => self.capacity.pools.get(pool).map_or(Some(0), |pool| pool.slots),
            Limit::DeferredIn(_) => None,
            Limit::Parallelism => self.policy.parallelism,
        }
    }

    /// The workers that take from a queue, with how much they have.
    pub fn workers(&self, queue: Option<&Name>) -> impl Iterator<Item = (WorkerId, u32, Option<&Load>)> {
        let workers = self.capacity.workers.iter().filter(|(id, _)| self.among.is_none_or(|among| among.contains(id)));
        let serving = workers.filter(move |(_, worker)| self.capacity.serves(worker, queue));
        serving.map(|(id, worker)| (*id, worker.spec.slots, self.loads.get(id)))
    }

    /// The worker with the most free slots or, for an attempt that takes none, with the fewest jobs.
    fn worker_for(&self, need: &WorkerNeed) -> Option<WorkerId> {
        let workers = self.workers(Some(&need.queue));
        if !need.takes_slot {
            return workers.min_by_key(|(_, _, load)| load.map_or(0, |load| load.leases.len())).map(|(id, ..)| id);
        }
        let free = workers.map(|(id, slots, load)| (slots.saturating_sub(load.map_or(0, |load| load.slots)), id));
        free.max().filter(|(free, _)| *free > 0).map(|(_, id)| id)
    }
}

impl Supply for Stock<'_> {
    fn room(&self, limit: &Limit, usage: &Admission) -> u32 {
        let deferred = match limit {
            Limit::Pool(name) if self.capacity.pools.get(name).is_some_and(|pool| pool.include_deferred) => {
                usage.used(&Limit::DeferredIn(name.clone()))
            }
            _ => 0,
        };
        self.size(limit).map_or(u32::MAX, |size| size.saturating_sub(usage.used(limit).saturating_add(deferred)))
    }

    fn has_worker(&self, need: &WorkerNeed) -> bool {
        self.worker_for(need).is_some()
    }
}

impl Board {
    pub(super) fn stock<'a>(&'a self, among: Option<&'a BTreeSet<WorkerId>>) -> Stock<'a> {
        stock!(self, among)
    }

    /// Starts the best of what is ready, if anything can start.
    pub(super) fn admit_next(&mut self) -> bool {
        let Some(ticket) = self.ledger.admission.next(&stock!(self, Some(&self.attached))) else { return false };
        match ticket.bearer {
            Bearer::Task(task) => self.start(Spot { run: ticket.run, task, map_index: ticket.map_index }),
            Bearer::Scope(scope) => {
                let name = self.live(ticket.run).plan.scopes[scope].name.clone();
                self.change_record(ticket.run, |record| record.holds.extend([name]));
            }
        }
        true
    }

    fn start(&mut self, spot: Spot) {
        let (live, now) = (self.live(spot.run), self.now);
        let (instance, version) = (live.get(spot), live.run().version);
        let (hold, is_new_try) = (live.starting_hold(spot.task, instance.course.hold), instance.started_at.is_none());
        let need = live.needs(spot.task, instance.course.hold).worker;
        let worker = need.and_then(|need| self.stock(Some(&self.attached)).worker_for(&need));
        if is_new_try && instance.try_number > 1 {
            let key = live.key(spot);
            self.changes.xcoms.remove(&key);
            self.changes.stale_xcoms.insert(key);
        }
        let ready_since = self.instance(spot).queued_at.filter(|_| is_new_try && worker.is_some());
        self.changes.waits.extend(ready_since.map(|since| now - since));
        let lease = worker.map(|worker| Lease::new(LeaseId(self.fresh_id()), worker));
        let host = worker.map(|worker| &self.capacity.workers[&worker].spec);
        let (hostname, unixname) = host.map(|host| (host.hostname.clone(), host.unixname.clone())).unzip();
        self.change(spot, |instance| {
            if is_new_try {
                instance.started_at = Some(now);
                instance.course.output = Output::Nothing;
                instance.course.skips.clear();
            }
            (instance.version, instance.hostname, instance.unixname) = (Some(version), hostname, unixname);
            if lease.is_some() {
                instance.state = TaskState::Running;
                instance.course.first_started_at.get_or_insert(now);
                (instance.course.lease, instance.course.hold) = (lease, Some(hold));
            }
        });
        match lease {
            Some(lease) => self.changes.starts.push((lease.worker, lease.id, Job::Attempt(self.attempt(spot)))),
            None => self.succeed(spot, &Success::default()),
        }
    }

    pub(super) fn attempt(&self, spot: Spot) -> Box<Attempt> {
        let live = self.live(spot.run);
        let (task, instance) = (&live.tasks[spot.task], live.get(spot));
        let started_at = instance.started_at.unwrap_or(self.now);
        Box::new(Attempt {
            run: live.run().clone(),
            version: instance.version.unwrap_or(live.run().version),
            task_id: live.plan.task(spot.task).task_id.clone(),
            map_index: spot.map_index,
            map_length: u32::try_from(task.instances.len() - task.removed).ok().filter(|_| task.is_expanded),
            try_number: instance.try_number,
            max_tries: instance.max_tries,
            started_at,
            first_started_at: instance.course.first_started_at.unwrap_or(started_at),
            hold: instance.course.hold.unwrap_or(Hold::Nothing),
            memo: instance.course.memo.as_deref().cloned(),
        })
    }
}

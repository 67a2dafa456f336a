//! Jobs that are not task attempts: callbacks and alerts, stopping remote jobs, parsing.

use std::sync::Arc;

use super::{
    Board,
    live_run::Spot,
    records::{ChoreRecord, Lease},
};
use crate::model::{
    ids::{ChoreId, InstanceKey, LeaseId, Name, RunKey, UNMAPPED},
    job::{Chore, Failure, Job, Outcome, Reaction, Report},
    state::Occasion,
    task::DEFAULT_QUEUE,
    touched::Topic,
};

impl Board {
    /// Asks for a chore on a queue, or on any worker.
    pub fn add_chore(&mut self, chore: Arc<Chore>, queue: Option<Name>) -> ChoreId {
        let id = ChoreId(self.fresh_id());
        self.change_chore(id, Some(ChoreRecord { chore, queue, lease: None }));
        id
    }

    /// Drops a chore whose caller no longer waits.
    pub fn withdraw_chore(&mut self, id: ChoreId) {
        self.doubt(self.chores.get(&id).and_then(|record| record.lease));
        self.change_chore(id, None);
    }

    /// Whether some worker, on any replica, takes from a queue; with none, whether any takes jobs at all.
    pub fn has_worker(&self, queue: Option<&Name>) -> bool {
        self.stock(None).workers(queue).next().is_some()
    }

    fn change_chore(&mut self, id: ChoreId, record: Option<ChoreRecord>) {
        self.reindex_chore(id, record);
        self.changes.touched.chores.insert(id);
    }

    pub(super) fn lease_chore(&mut self, id: ChoreId, lease: Option<Lease>) {
        self.change_chore(id, Some(ChoreRecord { lease, ..self.chores[&id].clone() }));
    }

    /// A worker does as many chores at once as it has slots, beside its tasks, so long tasks delay no alert.
    pub(super) fn hand_out_chores(&mut self) {
        for queue in self.ledger.idle_chores.keys().cloned().collect::<Vec<_>>() {
            while let Some(&id) = self.ledger.idle_chores.get(&queue).and_then(|idle| idle.first()) {
                let stock = self.stock(Some(&self.attached));
                let workers = stock.workers(queue.as_ref());
                let free =
                    workers.map(|(id, slots, load)| (slots.saturating_sub(load.map_or(0, |load| load.chores)), id));
                let Some((1.., worker)) = free.max() else { break };
                let lease = LeaseId(self.fresh_id());
                self.lease_chore(id, Some(Lease::new(lease, worker)));
                self.changes.starts.push((worker, lease, Job::Chore(self.chores[&id].chore.clone())));
            }
        }
    }

    pub(super) fn report_on_chore(&mut self, id: ChoreId, report: &Report) {
        let log = log_of(&self.chores[&id].chore);
        let is_awaited = log.is_none();
        if let Some((instance, try_number)) = log {
            self.append_log(instance, try_number, report.lease, report.sequence, report.log.clone());
        }
        match &report.outcome {
            None => {}
            Some(Outcome::Stopped | Outcome::Lost(_)) => self.lease_chore(id, None),
            Some(outcome) => {
                self.change_chore(id, None);
                if is_awaited {
                    self.changes.chore_outcomes.insert(id, outcome.clone());
                    self.changes.touched.topics.insert(Topic::Chore(id));
                }
            }
        }
    }

    pub(super) fn react_to_task(&mut self, spot: Spot, occasion: Occasion, failure: Option<&Failure>) {
        let live = self.live(spot.run);
        let spec = live.plan.task(spot.task);
        let reactions = if occasion == Occasion::SlaMiss { &live.plan.spec().reactions } else { &spec.reactions };
        if reactions.include(occasion) {
            let (run, task) = (live.run().clone(), Some(live.latest_try(spot)));
            let reaction = Reaction { occasion, run, task, failure: failure.cloned(), reason: None };
            self.add_chore(Arc::new(Chore::React(Box::new(reaction))), Some(spec.queue.clone()));
        }
    }

    /// A run's reactions go to the queue of its first task, where the DAG's code is known to load.
    pub(super) fn react_to_run(&mut self, key: RunKey, occasion: Occasion, reason: &str) {
        let live = self.live(key);
        let spec = live.plan.spec();
        if spec.reactions.include(occasion) {
            let (run, failure) = (live.run().clone(), live.run().cause.as_ref().map(Failure::new));
            let reaction = Reaction { occasion, run, task: None, failure, reason: Some(reason.into()) };
            let queue = spec.tasks.first().map_or_else(|| DEFAULT_QUEUE.into(), |task| task.queue.clone());
            self.add_chore(Arc::new(Chore::React(Box::new(reaction))), Some(queue));
        }
    }

    pub(super) fn abort_remote_job(&mut self, spot: Spot) {
        let queue = self.live(spot.run).plan.task(spot.task).queue.clone();
        self.add_chore(Arc::new(Chore::Abort(self.attempt(spot))), Some(queue));
    }
}

/// The try whose log gets a chore's output. A chore with none has a caller who waits for its outcome instead.
fn log_of(chore: &Chore) -> Option<(InstanceKey, i32)> {
    let (run, task_id, map_index, try_number) = match chore {
        Chore::React(reaction) => match &reaction.task {
            Some(task) => (reaction.run.key, task.task_id.clone(), task.map_index, task.try_number),
            None => (reaction.run.key, Name::default(), UNMAPPED, 0),
        },
        Chore::Abort(attempt) => (attempt.run.key, attempt.task_id.clone(), attempt.map_index, attempt.try_number),
        Chore::Parse(_) | Chore::TestConnection { .. } => return None,
    };
    Some((InstanceKey { run, task_id, map_index }, try_number))
}

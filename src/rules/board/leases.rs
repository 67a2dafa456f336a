//! Leases: the job that each stands for, whether it is still wanted, and what its worker must be told.

use std::{collections::BTreeSet, sync::Arc};

use super::{Board, ledger::Holder, records::Lease};
use crate::model::{
    ids::{LeaseId, WorkerId},
    job::{Chore, Job, Order},
};

impl Board {
    pub fn lease(&self, id: LeaseId) -> Option<Lease> {
        match *self.ledger.leases.get(&id)? {
            Holder::Instance(spot) => self.instance(spot).course.lease,
            Holder::Chore(chore) => self.chores[&chore].lease,
        }
    }

    pub fn leased_job(&self, id: LeaseId) -> Option<Job> {
        Some(match *self.ledger.leases.get(&id)? {
            Holder::Instance(spot) => Job::Attempt(self.attempt(spot)),
            Holder::Chore(chore) => Job::Chore(self.chores[&chore].chore.clone()),
        })
    }

    /// The chore that is done under a lease.
    pub fn leased_chore(&self, lease: LeaseId) -> Option<&Arc<Chore>> {
        match self.ledger.leases.get(&lease)? {
            Holder::Chore(id) => Some(&self.chores[id].chore),
            Holder::Instance(_) => None,
        }
    }

    pub fn jobs_of(&self, worker: WorkerId) -> Vec<(LeaseId, Job)> {
        let leases = self.ledger.loads.get(&worker).into_iter().flat_map(|load| &load.leases);
        leases.filter_map(|&id| Some((id, self.leased_job(id)?))).collect()
    }

    /// Lets an attempt's pod renew no more. Says whether there is such an attempt.
    pub fn recall(&mut self, id: LeaseId) -> bool {
        let Some(&Holder::Instance(spot)) = self.ledger.leases.get(&id) else { return false };
        self.change(spot, |instance| instance.course.lease.iter_mut().for_each(|lease| lease.recalled = true));
        true
    }

    /// Lets this replica give jobs to a worker. Returns the orders that square `held` with what the worker should
    /// have, or nothing if its lease has ended.
    pub fn attach(&mut self, worker: WorkerId, session: i32, held: &[LeaseId]) -> Option<Vec<Order>> {
        self.session_of(worker).filter(|latest| *latest == session)?;
        self.attached.insert(worker);
        self.ledger.admission.reopen_worker_lines();
        let held: BTreeSet<LeaseId> = held.iter().copied().collect();
        let mut orders: Vec<Order> =
            held.iter().filter(|&&lease| !self.wants(lease)).map(|&lease| Order::Stop(lease)).collect();
        let given = self.ledger.loads.get(&worker).map(|load| &load.leases - &held).unwrap_or_default();
        for lease in given {
            match self.ledger.leases[&lease] {
                Holder::Instance(spot) if !self.wants(lease) => self.lose(spot, "its worker never had it"),
                _ => orders.extend(self.leased_job(lease).map(|job| Order::Start(lease, job))),
            }
        }
        Some(orders)
    }

    pub fn retain_attached(&mut self, is_reachable: impl Fn(&WorkerId) -> bool) {
        self.attached.retain(is_reachable);
    }

    pub fn session_of(&self, worker: WorkerId) -> Option<i32> {
        self.capacity.workers.get(&worker).map(|worker| worker.session)
    }

    /// Whether a lease is live, and its job not being stopped.
    pub fn wants(&self, lease: LeaseId) -> bool {
        match self.ledger.leases.get(&lease) {
            Some(Holder::Instance(spot)) => self.instance(*spot).course.lease.is_some_and(|lease| !lease.stopping),
            holder => holder.is_some(),
        }
    }

    /// The jobs that workers must now be told to stop. Call it only when the board equals what is stored.
    pub fn take_stops(&mut self) -> Vec<(WorkerId, LeaseId)> {
        let mut doubtful = std::mem::take(&mut self.agenda.doubtful);
        doubtful.retain(|(worker, lease)| self.attached.contains(worker) && !self.wants(*lease));
        doubtful
    }
}

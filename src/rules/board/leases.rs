//! What a pod, and the worker that runs it, may learn about a lease.

use super::{Board, ledger::Holder, records::Lease};
use crate::model::{
    ids::{LeaseId, WorkerId},
    job::Job,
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
}

//! A worker as the server knows it, and the terms on which it keeps its jobs.

use std::{collections::BTreeMap, time::Duration};

use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

use super::{
    ids::{Name, WorkerId},
    limits::InputLimits,
    time::Span,
};

/// Raised whenever a worker and a server of different builds could misread each other.
pub const PROTOCOL_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerSpec {
    /// Stays the same across restarts, so that a new life ends the leases of the last at once.
    pub name: Name,
    pub hostname: Name,
    pub unixname: Name,
    /// Absent for the worker inside `serve`, which takes every queue that no separate worker has registered for.
    pub queues: Option<Vec<Name>>,
    /// Whether it is a process of its own, whose queues the worker inside `serve` leaves alone.
    pub separate: bool,
    pub slots: u32,
}

/// The server's answer to a worker that joins.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Welcome {
    pub worker: WorkerId,
    pub terms: LeaseTerms,
    pub limits: InputLimits,
    /// The zone of dates that name none.
    pub timezone: Tz,
    /// What `airflow.configuration.conf` answers: section, then key.
    pub airflow_config: BTreeMap<String, BTreeMap<String, String>>,
}

/// What a pod is told about the lease of its job.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// How long after asking it must end the job, unless it has asked again: as long as its worker may go on.
    pub lasts: Span,
    /// False once the job is to be stopped.
    pub is_wanted: bool,
}

/// Three times that follow from the lease, spaced so that a silent worker's tasks are dead before they are retried.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeaseTerms {
    pub lease: Span,
}

impl LeaseTerms {
    pub fn renew_every(self) -> Duration {
        (self.lease.duration() / 10).min(Duration::from_secs(10))
    }

    /// How long after it last asked for a renewal that was granted a worker must end its tasks.
    /// An outage may begin just before a renewal and end just after one, hence the two periods more.
    pub fn fence_after(self) -> Duration {
        self.lease.duration() + self.renew_every() * 2
    }

    /// How long after the last renewal the server gives a worker's tasks up.
    pub fn expire_after(self) -> Duration {
        self.fence_after() + self.renew_every().max(Duration::from_secs(1))
    }
}

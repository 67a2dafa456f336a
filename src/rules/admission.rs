//! Which ready task goes next, under every limit.
//!
//! Ready tasks with the same needs share a lane, and a lane stands in the line of the one thing that last stopped
//! it. Only a line whose limit has just loosened is looked at again, so a backlog behind a full pool costs nothing.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Bound,
    sync::Arc,
};

use super::graph::TaskIndex;
use crate::model::{
    ids::{Name, RunKey},
    time::Timestamp,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Limit {
    /// No room at all while the DAG is paused.
    Unpaused(Name),
    /// No room at all until the run has taken the `hold_pool` slot of this scope.
    Held(RunKey, usize),
    /// The one slot that a scope holds, which its tasks in that pool take in turn.
    Turn(RunKey, usize),
    TaskInRun(RunKey, TaskIndex),
    TaskInDag(Name, Name),
    DagTasks(Name),
    Pool(Name),
    /// Deferred tasks, which fill their pool only if it says so.
    DeferredIn(Name),
    Parallelism,
}

pub type Claim = (Limit, u32);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkerNeed {
    pub queue: Name,
    pub takes_slot: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Needs {
    pub claims: Vec<Claim>,
    pub worker: Option<WorkerNeed>,
}

/// Something that is ready. The fields are in the order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub priority: Reverse<i32>,
    pub logical_date: Timestamp,
    pub map_index: i32,
    pub run: RunKey,
    pub bearer: Bearer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bearer {
    Scope(usize),
    Task(TaskIndex),
}

/// What a lane waits for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Line {
    /// To be looked at for the first time.
    Arrivals,
    Limit(Limit),
    Worker(WorkerNeed),
}

/// What there is to give out.
pub trait Supply {
    /// How much more of a limit can be claimed.
    fn room(&self, limit: &Limit, usage: &Admission) -> u32;
    fn has_worker(&self, need: &WorkerNeed) -> bool;
}

#[derive(Debug, Default)]
pub struct Admission {
    used: HashMap<Limit, u32>,
    lanes: HashMap<Arc<Needs>, Lane>,
    /// Each line's lanes, by their first ticket.
    lines: HashMap<Line, BTreeMap<Ticket, Arc<Needs>>>,
    /// The lines that may be able to move, each with the ticket to go on from.
    open: BTreeSet<(Ticket, Line)>,
    worker_lines: BTreeSet<WorkerNeed>,
}

#[derive(Debug)]
struct Lane {
    tickets: BTreeSet<Ticket>,
    line: Line,
}

impl Admission {
    pub fn used(&self, limit: &Limit) -> u32 {
        self.used.get(limit).copied().unwrap_or(0)
    }

    pub fn claim(&mut self, claims: Vec<Claim>) {
        for (limit, amount) in claims.into_iter().filter(|(_, amount)| *amount > 0) {
            let used = self.used.entry(limit).or_default();
            *used = used.saturating_add(amount);
        }
    }

    pub fn release(&mut self, claims: Vec<Claim>) {
        for (limit, amount) in claims.into_iter().filter(|(_, amount)| *amount > 0) {
            match self.used.get_mut(&limit) {
                Some(used) if *used > amount => *used -= amount,
                _ => drop(self.used.remove(&limit)),
            }
            self.reopen(Line::Limit(if let Limit::DeferredIn(pool) = limit { Limit::Pool(pool) } else { limit }));
        }
    }

    pub fn enter(&mut self, needs: Needs, ticket: Ticket) {
        self.edit_lane(needs, |tickets| tickets.insert(ticket));
    }

    pub fn leave(&mut self, needs: Needs, ticket: Ticket) {
        self.edit_lane(needs, |tickets| tickets.remove(&ticket));
    }

    /// Looks at a line again, because what it waits for may have come.
    pub fn reopen(&mut self, line: Line) {
        if let Some((&first, _)) = self.lines.get(&line).and_then(BTreeMap::first_key_value) {
            self.open.insert((first, line));
        }
    }

    pub fn reopen_worker_lines(&mut self) {
        for need in self.worker_lines.clone() {
            self.reopen(Line::Worker(need));
        }
    }

    pub fn reopen_all(&mut self) {
        for line in self.lines.keys().cloned().collect::<Vec<_>>() {
            self.reopen(line);
        }
    }

    /// The first thing that stops a ticket with these needs. Admission and `why` both ask this.
    pub fn obstacle(&self, needs: &Needs, supply: &impl Supply) -> Option<Line> {
        let short = needs.claims.iter().find(|(limit, amount)| supply.room(limit, self) < *amount);
        let unmanned = || needs.worker.clone().filter(|need| !supply.has_worker(need)).map(Line::Worker);
        short.map(|(limit, _)| Line::Limit(limit.clone())).or_else(unmanned)
    }

    /// The best ticket that nothing stops. It stays in its lane until the caller has it [`leave`](Self::leave).
    pub fn next(&mut self, supply: &impl Supply) -> Option<Ticket> {
        while let Some((from, line)) = self.open.pop_first() {
            let Some((ticket, needs)) = self.lane_in(&line, Bound::Included(from)) else { continue };
            let exhausted = match &line {
                Line::Arrivals => false,
                Line::Limit(limit) => supply.room(limit, self) == 0,
                Line::Worker(need) => !supply.has_worker(need),
            };
            if exhausted {
                continue;
            }
            if ticket != from {
                self.open.insert((ticket, line));
                continue;
            }
            let Some(obstacle) = self.obstacle(&needs, supply) else {
                self.open.insert((ticket, line));
                return Some(ticket);
            };
            // A lane further back may need fewer slots than this one, and none may idle.
            if let Some((following, _)) = self.lane_in(&line, Bound::Excluded(ticket)) {
                self.open.insert((following, line.clone()));
            }
            self.step_out(&line, ticket);
            self.step_in(obstacle.clone(), ticket, needs.clone());
            if let Some(lane) = self.lanes.get_mut(&needs) {
                lane.line = obstacle;
            }
        }
        None
    }

    /// Each lane's needs and tickets, for figures about the backlog.
    pub fn backlog(&self) -> impl Iterator<Item = (&Needs, &BTreeSet<Ticket>)> {
        self.lanes.iter().map(|(needs, lane)| (&**needs, &lane.tickets))
    }

    fn lane_in(&self, line: &Line, from: Bound<Ticket>) -> Option<(Ticket, Arc<Needs>)> {
        let (ticket, needs) = self.lines.get(line)?.range((from, Bound::Unbounded)).next()?;
        Some((*ticket, needs.clone()))
    }

    fn edit_lane(&mut self, needs: Needs, edit: impl FnOnce(&mut BTreeSet<Ticket>) -> bool) {
        let fresh = || (Arc::new(needs.clone()), Lane { tickets: BTreeSet::new(), line: Line::Arrivals });
        let (needs, mut lane) = self.lanes.remove_entry(&needs).unwrap_or_else(fresh);
        let before = lane.tickets.first().copied();
        edit(&mut lane.tickets);
        let after = lane.tickets.first().copied();
        if before != after {
            if let Some(first) = before {
                self.step_out(&lane.line, first);
            }
            if let Some(first) = after {
                self.step_in(lane.line.clone(), first, needs.clone());
                self.open.insert((first, lane.line.clone()));
            }
        }
        if after.is_some() {
            self.lanes.insert(needs, lane);
        }
    }

    fn step_in(&mut self, line: Line, first: Ticket, needs: Arc<Needs>) {
        if let Line::Worker(need) = &line {
            self.worker_lines.insert(need.clone());
        }
        self.lines.entry(line).or_default().insert(first, needs);
    }

    fn step_out(&mut self, line: &Line, first: Ticket) {
        let Some(lanes) = self.lines.get_mut(line) else { return };
        lanes.remove(&first);
        if lanes.is_empty() {
            self.lines.remove(line);
            if let Line::Worker(need) = line {
                self.worker_lines.remove(need);
            }
        }
    }
}

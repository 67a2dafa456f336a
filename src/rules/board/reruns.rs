//! What callers do to runs by hand: clear tasks, set states, cancel.
//!
//! These work on finished runs too, which the scheduler puts on the board first.

use std::sync::Arc;

use super::{Board, Refusal, live_run::Spot, records::Course};
use crate::{
    model::{
        ids::{BackfillId, InstanceKey, RunKey},
        job::Failure,
        state::{Occasion, RunState, TaskState},
    },
    rules::graph::Direction,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClearFilter {
    #[default]
    Any,
    OnlyFailed,
    OnlyRunning,
}

impl ClearFilter {
    pub fn admits(self, state: TaskState) -> bool {
        match self {
            Self::Any => state != TaskState::Removed,
            Self::OnlyFailed => state.is_failure(),
            Self::OnlyRunning => state == TaskState::Running,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Clear {
    pub filter: ClearFilter,
    /// Leave a finished run finished, though its cleared tasks will then not run.
    pub keep_run_state: bool,
    /// Keep the run on its DAG version instead of moving it to the latest.
    pub keep_version: bool,
    /// The backfill that takes the run over.
    pub backfill: Option<BackfillId>,
}

impl Board {
    /// Clears some instances of a run, or all of them. Returns those that the filter let through.
    pub fn clear(
        &mut self,
        run: RunKey,
        only: Option<&[InstanceKey]>,
        how: Clear,
    ) -> Result<Vec<InstanceKey>, Refusal> {
        self.wake(run)?;
        let live = self.live(run);
        let mut spots: Vec<Spot> = match only {
            Some(keys) => keys.iter().filter(|key| key.run == run).filter_map(|key| self.spot(key)).collect(),
            None => live.spots().map(|(spot, _)| spot).collect(),
        };
        spots.retain(|&spot| how.filter.admits(live.get(spot).state));
        let cleared: Vec<InstanceKey> = spots.iter().map(|&spot| live.key(spot)).collect();
        if cleared.is_empty() && only.is_some() {
            return Ok(cleared);
        }
        if !how.keep_version {
            self.move_to_latest_version(run);
        }
        for key in &cleared {
            self.spot(key).into_iter().for_each(|spot| self.reset(spot));
        }
        // A run that is cleared whole starts over, even if it had not ended.
        let starts_over = self.live(run).run().state.is_finished() || only.is_none() && how.filter == ClearFilter::Any;
        if starts_over && !how.keep_run_state {
            self.requeue(run, how.backfill);
        }
        self.change_run(run, |run| {
            run.clear_number += 1;
            // A cancelled run that still waited for its teardowns goes on as if it had not been.
            if !starts_over {
                run.cause = None;
            }
        });
        Ok(cleared)
    }

    /// Sets the state of some instances, and returns those that it changed. The failed tasks below them are
    /// cleared, so that the run can go on from there.
    pub fn mark_tasks(
        &mut self,
        run: RunKey,
        keys: &[InstanceKey],
        state: TaskState,
        by: &str,
    ) -> Result<Vec<InstanceKey>, Refusal> {
        if !matches!(state, TaskState::Success | TaskState::Failed | TaskState::Skipped) {
            return Err(Refusal::Invalid(format!("a task can be set to success, failed or skipped, not to {state}")));
        }
        self.wake(run)?;
        let live = self.live(run);
        let spots: Vec<Spot> = keys.iter().filter(|key| key.run == run).filter_map(|key| self.spot(key)).collect();
        let marked: std::collections::BTreeSet<_> = spots.iter().map(|spot| spot.task).collect();
        let below = &live.plan.graph.relatives(marked.iter().copied(), Direction::Downstream) - &marked;
        let below: Vec<InstanceKey> =
            below.into_iter().flat_map(|task| live.spots_of(task)).map(|(spot, _)| live.key(spot)).collect();
        let changing: Vec<Spot> = spots.into_iter().filter(|&spot| live.get(spot).state != state).collect();
        let changed = changing.iter().map(|&spot| live.key(spot)).collect();
        for spot in changing {
            self.force(spot, state, &format!("marked as {state} by {by}"));
        }
        self.clear(
            run,
            Some(&below),
            Clear { filter: ClearFilter::OnlyFailed, keep_version: true, ..Clear::default() },
        )?;
        Ok(changed)
    }

    /// Sets a run's state, and settles its tasks to match; `cause` says who did it and how.
    ///
    /// A running run with teardowns still to do ends once they are done.
    pub fn mark_run(&mut self, key: RunKey, state: RunState, cause: &str) -> Result<(), Refusal> {
        self.wake(key)?;
        let is_running = self.live(key).run().state == RunState::Running;
        match state {
            RunState::Running => return Err(Refusal::Invalid("a run can be set to queued, success or failed".into())),
            RunState::Queued if is_running => return Ok(()),
            RunState::Queued => {
                self.requeue(key, None);
                return Ok(());
            }
            RunState::Failed => self.halt_tasks(key, cause),
            RunState::Success => {
                for spot in self.work_spots(key, |state| !matches!(state, TaskState::Success | TaskState::Removed)) {
                    self.force(spot, TaskState::Success, cause);
                }
            }
        }
        let cause = (state == RunState::Failed).then(|| cause.to_owned());
        if is_running && self.live(key).unfinished > 0 {
            self.change_run(key, |run| run.cause = cause);
        } else {
            self.end_run(key, state, cause, if state == RunState::Success { "success" } else { "manually_failed" });
        }
        Ok(())
    }

    /// Fails a run that has not ended. Cancelling one that has changes nothing.
    pub fn cancel(&mut self, key: RunKey, cause: &str) -> Result<(), Refusal> {
        match self.runs.get(&key) {
            Some(live) if live.run().state.is_finished() => Ok(()),
            _ => self.mark_run(key, RunState::Failed, cause),
        }
    }

    /// Fails what is under way and skips what has not begun, teardowns apart.
    pub(super) fn halt_tasks(&mut self, key: RunKey, cause: &str) {
        for spot in self.work_spots(key, |state| !state.is_finished()) {
            let state = if self.instance(spot).state.is_underway() { TaskState::Failed } else { TaskState::Skipped };
            self.force(spot, state, cause);
        }
    }

    fn work_spots(&self, key: RunKey, wanted: impl Fn(TaskState) -> bool) -> Vec<Spot> {
        let live = self.live(key);
        let spots = live.spots().filter(|(spot, it)| wanted(it.state) && !live.plan.task(spot.task).role.is_teardown());
        spots.map(|(spot, _)| spot).collect()
    }

    /// Ends an instance from outside. If that cuts a try short, its callbacks are told.
    fn force(&mut self, spot: Spot, state: TaskState, cause: &str) {
        let was_underway = self.instance(spot).state.is_underway();
        self.change(spot, |instance| instance.cause = (state == TaskState::Failed).then(|| cause.into()));
        self.end(spot, state);
        match state {
            TaskState::Failed if was_underway => {
                self.react_to_task(spot, Occasion::Failure, Some(&Failure::new(cause)))
            }
            TaskState::Success if was_underway => self.react_to_task(spot, Occasion::Success, None),
            _ => {}
        }
    }

    /// Takes an instance back to having no state, with its retries anew, once any live attempt has stopped.
    pub(super) fn reset(&mut self, spot: Spot) {
        self.archive_try(spot);
        self.abandon_attempt(spot);
        let retries = i32::from(self.live(spot.run).plan.task(spot.task).retry.retries);
        self.change(spot, |instance| {
            let Course { lease, hold, sla_missed, ref mut memo, .. } = instance.course;
            let memo = memo.take().filter(|_| lease.is_some());
            instance.course = Course { lease, hold, memo, sla_missed, ..Course::default() };
            instance.state = if lease.is_some() { TaskState::Restarting } else { TaskState::None };
            instance.max_tries = instance.try_number + retries;
        });
    }

    fn requeue(&mut self, key: RunKey, backfill: Option<BackfillId>) {
        let now = self.now;
        let is_open = |id: &BackfillId| self.capacity.backfills.contains_key(id);
        let backfill = backfill.or(self.live(key).run().backfill.filter(is_open));
        self.change_record(key, |record| {
            record.deadline_missed = false;
            let run = Arc::make_mut(&mut record.run);
            (run.state, run.queued_at, run.backfill) = (RunState::Queued, now, backfill);
            (run.started_at, run.ended_at, run.cause) = (None, None, None);
        });
    }

    /// A finished run is on no other replica's board, so they must read all of it.
    fn wake(&mut self, key: RunKey) -> Result<(), Refusal> {
        let live = self.runs.get(&key).ok_or_else(|| Refusal::NotFound("the run has been deleted".into()))?;
        if live.run().state.is_finished() {
            self.changes.touched.whole_runs.insert(key);
        }
        Ok(())
    }

    fn move_to_latest_version(&mut self, key: RunKey) {
        let mut record = self.live(key).record.clone();
        let latest = self.dag_record(&record.run.dag_id).map(|dag| dag.plan.clone());
        let Some(plan) = latest.filter(|plan| plan.version.id != record.run.version) else { return };
        let old = self.live(key);
        let loses_place = |spot: Spot| match plan.graph.find(&old.plan.task(spot.task).task_id) {
            Some(task) => old.tasks[spot.task].is_expanded && plan.expansion(task).is_none(),
            None => true,
        };
        for spot in old.spots().map(|(spot, _)| spot).filter(|&spot| loses_place(spot)).collect::<Vec<_>>() {
            self.end(spot, TaskState::Removed);
            self.change(spot, |instance| instance.course = Course::default());
        }
        let instances = self.remove_run(key).unwrap_or_default();
        Arc::make_mut(&mut record.run).version = plan.version.id;
        self.place_run(record, plan, instances);
        let restored = self.live(key).spots().filter(|(_, instance)| instance.state == TaskState::Removed);
        restored.map(|(spot, _)| spot).collect::<Vec<_>>().into_iter().for_each(|spot| self.reset(spot));
    }
}

//! Deadlines. Each follows from a stored record, so any replica has them all and a restart loses none.

use super::{
    Board,
    ledger::Gate,
    live_run::{LiveRun, Spot},
};
use crate::{
    model::{
        event::Event,
        ids::{Name, RunKey},
        state::{Occasion, RunState, RunType, TaskState},
        time::Timestamp,
    },
    rules::graph::TaskIndex,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    /// A DAG's next run is due.
    Schedule(Name),
    /// The logical date of a queued run has come.
    Gate(Gate),
    /// A retry is due, or a suspension ends.
    Instance(Spot),
    RunTimeout(RunKey),
    RunDeadline(RunKey),
    Sla(RunKey, TaskIndex),
}

impl LiveRun {
    pub(super) fn timers(&self) -> Vec<(Timestamp, Timer)> {
        let (run, spec) = (self.run(), self.plan.spec());
        let mut timers = Vec::new();
        if let (RunState::Running, Some(started_at), Some(timeout)) = (run.state, run.started_at, spec.dagrun_timeout) {
            timers.push((started_at + timeout.delta(), Timer::RunTimeout(run.key)));
        }
        if run.state.is_finished() {
            return timers;
        }
        if let Some(deadline) = spec.deadline.filter(|_| !self.record.deadline_missed) {
            timers.push((run.queued_at + deadline.delta(), Timer::RunDeadline(run.key)));
        }
        if run.run_type == RunType::Scheduled {
            let slas = spec.tasks.iter().enumerate().filter_map(|(task, spec)| Some((task, spec.sla?)));
            timers.extend(slas.map(|(task, sla)| (run.interval.end + sla.delta(), Timer::Sla(run.key, task))));
        }
        timers
    }
}

impl Board {
    /// When the board must next be settled, if nothing else happens.
    pub fn next_timer(&self) -> Option<Timestamp> {
        self.ledger.timers.first().map(|(at, _)| *at)
    }

    pub(super) fn fire_timers(&mut self) {
        while self.next_timer().is_some_and(|at| at <= self.now) {
            match self.ledger.timers.pop_first().map(|(_, timer)| timer) {
                Some(Timer::Schedule(dag_id)) => self.agenda.dags.extend([dag_id]),
                Some(Timer::Gate(gate)) => self.agenda.gates.extend([gate]),
                Some(Timer::Instance(spot)) if self.instance(spot).state == TaskState::UpForRetry => {
                    self.schedule_next_try(spot)
                }
                Some(Timer::Instance(spot)) => {
                    self.change(spot, |instance| {
                        (instance.state, instance.course.due_at) = (TaskState::Scheduled, None)
                    });
                }
                Some(Timer::RunTimeout(run)) => self.time_out(run),
                Some(Timer::RunDeadline(run)) => self.miss_deadline(run),
                Some(Timer::Sla(run, task)) => self.check_sla(run, task),
                None => {}
            }
        }
    }

    /// As in Airflow, what was under way is skipped, and a task that never got a state keeps none.
    fn time_out(&mut self, key: RunKey) {
        let live = self.live(key);
        let timeout = live.plan.spec().dagrun_timeout.unwrap_or_default();
        let begun = live.spots().filter(|(_, it)| it.state != TaskState::None && !it.state.is_finished());
        for spot in begun.map(|(spot, _)| spot).collect::<Vec<_>>() {
            self.end(spot, TaskState::Skipped);
        }
        self.end_run(key, RunState::Failed, Some(format!("it ran past its dagrun_timeout of {timeout}")), "timed_out");
    }

    fn miss_deadline(&mut self, key: RunKey) {
        self.change_record(key, |record| record.deadline_missed = true);
        self.record(Event::named("dag_run.deadline_missed").of_run(self.live(key).run()));
        self.react_to_run(key, Occasion::SlaMiss, "deadline_missed");
    }

    fn check_sla(&mut self, key: RunKey, task: TaskIndex) {
        let live = self.live(key);
        let late = live.spots_of(task).find(|(_, instance)| !instance.state.is_finished());
        let Some((spot, _)) = late.filter(|_| !live.spots_of(task).any(|(_, instance)| instance.course.sla_missed))
        else {
            return;
        };
        let spec = live.plan.task(task);
        let (owner, task_id) = (Some(spec.owner.clone()), Some(spec.task_id.clone()));
        self.record(Event {
            owner,
            task_id,
            map_index: Some(spot.map_index),
            ..Event::named("sla_miss").of_run(live.run())
        });
        self.change(spot, |instance| instance.course.sla_missed = true);
        self.react_to_task(spot, Occasion::SlaMiss, None);
    }
}

//! Runs that a DAG's schedule makes.

use chrono::TimeDelta;

use super::{Board, NewRun, Question, ledger::Gate, timers::Timer};
use crate::{
    model::{
        event::Event,
        ids::Name,
        state::{RunState, RunType},
        time::Timestamp,
    },
    rules::timetable::ScheduledRun,
};

/// A run that is made later than this may have been overtaken by a newer one, if the DAG does not catch up.
const ON_TIME: TimeDelta = TimeDelta::seconds(1);

impl Board {
    pub(super) fn set_next_run(&mut self, dag_id: &Name, next_run: Option<ScheduledRun>) {
        let Some(dag) = self.dags.get_mut(dag_id) else { return };
        let timer = |run: ScheduledRun| (run.run_after, Timer::Schedule(dag_id.clone()));
        if let Some(before) = std::mem::replace(&mut dag.next_run, next_run) {
            self.ledger.timers.remove(&timer(before));
        }
        self.ledger.timers.extend(next_run.map(timer));
        self.agenda.dags.insert(dag_id.clone());
    }

    pub(super) fn plan_next_run(&mut self, dag_id: &Name) {
        let dag = self.dag_record(dag_id).filter(|dag| dag.is_active && !dag.is_paused);
        self.set_next_run(dag_id, dag.and_then(|dag| dag.plan.timetable.next(dag.last_interval, self.now)));
    }

    /// Whether the DAG may be given another run unasked. So a long catchup is made only as fast as it runs.
    pub(super) fn has_room_for_run(&self, dag_id: &Name) -> bool {
        let gate = Gate::Dag(dag_id.clone());
        let unfinished = self.ledger.gates.get(&gate).map_or(0, |line| line.queued.len() + line.running.len());
        self.policy.schedules
            && self.dag_record(dag_id).is_some_and(|dag| dag.is_active && !dag.is_paused)
            && unfinished < self.run_limit(&gate) as usize
    }

    pub(super) fn consider_new_run(&mut self, dag_id: &Name) {
        if !self.has_room_for_run(dag_id) {
            return;
        }
        let dag = &self.dags[dag_id];
        if dag.has_news && dag.record.plan.spec().datasets.is_some() {
            self.questions.insert(Question::QueuedEvents { dag_id: dag_id.clone() });
        }
        let Some(mut due) = dag.next_run.filter(|next| next.run_after <= self.now) else { return };
        if self.now - due.run_after > ON_TIME
            && let Some(newer) = dag.record.plan.timetable.next(dag.record.last_interval, self.now)
            && newer != due
            && newer.run_after <= self.now
        {
            due = newer;
            self.set_next_run(dag_id, Some(newer));
        }
        self.questions.insert(Question::IsDateTaken { dag_id: dag_id.clone(), logical_date: due.logical_date });
    }

    pub(super) fn make_scheduled_run(&mut self, dag_id: &Name, logical_date: Timestamp, is_taken: bool) {
        let has_room = self.has_room_for_run(dag_id);
        let Some(dag) = self.dags.get_mut(dag_id).filter(|_| has_room) else { return };
        let Some(due) = dag.next_run.filter(|next| next.logical_date == logical_date) else { return };
        dag.record.last_interval = Some(due.interval);
        self.changes.touched.dags.insert(dag_id.clone());
        if !is_taken {
            self.make_run(&NewRun::of(dag_id.clone(), RunType::Scheduled), due.logical_date, due.interval);
        }
        self.plan_next_run(dag_id);
    }

    pub(super) fn pause_if_failing(&mut self, dag_id: &Name, count: u32, latest: &[RunState]) {
        let keeps_failing = latest.len() == count as usize && latest.iter().all(|state| *state == RunState::Failed);
        let Some(dag) = self.dags.get_mut(dag_id).filter(|dag| keeps_failing && !dag.record.is_paused) else { return };
        dag.record.is_paused = true;
        self.changes.touched.dags.insert(dag_id.clone());
        self.set_next_run(dag_id, None);
        let extra = serde_json::json!({"cause": format!("its last {count} runs failed")});
        self.record(Event {
            owner: Some("scheduler".into()),
            ..Event::named("paused").of_dag(dag_id).with_extra(&extra)
        });
    }
}

//! How a run moves forward: which waiting instances may start or never will, and when the run has ended.

use std::cmp::Reverse;

use super::{
    Board, Question,
    live_run::{Past, Spot},
};
use crate::{
    model::{
        ids::{Name, RunKey, UNMAPPED},
        state::{RunState, TaskState},
    },
    rules::{
        admission::{Bearer, Ticket},
        graph::{Direction, TaskIndex},
        past::{self, Predecessor},
        trigger::{Seen, Verdict},
    },
};

impl Board {
    pub(super) fn judge_task(&mut self, run: RunKey, task: TaskIndex) {
        let Some(live) = self.runs.get(&run).filter(|live| live.run().state == RunState::Running) else { return };
        if live.tasks.get(task).is_none_or(|task| task.waiting == 0) {
            return;
        }
        if live.plan.expansion(task).is_some() && !self.expand(run, task) {
            return;
        }
        let live = self.live(run);
        let mut waiting =
            live.spots_of(task).filter(|(_, it)| it.state == TaskState::None).map(|(spot, _)| spot).peekable();
        // Without partners, all instances get the same verdict.
        let all_wait =
            |&first: &Spot| live.plan.tasks[task].partners.is_empty() && live.verdict(first) == Verdict::Wait;
        if !waiting.peek().is_none_or(all_wait) {
            waiting.collect::<Vec<_>>().into_iter().for_each(|spot| self.judge(spot));
        }
    }

    pub(super) fn judge_instance(&mut self, spot: Spot) {
        let Some(live) = self.runs.get(&spot.run).filter(|live| live.run().state == RunState::Running) else { return };
        match live.tasks.get(spot.task).and_then(|task| task.get(spot.map_index)) {
            Some(instance) if instance.state == TaskState::None && spot.map_index != UNMAPPED => self.judge(spot),
            Some(_) if spot.map_index != UNMAPPED => {}
            _ => self.judge_task(spot.run, spot.task),
        }
    }

    fn judge(&mut self, spot: Spot) {
        match self.live(spot.run).verdict(spot) {
            Verdict::Wait => {}
            Verdict::Skip => self.end(spot, TaskState::Skipped),
            _ if self.is_ruled_out(spot) => self.end(spot, TaskState::Skipped),
            Verdict::UpstreamFailed => self.end(spot, TaskState::UpstreamFailed),
            Verdict::Run if self.past_allows(spot) => self.schedule_next_try(spot),
            Verdict::Run => {}
        }
    }

    /// Whether a branch or a short circuit just above it chose against it.
    pub(super) fn is_ruled_out(&self, spot: Spot) -> bool {
        let live = self.live(spot.run);
        let parents = live.plan.graph.neighbours(spot.task, Direction::Upstream).iter();
        let task_id = &live.plan.task(spot.task).task_id;
        parents
            .filter_map(|&parent| live.counterpart(spot, parent))
            .any(|parent| parent.state.is_finished() && parent.course.skips.contains(task_id))
    }

    pub(super) fn schedule_next_try(&mut self, spot: Spot) {
        let now = self.now;
        self.change(spot, |instance| {
            instance.state = TaskState::Scheduled;
            instance.try_number += 1;
            (instance.queued_at, instance.started_at, instance.ended_at) = (Some(now), None, None);
            (instance.pid, instance.cause, instance.course.due_at) = (None, None, None);
        });
    }

    /// Gives an instance its last state. A live attempt keeps its lease and its limits until it has been stopped.
    pub(super) fn end(&mut self, spot: Spot, state: TaskState) {
        self.abandon_attempt(spot);
        let now = self.now;
        self.change(spot, |instance| {
            if instance.state == TaskState::None {
                instance.started_at = None;
            }
            if !instance.state.is_finished() {
                instance.ended_at = Some(now);
            }
            instance.started_at.get_or_insert(now);
            instance.state = state;
            (instance.course.due_at, instance.course.subject) = (None, None);
        });
    }

    fn past_allows(&mut self, spot: Spot) -> bool {
        let live = self.live(spot.run);
        let spec = live.plan.task(spot.task);
        match live.tasks[spot.task].past {
            _ if !spec.depends_on_past && !spec.wait_for_downstream => true,
            Past::Allows => true,
            Past::Blocks(_) => false,
            Past::Unknown => {
                self.questions.insert(Question::Predecessor { run: spot.run, task: spot.task });
                false
            }
        }
    }

    pub(super) fn learn_past(&mut self, run: RunKey, task: TaskIndex, before: Option<&Predecessor>) {
        let Some(live) = self.runs.get_mut(&run).filter(|live| task < live.tasks.len()) else { return };
        if let Some(obstacle) = past::obstacle(&live.plan, task, live.run(), before) {
            live.tasks[task].past = Past::Blocks(obstacle);
            for task_id in past::relevant_tasks(&live.plan, task) {
                self.agenda.past_waiters.entry((live.run().dag_id.clone(), task_id)).or_default().insert((run, task));
            }
        } else {
            live.tasks[task].past = Past::Allows;
            self.agenda.tasks.insert((run, task));
            self.agenda.stirred.insert((run, task));
        }
    }

    /// The DAG's runs have changed, so the run before any of them may be another now.
    pub fn stir_past_of(&mut self, dag_id: &Name) {
        let from = (dag_id.clone(), Name::default());
        let of_dag = self.agenda.past_waiters.range(from..).take_while(|((other, _), _)| other == dag_id);
        for awaited in of_dag.map(|(awaited, _)| awaited.clone()).collect::<Vec<_>>() {
            self.agenda.stirred.extend(self.agenda.past_waiters.remove(&awaited).unwrap_or_default());
        }
    }

    pub(super) fn ask_again_about_the_past(&mut self) {
        for (run, task) in std::mem::take(&mut self.agenda.stirred) {
            let Some(waiter) = self.runs.get_mut(&run).and_then(|live| live.tasks.get_mut(task)) else { continue };
            match waiter.past {
                Past::Blocks(_) if waiter.waiting > 0 => self.questions.extend([Question::Predecessor { run, task }]),
                // A yes is good for one step only: the run before may be cleared at any time.
                _ => waiter.past = Past::Unknown,
            }
        }
    }

    /// Ends a run whose tasks have all ended, and keeps its `hold_pool` slots in step with them.
    pub(super) fn review_run(&mut self, key: RunKey) {
        let Some(live) = self.runs.get(&key) else { return };
        if live.run().state == RunState::Running && live.unfinished == 0 {
            self.conclude(key);
        }
        for scope in 0..self.live(key).scopes.len() {
            self.review_scope(key, scope);
        }
        let Some(live) = self.runs.get_mut(&key) else { return };
        if live.stored_as_live != live.is_live() {
            live.stored_as_live = live.is_live();
            self.changes.touched.runs.insert(key);
        }
        if !live.is_live() {
            self.agenda.ended.insert(key);
        }
    }

    fn conclude(&mut self, key: RunKey) {
        let live = self.live(key);
        let with = |ways: Seen| (0..live.tasks.len()).filter(move |&task| live.tasks[task].own.seen().any(ways));
        // A run that was failed by hand has its cause already, and only waited for its teardowns.
        if live.run().cause.is_some() {
            return self.end_run(key, RunState::Failed, None, "task_failure");
        }
        if !with(Seen::FAILURE).any(|task| live.plan.tasks[task].decides_run) {
            return self.end_run(key, RunState::Success, None, "success");
        }
        let failed: Vec<&str> = with(Seen::FAILED).map(|task| &*live.plan.task(task).task_id).collect();
        let cause = match failed[..] {
            [] => "a task upstream failed".into(),
            [only] => format!("task `{only}` failed"),
            [first, ref others @ ..] => format!("task `{first}` and {} more failed", others.len()),
        };
        self.end_run(key, RunState::Failed, Some(cause), "task_failure");
    }

    fn review_scope(&mut self, key: RunKey, scope: usize) {
        let Some(live) = self.runs.get_mut(&key) else { return };
        let name = live.plan.scopes[scope].name.clone();
        let is_held = live.record.holds.contains(&name);
        let wants_slot = !is_held && live.scopes[scope].scheduled > 0;
        match live.scopes[scope].ticket {
            None if wants_slot => {
                let inside = live.plan.tasks.iter().filter(|task| task.scopes.contains(&scope));
                let priority = Reverse(inside.map(|task| task.priority).max().unwrap_or(0));
                let logical_date = live.run().logical_date;
                let ticket =
                    Ticket { priority, logical_date, map_index: UNMAPPED, run: key, bearer: Bearer::Scope(scope) };
                live.scopes[scope].ticket = Some(ticket);
                self.ledger.admission.enter(live.scope_needs(scope), ticket);
            }
            Some(ticket) if !wants_slot => {
                live.scopes[scope].ticket = None;
                self.ledger.admission.leave(live.scope_needs(scope), ticket);
            }
            _ => {}
        }
        let is_idle = live.run().state != RunState::Running && live.leased == 0;
        if is_held && (live.scopes[scope].open == 0 || is_idle) {
            self.change_record(key, |record| record.holds.retain(|held| *held != name));
        }
    }
}

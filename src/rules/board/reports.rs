//! What follows from a worker's report, or from its silence.

use bytes::Bytes;

use super::{
    Board, LogChunk,
    ledger::Holder,
    live_run::Spot,
    records::{Instance, Output},
};
use crate::{
    model::{
        ids::{InstanceKey, LeaseId, Name, UNMAPPED},
        job::{Failure, Outcome, Receipt, Report, Success},
        run::{RETURN_VALUE, mappable_length},
        state::{Hold, Occasion, TaskState},
        touched::Topic,
    },
    rules::retry,
};

/// A cause is a line for lists and alerts; the whole story is in the log.
const LONGEST_CAUSE: usize = 1000;

impl Board {
    pub fn report(&mut self, report: &Report) -> Receipt {
        match self.ledger.leases.get(&report.lease).copied() {
            Some(Holder::Instance(spot)) => self.report_on_attempt(spot, report),
            Some(Holder::Chore(id)) => self.report_on_chore(id, report),
            None => return Receipt::Stale,
        }
        Receipt::Recorded
    }

    fn report_on_attempt(&mut self, spot: Spot, report: &Report) {
        let key = self.live(spot.run).key(spot);
        self.append_log(key.clone(), self.instance(spot).try_number, report.lease, report.sequence, report.log.clone());
        if !self.wants(report.lease) {
            // It was ended from outside, so all that counts is that it has stopped, and which job it left.
            if let Some(memo) = &report.memo {
                self.change(spot, |instance| instance.course.memo = Some(Box::new(memo.clone())));
            }
            if report.outcome.is_some() {
                self.finish_stopping(spot);
            }
            return;
        }
        self.take_news(spot, key, report);
        let Some(outcome) = &report.outcome else { return };
        if !matches!(outcome, Outcome::Stopped | Outcome::Lost(_)) {
            self.change(spot, release);
        }
        match outcome {
            Outcome::Stopped => self.lose(spot, "its worker shut down"),
            Outcome::Lost(how) => self.lose(spot, how),
            Outcome::Succeeded(success) => match self.unmappable_output(spot) {
                Some(failure) => {
                    self.remark(spot, report.lease, &failure.message);
                    self.fail(spot, &failure);
                }
                None => self.succeed(spot, success),
            },
            Outcome::Failed(failure) => self.fail(spot, failure),
            Outcome::Suspended { until, shown_as, subject } => self.change(spot, |instance| {
                instance.state = if shown_as.is_underway() { *shown_as } else { TaskState::UpForReschedule };
                (instance.course.due_at, instance.course.subject) = (Some(*until), Some(brief(subject)));
            }),
            Outcome::Skipped => {
                self.end(spot, TaskState::Skipped);
                self.react_to_task(spot, Occasion::Skipped, None);
            }
        }
    }

    /// Takes in all of a report but its log and its outcome.
    fn take_news(&mut self, spot: Spot, key: InstanceKey, report: &Report) {
        let returned = report.xcoms.iter().rfind(|(name, _)| name == RETURN_VALUE);
        if returned.is_some() || report.pid.is_some() || report.memo.is_some() || report.wait.is_some() {
            self.change(spot, |instance| {
                instance.pid = report.pid.or(instance.pid);
                if let Some((_, value)) = returned {
                    instance.course.output = mappable_length(value).map_or(Output::Single, Output::Items);
                }
                if let Some(memo) = &report.memo {
                    instance.course.memo = Some(Box::new(memo.clone()));
                }
                if let Some(wait) = report.wait.as_ref().filter(|wait| wait.shown_as.is_underway()) {
                    instance.state = wait.shown_as;
                    instance.course.hold = instance.course.hold.max(Some(wait.hold));
                    instance.course.subject = Some(brief(&wait.subject));
                }
            });
        }
        if report.rendered.is_some() || report.rendered_map_index.is_some() {
            let rendering = self.changes.renderings.entry(key.clone()).or_default();
            rendering.fields = report.rendered.clone().or(rendering.fields.take());
            rendering.map_index = report.rendered_map_index.clone().or(rendering.map_index.take());
            self.changes.touched.instances.insert(key.clone());
        }
        if !report.xcoms.is_empty() {
            self.changes.touched.topics.insert(Topic::Tasks(spot.run));
            self.changes.xcoms.entry(key).or_default().extend(report.xcoms.iter().cloned());
        }
    }

    pub(super) fn append_log(
        &mut self,
        instance: InstanceKey,
        try_number: i32,
        lease: LeaseId,
        sequence: i32,
        bytes: Bytes,
    ) {
        if !bytes.is_empty() {
            self.changes.touched.topics.insert(Topic::Tasks(instance.run));
            self.changes.logs.push(LogChunk { instance, try_number, lease, sequence, bytes });
        }
    }

    /// Ends a lease's part of the log with a line of the scheduler's own.
    fn remark(&mut self, spot: Spot, lease: LeaseId, remark: &str) {
        let line = Bytes::from(format!("[{}] {remark}\n", self.now.format("%FT%T%.3fZ")));
        self.append_log(self.live(spot.run).key(spot), self.instance(spot).try_number, lease, i32::MAX, line);
    }

    pub(super) fn succeed(&mut self, spot: Spot, success: &Success) {
        self.change(spot, |instance| {
            instance.course.memo = None;
            instance.course.skips = success.skip.iter().cloned().collect();
        });
        self.end(spot, TaskState::Success);
        for task_id in &success.skip {
            self.rule_out(spot, task_id);
        }
        self.update_outlets(spot, &success.outlet_extras);
        self.react_to_task(spot, Occasion::Success, None);
    }

    fn rule_out(&mut self, by: Spot, task_id: &str) {
        let Some(task) = self.live(by.run).plan.graph.find(task_id) else { return };
        let is_paired = by.map_index != UNMAPPED && self.live(by.run).plan.share_indexes(by.task, task);
        if is_paired && !self.live(by.run).tasks[task].is_expanded {
            self.expand(by.run, task);
        }
        let live = self.live(by.run);
        let spots: Vec<Spot> = match is_paired {
            true => live.spot(task_id, by.map_index).into_iter().collect(),
            // One instance of a mapped task does not speak for the others.
            false if by.map_index != UNMAPPED => Vec::new(),
            false => live.spots_of(task).map(|(spot, _)| spot).collect(),
        };
        for spot in spots {
            if matches!(self.instance(spot).state, TaskState::None | TaskState::Scheduled) {
                self.end(spot, TaskState::Skipped);
            }
        }
    }

    /// Ends a try that has no live attempt: with a retry if one is left, and else for good.
    fn fail(&mut self, spot: Spot, failure: &Failure) {
        let (live, now) = (self.live(spot.run), self.now);
        let (instance, policy) = (live.get(spot), live.plan.task(spot.task).retry);
        let delay = retry::delay(&policy, instance.try_number, spot);
        let retries = !failure.fatal && policy.retries > 0 && instance.try_number <= instance.max_tries;
        self.change(spot, |instance| (instance.cause, instance.ended_at) = (Some(brief(&failure.message)), Some(now)));
        if retries {
            self.archive_try(spot);
            self.change(spot, |instance| {
                instance.state = TaskState::UpForRetry;
                (instance.course.due_at, instance.course.subject) = (Some(now + delay.delta()), None);
            });
            return self.react_to_task(spot, Occasion::Retry, Some(failure));
        }
        self.end(spot, TaskState::Failed);
        self.react_to_task(spot, Occasion::Failure, Some(failure));
        if self.live(spot.run).plan.spec().fail_stop {
            let task_id = self.live(spot.run).key(spot).task_id;
            self.halt_tasks(spot.run, &format!("task `{task_id}` failed, and the DAG has `fail_stop`"));
        }
    }

    /// Keeps the latest try, which a retry or a clear is about to replace.
    pub(super) fn archive_try(&mut self, spot: Spot) {
        let mut earlier = self.instance(spot).clone();
        if earlier.try_number == 0 || earlier.state == TaskState::None {
            return;
        }
        if !earlier.state.is_finished() {
            earlier.state = TaskState::Failed;
            earlier.ended_at.get_or_insert(self.now);
        }
        self.changes.earlier_tries.push((self.live(spot.run).key(spot), earlier));
    }

    pub(super) fn recover_from_lost_workers(&mut self) {
        let lost = self.ledger.loads.iter().filter(|(worker, _)| !self.capacity.workers.contains_key(worker));
        let leases: std::collections::BTreeSet<LeaseId> = lost.flat_map(|(_, load)| &load.leases).copied().collect();
        self.changes.lost_leases += leases.len() as u64;
        for lease in leases {
            match self.ledger.leases[&lease] {
                Holder::Instance(spot) => self.lose(spot, "its worker was lost"),
                Holder::Chore(id) => self.lease_chore(id, None),
            }
        }
    }

    /// An attempt is gone without an outcome. One that only waited goes on elsewhere; any other has failed.
    pub(super) fn lose(&mut self, spot: Spot, how: &str) {
        let live = self.live(spot.run);
        let course = &live.get(spot).course;
        let Some(lease) = course.lease else { return };
        let only_waited = course.hold != Some(Hold::Slot) || live.plan.task(spot.task).sensor.is_some();
        if lease.stopping {
            self.finish_stopping(spot);
        } else if course.has_remote_job() {
            self.remark(spot, lease.id, &format!("The attempt ended because {how}. Another will watch its job."));
            self.change(spot, |instance| (instance.course.lease, instance.course.hold) = (None, Some(Hold::Limits)));
        } else if only_waited {
            self.remark(spot, lease.id, &format!("The attempt ended because {how}. Another will go on waiting."));
            self.change(spot, |instance| {
                release(instance);
                instance.state = TaskState::Scheduled;
            });
        } else {
            self.remark(spot, lease.id, &format!("The attempt failed because {how}."));
            self.change(spot, release);
            self.fail(spot, &Failure::new(how));
        }
    }

    /// Has whatever works for an instance stopped: its live attempt, or a remote job that no worker watches.
    pub(super) fn abandon_attempt(&mut self, spot: Spot) {
        let course = &self.instance(spot).course;
        if course.lease.is_some() {
            self.doubt(course.lease);
            self.change(spot, |instance| instance.course.lease.iter_mut().for_each(|lease| lease.stopping = true));
        } else if course.has_remote_job() {
            self.abort_remote_job(spot);
            self.change(spot, |instance| (instance.course.hold, instance.course.memo) = (None, None));
        }
    }

    fn finish_stopping(&mut self, spot: Spot) {
        self.change(spot, release);
        self.abandon_attempt(spot);
        self.change(spot, |instance| {
            instance.course.memo = None;
            if instance.state == TaskState::Restarting {
                instance.state = TaskState::None;
            }
        });
    }
}

fn release(instance: &mut Instance) {
    (instance.course.lease, instance.course.hold) = (None, None);
}

fn brief(text: &str) -> Name {
    text[..text.floor_char_boundary(LONGEST_CAUSE)].into()
}

//! The life of a run: made, started as `max_active_runs` allows, ended.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Birth, Board, Instances, Question, Refusal,
    ledger::Gate,
    records::{Instance, RunRecord},
    timers::Timer,
};
use crate::{
    model::{
        Object,
        ids::{BackfillId, InstanceKey, Name, RunKey, UNMAPPED, check_run_id},
        limits::{check_nesting, within},
        params::check_conf,
        run::{Run, default_run_id},
        state::{Occasion, RunState, RunType, TaskState},
        task::TaskSpec,
        time::{Interval, Timestamp},
    },
    rules::plan::Plan,
};

/// A run to be made. What is left out follows from the time and the DAG's schedule.
#[derive(Clone, Debug)]
pub struct NewRun {
    pub dag_id: Name,
    pub run_type: RunType,
    pub run_id: Option<Name>,
    pub logical_date: Option<Timestamp>,
    pub interval: Option<Interval>,
    pub conf: Arc<Object>,
    pub backfill: Option<BackfillId>,
    pub birth: Birth,
}

impl NewRun {
    pub fn of(dag_id: Name, run_type: RunType) -> Self {
        let (conf, birth) = Default::default();
        Self { dag_id, run_type, run_id: None, logical_date: None, interval: None, conf, backfill: None, birth }
    }
}

impl Board {
    /// Makes a run for a caller, and returns it as it was made. The store refuses one whose id or date is taken.
    pub fn trigger(&mut self, new: &NewRun) -> Result<Arc<Run>, Refusal> {
        self.check_trigger(new)?;
        let logical_date = new.logical_date.unwrap_or_else(|| self.date_from_clock());
        let interval =
            new.interval.or_else(|| self.dags[&new.dag_id].record.plan.timetable.manual_interval(logical_date));
        let never = || Refusal::Invalid("the DAG's schedule never fires, so give the data interval".into());
        Ok(self.make_run(new, logical_date, interval.ok_or_else(never)?))
    }

    /// Gives an existing run a new idempotency key, for a task that takes it over as its child.
    pub fn adopt_run(&mut self, key: RunKey, idempotency_key: String) {
        self.changes.births.insert(key, Birth { idempotency_key: Some(idempotency_key), ..Birth::default() });
        self.changes.touched.runs.insert(key);
    }

    /// The present, as a logical date. The clock is moved on, so that no two runs of one step get the same.
    pub(super) fn date_from_clock(&mut self) -> Timestamp {
        self.now += chrono::TimeDelta::microseconds(1);
        self.now
    }

    /// Says why a run could not be made, without making it.
    pub fn check_trigger(&self, new: &NewRun) -> Result<(), Refusal> {
        let dag = self.dag_record(&new.dag_id).filter(|dag| dag.is_active);
        let dag = dag.ok_or_else(|| Refusal::NotFound(format!("there is no DAG `{}`", new.dag_id)))?;
        if let Some(run_id) = &new.run_id {
            check_run_id(run_id).map_err(Refusal::Invalid)?;
            let reserved = [RunType::Scheduled, RunType::Backfill, RunType::DatasetTriggered];
            let posing = |kind: &&RunType| **kind != new.run_type && run_id.starts_with(&format!("{kind}__"));
            if let Some(kind) = reserved.iter().find(posing) {
                return Err(Refusal::Invalid(format!("a run id that starts with `{kind}__` is kept for {kind} runs")));
            }
        }
        if let Some(id) = new.backfill.filter(|id| !self.capacity.backfills.contains_key(id)) {
            return Err(Refusal::Conflict(format!("backfill {id} was cancelled")));
        }
        if new.interval.is_some_and(|interval| interval.start > interval.end) {
            return Err(Refusal::Invalid("the data interval ends before it starts".into()));
        }
        let size = serde_json::to_vec(&new.conf).map_or(usize::MAX, |json| json.len());
        within("the size of conf in bytes", size, self.policy.limits.max_conf_bytes, "DAGWIND_MAX_CONF_BYTES")
            .and_then(|()| check_nesting("conf", &new.conf))
            .and_then(|()| check_conf(dag.plan.spec(), &new.conf))
            .map_err(Refusal::Invalid)
    }

    pub(super) fn make_run(&mut self, new: &NewRun, logical_date: Timestamp, interval: Interval) -> Arc<Run> {
        let plan = self.dags[&new.dag_id].record.plan.clone();
        let run = Arc::new(Run {
            key: RunKey(self.fresh_id()),
            dag_id: new.dag_id.clone(),
            run_id: new.run_id.clone().unwrap_or_else(|| default_run_id(new.run_type, &logical_date)),
            run_type: new.run_type,
            state: RunState::Queued,
            version: plan.version.id,
            logical_date,
            interval,
            conf: new.conf.clone(),
            backfill: new.backfill,
            queued_at: self.now,
            started_at: None,
            ended_at: None,
            cause: None,
            clear_number: 0,
        });
        self.changes.births.insert(run.key, new.birth.clone());
        self.place_run(
            RunRecord { run: run.clone(), holds: BTreeSet::new(), deadline_missed: false },
            plan,
            Instances::new(),
        );
        self.announce_run(run.key);
        run
    }

    /// Puts a run on the board under a version, with an instance for each task that lacks one, to be stored whole.
    pub(super) fn place_run(&mut self, record: RunRecord, plan: Arc<Plan>, mut instances: Instances) {
        let key = record.run.key;
        for (task, spec) in plan.spec().tasks.iter().enumerate() {
            if plan.expansion(task).is_none() || !instances.contains_key(&(spec.task_id.clone(), 0)) {
                instances.entry((spec.task_id.clone(), UNMAPPED)).or_insert_with(|| first_instance(spec, &record.run));
            }
        }
        let keys = instances.keys().map(|(task_id, map_index)| InstanceKey {
            run: key,
            task_id: task_id.clone(),
            map_index: *map_index,
        });
        self.changes.touched.instances.extend(keys);
        self.changes.touched.runs.insert(key);
        self.changes.touched.whole_runs.insert(key);
        self.put_run(record, plan, instances);
        self.expand_literals(key);
    }

    /// How many runs may be running behind a gate.
    pub(super) fn run_limit(&self, gate: &Gate) -> u32 {
        match gate {
            Gate::Dag(dag_id) => self
                .dag_record(dag_id)
                .map_or(0, |dag| dag.plan.spec().max_active_runs.unwrap_or(self.policy.max_active_runs)),
            Gate::Backfill(id) => self.capacity.backfills.get(id).map_or(0, |backfill| backfill.max_active_runs),
        }
    }

    /// What keeps a queued run from starting. Starting runs and `why` both ask this.
    pub(super) fn run_obstacle(&self, run: &Run) -> Option<RunObstacle> {
        let gate = Gate::of(run);
        let running = self.ledger.gates.get(&gate).map_or(0, |line| line.running.len());
        let backfill = run.backfill.and_then(|id| self.capacity.backfills.get(&id));
        if self.dag_record(&run.dag_id).is_none_or(|dag| dag.is_paused) {
            Some(RunObstacle::DagPaused)
        } else if backfill.is_some_and(|backfill| backfill.is_paused) {
            Some(RunObstacle::BackfillPaused)
        } else if run.logical_date > self.now {
            Some(RunObstacle::FutureDate)
        } else {
            (running >= self.run_limit(&gate) as usize).then_some(RunObstacle::Full)
        }
    }

    pub(super) fn start_runs(&mut self, gate: &Gate) {
        let now = self.now;
        while let Some(&(logical_date, key)) = self.ledger.gates.get(gate).and_then(|line| line.queued.first()) {
            match self.run_obstacle(self.live(key).run()) {
                None => self.change_run(key, |run| (run.state, run.started_at) = (RunState::Running, Some(now))),
                Some(RunObstacle::FutureDate) => {
                    self.ledger.timers.insert((logical_date, Timer::Gate(gate.clone())));
                    return;
                }
                Some(_) => return,
            }
        }
    }

    /// `reason` is what callbacks find in their context.
    pub(super) fn end_run(&mut self, key: RunKey, state: RunState, cause: Option<String>, reason: &str) {
        let (now, was_finished) = (self.now, self.live(key).run().state.is_finished());
        self.change_run(key, |run| {
            (run.state, run.ended_at) = (state, Some(now));
            run.cause = cause.or(run.cause.take()).filter(|_| state == RunState::Failed);
        });
        if was_finished {
            return;
        }
        self.react_to_run(key, if state == RunState::Success { Occasion::Success } else { Occasion::Failure }, reason);
        let spec = self.live(key).plan.spec();
        if let (RunState::Failed, count @ 1..) = (state, spec.max_consecutive_failed_dag_runs) {
            self.questions.insert(Question::LatestStates { dag_id: spec.dag_id.clone(), count });
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum RunObstacle {
    DagPaused,
    BackfillPaused,
    FutureDate,
    Full,
}

/// A scheduled run skips the tasks whose own dates leave it out. A caller who asks for a run gets all of it.
fn first_instance(task: &TaskSpec, run: &Run) -> Instance {
    let outside = task.start_date.is_some_and(|start| run.logical_date < start)
        || task.end_date.is_some_and(|end| run.logical_date > end);
    let state = if outside && run.run_type == RunType::Scheduled { TaskState::Skipped } else { TaskState::None };
    Instance { state, max_tries: task.retry.retries.into(), ..Instance::default() }
}

//! A board on a workbench: a store in memory, one worker that does as the test says, and a clock that it sets.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use chrono::TimeDelta;
use dagwind::{
    document::{self, Source},
    model::{
        dag::{DagSpec, Version},
        ids::{InstanceKey, LeaseId, Name, RunKey, VersionId, WorkerId},
        job::{Attempt, Chore, Failure, Job, Outcome, Report, Success},
        limits::InputLimits,
        state::{RunState, RunType, TaskState},
        time::Timestamp,
        worker::WorkerSpec,
    },
    rules::{
        board::{Answer, Board, Capacity, DagRecord, Instances, NewRun, Policy, Pool, Question, RunRecord, Worker},
        past::{self, Predecessor},
        plan::Plan,
    },
};

pub struct Bench {
    pub board: Board,
    pub now: Timestamp,
    pub policy: Policy,
    pub capacity: Capacity,
    pub dags: BTreeMap<Name, DagRecord>,
    pub runs: BTreeMap<RunKey, Stored>,
    /// What the worker has been given and not reported on.
    pub attempts: BTreeMap<LeaseId, Attempt>,
    pub stopping: BTreeSet<LeaseId>,
    pub chores: Vec<Arc<Chore>>,
    pub events: Vec<String>,
    /// Whether each step starts from a board that was read anew from the store.
    pub forgetful: bool,
    worker: WorkerId,
    versions: i64,
}

#[derive(Clone)]
pub struct Stored {
    pub record: RunRecord,
    pub plan: Arc<Plan>,
    pub is_live: bool,
    pub instances: Instances,
}

pub fn spec(document: &str) -> DagSpec {
    let limits = InputLimits::DEFAULT;
    let source = Source {
        file: "dag.yaml",
        timezone: chrono_tz::UTC,
        limits: &limits,
        default_dag_id: None,
        read_file: &|_| None,
    };
    document::from_text(document.as_bytes(), &source).unwrap()
}

pub fn success() -> Outcome {
    Outcome::Succeeded(Success::default())
}

pub fn failure() -> Outcome {
    Outcome::Failed(Failure::new("on purpose"))
}

impl Bench {
    pub fn new(slots: u32, parallelism: Option<u32>) -> Self {
        let policy = Policy {
            schedules: true,
            parallelism,
            max_active_runs: 16,
            max_active_tasks: 16,
            limits: InputLimits::DEFAULT,
        };
        let mut bench = Self {
            board: Board::new(policy),
            now: "2024-06-01T00:00:00Z".parse().unwrap(),
            policy,
            capacity: Capacity::default(),
            dags: BTreeMap::new(),
            runs: BTreeMap::new(),
            attempts: BTreeMap::new(),
            stopping: BTreeSet::new(),
            chores: Vec::new(),
            events: Vec::new(),
            forgetful: false,
            worker: WorkerId(0),
            versions: 0,
        };
        bench.replace_worker(slots);
        bench.set_pool("default_pool", 128);
        bench
    }

    /// Loses the worker with all its jobs, and has another join.
    pub fn replace_worker(&mut self, slots: u32) {
        self.worker.0 += 1;
        let name = Name::from("worker");
        let spec =
            WorkerSpec { hostname: name.clone(), unixname: name.clone(), name, queues: None, separate: false, slots };
        self.capacity.workers = BTreeMap::from([(self.worker, Worker { spec, draining: false, session: 0 })]);
        (self.attempts, self.stopping) = Default::default();
        self.board.put_capacity(self.capacity.clone());
        self.board.attach(self.worker, 0, &[]).unwrap();
        self.step(|_| ());
    }

    pub fn set_pool(&mut self, name: &str, slots: u32) {
        self.capacity.pools.insert(name.into(), Pool { slots: Some(slots), include_deferred: false });
        self.board.put_capacity(self.capacity.clone());
        self.step(|_| ());
    }

    pub fn deploy(&mut self, spec: DagSpec) {
        self.versions += 1;
        let (dag_id, last_interval) =
            (spec.dag_id.clone(), self.dags.get(&spec.dag_id).and_then(|dag| dag.last_interval));
        let plan = Arc::new(
            Plan::new(Arc::new(Version { id: VersionId(self.versions), number: 1, spec, code: None })).unwrap(),
        );
        self.dags.insert(dag_id.clone(), DagRecord { plan, is_paused: false, is_active: true, last_interval });
        self.pause(&dag_id, false);
    }

    pub fn pause(&mut self, dag_id: &str, is_paused: bool) {
        let dag = self.dags.get_mut(dag_id).unwrap();
        dag.is_paused = is_paused;
        self.board.put_dag(&dag_id.into(), Some(dag.clone()));
        self.step(|_| ());
    }

    pub fn trigger(&mut self, dag_id: &str) -> RunKey {
        self.now += TimeDelta::milliseconds(1);
        let new = NewRun { logical_date: Some(self.now), ..NewRun::of(dag_id.into(), RunType::Manual) };
        self.step(|board| board.trigger(&new).unwrap().key)
    }

    pub fn pass(&mut self, seconds: i64) {
        self.now += TimeDelta::seconds(seconds);
        self.step(|_| ());
    }

    pub fn report(&mut self, report: Report) {
        if report.outcome.is_some() {
            self.attempts.remove(&report.lease);
            self.stopping.remove(&report.lease);
        }
        self.step(|board| board.report(&report));
    }

    pub fn lease(&self, run: RunKey, task_id: &str) -> LeaseId {
        let found = self.attempts.iter().find(|(_, attempt)| attempt.run.key == run && &*attempt.task_id == task_id);
        *found.unwrap_or_else(|| panic!("`{task_id}` is not running")).0
    }

    pub fn finish(&mut self, run: RunKey, task_id: &str, outcome: Outcome) {
        self.report(Report { lease: self.lease(run, task_id), outcome: Some(outcome), ..Report::default() });
    }

    /// The task ids of the attempts that the worker has, oldest first.
    pub fn running(&self) -> Vec<&str> {
        self.attempts.values().map(|attempt| &*attempt.task_id).collect()
    }

    pub fn states(&self, run: RunKey, task_id: &str) -> Vec<TaskState> {
        self.runs[&run].instances.iter().filter(|((id, _), _)| &**id == task_id).map(|(_, it)| it.state).collect()
    }

    pub fn run_state(&self, run: RunKey) -> RunState {
        self.runs[&run].record.run.state
    }

    pub fn keys(&self, run: RunKey, task_id: &str) -> Vec<InstanceKey> {
        let of_task = self.runs[&run].instances.keys().filter(|(id, _)| &**id == task_id);
        of_task
            .map(|(task_id, map_index)| InstanceKey { run, task_id: task_id.clone(), map_index: *map_index })
            .collect()
    }

    /// A step that may change a finished run.
    pub fn step_on<T>(&mut self, run: RunKey, change: impl FnOnce(&mut Board) -> T) -> T {
        let stored = self.runs[&run].clone();
        self.step(|board| {
            if !board.has_run(run) {
                board.put_run(stored.record, stored.plan, stored.instances);
            }
            change(board)
        })
    }

    /// Changes the board, and then makes steps until it has no more questions.
    pub fn step<T>(&mut self, change: impl FnOnce(&mut Board) -> T) -> T {
        if self.forgetful {
            self.board = self.board_from_store();
        }
        self.board.advance_to(self.now);
        let result = change(&mut self.board);
        loop {
            self.board.settle();
            self.commit();
            let questions: Vec<Question> = self.board.questions().cloned().collect();
            if questions.is_empty() {
                return result;
            }
            questions.iter().for_each(|question| self.board.answer(question, self.answer(question)));
        }
    }

    fn board_from_store(&self) -> Board {
        let mut board = Board::new(self.policy);
        board.advance_to(self.board.now());
        board.put_next_id(self.board.next_id());
        board.put_capacity(self.capacity.clone());
        self.dags.iter().for_each(|(dag_id, dag)| board.put_dag(dag_id, Some(dag.clone())));
        for stored in self.runs.values().filter(|stored| stored.is_live).cloned() {
            board.put_run(stored.record, stored.plan, stored.instances);
        }
        board.attach(self.worker, 0, &self.attempts.keys().copied().collect::<Vec<_>>()).unwrap();
        board
    }

    /// Stores only what the board says has changed, so that a change it fails to mention shows.
    fn commit(&mut self) {
        let changes = self.board.take_changes();
        for &key in &changes.touched.runs {
            let ((record, is_live), (_, plan)) =
                (self.board.run_record(key).unwrap(), self.board.run_with_plan(key).unwrap());
            let instances = self.runs.remove(&key).map(|stored| stored.instances).unwrap_or_default();
            self.runs.insert(key, Stored { record: record.clone(), plan: plan.clone(), is_live, instances });
        }
        for key in &changes.touched.instances {
            let (instances, place) =
                (&mut self.runs.get_mut(&key.run).unwrap().instances, (key.task_id.clone(), key.map_index));
            match self.board.placement(key) {
                Some(placement) => instances.insert(place, placement.instance.clone()),
                None => instances.remove(&place),
            };
        }
        self.dags
            .extend(changes.touched.dags.iter().map(|id| (id.clone(), self.board.dag_record(id).unwrap().clone())));
        self.events.extend(changes.events.into_iter().map(|event| event.event));
        for (_, lease, job) in changes.starts {
            match job {
                Job::Attempt(attempt) => drop(self.attempts.insert(lease, *attempt)),
                Job::Chore(chore) => {
                    self.chores.push(chore);
                    self.board.report(&Report { lease, outcome: Some(success()), ..Report::default() });
                }
            }
        }
        let stops = self.board.take_stops().into_iter().map(|(_, lease)| lease);
        self.stopping.extend(stops.filter(|lease| self.attempts.contains_key(lease)));
        self.board.shed();
    }

    /// The runs of a DAG, latest first.
    pub fn runs_of(&self, dag_id: &str) -> Vec<&Stored> {
        let mut runs: Vec<&Stored> = self.runs.values().filter(|stored| &*stored.record.run.dag_id == dag_id).collect();
        runs.sort_by_key(|stored| std::cmp::Reverse(stored.record.run.logical_date));
        runs
    }

    fn answer(&self, question: &Question) -> Answer {
        match question {
            Question::IsDateTaken { dag_id, logical_date } => Answer::IsDateTaken(
                self.runs_of(dag_id).iter().any(|stored| stored.record.run.logical_date == *logical_date),
            ),
            Question::QueuedEvents { .. } => Answer::QueuedEvents(Vec::new()),
            Question::LatestStates { dag_id, count } => Answer::LatestStates(
                self.runs_of(dag_id).iter().take(*count as usize).map(|it| it.record.run.state).collect(),
            ),
            Question::Predecessor { run, task } => {
                let Stored { record, plan, .. } = &self.runs[run];
                let earlier = |other: &&Stored| other.record.run.logical_date < record.run.logical_date;
                let relevant = past::relevant_tasks(plan, *task);
                Answer::Predecessor(self.runs_of(&record.run.dag_id).into_iter().find(earlier).map(|before| {
                    let states = before.instances.iter().filter(|((task_id, _), _)| relevant.contains(task_id));
                    let states = states.map(|((task_id, _), instance)| (task_id.clone(), instance.state)).collect();
                    Box::new(Predecessor { run: (*before.record.run).clone(), states, task_ran_before: true })
                }))
            }
        }
    }
}

//! Random DAGs, outcomes, clears and limits, against a checker that knows nothing of the board's indexes.

use std::collections::{BTreeMap, BTreeSet};

use dagwind::{
    model::{
        dag::{DagSpec, GroupSpec},
        ids::{LeaseId, Name, RunKey, UNMAPPED},
        job::{Attempt, Outcome, Report, Success},
        listing::DagScope,
        mapping::{Expansion, MapInput},
        run::RETURN_VALUE,
        state::{RunState, TaskState},
        task::{PoolClaim, RetryPolicy, Runner, TaskSpec, TriggerRule},
        time::Span,
    },
    rules::{
        board::{Clear, ClearFilter, Reason},
        trigger::{Seen, Verdict, verdict},
    },
};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::bench::{Bench, Stored, failure, success};

const SLOTS: u32 = 5;
const PARALLELISM: u32 = 4;
const DAGS: [&str; 2] = ["east", "west"];
const POOLS: [&str; 2] = ["small", "large"];
const HELD_POOL: &str = "held";
const RULES: [TriggerRule; 10] = {
    use TriggerRule::*;
    [
        AllSuccess,
        AllSuccess,
        AllSuccess,
        AllDone,
        AllFailed,
        OneSuccess,
        OneFailed,
        NoneFailed,
        NoneSkipped,
        NoneFailedMinOneSuccess,
    ]
};

fn random_dag(random: &mut StdRng, dag_id: &str) -> DagSpec {
    let mut tasks: Vec<TaskSpec> = Vec::new();
    let in_mapped_group = random.random_bool(0.3).then_some(2..4);
    for index in 0..random.random_range(1..9) {
        let group = in_mapped_group.as_ref().filter(|members| members.contains(&index)).map(|_| Name::from("each"));
        let mut upstream: Vec<Name> =
            tasks.iter().filter(|_| random.random_bool(0.35)).map(|task| task.task_id.clone()).collect();
        let source =
            tasks.first().map(|first| first.task_id.clone()).filter(|_| group.is_some() || random.random_bool(0.2));
        upstream.extend(source.clone());
        let mut pools: Vec<PoolClaim> = Vec::new();
        for pool in POOLS.iter().chain(&[HELD_POOL]) {
            pools.extend(
                random.random_bool(0.25).then(|| PoolClaim { pool: (*pool).into(), slots: random.random_range(1..3) }),
            );
        }
        tasks.push(TaskSpec {
            task_id: format!("t{index}").into(),
            runner: if index > 0 && random.random_bool(0.15) { Runner::Nothing } else { Runner::Builtin },
            expand: source
                .filter(|_| group.is_none())
                .map(|source| Box::new(Expansion::Rows(MapInput::Output(source)))),
            trigger_rule: *RULES.choose(random).unwrap(),
            retry: RetryPolicy {
                retries: random.random_range(0..3),
                delay: Span::seconds(5),
                ..RetryPolicy::default()
            },
            pools: if pools.is_empty() { TaskSpec::default().pools } else { pools },
            priority_weight: random.random_range(-2..5),
            max_active_tis_per_dag: random.random_bool(0.2).then_some(1),
            max_active_tis_per_dagrun: random.random_bool(0.2).then_some(2),
            depends_on_past: random.random_bool(0.08),
            group,
            upstream,
            ..TaskSpec::default()
        });
    }
    let each = GroupSpec {
        group_id: "each".into(),
        expand: Some(Expansion::Rows(MapInput::Output("t0".into()))),
        ..GroupSpec::default()
    };
    DagSpec {
        dag_id: dag_id.into(),
        max_active_runs: Some(random.random_range(1..4)),
        max_active_tasks: Some(random.random_range(1..5)),
        hold_pool: random.random_bool(0.25).then(|| HELD_POOL.into()),
        groups: vec![each],
        tasks,
        ..DagSpec::default()
    }
}

fn spec_of<'a>(bench: &'a Bench, attempt: &Attempt) -> &'a TaskSpec {
    let plan = &bench.runs[&attempt.run.key].plan;
    plan.task(plan.graph.find(&attempt.task_id).unwrap())
}

/// Each limit that an attempt counts against: its name, its size, and how much the attempt takes.
fn limits_of(bench: &Bench, stored: &Stored, task: &TaskSpec) -> Vec<(String, u32, u32)> {
    let (run, dag) = (&stored.record.run, stored.plan.spec());
    let mut limits = vec![
        ("slots".into(), SLOTS, 1),
        ("parallelism".into(), PARALLELISM, 1),
        (format!("dag {}", run.dag_id), dag.max_active_tasks.unwrap(), 1),
    ];
    limits.extend(task.max_active_tis_per_dag.map(|size| (format!("task {} {}", run.dag_id, task.task_id), size, 1)));
    limits.extend(task.max_active_tis_per_dagrun.map(|size| (format!("task {} {}", run.key, task.task_id), size, 1)));
    limits.extend(task.pools.iter().map(|PoolClaim { pool, slots }| match dag.hold_pool.as_ref() == Some(pool) {
        true => (format!("turn {}", run.key), 1, 1),
        false => (format!("pool {pool}"), bench.capacity.pools[pool].slots.unwrap(), *slots),
    }));
    limits
}

fn usage(bench: &Bench) -> BTreeMap<String, (u32, u32)> {
    let mut usage: BTreeMap<String, (u32, u32)> = BTreeMap::new();
    let attempts =
        bench.attempts.values().flat_map(|it| limits_of(bench, &bench.runs[&it.run.key], spec_of(bench, it)));
    let holders = bench.runs.values().filter(|stored| !stored.record.holds.is_empty());
    let held = holders.map(|_| (format!("pool {HELD_POOL}"), bench.capacity.pools[HELD_POOL].slots.unwrap(), 1));
    for (name, size, amount) in attempts.chain(held) {
        usage.entry(name).or_insert((0, size)).0 += amount;
    }
    usage
}

/// How the upstream tasks of an instance stand, from the stored states alone.
fn upstream_of(stored: &Stored, task: &TaskSpec, map_index: i32) -> Seen {
    let mut seen = Seen::NOTHING;
    for parent in stored.plan.spec().tasks.iter().filter(|parent| task.upstream.contains(&parent.task_id)) {
        let is_partner = task.group.is_some() && parent.group == task.group;
        let instances = stored.instances.iter().filter(|((task_id, _), _)| *task_id == parent.task_id);
        let relevant = instances.filter(|((_, index), _)| !is_partner || [map_index, UNMAPPED].contains(index));
        let standing = relevant.fold(Seen::NOTHING, |seen, (_, instance)| seen | Seen::of(instance.state));
        seen = seen | if standing == Seen::NOTHING && !is_partner { Seen::SKIPPED } else { standing };
    }
    seen
}

struct Checker {
    /// The tries that have been found scheduled.
    scheduled: BTreeSet<(RunKey, Name, i32, i32)>,
    /// Lowering a limit below what is in use stops nothing, so only growth past a limit is a fault.
    used: BTreeMap<String, (u32, u32)>,
    first_tries: usize,
}

impl Checker {
    fn check(&mut self, bench: &Bench) {
        let used = usage(bench);
        for (name, &(amount, size)) in &used {
            assert!(
                amount <= size.max(self.used.get(name).map_or(0, |before| before.0)),
                "{name} has {amount} of {size}"
            );
        }
        let live: BTreeSet<_> = bench.attempts.values().map(|it| (it.run.key, &it.task_id, it.map_index)).collect();
        assert_eq!(live.len(), bench.attempts.len(), "a task runs beside itself");
        for (dag_id, dag) in &bench.dags {
            let running =
                bench.runs_of(dag_id).into_iter().filter(|it| it.record.run.state == RunState::Running).count();
            assert!(running <= dag.plan.spec().max_active_runs.unwrap() as usize, "too many runs of {dag_id}");
        }
        for (key, stored) in &bench.runs {
            self.check_run(bench, stored, &used);
            for waiting in bench.board.why(*key, &DagScope::All) {
                assert_ne!(waiting.reason, Reason::Starting, "{waiting:?} waits for nothing");
            }
        }
        self.used = used;
    }

    fn check_run(&mut self, bench: &Bench, stored: &Stored, used: &BTreeMap<String, (u32, u32)>) {
        let run = &stored.record.run;
        for ((task_id, map_index), instance) in &stored.instances {
            let task = stored.plan.task(stored.plan.graph.find(task_id).unwrap());
            let verdict = verdict(task.trigger_rule, upstream_of(stored, task, *map_index), Seen::NOTHING);
            let is_first_try = instance.try_number + i32::from(task.retry.retries) - 1 == instance.max_tries;
            let has_begun = matches!(instance.state, TaskState::Scheduled | TaskState::Running);
            if has_begun
                && self.scheduled.insert((run.key, task_id.clone(), *map_index, instance.try_number))
                && is_first_try
            {
                assert_eq!(verdict, Verdict::Run, "{task_id}[{map_index}] of run {} started early", run.key);
                self.first_tries += 1;
            }
            let is_let_in = !bench.dags[&run.dag_id].is_paused
                && (stored.plan.scopes.is_empty() || !stored.record.holds.is_empty());
            if instance.state == TaskState::Scheduled && task.runner == Runner::Builtin && is_let_in {
                let is_full =
                    |(name, size, amount): &(String, u32, u32)| used.get(name).map_or(0, |it| it.0) + amount > *size;
                assert!(limits_of(bench, stored, task).iter().any(is_full), "{task_id} waits beside idle slots");
            }
        }
    }
}

fn finish(bench: &mut Bench, lease: LeaseId, outcome: Outcome, length: usize) {
    let outcome = Some(if bench.stopping.contains(&lease) { Outcome::Stopped } else { outcome });
    let xcoms = vec![(RETURN_VALUE.into(), vec![0; length].into())];
    bench.report(Report { lease, xcoms, outcome, ..Report::default() });
}

fn act(bench: &mut Bench, random: &mut StdRng) {
    let run = bench.runs.keys().copied().collect::<Vec<_>>().choose(random).copied();
    let lease = bench.attempts.keys().copied().collect::<Vec<_>>().choose(random).copied();
    let task_id = format!("t{}", random.random_range(0..5));
    match (random.random_range(0..100), run, lease) {
        (0..55, _, Some(lease)) => {
            let branch = Outcome::Succeeded(Success { skip: children(bench, lease, &task_id), ..Success::default() });
            let outcome =
                [success(), success(), success(), branch, failure(), Outcome::Skipped].choose(random).unwrap().clone();
            finish(bench, lease, outcome, random.random_range(0..4));
        }
        (55..63, Some(run), _) => {
            let keys = random.random_bool(0.7).then(|| bench.keys(run, &task_id));
            let filter = *[ClearFilter::Any, ClearFilter::Any, ClearFilter::OnlyFailed].choose(random).unwrap();
            bench
                .step_on(run, |board| board.clear(run, keys.as_deref(), Clear { filter, ..Clear::default() }).unwrap());
        }
        (63..66, Some(run), _) => {
            let (keys, state) =
                (bench.keys(run, &task_id), *[TaskState::Success, TaskState::Failed].choose(random).unwrap());
            bench.step_on(run, |board| board.mark_tasks(run, &keys, state, "the test").unwrap());
        }
        (66..68, Some(run), _) => bench.step_on(run, |board| board.cancel(run, "cancelled").unwrap()),
        (68..70, ..) => bench.replace_worker(SLOTS),
        (70..75, ..) => bench.set_pool(POOLS.choose(random).unwrap(), random.random_range(0..4)),
        (75..79, ..) => bench.pause(DAGS.choose(random).unwrap(), random.random_bool(0.4)),
        (79..88, ..) => bench.pass(3),
        _ if bench.runs.len() < 7 => _ = bench.trigger(DAGS.choose(random).unwrap()),
        _ => {}
    }
}

/// `task_id`, if it is a child of the attempt's task.
fn children(bench: &Bench, lease: LeaseId, task_id: &str) -> Vec<Name> {
    let attempt = &bench.attempts[&lease];
    let tasks = bench.runs[&attempt.run.key].plan.spec().tasks.iter();
    tasks
        .filter(|task| &*task.task_id == task_id && task.upstream.contains(&attempt.task_id))
        .map(|task| task.task_id.clone())
        .collect()
}

/// Lifts every obstacle that only a person can lift, and lets all that runs succeed.
fn wind_down(bench: &mut Bench, mut after_step: impl FnMut(&Bench)) {
    DAGS.iter().for_each(|dag_id| bench.pause(dag_id, false));
    POOLS.iter().for_each(|pool| bench.set_pool(pool, 3));
    for _ in 0..2000 {
        after_step(bench);
        let reasons: Vec<_> = bench
            .runs
            .keys()
            .flat_map(|&run| bench.board.why(run, &DagScope::All).into_iter().map(move |it| (run, it.reason)))
            .collect();
        let with = |reason| reasons.iter().find(|it| it.1 == reason).map(|it| it.0);
        match (bench.attempts.keys().next(), with(Reason::RetryDelay), with(Reason::DependsOnPast)) {
            (Some(&lease), ..) => finish(bench, lease, success(), 2),
            (None, Some(_), _) => bench.pass(5),
            (None, None, Some(run)) => bench.step_on(run, |board| board.cancel(run, "its past failed").unwrap()),
            (None, None, None) => return,
        }
    }
}

/// Returns how many first tries it checked, and all that was stored after each step.
fn play(seed: u64, forgetful: bool) -> (usize, Vec<String>) {
    let mut random = StdRng::seed_from_u64(seed);
    let mut bench = Bench::new(SLOTS, Some(PARALLELISM));
    bench.forgetful = forgetful;
    [(POOLS[0], 2), (POOLS[1], 3), (HELD_POOL, 2)].into_iter().for_each(|(pool, slots)| bench.set_pool(pool, slots));
    DAGS.iter().for_each(|dag_id| bench.deploy(random_dag(&mut random, dag_id)));
    let mut checker = Checker { scheduled: BTreeSet::new(), used: BTreeMap::new(), first_tries: 0 };
    let mut history = Vec::new();
    let mut observe = |bench: &Bench| {
        checker.check(bench);
        let instances = |stored: &Stored| {
            stored
                .instances
                .iter()
                .map(|(key, it)| format!("{key:?} {} {}\n", it.state, it.try_number))
                .collect::<String>()
        };
        history.push(
            bench
                .runs
                .values()
                .map(|it| format!("{} {:?}\n{}", it.record.run.state, it.record.holds, instances(it)))
                .collect(),
        );
    };
    for _ in 0..80 {
        act(&mut bench, &mut random);
        observe(&bench);
    }
    wind_down(&mut bench, &mut observe);
    for (key, stored) in &bench.runs {
        assert!(
            stored.record.run.state.is_finished() && !stored.is_live,
            "run {key} never ends: {:#?}",
            bench.board.why(*key, &DagScope::All)
        );
        assert!(
            !bench.board.has_run(*key) && stored.record.holds.is_empty(),
            "run {key} has ended, and still holds something"
        );
    }
    (checker.first_tries, history)
}

#[test]
fn every_run_ends_within_its_limits_and_a_fresh_board_decides_the_same() {
    let seeds = std::env::var("RULES_SEEDS").map_or(150, |count| count.parse().unwrap());
    let mut checked = 0;
    for seed in 0..seeds {
        println!("seed {seed}");
        let ((first_tries, stepwise), (_, from_scratch)) = (play(seed, false), play(seed, true));
        for (step, (stepwise, from_scratch)) in stepwise.iter().zip(&from_scratch).enumerate() {
            assert!(stepwise == from_scratch, "step {step}:\n{stepwise}\nand from scratch:\n{from_scratch}");
        }
        checked += first_tries;
    }
    assert!(checked > 1000, "only {checked} tasks started");
}

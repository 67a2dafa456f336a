//! One rule of the board at a time.

use dagwind::{
    model::{
        ids::RunKey,
        job::{Chore, Memo, Outcome, Receipt, Report, Wait},
        listing::DagScope,
        run::RETURN_VALUE,
        state::{Hold, Occasion, RunState, RunType, TaskState::*},
    },
    rules::board::{Clear, NewRun, Reason},
};
use serde_json::json;

use super::bench::{Bench, failure, spec, success};

/// `tasks` are the insides of YAML flow mappings. Each is a Bash task unless it names an operator.
fn deploy(bench: &mut Bench, dag_id: &str, settings: &str, tasks: &[&str]) {
    let task = |task: &&str| match task.contains("operator:") {
        true => format!("  - {{{task}}}\n"),
        false => format!("  - {{operator: BashOperator, bash_command: x, {task}}}\n"),
    };
    bench
        .deploy(spec(&format!("dag_id: {dag_id}\n{settings}\ntasks:\n{}", tasks.iter().map(task).collect::<String>())));
}

fn started(settings: &str, tasks: &[&str]) -> (Bench, RunKey) {
    let mut bench = Bench::new(8, Option::None);
    bench.set_pool("spark", 1);
    deploy(&mut bench, "dag", settings, tasks);
    let run = bench.trigger("dag");
    (bench, run)
}

#[track_caller]
fn assert_waits(bench: &Bench, run: RunKey, task_id: &str, reason: Reason, mentions: &str) {
    let all = bench.board.why(run, &DagScope::All);
    let waiting = all.iter().find(|waiting| &*waiting.task_id == task_id).unwrap();
    assert!(waiting.reason == reason && waiting.detail.contains(mentions), "{waiting:?}");
}

#[test]
fn a_held_pool_keeps_another_dag_out_between_tasks() {
    let tasks = ["task_id: submit", "task_id: wait, upstream: [submit], pool: spark"];
    let (mut bench, first) = started("hold_pool: spark", &tasks);
    deploy(&mut bench, "other", "hold_pool: spark", &tasks);
    let second = bench.trigger("other");
    bench.finish(first, "submit", success());
    assert_eq!(bench.running(), ["wait"]);
    assert_waits(&bench, second, "submit", Reason::PoolFull, "run `dag/manual__");
    bench.finish(first, "wait", success());
    assert_eq!(bench.states(second, "submit"), [Running]);
}

#[test]
fn several_pools_are_taken_all_or_none() {
    let (mut bench, run) =
        started("", &["task_id: both, priority_weight: 9, pools: {spark: 1, later: 1}", "task_id: one, pool: spark"]);
    assert_eq!(bench.running(), ["one"]);
    bench.finish(run, "one", success());
    assert_waits(&bench, run, "both", Reason::UnknownPool, "`later`");
    bench.set_pool("later", 1);
    assert_eq!(bench.running(), ["both"]);
}

#[test]
fn a_cleared_task_starts_again_only_once_its_attempt_has_stopped() {
    let (mut bench, run) = started("", &["task_id: long"]);
    let (keys, lease) = (bench.keys(run, "long"), bench.lease(run, "long"));
    bench.step(|board| board.clear(run, Some(&keys), Clear::default()).unwrap());
    assert_eq!((bench.states(run, "long"), bench.stopping.contains(&lease)), (vec![Restarting], true));
    bench.finish(run, "long", success());
    assert_eq!(bench.attempts.values().map(|attempt| attempt.try_number).collect::<Vec<_>>(), [2]);
    let late = Report { lease, outcome: Some(failure()), ..Report::default() };
    assert_eq!(bench.step(|board| board.report(&late)), Receipt::Stale);
    assert_eq!(bench.states(run, "long"), [Running]);
}

#[test]
fn a_lost_worker_costs_a_try_unless_the_task_only_waited() {
    let sensor = "task_id: sensor, operator: FileSensor, filepath: x";
    let (mut bench, run) = started(
        "",
        &["task_id: plain", "task_id: job, pool: spark, priority_weight: 2", "task_id: rival, pool: spark", sensor],
    );
    let memo = Some(Memo { value: json!("job-7"), remote_job: true });
    let wait = Some(Wait { hold: Hold::Limits, shown_as: Running, subject: "job-7".into() });
    bench.report(Report { lease: bench.lease(run, "job"), memo: memo.clone(), wait, ..Report::default() });
    bench.replace_worker(0);
    assert_eq!((bench.states(run, "plain"), bench.states(run, "rival")), (vec![Failed], vec![Scheduled]));
    assert_waits(&bench, run, "rival", Reason::PoolFull, "`spark`");
    bench.replace_worker(1);
    let resumed: Vec<_> = bench.attempts.values().map(|it| (&*it.task_id, it.try_number, it.memo.clone())).collect();
    assert_eq!(resumed, [("job", 1, memo), ("sensor", 1, Option::None)]);
}

#[test]
fn cancelling_a_remote_job_that_nobody_watches_has_it_aborted() {
    let (mut bench, run) = started("", &["task_id: job"]);
    let memo = Some(Memo { value: json!("job-7"), remote_job: true });
    bench.report(Report { lease: bench.lease(run, "job"), memo: memo.clone(), ..Report::default() });
    bench.step(|board| board.cancel(run, "enough").unwrap());
    bench.replace_worker(1);
    assert!(matches!(&bench.chores[..], [only] if matches!(&**only, Chore::Abort(attempt) if attempt.memo == memo)));
}

#[test]
fn sensors_start_though_every_slot_is_taken() {
    let mut bench = Bench::new(1, Some(1));
    let tasks =
        ["task_id: busy, priority_weight: 5", "task_id: next", "task_id: sensor, operator: FileSensor, filepath: x"];
    deploy(&mut bench, "dag", "max_active_tasks: 1", &tasks);
    let run = bench.trigger("dag");
    assert_eq!(bench.running(), ["busy", "sensor"]);
    assert_waits(&bench, run, "next", Reason::MaxActiveTasks, "/busy`");
}

#[test]
fn a_retry_waits_for_its_time_and_a_suspension_keeps_its_try() {
    let (mut bench, run) = started("", &["task_id: flaky, retries: 1, retry_delay: 60"]);
    bench.finish(run, "flaky", failure());
    bench.pass(59);
    assert_waits(&bench, run, "flaky", Reason::RetryDelay, "2024-06-01T00:01:00");
    bench.pass(1);
    let (began, until) = (bench.now, bench.now + chrono::TimeDelta::seconds(5));
    bench.finish(run, "flaky", Outcome::Suspended { until, shown_as: Deferred, subject: "five seconds".into() });
    assert_waits(&bench, run, "flaky", Reason::Sensor, "five seconds");
    bench.pass(5);
    assert_eq!(bench.attempts.values().map(|it| (it.try_number, it.started_at)).collect::<Vec<_>>(), [(2, began)]);
}

#[test]
fn a_long_catchup_is_made_only_as_fast_as_it_runs() {
    let mut bench = Bench::new(8, Option::None);
    deploy(
        &mut bench,
        "dag",
        "schedule: '@daily'\nstart_date: 2020-01-01\ncatchup: true\nmax_active_runs: 2",
        &["task_id: day"],
    );
    let dates = |bench: &Bench| {
        bench.runs.values().map(|it| it.record.run.logical_date.format("%F").to_string()).collect::<Vec<_>>()
    };
    assert_eq!(dates(&bench), ["2020-01-01", "2020-01-02"]);
    bench.finish(*bench.runs.keys().next().unwrap(), "day", success());
    assert_eq!(dates(&bench), ["2020-01-01", "2020-01-02", "2020-01-03"]);
}

#[test]
fn an_expansion_follows_its_input_when_that_is_made_again() {
    let mut dag = spec(
        "dag_id: dag\ntasks:\n- {task_id: list, operator: BashOperator, bash_command: x}\n- {task_id: each, operator: BashOperator, bash_command: x, upstream: [list]}",
    );
    dag.tasks[1].expand = serde_json::from_value(json!({"rows": {"output": "list"}})).unwrap();
    let mut bench = Bench::new(8, Option::None);
    bench.deploy(dag);
    let run = bench.trigger("dag");
    for (list, expected) in
        [(json!([1, 2]), vec![Success; 2]), (json!([1]), vec![Success, Removed]), (json!([1, 2, 3]), vec![Success; 3])]
    {
        let xcoms = vec![(RETURN_VALUE.into(), list)];
        bench.report(Report { lease: bench.lease(run, "list"), xcoms, outcome: Some(success()), ..Report::default() });
        while !bench.attempts.is_empty() {
            bench.finish(run, "each", success());
        }
        assert_eq!((bench.states(run, "each"), bench.run_state(run)), (expected, RunState::Success));
        bench.step_on(run, |board| board.clear(run, Option::None, Clear::default()).unwrap());
    }
    bench.finish(run, "list", success());
    assert_eq!(bench.states(run, "list"), [Failed]);
}

#[test]
fn a_run_keeps_its_version_until_it_is_cleared() {
    let (mut bench, run) = started("", &["task_id: kept", "task_id: dropped, upstream: [kept]"]);
    deploy(&mut bench, "dag", "", &["task_id: kept", "task_id: added, upstream: [kept]"]);
    bench.finish(run, "kept", success());
    bench.finish(run, "dropped", failure());
    bench.step_on(run, |board| board.clear(run, Option::None, Clear::default()).unwrap());
    bench.finish(run, "kept", success());
    bench.finish(run, "added", success());
    assert_eq!((bench.states(run, "dropped"), bench.run_state(run)), (vec![Removed], RunState::Success));
}

#[test]
fn deadlines_fire_once_and_on_time() {
    let mut dag = spec(
        "dag_id: dag\ndeadline: 10\ndagrun_timeout: 20\ntasks: [{task_id: slow, operator: BashOperator, bash_command: x}]",
    );
    dag.reactions.callbacks = [Occasion::SlaMiss, Occasion::Failure].into();
    let mut bench = Bench::new(8, Option::None);
    bench.forgetful = true;
    bench.deploy(dag);
    let run = bench.trigger("dag");
    let mut reasons_after = |seconds| {
        bench.pass(seconds);
        let reason = |chore: &std::sync::Arc<Chore>| {
            if let Chore::React(reaction) = &**chore { reaction.reason.clone() } else { Option::None }
        };
        bench.chores.iter().filter_map(reason).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        [9, 1, 9, 1].map(&mut reasons_after),
        ["", "deadline_missed", "deadline_missed", "deadline_missed timed_out"]
    );
    assert_eq!((bench.run_state(run), bench.stopping.len()), (RunState::Failed, 1));
    assert_eq!(bench.events.iter().filter(|event| *event == "dag_run.deadline_missed").count(), 1);
}

#[test]
fn a_dag_that_keeps_failing_is_paused() {
    let (mut bench, first) = started("max_consecutive_failed_dag_runs: 2", &["task_id: bad"]);
    bench.finish(first, "bad", failure());
    let second = bench.trigger("dag");
    bench.finish(second, "bad", failure());
    let third = bench.trigger("dag");
    assert_waits(&bench, third, "bad", Reason::DagPaused, "unpause");
}

#[test]
fn a_conf_must_meet_the_params_of_each_task() {
    let (bench, _) = started("", &["task_id: pack, params: {tool: {default: gzip, enum: [gzip, zstd]}}"]);
    let check = |tool: &str| {
        let conf = serde_json::from_value(json!({"tool": tool})).unwrap();
        bench.board.check_trigger(&NewRun { conf, ..NewRun::of("dag".into(), RunType::Manual) })
    };
    assert_eq!(check("zstd"), Ok(()));
    assert!(check("rm").unwrap_err().to_string().contains("param `tool`"));
}

#[test]
fn a_listed_date_gets_its_run_though_the_step_comes_late() {
    let mut bench = Bench::new(8, Option::None);
    deploy(&mut bench, "dag", "schedule: {dates: ['2024-06-01 00:01', 2024-07-01]}", &["task_id: close"]);
    assert!(bench.runs.is_empty());
    bench.pass(65);
    let dates: Vec<_> = bench.runs.values().map(|it| it.record.run.logical_date.to_rfc3339()).collect();
    assert_eq!(dates, ["2024-06-01T00:01:00+00:00"]);
}

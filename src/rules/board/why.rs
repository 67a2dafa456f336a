//! Why each waiting task waits, in words. The answers come from the rules that hold it back.

use std::collections::HashMap;

use serde::Serialize;

use super::{
    Board,
    ledger::{Gate, Holder},
    live_run::{LiveRun, Past, Spot},
    records::Instance,
    runs::RunObstacle,
};
use crate::{
    model::{
        ids::{Name, RunKey, UNMAPPED},
        listing::DagScope,
        run::Run,
        state::{RunState, TaskState},
        time::isoformat,
    },
    rules::{
        admission::{Limit, Line, Needs, WorkerNeed},
        graph::{Direction, TaskIndex},
        trigger::Seen,
    },
};

/// How many holders or upstream tasks are named before "and N more".
const NAMED: usize = 5;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Waiting {
    pub task_id: Name,
    pub map_index: i32,
    pub reason: Reason,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    DagPaused,
    BackfillPaused,
    FutureDate,
    MaxActiveRuns,
    RunEnded,
    Upstream,
    DependsOnPast,
    RetryDelay,
    PoolFull,
    UnknownPool,
    MaxActiveTasks,
    MaxActiveTisPerDag,
    MaxActiveTisPerDagrun,
    Parallelism,
    NoWorker,
    WorkersBusy,
    /// A sensor, or a task that watches a remote job.
    Sensor,
    Stopping,
    /// Nothing holds it back any more.
    Starting,
}

type Why = (Reason, String);

impl Board {
    /// Every instance of a run on the board that is neither finished nor running its code.
    ///
    /// Of those who hold a limit, only the `readable` DAGs are named.
    pub fn why(&self, key: RunKey, readable: &DagScope) -> Vec<Waiting> {
        let Some(live) = self.runs.get(&key) else { return Vec::new() };
        let mut by_task = HashMap::new();
        let mut by_needs = HashMap::new();
        let mut explain = |spot: Spot, instance: &Instance| -> Option<Why> {
            let due_at = instance.course.due_at.map(|at| isoformat(&at));
            Some(match instance.state {
                TaskState::None => {
                    by_task.entry(spot.task).or_insert_with(|| self.why_no_state(live, spot.task)).clone()
                }
                TaskState::Restarting => {
                    (Reason::Stopping, "it was cleared, and its last attempt is being stopped".into())
                }
                TaskState::UpForRetry => {
                    (Reason::RetryDelay, format!("try {} failed; the next is due at {}", instance.try_number, due_at?))
                }
                state if state.is_finished() => return None,
                _ if instance.course.lease.is_none() && due_at.is_none() => {
                    let needs = live.needs(spot.task, instance.course.hold);
                    by_needs.entry(needs).or_insert_with_key(|needs| self.why_not_admitted(needs, readable)).clone()
                }
                _ => {
                    let next_look = due_at.map(|at| format!("; it looks again at {at}")).unwrap_or_default();
                    (Reason::Sensor, format!("it waits for {}{next_look}", instance.course.subject.as_ref()?))
                }
            })
        };
        let waiting = live.spots().filter_map(|(spot, instance)| {
            let (reason, detail) = explain(spot, instance)?;
            Some(Waiting { task_id: live.key(spot).task_id, map_index: spot.map_index, reason, detail })
        });
        waiting.collect()
    }

    fn why_no_state(&self, live: &LiveRun, task: TaskIndex) -> Why {
        match live.run().state {
            RunState::Queued => return self.why_queued(live.run()),
            RunState::Running => {}
            state => return (Reason::RunEnded, format!("its run has ended as {state}; clear the run to go on")),
        }
        if let Past::Blocks(obstacle) = &live.tasks[task].past {
            return (Reason::DependsOnPast, obstacle.clone());
        }
        let unfinished = |other: &TaskIndex| live.tasks[*other].own.seen().any(Seen::UNFINISHED);
        let mut awaited: Vec<TaskIndex> =
            live.plan.graph.neighbours(task, Direction::Upstream).iter().copied().filter(unfinished).collect();
        if awaited.is_empty() {
            // What is left are the setups that it relies on, and the tasks that it is expanded over.
            awaited.extend(live.plan.graph.relatives([task], Direction::Upstream).into_iter().filter(unfinished));
        }
        if awaited.is_empty() {
            return (Reason::DependsOnPast, "the run before is being looked up".into());
        }
        let names = awaited.iter().map(|&other| {
            let state = live.tasks[other].get(UNMAPPED).map_or("mapped", |only| only.state.as_str());
            format!("`{}` ({})", live.plan.task(other).task_id, if state == "none" { "waiting" } else { state })
        });
        (
            Reason::Upstream,
            format!("its trigger rule is {}, and it waits for {}", live.plan.task(task).trigger_rule, list(names)),
        )
    }

    fn why_queued(&self, run: &Run) -> Why {
        let gate = Gate::of(run);
        match self.run_obstacle(run) {
            Some(RunObstacle::DagPaused) => paused(&run.dag_id),
            Some(RunObstacle::BackfillPaused) => (Reason::BackfillPaused, "its backfill is paused; unpause it".into()),
            Some(RunObstacle::FutureDate) => {
                (Reason::FutureDate, format!("its run starts at its logical date, {}", isoformat(&run.logical_date)))
            }
            Some(RunObstacle::Full) => {
                let running = self.ledger.gates.get(&gate).into_iter().flat_map(|line| &line.running);
                let holders = list(running.map(|&key| format!("`{}`", self.live(key).run().run_id)));
                let detail =
                    format!("max_active_runs is {}, taken by {holders}; wait, or raise it", self.run_limit(&gate));
                (Reason::MaxActiveRuns, detail)
            }
            None => (Reason::Starting, "its run is about to start".into()),
        }
    }

    fn why_not_admitted(&self, needs: &Needs, readable: &DagScope) -> Why {
        let stock = self.stock(None);
        let limit = match self.ledger.admission.obstacle(needs, &stock) {
            Some(Line::Limit(limit)) => limit,
            Some(Line::Worker(need)) => return self.why_no_worker(&need),
            Some(Line::Arrivals) | None => return (Reason::Starting, "it is being handed to a worker".into()),
        };
        let size = stock.size(&limit).unwrap_or_default();
        let full = |reason, name: &str| {
            (reason, format!("{name} is {size}, taken by {}; wait, or raise it", self.holders(&limit, readable)))
        };
        match &limit {
            Limit::Unpaused(dag_id) => paused(dag_id),
            Limit::Held(run, scope) => self.why_not_admitted(&self.live(*run).scope_needs(*scope), readable),
            Limit::Turn(run, scope) => {
                let pool = &self.live(*run).plan.scopes[*scope].pool;
                (
                    Reason::PoolFull,
                    format!(
                        "the slot that its run holds in pool `{pool}` is taken by {}",
                        self.holders(&limit, readable)
                    ),
                )
            }
            Limit::TaskInRun(..) => full(Reason::MaxActiveTisPerDagrun, "max_active_tis_per_dagrun"),
            Limit::TaskInDag(..) => full(Reason::MaxActiveTisPerDag, "max_active_tis_per_dag"),
            Limit::DagTasks(_) => full(Reason::MaxActiveTasks, "max_active_tasks"),
            Limit::Parallelism => full(Reason::Parallelism, "DAGWIND_PARALLELISM"),
            Limit::Pool(pool) | Limit::DeferredIn(pool) => {
                let wanted = needs.claims.iter().find(|(other, _)| *other == limit).map_or(1, |(_, amount)| *amount);
                if !self.capacity.pools.contains_key(pool) {
                    (Reason::UnknownPool, format!("there is no pool `{pool}`; create it"))
                } else if wanted > size {
                    (
                        Reason::PoolFull,
                        format!("it needs {wanted} of pool `{pool}`'s slots, and there are {size}; add slots"),
                    )
                } else {
                    full(Reason::PoolFull, &format!("the size of pool `{pool}`"))
                }
            }
        }
    }

    fn why_no_worker(&self, WorkerNeed { queue, .. }: &WorkerNeed) -> Why {
        if self.has_worker(Some(queue)) {
            return (Reason::WorkersBusy, format!("every worker slot on queue `{queue}` is taken; wait, or add slots"));
        }
        (Reason::NoWorker, format!("no worker takes queue `{queue}`; start one with `dagwind worker -q {queue}`"))
    }

    /// Who counts against a limit.
    fn holders(&self, limit: &Limit, readable: &DagScope) -> String {
        let name = |kind: &str, run: &Run, part: &str| match readable.contains(&run.dag_id) {
            true => format!("{kind} `{}/{}{part}`", run.dag_id, run.run_id),
            false => format!("a {kind} of another DAG"),
        };
        let tasks = self.ledger.leases.values().filter_map(|holder| {
            let &Holder::Instance(spot) = holder else { return None };
            let (live, instance) = (self.live(spot.run), self.instance(spot));
            let claims = live.claims(spot.task, instance.course.hold, instance.state);
            let index = if spot.map_index == UNMAPPED { String::new() } else { format!("[{}]", spot.map_index) };
            let holds = claims.iter().any(|(claimed, _)| claimed == limit);
            holds.then(|| name("task", live.run(), &format!("/{}{index}", live.key(spot).task_id)))
        });
        let runs = self.runs.values().filter(|live| live.held_slots().iter().any(|(held, _)| held == limit));
        let mut holders: Vec<String> = tasks.chain(runs.map(|live| name("run", live.run(), ""))).collect();
        holders.sort();
        list(holders.into_iter())
    }
}

/// Why nothing of a paused DAG starts.
pub fn paused(dag_id: &str) -> (Reason, String) {
    (Reason::DagPaused, format!("DAG `{dag_id}` is paused; unpause it with `dagwind dags unpause {dag_id}`"))
}

fn list(mut names: impl Iterator<Item = String>) -> String {
    let named = names.by_ref().take(NAMED).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 if named.is_empty() => "nothing that runs".into(),
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

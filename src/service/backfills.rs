//! Backfills: making a DAG's runs for a range of dates, under a limit of their own.

use std::{collections::BTreeMap, sync::Arc};

use diesel::PgConnection;
use serde_json::json;
use strum::VariantArray;

use super::{
    Error, Result, Service, batches,
    dags::{Dag, permitted},
    removal::delete_runs,
    runs::RunFilter,
};
pub use crate::store::backfills::{BackfillChanges, BackfillEntry};
use crate::{
    auth::{Action, Caller, DagPart},
    model::{
        backfill::{BackfillSpec, Reprocess},
        ids::{BackfillId, RunKey},
        listing::{Bounds, DagScope, Listed, Page},
        state::{RunState, RunType},
        time::{Timestamp, isoformat},
    },
    rules::{
        board::{Board, Clear, NewRun, Refusal},
        timetable::ScheduledRun,
    },
    scheduler::{StepError, now},
    store::{
        StoreError,
        backfills::{self, Tally},
        removal, run_lists,
    },
};

/// All its runs are queued at once, and so kept in memory.
const MOST_RUNS: usize = 10_000;
const MOST_INSTANCES: usize = 1_000_000;

/// A backfill, and how far it has come.
#[derive(Clone, Debug)]
pub struct Backfill {
    pub entry: BackfillEntry,
    pub runs: BTreeMap<RunState, i64>,
    /// When its last run ended, once all have.
    pub completed_at: Option<Timestamp>,
}

impl Backfill {
    fn new(entry: BackfillEntry, tallies: &[Tally]) -> Self {
        let own = || tallies.iter().filter(|tally| tally.backfill == Some(entry.id));
        let zeros = RunState::VARIANTS.iter().map(|&state| (state, 0));
        let runs = zeros.chain(own().map(|tally| (tally.state, tally.runs))).collect();
        let last_end = own().filter_map(|tally| tally.last_ended_at).max().max(entry.cancelled_at);
        let is_whole = entry.is_queued || entry.cancelled_at.is_some();
        let completed_at =
            (is_whole && own().all(|tally| tally.state.is_finished())).then(|| last_end.unwrap_or(entry.created_at));
        Self { entry, runs, completed_at }
    }
}

/// What a backfill does about one date.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Create,
    Redo(RunKey),
    Keep,
}

pub type BackfillPlan = Vec<(ScheduledRun, Treatment)>;

impl Service {
    /// What [`Self::create_backfill`] would do, by date.
    pub async fn plan_backfill(&self, caller: &Caller, spec: &BackfillSpec) -> Result<BackfillPlan> {
        Ok(self.prepare_backfill(caller, spec).await?.1)
    }

    /// Returns once all its runs are queued.
    pub async fn create_backfill(&self, caller: &Caller, spec: BackfillSpec) -> Result<Backfill> {
        let (dag, plan) = self.prepare_backfill(caller, &spec).await?;
        let limit = spec.max_active_runs.unwrap_or(dag.max_active_runs.max(1).try_into().unwrap_or(i32::MAX));
        let (service, caller, spec) = (self.clone(), caller.clone(), Arc::new(spec));
        batches::to_the_end(async move {
            let (stored, audit) = (spec.clone(), caller.audit("post_backfill").of_dag(&spec.dag_id));
            let id = service.scheduler.transact(move |conn, announcement| {
                let id = backfills::insert(conn, &stored, limit)?;
                announcement.touched.capacity = true;
                announcement
                    .events
                    .push(audit.with_extra(&json!({"backfill_id": id, "from": stored.from, "to": stored.to})));
                Ok::<_, Error>(id)
            });
            let id = id.await?;
            service.queue_all(id, &spec, &dag, plan).await?;
            service.load_backfill(id, DagScope::All).await
        })
        .await
    }

    /// Checks a backfill, and returns its DAG and its plan.
    async fn prepare_backfill(&self, caller: &Caller, spec: &BackfillSpec) -> Result<(Dag, BackfillPlan)> {
        caller.require_dag(Action::Create, DagPart::Runs, &spec.dag_id)?;
        if spec.reprocess != Reprocess::None {
            caller.require_dag(Action::Edit, DagPart::Runs, &spec.dag_id)?;
        }
        check_limit(spec.max_active_runs)?;
        let sample = new_run(spec);
        self.scheduler.inspect(move |board| board.check_trigger(&sample)).await?.map_err(StepError::from)?;
        self.plan_as_of(spec.clone(), now()).await
    }

    async fn plan_as_of(&self, spec: BackfillSpec, now: Timestamp) -> Result<(Dag, BackfillPlan)> {
        self.read(move |service, conn| {
            let dag = service.load_dag(conn, &spec.dag_id)?;
            let most = MOST_RUNS.min(MOST_INSTANCES / dag.plan.tasks.len().max(1));
            let due = dag.plan.timetable.between(spec.from, spec.to).take_while(|run| run.run_after <= now);
            let due: Vec<ScheduledRun> = due.take(most + 1).collect();
            let dates = format!("from {} to {}", isoformat(&spec.from), isoformat(&spec.to));
            if due.is_empty() {
                return Err(Error::invalid(format!(
                    "the schedule of DAG `{}` has no run that is due {dates}",
                    spec.dag_id
                )));
            } else if due.len() > most {
                return Err(Error::invalid(format!(
                    "there are over {most} runs {dates}; make several shorter backfills"
                )));
            }
            Ok((dag, treat(conn, &spec, due)?))
        })
        .await
    }

    async fn queue_all(&self, id: BackfillId, spec: &Arc<BackfillSpec>, dag: &Dag, plan: BackfillPlan) -> Result<()> {
        for batch in batches::of_runs(plan, |_| dag.plan.tasks.len()) {
            self.queue_runs(id, spec, batch).await?;
        }
        Ok(self.db.run(move |conn| backfills::mark_queued(conn, id)).await?)
    }

    /// Queues the rest of the backfills that a crash cut short. Another replica may be doing the same.
    pub(super) async fn resume_backfills(self) {
        let entries = self.db.run(backfills::half_queued).await;
        for entry in entries.inspect_err(|error| tracing::warn!(%error, "no backfill is resumed")).unwrap_or_default() {
            let backfill = entry.id.0;
            if let Err(error) = self.resume_backfill(entry).await {
                tracing::warn!(%error, backfill, "a backfill still lacks some of its runs");
            }
        }
    }

    async fn resume_backfill(&self, entry: BackfillEntry) -> Result<()> {
        let (id, asked_at, spec) = (entry.id, entry.created_at, BackfillSpec::from(entry));
        let (dag, plan) = self.plan_as_of(spec.clone(), asked_at).await?;
        self.queue_all(id, &Arc::new(spec), &dag, plan).await
    }

    async fn queue_runs(&self, id: BackfillId, spec: &Arc<BackfillSpec>, mut batch: BackfillPlan) -> Result<()> {
        loop {
            let redone =
                |(_, treatment): &(_, Treatment)| if let Treatment::Redo(key) = treatment { Some(*key) } else { None };
            let (loaded, tried, wanted) = (batch.iter().filter_map(redone).collect(), batch.clone(), spec.clone());
            match self.scheduler.apply(loaded, move |board| queue(board, id, &wanted, &tried)).await {
                Err(StepError::Store(taken @ StoreError::Duplicate(_))) => {
                    // The schedule, or a caller, may have taken one of the dates since they were looked up.
                    let (spec, due) = (spec.clone(), batch.iter().map(|(run, _)| *run).collect());
                    let fresh = self.db.run(move |conn| treat(conn, &spec, due)).await?;
                    if std::mem::replace(&mut batch, fresh) == batch {
                        return Err(taken.into());
                    }
                }
                result => return Ok(result?),
            }
        }
    }

    pub async fn list_backfills(&self, caller: &Caller, dags: DagScope, page: Page<()>) -> Result<Listed<Backfill>> {
        let scope = permitted(caller, DagPart::Runs, dags)?;
        self.read(move |_, conn| {
            let listed = backfills::list(conn, &scope, &page)?;
            let tallies = backfills::tallies(conn, listed.items.iter().map(|entry| entry.id.0).collect())?;
            Ok(listed.map(|entry| Backfill::new(entry, &tallies)))
        })
        .await
    }

    pub async fn backfill(&self, caller: &Caller, id: BackfillId) -> Result<Backfill> {
        self.load_backfill(id, caller.dags(Action::Read, DagPart::Runs)?).await
    }

    async fn load_backfill(&self, id: BackfillId, scope: DagScope) -> Result<Backfill> {
        self.read(move |_, conn| Ok(Backfill::new(find(conn, id, &scope)?, &backfills::tallies(conn, vec![id.0])?)))
            .await
    }

    /// Pausing a backfill, or lowering its limit, lets the runs that have started go on.
    pub async fn change_backfill(&self, caller: &Caller, id: BackfillId, changes: BackfillChanges) -> Result<Backfill> {
        let (scope, audit) = (caller.dags(Action::Edit, DagPart::Runs)?, caller.audit("patch_backfill"));
        check_limit(changes.max_active_runs)?;
        let step = self.scheduler.transact(move |conn, announcement| {
            let mut entry = find(conn, id, &scope)?;
            if entry.cancelled_at.is_some() {
                return Err(Error::conflict(format!("backfill {id} was cancelled; make a new one")));
            }
            entry.is_paused = changes.is_paused.unwrap_or(entry.is_paused);
            entry.max_active_runs = changes.max_active_runs.unwrap_or(entry.max_active_runs);
            backfills::update(conn, &entry)?;
            let extra =
                json!({"backfill_id": id, "is_paused": entry.is_paused, "max_active_runs": entry.max_active_runs});
            announcement.events.push(audit.of_dag(&entry.dag_id).with_extra(&extra));
            announcement.touched.capacity = true;
            Ok(())
        });
        step.await?;
        self.load_backfill(id, DagScope::All).await
    }

    /// Deletes the runs that it made and never started, and cancels its other unfinished ones. It may be repeated.
    pub async fn cancel_backfill(&self, caller: &Caller, id: BackfillId) -> Result<Backfill> {
        let (scope, audit) = (caller.dags(Action::Edit, DagPart::Runs)?, caller.audit("cancel_backfill"));
        let (service, cause) = (self.clone(), format!("its backfill was cancelled by {}", caller.name()));
        batches::to_the_end(async move {
            let unfinished = service.scheduler.transact(move |conn, announcement| {
                let mut entry = find(conn, id, &scope)?;
                entry.cancelled_at.get_or_insert(now());
                backfills::update(conn, &entry)?;
                let unstarted = removal::unstarted_runs(conn, id)?;
                delete_runs(conn, announcement, &entry.dag_id, &unstarted)?;
                announcement.events.push(audit.of_dag(&entry.dag_id).with_extra(&json!({"backfill_id": id})));
                announcement.touched.capacity = true;
                let states = Some(vec![RunState::Queued, RunState::Running]);
                Ok::<_, Error>(run_lists::survey(
                    conn,
                    &RunFilter { backfill: Some(id), states, ..RunFilter::default() },
                )?)
            });
            for batch in batches::of_runs(unfinished.await?, |_| 0) {
                let cause = cause.clone();
                let cancel = move |board: &mut Board| {
                    batch.iter().try_for_each(
                        |&(_, key, _)| if board.has_run(key) { board.cancel(key, &cause) } else { Ok(()) },
                    )
                };
                service.scheduler.apply(Vec::new(), cancel).await?;
            }
            service.sweep().await?;
            service.load_backfill(id, DagScope::All).await
        })
        .await
    }
}

fn check_limit(max_active_runs: Option<i32>) -> Result<()> {
    match max_active_runs {
        Some(limit @ ..1) => Err(Error::invalid(format!("`max_active_runs` is {limit}, and must be at least 1"))),
        _ => Ok(()),
    }
}

fn find(conn: &mut PgConnection, id: BackfillId, scope: &DagScope) -> Result<BackfillEntry> {
    backfills::find(conn, id, scope)?.ok_or_else(|| Error::not_found(format!("there is no backfill {id}")))
}

/// Looks up what each of these dates, which are in order, needs.
fn treat(conn: &mut PgConnection, spec: &BackfillSpec, due: Vec<ScheduledRun>) -> Result<BackfillPlan> {
    let logical_date =
        Bounds { from: due.first().map(|run| run.logical_date), to: due.last().map(|run| run.logical_date) };
    let existing = run_lists::survey(
        conn,
        &RunFilter { dags: DagScope::one(&spec.dag_id), logical_date, ..RunFilter::default() },
    )?;
    let treatment = |run: &ScheduledRun| match existing.binary_search_by_key(&run.logical_date, |(date, ..)| *date) {
        Ok(found) if spec.reprocess.includes(existing[found].2) => Treatment::Redo(existing[found].1),
        Ok(_) => Treatment::Keep,
        Err(_) => Treatment::Create,
    };
    Ok(due.iter().map(|run| (*run, treatment(run))).collect())
}

fn new_run(spec: &BackfillSpec) -> NewRun {
    NewRun { conf: spec.conf.clone(), ..NewRun::of(spec.dag_id.clone(), RunType::Backfill) }
}

fn queue(board: &mut Board, id: BackfillId, spec: &BackfillSpec, batch: &BackfillPlan) -> Result<(), Refusal> {
    let new = NewRun { backfill: Some(id), ..new_run(spec) };
    board.check_trigger(&new)?;
    for &(due, treatment) in batch {
        let still_wanted = |key| {
            board
                .run_with_plan(key)
                .is_some_and(|(run, _)| run.backfill != Some(id) && spec.reprocess.includes(run.state))
        };
        match treatment {
            Treatment::Create => {
                board.trigger(&NewRun {
                    logical_date: Some(due.logical_date),
                    interval: Some(due.interval),
                    ..new.clone()
                })?;
            }
            Treatment::Redo(key) if still_wanted(key) => {
                board.clear(key, None, Clear { backfill: Some(id), ..Clear::default() })?;
            }
            Treatment::Redo(_) | Treatment::Keep => {}
        }
    }
    Ok(())
}

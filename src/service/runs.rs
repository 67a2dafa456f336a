//! Reading runs, and changing one by hand.

use diesel::PgConnection;
use serde_json::json;

use super::{Error, Result, Service, dags::permitted};
pub use crate::store::run_lists::{NotedRun, RunFilter, RunOrder, RunPosition};
use crate::{
    auth::{Action, Caller, DagPart},
    model::{
        event::Event,
        ids::RunKey,
        listing::{Listed, Page},
        run::Run,
        state::RunState,
    },
    rules::board::{Board, Refusal, Waiting},
    store::run_lists,
};

const MAX_NOTE_LENGTH: usize = 10_000;

/// A run, as callers name it.
#[derive(Clone, Debug)]
pub struct RunName {
    pub dag_id: String,
    pub run_id: String,
}

impl RunName {
    pub(super) fn load(&self, conn: &mut PgConnection) -> Result<NotedRun> {
        let missing = || Error::not_found(format!("DAG `{}` has no run `{}`", self.dag_id, self.run_id));
        run_lists::find(conn, &self.dag_id, &self.run_id)?.ok_or_else(missing)
    }
}

/// An empty note is none.
pub(super) fn checked_note(note: Option<String>) -> Result<Option<String>> {
    match note.as_deref().map_or(0, |note| note.chars().count()) {
        0 => Ok(None),
        1..=MAX_NOTE_LENGTH => Ok(note),
        length => Err(Error::invalid(format!("the note has {length} characters; the limit is {MAX_NOTE_LENGTH}"))),
    }
}

/// Refuses a cursor in an order in which entries move.
pub(super) fn check_resumable<T>(after: &Option<T>, can_resume: bool) -> Result<()> {
    if after.is_some() && !can_resume {
        return Err(Error::invalid("a list in this order has no cursor; use an offset"));
    }
    Ok(())
}

impl Service {
    pub async fn list_runs(
        &self,
        caller: &Caller,
        mut filter: RunFilter,
        page: Page<RunOrder>,
        after: Option<RunPosition>,
    ) -> Result<Listed<NotedRun>> {
        filter.dags = permitted(caller, DagPart::Runs, filter.dags)?;
        check_resumable(&after, page.order.can_resume())?;
        Ok(self.db.run(move |conn| run_lists::list(conn, &filter, &page, after)).await?)
    }

    pub async fn run(&self, caller: &Caller, name: RunName) -> Result<NotedRun> {
        self.run_for(caller, Action::Read, DagPart::Runs, name).await
    }

    pub(super) async fn run_for(
        &self,
        caller: &Caller,
        action: Action,
        part: DagPart,
        name: RunName,
    ) -> Result<NotedRun> {
        caller.require_dag(action, part, &name.dag_id)?;
        self.db.run(move |conn| name.load(conn)).await
    }

    /// Each of the run's task instances that waits, with the reason.
    pub async fn why(&self, caller: &Caller, name: RunName) -> Result<Vec<Waiting>> {
        let key = self.run_for(caller, Action::Read, DagPart::TaskInstances, name).await?.run.key;
        self.waiting_in(caller, key).await
    }

    pub(super) async fn waiting_in(&self, caller: &Caller, key: RunKey) -> Result<Vec<Waiting>> {
        let readable = caller.readable_dags();
        Ok(self.scheduler.inspect(move |board| board.why(key, &readable)).await?)
    }

    pub async fn set_run_note(&self, caller: &Caller, name: RunName, note: Option<String>) -> Result<NotedRun> {
        caller.require_dag(Action::Edit, DagPart::Runs, &name.dag_id)?;
        let (note, audit) = (checked_note(note)?, caller.audit("set_dag_run_note"));
        self.scheduler
            .transact(move |conn, announcement| {
                let run = name.load(conn)?.run;
                run_lists::set_note(conn, run.key, note.as_deref())?;
                announcement.events.push(audit.of_run(&run));
                Ok(NotedRun { run, note })
            })
            .await
    }

    /// Sets a run to queued, success or failed, and settles its tasks to match.
    pub async fn mark_run(&self, caller: &Caller, name: RunName, state: RunState) -> Result<NotedRun> {
        let noted = self.run_for(caller, Action::Edit, DagPart::Runs, name).await?;
        let cause = format!("marked as {state} by {}", caller.name());
        let audit = caller.audit("update_dag_run_state").with_extra(&json!({"state": state}));
        self.change_run(noted, audit, move |board, key| board.mark_run(key, state, &cause)).await
    }

    /// Fails a run and stops its tasks. One that has ended stays as it is.
    pub async fn cancel_run(&self, caller: &Caller, name: RunName) -> Result<NotedRun> {
        let noted = self.run_for(caller, Action::Edit, DagPart::Runs, name).await?;
        let cause = format!("cancelled by {}", caller.name());
        self.change_run(noted, caller.audit("cancel_dag_run"), move |board, key| board.cancel(key, &cause)).await
    }

    /// Returns the run as the change left it, before the scheduler went on with it.
    pub(super) async fn change_run(
        &self,
        NotedRun { run, note }: NotedRun,
        audit: Event,
        change: impl Fn(&mut Board, RunKey) -> Result<(), Refusal> + Send + 'static,
    ) -> Result<NotedRun> {
        let run = self.scheduler.apply(vec![run.key], move |board| {
            change(board, run.key)?;
            board.record(audit.clone().of_run(&run));
            Ok(Run::clone(board.run_with_plan(run.key).map_or(&run, |(changed, _)| changed)))
        });
        Ok(NotedRun { run: run.await?, note })
    }
}

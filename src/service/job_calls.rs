//! What a running job may ask of the server.

use std::sync::Arc;

use async_trait::async_trait;
use diesel::PgConnection;

use super::{Service, variables::Variable};
use crate::{
    auth::Caller,
    coordinator::{CallError, CallResult, ChildRun, JobCalls, RunChoice, Sighting, Subject},
    model::{
        connection::Connection,
        dataset::DatasetEvent,
        event::Event,
        ids::{InstanceKey, LeaseId, Name, RunKey, VersionId},
        run::{Run, RunQuery, Try, XCom, XComQuery},
        state::RunType,
        time::Span,
        touched::Topic,
    },
    rules::board::{Birth, Board, Clear, NewRun, Refusal},
    scheduler::StepError,
    store::{StoreError, StoreResult, history, run_lists},
};

/// How many of a dataset's events a task sees.
const DATASET_EVENTS: i64 = 1000;
/// How many chunks are searched for the last lines of a log.
const TAIL_CHUNKS: i64 = 16;

pub(super) struct JobScope {
    pub service: Service,
    pub lease: LeaseId,
}

fn require_lease(board: &Board, lease: LeaseId) -> Result<(), Refusal> {
    if board.wants(lease) { Ok(()) } else { Err(Refusal::Invalid("this attempt has been ended".into())) }
}

impl JobScope {
    async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut PgConnection) -> StoreResult<T> + Send + 'static,
    ) -> CallResult<T> {
        Ok(self.service.db.run(query).await?)
    }

    /// The audit entry for a change that this job makes. Refused once the job has been ended.
    async fn audit(&self, operation: &str) -> CallResult<Event> {
        let (lease, event) = (self.lease, Caller::system().audit(operation));
        let entry = move |board: &Board| require_lease(board, lease).map(|()| board.event_under(lease, event));
        Ok(self.service.scheduler.inspect(entry).await?.map_err(StepError::from)?)
    }

    /// The run that stands where a child was to be made.
    async fn run_in_the_way(&self, child: &ChildRun) -> CallResult<Option<Run>> {
        let of_dag = RunQuery { dag_id: child.dag_id.clone(), ..RunQuery::default() };
        let by_id = child.run_id.clone().map(|run_id| RunQuery { run_id: Some(run_id), ..of_dag.clone() });
        let by_date = child.logical_date.map(|date| RunQuery { from: Some(date), to: Some(date), ..of_dag });
        for query in by_id.into_iter().chain(by_date) {
            if let Some(run) = self.runs(query).await?.pop() {
                return Ok(Some(run));
            }
        }
        Ok(None)
    }
}

#[async_trait]
impl JobCalls for JobScope {
    async fn variable(&self, key: String) -> CallResult<Option<String>> {
        Ok(self.service.task_variable(key).await?)
    }

    async fn set_variable(&self, key: String, value: String, description: Option<String>) -> CallResult<()> {
        let audit = self.audit("variable.create").await?;
        Ok(self.service.set_task_variable(audit, Variable { key, value, description }).await?)
    }

    async fn delete_variable(&self, key: String) -> CallResult<()> {
        let audit = self.audit("variable.delete").await?;
        Ok(self.service.delete_task_variable(audit, key).await?)
    }

    async fn connection(&self, conn_id: String) -> CallResult<Option<Connection>> {
        Ok(self.service.task_connection(self.lease, conn_id).await?)
    }

    async fn xcoms(&self, query: XComQuery) -> CallResult<Vec<XCom>> {
        self.read(move |conn| history::find_xcoms(conn, &query)).await
    }

    async fn runs(&self, query: RunQuery) -> CallResult<Vec<Run>> {
        self.read(move |conn| history::find_runs(conn, &query)).await
    }

    async fn tries(&self, run: RunKey, task_ids: Option<Vec<Name>>) -> CallResult<Vec<Try>> {
        self.read(move |conn| history::tries(conn, run, task_ids.as_deref())).await
    }

    async fn latest_version(&self, dag_id: Name) -> CallResult<Option<VersionId>> {
        let latest =
            move |board: &Board| board.dag_record(&dag_id).filter(|dag| dag.is_active).map(|dag| dag.plan.version.id);
        Ok(self.service.scheduler.inspect(latest).await?)
    }

    async fn triggering_events(&self, run: RunKey) -> CallResult<Vec<DatasetEvent>> {
        self.read(move |conn| history::triggering_events(conn, run)).await
    }

    async fn dataset_events(&self, uri: Name) -> CallResult<Vec<DatasetEvent>> {
        self.read(move |conn| history::latest_dataset_events(conn, &uri, DATASET_EVENTS)).await
    }

    async fn trigger(&self, child: ChildRun) -> CallResult<Run> {
        let (lease, dag_id, key) = (self.lease, child.dag_id.clone(), child.idempotency_key.clone());
        if let Some((first, _)) = self.read(move |conn| run_lists::find_repeated(conn, &dag_id, &key)).await? {
            return Ok(first.run);
        }
        let new = NewRun {
            run_id: child.run_id.clone(),
            logical_date: child.logical_date,
            conf: Arc::new(child.conf.clone()),
            birth: Birth { idempotency_key: Some(child.idempotency_key.clone()), ..Birth::default() },
            ..NewRun::of(child.dag_id.clone(), RunType::Manual)
        };
        let make = move |board: &mut Board| require_lease(board, lease).and_then(|()| board.trigger(&new));
        match self.service.scheduler.apply(Vec::new(), make).await {
            Err(StepError::Store(StoreError::Duplicate(_))) => {}
            made => return Ok(Arc::unwrap_or_clone(made?)),
        }
        let again = || CallError::Unavailable("a run was in the way, and has gone".into());
        let run = self.run_in_the_way(&child).await?.ok_or_else(again)?;
        if !child.reset {
            return Err(CallError::Conflict(format!("DAG `{}` has the run `{}` already", run.dag_id, run.run_id)));
        }
        let key = run.key;
        let reset = move |board: &mut Board| {
            require_lease(board, lease)?;
            board.clear(key, None, Clear::default())?;
            board.adopt_run(key, child.idempotency_key.clone());
            Ok(board.run_with_plan(key).map(|(run, _)| Run::clone(run)))
        };
        self.service.scheduler.apply(vec![key], reset).await?.ok_or_else(again)
    }

    async fn watch(&self, subject: Subject, seen: Option<Vec<Sighting>>, timeout: Span) -> CallResult<Vec<Sighting>> {
        let deadline = tokio::time::Instant::now() + timeout.duration().min(std::time::Duration::from_secs(3600));
        let mut signal = self.service.scheduler.subscribe(Topic::Progress(subject.dag_id.clone()));
        let subject = Arc::new(subject);
        loop {
            let subject = subject.clone();
            let sightings = self.read(move |conn| sight(conn, &subject)).await?;
            if seen.as_ref() != Some(&sightings) {
                return Ok(sightings);
            }
            tokio::select! {
                () = signal.fired() => {}
                () = tokio::time::sleep_until(deadline) => return Ok(sightings),
                () = self.service.stopping.cancelled() => {
                    return Err(CallError::Unavailable("the server is stopping".into()));
                }
            }
        }
    }

    async fn log_tail(&self, instance: InstanceKey, try_number: i32, lines: u32) -> CallResult<String> {
        let end = self.read(move |conn| history::log_end(conn, &instance, try_number, TAIL_CHUNKS)).await?;
        let end = String::from_utf8_lossy(&end);
        let mut last: Vec<&str> = end.lines().rev().take(lines as usize).collect();
        last.reverse();
        Ok(last.join("\n"))
    }
}

fn sight(conn: &mut PgConnection, subject: &Subject) -> StoreResult<Vec<Sighting>> {
    let of_dag = || RunQuery { dag_id: subject.dag_id.clone(), limit: Some(1), ..RunQuery::default() };
    let runs = match &subject.runs {
        RunChoice::Id(run_id) => history::find_runs(conn, &RunQuery { run_id: Some(run_id.clone()), ..of_dag() })?,
        RunChoice::Latest(date) => history::find_runs(conn, &RunQuery { to: Some(*date), ..of_dag() })?,
        RunChoice::Overlapping(interval) => history::overlapping_runs(conn, &subject.dag_id, *interval)?,
        RunChoice::Dates(dates) => {
            let on = |&date| history::find_runs(conn, &RunQuery { from: Some(date), to: Some(date), ..of_dag() });
            dates.iter().map(on).collect::<StoreResult<Vec<_>>>()?.concat()
        }
    };
    let sighting = |Run { key, run_id, logical_date, interval, state, .. }| {
        let tasks =
            if subject.task_ids.is_empty() { Vec::new() } else { history::task_states(conn, key, &subject.task_ids)? };
        Ok(Sighting { run_id, logical_date, interval, state, tasks })
    };
    runs.into_iter().map(sighting).collect()
}

//! Starting a run for a caller, once however often they ask, and waiting for its end.

use std::sync::Arc;

use chrono::{DateTime, FixedOffset};
use serde_json::json;

use super::{
    Error, Kind, Result, Service,
    runs::{NotedRun, RunName, checked_note},
};
use crate::{
    auth::{Action, Caller, DagPart},
    model::{
        Object,
        dag::digest,
        ids::{MAX_NAME_LENGTH, Name},
        run::default_run_id,
        state::RunType,
        time::{Interval, Span, isoformat},
        touched::Topic,
    },
    rules::board::{Birth, NewRun, Reason, paused},
    scheduler::StepError,
    store::{StoreError, run_lists},
};

const DEFAULT_WAIT: Span = Span::seconds(60);

#[derive(Clone, Debug, Default)]
pub struct Trigger {
    pub dag_id: Name,
    pub run_id: Option<Name>,
    /// The default run id spells it with this offset.
    pub logical_date: Option<DateTime<FixedOffset>>,
    pub interval: Option<Interval>,
    pub conf: Object,
    pub note: Option<String>,
    /// The same request under the same key finds the first run instead of making another.
    pub idempotency_key: Option<String>,
    /// How long to wait for the run's end.
    pub wait: Option<Span>,
}

/// A run as it stood when a wait for it was over.
#[derive(Clone, Debug)]
pub struct Awaited {
    pub run: NotedRun,
    /// Why waiting on would be in vain.
    pub obstacle: Option<(Reason, String)>,
}

impl Trigger {
    fn into_new_run(self) -> Result<NewRun> {
        let Self { dag_id, run_id, logical_date, interval, conf, note, idempotency_key, wait: _ } = self;
        if idempotency_key.as_ref().is_some_and(|key| !(1..=MAX_NAME_LENGTH).contains(&key.len())) {
            return Err(Error::invalid(format!("an idempotency key has from 1 to {MAX_NAME_LENGTH} characters")));
        }
        let request_digest = idempotency_key.as_ref().map(|_| {
            let mut request = json!([run_id, logical_date.map(|date| date.to_utc()), interval, conf, note]);
            request.sort_all_objects();
            digest(request.to_string().as_bytes())
        });
        Ok(NewRun {
            run_id: run_id.or_else(|| logical_date.map(|date| default_run_id(RunType::Manual, &date))),
            logical_date: logical_date.map(|date| date.to_utc()),
            interval,
            conf: Arc::new(conf),
            birth: Birth { note: checked_note(note)?, idempotency_key, request_digest },
            ..NewRun::of(dag_id, RunType::Manual)
        })
    }
}

impl Service {
    pub async fn trigger_run(&self, caller: &Caller, trigger: Trigger) -> Result<Awaited> {
        caller.require_dag(Action::Create, DagPart::Runs, &trigger.dag_id)?;
        let wait = trigger.wait;
        if wait.is_some() {
            caller.require_dag(Action::Read, DagPart::Runs, &trigger.dag_id)?;
        }
        let run = self.make_once(caller, Arc::new(trigger.into_new_run()?)).await?;
        let Some(timeout) = wait else { return Ok(Awaited { run, obstacle: None }) };
        match self.outwait(caller, &run, timeout).await {
            // The run was made, and an error would have the caller make another.
            Err(error) if error.kind == Kind::Unavailable => Ok(Awaited { run, obstacle: None }),
            result => result,
        }
    }

    /// Returns when the run has ended, its DAG is paused, or the time is up.
    pub async fn wait_for_run(&self, caller: &Caller, name: RunName, timeout: Option<Span>) -> Result<Awaited> {
        let run = self.run(caller, name).await?;
        if run.run.state.is_finished() {
            return Ok(Awaited { run, obstacle: None });
        }
        self.outwait(caller, &run, timeout.unwrap_or(DEFAULT_WAIT)).await
    }

    async fn make_once(&self, caller: &Caller, new: Arc<NewRun>) -> Result<NotedRun> {
        if let Some(first) = self.first_answer(&new).await? {
            return Ok(first);
        }
        let (wanted, audit) = (new.clone(), caller.audit("post_dag_run"));
        let made = self.scheduler.apply(Vec::new(), move |board| {
            let run = board.trigger(&wanted)?;
            board.record(audit.clone().of_dag(&run.dag_id).with_extra(&json!({"dag_run_id": run.run_id})));
            Ok(run)
        });
        match made.await {
            Ok(run) => Ok(NotedRun { run: Arc::unwrap_or_clone(run), note: new.birth.note.clone() }),
            Err(StepError::Store(StoreError::Duplicate(constraint))) => {
                self.first_answer(&new).await?.ok_or_else(|| taken(&new, &constraint))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// The run that was made under the request's idempotency key, if it has one.
    async fn first_answer(&self, new: &NewRun) -> Result<Option<NotedRun>> {
        let Some(key) = new.birth.idempotency_key.clone() else { return Ok(None) };
        let dag_id = new.dag_id.clone();
        match self.db.run(move |conn| run_lists::find_repeated(conn, &dag_id, &key)).await? {
            Some((first, digest)) if digest != new.birth.request_digest => Err(Error::conflict(format!(
                "this idempotency key was used for another request, which made the run `{}`",
                first.run.run_id
            ))),
            found => Ok(found.map(|(first, _)| first)),
        }
    }

    async fn outwait(&self, caller: &Caller, NotedRun { run, .. }: &NotedRun, timeout: Span) -> Result<Awaited> {
        let key = run.key;
        let mut run_changed = self.scheduler.subscribe(Topic::Run(key));
        let mut dag_changed = self.scheduler.subscribe(Topic::Dag(run.dag_id.clone()));
        let time_is_up = tokio::time::sleep(timeout.duration());
        let access_ends = self.access_ends(caller);
        tokio::pin!(time_is_up, access_ends);
        loop {
            let found = self.db.run(move |conn| run_lists::find_with_pause(conn, key)).await?;
            let deleted = || Error::not_found(format!("the run `{}` was deleted", run.run_id));
            let (latest, is_paused) = found.ok_or_else(deleted)?;
            let has_ended = latest.run.state.is_finished();
            let awaited = Awaited { run: latest, obstacle: (is_paused && !has_ended).then(|| paused(&run.dag_id)) };
            if has_ended || is_paused {
                return Ok(awaited);
            }
            tokio::select! {
                () = run_changed.fired() => {}
                () = dag_changed.fired() => {}
                () = &mut time_is_up => return Ok(awaited),
                error = &mut access_ends => return Err(error),
            }
        }
    }
}

fn taken(new: &NewRun, constraint: &str) -> Error {
    let what = match (&new.run_id, new.logical_date) {
        (Some(run_id), _) if constraint.contains("run_id") => format!("the id `{run_id}`"),
        (_, Some(date)) => format!("the logical date {}", isoformat(&date)),
        _ => "this id or logical date".into(),
    };
    Error::conflict(format!("DAG `{}` has a run with {what} already; choose another, or clear that run", new.dag_id))
}

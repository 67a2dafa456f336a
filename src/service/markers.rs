//! Carrying a clear across DAGs, along ExternalTaskMarkers.

use std::collections::{BTreeSet, VecDeque};

use diesel::PgConnection;
use serde_json::Value;

use super::{
    Error, Result, Service,
    reruns::{Reference, Runs, Selection},
    runs::RunName,
};
use crate::{
    auth::{Action, Caller, DagPart},
    coordinator::{CallError, CallResult},
    model::{
        connection::Connection,
        dataset::DatasetEvent,
        job::Reaction,
        listing::Bounds,
        operators::{self, Arguments, ExternalTaskMarker},
        run::{Run, RunQuery, XCom, XComQuery},
        state::Occasion,
        time::{Timestamp, parse_moment},
    },
    rules::{
        board::Clear,
        reach::{MarkerBudget, Reach},
    },
    scheduler::now,
    store::dag_lists,
    template::{self, Context, Lookups},
};

impl Service {
    /// Adds what the markers among `found` lead to, each DAG after the one that leads to it.
    pub(super) fn follow_markers(
        &self,
        conn: &mut PgConnection,
        caller: &Caller,
        mut found: Vec<Reference>,
        how: Clear,
    ) -> Result<Vec<Reference>> {
        let mut seen: BTreeSet<_> = found.iter().map(|reference| reference.key.clone()).collect();
        let markers = |among: &[Reference], budget| -> Vec<_> {
            among.iter().filter(|it| &*it.operator == ExternalTaskMarker::NAME).map(|it| (it.clone(), budget)).collect()
        };
        let mut pending = VecDeque::from(markers(&found, MarkerBudget::default()));
        while let Some((reference, budget)) = pending.pop_front() {
            let place = format!("the marker `{}` of DAG `{}`", reference.key.task_id, reference.run.dag_id.0);
            let Some((marker, date)) = self.read_marker(conn, &reference, &place)? else { continue };
            let too_deep = || Error::invalid(format!("{place} is past the `recursion_depth` of the first on its way"));
            let budget = budget.pass(&marker).ok_or_else(too_deep)?;
            caller.require_dag(Action::Edit, DagPart::TaskInstances, &marker.external_dag_id)?;
            if dag_lists::find(conn, &marker.external_dag_id)?.is_none() {
                continue;
            }
            let selection = Selection {
                task_ids: Some(vec![marker.external_task_id]),
                reach: Reach { upstream: false, downstream: true },
                ..Selection::of_run(marker.external_dag_id.to_string(), Runs::Between(Bounds::exactly(date)))
            };
            let mut beyond = self.select_to_clear(conn, &selection, how)?;
            beyond.retain(|reference| seen.insert(reference.key.clone()));
            pending.extend(markers(&beyond, budget));
            found.extend(beyond);
        }
        Ok(found)
    }

    /// A marker's rendered arguments, and the logical date that they point at.
    fn read_marker(
        &self,
        conn: &mut PgConnection,
        Reference { key, run, .. }: &Reference,
        place: &str,
    ) -> Result<Option<(ExternalTaskMarker, Timestamp)>> {
        let plan = self.scheduler.plans().get(conn, run.version)?;
        let Some((task, operator)) = plan.graph.find(&key.task_id).zip(operators::find(ExternalTaskMarker::NAME))
        else {
            return Ok(None);
        };
        let name = RunName { dag_id: run.dag_id.0.to_string(), run_id: run.run_id.0.to_string() };
        let run = name.load(conn)?.run.into();
        let reaction = Reaction { occasion: Occasion::Success, run, task: None, failure: None, reason: None };
        let context = Context::of_reaction(plan.version.clone(), Some(task), &reaction, now());
        let unreadable = |cause: &dyn std::fmt::Display| Error::invalid(format!("{place} cannot be followed: {cause}"));
        let (written, limits) = (&plan.task(task).arguments, &self.settings.limits);
        let arguments = template::render_arguments(operator, written, &context, &OnlyTheRun, limits);
        let marker = ExternalTaskMarker::read(&arguments.map_err(|error| unreadable(&error))?);
        let marker = marker.map_err(|error| unreadable(&error))?;
        let date = match marker.logical_date.as_ref().or(marker.execution_date.as_ref()) {
            Some(text) => parse_moment(text, chrono_tz::UTC).map_err(|cause| unreadable(&cause))?,
            None => reaction.run.logical_date,
        };
        Ok(Some((marker, date)))
    }
}

/// A marker is rendered in the server, for a caller who sees the result, so it may read no secret or other run.
struct OnlyTheRun;

fn refused<T>() -> CallResult<T> {
    Err(CallError::Refused("a marker's templates can read only the dates, conf and params of its run".into()))
}

impl Lookups for OnlyTheRun {
    fn variable(&self, _: &str) -> CallResult<Option<String>> {
        refused()
    }

    fn connection(&self, _: &str) -> CallResult<Option<Connection>> {
        refused()
    }

    fn xcoms(&self, _: XComQuery) -> CallResult<Vec<XCom>> {
        refused()
    }

    fn runs(&self, _: RunQuery) -> CallResult<Vec<Run>> {
        refused()
    }

    fn triggering_events(&self) -> CallResult<Vec<DatasetEvent>> {
        refused()
    }

    fn push_xcom(&self, _: &str, _: Value) -> CallResult<()> {
        refused()
    }

    fn config(&self, _: &str, _: &str) -> CallResult<Option<String>> {
        refused()
    }

    fn template_file(&self, _: &str) -> CallResult<Option<String>> {
        refused()
    }
}

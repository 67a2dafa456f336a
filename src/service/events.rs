//! The event log: listed, and followed as it grows.

use diesel::PgConnection;
use futures_util::{Stream, stream};

use super::{Error, Result, Service, runs::check_resumable};
pub use crate::store::event_log::{EventFilter, EventOrder};
use crate::{
    auth::{Action, Caller, DagPart, Resource},
    model::{
        event::{Event, Recorded, Selection},
        listing::{DagScope, Listed, Page},
    },
    store::{event_log, steps::Announcement},
};

/// What a caller asks for, before their rights narrow it.
pub struct Interest {
    pub dags: DagScope,
    pub run_id: Option<String>,
    /// All events when this is empty.
    pub names: Vec<String>,
}

impl Interest {
    fn within(self, dags: DagScope, audit: bool) -> Selection {
        Selection { dags: dags.intersect(self.dags), audit, run_id: self.run_id, names: self.names }
    }
}

impl Service {
    pub async fn event_log(
        &self,
        caller: &Caller,
        interest: Interest,
        filter: EventFilter,
        page: Page<EventOrder>,
    ) -> Result<Listed<Recorded>> {
        let selection = interest.within(caller.dags(Action::Read, DagPart::AuditLog)?, true);
        check_resumable(&filter.cursor, page.order == EventOrder::Id)?;
        Ok(self.db.run(move |conn| event_log::list(conn, &selection, &filter, page)).await?)
    }

    pub async fn event(&self, caller: &Caller, id: i64) -> Result<Recorded> {
        let selection = Selection::all_of(caller.dags(Action::Read, DagPart::AuditLog)?);
        let mut found =
            self.db.run(move |conn| event_log::between(conn, &selection, id.saturating_sub(1), id, 1)).await?;
        found.pop().ok_or_else(|| Error::not_found(format!("there is no event {id}")))
    }

    /// The events past the id `after`, or from now on, and the id that they follow. The stream ends with an error.
    ///
    /// Whoever may read a DAG's task instances gets its progress. Callers' changes need the right to the audit log.
    pub async fn watch_events(
        &self,
        caller: &Caller,
        interest: Interest,
        after: Option<i64>,
    ) -> Result<(i64, impl Stream<Item = Result<Recorded>> + Send + use<>)> {
        let audit = caller.may(Action::Read, Resource::AuditLogs);
        let part = if audit { DagPart::AuditLog } else { DagPart::TaskInstances };
        let selection = interest.within(caller.dags(Action::Read, part)?, audit);
        let head = self.db.run(event_log::head).await?;
        let after = after.unwrap_or(head);
        if after > head {
            return Err(Error::invalid(format!("there is no event {after} to go on from: the last is {head}")));
        }
        let open = (self.follow(selection, after), Box::pin(self.access_ends(caller)));
        let events = stream::unfold(Some(open), |open| async move {
            let (mut follower, mut access_ends) = open?;
            let next = tokio::select! {
                biased;
                error = &mut access_ends => Err(error),
                next = follower.next() => next,
            };
            let open = next.is_ok().then_some((follower, access_ends));
            Some((next, open))
        });
        Ok((after, events))
    }

    /// Adds an entry to the log for something that changes nothing stored.
    pub(super) async fn record(&self, event: Event) -> Result<()> {
        let add = move |_: &mut PgConnection, announcement: &mut Announcement| {
            announcement.events.push(event);
            Ok(())
        };
        self.scheduler.transact(add).await
    }
}

//! The event log: listed, and followed as it grows.
//!
//! One task on each replica reads new events and hands them to every follower. A follower asks the database itself
//! only for what it has missed.

use std::{collections::VecDeque, sync::Arc};

use diesel::PgConnection;
use futures_util::{Stream, stream};
use tokio::sync::{
    Notify,
    broadcast::{self, error::RecvError},
};

use super::{Error, Result, Service, access::RETRY_AFTER, runs::check_resumable};
pub use crate::store::event_log::{EventFilter, EventOrder};
use crate::{
    auth::{Action, Caller, DagPart, Resource},
    model::{
        event::{Event, Recorded, Selection},
        listing::{DagScope, Listed, Page},
        touched::Topic,
    },
    store::{StoreResult, event_log, steps::Announcement},
};

const BATCH_LENGTH: usize = 500;
/// How many batches a follower may fall behind before it has to read for itself.
const KEPT_BATCHES: usize = 64;

/// All the selected events with an id past `after` and up to `through`.
struct Batch {
    after: i64,
    through: i64,
    events: Vec<Recorded>,
    /// Whether the log went on beyond `through`.
    cut_short: bool,
}

impl Batch {
    /// Without `after`, an empty batch at the end of the log.
    fn read(conn: &mut PgConnection, selection: &Selection, after: Option<i64>) -> StoreResult<Self> {
        let head = event_log::head(conn)?;
        let after = after.unwrap_or(head);
        if head <= after {
            return Ok(Self { after, through: after, events: Vec::new(), cut_short: false });
        }
        let events = event_log::between(conn, selection, after, head, BATCH_LENGTH as i64)?;
        let through = events.get(BATCH_LENGTH - 1).map_or(head, |last| last.id);
        Ok(Self { after, through, events, cut_short: through < head })
    }
}

pub(super) struct Feed {
    batches: broadcast::Sender<Arc<Batch>>,
    follower_came: Notify,
}

impl Default for Feed {
    fn default() -> Self {
        Self { batches: broadcast::Sender::new(KEPT_BATCHES), follower_came: Notify::new() }
    }
}

/// Gives each selected event once, in order.
pub(super) struct Follower {
    service: Service,
    selection: Arc<Selection>,
    feed: broadcast::Receiver<Arc<Batch>>,
    /// Everything up to here has been given, or is in `ready`.
    position: i64,
    ready: VecDeque<Recorded>,
    behind: bool,
}

impl Follower {
    /// Nothing is lost if this is dropped before it ends.
    pub(super) async fn next(&mut self) -> Result<Recorded> {
        loop {
            if let Some(event) = self.ready.pop_front() {
                return Ok(event);
            }
            if self.behind {
                self.feed = self.feed.resubscribe();
                let (selection, after) = (self.selection.clone(), Some(self.position));
                let batch = self.service.db.run(move |conn| Batch::read(conn, &selection, after)).await?;
                (self.position, self.behind, self.ready) = (batch.through, batch.cut_short, batch.events.into());
                continue;
            }
            match self.feed.recv().await {
                Ok(batch) if batch.after <= self.position => {
                    let wanted = |entry: &&Recorded| entry.id > self.position && self.selection.includes(&entry.event);
                    self.ready = batch.events.iter().filter(wanted).cloned().collect();
                    self.position = self.position.max(batch.through);
                }
                Ok(_) | Err(RecvError::Lagged(_)) => self.behind = true,
                Err(RecvError::Closed) => return Err(Error::internal("the feed of events has closed")),
            }
        }
    }
}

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

    fn everything() -> Self {
        Self { dags: DagScope::All, run_id: None, names: Vec::new() }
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
        let selection = Interest::everything().within(caller.dags(Action::Read, DagPart::AuditLog)?, true);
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

    pub(super) fn follow(&self, selection: Selection, after: i64) -> Follower {
        let (service, selection, feed) = (self.clone(), Arc::new(selection), self.feed.batches.subscribe());
        self.feed.follower_came.notify_one();
        Follower { service, selection, feed, position: after, ready: VecDeque::new(), behind: true }
    }

    /// Reads each new event once for all followers, and nothing while there are none.
    pub(super) async fn feed_followers(self) {
        let everything = Arc::new(Interest::everything().within(DagScope::All, true));
        let mut stepped = self.scheduler.subscribe(Topic::Events);
        let mut position = None;
        loop {
            if self.feed.batches.receiver_count() == 0 {
                position = None;
                self.feed.follower_came.notified().await;
                continue;
            }
            let selection = everything.clone();
            let Ok(batch) = self.db.run(move |conn| Batch::read(conn, &selection, position)).await else {
                tokio::time::sleep(RETRY_AFTER).await;
                continue;
            };
            let (is_news, cut_short) = (position != Some(batch.through), batch.cut_short);
            position = Some(batch.through);
            if is_news {
                drop(self.feed.batches.send(Arc::new(batch)));
            }
            if !cut_short {
                stepped.fired().await;
            }
        }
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

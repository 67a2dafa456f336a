//! Handing new events to those who follow the log.
//!
//! One task on each replica reads them, and wakes only the followers that want one. A follower asks the database
//! itself only for what it has missed.

use std::{collections::VecDeque, sync::Arc};

use diesel::PgConnection;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};

use super::{Result, Service, access::RETRY_AFTER};
use crate::{
    model::{
        event::{Recorded, Selection},
        listing::DagScope,
        touched::Topic,
    },
    store::{StoreResult, event_log},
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

/// A batch, and the id from which the follower wanted nothing until it.
type Delivery = (i64, Arc<Batch>);

#[derive(Default)]
pub(super) struct Feed {
    subscribers: Mutex<Vec<Subscriber>>,
    follower_came: Notify,
}

struct Subscriber {
    selection: Arc<Selection>,
    deliveries: mpsc::Sender<Delivery>,
    /// Where the last batch that it was sent ended.
    sent_through: Option<i64>,
}

impl Feed {
    fn subscribe(&self, selection: Arc<Selection>) -> mpsc::Receiver<Delivery> {
        let (deliveries, receiver) = mpsc::channel(KEPT_BATCHES);
        let mut subscribers = self.subscribers.lock();
        subscribers.retain(|subscriber| !subscriber.deliveries.is_closed());
        subscribers.push(Subscriber { selection, deliveries, sent_through: None });
        self.follower_came.notify_one();
        receiver
    }

    /// The first batch is always sent, so that its follower sees whether it has missed any. One that has fallen too
    /// far behind is dropped, and so reads for itself.
    fn hand_out(&self, batch: &Arc<Batch>) {
        self.subscribers.lock().retain_mut(|Subscriber { selection, deliveries, sent_through }| {
            if sent_through.is_some() && !batch.events.iter().any(|entry| selection.includes(&entry.event)) {
                return !deliveries.is_closed();
            }
            let since = sent_through.replace(batch.through).unwrap_or(batch.after);
            deliveries.try_send((since, batch.clone())).is_ok()
        });
    }
}

/// Gives each selected event once, in order.
pub(super) struct Follower {
    service: Service,
    selection: Arc<Selection>,
    /// Absent while it is behind the feed.
    deliveries: Option<mpsc::Receiver<Delivery>>,
    /// Everything up to here has been given, or is in `ready`.
    position: i64,
    ready: VecDeque<Recorded>,
}

impl Follower {
    /// Nothing is lost if this is dropped before it ends.
    pub(super) async fn next(&mut self) -> Result<Recorded> {
        loop {
            if let Some(event) = self.ready.pop_front() {
                return Ok(event);
            }
            let Some(deliveries) = &mut self.deliveries else {
                self.catch_up().await?;
                continue;
            };
            match deliveries.recv().await {
                Some((since, batch)) if since <= self.position => {
                    let wanted = |entry: &&Recorded| entry.id > self.position && self.selection.includes(&entry.event);
                    self.ready = batch.events.iter().filter(wanted).cloned().collect();
                    self.position = self.position.max(batch.through);
                }
                _ => self.deliveries = None,
            }
        }
    }

    async fn catch_up(&mut self) -> Result<()> {
        let deliveries = self.service.feed.subscribe(self.selection.clone());
        let (selection, after) = (self.selection.clone(), Some(self.position));
        let batch = self.service.db.run(move |conn| Batch::read(conn, &selection, after)).await?;
        self.deliveries = (!batch.cut_short).then_some(deliveries);
        (self.position, self.ready) = (batch.through, batch.events.into());
        Ok(())
    }
}

impl Service {
    pub(super) fn follow(&self, selection: Selection, after: i64) -> Follower {
        let (service, selection) = (self.clone(), Arc::new(selection));
        Follower { service, selection, deliveries: None, position: after, ready: VecDeque::new() }
    }

    /// Reads each new event once for all followers, and nothing while there are none.
    pub(super) async fn feed_followers(self) {
        let everything = Arc::new(Selection::all_of(DagScope::All));
        let mut stepped = self.scheduler.subscribe(Topic::Events);
        let mut position = None;
        loop {
            if self.feed.subscribers.lock().is_empty() {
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
                self.feed.hand_out(&Arc::new(batch));
            }
            if !cut_short {
                stepped.fired().await;
            }
        }
    }
}

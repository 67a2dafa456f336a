//! Waking those who wait for a [`Topic`]. Each step costs as much as it has topics, however many wait.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::model::touched::Topic;

#[derive(Default)]
pub(super) struct Signals(Mutex<HashMap<Topic, watch::Sender<()>>>);

/// Subscribe first and read after, and no change is missed. It may fire when nothing has changed.
pub struct Signal {
    signals: Arc<Signals>,
    topic: Topic,
    receiver: watch::Receiver<()>,
}

impl Signals {
    pub fn subscribe(self: &Arc<Self>, topic: Topic) -> Signal {
        let receiver = self.0.lock().entry(topic.clone()).or_default().subscribe();
        Signal { signals: self.clone(), topic, receiver }
    }

    pub fn fire(&self, topics: impl Iterator<Item = Topic>) {
        let senders = self.0.lock();
        topics.filter_map(|topic| senders.get(&topic)).for_each(|sender| sender.send_replace(()));
    }

    pub fn fire_all(&self) {
        self.0.lock().values().for_each(|sender| sender.send_replace(()));
    }
}

impl Signal {
    /// Returns once the topic has fired since this last returned.
    pub async fn fired(&mut self) {
        self.receiver.changed().await.expect("a sender is kept for as long as it has a receiver");
    }

    /// Whether the topic has fired since this was last asked.
    pub fn has_fired(&mut self) -> bool {
        self.receiver.borrow_and_update().has_changed()
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        let mut senders = self.signals.0.lock();
        // Let go under the lock, or two that drop together would each count the other.
        self.receiver = watch::channel(()).1;
        if senders.get(&self.topic).is_some_and(watch::Sender::is_closed) {
            senders.remove(&self.topic);
        }
    }
}

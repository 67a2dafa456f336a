//! Delivering each webhook's events in order, at least once. Every replica follows every webhook, and takes a lease
//! for each event; the one that gets it delivers.

use std::{collections::HashSet, time::Duration};

use tokio::time::sleep;

use super::{
    SigningKey,
    courier::{self, Courier},
};
use crate::{
    model::{
        event::{Recorded, Selection},
        listing::DagScope,
        touched::Topic,
    },
    scheduler::{Signal, now},
    service::{Result, Service, access::RETRY_AFTER, vault::missing},
    store::webhooks::{self, Standing, Webhook},
};

const LEASE_SECONDS: i32 = 30;
const _: () = assert!(courier::TIMEOUT.as_secs() * 2 <= LEASE_SECONDS as u64, "a lease must outlast a delivery");
const LONGEST_PAUSE_SECONDS: i32 = 600;
/// How long a replica that lost an event to another leaves the webhook to it.
const STAND_BACK: Duration = Duration::from_secs(1);

fn pause_seconds(failures: i32) -> i32 {
    if failures == 0 { 0 } else { (1 << (failures - 1).min(16)).min(LONGEST_PAUSE_SECONDS) }
}

impl Service {
    /// Starts a task for each webhook.
    pub(in crate::service) async fn deliver_webhooks(self) {
        let mut changed = self.scheduler.subscribe(Topic::Webhooks);
        let mut followed = HashSet::new();
        loop {
            let Ok(all) = self.db.run(webhooks::all).await else {
                sleep(RETRY_AFTER).await;
                continue;
            };
            let ids: HashSet<i64> = all.iter().map(|webhook| webhook.id).collect();
            ids.difference(&followed).for_each(|&id| self.spawn(self.clone().follow_webhook(id)));
            followed = ids;
            changed.fired().await;
        }
    }

    /// Ends when the webhook is deleted.
    async fn follow_webhook(self, id: i64) {
        let courier = Courier::new(&self.settings.auth.webhook_allow);
        let mut changed = self.scheduler.subscribe(Topic::Webhooks);
        loop {
            let pause = match self.db.run(move |conn| webhooks::get(conn, id)).await {
                Ok(None) => return,
                Ok(Some(webhook)) => self.serve_webhook(&courier, webhook, &mut changed).await,
                Err(error) => Err(error.into()),
            };
            let pause = pause.inspect_err(|error| tracing::warn!(id, %error, "a webhook waits")).unwrap_or(STAND_BACK);
            tokio::select! {
                () = sleep(pause) => {}
                () = changed.fired() => {}
            }
        }
    }

    /// Delivers for as long as `webhook` is how things stand, and says how long to wait before reading it again.
    async fn serve_webhook(&self, courier: &Courier, mut webhook: Webhook, changed: &mut Signal) -> Result<Duration> {
        if !webhook.subscription.active {
            return Ok(Duration::MAX);
        }
        if let Ok(pause) = (webhook.not_before - now()).to_std()
            && webhook.failures > 0
            && webhook.lease.is_none()
        {
            return Ok(pause);
        }
        let name = webhook.id.to_string();
        let key: SigningKey = self.confidential(&name).await?.ok_or_else(|| missing::<SigningKey>(&name))?;
        let (dags, names) = (DagScope::named(&webhook.subscription.dag_ids), webhook.subscription.events.clone());
        let mut follower = self.follow(Selection { dags, audit: true, run_id: None, names }, webhook.delivered_through);
        loop {
            let event = tokio::select! {
                biased;
                () = changed.fired() => return Ok(Duration::ZERO),
                event = follower.next() => event?,
            };
            match self.deliver(courier, &webhook, &key, &event).await? {
                None => return Ok(STAND_BACK),
                Some(false) => return Ok(Duration::ZERO),
                Some(true) => (webhook.delivered_through, webhook.failures) = (event.id, 0),
            }
        }
    }

    /// Whether the receiver took the event, or nothing when it was not this replica's to send.
    async fn deliver(
        &self,
        courier: &Courier,
        webhook: &Webhook,
        key: &SigningKey,
        event: &Recorded,
    ) -> Result<Option<bool>> {
        let (Webhook { id, delivered_through, failures, .. }, lease) = (webhook.clone(), rand::random());
        if !self.db.run(move |conn| webhooks::claim(conn, id, delivered_through, lease, LEASE_SECONDS)).await? {
            return Ok(None);
        }
        let standing = match courier.send(&webhook.subscription.url, key, event).await {
            Ok(()) => Standing { delivered_through: event.id, failures: 0, last_error: None },
            Err(error) => {
                tracing::warn!(id, event = event.id, error, "a webhook was not delivered");
                Standing { delivered_through, failures: failures.saturating_add(1), last_error: Some(error) }
            }
        };
        let (taken, pause) = (standing.failures == 0, pause_seconds(standing.failures));
        self.db.run(move |conn| webhooks::release(conn, id, lease, &standing, pause)).await?;
        Ok(Some(taken))
    }
}

//! Webhooks: the event log, pushed to an address.

mod courier;
mod delivery;

use base64::{Engine, prelude::BASE64_STANDARD};
use diesel::PgConnection;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Error, Result, Service,
    vault::{self, Confidential},
};
pub use crate::store::webhooks::{Subscription, Webhook};
use crate::{
    auth::{Action, Caller, Resource},
    model::{
        event::Event,
        listing::{Listed, Page},
        touched::Topic,
    },
    store::{self, steps::Announcement, webhooks},
};

/// The key that a webhook's deliveries are signed with.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct SigningKey([u8; 32]);

impl Confidential for SigningKey {
    const KIND: &str = "webhook";
}

/// What is `None` stays as it is.
pub struct WebhookChanges {
    pub url: Option<String>,
    pub events: Option<Vec<String>>,
    pub dag_ids: Option<Vec<String>>,
    pub active: Option<bool>,
}

fn missing(id: i64) -> Error {
    Error::not_found(format!("there is no webhook {id}"))
}

/// A webhook is sent the whole log, so only those who may read it all may say where it goes.
fn require_steering(caller: &Caller, action: Action) -> Result<()> {
    caller.require(action, Resource::Webhooks)?;
    caller.require(Action::Read, Resource::AuditLogs)?;
    Ok(caller.require(Action::Read, Resource::Dags)?)
}

/// The log gets only the host, since the rest of such an address is often a secret.
fn announce(announcement: &mut Announcement, audit: Event, webhook: &Webhook) {
    let Subscription { url, events, dag_ids, active } = &webhook.subscription;
    let host = url::Url::parse(url).ok().and_then(|url| url.host_str().map(String::from));
    let extra = json!({"id": webhook.id, "host": host, "events": events, "dag_ids": dag_ids, "active": active});
    announcement.events.push(audit.with_extra(&extra));
    announcement.touched.topics.insert(Topic::Webhooks);
}

impl Service {
    pub async fn webhooks(&self, caller: &Caller, page: Page<()>) -> Result<Listed<Webhook>> {
        caller.require(Action::Read, Resource::Webhooks)?;
        Ok(page.of(self.db.run(webhooks::all).await?))
    }

    pub async fn webhook(&self, caller: &Caller, id: i64) -> Result<Webhook> {
        caller.require(Action::Read, Resource::Webhooks)?;
        self.db.run(move |conn| webhooks::get(conn, id)).await?.ok_or_else(|| missing(id))
    }

    /// Also returns the signing secret, which is never seen again.
    pub async fn create_webhook(&self, caller: &Caller, subscription: Subscription) -> Result<(Webhook, String)> {
        require_steering(caller, Action::Create)?;
        courier::check(&self.settings.auth.webhook_allow, &subscription.url).await.map_err(Error::invalid)?;
        let (service, audit, key) = (self.clone(), caller.audit("post_webhook"), SigningKey(rand::random()));
        let secret = format!("whsec_{}", BASE64_STANDARD.encode(key.0));
        let create = move |conn: &mut PgConnection, announcement: &mut Announcement| {
            let head = store::event_log::head(conn)?;
            let webhook = webhooks::add(conn, &subscription, head)?;
            vault::write(conn, &service.keyring, &webhook.id.to_string(), &key)?;
            announce(announcement, audit, &webhook);
            Ok((webhook, secret))
        };
        self.scheduler.transact(create).await
    }

    pub async fn change_webhook(&self, caller: &Caller, id: i64, changes: WebhookChanges) -> Result<Webhook> {
        require_steering(caller, Action::Edit)?;
        if let Some(url) = &changes.url {
            courier::check(&self.settings.auth.webhook_allow, url).await.map_err(Error::invalid)?;
        }
        let audit = caller.audit("patch_webhook");
        let change = move |conn: &mut PgConnection, announcement: &mut Announcement| {
            let old = webhooks::get(conn, id)?.ok_or_else(|| missing(id))?.subscription;
            let subscription = Subscription {
                url: changes.url.unwrap_or(old.url),
                events: changes.events.unwrap_or(old.events),
                dag_ids: changes.dag_ids.unwrap_or(old.dag_ids),
                active: changes.active.unwrap_or(old.active),
            };
            let webhook = webhooks::change(conn, id, &subscription)?;
            announce(announcement, audit, &webhook);
            Ok(webhook)
        };
        self.scheduler.transact(change).await
    }

    pub async fn delete_webhook(&self, caller: &Caller, id: i64) -> Result<()> {
        caller.require(Action::Delete, Resource::Webhooks)?;
        let audit = caller.audit("delete_webhook");
        let delete = move |conn: &mut PgConnection, announcement: &mut Announcement| {
            let webhook = webhooks::delete(conn, id)?.ok_or_else(|| missing(id))?;
            store::secrets::delete(conn, SigningKey::KIND, &id.to_string())?;
            announce(announcement, audit, &webhook);
            Ok(())
        };
        self.scheduler.transact(delete).await
    }
}

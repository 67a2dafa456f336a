//! Webhooks.

use actix_web::{HttpResponse, delete, get, patch, post, web::Path};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Api, Json, Moment, Paging, Patch, Query, Routes, UpdateMask};
use crate::{
    auth::Caller,
    service::{
        Result,
        webhooks::{self, Subscription, WebhookChanges},
    },
};

pub(super) fn routes(routes: &mut Routes) {
    routes.service(get_webhooks).service(post_webhook);
    routes.service(get_webhook).service(patch_webhook).service(delete_webhook);
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewWebhook {
    /// Its host must be in `DAGWIND_WEBHOOK_ALLOW`.
    url: String,
    /// The names of the events to send, such as `dag_run.failed`. All by default.
    #[serde(default)]
    events: Vec<String>,
    /// The DAGs whose events to send. All by default.
    #[serde(default)]
    dag_ids: Vec<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct WebhookPatch {
    url: Option<String>,
    events: Option<Vec<String>>,
    dag_ids: Option<Vec<String>>,
    /// While this is false, events are held back.
    active: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct Webhook {
    id: i64,
    url: String,
    events: Vec<String>,
    dag_ids: Vec<String>,
    active: bool,
    created_at: Moment,
    /// The id of the event that deliveries go on after.
    delivered_through: i64,
    /// How often the next event has failed to arrive.
    failures: i32,
    last_error: Option<String>,
    /// When a failed delivery is tried again.
    next_attempt_at: Option<Moment>,
    /// What deliveries are signed with. Only the reply that creates the webhook has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    secret: Option<String>,
}

impl From<webhooks::Webhook> for Webhook {
    fn from(webhook: webhooks::Webhook) -> Self {
        let Subscription { url, events, dag_ids, active } = webhook.subscription;
        Self {
            id: webhook.id,
            url,
            events,
            dag_ids,
            active,
            created_at: webhook.created_at.into(),
            delivered_through: webhook.delivered_through,
            failures: webhook.failures,
            last_error: webhook.last_error,
            next_attempt_at: (webhook.failures > 0).then_some(webhook.not_before.into()),
            secret: None,
        }
    }
}

#[derive(Serialize, ToSchema)]
struct WebhookCollection {
    webhooks: Vec<Webhook>,
    total_entries: i64,
}

/// List webhooks.
#[utoipa::path(tag = "Webhook", params(Paging), responses((status = 200, body = WebhookCollection)))]
#[get("/webhooks")]
async fn get_webhooks(api: Api, caller: Caller, Query(paging): Query<Paging>) -> Result<Json<WebhookCollection>> {
    let listed = api.webhooks(&caller, paging.page(&[("id", ())])?).await?.map(Webhook::from);
    Ok(Json(WebhookCollection { webhooks: listed.items, total_entries: listed.total }))
}

/// Have events posted to an address from now on: signed, in order, and at least once.
#[utoipa::path(tag = "Webhook", responses((status = 200, body = Webhook)))]
#[post("/webhooks")]
async fn post_webhook(api: Api, caller: Caller, Json(body): Json<NewWebhook>) -> Result<Json<Webhook>> {
    let NewWebhook { url, events, dag_ids } = body;
    let (webhook, secret) = api.create_webhook(&caller, Subscription { url, events, dag_ids, active: true }).await?;
    Ok(Json(Webhook { secret: Some(secret), ..webhook.into() }))
}

/// Get a webhook, and how its deliveries stand.
#[utoipa::path(tag = "Webhook", responses((status = 200, body = Webhook)))]
#[get("/webhooks/{webhook_id}")]
async fn get_webhook(api: Api, caller: Caller, id: Path<i64>) -> Result<Json<Webhook>> {
    Ok(Json(api.webhook(&caller, *id).await?.into()))
}

/// Change a webhook. A failed delivery is tried again at once.
#[utoipa::path(
    tag = "Webhook", params(UpdateMask), request_body = WebhookPatch, responses((status = 200, body = Webhook))
)]
#[patch("/webhooks/{webhook_id}")]
async fn patch_webhook(api: Api, caller: Caller, id: Path<i64>, patch: Patch<WebhookPatch>) -> Result<Json<Webhook>> {
    let WebhookPatch { url, events, dag_ids, active } = patch.changes;
    Ok(Json(api.change_webhook(&caller, *id, WebhookChanges { url, events, dag_ids, active }).await?.into()))
}

/// Delete a webhook. What it has not yet delivered is dropped.
#[utoipa::path(tag = "Webhook", responses((status = 204)))]
#[delete("/webhooks/{webhook_id}")]
async fn delete_webhook(api: Api, caller: Caller, id: Path<i64>) -> Result<HttpResponse> {
    api.delete_webhook(&caller, *id).await?;
    Ok(HttpResponse::NoContent().finish())
}

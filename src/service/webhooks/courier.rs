//! Sending one event to an allowed address, signed as the Standard Webhooks specification says.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::{
    Client,
    dns::{Addrs, Name, Resolve, Resolving},
    header::CONTENT_TYPE,
    redirect,
};
use url::{Host, Url};

use super::SigningKey;
use crate::{
    auth::{Destination, is_allowed, keyed_hash},
    model::event::Recorded,
    scheduler::now,
};

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);

fn refusal(host: &str) -> String {
    format!("webhooks may not go to `{host}`; an administrator allows addresses in DAGWIND_WEBHOOK_ALLOW")
}

/// Checks all but a host's name, which is left to [`resolve`].
fn parse(allowed: &[Destination], text: &str) -> Result<Url, String> {
    let url = Url::parse(text).map_err(|error| format!("the webhook's address is not a URL: {error}"))?;
    if !matches!(url.scheme(), "http" | "https") || !url.username().is_empty() || url.password().is_some() {
        return Err("a webhook's address must be http or https, with no user or password in it".into());
    }
    let address = match url.host() {
        Some(Host::Ipv4(address)) => address.into(),
        Some(Host::Ipv6(address)) => address.into(),
        _ => return Ok(url),
    };
    if is_allowed(allowed, "", address) { Ok(url) } else { Err(refusal(url.host_str().unwrap_or_default())) }
}

/// The allowed ones among a host's addresses.
async fn resolve(allowed: &[Destination], host: &str) -> Result<Vec<SocketAddr>, String> {
    if allowed.is_empty() {
        return Err(refusal(host));
    }
    let found =
        tokio::net::lookup_host((host, 0)).await.map_err(|error| format!("`{host}` has no address: {error}"))?;
    let addresses: Vec<_> = found.filter(|address| is_allowed(allowed, host, address.ip())).collect();
    if addresses.is_empty() { Err(refusal(host)) } else { Ok(addresses) }
}

/// Tells a caller at once of an address that deliveries would be refused for.
pub(super) async fn check(allowed: &[Destination], url: &str) -> Result<(), String> {
    match parse(allowed, url)?.domain() {
        Some(host) => resolve(allowed, host).await.map(drop),
        None => Ok(()),
    }
}

/// The client connects to the very addresses that were checked, so a second answer from DNS cannot differ.
struct GuardedResolver(Arc<[Destination]>);

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let allowed = self.0.clone();
        Box::pin(async move { Ok(Box::new(resolve(&allowed, name.as_str()).await?.into_iter()) as Addrs) })
    }
}

pub(super) struct Courier {
    allowed: Arc<[Destination]>,
    client: Result<Client, String>,
}

impl Courier {
    pub(super) fn new(allowed: &[Destination]) -> Self {
        let allowed: Arc<[Destination]> = allowed.into();
        // A redirect or a proxy would take the request to an address that nobody checked.
        let client = Client::builder()
            .redirect(redirect::Policy::none())
            .no_proxy()
            .dns_resolver(GuardedResolver(allowed.clone()))
            .user_agent(concat!("dagwind/", env!("CARGO_PKG_VERSION")))
            .timeout(TIMEOUT);
        Self { allowed, client: client.build().map_err(describe) }
    }

    pub(super) async fn send(&self, url: &str, key: &SigningKey, event: &Recorded) -> Result<(), String> {
        let (id, timestamp, body) = (event.id, now().timestamp(), event.to_json().to_string());
        let signature = keyed_hash(&key.0, &[format!("{id}.{timestamp}.").as_bytes(), body.as_bytes()]);
        let request = (self.client.clone()?.post(parse(&self.allowed, url)?))
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", timestamp)
            .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)));
        let status = request.body(body).send().await.map_err(describe)?.status();
        if status.is_success() { Ok(()) } else { Err(format!("the receiver answered {status}")) }
    }
}

fn describe(error: reqwest::Error) -> String {
    format!("{:#}", anyhow::Error::from(error.without_url()))
}

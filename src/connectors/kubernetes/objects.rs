//! The objects of one kind in one namespace.

use std::{pin::pin, time::Duration};

use futures_util::StreamExt;
use kube::{
    Client,
    api::{
        DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions, WatchEvent, WatchParams,
    },
    core::{Request, Status},
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::timeout;

use super::Log;
use crate::connectors::{Fault, Prospect, Repeat, persist};

/// The API server gives a request up after a minute.
const ANSWER: Duration = Duration::from_secs(70);

/// The server ends a watch a little before this, so one that is silent for longer has broken.
pub(super) const SILENCE: Duration = Duration::from_secs(300);

type Built = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

#[derive(Clone)]
pub struct Objects {
    pub(super) client: Client,
    pub(super) requests: Request,
}

/// What a watch knows of an object.
#[derive(Clone, Default)]
pub struct Sight {
    /// As it was last seen; null if it never was.
    pub object: Value,
    pub is_gone: bool,
}

struct Reply {
    status: u16,
    retry_after: Option<String>,
    body: Value,
}

impl Reply {
    fn into_body(self) -> Result<Value, Fault> {
        if self.status < 300 {
            return Ok(self.body);
        }
        let message = self.body["message"].as_str().or(self.body.as_str()).unwrap_or_default().trim();
        Err(refusal(self.status, self.retry_after.as_deref(), message))
    }
}

impl Objects {
    pub(super) fn new(client: Client, path: String) -> Self {
        Self { client, requests: Request::new(path) }
    }

    pub async fn get(&self, name: &str) -> Result<Option<Value>, Fault> {
        let reply = self.send(self.requests.get(name, &GetParams::default())).await?;
        if reply.body["reason"] == "NotFound" { Ok(None) } else { reply.into_body().map(Some) }
    }

    /// Gives nothing if the name is taken. A misspelt field is refused, not dropped.
    pub async fn create(&self, manifest: &Value) -> Result<Option<Value>, Fault> {
        let mut request = self.requests.create(&PostParams::default(), manifest.to_string().into());
        if let Ok(request) = &mut request
            && let Ok(strict) = format!("{}?fieldValidation=Strict", self.requests.url_path).parse()
        {
            *request.uri_mut() = strict;
        }
        let reply = self.send(request).await?;
        if reply.body["reason"] == "AlreadyExists" { Ok(None) } else { reply.into_body().map(Some) }
    }

    pub async fn merge(&self, name: &str, patch: &Value) -> Result<(), Fault> {
        self.send(self.requests.patch(name, &PatchParams::default(), &Patch::Merge(patch))).await?.into_body().map(drop)
    }

    /// Asks for the deletion of an object and of what it owns. With a `uid`, a namesake is left alone.
    pub async fn delete(&self, name: &str, uid: Option<&str>) -> Result<(), Fault> {
        let only = Preconditions { uid: uid.map(Into::into), resource_version: None };
        let reply = self.send(self.requests.delete(name, &DeleteParams::background().preconditions(only))).await?;
        if matches!(reply.status, 404 | 409) { Ok(()) } else { reply.into_body().map(drop) }
    }

    pub async fn with_labels(&self, selector: &str) -> Result<Vec<Value>, Fault> {
        Ok(self.list(&ListParams::default().labels(selector)).await?.0)
    }

    pub async fn with_fields(&self, selector: &str) -> Result<Vec<Value>, Fault> {
        Ok(self.list(&ListParams::default().fields(selector)).await?.0)
    }

    /// The objects, and the version to watch from.
    async fn list(&self, selection: &ListParams) -> Result<(Vec<Value>, String), Fault> {
        let mut list = self.send(self.requests.list(selection)).await?.into_body()?;
        let version = list["metadata"]["resourceVersion"].as_str().unwrap_or_default().into();
        Ok((list["items"].as_array_mut().map(std::mem::take).unwrap_or_default(), version))
    }

    /// Shows `look` the object as it is and after each change, until it gives an answer. It outlasts passing faults.
    pub async fn until<T>(
        &self,
        name: &str,
        log: Log<'_>,
        look: impl Fn(&Sight) -> Option<T> + Sync,
    ) -> Result<T, Fault> {
        let known = Mutex::new(Sight::default());
        let see = |object: Option<Value>, is_gone: bool| {
            let mut known = known.lock();
            *known = Sight { object: object.unwrap_or_else(|| known.object.take()), is_gone };
            look(&known)
        };
        loop {
            if let Some(answer) = persist(Repeat::Endlessly, log, || self.watch(name, &see)).await? {
                return Ok(answer);
            }
        }
    }

    /// Gives nothing when the watch has run out, and must begin again.
    async fn watch<T>(
        &self,
        name: &str,
        see: &(impl Fn(Option<Value>, bool) -> Option<T> + Sync),
    ) -> Result<Option<T>, Fault> {
        let selector = format!("metadata.name={name}");
        let (mut found, version) = self.list(&ListParams::default().fields(&selector)).await?;
        let is_gone = found.is_empty();
        if let Some(answer) = see(found.pop(), is_gone) {
            return Ok(Some(answer));
        }
        let request = self.requests.watch(&WatchParams::default().fields(&selector), &version).map_err(malformed)?;
        let follow = async {
            let mut events = pin!(self.client.request_events::<Value>(request).await?);
            while let Some(event) = events.next().await.transpose()? {
                let answer = match event {
                    WatchEvent::Added(object) | WatchEvent::Modified(object) => see(Some(object), false),
                    WatchEvent::Deleted(object) => see(Some(object), true),
                    WatchEvent::Bookmark(_) => None,
                    WatchEvent::Error(status) if status.code == 410 => break,
                    WatchEvent::Error(status) => return Err(Fault::from(&*status)),
                };
                if answer.is_some() {
                    return Ok(answer);
                }
            }
            Ok(None)
        };
        timeout(SILENCE, follow).await.unwrap_or(Ok(None))
    }

    async fn send(&self, request: Built) -> Result<Reply, Fault> {
        let request = request.map_err(malformed)?.map(Into::into);
        let exchange = async {
            let (head, body) = self.client.send(request).await?.into_parts();
            let body = body.collect_bytes().await?;
            Ok(Reply {
                status: head.status.as_u16(),
                retry_after: head.headers.get("retry-after").and_then(|value| value.to_str().ok()).map(Into::into),
                body: serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into()),
            })
        };
        timeout(ANSWER, exchange).await.map_err(|_| Fault::new(Prospect::Uncertain, "Kubernetes does not answer"))?
    }
}

pub(super) fn malformed(error: kube::core::request::Error) -> Fault {
    Fault::caused_by(Prospect::Lasting, &error)
}

fn refusal(status: u16, retry_after: Option<&str>, message: &str) -> Fault {
    let fault = Fault::of_status(status, retry_after, format!("Kubernetes answered {status}: {message}"));
    // A quota makes room as other pods end, and pods that are created together conflict over its count.
    let is_crowded = status == 409 || (status == 403 && message.contains("exceeded quota"));
    match status {
        _ if is_crowded => Fault { prospect: Prospect::Throttled, ..fault },
        // The server's own timeout comes with a Retry-After, yet the request may have taken effect.
        500.. => Fault { prospect: Prospect::Uncertain, ..fault },
        _ => fault,
    }
}

impl From<&Status> for Fault {
    fn from(status: &Status) -> Self {
        let retry_after = status.details.as_ref().map(|details| details.retry_after_seconds.to_string());
        refusal(status.code, retry_after.as_deref(), &status.message)
    }
}

impl From<kube::Error> for Fault {
    fn from(error: kube::Error) -> Self {
        if let kube::Error::Api(status) = &error {
            return Self::from(&**status);
        }
        let fault = Self::caused_by(Prospect::Uncertain, &error).about("Kubernetes cannot be reached");
        // The client tells a request that was never sent from one that broke off only in words.
        if fault.reason.contains("(Connect)") { Self { prospect: Prospect::Unavailable, ..fault } } else { fault }
    }
}

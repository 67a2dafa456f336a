//! Blocking calls of `/api/v1`, on the calling thread.

use std::{
    collections::HashMap,
    error::Error,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use percent_encoding::utf8_percent_encode;
use reqwest::{Certificate, Method, RequestBuilder, Response, StatusCode, header, redirect};
use serde_json::Value;
use tokio::runtime::Runtime;

use super::output::note;
use crate::{
    cli::credentials::is_local,
    model::{connection::RESERVED, listing::MAX_PAGE_LENGTH},
};

/// `format!` for a path or a query, in which each argument stays one value.
macro_rules! path {
    ($template:literal $(, $value:expr)*) => {
        format!($template $(, $crate::cli::client::api::escape(&$value.to_string()))*)
    };
}

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REPLY_TIMEOUT: Duration = Duration::from_secs(300);
/// How long a command that follows something waits for a server that is away.
const LONGEST_OUTAGE: Duration = Duration::from_secs(120);

pub fn escape(value: &str) -> String {
    utf8_percent_encode(value, RESERVED).to_string()
}

/// Adds the parameters that have a value.
pub fn with_query(path: &str, parameters: &[(&str, Option<String>)]) -> String {
    let given = parameters.iter().filter_map(|(name, value)| Some((name, escape(value.as_ref()?))));
    given.fold(path.into(), |path: String, (name, value)| {
        format!("{path}{}{name}={value}", if path.contains('?') { '&' } else { '?' })
    })
}

/// The items of a JSON array, and none of anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A JSON string, and empty for anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Entries by the text in one of their fields.
pub fn by_name(entries: Vec<Value>, field: &str) -> HashMap<String, Value> {
    entries.into_iter().map(|entry| (text(&entry[field]).into(), entry)).collect()
}

/// A request that got no success.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// Absent when no reply came.
    pub status: Option<StatusCode>,
    pub problem: Value,
    message: String,
}

pub struct Api {
    /// Without `/api/v1`.
    url: String,
    /// The setting that the address came from.
    setting: &'static str,
    authorization: Option<String>,
    verbose: bool,
    http: reqwest::Client,
    runtime: Runtime,
}

impl Api {
    pub fn new(url: &str, setting: &'static str, authority: Option<&[u8]>, verbose: bool) -> Result<Self> {
        let parsed = url::Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let parsed = parsed.with_context(|| format!("{setting} is not an address such as http://127.0.0.1:8080"))?;
        ensure!(parsed.password().is_none(), "{setting} holds a password; give the credentials by themselves");
        let mut http = reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT).redirect(redirect::Policy::none());
        http = match (parsed.scheme(), authority) {
            // Reading the system's certificates takes longer than all the rest.
            ("http", _) => http.tls_certs_only([]),
            (_, Some(pem)) => http.tls_certs_merge(Certificate::from_pem_bundle(pem)?),
            (_, None) => http,
        };
        Ok(Self {
            url: parsed.as_str().trim_end_matches('/').trim_end_matches("/api/v1").into(),
            setting,
            authorization: None,
            verbose,
            http: if is_local(url) { http.no_proxy() } else { http }.build()?,
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
        })
    }

    pub fn authorized(self, authorization: String) -> Self {
        Self { authorization: Some(authorization), ..self }
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        self.json(self.request(Method::GET, path).timeout(REPLY_TIMEOUT))
    }

    /// Absent when there is no such thing.
    pub fn find(&self, path: &str) -> Result<Option<Value>> {
        match self.get(path) {
            Err(error) if failure(&error).is_some_and(|it| it.status == Some(StatusCode::NOT_FOUND)) => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// Rides out a restart of the server.
    pub fn get_patiently(&self, path: &str) -> Result<Value> {
        let mut away_since = None;
        loop {
            let reply = self.get(path);
            let status = reply.as_ref().err().and_then(failure).map(|failure| failure.status);
            let is_away = status.is_some_and(|status| status.is_none_or(|it| (502..=504).contains(&it.as_u16())));
            if !is_away || away_since.get_or_insert_with(Instant::now).elapsed() > LONGEST_OUTAGE {
                return reply;
            }
            std::thread::sleep(Duration::from_millis(500));
        }
    }

    /// Every entry of a list, whose pages hold them under `key`.
    pub fn all(&self, path: &str, key: &str) -> Result<Vec<Value>> {
        self.first(usize::MAX, path, key)
    }

    pub fn first(&self, count: usize, path: &str, key: &str) -> Result<Vec<Value>> {
        let (mut entries, mut cursor) = (Vec::new(), None);
        let limit = count.clamp(1, MAX_PAGE_LENGTH as usize);
        loop {
            let offset = cursor.is_none().then(|| entries.len().to_string());
            let query = [("limit", Some(limit.to_string())), ("offset", offset), ("cursor", cursor)];
            let mut page = self.get(&with_query(path, &query))?;
            let Some(Value::Array(new)) = page.get_mut(key).map(Value::take) else { return Err(self.not_the_api()) };
            let length = new.len();
            entries.extend(new);
            // Neither sign is enough alone: Airflow may be set to give shorter pages, and a large total is an estimate.
            let is_counted = page["total_entries"].as_u64().unwrap_or(0) <= entries.len() as u64;
            if length == 0 || entries.len() >= count || (length < limit && is_counted) {
                entries.truncate(count);
                return Ok(entries);
            }
            cursor = page["next_cursor"].as_str().map(String::from);
        }
    }

    pub fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.send(Method::POST, path, body)
    }

    pub fn patch(&self, path: &str, body: &Value) -> Result<Value> {
        self.send(Method::PATCH, path, body)
    }

    pub fn send(&self, method: Method, path: &str, body: &Value) -> Result<Value> {
        self.json(self.request(method, path).timeout(REPLY_TIMEOUT).json(body))
    }

    pub fn delete(&self, path: &str) -> Result<()> {
        self.json(self.request(Method::DELETE, path).timeout(REPLY_TIMEOUT)).map(drop)
    }

    /// Hands over a text as it arrives, some whole lines at a time.
    pub fn lines(&self, path: &str, take: &mut dyn FnMut(&str) -> Result<()>) -> Result<()> {
        let mut response = self.respond(self.request(Method::GET, path).header(header::ACCEPT, "text/plain"))?;
        let mut unread = Vec::new();
        while let Some(chunk) = self.runtime.block_on(response.chunk()).map_err(|error| self.no_reply(&error))? {
            let (ends, rest) = chunk.split_at(chunk.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1));
            if !ends.is_empty() {
                unread.extend_from_slice(ends);
                take(&String::from_utf8_lossy(&std::mem::take(&mut unread)))?;
            }
            unread.extend_from_slice(rest);
        }
        if unread.is_empty() { Ok(()) } else { take(&String::from_utf8_lossy(&unread)) }
    }

    /// One that may take any time.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let url = format!("{}/api/v1{path}", self.url);
        if self.verbose {
            note(&format!("{method} {url}"));
        }
        let request = self.http.request(method, url);
        self.authorization.iter().fold(request, |request, value| request.header(header::AUTHORIZATION, value))
    }

    /// Null for a reply without a body.
    pub fn json(&self, request: RequestBuilder) -> Result<Value> {
        let response = self.respond(request.header(header::ACCEPT, "application/json"))?;
        let body = self.runtime.block_on(response.bytes()).map_err(|error| self.no_reply(&error))?;
        if body.is_empty() { Ok(Value::Null) } else { serde_json::from_slice(&body).map_err(|_| self.not_the_api()) }
    }

    fn respond(&self, request: RequestBuilder) -> Result<Response> {
        let response = self.runtime.block_on(async { request.send().await }).map_err(|error| self.no_reply(&error))?;
        let (status, Self { url, setting, .. }) = (response.status(), self);
        if status.is_success() {
            return Ok(response);
        }
        let location = response.headers().get(header::LOCATION).and_then(|to| to.to_str().ok()).map(String::from);
        let problem: Value = self.runtime.block_on(response.json()).unwrap_or_default();
        // Airflow answers a wrong password with a bare 403.
        let is_unknown =
            status == StatusCode::UNAUTHORIZED || (status == StatusCode::FORBIDDEN && problem["detail"].is_null());
        let message = match (problem["detail"].as_str().or(problem["title"].as_str()), location) {
            (_, Some(location)) => format!("{url} redirects to {location}; set {setting} to the server's own address"),
            (None, None) => format!("{url} answered {status}; check {setting}"),
            (Some(detail), None) if is_unknown => {
                let prefix = setting.trim_end_matches("URL");
                format!(
                    "{url} refused the credentials ({detail}); set {prefix}TOKEN, or {prefix}USER and {prefix}PASSWORD"
                )
            }
            (Some(detail), None) => detail.into(),
        };
        Err(Failure { status: Some(status), problem, message }.into())
    }

    fn no_reply(&self, error: &reqwest::Error) -> anyhow::Error {
        let cause = std::iter::successors(Some(error as &dyn Error), |&error| error.source()).last().unwrap_or(error);
        let Self { url, setting, .. } = self;
        let message = match error.is_connect() {
            true => format!("cannot reach {url}: {cause}; start that server, or set {setting} to another"),
            false => format!("the exchange with {url} broke off: {cause}"),
        };
        Failure { status: None, problem: Value::Null, message }.into()
    }

    fn not_the_api(&self) -> anyhow::Error {
        anyhow!("what answers at {} is not the API; check {}", self.url, self.setting)
    }
}

pub fn failure(error: &anyhow::Error) -> Option<&Failure> {
    error.downcast_ref()
}

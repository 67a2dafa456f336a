//! S3. Each method makes one request, and may be made again: wrap it in [`persist`](crate::connectors::persist).

use std::{collections::HashMap, fmt, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, percent_decode_str, utf8_percent_encode};
use reqwest::{Method, StatusCode, header::HeaderMap};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Aws, Request, amazon_host, is_label, refusal};
use crate::{
    connectors::{
        Fault, Prospect,
        http::{Reply, header},
    },
    model::{connection::RESERVED, time::Timestamp},
};

const IN_KEY: &AsciiSet = &RESERVED.remove(b'/');

const READ_TIMEOUT: Duration = Duration::from_secs(120);

/// Copying 5 GiB between regions takes many minutes.
const WRITE_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Location {
    pub bucket: String,
    pub key: String,
}

impl Location {
    /// `key` is an `s3://` URL if, and only if, no bucket is given. Nothing in it is taken for a query or an escape.
    pub fn new(bucket: Option<&str>, key: &str) -> Result<Self, String> {
        let url = key.split_once("://").filter(|(scheme, _)| ["s3", "s3a", "s3n"].contains(&&*scheme.to_lowercase()));
        let (bucket, key) = match (bucket, url) {
            (Some(bucket), None) => (bucket, key),
            (None, Some((_, rest))) => {
                rest.split_once('/').map_or((rest, ""), |(bucket, key)| (bucket, key.trim_start_matches('/')))
            }
            (Some(_), Some(_)) => {
                return Err(format!("with the name of a bucket, `{key}` must be a key and not a URL"));
            }
            (None, None) => return Err(format!("without the name of a bucket, `{key}` must be an s3:// URL")),
        };
        let is_name = bucket.starts_with(|first: char| first.is_ascii_alphanumeric())
            && bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        match is_name {
            true => Ok(Self { bucket: bucket.into(), key: key.into() }),
            false => Err(format!("`{bucket}` is not the name of a bucket")),
        }
    }

    /// The value of `x-amz-copy-source`.
    pub(super) fn as_source(&self, version: Option<&str>) -> String {
        let version = version.map(|version| format!("?versionId={}", utf8_percent_encode(version, RESERVED)));
        format!("{}/{}{}", self.bucket, utf8_percent_encode(&self.key, IN_KEY), version.unwrap_or_default())
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "s3://{}/{}", self.bucket, self.key)
    }
}

pub struct Head {
    pub size: u64,
    pub headers: HeaderMap,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Entry {
    pub key: String,
    pub size: u64,
    pub last_modified: Option<Timestamp>,
    pub e_tag: Option<String>,
    pub storage_class: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Page {
    #[serde(default)]
    pub contents: Vec<Entry>,
    pub next_continuation_token: Option<String>,
    encoding_type: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Error {
    code: String,
    #[serde(default)]
    message: String,
}

pub struct S3 {
    pub(super) aws: Aws,
    /// The regions of the buckets that are not in the connection's, as S3 has told them.
    regions: Mutex<HashMap<String, String>>,
}

pub(super) struct Call<'a> {
    pub method: Method,
    pub bucket: &'a str,
    /// Absent for a call on the bucket itself.
    pub key: Option<&'a str>,
    pub query: Vec<(&'a str, &'a str)>,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl<'a> Call<'a> {
    pub fn new(method: Method, location: &'a Location) -> Self {
        let (bucket, key) = (&location.bucket, Some(&*location.key));
        Self { method, bucket, key, query: Vec::new(), headers: HeaderMap::new(), body: Bytes::new() }
    }

    pub fn with(mut self, name: &'a str, value: impl Into<Option<&'a str>>) -> Self {
        self.query.extend(value.into().map(|value| (name, value)));
        self
    }
}

impl S3 {
    pub fn new(aws: Aws) -> Self {
        Self { aws, regions: Mutex::default() }
    }

    pub async fn put(&self, location: &Location, body: Bytes, headers: HeaderMap) -> Result<(), Fault> {
        accepted(self.send(Call { body, headers, ..Call::new(Method::PUT, location) }).await?, location).map(drop)
    }

    /// None if there is no such object.
    pub async fn get(&self, location: &Location) -> Result<Option<Bytes>, Fault> {
        match self.send(Call::new(Method::GET, location)).await? {
            reply if reply.status.is_success() => Ok(Some(reply.body.into())),
            reply if error_in(&reply).is_some_and(|error| error.code == "NoSuchKey") => Ok(None),
            reply => Err(failure(&reply).about(location)),
        }
    }

    /// None if there is no such object, or no such bucket.
    pub async fn head(&self, location: &Location, version: Option<&str>) -> Result<Option<Head>, Fault> {
        let reply = self.send(Call::new(Method::HEAD, location).with("versionId", version)).await?;
        match reply.status {
            StatusCode::NOT_FOUND => Ok(None),
            StatusCode::FORBIDDEN => Err(Fault::lasting(format!(
                "{location}: 403 Forbidden; the keys are wrong or may not read it, or it is missing and they may not \
                 list the bucket"
            ))),
            _ => {
                let reply = accepted(reply, location)?;
                let size = reply.header("content-length").and_then(|length| length.parse().ok()).unwrap_or_default();
                Ok(Some(Head { size, headers: reply.headers }))
            }
        }
    }

    /// One page of the objects whose keys begin with that of `prefix`.
    pub async fn list(&self, prefix: &Location, continuation: Option<&str>) -> Result<Page, Fault> {
        let call =
            Call { key: None, ..Call::new(Method::GET, prefix) }.with("list-type", "2").with("prefix", &*prefix.key);
        // XML cannot carry every character that a key can.
        let call = call.with("encoding-type", "url").with("continuation-token", continuation);
        let mut page: Page = parse(&accepted(self.send(call).await?, prefix)?)?;
        for entry in page.contents.iter_mut().filter(|_| page.encoding_type.is_some()) {
            entry.key = percent_decode_str(&entry.key.replace('+', " ")).decode_utf8_lossy().into();
        }
        Ok(page)
    }

    /// Copies an object of up to 5 GiB.
    pub async fn copy(
        &self,
        from: &Location,
        version: Option<&str>,
        to: &Location,
        headers: &HeaderMap,
    ) -> Result<(), Fault> {
        let mut call = Call { headers: headers.clone(), ..Call::new(Method::PUT, to) };
        call.headers.extend([header("x-amz-copy-source", &from.as_source(version))?]);
        accepted(self.send(call).await?, format_args!("copying {from} to {to}")).map(drop)
    }

    /// Follows the bucket to its region.
    pub(super) async fn send(&self, call: Call<'_>) -> Result<Reply, Fault> {
        let known = self.regions.lock().get(call.bucket).cloned();
        let region = known.as_deref().or(self.aws.region.as_deref()).unwrap_or("us-east-1");
        let reply = self.send_in(region, &call).await?;
        match reply.header("x-amz-bucket-region") {
            Some(home) if matches!(reply.status.as_u16(), 301 | 307 | 400) && home != region && is_label(home) => {
                self.regions.lock().insert(call.bucket.into(), home.into());
                self.send_in(home, &call).await
            }
            _ => Ok(reply),
        }
    }

    async fn send_in(&self, region: &str, call: &Call<'_>) -> Result<Reply, Fault> {
        let Call { method, bucket, key, query, .. } = call;
        // Either would address something else: the bucket, or the object that the path resolves to.
        if let Some(key) = key.filter(|key| key.is_empty() || key.split('/').any(|part| part == "." || part == "..")) {
            return Err(Fault::lasting(format!("the key `{key}` is empty, or has a part that is `.` or `..`")));
        }
        let base = match self.aws.endpoint("s3")? {
            Some(endpoint) => format!("{endpoint}/{bucket}"),
            None if is_label(bucket) => format!("https://{bucket}.{}", amazon_host("s3", region)),
            None => format!("https://{}/{bucket}", amazon_host("s3", region)),
        };
        let pairs = query.iter().map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, RESERVED)));
        let path = utf8_percent_encode(key.unwrap_or_default(), IN_KEY);
        let url = format!("{base}/{path}?{}", pairs.collect::<Vec<_>>().join("&")).trim_end_matches('?').into();
        let timeout = if method.is_safe() { READ_TIMEOUT } else { WRITE_TIMEOUT };
        let (method, headers, body) = (method.clone(), call.headers.clone(), call.body.clone());
        self.aws.send(Request { service: "s3", region, method, url, headers, body, timeout }).await
    }
}

fn error_in(reply: &Reply) -> Option<Error> {
    quick_xml::de::from_str(reply.text().trim()).ok()
}

fn failure(reply: &Reply) -> Fault {
    error_in(reply).map_or_else(|| reply.refusal(), |error| refusal(reply, &error.code, &error.message))
}

/// S3 answers a long copy with 200 at once, and tells of a failure only in the body.
pub(super) fn accepted(reply: Reply, subject: impl fmt::Display) -> Result<Reply, Fault> {
    match reply.status.is_success() && error_in(&reply).is_none() {
        true => Ok(reply),
        false => Err(failure(&reply).about(subject)),
    }
}

pub(super) fn parse<T: DeserializeOwned>(reply: &Reply) -> Result<T, Fault> {
    let parsed = quick_xml::de::from_str(reply.text().trim());
    parsed.map_err(|error| Fault::new(Prospect::Uncertain, format!("the reply of S3 cannot be read: {error}")))
}

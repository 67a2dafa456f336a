//! Signed requests to AWS, or to whatever speaks its protocols.

mod credentials;
mod emr;
mod multipart;
mod s3;

use std::time::Duration;

use bytes::Bytes;
pub use emr::{Emr, Step};
pub use multipart::Upload;
use reqsign_aws_v4::{Credential, RequestSigner};
use reqsign_core::{SignRequest, Signer};
use reqwest::{Client, Method, header::HeaderMap};
pub use s3::{Entry, Head, Location, Page, S3};
use serde_json::Value;

use super::{
    Extras, Fault, Prospect, filled,
    http::{self, Reply, Route},
};
use crate::model::{connection::Connection, dag::digest};

/// The codes by which AWS's services say that calls come too fast, whatever the status.
const THROTTLING: [&str; 5] =
    ["SlowDown", "Throttling", "ThrottlingException", "RequestLimitExceeded", "TooManyRequestsException"];

#[derive(Clone)]
pub struct Aws {
    client: Client,
    credentials: Signer<Credential>,
    extras: Extras,
    region: Option<String>,
    /// The address of every service that has none of its own, where that is not Amazon's.
    endpoint: Option<String>,
    /// Tells apart the connections of this process.
    fingerprint: String,
}

struct Request<'a> {
    service: &'a str,
    region: &'a str,
    method: Method,
    url: String,
    headers: HeaderMap,
    body: Bytes,
    timeout: Duration,
}

impl Aws {
    /// `region` and `verify` override the connection's. Nothing is sent yet.
    pub async fn new(connection: &Connection, region: Option<&str>, verify: Option<&Value>) -> Result<Self, Fault> {
        let mut extras = Extras::of(connection)?;
        let config = extras.object("config_kwargs")?;
        extras.set("proxies", config["proxies"].clone());
        extras.set("verify", verify.cloned().unwrap_or_default());
        let region = (region.map(String::from))
            .or_else(|| extras.text("region_name"))
            .or_else(|| config["region_name"].as_str().map(Into::into))
            .or_else(|| ["AWS_REGION", "AWS_DEFAULT_REGION"].iter().find_map(|name| std::env::var(name).ok()));
        if let Some(region) = region.as_ref().filter(|region| !is_label(region)) {
            return Err(Fault::lasting(format!("`{region}` is not the name of a region")));
        }
        let host = filled(&connection.host).filter(|host| host.contains("://")).map(String::from);
        let endpoint = extras.text("endpoint_url").or_else(|| extras.text("host")).or(host);
        let fingerprint = digest(format!("{}{region:?}{verify:?}", connection.to_json()).as_bytes());
        let client = Route::of(&extras).await?.client()?;
        let sts = endpoint_of(&extras, "sts", None)?.or_else(|| endpoint.clone());
        let source =
            credentials::Source { connection, extras: &extras, client: &client, region: region.as_deref(), sts };
        let credentials = source.shared(&fingerprint)?;
        Ok(Self { client, credentials, extras, region, endpoint, fingerprint })
    }

    fn endpoint(&self, service: &str) -> Result<Option<String>, Fault> {
        endpoint_of(&self.extras, service, self.endpoint.as_deref())
    }

    async fn send(&self, request: Request<'_>) -> Result<Reply, Fault> {
        let Request { service, region, method, url, mut headers, body, timeout } = request;
        headers.extend([http::header("x-amz-content-sha256", &digest(&body))?]);
        let head = ::http::Request::builder().method(method).uri(url).body(());
        let (mut head, ()) =
            head.map_err(|error| Fault::lasting(format!("the address is not usable: {error}")))?.into_parts();
        head.headers = headers;
        let credential = self.credentials.credential_for(None).await?;
        RequestSigner::new(service, region)
            .sign_request(&credentials::context(), &mut head, Some(&credential), None)
            .await?;
        let mut request = self.client.request(head.method.clone(), head.uri.to_string()).headers(head.headers);
        // S3 wants the length even of an empty body.
        if [Method::PUT, Method::POST].contains(&head.method) {
            request = request.header("content-length", body.len()).body(body);
        }
        http::send(request.timeout(timeout)).await
    }
}

fn endpoint_of(extras: &Extras, service: &str, general: Option<&str>) -> Result<Option<String>, Fault> {
    let config = extras.object("service_config")?;
    Ok(config[service]["endpoint_url"].as_str().or(general).map(|url| url.trim_end_matches('/').into()))
}

/// Whether it can be part of a host's name without changing which host that is.
fn is_label(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
}

fn amazon_host(service: &str, region: &str) -> String {
    format!("{service}.{region}.amazonaws.com{}", if region.starts_with("cn-") { ".cn" } else { "" })
}

/// A failure that came with one of AWS's error codes.
fn refusal(reply: &Reply, code: &str, message: &str) -> Fault {
    let fault = reply.refusal_for(format!("{code}: {message}").trim_end_matches(": "));
    let prospect = match code {
        _ if THROTTLING.contains(&code) => Prospect::Throttled,
        "InternalError" | "InternalFailure" | "InternalServerError" | "InternalServerException" => Prospect::Uncertain,
        "RequestTimeout" | "ServiceUnavailable" => Prospect::Unavailable,
        _ => fault.prospect,
    };
    Fault { prospect, ..fault }
}

impl From<reqsign_core::Error> for Fault {
    fn from(error: reqsign_core::Error) -> Self {
        let prospect = if error.is_retryable() { Prospect::Unavailable } else { Prospect::Lasting };
        let fault = Self::caused_by(prospect, &error);
        let reason = [fault.reason].into_iter().chain(error.context().iter().cloned()).collect::<Vec<_>>().join("; ");
        Self::new(prospect, reason).about("AWS credentials")
    }
}

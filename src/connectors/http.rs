//! HTTP, for every connector that speaks it.

use std::{collections::HashMap, sync::LazyLock, time::Duration};

use encoding_rs::{Encoding, UTF_8};
use parking_lot::Mutex;
use reqwest::{
    Certificate, Client, Identity, NoProxy, Proxy, RequestBuilder, StatusCode, Url,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER},
    redirect::Policy,
};

use super::{CONNECT_TIMEOUT, Extras, Fault, filled, port_of, read_file};
use crate::model::connection::Connection;

/// A reply is held in memory.
const LARGEST_REPLY: usize = 256 << 20;

/// How much of a reply is quoted as the reason of a failure.
const LONGEST_EXCERPT: usize = 1000;

/// Servers commonly close an idle connection after five seconds, and a request that meets the close is in doubt.
const LONGEST_IDLE: Duration = Duration::from_secs(4);

/// All that sets one client apart from another.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Route {
    trusts_anyone: bool,
    /// In PEM, as is `identity`.
    authorities: Option<Vec<u8>>,
    identity: Option<Vec<u8>>,
    /// Each with the scheme that it is for.
    proxies: Vec<(String, String)>,
    ignores_environment: bool,
    pub redirects: usize,
}

impl Route {
    /// Reads the options that Python's `requests` has for these things.
    pub async fn of(extras: &Extras) -> Result<Self, Fault> {
        let mut route = Self { ignores_environment: extras.flag("trust_env")? == Some(false), ..Self::default() };
        let verify = if extras.text("verify").is_some() { "verify" } else { "verify_ssl" };
        match (extras.flag(verify), extras.text(verify)) {
            (Ok(verifies), _) => route.trusts_anyone = verifies == Some(false),
            (Err(_), path) => route.authorities = Some(read_file(&path.unwrap_or_default()).await?),
        }
        if let Some(cert) = extras.text("cert") {
            for path in serde_json::from_str(&cert).unwrap_or_else(|_| vec![cert]) {
                route.identity.get_or_insert_default().extend(read_file(&path).await?.into_iter().chain([b'\n']));
            }
        }
        if let Some(proxies) = extras.text("proxies").or_else(|| extras.text("proxy")) {
            let by_scheme = serde_json::from_str::<indexmap::IndexMap<String, String>>(&proxies);
            route.proxies = by_scheme.map_or_else(|_| vec![("all".into(), proxies)], Vec::from_iter);
        }
        Ok(route)
    }

    /// Clients are shared, so that tasks share connections and the system's certificates are read once.
    pub fn client(self) -> Result<Client, Fault> {
        static CLIENTS: LazyLock<Mutex<HashMap<Route, Client>>> = LazyLock::new(Mutex::default);
        let mut clients = CLIENTS.lock();
        if let Some(client) = clients.get(&self) {
            return Ok(client.clone());
        }
        let client = self.build()?;
        clients.insert(self, client.clone());
        Ok(client)
    }

    fn build(&self) -> reqwest::Result<Client> {
        let mut builder = Client::builder()
            .user_agent(concat!("dagwind/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(LONGEST_IDLE)
            .referer(false)
            .redirect(if self.redirects == 0 { Policy::none() } else { Policy::limited(self.redirects) })
            .tls_danger_accept_invalid_certs(self.trusts_anyone);
        if let Some(pem) = &self.authorities {
            builder = builder.tls_certs_only(Certificate::from_pem_bundle(pem)?);
        }
        if let Some(pem) = &self.identity {
            builder = builder.identity(Identity::from_pem(pem)?);
        }
        if self.ignores_environment {
            builder = builder.no_proxy();
        }
        for (scheme, url) in &self.proxies {
            let proxy = match scheme.trim_end_matches("://") {
                "http" => Proxy::http(url),
                "https" => Proxy::https(url),
                _ => Proxy::all(url),
            };
            builder = builder.proxy(proxy?.no_proxy(NoProxy::from_env().filter(|_| !self.ignores_environment)));
        }
        builder.build()
    }
}

/// The connection's address, followed by `path`. The host may be a whole URL; if not, `schema` is the scheme.
pub fn address(connection: &Connection, default_scheme: &str, path: &str) -> Result<Url, Fault> {
    let host = connection.host.as_deref().unwrap_or_default().trim();
    let base = match filled(&connection.schema) {
        _ if host.contains("://") => host.into(),
        Some(scheme @ ("http" | "https")) => format!("{scheme}://{host}"),
        // A URI puts its scheme in the connection's type, and its path in `schema`.
        folder => {
            let scheme = if connection.conn_type == "https" { "https" } else { default_scheme };
            format!("{scheme}://{host}{}", folder.map(|folder| format!("/{folder}")).unwrap_or_default())
        }
    };
    let whole = match path {
        _ if host.is_empty() && path.contains("://") => path.into(),
        _ if path.is_empty() || host.is_empty() => base + path,
        _ => format!("{}/{}", base.trim_end_matches('/'), path.trim_start_matches('/')),
    };
    let unusable = |cause: &str| {
        Fault::lasting(format!("the connection `{}` gives no usable address: {cause}", connection.conn_id))
    };
    let mut url = Url::parse(&whole).map_err(|error| unusable(&error.to_string()))?;
    if let Some(port) = port_of(connection) {
        url.set_port(Some(port)).map_err(|()| unusable("it cannot have a port"))?;
    }
    Ok(url)
}

/// The value may be a secret, so an error does not repeat it.
pub fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), Fault> {
    let unusable = |cause| Fault::lasting(format!("the header `{}` cannot be sent: {cause}", name.escape_debug()));
    Ok((
        name.parse().map_err(|_| unusable("that is not a header's name"))?,
        value.trim().parse().map_err(|_| unusable("its value holds a line break or a control character"))?,
    ))
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub url: Url,
    pub body: Vec<u8>,
}

/// Makes a request, and reads the whole reply whatever its status.
pub async fn send(request: RequestBuilder) -> Result<Reply, Fault> {
    let mut response = request.send().await?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > LARGEST_REPLY {
            return Err(Fault::lasting(format!("the reply is larger than {} MiB", LARGEST_REPLY >> 20)));
        }
    }
    let (status, url) = (response.status(), response.url().clone());
    Ok(Reply { status, url, headers: std::mem::take(response.headers_mut()), body })
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// In the character set that the reply names, or else UTF-8.
    pub fn text(&self) -> String {
        let content_type = self.header(CONTENT_TYPE.as_str()).unwrap_or_default().to_lowercase();
        let label = content_type.split(';').find_map(|part| part.trim().strip_prefix("charset="));
        let encoding = label.and_then(|label| Encoding::for_label(label.trim_matches('"').as_bytes()));
        encoding.unwrap_or(UTF_8).decode(&self.body).0.into()
    }

    /// The reply as a failure, with the start of its text as the reason.
    pub fn refusal(&self) -> Fault {
        let text = self.text();
        let excerpt = text[..text.floor_char_boundary(LONGEST_EXCERPT)].trim();
        self.refusal_for(format!("{}: {excerpt}", self.status).trim_end_matches(": "))
    }

    pub fn refusal_for(&self, reason: &str) -> Fault {
        Fault::of_status(self.status.as_u16(), self.header(RETRY_AFTER.as_str()), reason)
    }
}

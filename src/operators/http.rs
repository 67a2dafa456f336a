//! HttpOperator and HttpSensor.

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::{
    Method, RequestBuilder, Url,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue},
};
use serde_json::{Value, json};
use url::form_urlencoded;

use super::{
    Action, Done, Ending, Halt, Probe, Task,
    sensor::{Poke, Sensor},
};
use crate::{
    connectors::{
        Extras, Fault, Repeat, filled,
        http::{self, Reply, Route},
    },
    model::{
        Object,
        connection::Connection,
        job::Failure,
        operators::{Http, HttpCall, HttpSensor},
    },
    template::python_str,
};

/// The extras of a connection that are not headers.
const OPTIONS: [&str; 12] = [
    "allow_redirects",
    "cert",
    "check_response",
    "max_redirects",
    "proxies",
    "proxy",
    "srv_lookup",
    "stream",
    "timeout",
    "trust_env",
    "verify",
    "verify_ssl",
];

const USUAL_REDIRECTS: usize = 30;

impl Action for Http {
    async fn execute(self, task: &Task) -> Ending {
        Ok(Done::returning(self.fetch(task).await?.text()))
    }
}

impl Probe for Http {
    async fn observe(self, task: &Task) -> Result<Value, Halt> {
        Ok(describe(&self.fetch(task).await?))
    }
}

impl Http {
    async fn fetch(&self, task: &Task) -> Result<Reply, Failure> {
        let reply = exchange(task, self.call(), false, |_| false).await?;
        if self.log_response {
            task.host.log(&reply.text());
        }
        Ok(reply)
    }
}

#[async_trait]
impl Sensor for HttpSensor {
    async fn poke(&mut self, task: &Task) -> Result<Poke, Halt> {
        Ok(self.fetch(task).await?.map_or(Poke::NotYet, |_| Poke::Done(None)))
    }

    fn subject(&self, _: &Task) -> String {
        let path = self.call().endpoint.split('?').next().unwrap_or_default();
        format!("an answer to {} `{path}` from `{}`", self.method, self.http_conn_id)
    }
}

impl Probe for HttpSensor {
    async fn observe(self, task: &Task) -> Result<Value, Halt> {
        Ok(self.fetch(task).await?.as_ref().map_or(Value::Null, describe))
    }
}

impl HttpSensor {
    /// None if the status means "not yet".
    async fn fetch(&self, task: &Task) -> Result<Option<Reply>, Failure> {
        let means_not_yet = |reply: &Reply| match &self.response_error_codes_allowlist {
            Some(codes) => codes.iter().any(|code| reply.status.as_str().starts_with(&python_str(code))),
            None => reply.status == 404,
        };
        let reply = exchange(task, self.call(), true, means_not_yet).await?;
        let is_checked =
            self.extra_options.as_ref().is_none_or(|options| options.get("check_response") != Some(&json!(false)));
        Ok(Some(reply).filter(|reply| !(is_checked && is_error(reply) && means_not_yet(reply))))
    }
}

fn is_error(reply: &Reply) -> bool {
    reply.status.as_u16() >= 400
}

/// An error status is a failure, unless `is_expected` or the options say otherwise.
async fn exchange(
    task: &Task,
    call: HttpCall<'_>,
    is_poke: bool,
    is_expected: impl Fn(&Reply) -> bool + Sync,
) -> Result<Reply, Failure> {
    let connection = task.connection(call.conn_id).await?;
    let mut extras = Extras::of(&connection)?;
    let headers = headers(&extras, call.headers)?;
    call.options.into_iter().flatten().for_each(|(name, value)| extras.set(name, value.clone()));
    let method: Method = call
        .method
        .to_uppercase()
        .parse()
        .map_err(|_| Failure::new(format!("`{}` is not an HTTP method", call.method)))?;
    let url = http::address(&connection, "http", call.endpoint)?;
    // A query or a login may be a secret.
    let shown = format!("{method} {}{}", url.origin().ascii_serialization(), url.path());
    let repeat = if is_poke || method.is_idempotent() { Repeat::Harmless } else { Repeat::Harmful };
    let request = request(&call, &connection, &extras, (method, url, headers)).await?;
    let is_checked = extras.flag("check_response")? != Some(false);
    let send = || async {
        let reply = http::send(request.try_clone().ok_or_else(|| Fault::lasting("the request is not valid"))?).await?;
        if is_checked && is_error(&reply) && !is_expected(&reply) { Err(reply.refusal()) } else { Ok(reply) }
    };
    let reply = task.persist(repeat, send).await.map_err(|fault| fault.about(&shown))?;
    task.host.log(&format!("{shown}: {}", reply.status));
    Ok(reply)
}

fn headers(extras: &Extras, own: Option<&Object>) -> Result<HeaderMap, Fault> {
    let standing = extras.names().filter(|name| !OPTIONS.contains(name)).map(|name| (name, extras.text(name)));
    let own = own.into_iter().flatten().map(|(name, value)| (&**name, (!value.is_null()).then(|| python_str(value))));
    let mut headers = HeaderMap::new();
    for (name, value) in standing.chain(own) {
        let (name, parsed) = http::header(name, value.as_deref().unwrap_or_default())?;
        // As in `requests`, null takes a header away.
        if value.is_some() {
            headers.insert(name, parsed)
        } else {
            headers.remove(name)
        };
    }
    Ok(headers)
}

async fn request(
    call: &HttpCall<'_>,
    connection: &Connection,
    extras: &Extras,
    (method, mut url, mut headers): (Method, Url, HeaderMap),
) -> Result<RequestBuilder, Fault> {
    let data = call.data.map(encode).filter(|data| !data.is_empty());
    let (in_query, body) = match method {
        Method::GET => (data, None),
        Method::HEAD => (None, None),
        _ => (None, data),
    };
    let more = call.parts.and_then(|parts| parts.params.as_ref()).map(encode);
    let query: Vec<String> = [url.query().map(String::from), in_query, more].into_iter().flatten().collect();
    url.set_query(Some(&*query.join("&")).filter(|query| !query.is_empty()));
    if body.is_some() && call.data.is_some_and(|data| !data.is_string()) {
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/x-www-form-urlencoded"));
    }
    let login = match call.parts.and_then(|parts| parts.auth.as_deref()) {
        Some(given) => given.first().map(|login| (&**login, given.get(1).map(String::as_str))),
        None => filled(&connection.login).map(|login| (login, filled(&connection.password))),
    };
    if login.is_some() {
        headers.remove(AUTHORIZATION);
    }

    let mut route = Route::of(extras).await?;
    if extras.flag("allow_redirects")? != Some(false) {
        route.redirects = extras.number("max_redirects")?.unwrap_or(USUAL_REDIRECTS);
    }
    let has_body = [Method::POST, Method::PUT, Method::PATCH].contains(&method);
    let mut request = route.client()?.request(method, url).headers(headers);
    request = match (body, call.parts.and_then(|parts| parts.json.as_ref())) {
        (Some(body), _) => request.body(body),
        (None, Some(json)) => request.json(json),
        // Some servers refuse such a request unless it gives its length.
        (None, None) if has_body => request.header("content-length", 0),
        (None, None) => request,
    };
    if let Some((login, password)) = login {
        request = request.basic_auth(login, password);
    }
    // `requests` also takes one limit for connecting and one for reading.
    let timeout = match extras.text("timeout").and_then(|both| serde_json::from_str::<[f64; 2]>(&both).ok()) {
        Some([connecting, reading]) => std::time::Duration::try_from_secs_f64(connecting + reading).ok(),
        None => extras.seconds("timeout")?,
    };
    Ok(timeout.into_iter().fold(request, RequestBuilder::timeout))
}

/// Text as it is. A mapping, or a list of pairs, as a form: a list repeats its name, and null is left out.
fn encode(data: &Value) -> String {
    let pairs: Vec<(String, &Value)> = match data {
        Value::Object(fields) => fields.iter().map(|(name, value)| (name.clone(), value)).collect(),
        Value::Array(pairs) => pairs.iter().map(|pair| (python_str(&pair[0]), &pair[1])).collect(),
        other => return python_str(other),
    };
    let mut form = form_urlencoded::Serializer::new(String::new());
    for (name, value) in pairs {
        let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        form.extend_pairs(values.iter().filter(|value| !value.is_null()).map(|value| (&name, python_str(value))));
    }
    form.finish()
}

/// What the SDK makes a `Response` of.
fn describe(reply: &Reply) -> Value {
    let header =
        |(name, value): (_, &HeaderValue)| (format!("{name}"), String::from_utf8_lossy(value.as_bytes()).into_owned());
    json!({
        "status_code": reply.status.as_u16(),
        "reason": reply.status.canonical_reason().unwrap_or_default(),
        "url": reply.url.as_str(),
        "headers": reply.headers.iter().map(header).collect::<Vec<_>>(),
        "text": reply.text(),
        "content": BASE64_STANDARD.encode(&reply.body),
    })
}

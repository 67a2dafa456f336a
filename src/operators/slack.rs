//! SlackAPIPostOperator and SlackWebhookOperator.

use std::time::Duration;

use reqwest::{RequestBuilder, Url};
use serde_json::{Value, json};

use super::{Action, Done, Ending, Task, alert::Alert, literal};
use crate::{
    connectors::{
        Extras, Fault, Prospect, Repeat, filled,
        http::{self, Reply, Route},
    },
    model::{
        connection::Connection,
        job::Failure,
        operators::{SlackApiPost, SlackOptions, SlackWebhook},
        time::Span,
    },
    template::escape_for_slack,
};

const API: &str = "https://slack.com/api/";
const WEBHOOKS: &str = "https://hooks.slack.com/services";
const TIMEOUT: Duration = Duration::from_secs(30);

impl Action for SlackApiPost {
    async fn execute(self, task: &Task) -> Ending {
        let connection = connection(task, &self.slack_conn_id, self.token.is_some()).await?;
        let extras = Extras::of(&connection)?;
        let lacks_token =
            || Failure::new(format!("the connection `{}` has no password, which is the token", self.slack_conn_id));
        let token = filled(&self.token).or(filled(&connection.password)).ok_or_else(lacks_token)?;
        let base = self.base_url.clone().or_else(|| extras.text("base_url")).unwrap_or_else(|| API.into());
        let url = format!("{}/chat.postMessage", base.trim_end_matches('/'));
        let url = url.parse().map_err(|error| Failure::new(format!("Slack's `base_url` is not a URL: {error}")))?;
        let request = request(task, url, extras, &self.text, self.options()).await?.bearer_auth(token.trim());
        let reply = post(task, request, read_answer).await?;
        task.host.log(&format!("Posted to {}", self.channel));
        Ok(Done::returning(reply))
    }
}

/// The API tells of a failure with the status 200.
fn read_answer(reply: Reply) -> Result<Value, Fault> {
    let answer: Value = serde_json::from_slice(&reply.body).map_err(|_| reply.refusal())?;
    if answer["ok"] == true {
        return Ok(answer);
    }
    let code = answer["error"].as_str().ok_or_else(|| reply.refusal())?;
    let details = answer["response_metadata"]["messages"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let fault = reply.refusal_for(&[code].into_iter().chain(details).collect::<Vec<_>>().join(": "));
    let prospect = match code {
        "ratelimited" | "rate_limited" => Prospect::Throttled,
        "service_unavailable" | "internal_error" | "fatal_error" | "request_timeout" => Prospect::Uncertain,
        _ => fault.prospect,
    };
    Err(Fault { prospect, ..fault })
}

impl Action for SlackWebhook {
    async fn execute(self, task: &Task) -> Ending {
        let named = filled(&self.slack_webhook_conn_id).or(filled(&self.http_conn_id));
        let is_optional = named.is_none() && self.webhook_token.is_some();
        let connection = connection(task, named.unwrap_or("slack_default"), is_optional).await?;
        let extras = Extras::of(&connection)?;
        let token = filled(&self.webhook_token).or(filled(&connection.password)).map(String::from);
        let url = webhook(connection, &token.or_else(|| extras.text("webhook_token")).unwrap_or_default())?;
        let request = request(task, url, extras, &self.message, self.options()).await?;
        post(task, request, |reply| if reply.status == 200 { Ok(()) } else { Err(reply.refusal()) }).await?;
        task.host.log("Posted to the webhook");
        Ok(Done::default())
    }
}

/// The token is the whole URL, or what follows the connection's host. The URL is a secret.
fn webhook(connection: Connection, token: &str) -> Result<Url, Fault> {
    let (conn_id, token) = (connection.conn_id.clone(), token.trim());
    let at = |host: &str| Connection { conn_id: conn_id.clone(), host: Some(host.into()), ..Connection::default() };
    match filled(&connection.host) {
        _ if token.contains("://") => http::address(&at(token), "https", ""),
        Some(_) => http::address(&connection, "https", token),
        None if token.is_empty() => {
            Err(Fault::lasting(format!("the connection `{conn_id}` has no password, which is the webhook's URL")))
        }
        None => http::address(&at(WEBHOOKS), "https", token),
    }
}

/// A task that brings its own token needs no connection.
async fn connection(task: &Task, conn_id: &str, is_optional: bool) -> Result<Connection, Failure> {
    match is_optional {
        true => Ok(task.host.connection(conn_id).await?.unwrap_or_default()),
        false => task.connection(conn_id).await,
    }
}

async fn request(
    task: &Task,
    url: Url,
    mut extras: Extras,
    text: &Option<String>,
    options: SlackOptions<'_>,
) -> Result<RequestBuilder, Failure> {
    let mut message = options.details;
    message["text"] = json!(filled(text));
    for (field, value) in [("blocks", options.blocks), ("attachments", options.attachments)] {
        message[field] = json!(value.map(|value| literal::structure(field, value)).transpose()?);
    }
    if ["text", "blocks", "attachments"].iter().all(|field| message[field].is_null() || message[field] == json!([])) {
        let alert =
            Alert::of(task).await.ok_or_else(|| Failure::new("the message has no text, blocks or attachments"))?;
        message["text"] = markup(&alert).into();
    }
    message.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    extras.set("proxy", json!(options.proxy));
    let timeout = options.timeout.map(Span::duration).or(extras.seconds("timeout")?).unwrap_or(TIMEOUT);
    let request = Route::of(&extras).await?.client()?.post(url).timeout(timeout);
    Ok(request.header("content-type", "application/json; charset=utf-8").body(message.to_string()))
}

/// A message that comes twice is better than one that is lost.
async fn post<T>(task: &Task, request: RequestBuilder, read: fn(Reply) -> Result<T, Fault>) -> Result<T, Fault> {
    let send = || async {
        let unusable = || Fault::lasting("the token holds a line break or a control character");
        read(http::send(request.try_clone().ok_or_else(unusable)?).await?)
    };
    task.persist(Repeat::Harmless, send).await.map_err(|fault| fault.about("Slack"))
}

fn markup(alert: &Alert) -> String {
    // Slack has no escape for a backtick.
    let code = |text: &str| escape_for_slack(text).replace('`', "'");
    let fact = |(label, value): &(&str, String)| match value.contains('\n') {
        true => format!("\n{label}: ```{}```", code(value)),
        false => format!("\n{label}: `{}`", code(value)),
    };
    let mut text = format!("*{}*", code(&alert.headline));
    text.extend(alert.facts.iter().map(fact));
    text.extend((!alert.log_tail.is_empty()).then(|| format!("\n```{}```", code(&alert.log_tail))));
    text
}

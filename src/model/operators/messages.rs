//! Operators that tell people something. As an alert with no text of its own, each reports what happened.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Arguments, OneOrMany, Syntax};
use crate::model::{Object, time::Span};

/// Sends an e-mail. As an alert it needs only `to`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Email {
    /// Addresses, in a list or with commas or semicolons between them.
    pub to: OneOrMany<String>,
    /// The subject. An alert's names the task and what happened to it.
    pub subject: Option<String>,
    /// The body, or the name of an `.html` file. An alert's gives the DAG, task, run, cause and last log lines.
    pub html_content: Option<String>,
    /// The sender; by default the connection's.
    pub from_email: Option<String>,
    /// Those who get a copy.
    pub cc: Option<OneOrMany<String>>,
    /// Those who get a copy that the others do not see.
    pub bcc: Option<OneOrMany<String>>,
    /// Paths, on the worker, of files to attach.
    pub files: Option<Vec<String>>,
    /// More headers.
    pub custom_headers: Option<Object>,
    /// How the body and the files relate: `mixed`, `related` or `alternative`.
    #[serde(default = "mixed")]
    pub mime_subtype: String,
    /// Has no effect: mail is always sent in UTF-8, which holds any text.
    pub mime_charset: Option<String>,
    /// A connection of type `smtp`; by default `smtp_default`.
    pub conn_id: Option<String>,
}

fn mixed() -> String {
    "mixed".into()
}

impl Arguments for Email {
    const NAME: &'static str = "EmailOperator";
    const TEMPLATED: &'static [(&'static str, Syntax)] = &[
        ("to", Syntax::Text),
        ("subject", Syntax::Text),
        ("html_content", Syntax::Html),
        ("from_email", Syntax::Text),
        ("cc", Syntax::Text),
        ("bcc", Syntax::Text),
        ("files", Syntax::Text),
        ("custom_headers", Syntax::Text),
        ("conn_id", Syntax::Text),
    ];
    const TEMPLATE_EXTENSIONS: &'static [&'static str] = &[".html"];
}

/// Declares an operator with the arguments that both ways of posting to Slack take.
macro_rules! slack_operator {
    ($(#[$about:meta])* pub struct $name:ident { $($own:tt)* }) => {
        $(#[$about])*
        #[derive(Debug, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $($own)*
            /// Block Kit blocks, as a list or its JSON.
            pub blocks: Option<Value>,
            /// Attachments, as a list or its JSON.
            pub attachments: Option<Value>,
            /// The address of the sender's picture.
            pub icon_url: Option<String>,
            /// An emoji for the sender's picture.
            pub icon_emoji: Option<String>,
            /// The message to reply to.
            pub thread_ts: Option<String>,
            /// Turn `@name` and `#channel` into links.
            pub link_names: Option<bool>,
            /// Show previews of links to text.
            pub unfurl_links: Option<bool>,
            /// Show previews of links to media.
            pub unfurl_media: Option<bool>,
            /// How long Slack may take to answer; by default the connection's, or 30 seconds.
            pub timeout: Option<Span>,
            /// A proxy to go through; by default the connection's.
            pub proxy: Option<String>,
        }

        impl $name {
            pub fn options(&self) -> SlackOptions<'_> {
                SlackOptions {
                    blocks: self.blocks.as_ref(),
                    attachments: self.attachments.as_ref(),
                    details: serde_json::json!({
                        "channel": self.channel, "username": self.username, "icon_url": self.icon_url,
                        "icon_emoji": self.icon_emoji, "thread_ts": self.thread_ts, "link_names": self.link_names,
                        "unfurl_links": self.unfurl_links, "unfurl_media": self.unfurl_media,
                    }),
                    timeout: self.timeout,
                    proxy: self.proxy.as_deref(),
                }
            }
        }
    };
}

pub struct SlackOptions<'a> {
    pub blocks: Option<&'a Value>,
    pub attachments: Option<&'a Value>,
    /// The fields that go to Slack as they are.
    pub details: Value,
    pub timeout: Option<Span>,
    pub proxy: Option<&'a str>,
}

slack_operator! {
    /// Posts a message through Slack's Web API. Slack's reply becomes the task's XCom.
    pub struct SlackApiPost {
        /// A connection of type `slack`, whose password is the token.
        #[serde(default = "slack_api_default")]
        pub slack_conn_id: String,
        /// The token, instead of a connection.
        pub token: Option<String>,
        /// The channel's name or id.
        #[serde(default = "general")]
        pub channel: String,
        /// The message. An alert's gives the DAG, task, run, cause and last log lines.
        pub text: Option<String>,
        /// The sender's name.
        #[serde(default = "airflow")]
        pub username: String,
        /// The address of the API; by default the connection's, or Slack's own.
        pub base_url: Option<String>,
    }
}

fn slack_api_default() -> String {
    "slack_api_default".into()
}

fn general() -> String {
    "#general".into()
}

fn airflow() -> String {
    "Airflow".into()
}

impl Arguments for SlackApiPost {
    const NAME: &'static str = "SlackAPIPostOperator";
    const TEMPLATED: &'static [(&'static str, Syntax)] = &[
        ("text", Syntax::Slack),
        ("channel", Syntax::Text),
        ("username", Syntax::Text),
        ("blocks", Syntax::SlackBlocks),
        ("attachments", Syntax::SlackBlocks),
        ("thread_ts", Syntax::Text),
        ("slack_conn_id", Syntax::Text),
    ];
}

slack_operator! {
    /// Posts a message to an incoming webhook of Slack.
    pub struct SlackWebhook {
        /// A connection of type `slackwebhook`, whose password is the webhook's URL; by default `slack_default`.
        pub slack_webhook_conn_id: Option<String>,
        /// The former name of `slack_webhook_conn_id`.
        pub http_conn_id: Option<String>,
        /// The webhook's URL, or its end, instead of the connection's password.
        pub webhook_token: Option<String>,
        /// The message. An alert's gives the DAG, task, run, cause and last log lines.
        pub message: Option<String>,
        /// Another channel than the webhook's own, where Slack allows that.
        pub channel: Option<String>,
        /// The sender's name.
        pub username: Option<String>,
    }
}

impl Arguments for SlackWebhook {
    const NAME: &'static str = "SlackWebhookOperator";
    const TEMPLATED: &'static [(&'static str, Syntax)] = &[
        ("message", Syntax::Slack),
        ("channel", Syntax::Text),
        ("username", Syntax::Text),
        ("blocks", Syntax::SlackBlocks),
        ("attachments", Syntax::SlackBlocks),
        ("thread_ts", Syntax::Text),
        ("slack_webhook_conn_id", Syntax::Text),
        ("webhook_token", Syntax::Text),
    ];
}

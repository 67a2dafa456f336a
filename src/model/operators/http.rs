//! Operators that call an HTTP service.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Arguments, Kind, Syntax};
use crate::model::Object;

/// Declares an operator with the arguments that every HTTP call takes.
macro_rules! http_operator {
    ($(#[$about:meta])* pub struct $name:ident { $($own:tt)* }) => {
        $(#[$about])*
        #[derive(Debug, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            /// The connection that gives the address and the credentials.
            #[serde(default = "http_default")]
            pub http_conn_id: String,
            /// The path, and any query, after the connection's address.
            pub endpoint: Option<String>,
            $($own)*
            /// Headers to send beside those of the connection.
            pub headers: Option<Object>,
            /// `timeout`, `verify`, `cert`, `proxies`, `allow_redirects` and the like, over the connection's own.
            pub extra_options: Option<Object>,
            /// More of the request.
            pub request_kwargs: Option<RequestParts>,
        }

        impl $name {
            fn call_with<'a>(&'a self, data: &'a Option<Value>) -> HttpCall<'a> {
                let Self { http_conn_id, endpoint, method, headers, extra_options, request_kwargs, .. } = self;
                HttpCall {
                    conn_id: http_conn_id,
                    endpoint: endpoint.as_deref().unwrap_or_default(),
                    method,
                    data: data.as_ref(),
                    headers: headers.as_ref(),
                    options: extra_options.as_ref(),
                    parts: request_kwargs.as_ref(),
                }
            }
        }
    };
}

fn http_default() -> String {
    "http_default".into()
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
pub struct RequestParts {
    /// A body to send as JSON.
    pub json: Option<Value>,
    /// Query parameters.
    pub params: Option<Value>,
    /// A login and a password, instead of the connection's. An empty list sends none.
    pub auth: Option<Vec<String>>,
}

pub struct HttpCall<'a> {
    pub conn_id: &'a str,
    pub endpoint: &'a str,
    pub method: &'a str,
    pub data: Option<&'a Value>,
    pub headers: Option<&'a Object>,
    pub options: Option<&'a Object>,
    pub parts: Option<&'a RequestParts>,
}

http_operator! {
    /// Makes one HTTP request, and fails on a status of 400 or more. The reply's text becomes the task's XCom.
    pub struct Http {
        /// The request's method.
        #[serde(default = "post")]
        pub method: String,
        /// For GET, the query. Otherwise the body: text as it is, and a mapping as a form.
        pub data: Option<Value>,
        /// Write the reply's text to the log.
        #[serde(default)]
        pub log_response: bool,
    }
}

fn post() -> String {
    "POST".into()
}

impl Http {
    pub fn call(&self) -> HttpCall<'_> {
        self.call_with(&self.data)
    }
}

impl Arguments for Http {
    const NAME: &'static str = "HttpOperator";
    const ALIASES: &'static [&'static str] = &["SimpleHttpOperator"];
    const TEMPLATED: &'static [(&'static str, Syntax)] = &[
        ("endpoint", Syntax::Text),
        ("data", Syntax::Text),
        ("headers", Syntax::Text),
        ("http_conn_id", Syntax::Text),
    ];
}

http_operator! {
    /// Waits until an HTTP request succeeds. It goes on waiting on a 404, and fails on other errors.
    pub struct HttpSensor {
        /// The request's method.
        #[serde(default = "get")]
        pub method: String,
        /// For GET, the query. Otherwise the body.
        pub request_params: Option<Value>,
        /// The statuses that mean "not yet", or their first digits; by default only 404.
        pub response_error_codes_allowlist: Option<Vec<Value>>,
    }
}

fn get() -> String {
    "GET".into()
}

impl HttpSensor {
    pub fn call(&self) -> HttpCall<'_> {
        self.call_with(&self.request_params)
    }
}

impl Arguments for HttpSensor {
    const NAME: &'static str = "HttpSensor";
    const KIND: Kind = Kind::Sensor;
    const TEMPLATED: &'static [(&'static str, Syntax)] = &[
        ("endpoint", Syntax::Text),
        ("request_params", Syntax::Text),
        ("headers", Syntax::Text),
        ("http_conn_id", Syntax::Text),
    ];
}

//! A connection: how tasks reach an outside system.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::form_urlencoded;

use super::{Object, ids::check_name, python_json};

/// What Python's `quote(text, safe="")` escapes.
pub const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'.').remove(b'-').remove(b'~');

/// The query parameter that holds an `extra` which is not a flat object of strings.
const WHOLE_EXTRA: &str = "__extra__";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Connection {
    pub conn_id: String,
    pub conn_type: String,
    pub description: Option<String>,
    pub host: Option<String>,
    pub port: Option<i32>,
    pub schema: Option<String>,
    pub login: Option<String>,
    pub password: Option<String>,
    /// Usually a JSON object, as text.
    pub extra: Option<String>,
}

impl Connection {
    /// Whether its id and type may be stored.
    pub fn check(&self) -> Result<(), String> {
        let id = &self.conn_id;
        check_name("the connection's id", id)?;
        if let Some(letter) = id.chars().find(|&it| !(it.is_alphanumeric() || r"_-.:/\#!()".contains(it))) {
            return Err(format!(r"the id `{id}` holds {letter:?}; use letters, digits and `_-.:/\#!()`"));
        }
        check_name("the connection's type", &self.conn_type)
    }

    /// `extra` as an object; empty when it is not one, as in Airflow.
    pub fn extras(&self) -> Object {
        self.extra.as_deref().and_then(|extra| serde_json::from_str(extra).ok()).unwrap_or_default()
    }

    /// Reads either form of an `AIRFLOW_CONN_*` variable. No error repeats the text, which holds a password.
    pub fn parse(conn_id: &str, text: &str) -> Result<Self, String> {
        let text = text.trim();
        if !text.starts_with('{') {
            return Self::from_uri(conn_id, text);
        }
        let fields = serde_json::from_str(text).map_err(|error| format!("its JSON is not valid: {error}"))?;
        Self::from_json(conn_id, &fields)
    }

    /// Reads `type://[protocol://]login:password@host:port/schema?extra`, which is looser than a URL.
    fn from_uri(conn_id: &str, uri: &str) -> Result<Self, String> {
        let uri = uri.split('#').next().unwrap_or_default();
        let (address, query) = uri.split_once('?').unwrap_or((uri, ""));
        let (conn_type, protocol, rest) = match address.split("://").collect::<Vec<_>>()[..] {
            [rest] if rest.starts_with("//") => ("", None, &rest[2..]),
            [conn_type, rest] => (conn_type, None, rest),
            [conn_type, protocol, rest] if !protocol.contains(['@', ':']) => (conn_type, Some(protocol), rest),
            _ => return Err("its URI does not have the form type://login:password@host:port/schema".into()),
        };
        let (authority, schema) = rest.split_once('/').unwrap_or((rest, ""));
        let (user, place) = authority.rsplit_once('@').map_or((None, authority), |(user, place)| (Some(user), place));
        let (host, port) = match place.strip_prefix('[').and_then(|bracketed| bracketed.split_once(']')) {
            Some((host, port)) => (host, port.trim_start_matches(':')),
            None => place.split_once(':').unwrap_or((place, "")),
        };
        // A host with an escape may be the path of a socket, whose case matters.
        let host = if host.contains('%') { decode(host) } else { host.to_lowercase() };
        Ok(Self {
            conn_id: conn_id.into(),
            conn_type: normal_type(&conn_type.to_lowercase()),
            description: None,
            host: Some(match protocol {
                Some(protocol) if !host.is_empty() => format!("{protocol}://{host}"),
                _ => host,
            }),
            port: read_port(port)?,
            schema: Some(decode(schema)),
            login: user.and_then(|user| user.split(':').next()).map(decode),
            password: user.and_then(|user| user.split_once(':')).map(|(_, password)| decode(password)),
            extra: extra_of_query(query),
        })
    }

    /// Reads an object of fields, in which `extra` may be an object and `port` text.
    pub fn from_json(conn_id: &str, fields: &Value) -> Result<Self, String> {
        let mut connection = Self { conn_id: conn_id.into(), ..Self::default() };
        for (name, value) in fields.as_object().ok_or("it is not a JSON object")? {
            let text = match value {
                Value::Null => continue,
                Value::String(text) => text.clone(),
                other => python_json::dumps(other),
            };
            match name.as_str() {
                "conn_id" => {}
                "conn_type" => connection.conn_type = normal_type(&text),
                "description" => connection.description = Some(text),
                "host" => connection.host = Some(text),
                "port" => connection.port = read_port(&text)?,
                "schema" => connection.schema = Some(text),
                "login" => connection.login = Some(text),
                "password" => connection.password = Some(text),
                "extra" | "extra_dejson" => connection.extra = Some(text).filter(|extra| !extra.is_empty()),
                "uri" if fields.get("conn_type").is_none() => return Self::from_uri(conn_id, &text),
                _ => return Err(format!("`{name}` is not a field of a connection")),
            }
        }
        Ok(connection)
    }

    /// The fields as Airflow exports them, without the id.
    pub fn to_json(&self) -> Value {
        json!({
            "conn_type": self.conn_type, "description": self.description, "login": self.login,
            "password": self.password, "host": self.host, "port": self.port, "schema": self.schema,
            "extra": self.extra,
        })
    }

    /// Airflow's `get_uri()`.
    pub fn uri(&self) -> String {
        let scheme = self.conn_type.to_lowercase().replace('_', "-");
        let mut uri = if scheme.is_empty() { "//".into() } else { scheme + "://" };
        let mut host = self.host.as_deref().unwrap_or_default();
        if let Some((protocol, rest)) = host.split_once("://") {
            uri += &format!("{protocol}://");
            host = rest;
        }
        let login = self.login.as_deref().map(encode).unwrap_or_default();
        let password = self.password.as_deref().map(|password| format!(":{}", encode(password))).unwrap_or_default();
        let port = self.port.filter(|&port| port != 0).map(|port| format!(":{port}")).unwrap_or_default();
        if !login.is_empty() || !password.is_empty() || (host.is_empty() && !port.is_empty()) {
            uri += &format!("{login}{password}@");
        }
        uri += &(encode(host) + &port);
        let (schema, query) = (self.schema.as_deref().unwrap_or_default(), self.query());
        if !schema.is_empty() || !query.is_empty() {
            uri += &format!("/{}{query}", encode(schema));
        }
        uri
    }

    fn query(&self) -> String {
        let Some(extra) = self.extra.as_deref().filter(|extra| !extra.is_empty()) else { return String::new() };
        let pair = |name: &str, value: &str| format!("{}={}", encode(name), encode(value)).replace("%20", "+");
        let pairs: Option<Vec<_>> =
            self.extras().iter().map(|(name, value)| Some(pair(name, value.as_str()?))).collect();
        let flat = pairs.filter(|pairs| !pairs.is_empty()).map(|pairs| pairs.join("&"));
        format!("?{}", flat.unwrap_or_else(|| pair(WHOLE_EXTRA, extra)))
    }
}

fn normal_type(conn_type: &str) -> String {
    if conn_type == "postgresql" { "postgres".into() } else { conn_type.replace('-', "_") }
}

fn read_port(text: &str) -> Result<Option<i32>, &'static str> {
    let problem =
        "its port is not a number up to 65535; in a URI, write `/`, `?` and `#` of a password as %2F, %3F and %23";
    (!text.is_empty()).then(|| text.trim().parse::<u16>().map(i32::from).map_err(|_| problem)).transpose()
}

fn extra_of_query(query: &str) -> Option<String> {
    let pairs: Object =
        form_urlencoded::parse(query.as_bytes()).map(|(name, value)| (name.into(), value.into())).collect();
    match pairs.get(WHOLE_EXTRA) {
        Some(whole) => whole.as_str().map(Into::into),
        None => (!pairs.is_empty()).then(|| python_json::dumps(&pairs.into())),
    }
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

/// Shows only the id, so that a password cannot reach a log this way.
impl std::fmt::Debug for Connection {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Connection").field("conn_id", &self.conn_id).finish_non_exhaustive()
    }
}

//! A connection: how tasks reach an outside system.

use serde::{Deserialize, Serialize};

use super::Object;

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
    /// `extra` as an object; empty when it is not one, as in Airflow.
    pub fn extras(&self) -> Object {
        self.extra.as_deref().and_then(|extra| serde_json::from_str(extra).ok()).unwrap_or_default()
    }
}

/// Shows only the id, so that a password cannot reach a log this way.
impl std::fmt::Debug for Connection {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Connection").field("conn_id", &self.conn_id).finish_non_exhaustive()
    }
}

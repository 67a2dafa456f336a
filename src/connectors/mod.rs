//! Clients of outside systems, each made from a connection. They know nothing of tasks, so any layer may use them.

#[cfg(feature = "aws")]
pub mod aws;
mod extras;
mod fault;
#[cfg(feature = "hive")]
pub mod hive;
pub mod http;
#[cfg(feature = "kubernetes")]
pub mod kubernetes;
#[cfg(feature = "email")]
pub mod smtp;
#[cfg(feature = "sql")]
pub mod sql;

use std::time::Duration;

pub use extras::Extras;
pub use fault::{Fault, Prospect, Repeat, persist};

use crate::model::connection::Connection;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// A field of a connection. Forms and URIs leave empty what was not filled in.
pub fn filled(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

pub fn port_of(connection: &Connection) -> Option<u16> {
    connection.port.and_then(|port| u16::try_from(port).ok()).filter(|&port| port != 0)
}

pub fn host_of(connection: &Connection) -> Result<&str, Fault> {
    filled(&connection.host)
        .ok_or_else(|| Fault::lasting(format!("the connection `{}` has no host", connection.conn_id)))
}

/// Reads a file that a connection or a task names.
pub async fn read_file(path: &str) -> Result<Vec<u8>, Fault> {
    tokio::fs::read(path).await.map_err(|error| Fault::lasting(format!("the file {path} cannot be read: {error}")))
}

//! Joins the author's text and the caller's so that the caller's stays text.

use serde::{Deserialize, Serialize};

use crate::model::operators::Syntax;

/// A stretch of a rendered template.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Segment {
    Author(String),
    Caller(String),
    /// Caller text that the author turned into JSON. A manifest may take it as one value.
    Json(String),
}

/// The kind of database that SQL is meant for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    Postgres,
    MySql,
    /// Only what both of the others read alike is let through.
    #[default]
    Unknown,
}

impl Dialect {
    pub fn of(conn_type: &str) -> Self {
        match conn_type {
            "postgres" | "postgresql" => Self::Postgres,
            "mysql" | "mariadb" => Self::MySql,
            _ => Self::Unknown,
        }
    }
}

//QUOTE
pub fn quote(_: &[Segment], _: Syntax, _: Dialect) -> Result<String, String> {
    Err("caller text cannot be quoted".into())
}

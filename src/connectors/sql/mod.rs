//! Sessions with Postgres and MySQL. Dropping one cancels what it is running.

mod cells;
mod mysql;
mod postgres;
mod statements;
mod tls;

use async_trait::async_trait;
pub use mysql::connect as connect_to_mysql;
pub use postgres::connect as connect_to_postgres;
use serde::Serialize;
use serde_json::Value;
pub use statements::split;

use super::Fault;

#[async_trait]
pub trait Session: Send {
    /// Runs a text, which may hold several statements. It stops gathering rows once they take `room` bytes.
    async fn run(&mut self, sql: &str, room: usize) -> Result<Outcome, Fault>;

    /// What the server has had to say since it was last asked.
    fn notices(&mut self) -> Vec<String> {
        Vec::new()
    }

    /// Commits what is open.
    async fn finish(self: Box<Self>) -> Result<(), Fault>;
}

/// How a session differs from its connection.
#[derive(Clone, Copy)]
pub struct Choices<'a> {
    pub database: Option<&'a str>,
    /// For Postgres only.
    pub options: Option<&'a str>,
    pub autocommit: bool,
}

#[derive(Default, Serialize)]
pub struct Outcome {
    /// Absent for a statement that gives no rows.
    pub columns: Option<Vec<String>>,
    /// Each cell is as an XCom holds it.
    pub rows: Vec<Vec<Value>>,
    /// The rows that were changed or found, gathered or not.
    pub count: u64,
}

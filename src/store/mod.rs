//! Every SQL statement. Functions take a connection; the caller owns the transaction and the clock.

pub mod commit;
mod db;
pub mod events;
pub mod history;
pub mod instances;
pub mod listener;
pub mod live;
pub mod plans;
pub mod runs;
pub mod schema;
pub mod steps;
mod types;
pub mod workers;

pub use db::{Db, StoreError, StoreResult, connect, is_closed, migrate};
pub use types::{Json, Label};

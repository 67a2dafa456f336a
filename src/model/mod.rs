//! The vocabulary that every other module shares. Pure: no I/O and no clock.

pub mod accounts;
pub mod backfill;
pub mod connection;
pub mod dag;
pub mod dataset;
pub mod deployment;
pub mod diagram;
pub mod event;
pub mod ids;
pub mod job;
pub mod json_input;
pub mod limits;
pub mod listing;
pub mod mapping;
pub mod masking;
pub mod operators;
pub mod params;
pub mod python_json;
pub mod rights;
pub mod run;
pub mod schedule;
pub mod state;
pub mod task;
pub mod time;
pub mod touched;
pub mod worker;

/// A JSON object that keeps the order of its keys.
pub type Object = serde_json::Map<String, serde_json::Value>;

/// Lets stored documents leave out what was not set.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

//! dagwind: a headless workflow orchestrator on Postgres. `docs/architecture.md` is the map of these modules.

pub mod coordinator;
pub mod document;
pub mod model;
pub mod operators;
pub mod rules;
pub mod template;
pub mod worker;

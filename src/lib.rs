//! dagwind: a headless workflow orchestrator on Postgres. `docs/architecture.md` is the map of these modules.

pub mod auth;
pub mod bundle;
pub mod cli;
pub mod connectors;
pub mod coordinator;
pub mod document;
pub mod grpc;
pub mod model;
pub mod operators;
pub mod rest;
pub mod rules;
pub mod scheduler;
pub mod service;
pub mod settings;
pub mod store;
pub mod template;
pub mod worker;

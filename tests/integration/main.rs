//! All the Rust tests, in one binary so that they are linked once.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking, in its helpers too")]

mod access;
mod bash_tasks;
mod cli;
mod cross_dag;
mod deployment;
mod documents;
mod faults;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod layers;
mod python;
mod replicas;
mod rules;
mod runs;
mod sensors;
mod services;
mod support;
mod task_processes;
mod template;
mod timetables;
mod upkeep;

//! All the Rust tests, in one binary so that they are linked once.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking, in its helpers too")]

mod deployment;
mod documents;
mod faults;
mod python;
mod rules;
mod runs;
mod support;
mod template;
mod timetables;

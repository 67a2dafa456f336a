//! The tables, as diesel sees them: a file for each migration.

mod scheduling;

pub use scheduling::*;

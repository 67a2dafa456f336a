//! The tables, as diesel sees them: a file for each migration.

mod access;
mod scheduling;

pub use access::*;
pub use scheduling::*;

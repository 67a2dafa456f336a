//! The tables, as diesel sees them: a file for each migration.

mod access;
mod deployment;
mod history;
mod scheduling;

pub use access::*;
pub use deployment::*;
pub use history::*;
pub use scheduling::*;

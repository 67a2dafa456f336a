//! The tables, as diesel sees them: a file for each migration.

mod access;
mod deployment;
mod history;
mod log_archive;
mod scheduling;

pub use access::*;
pub use deployment::*;
pub use history::*;
pub use log_archive::*;
pub use scheduling::*;

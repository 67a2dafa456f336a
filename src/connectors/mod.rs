//! Clients of outside systems, each made from a connection. They know nothing of tasks, so any layer may use them.

mod extras;
mod fault;

pub use extras::Extras;
pub use fault::{Fault, Prospect, Repeat, persist};

//! Runs the syntax tree that minijinja parses, on Python's values.
//!
//! minijinja's own machine cannot add a `timedelta` to a date, append to a list, or tell whose text a string holds.

mod budget;
mod expressions;
mod filters;
mod inspect;
mod predicates;
mod sequences;
mod source;
mod statements;

pub use inspect::{check, needs_jinja2};
pub use source::is_verbatim;
pub use statements::render;

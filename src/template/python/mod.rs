//! Python's values and what they do, as far as templates use them.

pub mod arguments;
pub mod bridge;
pub mod collections;
pub mod format;
pub mod json;
pub mod operators;
pub mod print;
pub mod strings;
pub mod value;

pub use arguments::Args;
pub use value::{Dict, Kind, Record, Value};

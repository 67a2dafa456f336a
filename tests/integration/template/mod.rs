//! Templates, the quoting of caller text, connections and masking.

mod caller_text;
mod connections;
mod fields;
mod fixture;
mod masking;
mod rendering;
mod shell;
mod sql;

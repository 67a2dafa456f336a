//! The run context, and Jinja templates with the results that Airflow gives.
#![allow(dead_code)]

mod caller;
mod context;
mod quoting;

pub use context::Context;
pub use quoting::{Dialect, Segment, quote};
use serde_json::Value;

use crate::{
    coordinator::CallResult,
    model::{
        Object,
        connection::Connection,
        dataset::DatasetEvent,
        limits::InputLimits,
        operators::{Operator, Syntax},
        run::{Run, RunQuery, XCom, XComQuery},
    },
};

/// What a template may ask of the world outside. The calls block.
pub trait Lookups: Send + Sync {
    fn variable(&self, key: &str) -> CallResult<Option<String>>;
    fn connection(&self, conn_id: &str) -> CallResult<Option<Connection>>;
    fn xcoms(&self, query: XComQuery) -> CallResult<Vec<XCom>>;
    fn runs(&self, query: RunQuery) -> CallResult<Vec<Run>>;
    /// The dataset events that started this run, oldest first.
    fn triggering_events(&self) -> CallResult<Vec<DatasetEvent>>;
    fn push_xcom(&self, key: &str, value: Value) -> CallResult<()>;
    /// A setting, under the name that it has in `airflow.cfg`.
    fn config(&self, section: &str, key: &str) -> CallResult<Option<String>>;
    /// The text of a file in the DAG's folder or on its `template_searchpath`.
    fn template_file(&self, name: &str) -> CallResult<Option<String>>;
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error(
    "{}{}{message}",
    field.as_ref().map(|field| format!("`{field}`: ")).unwrap_or_default(),
    line.map(|line| format!("line {line} of the template: ")).unwrap_or_default()
)]
pub struct TemplateError {
    /// The argument, and the place inside it: `env.HOME`, `sql[1]`.
    pub field: Option<String>,
    pub line: Option<usize>,
    pub message: String,
}

impl From<String> for TemplateError {
    fn from(message: String) -> Self {
        Self { field: None, line: None, message }
    }
}

//ARGS
/// Whether rendering could change the arguments.
pub fn needs_rendering(_: &Operator, _: &Object) -> bool {
    false
}

pub fn render_arguments(
    _: &Operator,
    arguments: &Object,
    _: &Context,
    _: &dyn Lookups,
    _: &InputLimits,
) -> Result<Object, TemplateError> {
    Ok(arguments.clone())
}

pub fn render(source: &str, _: Syntax, _: &Context, _: &dyn Lookups, _: &InputLimits) -> Result<String, TemplateError> {
    Ok(source.into())
}

pub fn check(_: &str) -> Result<(), TemplateError> {
    Ok(())
}

pub fn needs_jinja2(_: &str) -> bool {
    false
}

pub fn python_str(value: &Value) -> String {
    value.as_str().map_or_else(|| python_repr(value), Into::into)
}

pub fn python_repr(value: &Value) -> String {
    value.to_string()
}

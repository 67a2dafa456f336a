//! The run context, and Jinja templates with the results that Airflow gives.

mod caller;
mod context;
mod dates;
mod fields;
mod globals;
mod jinja;
mod python;
mod quoting;
mod text;

use std::sync::Arc;

pub use context::Context;
pub use fields::{needs_rendering, quote_returned, render, render_arguments};
pub use jinja::{check, needs_jinja2};
pub use python::json::{python_repr, python_str};
pub use quoting::{Dialect, Segment, escape_for_slack, escape_html, quote};
use serde_json::Value;

use crate::{
    coordinator::CallResult,
    model::{
        connection::Connection,
        dataset::DatasetEvent,
        ids::Name,
        mapping,
        run::{Run, RunQuery, XCom, XComQuery},
    },
};

/// What a template may ask of the world outside. The calls block.
pub trait Lookups: Send + Sync {
    fn variable(&self, key: &str) -> CallResult<Option<String>>;
    fn connection(&self, conn_id: &str) -> CallResult<Option<Connection>>;
    fn xcoms(&self, query: XComQuery) -> CallResult<Vec<XCom>>;
    /// What there is to expand over in a task's result. Every instance asks, so a worker keeps the answer.
    fn items(&self, run: &Run, task_id: &Name) -> CallResult<Arc<Vec<Value>>> {
        Ok(Arc::new(mapping::items(self.xcoms(XComQuery::returned_by(task_id, run))?)))
    }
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

/// A result inside a template, where the place of an error is added later.
type Outcome<T> = Result<T, String>;

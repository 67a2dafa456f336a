//! Turns what authors write, a YAML or JSON document or a Python file's output, into a checked [`DagSpec`].
//!
//! Bad input yields every problem that can be found, not only the first. Pure: files come through [`Source`].

mod arguments;
mod checks;
mod dag;
mod dates;
mod dependencies;
mod fields;
mod form;
mod params;
mod problem;
mod python;
mod reference;
mod schedule;
mod schema;
mod syntax;
mod task;
mod templates;
mod warnings;
mod wiring;

use chrono_tz::Tz;
pub use dependencies::{Dependency, Relation, dependencies};
use problem::Report;
pub use problem::{Code, Problem};
pub use python::from_python;
pub use reference::reference;
pub use schema::json_schema;
pub use syntax::{Misread, decode, is_document, read_yaml, with_line_feeds};
pub use warnings::{Warning, catchup_warning, sensor_warnings, wiring_warnings};

use crate::model::{dag::DagSpec, limits::InputLimits};

/// Where a document comes from, and what surrounds it.
pub struct Source<'a> {
    /// Its path in the bundle, or any name for messages.
    pub file: &'a str,
    /// The zone of a DAG that names none.
    pub timezone: Tz,
    pub limits: &'a InputLimits,
    /// The id that it is deployed under. The document may leave its own out, but may not give another.
    pub default_dag_id: Option<&'a str>,
    /// Reads a file of the bundle by its path, which has no `.` or `..` in it.
    pub read_file: &'a dyn Fn(&str) -> Option<Vec<u8>>,
}

/// Reads a YAML or JSON document that holds one DAG.
pub fn from_text(bytes: &[u8], source: &Source) -> Result<DagSpec, Vec<Problem>> {
    let (text, written) = syntax::parse(bytes, source).map_err(|problem| vec![problem])?;
    let mut report = Report::default();
    let spec = dag::read(written, source, &mut report);
    if report.is_empty() {
        return Ok(spec);
    }
    // Only a faulty document pays for finding lines.
    let outline = syntax::Outline::of(text, source.limits);
    Err(report.into_problems(source.file, |path| outline.line(path)))
}

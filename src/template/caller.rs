//! Recognises a trigger's text by its value, after it has been through an XCom.

use std::collections::HashSet;

use serde_json::Value;

use super::Segment;
use crate::model::{Object, run::Run};

/// Every string that the callers of some runs supplied.
pub(super) struct CallerText(HashSet<String>);

impl CallerText {
    pub fn of<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Self {
        let mut known = Self(HashSet::new());
        for run in runs {
            known.add_text(&run.run_id);
            known.add_fields(&run.conf);
        }
        known
    }

    pub fn includes(&self, text: &str) -> bool {
        self.0.contains(text.trim())
    }

    pub fn segment(&self, text: &str) -> Segment {
        if self.includes(text) { Segment::Caller(text.into()) } else { Segment::Author(text.into()) }
    }

    /// A Bash task passes on only the last line that it printed, without the space around it.
    fn add_text(&mut self, text: &str) {
        self.0.extend(text.lines().chain([text]).map(str::trim).filter(|line| !line.is_empty()).map(Into::into));
    }

    fn add_fields(&mut self, fields: &Object) {
        for (key, value) in fields {
            self.add_text(key);
            self.add(value);
        }
    }

    fn add(&mut self, value: &Value) {
        match value {
            Value::String(text) => self.add_text(text),
            Value::Array(items) => items.iter().for_each(|item| self.add(item)),
            Value::Object(fields) => self.add_fields(fields),
            _ => {}
        }
    }
}

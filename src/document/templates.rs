//! The templates among an operator's arguments: files are put in place of their names, and each is checked.

use serde_json::Value;

use super::{
    dag::Reader,
    problem::{Code, Place},
    syntax::{decode, with_line_feeds},
};
use crate::{
    model::{
        Object,
        mapping::{Expansion, MapInput},
        operators::{Operator, Syntax},
    },
    template,
};

/// Calls `visit` with each string, at any depth, of each templated argument, given or listed in the expansion.
pub(super) fn visit_templates(
    operator: &Operator,
    arguments: &mut Object,
    mut expansion: Option<&mut Expansion>,
    visit: &mut impl FnMut(&str, Syntax, &mut String),
) {
    for &(field, syntax) in operator.templated {
        let mut pending: Vec<&mut Value> = arguments.get_mut(field).into_iter().collect();
        match expansion.as_deref_mut() {
            Some(Expansion::Product(inputs)) => {
                if let Some(MapInput::Values(values)) = inputs.get_mut(field) {
                    pending.extend(values);
                }
            }
            Some(Expansion::Rows(MapInput::Values(rows))) => {
                pending.extend(rows.iter_mut().filter_map(|row| row.get_mut(field)));
            }
            _ => {}
        }
        while let Some(value) = pending.pop() {
            match value {
                Value::String(source) => visit(field, syntax, source),
                Value::Array(items) => pending.extend(items),
                Value::Object(entries) => pending.extend(entries.values_mut()),
                _ => {}
            }
        }
    }
}

impl Reader<'_> {
    pub(super) fn prepare_templates(
        &mut self,
        operator: &Operator,
        arguments: &mut Object,
        expansion: Option<&mut Expansion>,
        place: &Place,
    ) {
        visit_templates(operator, arguments, expansion, &mut |field, syntax, source| {
            let mut what = format!("`{field}`");
            if operator.names_file(source) {
                if let Some(content) = self.template_file(source, syntax, &place.at(field)) {
                    what = format!("`{}`", std::mem::replace(source, content));
                }
                // Airflow's own way to keep a command from being looked up as a file when it is rendered.
                if operator.names_file(source) {
                    source.push(' ');
                }
            }
            self.check_template(source, &what, place, field);
        });
    }

    pub(super) fn check_template(&mut self, source: &str, what: &str, place: &Place, field: &str) {
        if source.contains('{')
            && let Err(error) = template::check(source)
        {
            self.report.add(&place.at(field), Code::InvalidTemplate, format!("{what}: {error}"));
        }
    }

    /// Nothing, and no problem, for what is plainly a command that runs a script on the worker.
    fn template_file(&mut self, name: &str, syntax: Syntax, place: &Place) -> Option<String> {
        let folder = self.source.file.rsplit_once('/').map_or("", |(folder, _)| folder);
        let found = std::iter::once("")
            .chain(self.searchpath.iter().map(String::as_str))
            .filter(|_| !name.starts_with('/'))
            .find_map(|extra| (self.source.read_file)(&inside_bundle(&[folder, extra, name])?));
        let Some(bytes) = found else {
            if syntax != Syntax::Shell || !(name.starts_with('/') || name.contains(char::is_whitespace)) {
                let message = format!(
                    "the template file `{name}` is not beside the document or in its `template_searchpath`; \
                     deploy the folder that holds both"
                );
                self.report.add(place, Code::MissingFile, message);
            }
            return None;
        };
        let text = decode(&bytes).map_err(|cause| format!("`{name}`: {cause}"));
        let text = self.report.accept(place, Code::Encoding, text)?;
        self.spend(text.len()).then(|| with_line_feeds(text))
    }
}

/// Joins paths, or gives nothing if they lead out of the bundle.
fn inside_bundle(paths: &[&str]) -> Option<String> {
    let mut parts = Vec::new();
    for part in paths.iter().flat_map(|path| path.split(['/', '\\'])) {
        match part {
            "" | "." => {}
            ".." => parts.truncate(parts.len().checked_sub(1)?),
            _ => parts.push(part),
        }
    }
    Some(parts.join("/"))
}

//! What is wrong with a DAG, and where.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// Past this many, problems are left out.
const MOST_PROBLEMS: usize = 100;

/// The kind of a problem or warning. Programs rely on these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Code {
    Encoding,
    Syntax,
    LimitExceeded,
    InvalidId,
    DuplicateId,
    UnknownOperator,
    UnknownArgument,
    MissingArgument,
    InvalidArgument,
    UnknownUpstream,
    Cycle,
    InvalidSchedule,
    InvalidParam,
    InvalidTemplate,
    MissingFile,
    InvalidExpansion,
    NestedExpansion,
    ImportError,
    NotParsed,
    UnsafePath,
    Unreadable,
    UnconnectedTask,
    LongCatchup,
    DatesNeverMeet,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub file: String,
    /// Counts from 1. Absent for a Python file, and for what concerns the whole file.
    pub line: Option<u32>,
    pub code: Code,
    pub message: String,
}

impl Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        write!(formatter, "{}{line}: {}", self.file, self.message)
    }
}

/// A spot in a DAG: the keys and positions that lead to it, and what a message calls the thing that it is in.
#[derive(Clone, Debug, Default)]
pub(super) struct Place {
    path: Vec<String>,
    subject: String,
}

impl Place {
    pub fn at(&self, step: impl ToString) -> Self {
        let mut inner = self.clone();
        inner.path.push(step.to_string());
        inner
    }

    pub fn called(self, subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), ..self }
    }

    /// The same spot, as a part of its subject.
    pub fn part(self, part: impl Display) -> Self {
        let subject = if self.subject.is_empty() { part.to_string() } else { format!("{}, {part}", self.subject) };
        self.called(subject)
    }
}

/// The places of a DAG and of its parts, in the order of the spec's own lists.
#[derive(Default)]
pub(super) struct Places {
    pub dag: Place,
    pub tasks: Vec<Place>,
    pub groups: Vec<Place>,
}

#[derive(Default)]
pub(super) struct Report {
    found: Vec<(Place, Code, String)>,
    has_more: bool,
}

impl Report {
    pub fn add(&mut self, place: &Place, code: Code, message: impl Display) {
        if self.is_full() {
            self.has_more = true;
        } else {
            self.found.push((place.clone(), code, message.to_string()));
        }
    }

    /// Reports the error, if it is one.
    pub fn accept<T>(&mut self, place: &Place, code: Code, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|error| self.add(place, code, error)).ok()
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.found.len() >= MOST_PROBLEMS
    }

    /// "; did you mean `x`?", or nothing when no known name is close or the message would not be shown.
    pub fn hint<'a>(&self, written: &str, known: impl IntoIterator<Item = &'a str>) -> String {
        if self.is_full() {
            return String::new();
        }
        let written = written.to_lowercase();
        let tolerance = written.chars().count().div_ceil(3).min(4);
        let distance = |name: &str| {
            let name = name.to_lowercase();
            let is_part = written.len() >= 3 && (name.starts_with(&written) || name.ends_with(&written));
            let is_comparable = name.len().abs_diff(written.len()) <= 3 * tolerance;
            let edits = is_comparable.then(|| strsim::osa_distance(&written, &name));
            edits.filter(|&edits| edits <= tolerance).or(is_part.then_some(tolerance + name.len()))
        };
        let nearest = known.into_iter().filter_map(|name| Some((distance(name)?, name))).min();
        nearest.map(|(_, name)| format!("; did you mean `{name}`?")).unwrap_or_default()
    }

    pub fn into_problems(self, file: &str, line_of: impl Fn(&[String]) -> Option<u32>) -> Vec<Problem> {
        let problem = |line, code, message| Problem { file: file.to_owned(), line, code, message };
        let located = self.found.into_iter().map(|(Place { path, subject }, code, message)| {
            problem(line_of(&path), code, if subject.is_empty() { message } else { format!("{subject}: {message}") })
        });
        let mut problems: Vec<Problem> = located.collect();
        problems.sort_by_key(|problem| problem.line);
        problems.dedup();
        if self.has_more {
            let message = format!("only the first {MOST_PROBLEMS} problems are shown; there are more");
            problems.push(problem(None, Code::LimitExceeded, message));
        }
        problems
    }
}

//! From a bundle's files to checked DAGs. Deploying and `dagwind check` both go through this.

use std::{cell::RefCell, collections::BTreeSet, sync::LazyLock};

use chrono_tz::Tz;
use regex::bytes::{RegexSet, RegexSetBuilder};
use serde_json::json;

use super::{Bundle, extension, is_python, problem};
use crate::{
    document::{self, Code, Problem, Source},
    model::{
        dag::{DagSpec, digest},
        deployment::Caution,
        ids::Name,
        job::{ParsedFile, Reads},
        limits::InputLimits,
        rights::granted_by,
        task::Runner,
        time::{Interval, Timestamp},
    },
    rules::timetable::Timetable,
};

/// The kind of warning with which the SDK tells that a DAG's `start_date` came from the clock.
const MOVING_START: &str = "moving start_date";

/// What one file gave. It may have both DAGs and problems.
#[derive(Debug, Default)]
pub struct Reading {
    pub file: String,
    pub dags: Vec<Definition>,
    pub problems: Vec<Problem>,
    /// Those about the file as a whole, and those about each DAG.
    pub warnings: Vec<Caution>,
    pub reads: Reads,
}

#[derive(Debug)]
pub struct Definition {
    pub spec: DagSpec,
    /// The spec as it is stored.
    pub text: String,
    /// The digest of what would be the same had the file been read a moment later.
    pub essence: String,
}

impl Bundle {
    /// The files that are meant to define DAGs. One that `did_before` stays so through a typo in its keys.
    pub fn dag_files(&self, did_before: impl Fn(&str) -> bool) -> BTreeSet<String> {
        static WORDS: LazyLock<RegexSet> = LazyLock::new(|| {
            let words = ["airflow", "dag|@asset", "dag_id", r"\x00"];
            RegexSetBuilder::new(words).case_insensitive(true).unicode(false).build().expect("the patterns are valid")
        });
        let is_dag_file = |path: &&str| {
            let Some(content) = self.content(path) else { return false };
            if is_python(path) {
                // Airflow's own test, which spares helpers and scripts from being run. UTF-16 is let in for its error.
                let words = WORDS.matches(content);
                return (words.matched(0) && words.matched(1)) || words.matched(3);
            }
            matches!(&*extension(path), "yaml" | "yml" | "json")
                && (document::is_document(content) || (did_before(path) && WORDS.matches(content).matched(2)))
        };
        self.paths().filter(is_dag_file).map(str::to_owned).collect()
    }

    pub fn read_document(&self, file: &str, timezone: Tz, limits: &InputLimits) -> Reading {
        let asked_for = RefCell::new(BTreeSet::new());
        let read_file = |path: &str| {
            asked_for.borrow_mut().insert(path.to_owned());
            self.content(path).map(|content| content.to_vec())
        };
        let source = Source { file, timezone, limits, default_dag_id: None, read_file: &read_file };
        let mut reading = Reading::of_document(self.content(file).map_or(&[], |content| content), &source);
        reading.reads.files = asked_for.take().into_iter().collect();
        reading
    }
}

impl Reading {
    pub fn failed(problem: Problem) -> Self {
        Self { file: problem.file.clone(), problems: vec![problem], ..Self::default() }
    }

    pub fn of_document(content: &[u8], source: &Source) -> Self {
        let mut reading = Self { file: source.file.to_owned(), ..Self::default() };
        reading.accept(document::from_text(content, source));
        reading
    }

    pub fn of_python(parsed: ParsedFile, limits: &InputLimits) -> Self {
        let ParsedFile { file, documents, error, warnings, reads } = parsed;
        let problems = error.map(|traceback| Problem {
            line: line_at_fault(&traceback, &file),
            ..problem(&file, Code::ImportError, with_advice(traceback.trim_end()))
        });
        let problems = problems.into_iter().collect();
        let mut reading = Self { file, dags: Vec::new(), problems, warnings, reads };
        for stored in documents {
            reading.accept(document::from_python(stored, &reading.file, limits));
        }
        reading
    }

    pub fn warnings_about<'a>(&'a self, dag_id: &'a Name) -> impl Iterator<Item = &'a Caution> {
        self.warnings.iter().filter(move |warning| warning.dag_id.as_ref().is_none_or(|about| about == dag_id))
    }

    /// Its warnings, with those that only hold just now. `last` gives a DAG's latest scheduled interval.
    pub fn all_warnings<'a>(
        &self,
        find: impl Fn(&str) -> Option<&'a DagSpec>,
        last: impl Fn(&str) -> Option<Interval>,
        now: Timestamp,
    ) -> Vec<Caution> {
        let passing = self.dags.iter().flat_map(|Definition { spec, .. }| {
            let catchup = document::catchup_warning(spec, last(&spec.dag_id), now);
            catchup.into_iter().chain(document::sensor_warnings(spec, &find, now))
        });
        self.warnings.iter().cloned().chain(passing.map(Caution::from)).collect()
    }

    fn accept(&mut self, checked: Result<DagSpec, Vec<Problem>>) {
        match checked.and_then(|spec| self.define(spec).map_err(|problem| vec![problem])) {
            Ok(definition) => {
                self.warnings.extend(document::wiring_warnings(&definition.spec).into_iter().map(Caution::from));
                self.dags.push(definition);
            }
            Err(problems) => self.problems.extend(problems),
        }
    }

    fn define(&self, spec: DagSpec) -> Result<Definition, Problem> {
        let fault = |code, message: &str| problem(&self.file, code, format!("DAG `{}`: {message}", spec.dag_id));
        if self.dags.iter().any(|earlier| earlier.spec.dag_id == spec.dag_id) {
            return Err(fault(Code::DuplicateId, "this file defines it twice"));
        }
        granted_by(&spec).map_err(|message| fault(Code::InvalidArgument, &message))?;
        Timetable::new(&spec.timing).map_err(|message| fault(Code::InvalidSchedule, &message))?;
        let text = serde_json::to_string(&spec).map_err(|error| fault(Code::InvalidArgument, &error.to_string()))?;
        if text.replace(r"\\", "").contains(r"\u0000") {
            return Err(fault(Code::Encoding, "one of its values holds a NUL character, which text may not"));
        }
        let start_moves = self.warnings_about(&spec.dag_id).any(|warning| warning.kind == MOVING_START);
        let steady = (start_moves || self.reads.clock).then(|| json!(steady(&spec, start_moves)).to_string());
        Ok(Definition { essence: digest(steady.as_ref().unwrap_or(&text).as_bytes()), text, spec })
    }
}

/// The spec without what follows the clock and changes nothing: the stored arguments of a task that runs in Python
/// are only shown, and a start that keeps moving would keep a DAG from ever running.
fn steady(spec: &DagSpec, start_moves: bool) -> DagSpec {
    let mut spec = spec.clone();
    spec.timing.start_date.take_if(|_| start_moves);
    for task in &mut spec.tasks {
        task.start_date.take_if(|_| start_moves);
        if task.runner == Runner::Python {
            task.arguments.clear();
        }
    }
    spec
}

/// Python's words for a file in another encoding do not say so.
fn with_advice(traceback: &str) -> String {
    let last = traceback.lines().next_back().unwrap_or_default();
    let is_about_encoding = last.contains("cannot contain null bytes") || last.contains("(unicode error) 'utf-8'");
    let advice = if is_about_encoding { "; the file is not UTF-8 text, so save it as UTF-8" } else { "" };
    format!("{traceback}{advice}")
}

/// The last line of `file` that a traceback names.
fn line_at_fault(traceback: &str, file: &str) -> Option<u32> {
    let (_, after) = traceback.rsplit_once(&format!("{file}\", line "))?;
    after.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}

/// `holder` says where the DAG that keeps the id comes from.
pub fn duplicate(file: &str, dag_id: &str, holder: &str) -> Problem {
    let message = format!("DAG `{dag_id}` in {file} is refused, because {holder} already defines that id");
    problem(file, Code::DuplicateId, message)
}

impl From<document::Warning> for Caution {
    fn from(document::Warning { dag_id, code, message }: document::Warning) -> Self {
        Self { dag_id: Some(dag_id), line: None, kind: code.to_string().replace('_', " "), message }
    }
}

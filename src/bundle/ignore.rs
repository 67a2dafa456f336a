//! What stays out of a bundle: dotfiles, Python's caches, and what an `.airflowignore` names.

use std::collections::HashMap;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use regex::{Regex, RegexBuilder};

use super::{join, parent, problem};
use crate::document::{Code, Problem, decode, with_line_feeds};

pub(super) const IGNORE_FILE: &str = ".airflowignore";

/// In all the ignore files of a bundle. A few letters can compile to megabytes, so each share of memory counts as one.
const MOST_PATTERNS: usize = 5000;
const SHARE_BYTES: usize = 16 << 10;
const LETTERS_PER_SHARE: usize = 256;

pub(super) fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || name == "__pycache__"
}

#[derive(Default)]
pub(super) struct Ignores {
    /// Of each folder that has an ignore file.
    rules: HashMap<String, Rules>,
    shares_taken: usize,
}

struct Rules {
    /// Searched for anywhere in the path from the bundle's root, as in Airflow 2.
    expressions: Vec<Regex>,
    /// As in a `.gitignore`, which is Airflow 3's default.
    globs: Gitignore,
}

impl Ignores {
    /// A line is a regular expression unless it can only be a glob, or the file has the line `# syntax: glob`.
    pub fn add(&mut self, folder: &str, content: &[u8]) -> Result<(), Problem> {
        let fault =
            |line, code, message: String| Problem { line, ..problem(&join(folder, IGNORE_FILE), code, message) };
        let text = with_line_feeds(decode(content).map_err(|message| fault(None, Code::Encoding, message))?);
        let only_globs = text.lines().any(|line| line.replace(' ', "").eq_ignore_ascii_case("#syntax:glob"));
        let (mut expressions, mut globs) = (Vec::new(), GitignoreBuilder::new("."));
        for (number, line) in (1..).zip(text.lines()) {
            let pattern = line.split('#').next().unwrap_or_default().trim();
            if pattern.is_empty() {
                continue;
            }
            let is_glob = only_globs || pattern.starts_with('!') || pattern.contains("**");
            match self.compile(pattern).map_err(|message| fault(Some(number), Code::LimitExceeded, message))? {
                Some(expression) if !is_glob => expressions.push(expression),
                _ => drop(globs.add_line(None, pattern).map_err(|error| {
                    fault(Some(number), Code::Syntax, format!("this is no regular expression, and {error}"))
                })?),
            }
        }
        let globs = globs.build().map_err(|error| fault(None, Code::Syntax, error.to_string()))?;
        self.rules.insert(folder.to_owned(), Rules { expressions, globs });
        Ok(())
    }

    /// Nothing if it is no regular expression.
    fn compile(&mut self, pattern: &str) -> Result<Option<Regex>, String> {
        let mut shares = pattern.len().div_ceil(LETTERS_PER_SHARE);
        loop {
            self.shares_taken += shares;
            if self.shares_taken > MOST_PATTERNS {
                return Err(format!(
                    "this is past the fixed limit of {MOST_PATTERNS} patterns, where an intricate one counts as many"
                ));
            }
            match RegexBuilder::new(pattern).size_limit(shares * SHARE_BYTES).build() {
                Err(regex::Error::CompiledTooBig(_)) => shares *= 4,
                built => return Ok(built.ok()),
            }
        }
    }

    /// Whether this entry is left out, given that its folder is not.
    pub fn name(&self, path: &str, is_folder: bool) -> bool {
        let mut by_glob = None;
        for folder in folders_above(path) {
            let Some(rules) = self.rules.get(folder) else { continue };
            if rules.expressions.iter().any(|expression| expression.is_match(path)) {
                return true;
            }
            let matched = rules.globs.matched(path[folder.len()..].trim_start_matches('/'), is_folder);
            by_glob = by_glob.or((!matched.is_none()).then_some(matched.is_ignore()));
        }
        by_glob.unwrap_or(false)
    }

    /// Whether this file is left out, by itself or with a folder around it.
    pub fn cover(&self, path: &str) -> bool {
        path.split('/').any(is_hidden)
            || self.name(path, false)
            || folders_above(path).any(|folder| self.name(folder, true))
    }
}

/// Innermost first, ending with the root, which is the empty path.
pub(super) fn folders_above(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| (!path.is_empty()).then(|| parent(path))).skip(1)
}

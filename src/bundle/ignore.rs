//! What stays out of a bundle: dotfiles, Python's caches, and what an `.airflowignore` names.

use std::collections::HashMap;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use regex::Regex;

use super::{join, parent, problem};
use crate::document::{Code, Problem};

pub(super) const IGNORE_FILE: &str = ".airflowignore";

pub(super) fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || name == "__pycache__"
}

/// The rules of each folder that has an ignore file.
#[derive(Default)]
pub(super) struct Ignores(HashMap<String, Rules>);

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
        let text = crate::document::decode(content).map_err(|message| fault(None, Code::Encoding, message))?;
        let only_globs = text.lines().any(|line| line.replace(' ', "").eq_ignore_ascii_case("#syntax:glob"));
        let (mut expressions, mut globs) = (Vec::new(), GitignoreBuilder::new("."));
        for (number, line) in (1..).zip(text.lines()) {
            let pattern = line.split('#').next().unwrap_or_default().trim();
            let is_glob = only_globs || pattern.starts_with('!') || pattern.contains("**");
            match Regex::new(pattern) {
                _ if pattern.is_empty() => {}
                Ok(expression) if !is_glob => expressions.push(expression),
                _ => drop(globs.add_line(None, pattern).map_err(|error| {
                    fault(Some(number), Code::Syntax, format!("this is no regular expression, and {error}"))
                })?),
            }
        }
        let globs = globs.build().map_err(|error| fault(None, Code::Syntax, error.to_string()))?;
        self.0.insert(folder.to_owned(), Rules { expressions, globs });
        Ok(())
    }

    /// Whether this entry is left out, given that its folder is not.
    pub fn name(&self, path: &str, is_folder: bool) -> bool {
        let mut by_glob = None;
        for folder in folders_above(path) {
            let Some(rules) = self.0.get(folder) else { continue };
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

//! Where one statement ends and the next begins.

use std::sync::LazyLock;

use regex::Regex;

/// Strings and line comments whole; only the start of block comments and dollar quotes, which need counting.
static POSTGRES: LazyLock<Regex> =
    LazyLock::new(|| tokens(r#"[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|--[^\r\n]*|\$(?:[^\W\d]\w*)?\$"#));
static MYSQL: LazyLock<Regex> =
    LazyLock::new(|| tokens(r#"'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`|--(?:[^\S\n][^\n]*|\n|$)|#[^\n]*"#));

fn tokens(own: &str) -> Regex {
    Regex::new(&format!(r"(?s){own}|/\*|\w[\w$]*|\S")).expect("the pattern is valid")
}

/// The statements of a text, without their semicolons and without those that are only comments.
pub fn split(sql: &str, is_mysql: bool) -> Vec<&str> {
    let tokens = if is_mysql { &MYSQL } else { &POSTGRES };
    let (mut statements, mut statement, mut start, mut at) = (Vec::new(), Statement::default(), 0, 0);
    while let Some(token) = tokens.find_at(sql, at) {
        at = token.end();
        let rest = &sql[at..];
        match token.as_str() {
            "/*" => {
                // MySQL runs what is in `/*! … */`.
                statement.has_code |= is_mysql && (rest.starts_with('!') || rest.starts_with("M!"));
                at += comment_length(rest, !is_mysql);
            }
            comment if comment.starts_with("--") || (is_mysql && comment.starts_with('#')) => {}
            tag if tag.len() > 1 && tag.starts_with('$') => {
                at += rest.find(tag).map_or(rest.len(), |end| end + tag.len())
            }
            ";" if statement.depth == 0 => {
                statements.extend(std::mem::take(&mut statement).has_code.then(|| sql[start..token.start()].trim()));
                start = at;
            }
            other => statement.read(other),
        }
    }
    statements.extend(statement.has_code.then(|| sql[start..].trim()));
    statements
}

fn comment_length(rest: &str, nests: bool) -> usize {
    let (bytes, mut depth, mut at) = (rest.as_bytes(), 1, 0);
    while depth > 0 && at < bytes.len() {
        (depth, at) = match &bytes[at..] {
            [b'*', b'/', ..] => (depth - 1, at + 2),
            [b'/', b'*', ..] if nests => (depth + 1, at + 2),
            _ => (depth, at + 1),
        };
    }
    at
}

#[derive(Default)]
struct Statement {
    has_code: bool,
    creates: bool,
    /// Whether it creates something with a body, in which semicolons end nothing.
    has_body: bool,
    follows_end: bool,
    depth: usize,
}

impl Statement {
    fn read(&mut self, token: &str) {
        let is = |words: &[&str]| words.iter().any(|word| token.eq_ignore_ascii_case(word));
        self.creates |= !self.has_code && is(&["create"]);
        self.has_body |= self.creates && self.depth == 0 && is(&["function", "procedure", "trigger", "event"]);
        // `END IF` and its like close something that was not counted, so their `END` is taken back.
        let opens = if self.follows_end { is(&["if", "loop", "while", "repeat"]) } else { is(&["begin", "case"]) };
        self.follows_end = is(&["end"]);
        if token == "(" || (self.has_body && opens) {
            self.depth += 1;
        } else if token == ")" || (self.has_body && self.follows_end) {
            self.depth = self.depth.saturating_sub(1);
        }
        self.has_code = true;
    }
}

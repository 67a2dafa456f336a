//! Joins the author's text and the caller's so that the caller's stays text.

mod container;
mod manifest;
mod markup;
mod shell;
mod sql;

pub use markup::{escape_for_slack, escape_html};
use serde::{Deserialize, Serialize};

use crate::model::operators::Syntax;

/// A stretch of a rendered template.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Segment {
    Author(String),
    Caller(String),
    /// Caller text that the author turned into JSON. A manifest may take it as one value.
    Json(String),
}

impl Segment {
    fn text(&self) -> &str {
        let (Self::Author(text) | Self::Caller(text) | Self::Json(text)) = self;
        text
    }
}

/// The kind of database that SQL is meant for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    Postgres,
    MySql,
    /// Only what both of the others read alike is let through.
    #[default]
    Unknown,
}

impl Dialect {
    pub fn of(conn_type: &str) -> Self {
        match conn_type {
            "postgres" | "postgresql" => Self::Postgres,
            "mysql" | "mariadb" => Self::MySql,
            _ => Self::Unknown,
        }
    }
}

/// Joins the segments so that each of the caller's arrives as the same characters, or says why that cannot be.
pub fn quote(segments: &[Segment], syntax: Syntax, dialect: Dialect) -> Result<String, String> {
    let is_all_authors = segments.iter().all(|segment| matches!(segment, Segment::Author(_)));
    let quoted = match if is_all_authors { Syntax::Text } else { syntax } {
        Syntax::Text => Ok(segments.iter().map(Segment::text).collect()),
        Syntax::Container => container::quote(segments),
        Syntax::Manifest => manifest::quote(segments),
        Syntax::Html => Ok(markup::quote(segments, escape_html)),
        Syntax::Slack => Ok(markup::quote(segments, escape_for_slack)),
        Syntax::SlackBlocks => manifest::quote(&segments.iter().map(markup::for_slack_json).collect::<Vec<_>>()),
        Syntax::Sql => sql::quote(segments, dialect),
        Syntax::Shell => shell::quote(segments),
    };
    quoted.map_err(|Refusal(why)| {
        format!(
            "text from the run's conf, params or run id would not stay text: {why}. \
             If it is meant as code, write `| safe`"
        )
    })
}

/// Why caller text cannot go where the template puts it.
struct Refusal(&'static str);

/// A character of the author's, or the place of a segment of the caller's.
#[derive(Clone, Copy, PartialEq)]
enum Piece {
    Letter(char),
    Hole(usize),
}

fn pieces(segments: &[Segment]) -> Result<Vec<Piece>, Refusal> {
    let mut pieces = Vec::new();
    for (index, segment) in segments.iter().enumerate() {
        match segment {
            Segment::Author(text) => pieces.extend(text.chars().map(Piece::Letter)),
            _ if segment.text().contains('\0') => return Err(Refusal("it holds a NUL character")),
            _ => pieces.push(Piece::Hole(index)),
        }
    }
    Ok(pieces)
}

/// Whether the pieces begin with these characters of the author's.
fn starts_with(pieces: &[Piece], text: &str) -> bool {
    pieces.iter().copied().take(text.chars().count()).eq(text.chars().map(Piece::Letter))
}

fn is_word_letter(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// Whether it is one or more letters, digits, underscores and `others`.
fn consists_of(text: &str, others: &str) -> bool {
    !text.is_empty() && text.chars().all(|letter| is_word_letter(letter) || others.contains(letter))
}

fn is_number(text: &str) -> bool {
    text.trim_start_matches('-').starts_with(|first: char| first.is_ascii_digit()) && text.parse::<f64>().is_ok()
}

/// Nothing reads a comment, so it keeps only what could not end it, nor do harm were it no comment after all.
fn for_comment(text: &str) -> String {
    text.replace(|letter| !is_word_letter(letter) && !" .,:+-".contains(letter), "_")
}

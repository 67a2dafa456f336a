//! From a template's text to its syntax tree.

use std::borrow::Cow;

use minijinja::{
    machinery::{self, Token, ast::Stmt},
    syntax::SyntaxConfig,
};

use crate::template::{TemplateError, python::bridge::describe};

// Each operator in a tag, and each `elif`, makes the tree one level deeper, and the parser does not count those.
const MAX_TAG_TOKENS: usize = 1000;
const MAX_OPEN_BRANCHES: usize = 200;

/// Whether `source` renders as itself. Even without tags, Jinja rewrites line ends and drops the last.
pub fn is_verbatim(source: &str) -> bool {
    let has_tag = source.match_indices('{').any(|(at, _)| source[at + 1..].starts_with(['{', '%', '#']));
    !has_tag && !source.contains('\r') && !source.ends_with('\n')
}

pub fn with_plain_line_ends(source: &str) -> Cow<'_, str> {
    if source.contains('\r') { source.replace("\r\n", "\n").replace('\r', "\n").into() } else { source.into() }
}

pub fn parse(source: &str) -> Result<Stmt<'_>, TemplateError> {
    check_chains(source)?;
    machinery::parse(source, "", SyntaxConfig::default()).map_err(|error| TemplateError {
        field: None,
        line: error.line(),
        message: describe(error),
    })
}

fn check_chains(source: &str) -> Result<(), TemplateError> {
    let (mut tokens, mut open_branches) = (0, Vec::new());
    for (token, span) in machinery::tokenize(source, false, SyntaxConfig::default()).map_while(Result::ok) {
        match token {
            Token::VariableStart => tokens = 1,
            Token::BlockStart => tokens = 0,
            Token::Ident(keyword) if tokens == 0 => {
                tokens = 1;
                match keyword {
                    "if" | "elif" => open_branches.push(keyword),
                    "endif" => {
                        open_branches.truncate(open_branches.iter().rposition(|open| *open == "if").unwrap_or(0))
                    }
                    _ => {}
                }
            }
            Token::Str(_) | Token::String(_) | Token::Int(_) | Token::Float(_) | Token::Comma | Token::Colon => {}
            _ => tokens += 1,
        }
        let message = if tokens > MAX_TAG_TOKENS {
            format!("it has more than {MAX_TAG_TOKENS} names and operators in one tag")
        } else if open_branches.len() > MAX_OPEN_BRANCHES {
            format!("it has more than {MAX_OPEN_BRANCHES} `if` and `elif` branches open at once")
        } else {
            continue;
        };
        return Err(TemplateError { field: None, line: Some(span.start_line.into()), message });
    }
    Ok(())
}

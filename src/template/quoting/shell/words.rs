//! Words, with their quotes and expansions.

use super::{PLAIN, Scan, Scanner, commands::Expect, escaped, holes};
use crate::template::quoting::{
    Piece::{Hole, Letter},
    Refusal, consists_of, is_number, is_word_letter,
};

/// Expands to nothing. It keeps text from running on into a variable's name.
const NAME_END: &str = "${_+}";

#[derive(Default)]
pub struct Word {
    /// Without its quotes, and with a `$` for each expansion.
    pub text: String,
    pub is_quoted: bool,
    /// Those that are part of the word itself, and not of a command inside it.
    pub holes: Vec<usize>,
    /// Where in `text` the first of them is.
    pub first_hole: Option<usize>,
    /// Whether it ends in `$name` so far.
    ends_in_name: bool,
    /// Whether it is inside `{…}` or `~…` so far, where more characters have a meaning.
    open_braces: usize,
    is_in_tilde: bool,
    has_equals: bool,
}

impl Word {
    fn push(&mut self, letter: char) {
        self.text.push(letter);
        self.ends_in_name &= is_word_letter(letter);
        match letter {
            '{' => self.open_braces += 1,
            '}' => self.open_braces = self.open_braces.saturating_sub(1),
            '~' | '/' => self.is_in_tilde = letter == '~',
            '=' => self.has_equals = true,
            _ => {}
        }
    }

    fn fill(&mut self, hole: usize, text: &str) {
        self.first_hole.get_or_insert(self.text.len());
        self.holes.push(hole);
        self.text.push_str(text);
        self.ends_in_name = false;
    }

    fn note_quote(&mut self) {
        (self.is_quoted, self.ends_in_name) = (true, false);
    }
}

/// What surrounds an expansion.
#[derive(Clone, Copy, PartialEq)]
pub enum Within {
    Nothing,
    DoubleQuotes,
    HereDocument,
}

impl Scanner<'_, '_> {
    pub fn word(&mut self, expect: Expect) -> Scan<Word> {
        let mut word = Word::default();
        loop {
            if self.pass("<(") || self.pass(">(") {
                word.push('$');
                self.substitution()?;
            } else if word.text.ends_with('=') && self.pass("(") {
                self.script.is_unsure |= expect == Expect::Item;
                self.nested(|inner| inner.commands(Expect::Item, true))?;
            }
            match self.peek() {
                None | Some(Letter(' ' | '\t' | '\n' | ';' | '&' | '|' | '(' | ')' | '<' | '>')) => return Ok(word),
                Some(piece) => {
                    self.advance();
                    match piece {
                        Hole(hole) => self.bare(hole, expect, &mut word)?,
                        Letter(letter) => self.unquoted(letter, expect, &mut word)?,
                    }
                }
            }
        }
    }

    fn unquoted(&mut self, letter: char, expect: Expect, word: &mut Word) -> Scan {
        let starts_subscript = match expect {
            Expect::Command => letter == '[' && !word.is_quoted && consists_of(&word.text, ""),
            other => letter == '[' && other == Expect::Item && word.text.is_empty(),
        };
        match letter {
            '\\' => {
                self.script.is_unsure |= expect == Expect::Item && self.peek() != Some(Letter('\n'));
                self.backslash(word)
            }
            '\'' => self.single_quoted(word),
            '"' => self.expanding(Within::DoubleQuotes, word),
            '`' => self.backticks(Within::Nothing, word),
            '$' => self.dollar(Within::Nothing, word),
            '[' if starts_subscript => {
                word.text.push_str("[]");
                self.arithmetic('[', ']', 1)
            }
            _ => {
                word.push(letter);
                Ok(())
            }
        }
    }

    fn bare(&mut self, hole: usize, expect: Expect, word: &mut Word) -> Scan {
        let text = self.text(hole);
        let others = match expect {
            _ if word.open_braces > 0 || word.is_in_tilde => "/",
            Expect::Test => "/:,@%",
            Expect::Command if !word.has_equals => "./-",
            _ => PLAIN,
        };
        let is_descriptor =
            text.bytes().all(|byte| byte.is_ascii_digit()) && matches!(self.peek(), Some(Letter('<' | '>')));
        let is_plain =
            (consists_of(text, others) || is_number(text)) && text != "esac" && !is_descriptor && !word.ends_in_name;
        word.fill(hole, text);
        word.is_quoted |= !is_plain;
        self.write(hole, if is_plain { text.into() } else { format!("'{}'", in_single_quotes(text)) })
    }

    fn backslash(&mut self, word: &mut Word) -> Scan {
        match self.advance() {
            Some(Hole(hole)) => return self.require(&[hole], is_number, "it follows a backslash"),
            Some(Letter('\n')) | None => {}
            Some(Letter(letter)) => {
                word.note_quote();
                word.push(letter);
            }
        }
        Ok(())
    }

    fn single_quoted(&mut self, word: &mut Word) -> Scan {
        word.note_quote();
        loop {
            match self.advance() {
                None | Some(Letter('\'')) => return Ok(()),
                Some(Letter(letter)) => word.push(letter),
                Some(Hole(hole)) => {
                    word.fill(hole, self.text(hole));
                    self.write(hole, in_single_quotes(self.text(hole)))?;
                }
            }
        }
    }

    /// `$'…'`. After an escape such as `\x4`, the text gets quotes of its own so that it cannot continue it.
    fn ansi_quoted(&mut self, word: &mut Word) -> Scan {
        word.note_quote();
        let mut fresh_quotes = "";
        loop {
            match self.advance() {
                None | Some(Letter('\'')) => return Ok(()),
                Some(Letter('\\')) => {
                    self.backslash(word)?;
                    word.push('$');
                    fresh_quotes = "'$'";
                }
                Some(Letter(letter)) => word.push(letter),
                Some(Hole(hole)) => {
                    word.fill(hole, self.text(hole));
                    self.write(hole, format!("{fresh_quotes}{}", escaped(self.text(hole), "\\'")))?;
                }
            }
        }
    }

    /// The inside of double quotes, or the body of a here-document.
    pub fn expanding(&mut self, within: Within, word: &mut Word) -> Scan {
        let special = if within == Within::DoubleQuotes { "\\$`\"" } else { "\\$`" };
        word.note_quote();
        while let Some(piece) = self.advance() {
            match piece {
                Letter('"') if within == Within::DoubleQuotes => break,
                Letter('\\') => self.backslash(word)?,
                Letter('`') => self.backticks(within, word)?,
                Letter('$') => self.dollar(within, word)?,
                Letter(letter) => word.push(letter),
                Hole(hole) => self.among_expansions(hole, special, word)?,
            }
        }
        word.note_quote();
        Ok(())
    }

    fn among_expansions(&mut self, hole: usize, special: &str, word: &mut Word) -> Scan {
        let gap = if word.ends_in_name { NAME_END } else { "" };
        word.fill(hole, self.text(hole));
        self.write(hole, format!("{gap}{}", escaped(self.text(hole), special)))
    }

    fn dollar(&mut self, within: Within, word: &mut Word) -> Scan {
        if within == Within::Nothing && self.pass("'") {
            return self.ansi_quoted(word);
        }
        word.push('$');
        match self.peek() {
            Some(Hole(hole)) => return self.require(&[hole], is_number, "it follows a `$`"),
            Some(Letter('(')) if self.pass("((") => return self.arithmetic('(', ')', 2),
            Some(Letter('(')) if self.pass("(") => return self.substitution(),
            Some(Letter('[')) if self.pass("[") => return self.arithmetic('[', ']', 1),
            Some(Letter('{')) if self.pass("{") => return self.nested(|inner| inner.parameter(within, word)),
            Some(Letter('\\')) if self.pass("\\\n") => self.script.is_unsure = true,
            Some(Letter('$')) => drop(self.advance()),
            Some(Letter(first)) => word.ends_in_name = first.is_ascii_alphabetic() || first == '_',
            None => {}
        }
        Ok(())
    }

    /// `$(…)`, which has here-documents of its own.
    fn substitution(&mut self) -> Scan {
        let outer = std::mem::take(&mut self.announced);
        self.nested(|inner| inner.commands(Expect::Command, true))?;
        self.script.is_unsure |= !std::mem::replace(&mut self.announced, outer).is_empty();
        Ok(())
    }

    /// Bash takes one layer of backslashes off what is in backticks before it reads that as commands.
    fn backticks(&mut self, within: Within, word: &mut Word) -> Scan {
        word.push('$');
        let mut inside = Vec::new();
        while let Some(piece) = self.advance().filter(|piece| *piece != Letter('`')) {
            match (piece, self.peek()) {
                (Letter('\\'), Some(Hole(_))) => return Err(Refusal("it follows a backslash")),
                (Letter('\\'), Some(Letter('\\' | '`' | '$'))) => inside.extend(self.advance()),
                (Letter('\\'), Some(Letter('"'))) if within == Within::DoubleQuotes => inside.extend(self.advance()),
                (Letter('\\'), Some(Letter('\n'))) => drop(self.advance()),
                (Letter('\\'), Some(Letter('"'))) if within == Within::HereDocument => self.script.is_unsure = true,
                _ => inside.push(piece),
            }
        }
        Scanner::over(&inside, self.script).nested(|inner| inner.commands(Expect::Command, false))?;
        holes(&inside).into_iter().try_for_each(|hole| self.write(hole, escaped(&self.script.written[hole], "\\`")))
    }

    /// `${…}`. Only a default value is text there, and how it is quoted depends on the version of Bash.
    fn parameter(&mut self, within: Within, outer: &mut Word) -> Scan {
        let mut word = Word::default();
        while let Some(piece) = self.advance().filter(|piece| *piece != Letter('}')) {
            match piece {
                Letter('\'') if within != Within::Nothing => self.script.is_unsure = true,
                Letter('$') => self.dollar(within, &mut word)?,
                Letter(letter) => self.unquoted(letter, Expect::Argument, &mut word)?,
                Hole(hole) => self.among_expansions(hole, "", &mut word)?,
            }
        }
        // The name and its operator must be the author's, so they are read from before the first hole.
        let operator = word.text[..word.first_hole.unwrap_or(0)].trim_start_matches(is_word_letter);
        let is_default = operator.strip_prefix(':').unwrap_or(operator).starts_with(['-', '=', '+', '?']);
        outer.holes.extend(&word.holes);
        let is_allowed = |text: &str| is_number(text) || (is_default && (text.is_empty() || consists_of(text, PLAIN)));
        self.require(&word.holes, is_allowed, "it is inside `${…}`; assign it to a variable first")
    }

    /// Reads on until the `unclosed` brackets are closed.
    pub fn arithmetic(&mut self, open: char, close: char, mut unclosed: usize) -> Scan {
        let mut word = Word::default();
        self.nested(|inner| {
            while unclosed > 0 {
                match inner.advance() {
                    None => break,
                    Some(Letter(letter)) if letter == open => unclosed += 1,
                    Some(Letter(letter)) if letter == close => unclosed -= 1,
                    Some(Letter(letter)) => inner.unquoted(letter, Expect::Argument, &mut word)?,
                    Some(Hole(hole)) => word.holes.push(hole),
                }
            }
            Ok(())
        })?;
        self.require_numbers(&word.holes)
    }
}

/// Not `'\''`: Bash 5.2 misreads that backslash in an array inside `$(…)`.
fn in_single_quotes(text: &str) -> String {
    text.replace('\'', r#"'"'"'"#)
}

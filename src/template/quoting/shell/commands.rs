//! Lists of commands: which word names a command, and which words Bash evaluates.

use super::{PLAIN, Scan, Scanner, words::Word};
use crate::template::quoting::{
    Piece::{Hole, Letter},
    Refusal, consists_of, for_comment, is_number, is_word_letter, starts_with,
};

/// What the next word is.
#[derive(Clone, Copy, PartialEq)]
pub enum Expect {
    Command,
    Argument,
    /// The name after `function` or `coproc`, which a command may follow.
    Name,
    /// An argument of `let`.
    Arithmetic,
    /// An argument of `declare` or its kin, which names a variable and may give it a value.
    Declaration,
    /// An item of `name=( … )`.
    Item,
    Subject,
    In,
    Pattern,
    /// Inside `[[ … ]]`.
    Test,
    /// There, after an operator that evaluates its operand.
    Operand,
}

/// The words after which a command is still to come.
const BEFORE_COMMAND: [&str; 17] = [
    "!", "{", "}", "builtin", "command", "do", "done", "elif", "else", "esac", "exec", "fi", "if", "then", "time",
    "until", "while",
];

const EVALUATING_TESTS: [&str; 7] = ["-eq", "-ne", "-lt", "-le", "-gt", "-ge", "-v"];

impl Scanner<'_, '_> {
    /// Reads to the end, or to the parenthesis that closes the list if it `is_enclosed`.
    pub fn commands(&mut self, mut expect: Expect, is_enclosed: bool) -> Scan {
        use Expect::{Command, In, Item, Operand, Pattern, Test};
        let mut previous = Word::default();
        while let Some(piece) = self.peek() {
            let stays = matches!(expect, Item | In | Pattern | Test | Operand);
            let after_separator = if stays { expect } else { Command };
            // After a syntax error in an array, Bash goes on at the next line, even if that is inside quotes.
            self.script.is_unsure |= expect == Item && matches!(piece, Letter(';' | '&' | '|' | '(' | '<' | '>'));
            match piece {
                Letter(' ' | '\t') => drop(self.advance()),
                Letter('\\') if self.pass("\\\n") => {}
                // In a regular expression, `#` starts no comment.
                Letter('(' | '|') if expect == Test && (self.pass("(#") || self.pass("|#")) => {}
                Letter('#') => self.comment()?,
                Letter('\n') => {
                    self.advance();
                    self.here_documents()?;
                    expect = after_separator;
                }
                Letter(';') if self.pass(";;") || self.pass(";&") => expect = Pattern,
                Letter('&') if starts_with(self.rest, "&>") => drop(self.advance()),
                Letter(';' | '&' | '|') => {
                    self.advance();
                    expect = after_separator;
                }
                Letter('(' | ')') if matches!(expect, Test | Operand) => drop(self.advance()),
                Letter('(' | ')') if expect == Pattern => {
                    expect = if self.advance() == Some(Letter(')')) { Command } else { Pattern };
                }
                Letter('(') => {
                    self.advance();
                    if self.pass("(") {
                        self.arithmetic('(', ')', 2)
                    } else {
                        self.nested(|inner| inner.commands(Command, true))
                    }?;
                    expect = Command;
                }
                Letter(')') => {
                    self.advance();
                    if is_enclosed {
                        return Ok(());
                    }
                    self.script.is_unsure = true;
                }
                Letter('<' | '>') if self.rest.get(1) != Some(&Letter('(')) => self.redirection()?,
                _ => {
                    let word = self.word(expect)?;
                    expect = self.after(expect, &previous, &word)?;
                    previous = word;
                }
            }
        }
        Ok(())
    }

    fn comment(&mut self) -> Scan {
        while self.peek().is_some_and(|piece| piece != Letter('\n')) {
            if let Some(Hole(hole)) = self.advance() {
                self.write(hole, for_comment(self.text(hole)))?;
            }
        }
        Ok(())
    }

    fn redirection(&mut self) -> Scan {
        let operators = ["<<<", "<<-", "<<", "<&", ">&", "<>", ">>", ">|", "<", ">"];
        let operator = operators.into_iter().find(|operator| self.pass(operator)).unwrap_or_default();
        while self.pass(" ") || self.pass("\t") || self.pass("\\\n") {}
        let target = self.word(Expect::Argument)?;
        match operator {
            "<<" | "<<-" => self.announce(target, operator == "<<-"),
            "<&" | ">&" => {
                self.require(&target.holes, |text| consists_of(text, PLAIN), "Bash expands the target of `>&` twice")
            }
            _ => Ok(()),
        }
    }

    /// Checks a word for the place that it is in, and says what comes next.
    fn after(&self, expect: Expect, previous: &Word, word: &Word) -> Scan<Expect> {
        let keyword = if word.is_quoted { "" } else { &word.text };
        if matches!(expect, Expect::Arithmetic | Expect::Operand) {
            self.require_numbers(&word.holes)?;
        }
        Ok(match expect {
            Expect::Command => self.after_command_word(word, keyword)?,
            Expect::Name => {
                self.after_command_word(word, keyword)?;
                Expect::Command
            }
            Expect::Declaration => self.after_declaration(word)?,
            Expect::Subject => Expect::In,
            Expect::In => Expect::Pattern,
            Expect::Pattern if keyword == "esac" => Expect::Command,
            Expect::Test | Expect::Operand if keyword == "]]" => Expect::Command,
            Expect::Test if EVALUATING_TESTS.contains(&keyword) => {
                self.require_numbers(if keyword == "-v" { &[] } else { &previous.holes })?;
                Expect::Operand
            }
            Expect::Operand => Expect::Test,
            other => other,
        })
    }

    /// These commands evaluate a subscript in a name, and the value of an integer, a reference or an array.
    fn after_declaration(&self, word: &Word) -> Scan<Expect> {
        let name = word.text.split('=').next().unwrap_or_default();
        if word.first_hole.is_some_and(|at| at <= name.len()) {
            self.require(&word.holes, |text| consists_of(text, ""), "it would be the name of a variable")?;
        }
        let is_evaluated = word.text.starts_with('-') && word.text.contains(['i', 'n']);
        if word.text[name.len()..].starts_with("=(") && word.text.ends_with(')') {
            self.require(&word.holes, |text| consists_of(text, PLAIN), "Bash may read that value as an array")?;
        }
        Ok(if is_evaluated { Expect::Arithmetic } else { Expect::Declaration })
    }

    fn after_command_word(&self, word: &Word, keyword: &str) -> Scan<Expect> {
        if word.first_hole == Some(0) && !is_number(&word.text) {
            return Err(Refusal("it would be the name of a command, and so choose the program that runs"));
        }
        let after_name = word.text.trim_start_matches(is_word_letter);
        let is_assignment = after_name.len() < word.text.len()
            && ["=", "+=", "[]=", "[]+="].iter().any(|sign| after_name.starts_with(sign));
        let is_descriptor = is_number(keyword) && matches!(self.peek(), Some(Letter('<' | '>')));
        Ok(match keyword {
            "case" => Expect::Subject,
            "[[" => Expect::Test,
            "let" => Expect::Arithmetic,
            "declare" | "export" | "local" | "readonly" | "typeset" | "unset" => Expect::Declaration,
            "function" | "coproc" => Expect::Name,
            _ if is_assignment || is_descriptor || keyword.starts_with('-') || BEFORE_COMMAND.contains(&keyword) => {
                Expect::Command
            }
            _ => Expect::Argument,
        })
    }
}

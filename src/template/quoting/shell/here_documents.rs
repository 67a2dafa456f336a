//! Here-documents, which end at a line that caller text must not be able to write.

use super::{
    Scan, Scanner, holes,
    words::{Within, Word},
};
use crate::template::quoting::Piece::{self, Hole, Letter};

pub struct HereDocument {
    delimiter: String,
    /// With no quotes in the delimiter, the body is read as if in double quotes.
    expands: bool,
    strips_tabs: bool,
}

impl HereDocument {
    fn trimmed<'t>(&self, line: &'t str) -> &'t str {
        if self.strips_tabs { line.trim_start_matches('\t') } else { line }
    }

    /// Inside `$(…)`, Bash also ends it at a line that starts with the delimiter and has a parenthesis.
    fn may_end_at(&self, line: &str) -> bool {
        self.trimmed(line).strip_prefix(&self.delimiter).is_some_and(|rest| rest.is_empty() || rest.contains(')'))
    }
}

impl<'s> Scanner<'s, '_> {
    pub fn announce(&mut self, delimiter: Word, strips_tabs: bool) -> Scan {
        self.require(&delimiter.holes, |_| false, "it would be the delimiter of a here-document")?;
        self.script.is_unsure |= delimiter.text.contains('$');
        self.announced.push(HereDocument { delimiter: delimiter.text, expands: !delimiter.is_quoted, strips_tabs });
        Ok(())
    }

    pub fn here_documents(&mut self) -> Scan {
        for document in std::mem::take(&mut self.announced) {
            let body = self.body(&document);
            let holes = holes(body);
            if document.strips_tabs {
                self.require(
                    &holes,
                    |text| !text.starts_with('\t') && !text.contains("\n\t"),
                    "`<<-` would take away its tabs",
                )?;
            }
            if document.expands {
                self.require(&holes, |text| !text.contains("\\\n"), "a here-document would join its lines")?;
                Scanner::over(body, self.script)
                    .nested(|inner| inner.expanding(Within::HereDocument, &mut Word::default()))?;
            } else {
                holes.iter().try_for_each(|&hole| self.write(hole, self.text(hole).into()))?;
            }
            let written = self.written(body);
            let joined = written.replace("\\\n", "");
            if written.split_terminator('\n').chain(joined.split_terminator('\n')).any(|line| document.may_end_at(line))
            {
                self.require(&holes, |_| false, "one of its lines would end the here-document")?;
                self.script.is_unsure = true;
            }
        }
        Ok(())
    }

    /// Takes the lines up to the one on which the author wrote the delimiter.
    fn body(&mut self, document: &HereDocument) -> &'s [Piece] {
        let whole = self.rest;
        while !self.rest.is_empty() {
            let body = &whole[..whole.len() - self.rest.len()];
            if document.trimmed(&self.line(document.expands)) == document.delimiter {
                return body;
            }
        }
        whole
    }

    /// Takes a line, with a NUL for each hole.
    fn line(&mut self, has_escapes: bool) -> String {
        let mut line = String::new();
        while let Some(piece) = self.advance().filter(|piece| *piece != Letter('\n')) {
            match piece {
                Letter('\\') if has_escapes && self.pass("\n") => {}
                Letter('\\') if has_escapes && self.pass("\\") => line.push_str(r"\\"),
                Letter(letter) => line.push(letter),
                Hole(_) => line.push('\0'),
            }
        }
        line
    }

    fn written(&self, pieces: &[Piece]) -> String {
        let mut text = String::new();
        for piece in pieces {
            match piece {
                Letter(letter) => text.push(*letter),
                Hole(hole) => text.push_str(&self.script.written[*hole]),
            }
        }
        text
    }
}

//! Caller text in SQL, as Postgres and MySQL read it under their default settings.

use super::{
    Dialect, Piece,
    Piece::{Hole, Letter},
    Refusal, Segment, consists_of, for_comment, is_number, is_word_letter, pieces, starts_with,
};

pub fn quote(segments: &[Segment], dialect: Dialect) -> Result<String, Refusal> {
    let pieces = pieces(segments)?;
    let read_by =
        |is_mysql| Scanner { segments, rest: &pieces, sql: String::new(), is_mysql, continues_escapes: false }.code();
    let sql = read_by(dialect == Dialect::MySql)?;
    if dialect == Dialect::Unknown && sql != read_by(true)? {
        return Err(Refusal(
            "databases read it differently there, and the connection is not known to be Postgres or MySQL",
        ));
    }
    Ok(sql)
}

struct Scanner<'a> {
    segments: &'a [Segment],
    rest: &'a [Piece],
    sql: String,
    is_mysql: bool,
    /// In Postgres a string on the line after `E'…'` is more of the same, with the same escapes.
    continues_escapes: bool,
}

impl<'a> Scanner<'a> {
    /// Passes on the next piece if it is the author's.
    fn advance(&mut self) -> Option<Piece> {
        let piece = *self.rest.split_off_first()?;
        if let Letter(letter) = piece {
            self.sql.push(letter);
        }
        Some(piece)
    }

    fn pass(&mut self, text: &str) -> bool {
        let is_next = starts_with(self.rest, text);
        if is_next {
            self.rest = &self.rest[text.chars().count()..];
            self.sql.push_str(text);
        }
        is_next
    }

    fn text(&self, hole: usize) -> &'a str {
        self.segments[hole].text()
    }

    /// The word that ends just before the character last passed on.
    fn word_before(&self) -> &str {
        let before = &self.sql[..self.sql.len() - 1];
        &before[before.trim_end_matches(is_identifier_letter).len()..]
    }

    fn code(mut self) -> Result<String, Refusal> {
        while let Some(piece) = self.advance() {
            match piece {
                Letter(' ' | '\t' | '\n' | '\r' | '\x0b' | '\x0c') => continue,
                Letter('-') if self.starts_line_comment()? => {
                    self.line_comment();
                    continue;
                }
                Letter('\'') => {
                    self.continues_escapes |= self.word_before().eq_ignore_ascii_case("e");
                    self.quoted('\'', self.is_mysql || self.continues_escapes)?;
                    continue;
                }
                Letter('"') => self.quoted('"', self.is_mysql)?,
                Letter('`') if self.is_mysql => self.quoted('`', false)?,
                Letter('#') if self.is_mysql => self.line_comment(),
                Letter('/') if self.pass("*") => self.block_comment()?,
                Letter('$') if !self.is_mysql && self.word_before().chars().all(|letter| letter.is_ascii_digit()) => {
                    self.dollar_quoted()?;
                }
                Letter(_) => {}
                Hole(hole) => self.bare(self.text(hole))?,
            }
            self.continues_escapes = false;
        }
        Ok(self.sql)
    }

    /// Names and numbers stay as they are; anything else becomes a string.
    fn bare(&mut self, text: &str) -> Result<(), Refusal> {
        let joins = |letter: char| is_identifier_letter(letter) || "'\"`&.\\".contains(letter);
        let (next, is_joined_before) = (self.rest.first(), self.sql.ends_with(joins));
        let is_joined_after = matches!(next, Some(Letter(letter)) if joins(*letter)) || matches!(next, Some(Hole(_)));
        let touches_syntax = self.sql.ends_with(['$', '\\']) || matches!(next, Some(Letter('\'' | '$' | '&')));
        if touches_syntax && !is_number(text) {
            return Err(Refusal("it touches a `$`, a backslash or the start of a string"));
        }
        if is_number(text) || text.split('.').all(|part| consists_of(part, "")) {
            if self.sql.ends_with('-') && text.starts_with('-') {
                self.sql.push(' ');
            }
            self.sql.push_str(text);
        } else if is_joined_before || is_joined_after {
            let is_suffix =
                text.is_empty() && (self.sql.ends_with(is_word_letter) || matches!(next, Some(Letter('_'))));
            return if is_suffix {
                Ok(())
            } else {
                Err(Refusal("it is part of a name, yet not a plain word; put the name in quotes"))
            };
        } else {
            self.sql += &format!("'{}'", escaped(text, '\'', self.is_mysql || self.continues_escapes));
        }
        Ok(())
    }

    fn quoted(&mut self, quote: char, has_escapes: bool) -> Result<(), Refusal> {
        let is_unicode = self.sql[..self.sql.len() - 1].ends_with('&');
        while let Some(piece) = self.advance() {
            match piece {
                Letter(letter) if letter == quote && !self.pass(quote.encode_utf8(&mut [0; 4])) => break,
                Letter('\\') if has_escapes => {
                    if let Some(Hole(_)) = self.advance() {
                        return Err(Refusal("it follows a backslash"));
                    }
                }
                Letter(_) => {}
                Hole(hole) if is_unicode && !consists_of(self.text(hole), " ") => {
                    return Err(Refusal("it is inside `U&` quotes"));
                }
                Hole(hole) => self.sql += &escaped(self.text(hole), quote, has_escapes),
            }
        }
        Ok(())
    }

    /// MySQL wants a space after the two dashes.
    fn starts_line_comment(&self) -> Result<bool, Refusal> {
        match self.rest {
            [Letter('-'), Hole(_), ..] if self.is_mysql => {
                Err(Refusal("it would decide whether `--` starts a comment"))
            }
            [Letter('-'), Letter(next), ..] if self.is_mysql => Ok(*next == ' ' || next.is_ascii_control()),
            rest => Ok(starts_with(rest, "-")),
        }
    }

    fn line_comment(&mut self) {
        while let Some(piece) = self.advance() {
            match piece {
                Letter('\n') => break,
                Letter('\r') if !self.is_mysql => break,
                Letter(_) => {}
                Hole(hole) => self.sql += &for_comment(self.text(hole)),
            }
        }
    }

    /// Those of Postgres nest. MySQL runs what is in `/*! … */`, and takes hints from `/*+ … */`.
    fn block_comment(&mut self) -> Result<(), Refusal> {
        let is_read =
            self.is_mysql && (matches!(self.rest, [Letter('!' | '+') | Hole(_), ..]) || starts_with(self.rest, "M!"));
        let mut depth = 1;
        while depth > 0 {
            if self.pass("*/") {
                depth -= 1;
            } else if !self.is_mysql && self.pass("/*") {
                depth += 1;
            } else {
                match self.advance() {
                    None => break,
                    Some(Letter(_)) => {}
                    Some(Hole(hole)) if is_read && !consists_of(self.text(hole), "") => {
                        return Err(Refusal("it is inside a comment that MySQL reads"));
                    }
                    // With nothing between them, the characters on either side could end the comment.
                    Some(Hole(hole)) if self.text(hole).is_empty() => self.sql.push(' '),
                    Some(Hole(hole)) => self.sql += &for_comment(self.text(hole)),
                }
            }
        }
        Ok(())
    }

    /// Dollar quotes have no escapes, and usually hold code.
    fn dollar_quoted(&mut self) -> Result<(), Refusal> {
        let letter = |piece: &Piece| if let Letter(letter) = piece { Some(*letter) } else { None };
        let tag: String = self
            .rest
            .iter()
            .map_while(letter)
            .take_while(|letter| *letter != '$' && is_identifier_letter(*letter))
            .collect();
        let keyword = self.sql[..self.sql.len() - 1].split_whitespace().next_back().unwrap_or_default().to_lowercase();
        if tag.starts_with(|first: char| first.is_ascii_digit()) || !self.pass(&format!("{tag}$")) {
            return Ok(());
        }
        let closer = format!("${tag}$");
        if let [Hole(hole), after @ ..] = self.rest
            && starts_with(after, &closer)
            && !self.text(*hole).contains('$')
            && !["do", "as", "plpgsql", "execute"].iter().any(|runs_code| keyword.ends_with(runs_code))
        {
            self.sql.push_str(self.text(*hole));
            self.rest = after;
        }
        while !self.pass(&closer) {
            match self.advance() {
                None => break,
                Some(Letter(_)) => {}
                Some(Hole(hole)) => {
                    let text = self.text(hole);
                    let makes_comment = text.contains("--")
                        || text.ends_with('-')
                        || (text.starts_with('-') && self.sql.ends_with('-'));
                    if makes_comment || self.touches_dollar() || !consists_of(text, ".:+-") {
                        return Err(Refusal(
                            "it is inside dollar quotes, where only a plain word, date or number is safe",
                        ));
                    }
                    self.sql.push_str(text);
                }
            }
        }
        Ok(())
    }

    /// Whether a word here would lie between two dollar signs, and so could be a tag.
    fn touches_dollar(&self) -> bool {
        let end = self.rest.iter().find(|piece| matches!(piece, Letter(letter) if !is_word_letter(*letter)));
        self.sql.trim_end_matches(is_word_letter).ends_with('$') && end == Some(&Letter('$'))
    }
}

fn is_identifier_letter(letter: char) -> bool {
    is_word_letter(letter) || letter == '$' || !letter.is_ascii()
}

/// Doubling is the one way of escaping that stays inside the quotes whatever the server's settings.
fn escaped(text: &str, quote: char, has_escapes: bool) -> String {
    let is_doubled = |letter| letter == quote || (has_escapes && letter == '\\');
    text.chars().flat_map(|letter| std::iter::repeat_n(letter, 1 + usize::from(is_doubled(letter)))).collect()
}

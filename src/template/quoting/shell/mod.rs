//! Caller text in a Bash script. This reads the author's part as Bash would, to learn where each hole lies.

mod commands;
mod here_documents;
mod words;

use super::{Piece, Refusal, Segment, consists_of, is_number, pieces, starts_with};

const MAX_DEPTH: usize = 64;

/// Beside letters and digits, what has no meaning to Bash in an argument.
const PLAIN: &str = "@%+=:,./-";

type Scan<T = ()> = Result<T, Refusal>;

pub fn quote(segments: &[Segment]) -> Scan<String> {
    let written = segments.iter().map(|segment| segment.text().to_string()).collect();
    let mut script = Script { segments, written, is_unsure: false, depth: 0 };
    Scanner::over(&pieces(segments)?, &mut script).commands(commands::Expect::Command, false)?;
    Ok(script.written.concat())
}

struct Script<'a> {
    segments: &'a [Segment],
    /// What each segment is written as.
    written: Vec<String>,
    /// Set after syntax that versions of Bash read differently, or that is not followed here.
    is_unsure: bool,
    depth: usize,
}

/// Reads one stretch of a script: the whole, or what is inside backticks or a here-document.
struct Scanner<'s, 'a> {
    rest: &'s [Piece],
    script: &'s mut Script<'a>,
    /// The here-documents whose bodies start on the next line.
    announced: Vec<here_documents::HereDocument>,
}

impl<'s, 'a> Scanner<'s, 'a> {
    fn over(rest: &'s [Piece], script: &'s mut Script<'a>) -> Self {
        Self { rest, script, announced: Vec::new() }
    }

    fn peek(&self) -> Option<Piece> {
        self.rest.first().copied()
    }

    fn advance(&mut self) -> Option<Piece> {
        self.rest.split_off_first().copied()
    }

    /// Skips this ASCII text if it is next.
    fn pass(&mut self, text: &str) -> bool {
        let is_next = starts_with(self.rest, text);
        if is_next {
            self.rest = &self.rest[text.len()..];
        }
        is_next
    }

    fn text(&self, hole: usize) -> &'a str {
        self.script.segments[hole].text()
    }

    fn write(&mut self, hole: usize, written: String) -> Scan {
        if self.script.is_unsure && !consists_of(self.text(hole), "") && !is_number(self.text(hole)) {
            return Err(Refusal(
                "the script before it is too intricate to be sure how Bash reads it; pass it in `env`",
            ));
        }
        self.script.written[hole] = written;
        Ok(())
    }

    fn require(&self, holes: &[usize], is_allowed: impl Fn(&str) -> bool, why: &'static str) -> Scan {
        if holes.iter().all(|hole| is_allowed(self.text(*hole))) { Ok(()) } else { Err(Refusal(why)) }
    }

    /// Arithmetic evaluates its operands, quoted or not, and runs the commands in their subscripts.
    fn require_numbers(&self, holes: &[usize]) -> Scan {
        self.require(holes, is_number, "Bash would evaluate it as arithmetic, and it is not a number")
    }

    fn nested(&mut self, scan: impl FnOnce(&mut Self) -> Scan) -> Scan {
        if self.script.depth == MAX_DEPTH {
            return Err(Refusal("the script nests too deeply"));
        }
        self.script.depth += 1;
        scan(self)?;
        self.script.depth -= 1;
        Ok(())
    }
}

fn holes(pieces: &[Piece]) -> Vec<usize> {
    pieces.iter().filter_map(|piece| if let Piece::Hole(hole) = piece { Some(*hole) } else { None }).collect()
}

/// Puts a backslash before each of the `special` characters.
fn escaped(text: &str, special: &str) -> String {
    text.chars().flat_map(|letter| special.contains(letter).then_some('\\').into_iter().chain([letter])).collect()
}

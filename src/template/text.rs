//! A string that remembers which of its parts the caller of a trigger supplied.

use std::ops::{Deref, Range};

use super::{Outcome, Segment};

/// The longest string that a template may build or print.
const MAX_TEXT_BYTES: usize = 64 << 20;

/// Refuses to build a string of this length, before any memory is taken.
pub fn check_length(bytes: usize) -> Outcome<()> {
    if bytes <= MAX_TEXT_BYTES {
        Ok(())
    } else {
        Err(format!("its text would pass the limit of {MAX_TEXT_BYTES} bytes"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Caller,
    /// Caller text written out as JSON.
    Json,
    /// A negative number, whoever gave it: after another `-` its sign would start an SQL comment.
    Negative,
}

#[derive(Clone, Debug, Default)]
pub struct Text {
    text: String,
    /// In order, and never overlapping. What they leave out is the author's.
    marks: Vec<(Range<usize>, Origin)>,
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl<T: Into<String>> From<T> for Text {
    fn from(text: T) -> Self {
        Self { text: text.into(), marks: Vec::new() }
    }
}

impl Text {
    /// Text that is all of one origin when `marked`, and otherwise the author's.
    pub fn marked_if(marked: bool, origin: Origin, text: impl Into<String>) -> Self {
        let text = text.into();
        Self { marks: marked.then_some((0..text.len(), origin)).into_iter().collect(), text }
    }

    pub fn has_caller_text(&self) -> bool {
        self.marks.iter().any(|(_, origin)| *origin != Origin::Negative)
    }

    pub fn push(&mut self, other: &Self) -> Outcome<()> {
        let offset = self.len();
        self.push_str(other)?;
        for (range, origin) in &other.marks {
            match self.marks.last_mut() {
                Some((last, Origin::Caller)) if *origin == Origin::Caller && last.end == range.start + offset => {
                    last.end = range.end + offset;
                }
                _ => self.marks.push((range.start + offset..range.end + offset, *origin)),
            }
        }
        Ok(())
    }

    /// Adds the author's text.
    pub fn push_str(&mut self, text: &str) -> Outcome<()> {
        check_length(self.len() + text.len())?;
        self.text.push_str(text);
        Ok(())
    }

    pub fn join(&self, parts: impl IntoIterator<Item = Outcome<Self>>) -> Outcome<Self> {
        let mut joined = Self::default();
        for (index, part) in parts.into_iter().enumerate() {
            if index > 0 {
                joined.push(self)?;
            }
            joined.push(&part?)?;
        }
        Ok(joined)
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        let first = self.marks.partition_point(|(mark, _)| mark.end < range.start);
        let touching = self.marks[first..].iter().take_while(|(mark, _)| mark.start <= range.end);
        let marks = touching.filter_map(|(mark, origin)| {
            let part = mark.start.max(range.start) - range.start..mark.end.min(range.end) - range.start;
            // A part of JSON is no longer JSON.
            let origin = if *origin == Origin::Json && part.len() < mark.len() { Origin::Caller } else { *origin };
            (!part.is_empty() || mark.is_empty() || (range.is_empty() && origin != Origin::Negative))
                .then_some((part, origin))
        });
        Self { marks: marks.collect(), text: self.text[range].into() }
    }

    /// The slice that `part`, which was borrowed from this text, covers.
    pub fn narrow(&self, part: &str) -> Self {
        let start = part.as_ptr().addr() - self.text.as_ptr().addr();
        self.slice(start..start + part.len())
    }

    /// Changes each segment by itself, so that each keeps its origin.
    pub fn map(&self, change: impl Fn(&str) -> String) -> Outcome<Self> {
        Self::default().join(self.stretches().map(|(text, origin)| {
            let origin = origin.map(|origin| if origin == Origin::Json { Origin::Caller } else { origin });
            Ok(Self::marked_if(origin.is_some(), origin.unwrap_or(Origin::Caller), change(text)))
        }))
    }

    /// What takes the place of caller text is caller text too, since the caller chose where it goes.
    pub fn replace(&self, old: &Self, new: &Self, count: usize) -> Outcome<Self> {
        let (mut replaced, mut copied) = (Self::default(), 0);
        let callers_new = Self::marked_if(true, Origin::Caller, &**new);
        for (start, _) in self.match_indices(&**old).take(count) {
            replaced.push(&self.slice(copied..start))?;
            copied = start + old.len();
            let by_caller = old.has_caller_text() || self.slice(start..copied).has_caller_text();
            replaced.push(if by_caller { &callers_new } else { new })?;
        }
        replaced.push(&self.slice(copied..self.len()))?;
        Ok(replaced)
    }

    pub fn segments(&self) -> Vec<Segment> {
        let segment = |(text, origin): (&str, _)| match origin {
            None => Segment::Author(text.into()),
            Some(Origin::Caller | Origin::Negative) => Segment::Caller(text.into()),
            Some(Origin::Json) => Segment::Json(text.into()),
        };
        self.stretches().map(segment).collect()
    }

    fn stretches(&self) -> impl Iterator<Item = (&str, Option<Origin>)> {
        let ends = std::iter::once(0).chain(self.marks.iter().map(|(range, _)| range.end));
        let marked = self.marks.iter().zip(ends).flat_map(|((range, origin), previous)| {
            [(&self.text[previous..range.start], None), (&self.text[range.clone()], Some(*origin))]
        });
        let rest = &self.text[self.marks.last().map_or(0, |(range, _)| range.end)..];
        marked.chain([(rest, None)]).filter(|(text, origin)| origin.is_some() || !text.is_empty())
    }
}

//! A job's output on its way to the server: masked, and capped so that its beginning and its end are kept.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::model::masking::Masker;

/// The most that is kept of the end of a log which is too long.
const LONGEST_END: usize = 1 << 20;

/// Room for the line that says what is left out.
const NOTICE: usize = 150;

/// The most that is kept of output which is held back.
const LONGEST_HELD: usize = 16 << 10;

#[derive(Default)]
pub struct Log {
    /// Ready to be sent.
    ready: Vec<u8>,
    /// All that was ever ready, in bytes.
    total: usize,
    /// What only some jobs need.
    more: Option<Box<More>>,
    is_in_line: bool,
    is_held: bool,
}

#[derive(Default)]
struct More {
    /// The last bytes, while they may be the beginning of a secret.
    unmasked: Vec<u8>,
    held: End,
    past_limit: End,
}

/// The end of a stream.
#[derive(Default)]
struct End {
    bytes: VecDeque<u8>,
    dropped: usize,
}

impl End {
    fn push(&mut self, bytes: &[u8], most: usize) {
        self.bytes.extend(bytes);
        let excess = self.bytes.len().saturating_sub(most);
        self.bytes.drain(..excess);
        self.dropped += excess;
    }

    /// What is kept, after a line that says how much was not and why.
    fn take(&mut self, cause: &str) -> Vec<u8> {
        let Self { mut bytes, dropped } = std::mem::take(self);
        if dropped == 0 || bytes.is_empty() {
            return bytes.into();
        }
        let notice = format!("\n[{dropped} bytes are left out here: {cause}]\n");
        [notice.as_bytes(), bytes.make_contiguous()].concat()
    }
}

impl Log {
    pub fn backlog(&self) -> usize {
        self.ready.len()
    }

    pub fn take(&mut self, most: usize) -> Bytes {
        let rest = if self.ready.len() > most { self.ready.split_off(most) } else { Vec::new() };
        std::mem::replace(&mut self.ready, rest).into()
    }

    pub fn append(&mut self, output: &[u8], masker: &Masker, limit: usize) {
        self.is_in_line = output.last().map_or(self.is_in_line, |&last| last != b'\n');
        self.mask(output, masker, false, limit);
    }

    /// Appends a whole line, on a line of its own.
    pub fn append_line(&mut self, line: &str, masker: &Masker, limit: usize) {
        if self.is_in_line {
            self.append(b"\n", masker, limit);
        }
        self.append(line.as_bytes(), masker, limit);
    }

    fn mask(&mut self, output: &[u8], masker: &Masker, ended: bool, limit: usize) {
        let mut unmasked = self.more.as_mut().map(|more| std::mem::take(&mut more.unmasked)).unwrap_or_default();
        unmasked.extend_from_slice(output);
        let masked = masker.mask_stream(&mut unmasked, ended);
        if !unmasked.is_empty() {
            self.more.get_or_insert_default().unmasked = unmasked;
        }
        self.keep(&masked, limit);
    }

    fn keep(&mut self, bytes: &[u8], limit: usize) {
        if bytes.is_empty() {
            return;
        }
        if self.is_held {
            return self.more.get_or_insert_default().held.push(bytes, LONGEST_HELD);
        }
        let end = LONGEST_END.min(limit / 2);
        let (beginning, rest) = bytes.split_at(bytes.len().min(limit.saturating_sub(self.total + NOTICE + end)));
        self.ready.extend_from_slice(beginning);
        self.total += beginning.len();
        if !rest.is_empty() {
            self.more.get_or_insert_default().past_limit.push(rest, end);
        }
    }

    pub fn hold_back(&mut self) {
        self.is_held = true;
        if let Some(more) = &mut self.more {
            more.held = End { bytes: VecDeque::new(), dropped: more.held.dropped + more.held.bytes.len() };
        }
    }

    pub fn release(&mut self, limit: usize) {
        self.is_held = false;
        let held = self.more.as_mut().map(|more| more.held.take("of a long wait, only the last poke is logged"));
        self.keep(&held.unwrap_or_default(), limit);
    }

    /// Makes ready what waited for the end of the job.
    pub fn finish(&mut self, masker: &Masker, limit: usize) {
        self.mask(&[], masker, true, limit);
        if let Some(more) = &mut self.more {
            let cause = format!("the log is past the limit of {limit} bytes (DAGWIND_MAX_LOG_BYTES)");
            self.ready.extend(more.past_limit.take(&cause));
        }
    }
}

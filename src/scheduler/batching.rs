//! When a step waits for more to arrive.
//!
//! A commit costs nearly as much for one task as for eight. While more tasks have only just started than there are
//! cores, the machine has work to do anyway, and the short ones are about to report.

use std::{
    collections::VecDeque,
    num::NonZero,
    sync::mpsc::Receiver,
    time::{Duration, Instant},
};

use super::request::Message;
use crate::{model::ids::LeaseId, rules::board::Board};

/// A task that has run for this long is not expected back soon.
const YOUTH: Duration = Duration::from_millis(25);
const LONGEST_WAIT: Duration = Duration::from_millis(6);

pub(super) struct Batching {
    cores: usize,
    started: VecDeque<(Instant, LeaseId)>,
}

impl Batching {
    pub fn new() -> Self {
        Self { cores: std::thread::available_parallelism().map_or(1, NonZero::get), started: VecDeque::new() }
    }

    pub fn note_start(&mut self, lease: LeaseId) {
        self.started.push_back((Instant::now(), lease));
    }

    /// The messages that are worth waiting for, once one has arrived.
    pub fn companions<'a>(
        &mut self,
        board: &Board,
        inbox: &'a Receiver<Message>,
    ) -> impl Iterator<Item = Message> + use<'a> {
        let now = Instant::now();
        self.started.retain(|&(at, lease)| now - at < YOUTH && board.wants(lease));
        let expected = self.started.len().saturating_sub(self.cores);
        (1..expected).map_while(move |_| inbox.recv_timeout(LONGEST_WAIT.saturating_sub(now.elapsed())).ok())
    }
}

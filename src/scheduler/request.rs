//! What callers hand to the engine's thread.

use tokio::sync::{mpsc, oneshot};

use super::StepError;
use crate::{
    model::{
        ids::{RunKey, WorkerId},
        job::Order,
    },
    rules::board::{Board, Refusal},
    store::StoreError,
};

pub(super) enum Message {
    Change(Box<dyn Change>),
    Look(Look),
    Open(WorkerId, Session),
    /// Another replica may have made steps.
    News,
    Stop,
}

/// Reads the board once it is current and settled.
pub(super) type Look = Box<dyn FnOnce(Result<&Board, StoreError>) + Send>;

/// A worker's stream of orders.
pub(super) struct Session {
    pub number: i32,
    pub orders: mpsc::UnboundedSender<Order>,
}

/// A change to the board, whose caller waits for its commit.
pub(super) trait Change: Send {
    /// The runs that must be on the board first.
    fn runs(&self) -> &[RunKey];
    /// It is applied anew each time that its step has to be made again.
    fn apply(&mut self, board: &mut Board);
    fn finish(self: Box<Self>, committed: Result<(), StoreError>);
}

pub(super) struct Pending<T, F> {
    pub runs: Vec<RunKey>,
    pub change: F,
    pub result: Option<Result<T, Refusal>>,
    pub reply: oneshot::Sender<Result<T, StepError>>,
}

impl<T: Send, F: Fn(&mut Board) -> Result<T, Refusal> + Send> Change for Pending<T, F> {
    fn runs(&self) -> &[RunKey] {
        &self.runs
    }

    fn apply(&mut self, board: &mut Board) {
        self.result = Some((self.change)(board));
    }

    fn finish(self: Box<Self>, committed: Result<(), StoreError>) {
        let Self { result, reply, .. } = *self;
        let committed = committed.map_err(StepError::Store);
        let result = committed.and_then(|()| Ok(result.expect("a committed change has been applied")?));
        // A caller who has gone needs no answer.
        let _ = reply.send(result);
    }
}

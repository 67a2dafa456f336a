//! Having a worker do something whose result a caller waits for.

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use super::{Error, Kind, Result, Service};
use crate::{
    model::{
        ids::{ChoreId, Name},
        job::{Chore, Outcome},
        task::DEFAULT_QUEUE,
        touched::Topic,
    },
    rules::board::Board,
    store::history,
};

impl Service {
    /// A worker of the default queue does it if there is one, and else any.
    pub(super) async fn run_chore(&self, chore: Chore, timeout: Duration) -> Result<Value> {
        let chore = Arc::new(chore);
        let add = move |board: &mut Board| {
            let queue = Some(Name::from(DEFAULT_QUEUE)).filter(|queue| board.has_worker(Some(queue)));
            Ok(board.has_worker(None).then(|| board.add_chore(chore.clone(), queue)))
        };
        let no_worker =
            || Error::new(Kind::Unavailable, "this needs a worker, and there is none; start one with `dagwind worker`");
        let id = self.scheduler.apply(Vec::new(), add).await?.ok_or_else(no_worker)?;
        let Ok(outcome) = tokio::time::timeout(timeout, self.outcome_of(id)).await else {
            let withdraw = move |board: &mut Board| {
                board.withdraw_chore(id);
                Ok(())
            };
            self.scheduler.apply(Vec::new(), withdraw).await?;
            return Err(Error::new(
                Kind::Unavailable,
                format!("no worker finished this within {} s", timeout.as_secs()),
            ));
        };
        match outcome? {
            Outcome::Succeeded(success) => Ok(success.result.unwrap_or_default()),
            // Asking again would fail the same way, as with requirements that cannot be installed.
            Outcome::Failed(failure) => Err(Error::invalid(format!("the worker failed: {}", failure.message))),
            other => Err(Error::internal(format!("a chore ended as {other:?}"))),
        }
    }

    async fn outcome_of(&self, id: ChoreId) -> Result<Outcome> {
        let mut signal = self.scheduler.subscribe(Topic::Chore(id));
        loop {
            if let Some(outcome) = self.db.run(move |conn| history::take_chore_outcome(conn, id)).await? {
                return Ok(outcome);
            }
            signal.fired().await;
        }
    }
}

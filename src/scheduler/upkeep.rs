//! The scheduler's slow duties. Every replica runs them, and doing one twice is harmless.

use std::time::Duration;

use chrono::TimeDelta;

use super::{Scheduler, now};
use crate::{
    model::{event::Event, worker::LeaseTerms},
    store::{StoreError, StoreResult, history, steps, workers},
};

/// A replica that is further behind than this reads everything again.
const STEPS_KEPT: i64 = 20_000;

/// Gives up on workers whose leases have run out. The board then deals with the jobs that they had.
pub(super) async fn expire_leases(scheduler: Scheduler, terms: LeaseTerms) {
    every(terms.renew_every().min(Duration::from_secs(5)), "expiring leases", || async {
        if !scheduler.0.db.run(workers::any_expired).await? {
            return Ok(());
        }
        let expire = |conn: &mut _, announcement: &mut steps::Announcement| {
            for name in workers::remove_expired(conn)? {
                tracing::warn!(worker = name, "a worker's lease has run out");
                announcement.touched.capacity = true;
                announcement.events.push(Event::named("worker.lost").with_extra(&serde_json::json!({"worker": name})));
            }
            Ok::<_, StoreError>(())
        };
        scheduler.transact(expire).await
    })
    .await;
}

pub(super) async fn prune(scheduler: Scheduler) {
    every(Duration::from_secs(30), "pruning", || async {
        let prune = |conn: &mut _| {
            steps::prune(conn, STEPS_KEPT)?;
            history::forget_chore_outcomes(conn, now() - TimeDelta::hours(1))
        };
        scheduler.0.db.run(prune).await
    })
    .await;
}

async fn every<F: Future<Output = StoreResult<()>>>(period: Duration, duty: &str, work: impl Fn() -> F) {
    loop {
        tokio::time::sleep(period).await;
        match work().await {
            // The engine reports an outage once, for all.
            Ok(()) | Err(StoreError::Unavailable(_)) => {}
            Err(error) => tracing::error!(%error, duty),
        }
    }
}

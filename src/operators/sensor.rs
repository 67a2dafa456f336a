//! The loop that every sensor shares: pace, deadline, and what a wait costs.
//!
//! A worker may hold a hundred thousand of these futures, so a poke and a rest are each boxed while they last.

use std::{ops::ControlFlow, time::Duration};

use async_trait::async_trait;
use chrono::{DurationRound, TimeDelta, Utc};
use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use super::{Done, Ending, Halt, Task};
use crate::model::{
    job::{Failure, Memo, Wait},
    state::{Hold, TaskState},
    task::{DEFAULT_POOL, SensorMode, SensorSpec},
    time::{Span, Timestamp, isoformat},
};

/// After this many pokes, only the output of the latest is logged, once the sensor ends.
const LOGGED_POKES: u32 = 10;

/// Timers do not follow a change of the system's clock, so a long wait for a moment looks at it again.
const LONGEST_NAP: TimeDelta = TimeDelta::minutes(5);

/// The errors that end a sensor even under `silent_fail`, and that `soft_fail` turns into a skip.
const VERDICTS: [&str; 3] = ["AirflowSensorTimeout", "AirflowTaskTimeout", "AirflowFailException"];

#[async_trait]
pub trait Sensor: Send {
    async fn poke(&mut self, task: &Task) -> Result<Poke, Halt>;

    /// Completes "waits for …".
    fn subject(&self, task: &Task) -> String;

    /// Whether it can rest on this worker. If not, its attempt is suspended until the next poke.
    fn can_stay(&mut self) -> bool {
        true
    }
}

pub enum Poke {
    /// With the value to return.
    Done(Option<Value>),
    /// Poke again after the interval.
    NotYet,
    /// Poke again at this moment.
    NotBefore(Timestamp),
    /// Poke again when this completes.
    Until(BoxFuture<'static, ()>),
}

/// Pokes until the sensor is done or its time is up.
pub async fn wait_for(task: &Task, spec: &SensorSpec, sensor: &mut dyn Sensor) -> Ending {
    let mut vigil = Vigil { task, spec, sensor, pokes: earlier_pokes(task), announced: false };
    loop {
        let rest = match Box::pin(vigil.turn()).await {
            ControlFlow::Continue(rest) => rest,
            ControlFlow::Break(ending) => {
                task.host.release_log();
                return ending;
            }
        };
        rest.await;
    }
}

/// The pokes that this try made before it was last suspended.
fn earlier_pokes(task: &Task) -> u32 {
    let memo = task.host.memo().filter(|memo| memo.value["try_number"] == task.attempt.try_number);
    memo.and_then(|memo| u32::try_from(memo.value["pokes"].as_u64()?).ok()).unwrap_or(0)
}

struct Vigil<'a> {
    task: &'a Task,
    spec: &'a SensorSpec,
    sensor: &'a mut dyn Sensor,
    pokes: u32,
    announced: bool,
}

impl Vigil<'_> {
    /// Pokes once, and gives either the ending or the rest before the next poke.
    async fn turn(&mut self) -> ControlFlow<Ending, BoxFuture<'static, ()>> {
        if self.pokes >= LOGGED_POKES {
            self.task.host.hold_log_back();
        }
        let next = match self.poke().await {
            Ok(Poke::Done(value)) => {
                self.task.host.log(&format!("Done waiting for {}", self.sensor.subject(self.task)));
                return ControlFlow::Break(Ok(Done { value, ..Done::default() }));
            }
            Ok(empty) => self.rest(empty),
            Err(halt) => Err(halt),
        };
        next.map_or_else(|halt| ControlFlow::Break(Err(halt)), ControlFlow::Continue)
    }

    async fn poke(&mut self) -> Result<Poke, Halt> {
        // In Airflow each poke of a rescheduled sensor is an execution of its own.
        let limit = self.task.spec().execution_timeout.filter(|_| self.spec.mode == SensorMode::Reschedule);
        let poke = self.sensor.poke(self.task);
        let found = match limit {
            Some(limit) => (tokio::time::timeout(limit.duration(), poke).await)
                .unwrap_or_else(|_| Err(Failure::past_execution_timeout(limit).into())),
            None => poke.await,
        };
        let Err(Halt::Failed(failure)) = found else { return found };
        let is_verdict = VERDICTS.contains(&&*failure.class);
        if self.spec.silent_fail && !is_verdict {
            self.task.host.log(&format!("The poke failed: {}", failure.message));
            Ok(Poke::NotYet)
        } else if self.spec.never_fail || (self.spec.soft_fail && is_verdict) {
            Err(Halt::Skipped(format!("Skipping instead of failing: {}", failure.message)))
        } else {
            Err(failure.into())
        }
    }

    fn rest(&mut self, empty: Poke) -> Result<BoxFuture<'static, ()>, Halt> {
        let (now, attempt) = (Utc::now(), &self.task.attempt);
        let began =
            if self.spec.mode == SensorMode::Reschedule { attempt.first_started_at } else { attempt.started_at };
        let deadline = began + self.spec.timeout.delta();
        if now >= deadline {
            return Err(self.timed_out());
        }
        if self.pokes == 0 {
            let (subject, deadline) = (self.sensor.subject(self.task), isoformat(&deadline));
            self.task.host.log(&format!("Waiting for {subject}, until {deadline} at the latest"));
        }
        self.pokes = self.pokes.saturating_add(1);
        let next = match empty {
            Poke::NotBefore(moment) => moment,
            _ => next_poke(self.spec, began, now),
        };
        self.give_way(next.min(deadline))?;
        let until = |moment: Timestamp| (moment.min(deadline) - now).to_std().unwrap_or(Duration::ZERO);
        Ok(match empty {
            Poke::Until(change) => {
                let change = tokio::time::timeout(until(deadline), change);
                Box::pin(async move { change.await.unwrap_or_default() })
            }
            Poke::NotBefore(moment) => Box::pin(tokio::time::sleep(until(moment.min(now + LONGEST_NAP)))),
            _ => Box::pin(tokio::time::sleep(until(next))),
        })
    }

    fn timed_out(&self) -> Halt {
        let message = format!("Gave up waiting for {} after {}", self.sensor.subject(self.task), self.spec.timeout);
        if self.spec.soft_fail {
            Halt::Skipped(message)
        } else {
            Failure::of_class("AirflowSensorTimeout", message).fatal().into()
        }
    }

    /// Gives back what a waiting sensor does not hold. A pool can be taken again only by starting anew.
    fn give_way(&mut self, next_poke: Timestamp) -> Result<(), Halt> {
        let (task, host) = (self.task, &self.task.host);
        let (hold, shown_as) = match self.spec {
            SensorSpec { deferrable: true, .. } => (Hold::Nothing, TaskState::Deferred),
            SensorSpec { mode: SensorMode::Reschedule, .. } => (Hold::Nothing, TaskState::UpForReschedule),
            _ => (Hold::NamedLimits, TaskState::Running),
        };
        let frees_pool = hold == Hold::Nothing && task.spec().pools.iter().any(|claim| &*claim.pool != DEFAULT_POOL);
        if frees_pool || !self.sensor.can_stay() {
            if self.pokes > LOGGED_POKES {
                host.hold_log_back();
            }
            let value = json!({"try_number": task.attempt.try_number, "pokes": self.pokes});
            host.set_memo(Memo { value, remote_job: false });
            let shown_as = if self.spec.deferrable { TaskState::Deferred } else { TaskState::UpForReschedule };
            return Err(Halt::Suspended { until: next_poke, shown_as, subject: self.sensor.subject(task) });
        }
        if !std::mem::replace(&mut self.announced, true) {
            host.wait(Wait { hold: hold.max(task.attempt.hold), shown_as, subject: self.sensor.subject(task) });
        }
        Ok(())
    }
}

fn next_poke(spec: &SensorSpec, began: Timestamp, now: Timestamp) -> Timestamp {
    let mut pause = spec.poke_interval.delta();
    if spec.exponential_backoff {
        // Waiting as long again as so far doubles each pause, and needs no count that a restart would lose.
        pause = (pause + (now - began).max(TimeDelta::zero())).min(spec.max_wait.unwrap_or(Span::MAX).delta());
    }
    // Pokes that are due close together share one wake-up of the worker.
    let grid = (pause / 20).min(TimeDelta::milliseconds(100));
    (now + pause).duration_round_up(grid).unwrap_or(now + pause)
}

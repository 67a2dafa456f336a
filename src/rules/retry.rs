//! How long a failed task waits before its next try.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use crate::model::{task::RetryPolicy, time::Span};

/// Backoff stops growing here, as in Airflow.
const LONGEST_BACKOFF: Span = Span::seconds(86_400);

/// The wait after try `failed_try`. With backoff it is between one and two times the doubled delay; `identity`
/// picks where, so that tasks which failed together do not all come back together.
pub fn delay(policy: &RetryPolicy, failed_try: i32, identity: impl Hash) -> Span {
    if !policy.exponential_backoff {
        return policy.delay;
    }
    let doubled = policy.delay.duration().as_secs_f64() * 2_f64.powi(failed_try.clamp(1, 64) - 1);
    let least = Duration::from_secs_f64(doubled.ceil().clamp(1.0, LONGEST_BACKOFF.duration().as_secs_f64())).as_secs();
    let mut hasher = DefaultHasher::new();
    (identity, failed_try).hash(&mut hasher);
    Span::seconds(least + hasher.finish() % least).min(LONGEST_BACKOFF).min(policy.max_delay.unwrap_or(Span::MAX))
}

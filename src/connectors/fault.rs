//! Why a call to an outside system failed, and whether and when to make it again.

use std::{error::Error, time::Duration};

use chrono::{DateTime, Utc};
use tokio::time::Instant;

use crate::model::job::Failure;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// How often a system that is down or broken is tried, which takes up to about 15 seconds.
const TRIES: u32 = 6;

/// A system that throttles is working, and is waited for much longer.
const LONGEST_THROTTLING: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Fault {
    /// In the other side's own words, where it gave any.
    pub reason: String,
    pub prospect: Prospect,
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prospect {
    /// Asking again will not help.
    Lasting,
    /// It was turned away for coming too fast, and had no effect.
    Throttled,
    /// It did not arrive or was not taken up, and had no effect.
    Unavailable,
    /// It broke off, and may have taken effect.
    Uncertain,
}

/// What making a call twice would do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeat {
    Harmless,
    /// It is made again only when it is known to have had no effect.
    Harmful,
    /// Harmless, and worth any wait: it looks at a job that goes on regardless.
    Endlessly,
}

impl Fault {
    pub fn new(prospect: Prospect, reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), prospect, retry_after: None }
    }

    pub fn lasting(reason: impl Into<String>) -> Self {
        Self::new(Prospect::Lasting, reason)
    }

    /// With the error's causes, the last of which usually says the most.
    pub fn caused_by(prospect: Prospect, error: &(dyn Error + 'static)) -> Self {
        let mut reason = error.to_string();
        for cause in std::iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string) {
            if !reason.contains(&cause) {
                reason = format!("{reason}: {cause}");
            }
        }
        Self::new(prospect, reason)
    }

    /// Of an HTTP reply, with the value of its `Retry-After` header.
    pub fn of_status(status: u16, retry_after: Option<&str>, reason: impl Into<String>) -> Self {
        let prospect = match status {
            429 => Prospect::Throttled,
            503 if retry_after.is_some() => Prospect::Throttled,
            408 | 503 => Prospect::Unavailable,
            500 | 502 | 504 => Prospect::Uncertain,
            _ => Prospect::Lasting,
        };
        Self { reason: reason.into(), prospect, retry_after: retry_after.and_then(read_retry_after) }
    }

    /// Says what was being done.
    pub fn about(self, subject: impl std::fmt::Display) -> Self {
        Self { reason: format!("{subject}: {}", self.reason), ..self }
    }
}

fn read_retry_after(text: &str) -> Option<Duration> {
    let until_date = || (DateTime::parse_from_rfc2822(text).ok()?.to_utc() - Utc::now()).to_std().ok();
    text.trim().parse().ok().map(Duration::from_secs).or_else(until_date)
}

/// The address is left out, since it may be a secret.
impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        let prospect = match &error {
            error if error.is_builder() || error.is_redirect() => Prospect::Lasting,
            error if error.is_connect() => Prospect::Unavailable,
            _ => Prospect::Uncertain,
        };
        Self::caused_by(prospect, &error.without_url())
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::new(fault.reason)
    }
}

/// Makes a call until it succeeds or is not worth making again. Each pause is announced to `log`.
pub async fn persist<T, Call>(repeat: Repeat, log: impl Fn(&str), mut call: impl FnMut() -> Call) -> Result<T, Fault>
where
    Call: Future<Output = Result<T, Fault>>,
{
    let (deadline, mut backoff, mut tries) = (Instant::now() + LONGEST_THROTTLING, FIRST_PAUSE, 0);
    loop {
        let began = Instant::now();
        let fault = match call().await {
            Ok(answer) => return Ok(answer),
            Err(fault) => fault,
        };
        // A watch that held for a while has met a new fault, not the same one again.
        if began.elapsed() > LONGEST_PAUSE {
            backoff = FIRST_PAUSE;
        }
        // The jitter keeps tasks that were turned away together from coming back together.
        let jittered = backoff.mul_f64(rand::random_range(0.5..1.0));
        let pause = fault.retry_after.unwrap_or_default().min(LONGEST_THROTTLING) + jittered;
        tries += u32::from(fault.prospect != Prospect::Throttled);
        let gives_up = match (fault.prospect, repeat) {
            (Prospect::Lasting, _) | (Prospect::Uncertain, Repeat::Harmful) => true,
            (_, Repeat::Endlessly) => false,
            _ => tries >= TRIES || Instant::now() + pause > deadline,
        };
        if gives_up {
            return Err(fault);
        }
        log(&format!("Trying again in {:.1} s: {fault}", pause.as_secs_f32()));
        tokio::time::sleep(pause).await;
        backoff = (backoff * 2).min(LONGEST_PAUSE);
    }
}

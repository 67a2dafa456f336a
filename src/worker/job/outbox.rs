//! Gathers what is new about a job into reports, and sends them one at a time.
//!
//! News waits a moment for more, so a short task sends a single report, with its outcome.

use std::{future::poll_fn, sync::Arc, task::Poll, time::Duration};

use indexmap::IndexMap;
use serde_json::Value;
use tokio::time::timeout;

use super::{Interruption, Job, State, log::Log};
use crate::{
    coordinator::CallResult,
    model::job::{Failure, Outcome, Receipt, Report},
    operators::{Host, patiently},
};

/// How long news waits for more.
const PATIENCE: Duration = Duration::from_millis(200);

/// The most output in one report. A writer waits while this much is unsent.
const CHUNK_BYTES: usize = 256 << 10;

/// XComs go in as many reports as it takes to keep each near this size.
const XCOM_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Outbox {
    news: Option<Box<News>>,
    sequence: i32,
    is_urgent: bool,
    /// Whether a report with more than output is on its way.
    is_sending_news: bool,
}

/// All but output.
#[derive(Default)]
pub(super) struct News {
    pub report: Report,
    /// With their sizes.
    pub xcoms: IndexMap<String, (Value, usize)>,
}

impl Outbox {
    pub fn is_settled(&self) -> bool {
        self.news.is_none() && !self.is_sending_news
    }
}

impl State {
    fn has_mail(&self) -> bool {
        self.outbox.news.is_some() || self.log.backlog() > 0
    }

    fn is_due(&self) -> bool {
        self.outbox.is_urgent || self.log.backlog() >= CHUNK_BYTES
    }

    /// Takes as much as one report holds. The outcome goes only with the last of everything else.
    fn next_report(&mut self) -> Report {
        self.outbox.is_sending_news = self.outbox.news.is_some();
        let News { mut report, mut xcoms } = self.outbox.news.take().map(|news| *news).unwrap_or_default();
        let mut bytes = 0;
        let fits = |(_, size): &&(Value, usize)| {
            bytes += size;
            bytes - size < XCOM_BYTES
        };
        let fitting = xcoms.values().take_while(fits).count();
        report.xcoms = xcoms.drain(..fitting).map(|(key, (value, _))| (key, value)).collect();
        report.log = self.log.take(CHUNK_BYTES);
        report.sequence = self.outbox.sequence;
        self.outbox.sequence += 1;
        if !xcoms.is_empty() || (report.outcome.is_some() && self.log.backlog() > 0) {
            let later = Report { outcome: report.outcome.take(), ..Report::default() };
            self.outbox.news = Some(Box::new(News { report: later, xcoms }));
        }
        self.outbox.is_urgent = self.outbox.news.is_some();
        report
    }
}

impl Job {
    /// Changes the state, and wakes the sender if that gives it more to do.
    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        let before = (state.has_mail(), state.is_due());
        change(&mut state);
        if before != (state.has_mail(), state.is_due()) {
            state.wake_driver();
        }
    }

    pub(super) fn post(&self, add: impl FnOnce(&mut News)) {
        self.change(|state| add(state.outbox.news.get_or_insert_default()));
    }

    /// `change` is also given the limit on the log.
    pub(super) fn change_log(&self, change: impl FnOnce(&mut Log, usize)) {
        self.change(|state| change(&mut state.log, self.welcome().limits.max_log_bytes));
    }

    #[cfg(feature = "kubernetes")]
    pub(in crate::worker) fn number_reports_from(&self, sequence: i32) {
        self.state.lock().outbox.sequence = sequence;
    }

    /// Has the news sent at once.
    pub(super) fn hurry(&self) {
        self.change(|state| state.outbox.is_urgent |= state.outbox.news.is_some());
    }

    pub(super) async fn room_in_log(&self) {
        self.until(|state| state.log.backlog() < CHUNK_BYTES).await;
    }

    /// Waits, in the job's own task, until the state is as wanted or the lease has ended.
    fn when(&self, is_wanted: fn(&State) -> bool) -> impl Future<Output = ()> {
        poll_fn(move |context| {
            let mut state = self.state.lock();
            if is_wanted(&state) || state.is_lost() {
                return Poll::Ready(());
            }
            state.wake_later(context);
            Poll::Pending
        })
    }

    /// Sends reports until the last is answered or the lease has ended.
    pub(in crate::worker) async fn ship(&self) {
        loop {
            self.when(State::has_mail).await;
            if !Box::pin(self.ship_one()).await {
                return;
            }
        }
    }

    /// Says whether more are to come.
    async fn ship_one(&self) -> bool {
        timeout(PATIENCE, self.when(State::is_due)).await.unwrap_or_default();
        if self.life.is_over() {
            self.interrupt(Interruption::Lost);
        }
        let report = Arc::new(Report { lease: self.lease, ..self.state.lock().next_report() });
        self.progress.notify_waiters();
        let answer = tokio::select! {
            biased;
            () = self.when(State::is_lost) => return false,
            answer = self.deliver(&report) => answer,
        };
        match answer {
            Ok(Receipt::Recorded) => {
                self.state.lock().outbox.is_sending_news = false;
                self.progress.notify_waiters();
                return report.outcome.is_none();
            }
            Ok(Receipt::Stale) => self.interrupt(Interruption::Lost),
            Err(refusal) => self.fail_instead(report.sequence, &refusal.to_string()).await,
        }
        false
    }

    async fn deliver(&self, report: &Arc<Report>) -> CallResult<Receipt> {
        patiently(|| self.life.worker.coordinator.report(report.clone())).await
    }

    /// A job whose report cannot be stored must not go on as if it had been, nor be left running for ever.
    async fn fail_instead(&self, sequence: i32, cause: &str) {
        tracing::error!(lease = %self.lease, cause, "the server refused a report");
        self.interrupt(Interruption::Lost);
        self.end_processes().await;
        let failure = Failure::new(format!("the server refused this task's results: {cause}"));
        let log = format!("{}\n", failure.message).into();
        let report =
            Report { lease: self.lease, sequence, log, outcome: Some(Outcome::Failed(failure)), ..Report::default() };
        if let Ok(Err(error)) = timeout(self.welcome().terms.fence_after(), self.deliver(&report.into())).await {
            tracing::error!(lease = %self.lease, %error, "the server refused the failure too");
        }
    }
}

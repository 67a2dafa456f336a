//! One job on this worker: all that its operator or Python process may ask for, and what it has to report.

mod log;
mod lookups;
mod outbox;
mod processes;

use std::{
    sync::Arc,
    task::{Context, Waker},
};

use async_trait::async_trait;
use chrono::{SecondsFormat, Utc};
use parking_lot::Mutex;
use serde_json::{Value, value::RawValue};
use tokio::sync::Notify;

use self::{log::Log, outbox::Outbox};
use super::{life::Life, process::Tree};
use crate::{
    coordinator::{CallResult, JobCalls},
    model::{
        Object,
        connection::Connection,
        ids::{LeaseId, MAX_NAME_LENGTH, VersionId},
        job::{self, Attempt, Chore, Failure, Memo, Outcome, Wait},
        json_input, limits,
        masking::Masker,
        state::Hold,
        time::Span,
        worker::Welcome,
    },
    operators::{Dag, Exit, Host, Script, patiently},
};

pub struct Job {
    pub(super) life: Arc<Life>,
    pub(super) lease: LeaseId,
    pub(super) work: Work,
    /// Learns each secret that the job is handed.
    pub masker: Masker,
    state: Mutex<State>,
    /// Tells those who wait for the state that a report was answered, or the job interrupted.
    progress: Notify,
}

#[derive(Clone)]
pub(super) enum Work {
    Attempt(Arc<Attempt>),
    Chore(Arc<Chore>),
}

/// Why work is ended before its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Interruption {
    /// On the server's order.
    Stop,
    Timeout(Span),
    /// It only waits, which another worker can do as well.
    Shutdown,
    /// Its pod is being taken away. The outcome is left to the worker that can see why.
    #[cfg(feature = "kubernetes")]
    Eviction,
    /// Its lease has ended, so nothing more is reported.
    Lost,
}

#[derive(Default)]
struct State {
    interruption: Option<Interruption>,
    /// Wakes the job's own task, which both watches for an interruption and ships the reports.
    driver: Option<Waker>,
    log: Log,
    outbox: Outbox,
    /// Present once this job has set one.
    memo: Option<Box<Memo>>,
    trees: Vec<Tree>,
    ordinals: u32,
    has_told_pid: bool,
    has_pushed: bool,
    has_left_slot: bool,
    /// Whether it can start again elsewhere at no cost, even with no remote job.
    may_be_handed_over: bool,
}

impl State {
    fn is_lost(&self) -> bool {
        self.interruption == Some(Interruption::Lost)
    }

    fn wake_driver(&mut self) {
        self.driver.take().into_iter().for_each(Waker::wake);
    }

    fn wake_later(&mut self, context: &Context) {
        self.driver.get_or_insert_with(|| context.waker().clone());
    }
}

impl Job {
    pub(super) fn new(life: Arc<Life>, lease: LeaseId, work: job::Job) -> Arc<Self> {
        let mut state = State::default();
        let work = match work {
            job::Job::Attempt(attempt) => {
                state.has_left_slot = attempt.hold != Hold::Slot;
                Work::Attempt(attempt.into())
            }
            job::Job::Chore(chore) => {
                // Stopping a remote job may take for ever, and is safe to begin again.
                state.has_left_slot = matches!(*chore, Chore::Abort(_));
                Work::Chore(chore)
            }
        };
        Arc::new(Self { life, lease, work, masker: Masker::default(), state: state.into(), progress: Notify::new() })
    }

    /// Whether the job is being stopped, and so must start nothing new.
    pub fn is_ending(&self) -> bool {
        self.state.lock().interruption.is_some() || self.life.is_over()
    }

    pub async fn until_ending(&self) {
        self.until(|state| state.interruption.is_some()).await;
    }

    #[cfg(feature = "kubernetes")]
    pub(super) async fn interruption(&self) -> Interruption {
        self.until_ending().await;
        self.state.lock().interruption.unwrap_or(Interruption::Lost)
    }

    pub(super) async fn until_lost(&self) {
        self.until(State::is_lost).await;
    }

    async fn until(&self, holds: impl Fn(&State) -> bool) {
        loop {
            let progress = self.progress.notified();
            if holds(&self.state.lock()) {
                return;
            }
            progress.await;
        }
    }

    /// The first cause stands, except that a lost lease outranks all.
    pub(super) fn interrupt(&self, cause: Interruption) {
        let mut state = self.state.lock();
        if state.interruption.is_none() || cause == Interruption::Lost {
            state.interruption = Some(cause);
            state.wake_driver();
            self.progress.notify_waiters();
        }
    }

    /// For the job's own task only.
    pub(super) fn poll_interruption(&self, context: &Context) -> Option<Interruption> {
        let mut state = self.state.lock();
        state.wake_later(context);
        state.interruption
    }

    pub(super) fn allow_hand_over(&self) {
        self.state.lock().may_be_handed_over = true;
        self.give_back_if_due();
    }

    /// A worker that shuts down does not wait for jobs that only wait.
    pub(super) fn give_back_if_due(&self) {
        if !self.life.is_draining() {
            return;
        }
        let State { has_left_slot, may_be_handed_over, interruption, .. } = *self.state.lock();
        match interruption {
            None if has_left_slot && (may_be_handed_over || self.has_remote_job()) => {
                self.interrupt(Interruption::Shutdown);
            }
            // A report would say that the remote job has stopped. Without one, another worker goes on stopping it.
            Some(Interruption::Stop | Interruption::Timeout(_)) if self.has_remote_job() => {
                self.interrupt(Interruption::Lost);
            }
            _ => {}
        }
    }

    pub(super) fn has_remote_job(&self) -> bool {
        self.memo().is_some_and(|memo| memo.remote_job)
    }

    /// Adds output to the log. It waits while the server is behind, so that memory stays bounded.
    pub async fn write(&self, output: &[u8]) {
        self.room_in_log().await;
        self.append(output);
    }

    fn append(&self, output: &[u8]) {
        self.change_log(|log, limit| log.append(output, &self.masker, limit));
    }

    /// Reads an XCom that a process sent. Its size is checked first, since a value takes far more memory than its text.
    pub fn read_xcom(&self, key: &str, json: &RawValue) -> Result<Value, Failure> {
        self.check_xcom_size(key, json.get().len())?;
        let (what, most) = (format!("the XCom `{key}`"), self.welcome().limits.max_xcom_values());
        json_input::read_value(&what, json.get(), most, "DAGWIND_MAX_XCOM_BYTES").map_err(Failure::new)
    }

    fn check_xcom_size(&self, key: &str, size: usize) -> Result<(), Failure> {
        let (what, limit) = (format!("the XCom `{key}`, in bytes,"), self.welcome().limits.max_xcom_bytes);
        limits::within(&what, size, limit, "DAGWIND_MAX_XCOM_BYTES").map_err(Failure::new)
    }

    /// The templated fields, after rendering.
    pub fn set_rendered(&self, fields: Object) {
        let mut fields = Value::Object(fields);
        self.masker.mask_json(&mut fields);
        self.post(|news| news.report.rendered = serde_json::from_value(fields).ok());
    }

    pub fn set_rendered_map_index(&self, label: String) {
        self.post(|news| news.report.rendered_map_index = Some(self.masker.mask_text(&label)));
    }

    /// Sends the last report.
    pub(super) fn close(&self, mut outcome: Outcome) {
        self.release_log();
        if let Outcome::Failed(failure) = &mut outcome {
            failure.message = self.masker.mask_text(&failure.message);
            failure.arguments.iter_mut().flatten().for_each(|argument| self.masker.mask_json(argument));
            self.log_at("ERROR", &format!("{}: {}", failure.class, failure.message));
        }
        self.change_log(|log, limit| log.finish(&self.masker, limit));
        self.post(|news| news.report.outcome = Some(outcome));
        self.hurry();
    }

    /// Sends the rest of the log, and no outcome.
    #[cfg(feature = "kubernetes")]
    pub(super) async fn fall_silent(&self, last_line: &str) {
        self.release_log();
        self.log(last_line);
        self.change_log(|log, limit| log.finish(&self.masker, limit));
        self.until(|state| state.log.backlog() == 0 || state.is_lost()).await;
        self.post(|_| ());
        tokio::select! {
            () = self.flush() => self.interrupt(Interruption::Lost),
            () = self.until_lost() => {}
        }
    }

    fn log_at(&self, level: &str, line: &str) {
        let line = format!("[{}] {level} - {line}\n", Utc::now().to_rfc3339_opts(SecondsFormat::Millis, false));
        self.change_log(|log, limit| log.append_line(&line, &self.masker, limit));
    }
}

#[async_trait]
impl Host for Job {
    fn log(&self, line: &str) {
        self.log_at("INFO", line);
    }

    fn hold_log_back(&self) {
        self.state.lock().log.hold_back();
    }

    fn release_log(&self) {
        self.change_log(Log::release);
    }

    fn push_xcom(&self, key: &str, value: Value) -> Result<(), Failure> {
        if key.chars().count() > 2 * MAX_NAME_LENGTH || key.contains('\0') {
            return Err(Failure::new(format!(
                "an XCom key has at most {} characters, and no NUL",
                2 * MAX_NAME_LENGTH
            )));
        }
        let size = value.to_string().len();
        self.check_xcom_size(key, size)?;
        limits::check_depth(&format!("the XCom `{key}`"), &value).map_err(Failure::new)?;
        self.state.lock().has_pushed = true;
        self.post(|news| drop(news.xcoms.insert(key.into(), (value, size))));
        Ok(())
    }

    fn memo(&self) -> Option<Memo> {
        let inherited = || match &self.work {
            Work::Attempt(attempt) => attempt.memo.clone(),
            Work::Chore(chore) => match &**chore {
                Chore::Abort(attempt) => attempt.memo.clone(),
                _ => None,
            },
        };
        self.state.lock().memo.as_deref().cloned().or_else(inherited)
    }

    fn set_memo(&self, memo: Memo) {
        self.state.lock().memo = Some(memo.clone().into());
        self.post(|news| news.report.memo = Some(memo));
    }

    fn wait(&self, mut wait: Wait) {
        // An alert that waits is not an attempt, and has nothing to give back.
        if let Work::Attempt(_) = self.work {
            wait.subject = self.masker.mask_text(&wait.subject);
            self.state.lock().has_left_slot = wait.hold != Hold::Slot;
            self.post(|news| news.report.wait = Some(wait));
            self.hurry();
            self.give_back_if_due();
        }
    }

    async fn flush(&self) {
        self.hurry();
        self.until(|state| state.outbox.is_settled()).await;
    }

    fn next_ordinal(&self) -> u32 {
        let mut state = self.state.lock();
        state.ordinals += 1;
        state.ordinals - 1
    }

    fn welcome(&self) -> &Welcome {
        &self.life.welcome
    }

    fn calls(&self) -> Arc<dyn JobCalls> {
        self.life.worker.coordinator.for_job(self.lease)
    }

    async fn connection(&self, conn_id: &str) -> CallResult<Option<Connection>> {
        self.find_connection(conn_id).await
    }

    async fn dag(&self, version: VersionId) -> CallResult<Arc<Dag>> {
        let worker = &self.life.worker;
        let fetch = async { patiently(|| worker.coordinator.version(version)).await.map(Dag::new) };
        worker.dags.get(version, fetch).await
    }

    async fn shell(&self, script: Script<'_>) -> Result<Exit, Failure> {
        self.run_shell(script).await
    }
}

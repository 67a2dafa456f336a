//! Answers what a fork asks, from its job until its result.

use std::{io, os::fd::OwnedFd, sync::Arc, time::Duration};

use nix::sys::signal::Signal;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};
use tokio::{io::unix::AsyncFd, net::unix::pipe, sync::SemaphorePermit};
use tokio_util::codec::LengthDelimitedCodecError;

use super::{
    Python,
    channel::{Channel, Number},
    fork::{Ends, Fork, Parent},
    parents::Origin,
    protocol::{Call, Message, Request, Unquoted},
    sensing,
};
use crate::{
    coordinator::{CallError, CallResult, JobCall},
    model::{
        job::{Failure, Reads, Wait},
        masking,
        state::{Hold, TaskState},
    },
    operators::{self, Halt, Host, Task, patiently},
    template::{self, Dialect},
    worker::{
        Job,
        process::{self, Tree},
    },
};

/// How long after a fork's exit its socket is still read. A process that it forked may hold the socket open for ever.
const LAST_FRAMES: Duration = Duration::from_millis(250);

pub struct Conversation<'a> {
    python: &'a Python,
    pub job: &'a Arc<Job>,
    task: Option<&'a Task>,
    channel: Channel,
    pid: i32,
    parent: Arc<Parent>,
    exit: AsyncFd<OwnedFd>,
    pub tree: Tree,
    /// What it has asked the server for.
    pub reads: Reads,
    /// Held while it waits without a slot.
    kept: Option<SemaphorePermit<'a>>,
}

/// A message that ends a stretch of questions.
pub enum Turn {
    Done(Box<RawValue>),
    Poked(Number, Result<bool, Failure>),
}

/// How a chore, which cannot skip or be suspended, reports a halt.
pub fn as_failure(halt: Halt) -> Failure {
    match halt {
        Halt::Failed(failure) => failure,
        Halt::Skipped(reason) => Failure::of_class("AirflowSkipException", reason),
        Halt::Suspended { subject, .. } => Failure::new(format!("only a task can wait for {subject}")),
    }
}

fn garbled(cause: impl std::fmt::Display) -> Failure {
    Failure::new(format!("the task's Python process sent what the worker cannot read: {cause}"))
}

fn unreadable(error: io::Error) -> Failure {
    if error.get_ref().is_some_and(|cause| cause.is::<LengthDelimitedCodecError>()) {
        return garbled("a value far past the limit of an XCom (DAGWIND_MAX_XCOM_BYTES)");
    }
    garbled(error)
}

impl<'a> Conversation<'a> {
    /// Gives a fresh fork its job. The caller reads its output.
    pub async fn begin(
        python: &'a Python,
        job: &'a Arc<Job>,
        task: Option<&'a Task>,
        origin: &Origin,
        request: &Request<'_>,
    ) -> Result<(Self, pipe::Receiver), Failure> {
        let Fork { pid, ends: Ends { mut channel, output }, parent } =
            python.parents.fork(origin, job.welcome()).await?;
        let gone = |error: io::Error| Failure::new(format!("the Python process cannot be given its job: {error}"));
        let exit = process::watch_exit(pid).map_err(gone)?;
        let tree = job.adopt(pid)?;
        let limits = job.welcome().limits;
        channel.accept_frames_up_to(limits.max_xcom_bytes.saturating_add(limits.max_bundle_bytes));
        channel.send(request).await.map_err(gone)?;
        parent.keep_spare().await;
        Ok((Self { python, job, task, channel, pid, parent, exit, tree, reads: Reads::default(), kept: None }, output))
    }

    pub fn parent(&self) -> Arc<Parent> {
        self.parent.clone()
    }

    pub async fn result<T: DeserializeOwned>(&mut self) -> Result<T, Halt> {
        match self.next_turn().await? {
            Turn::Done(result) => Ok(serde_json::from_str(result.get()).map_err(garbled)?),
            Turn::Poked(..) => Err(garbled("a poke that nobody asked for").into()),
        }
    }

    pub async fn next_turn(&mut self) -> Result<Turn, Halt> {
        loop {
            match self.receive().await? {
                (_, Message::Done(result)) => return Ok(Turn::Done(result)),
                (number, Message::Poked(found)) => return Ok(Turn::Poked(number, found)),
                (_, Message::Rendered(fields)) => self.job.set_rendered(fields),
                (_, Message::MapIndex(label)) => self.job.set_rendered_map_index(label),
                (number, Message::Sense(spec)) => {
                    if let Some(result) = Box::pin(sensing::wait_for(self, number, spec)).await? {
                        return Ok(Turn::Done(result));
                    }
                }
                (number, Message::Call(call)) => {
                    if let Some(answer) = unless_ending(self.job, Box::pin(self.answer(call))).await {
                        self.reply(number, answer).await?;
                    }
                }
                _ => return Err(garbled("a message that is only for a parent").into()),
            }
        }
    }

    async fn receive(&mut self) -> Result<(Number, Message), Failure> {
        let exited = async {
            self.exit.readable().await.map(drop).unwrap_or_default();
            tokio::time::sleep(LAST_FRAMES).await;
        };
        let received = tokio::select! {
            biased;
            received = self.channel.receive() => received.map_err(unreadable)?,
            () = exited => None,
        };
        if let Some(message) = received {
            return Ok(message);
        }
        let how = match self.parent().status(self.pid).await {
            Some(code @ 0..) => format!("exited with {code}"),
            Some(signal) => match Signal::try_from(-signal) {
                Ok(Signal::SIGKILL) => "was killed by SIGKILL, as happens when memory runs out,".into(),
                Ok(signal) => format!("was killed by {signal}"),
                Err(_) => format!("was killed by signal {}", -signal),
            },
            None => "closed its socket to the worker".into(),
        };
        Err(Failure::new(format!("the Python process {how} before it had finished")))
    }

    /// A failure or a skip is raised in Python. A suspension ends the conversation, and so the process.
    pub async fn reply(&mut self, number: Number, answer: Result<Value, Halt>) -> Result<(), Halt> {
        let answer = match answer {
            Err(suspended @ Halt::Suspended { .. }) => return Err(suspended),
            answer => answer.map_err(as_failure),
        };
        // If the process has ended, the next read finds that out, and how.
        self.channel.send(&(number, answer)).await.unwrap_or_default();
        Ok(())
    }

    pub fn task(&self) -> Result<&'a Task, Failure> {
        self.task.ok_or_else(|| Failure::new("this works only while a task runs, and not while its file is read"))
    }

    /// Whether the process may wait without a slot.
    pub fn may_be_kept(&mut self) -> bool {
        self.kept = self.kept.take().or_else(|| self.python.kept.try_acquire().ok());
        self.kept.is_some()
    }

    async fn answer(&mut self, call: Call) -> Result<Value, Halt> {
        let job = self.job;
        Ok(match call {
            Call::Query(query) => self.query(query).await.map_err(raised)?,
            Call::Push(key, value) => job.push_xcom(&key, job.read_xcom(&key, &value)?).map(|()| Value::Null)?,
            Call::Context(()) => self.task()?.context().to_json(),
            Call::Mask { name, value } => {
                if name.as_deref().is_none_or(masking::is_sensitive) {
                    job.masker.add(&value);
                }
                Value::Null
            }
            Call::Quote { text, syntax, conn_id } => {
                let segments = match text {
                    Unquoted::Segments(segments) => segments,
                    Unquoted::FromTask(text) => self.task()?.context().segments_of(&text),
                };
                let connection = match conn_id {
                    Some(conn_id) => job.connection(&conn_id).await?,
                    None => None,
                };
                let dialect = connection.map_or(Dialect::Unknown, |connection| Dialect::of(&connection.conn_type));
                template::quote(&segments, syntax, dialect).map_err(Failure::new)?.into()
            }
            Call::Branch(follow) => json!(self.task()?.skipped_by_branch(&follow)?),
            Call::Run(order) => {
                let done = operators::run(self.task()?, &order.operator, &order.arguments, order.sensor).await?;
                json!({"value": done.value, "skip": done.skip})
            }
            Call::Poke(order) => operators::poke(self.task()?, &order.operator, &order.arguments).await?.into(),
            Call::Observe(order) => operators::observe(self.task()?, &order.operator, &order.arguments).await?,
            Call::Defer(subject) => {
                if self.may_be_kept() {
                    job.wait(Wait { hold: Hold::Nothing, shown_as: TaskState::Deferred, subject });
                }
                Value::Null
            }
            Call::Environment(wish) => self.python.environments.of_wish(wish).await?.to_string_lossy().into(),
        })
    }

    async fn query(&mut self, query: Value) -> CallResult<Value> {
        let read = || JobCall::deserialize(&query).map_err(|error| CallError::Refused(error.to_string()));
        let job = self.job;
        Ok(match read()? {
            JobCall::Variable { key } => {
                let value = job.variable(&key).await;
                self.reads.variables.push(key);
                json!(value?)
            }
            JobCall::Connection { conn_id } => {
                let connection = job.connection(&conn_id).await;
                self.reads.connections.push(conn_id);
                json!(connection?)
            }
            JobCall::SetVariable { key, value, description } => {
                json!(job.set_variable(&key, &value, description.as_deref()).await?)
            }
            JobCall::Xcoms { query } => json!(job.xcoms(query).await?),
            _ => {
                self.reads.outside = true;
                let calls = job.calls();
                patiently(|| async { read()?.answer(&*calls).await }).await?
            }
        })
    }
}

/// Leaves a question unanswered when the job is stopped. The signal makes the process give it up, and what it asks
/// as it cleans up must not wait behind it.
pub async fn unless_ending<T>(job: &Job, answer: impl Future<Output = T>) -> Option<T> {
    if job.is_ending() {
        return Some(answer.await);
    }
    tokio::select! {
        biased;
        () = job.until_ending() => None,
        answer = answer => Some(answer),
    }
}

fn raised(error: CallError) -> Failure {
    match error {
        CallError::NotFound(message) => Failure::of_class("AirflowNotFoundException", message),
        CallError::Conflict(message) => Failure::of_class("DagRunAlreadyExists", message),
        other => other.into(),
    }
}

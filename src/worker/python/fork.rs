//! A warm interpreter, and the forks that it makes. Either ends when the worker closes its socket.

use std::{io, os::fd::OwnedFd, sync::Arc, time::Duration};

use tokio::{io::AsyncReadExt, net::unix::pipe, sync::Mutex, time::timeout};

use super::{
    channel::Channel,
    protocol::{Message, ParentRequest},
};

/// How long a fork whose socket has closed is given to end.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);

/// How much of a process's output is kept to explain its failure.
const TAIL_BYTES: usize = 4096;

/// The worker's ends of a process's socket and output.
pub struct Ends {
    pub channel: Channel,
    pub output: pipe::Receiver,
}

impl Ends {
    /// With the process's own ends, in the same order.
    pub fn new() -> io::Result<(Self, [OwnedFd; 2])> {
        let (channel, socket) = Channel::pair()?;
        let (reader, writer) = io::pipe()?;
        Ok((Self { channel, output: pipe::Receiver::from_owned_fd(reader.into())? }, [socket, writer.into()]))
    }
}

/// Reads output that belongs in no log, and keeps its end in `tail`.
pub async fn keep_tail(output: &mut pipe::Receiver, tail: &mut Vec<u8>) {
    while output.read_buf(tail).await.is_ok_and(|read| read > 0) {
        tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
        tail.reserve(TAIL_BYTES);
    }
}

/// A process that has run no user code, and waits for its job.
pub struct Fork {
    pub pid: i32,
    pub ends: Ends,
    pub parent: Arc<Parent>,
}

pub struct Parent(Mutex<Line>);

struct Line {
    control: Channel,
    /// A fork that was asked for ahead of its job.
    spare: Option<Ends>,
}

impl Line {
    async fn ask_for_fork(&mut self) -> io::Result<Ends> {
        let (ends, theirs) = Ends::new()?;
        self.control.knock(&theirs).await?;
        Ok(ends)
    }

    async fn request(&mut self, request: ParentRequest) -> io::Result<()> {
        self.control.knock(&[]).await?;
        self.control.send(&request).await
    }
}

impl Parent {
    pub fn new(control: Channel) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Line { control, spare: None })))
    }

    pub async fn fork(self: &Arc<Self>) -> io::Result<Fork> {
        let mut ends = {
            let mut line = self.0.lock().await;
            match line.spare.take() {
                Some(spare) => spare,
                None => line.ask_for_fork().await?,
            }
        };
        match ends.channel.receive().await? {
            Some((_, Message::Pid(pid))) if !ends.channel.is_closed() => Ok(Fork { pid, ends, parent: self.clone() }),
            _ => Err(io::Error::other("the process ended before it was given its job")),
        }
    }

    /// Has the next fork made while the last one works. If that fails, so does the next [`Parent::fork`].
    pub async fn keep_spare(&self) {
        let mut line = self.0.lock().await;
        if line.spare.is_none() {
            line.spare = line.ask_for_fork().await.ok();
        }
    }

    /// Spares later forks the import of these modules.
    pub fn preload(self: Arc<Self>, modules: Vec<String>) {
        if !modules.is_empty() {
            tokio::spawn(async move {
                let mut line = self.0.lock().await;
                line.request(ParentRequest::Preload(modules)).await?;
                line.spare = Some(line.ask_for_fork().await?);
                io::Result::Ok(())
            });
        }
    }

    /// How a fork ended: its exit code, or its signal negated.
    pub async fn status(self: Arc<Self>, pid: i32) -> Option<i32> {
        // As a task of its own it always reads its answer, which the next question would otherwise get.
        let ask = tokio::spawn(async move {
            let mut line = self.0.lock().await;
            line.request(ParentRequest::Status(pid)).await.ok()?;
            match line.control.receive().await {
                Ok(Some((_, Message::Status(status)))) => Some(status),
                _ => None,
            }
        });
        timeout(EXIT_PATIENCE, ask).await.ok()?.ok()?
    }
}

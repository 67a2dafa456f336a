//! Telling other replicas that there are new steps. These are only hints: each replica also looks every second.

use std::{
    io::{self, Read, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::store::{
    StoreResult,
    listener::{Listener, Notice},
};

const HEARTBEAT: Duration = Duration::from_secs(10);
/// A peer that has been silent this long is gone.
const SILENCE: Duration = Duration::from_secs(35);
/// `NOTIFY` takes a lock that all commits share, so hints that come closer together than this are merged.
const SPACING: Duration = Duration::from_millis(2);

pub(super) struct Peers {
    bell: UnixStream,
    exist: Arc<AtomicBool>,
}

impl Peers {
    /// `on_news` is called when a peer may have made steps; it returns false once nobody cares.
    pub fn start(url: String, on_news: impl Fn() -> bool + Send + 'static) -> io::Result<Self> {
        let (bell, rung) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        let exist = Arc::new(AtomicBool::new(false));
        let line = Line { rung, exist: exist.clone(), on_news: Box::new(on_news) };
        thread::Builder::new().name("peers".into()).spawn(move || {
            while let Err(error) = Listener::connect(&url).and_then(|listener| line.attend(&listener)) {
                tracing::debug!(%error, "listening for other replicas");
                thread::sleep(Duration::from_millis(500));
            }
        })?;
        Ok(Self { bell, exist })
    }

    /// Has the others told, if there are any. A replica that is alone sends nothing.
    pub fn ring(&self) {
        if self.exist.load(Ordering::Relaxed) {
            // A full buffer means that it is ringing already.
            let _ = (&self.bell).write(&[0]);
        }
    }
}

struct Line {
    rung: UnixStream,
    exist: Arc<AtomicBool>,
    on_news: Box<dyn Fn() -> bool + Send>,
}

impl Line {
    /// Returns when the scheduler has stopped.
    fn attend(&self, listener: &Listener) -> StoreResult<()> {
        listener.send(Notice::Hello)?;
        let (mut last_sent, mut last_heard) = (Instant::now(), None);
        loop {
            let notices = listener.receive()?;
            if !notices.is_empty() {
                last_heard = Some(Instant::now());
                if !(self.on_news)() {
                    return Ok(());
                }
            }
            self.exist.store(last_heard.is_some_and(|heard| heard.elapsed() < SILENCE), Ordering::Relaxed);
            let is_greeted = notices.contains(&Notice::Hello);
            let patience = if is_greeted { Duration::ZERO } else { HEARTBEAT.saturating_sub(last_sent.elapsed()) };
            let mut sockets =
                [self.rung.as_fd(), listener.socket()].map(|socket| PollFd::new(socket, PollFlags::POLLIN));
            let ready = poll(&mut sockets, PollTimeout::try_from(patience).unwrap_or(PollTimeout::MAX));
            let is_rung = sockets[0].any() == Some(true);
            if is_rung {
                thread::sleep(SPACING.saturating_sub(last_sent.elapsed()));
                if matches!((&self.rung).read(&mut [0; 4096]), Ok(0)) {
                    return Ok(());
                }
            }
            if is_rung || is_greeted || ready == Ok(0) {
                listener.send(Notice::Here)?;
                last_sent = Instant::now();
            }
        }
    }
}

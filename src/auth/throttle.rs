//! Checking passwords: quickly for those who know theirs, slowly for those who guess.
//!
//! Argon2 is too slow for every request, so a password that passed is remembered for a while, as a keyed hash. That
//! memory would answer guesses just as quickly. So once an address has guessed wrong at a user a few times, its tries
//! at that user wait in a line, and each wrong one delays the next. The right password is never locked out. It even
//! skips the line on a connection that has shown it before.

use std::{
    collections::{HashMap, VecDeque},
    net::{IpAddr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::Instant};

use super::{keyed_hash, passwords};
use crate::model::accounts::User;

/// How long a good password, and a line's wrong guesses, are remembered.
const MEMORY: Duration = Duration::from_secs(600);
const FREE_GUESSES: u32 = 10;
const DELAY_PER_GUESS: Duration = Duration::from_millis(5);
const LONGEST_DELAY: Duration = Duration::from_secs(1);
const LONGEST_LINE: usize = 64;
/// Names of no user share this many lines for each address, so that making names up costs no memory.
const LINES_FOR_STRANGERS: u8 = 16;
/// A client that keeps sending an outdated password is not guessing, so the last few wrong ones count once.
const REMEMBERED_MISTAKES: usize = 8;

/// The keyed hash of a name, a password and the stored hash that it was tried against.
type Proof = [u8; 32];

/// The other end of a connection. Clones stand for the same connection.
#[derive(Clone, Default)]
pub struct Peer {
    address: Option<IpAddr>,
    shown: Arc<Mutex<Option<Proof>>>,
}

impl Peer {
    pub fn at(self, address: Option<SocketAddr>) -> Self {
        // One machine usually has a whole /64.
        let network = |address: SocketAddr| match address.ip().to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        Self { address: address.map(network), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Right, and checked against the stored hash just now.
    Verified,
    /// Right, as it was a short while ago.
    Remembered,
    /// Wrong, and checked against the stored hash just now.
    Wrong,
    StillWrong,
    /// Wrong or not looked at, after too many wrong guesses.
    Throttled,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Target {
    User(i64),
    Stranger(u8),
}

type LineId = (Option<IpAddr>, Target);

struct Line {
    /// Tries that were not known to be right. They count from their arrival, so hanging up early hides none.
    guesses: u32,
    last_guess: Instant,
    mistakes: VecDeque<Proof>,
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl Line {
    fn new() -> Self {
        Self { guesses: 0, last_guess: Instant::now(), mistakes: VecDeque::new(), turn: Arc::default() }
    }

    fn count_guess(&mut self) {
        self.guesses = self.guesses.saturating_add(1);
        self.last_guess = Instant::now();
    }

    fn opens_at(&self) -> Instant {
        self.last_guess + (DELAY_PER_GUESS * self.guesses.saturating_sub(FREE_GUESSES)).min(LONGEST_DELAY)
    }

    fn waiting(&self) -> usize {
        Arc::strong_count(&self.turn) - 1
    }
}

#[derive(Default)]
struct Memory {
    verified: HashMap<Target, (Proof, Instant)>,
    lines: HashMap<LineId, Line>,
    swept: Option<Instant>,
}

impl Memory {
    fn knows(&self, target: Target, proof: Proof) -> bool {
        self.verified.get(&target).is_some_and(|&(known, since)| known == proof && since.elapsed() < MEMORY)
    }

    fn line(&mut self, id: LineId) -> &mut Line {
        self.lines.entry(id).or_insert_with(Line::new)
    }

    fn sweep(&mut self) {
        if self.swept.is_none_or(|swept| swept.elapsed() > MEMORY / 10) {
            self.lines.retain(|_, line| line.waiting() > 0 || line.last_guess.elapsed() < MEMORY);
            self.verified.retain(|_, (_, since)| since.elapsed() < MEMORY);
            self.swept = Some(Instant::now());
        }
    }

    /// Answers at once where that is safe, or else gives a place in line.
    fn arrive(&mut self, id: LineId, proof: Proof, shown_before: bool) -> Result<Verdict, Place> {
        self.sweep();
        let suspect = self.lines.get(&id).is_some_and(|line| line.guesses >= FREE_GUESSES);
        if (shown_before || !suspect) && self.knows(id.1, proof) {
            return Ok(Verdict::Remembered);
        }
        let line = self.line(id);
        if line.mistakes.contains(&proof) {
            return Ok(Verdict::StillWrong);
        }
        if line.guesses > FREE_GUESSES && line.waiting() >= LONGEST_LINE && !shown_before {
            return Ok(Verdict::Throttled);
        }
        if !suspect {
            line.count_guess();
        }
        Err(Place { turn: line.turn.clone(), counted: !suspect })
    }

    /// At the head of the line: the verdict, if it takes no hashing.
    fn recall(&mut self, id: LineId, proof: Proof, counted: bool) -> Option<Verdict> {
        let known = self.knows(id.1, proof);
        let line = self.line(id);
        if known || line.mistakes.contains(&proof) {
            line.guesses = line.guesses.saturating_sub(counted.into());
            return Some(if known { Verdict::Remembered } else { Verdict::StillWrong });
        }
        if !counted {
            line.count_guess();
        }
        None
    }

    fn learn(&mut self, id: LineId, proof: Proof, right: bool) -> Verdict {
        let line = self.line(id);
        if right {
            line.guesses = line.guesses.saturating_sub(1);
            self.verified.insert(id.1, (proof, Instant::now()));
            return Verdict::Verified;
        }
        line.mistakes.push_front(proof);
        line.mistakes.truncate(REMEMBERED_MISTAKES);
        if line.guesses > FREE_GUESSES { Verdict::Throttled } else { Verdict::Wrong }
    }
}

struct Place {
    turn: Arc<tokio::sync::Mutex<()>>,
    counted: bool,
}

pub struct Logins {
    /// Never leaves this process.
    key: [u8; 32],
    memory: Mutex<Memory>,
    /// Hashing gets half of the cores at most.
    hashers: Arc<Semaphore>,
}

impl Default for Logins {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { key: rand::random(), memory: Mutex::default(), hashers: Arc::new(Semaphore::new(cores.div_ceil(2))) }
    }
}

impl Logins {
    /// `user` is whom `username` names, if anyone.
    pub async fn check(&self, peer: &Peer, username: &str, password: &str, user: Option<&User>) -> Verdict {
        let stored = user.map(|user| user.profile.password_hash.as_str());
        let parts = [stored.unwrap_or(username).as_bytes(), b"\0", password.as_bytes()];
        let proof = keyed_hash(&self.key, &parts);
        let stranger = || Target::Stranger(keyed_hash(&self.key, &[username.as_bytes()])[0] % LINES_FOR_STRANGERS);
        let id = (peer.address, user.map_or_else(stranger, |user| Target::User(user.id)));
        // Taken, not read: a proxy's connection carries many callers, and a guess on it must use up its standing.
        let shown_before = peer.shown.lock().take() == Some(proof);
        let arrival = self.memory.lock().arrive(id, proof, shown_before);
        let verdict = match arrival {
            Ok(verdict) => verdict,
            Err(place) => self.check_in_turn(place, id, proof, password, stored).await,
        };
        if matches!(verdict, Verdict::Verified | Verdict::Remembered) {
            *peer.shown.lock() = Some(proof);
        }
        verdict
    }

    async fn check_in_turn(
        &self,
        place: Place,
        id: LineId,
        proof: Proof,
        password: &str,
        stored: Option<&str>,
    ) -> Verdict {
        let _turn = place.turn.lock().await;
        let opens_at = self.memory.lock().line(id).opens_at();
        tokio::time::sleep_until(opens_at).await;
        let recalled = self.memory.lock().recall(id, proof, place.counted);
        if let Some(verdict) = recalled {
            return verdict;
        }
        let (password, stored) = (password.to_owned(), stored.map(str::to_owned));
        let right = self.hashing(move || passwords::verify(&password, stored.as_deref())).await;
        self.memory.lock().learn(id, proof, right)
    }

    pub async fn hash(&self, password: String) -> anyhow::Result<String> {
        self.hashing(move || passwords::hash(&password)).await
    }

    async fn hashing<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let permit = self.hashers.clone().acquire_owned().await;
        let work = move || {
            let _permit = permit;
            work()
        };
        tokio::task::spawn_blocking(work).await.expect("hashing neither panics nor is cancelled")
    }
}

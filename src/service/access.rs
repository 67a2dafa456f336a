//! Turning credentials into a caller, from a copy of the accounts that follows the database.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use diesel::PgConnection;
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, sleep},
};

use super::{Error, Kind, Result, Service};
use crate::{
    auth::{Caller, Credential, Directory, Logins, Method, Peer, TOKEN_PREFIX, Verdict, jwt},
    model::{event::Event, time::Timestamp, touched::Topic},
    scheduler::{Signal, now},
    store::{self, StoreResult, steps::Announcement},
};

/// How soon a duty tries again when the database cannot be reached.
pub(super) const RETRY_AFTER: Duration = Duration::from_millis(250);

pub(super) struct Access {
    directory: watch::Sender<Arc<Directory>>,
    /// When the last look at the database began.
    checked: Mutex<Instant>,
    news: parking_lot::Mutex<News>,
    pub(super) logins: Logins,
}

/// Changes of the accounts that this replica has heard of, and those that its copy has.
struct News {
    signal: Signal,
    heard: u64,
    taken_in: u64,
}

impl News {
    fn heard(&mut self) -> u64 {
        self.heard += u64::from(self.signal.has_fired());
        self.heard
    }

    fn is_pending(&mut self) -> bool {
        self.heard() > self.taken_in
    }
}

impl Access {
    /// `signal` is of [`Topic::Access`].
    pub(super) fn new(directory: Directory, signal: Signal) -> Self {
        let directory = watch::Sender::new(Arc::new(directory));
        let news = News { signal, heard: 0, taken_in: 0 }.into();
        Self { directory, checked: Mutex::new(Instant::now()), news, logins: Logins::default() }
    }

    fn directory(&self) -> Arc<Directory> {
        self.directory.borrow().clone()
    }
}

/// `known` if it is still current. The caller sees to it that nothing changes meanwhile.
fn current(conn: &mut PgConnection, known: Arc<Directory>) -> StoreResult<Arc<Directory>> {
    if store::accounts::version(conn)? == known.version {
        return Ok(known);
    }
    Ok(Arc::new(Directory::new(store::accounts::load(conn)?)))
}

fn unauthenticated(detail: impl Into<String>) -> Error {
    Error::new(Kind::Unauthenticated, detail)
}

impl Service {
    /// `authorization` is the value of that header.
    pub async fn authenticate(&self, authorization: Option<&str>, peer: &Peer) -> Result<Caller> {
        let (scheme, value) = authorization.and_then(|header| header.trim().split_once(' ')).unwrap_or_default();
        let value = value.trim_start();
        if scheme.eq_ignore_ascii_case("basic") {
            self.accepts(Method::Basic)?;
            let pair = BASE64_STANDARD.decode(value).ok().and_then(|pair| String::from_utf8(pair).ok());
            let (username, password) = pair
                .as_deref()
                .and_then(|pair| pair.split_once(':'))
                .ok_or_else(|| unauthenticated("basic credentials are `name:password` in UTF-8, encoded in base64"))?;
            self.check_password(username, password, peer).await
        } else if !scheme.eq_ignore_ascii_case("bearer") {
            Err(unauthenticated("send credentials in the Authorization header, as `Basic` or `Bearer`"))
        } else if value.starts_with(TOKEN_PREFIX) {
            self.accepts(Method::Token)?;
            self.find_bearer(|directory| directory.bearer_of(value).cloned()).await
        } else {
            self.accepts(Method::Jwt)?;
            let claims = jwt::verify(&self.keyring, value).ok_or_else(unknown_token)?;
            self.find_bearer(|directory| claims.caller(directory)).await
        }
    }

    /// Gives a JWT, and its end, for a password.
    pub async fn log_in(&self, username: &str, password: &str, peer: &Peer) -> Result<(String, Timestamp)> {
        self.accepts(Method::Jwt)?;
        let caller = self.check_password(username, password, peer).await?;
        let expires_at = chrono::SubsecRound::trunc_subsecs(now() + self.settings.auth.jwt_lifetime.delta(), 0);
        let token = jwt::issue(&self.keyring, &caller, expires_at);
        Ok((token.ok_or_else(|| Error::internal("a JWT could not be signed"))?, expires_at))
    }

    fn accepts(&self, method: Method) -> Result<()> {
        if self.settings.auth.auth_methods.contains(&method) {
            return Ok(());
        }
        Err(unauthenticated(format!("this server does not accept `{method}` credentials (DAGWIND_AUTH_METHODS)")))
    }

    async fn find_bearer(&self, find: impl Fn(&Directory) -> Option<Caller>) -> Result<Caller> {
        let caller = match find(&*self.known_directory().await?) {
            Some(caller) => caller,
            // Another replica may have made it a moment ago.
            None => find(&*self.fresh_directory().await?).ok_or_else(unknown_token)?,
        };
        if caller.expires_at().is_some_and(|end| end <= now()) { Err(unknown_token()) } else { Ok(caller) }
    }

    pub(super) async fn check_password(&self, username: &str, password: &str, peer: &Peer) -> Result<Caller> {
        let known = self.known_directory().await?;
        let refusal = match self.check_password_in(&known, username, password, peer).await {
            Err(refusal) if refusal.kind == Kind::Unauthenticated => refusal,
            result => return result,
        };
        // Another replica may have set it a moment ago.
        match self.fresh_directory().await {
            Ok(fresh) if fresh.version != known.version => {
                self.check_password_in(&fresh, username, password, peer).await
            }
            _ => Err(refusal),
        }
    }

    async fn check_password_in(
        &self,
        known: &Directory,
        username: &str,
        password: &str,
        peer: &Peer,
    ) -> Result<Caller> {
        let user = known.user_named(username).filter(|user| user.profile.active);
        let verdict = self.access.logins.check(peer, username, password, user).await;
        if let (Some(user), Verdict::Verified | Verdict::Wrong) = (user, verdict) {
            let (db, user) = (self.db.clone(), user.id);
            tokio::spawn(async move {
                db.run(move |conn| store::accounts::note_login(conn, user, verdict == Verdict::Verified)).await
            });
        }
        let login = user.map(|user| Credential::Login { user: user.id, epoch: user.profile.epoch });
        let caller = match verdict {
            // The check may have waited in line, so the rights are looked up again.
            Verdict::Verified | Verdict::Remembered => login.and_then(|it| self.access.directory().caller(it).cloned()),
            Verdict::Wrong | Verdict::StillWrong => None,
            Verdict::Throttled => {
                return Err(Error::new(Kind::TooManyRequests, "too many wrong passwords have come from this address"));
            }
        };
        caller.ok_or_else(|| unauthenticated("the user name or the password is wrong"))
    }

    /// Ends when a wait or a stream must: the credentials are over, the caller has lost a right, or the server stops.
    pub fn access_ends(&self, caller: &Caller) -> impl Future<Output = Error> + Send + use<> {
        let (caller, stopping) = (caller.clone(), self.stopping.clone());
        let mut directories = self.access.directory.subscribe();
        async move {
            let left = caller.expires_at().map(|end| (end - now()).to_std().unwrap_or_default());
            let is_lost = |directory: &Arc<Directory>| {
                !directory.caller(caller.credential()).is_some_and(|current| current.covers(&caller))
            };
            let lost = async { drop(directories.wait_for(is_lost).await) };
            tokio::select! {
                () = stopping.cancelled() => Error::new(Kind::Unavailable, "the server is stopping"),
                () = sleep(left.unwrap_or_default()), if left.is_some() => unauthenticated("the token has expired"),
                () = lost, if caller.credential() != Credential::System => {
                    unauthenticated("the credentials were withdrawn, or have lost rights")
                }
            }
        }
    }

    /// The accounts with every change that this replica has heard of. That takes no query, but for just after one.
    async fn known_directory(&self) -> Result<Arc<Directory>> {
        let is_pending = self.access.news.lock().is_pending();
        if is_pending { self.fresh_directory().await } else { Ok(self.access.directory()) }
    }

    /// The accounts with every change that was committed before this call. Calls at the same time share one query.
    pub(super) async fn fresh_directory(&self) -> Result<Arc<Directory>> {
        let asked = Instant::now();
        let mut checked = self.access.checked.lock().await;
        if *checked <= asked {
            let (began, heard, known) = (Instant::now(), self.access.news.lock().heard(), self.access.directory());
            let read = move |conn: &mut PgConnection| {
                conn.build_transaction().repeatable_read().read_only().run(|conn| current(conn, known))
            };
            let fresh = self.db.run(read).await?;
            self.access
                .directory
                .send_if_modified(|held| !Arc::ptr_eq(&std::mem::replace(held, fresh.clone()), &fresh));
            self.access.news.lock().taken_in = heard;
            *checked = began;
        }
        Ok(self.access.directory())
    }

    /// Keeps this replica's copy of the accounts current.
    pub(super) async fn follow_accounts(self) {
        let mut changed = self.scheduler.subscribe(Topic::Access);
        loop {
            match self.fresh_directory().await {
                Ok(_) => changed.fired().await,
                Err(_) => sleep(RETRY_AFTER).await,
            }
        }
    }

    /// Changes users, roles or tokens. `change` sees them as they are, and gives the entry for the audit log too.
    pub(super) async fn change_accounts<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut PgConnection, &Directory) -> Result<(T, Event)> + Send + 'static,
    ) -> Result<(T, Arc<Directory>)> {
        let known = self.access.directory();
        let work = move |conn: &mut PgConnection, announcement: &mut Announcement| -> Result<T> {
            let directory = current(conn, known)?;
            let (result, audit) = change(conn, &directory)?;
            announcement.touched.topics.insert(Topic::Access);
            announcement.events.push(audit);
            Ok(result)
        };
        Ok((self.scheduler.transact(work).await?, self.fresh_directory().await?))
    }
}

fn unknown_token() -> Error {
    unauthenticated("the token is not this server's, has expired or was revoked")
}

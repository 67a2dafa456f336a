//! Passwords and JWTs.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use dagwind::{
    auth::{Logins, Peer, Verdict, passwords},
    model::accounts::{Profile, User},
};
use serde_json::json;

use super::{Events, USER_PASSWORD, assert_refused, log_in, user_in_role, with_jwt};
use crate::support::{Client, PASSWORD, Server, eventually};

#[tokio::test]
async fn each_kind_of_credential_can_be_switched_off() {
    let only_jwt = Server::with(&[("DAGWIND_AUTH_METHODS", "jwt")]).await;
    let only_basic = only_jwt.replica(&[("DAGWIND_AUTH_METHODS", "basic")]).await;
    let mut bearer = with_jwt(&only_jwt, "admin", PASSWORD).await;
    bearer.get("/pools").await.ok();
    assert_refused(&only_jwt.get("/pools").await, 401, "`basic`");
    only_basic.get("/pools").await.ok();
    assert_refused(&log_in(&only_basic, "admin", PASSWORD).await, 401, "`jwt`");
    bearer.url.clone_from(&only_basic.url);
    assert_refused(&bearer.get("/pools").await, 401, "`jwt`");
}

#[tokio::test]
async fn a_jwt_must_be_this_servers_own_and_in_date() {
    let (server, stranger) = tokio::join!(Server::start(), Server::start());
    let token =
        async |server| log_in(server, "admin", PASSWORD).await.ok()["access_token"].as_str().unwrap().to_owned();
    let own = token(&server).await;
    let unsigned =
        format!("{}.{}.", BASE64_URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#), own.split('.').nth(1).unwrap());
    server.with_token(&own).get("/pools").await.ok();
    for bad in [token(&stranger).await, unsigned, "dagwind_0123".into(), "garbage".into()] {
        assert_refused(&server.with_token(&bad).get("/pools").await, 401, "token");
    }

    let brief = server.replica(&[("DAGWIND_JWT_LIFETIME", "4s")]).await;
    let bearer = with_jwt(&brief, "admin", PASSWORD).await;
    assert_eq!(Events::open(&bearer, "", None).await.problem().await["status"], 401);
    assert_refused(&bearer.get("/pools").await, 401, "expired");
}

#[tokio::test]
async fn a_new_password_ends_the_old_one_its_jwts_and_its_streams_on_every_replica() {
    let first = Server::start().await;
    let second = first.replica(&[]).await;
    let vera = user_in_role(&first, "vera", "Viewer").await;
    let (basic, bearer) = (second.as_user("Vera", USER_PASSWORD), with_jwt(&second, "vera", USER_PASSWORD).await);
    let streams = [Events::open(&basic, "", None).await, Events::open(&bearer, "", None).await];

    let change = |current: &str| {
        vera.request("PUT", "/me/password").json(&json!({"current_password": current, "new_password": "another"}))
    };
    assert_refused(&vera.send(change("wrong")).await, 401, "password");
    vera.send(change(USER_PASSWORD)).await.ok();
    second.as_user("vera", "another").get("/pools").await.ok();
    for stream in streams {
        assert_eq!(stream.problem().await["status"], 401);
    }
    for client in [vera, basic, bearer] {
        assert_eq!(client.get("/pools").await.status, 401);
    }
}

#[tokio::test]
async fn guessing_is_throttled_and_the_right_password_still_works() {
    let server = Server::start().await;
    let guesser = Client::new(&server.url);
    let mut statuses = Vec::new();
    for guess in 0..12 {
        statuses.push(guesser.as_user("admin", &format!("guess {guess}")).get("/pools").await.status);
    }
    assert_eq!(statuses, [[401; 10].as_slice(), &[429; 2]].concat());
    let counted = async || Some(server.get("/users/admin").await.ok()).filter(|admin| admin["login_count"] == 1);
    eventually("the login to be counted", counted).await;
    guesser.as_user("admin", PASSWORD).get("/pools").await.ok();
}

fn peer(host: u8) -> Peer {
    Peer::default().at(Some(([127, 0, 0, host], 1).into()))
}

fn user() -> User {
    let profile = Profile {
        username: "vera".into(),
        first_name: String::new(),
        last_name: String::new(),
        email: String::new(),
        password_hash: passwords::hash("right").unwrap(),
        epoch: 0,
        active: true,
        roles: Vec::new(),
    };
    User { id: 1, created_at: Default::default(), changed_at: Default::default(), profile }
}

/// The verdict, if there is one without any waiting.
fn at_once(logins: &Logins, peer: &Peer, password: &str, user: &User) -> Option<Verdict> {
    futures_util::FutureExt::now_or_never(logins.check(peer, "vera", password, Some(user)))
}

#[tokio::test]
async fn the_memory_of_a_password_is_no_quick_way_to_guess_it() {
    let (logins, user, regular) = (Logins::default(), user(), peer(1));
    assert_eq!(logins.check(&regular, "vera", "right", Some(&user)).await, Verdict::Verified);
    assert_eq!(at_once(&logins, &peer(1), "right", &user), Some(Verdict::Remembered));

    // Someone who hangs up whenever the answer is not immediate.
    for guess in 0..10 {
        assert_eq!(at_once(&logins, &peer(1), &guess.to_string(), &user), None);
    }
    assert_eq!(logins.check(&peer(1), "vera", "one more", Some(&user)).await, Verdict::Throttled);
    let (other, patient) = (peer(1), peer(1));
    let mut in_line = Box::pin(logins.check(&other, "vera", "and another", Some(&user)));
    assert!(tokio::time::timeout(Duration::ZERO, &mut in_line).await.is_err());

    assert_eq!(at_once(&logins, &peer(1), "right", &user), None, "a new connection from there waits its turn");
    assert_eq!(at_once(&logins, &regular, "right", &user), Some(Verdict::Remembered), "one that knew it does not");
    assert_eq!(at_once(&logins, &peer(2), "right", &user), Some(Verdict::Remembered), "nor does another address");
    let verdicts = tokio::join!(in_line, logins.check(&patient, "vera", "right", Some(&user)));
    assert_eq!(verdicts, (Verdict::Throttled, Verdict::Remembered));
}

#[tokio::test]
async fn an_outdated_password_that_is_sent_again_and_again_slows_nobody() {
    let (logins, user) = (Logins::default(), user());
    assert_eq!(logins.check(&peer(1), "vera", "right", Some(&user)).await, Verdict::Verified);
    assert_eq!(logins.check(&peer(1), "vera", "outdated", Some(&user)).await, Verdict::Wrong);
    for _ in 0..100 {
        assert_eq!(at_once(&logins, &peer(1), "outdated", &user), Some(Verdict::StillWrong));
    }
    assert_eq!(at_once(&logins, &peer(1), "right", &user), Some(Verdict::Remembered));
}

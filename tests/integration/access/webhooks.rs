//! Webhooks, sent to receivers on loopback.

use std::collections::HashMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use dagwind::auth::{Destination, is_allowed};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use super::{assert_refused, set_variable};
use crate::support::{Server, eventually};

const LOOPBACK: (&str, &str) = ("DAGWIND_WEBHOOK_ALLOW", "127.0.0.1");

struct Receiver(TcpListener);

struct Delivery {
    headers: HashMap<String, String>,
    body: String,
}

impl Receiver {
    async fn new() -> Self {
        Self(TcpListener::bind("127.0.0.1:0").await.unwrap())
    }

    fn url(&self, host: &str) -> String {
        format!("http://{host}:{}/hook", self.0.local_addr().unwrap().port())
    }

    /// Takes one request. `answer` is a status, and perhaps headers.
    async fn answer(&self, answer: &str) -> Delivery {
        let accepted = tokio::time::timeout(std::time::Duration::from_secs(90), self.0.accept()).await.unwrap();
        let (mut stream, mut head) = (BufReader::new(accepted.unwrap().0), String::new());
        while stream.read_line(&mut head).await.unwrap() > 2 {}
        let pairs = head.lines().filter_map(|line| line.split_once(": "));
        let headers: HashMap<String, String> = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        let mut body = vec![0; headers["content-length"].parse().unwrap()];
        stream.read_exact(&mut body).await.unwrap();
        let reply = format!("HTTP/1.1 {answer}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
        stream.write_all(reply.as_bytes()).await.unwrap();
        Delivery { headers, body: String::from_utf8(body).unwrap() }
    }

    fn was_called(&self) -> bool {
        futures_util::FutureExt::now_or_never(self.0.accept()).is_some()
    }
}

impl Delivery {
    fn key(&self) -> Value {
        self.body.parse::<Value>().unwrap()["extra"]["key"].take()
    }

    fn assert_signed_with(&self, secret: &Value) {
        let key = BASE64_STANDARD.decode(secret.as_str().unwrap().strip_prefix("whsec_").unwrap()).unwrap();
        let signed = format!("{}.{}.{}", self.headers["webhook-id"], self.headers["webhook-timestamp"], self.body);
        let signature =
            Hmac::<sha2::Sha256>::new_from_slice(&key).unwrap().chain_update(signed).finalize().into_bytes();
        assert_eq!(self.headers["webhook-signature"], format!("v1,{}", BASE64_STANDARD.encode(signature)));
    }
}

async fn subscribe(server: &Server, url: &str) -> Value {
    server.post("/webhooks", json!({"url": url, "events": ["api.variable.create"]})).await.ok()
}

async fn last_error(server: &Server) -> String {
    eventually("a failure", async || server.get("/webhooks/1").await.ok()["last_error"].as_str().map(String::from))
        .await
}

#[tokio::test]
async fn two_replicas_deliver_each_event_once_signed_and_in_order() {
    let (first, receiver) = (Server::with(&[LOOPBACK]).await, Receiver::new().await);
    let second = first.replica(&[]).await;
    set_variable(&first, "too early").await;
    let webhook = subscribe(&first, &receiver.url("localhost")).await;
    for (number, server) in [&first, &second].repeat(10).into_iter().enumerate() {
        set_variable(server, &number.to_string()).await;
        server.delete(&format!("/variables/{number}")).await.ok();
    }
    for number in 0..20 {
        let delivery = receiver.answer("204 No Content").await;
        assert_eq!(delivery.key(), number.to_string());
        delivery.assert_signed_with(&webhook["secret"]);
    }
    assert!(!first.get("/webhooks").await.text.contains("whsec_"));
}

#[tokio::test]
async fn a_refused_event_comes_again_even_after_a_crash_and_a_redirect_is_not_followed() {
    let (mut server, receiver, elsewhere) =
        (Server::with(&[LOOPBACK]).await, Receiver::new().await, Receiver::new().await);
    subscribe(&server, &receiver.url("127.0.0.1")).await;
    set_variable(&server, "first").await;
    set_variable(&server, "second").await;
    let redirect = format!("307 Temporary Redirect\r\nlocation: {}", elsewhere.url("127.0.0.1"));
    let refused = receiver.answer(&redirect).await;
    assert!(last_error(&server).await.contains("307"));
    server.patch("/webhooks/1", json!({"active": false})).await.ok();
    server.restart().await;
    server.patch("/webhooks/1", json!({"active": true})).await.ok();

    assert_eq!(receiver.answer("500 Internal Server Error").await.body, refused.body);
    assert_eq!(receiver.answer("200 OK").await.headers["webhook-id"], refused.headers["webhook-id"]);
    assert_eq!(receiver.answer("200 OK").await.key(), "second");
    assert!(!elsewhere.was_called());
}

#[tokio::test]
async fn an_address_is_checked_when_it_is_given_and_again_for_each_delivery() {
    let (mut server, receiver) = (Server::start().await, Receiver::new().await);
    let offer = async |server: &Server, host| server.post("/webhooks", json!({"url": receiver.url(host)})).await;
    assert_refused(&offer(&server, "127.0.0.1").await, 400, "DAGWIND_WEBHOOK_ALLOW");
    server.settings.insert(LOOPBACK.0.into(), LOOPBACK.1.into());
    server.restart().await;
    assert_refused(&offer(&server, "user:secret@127.0.0.1").await, 400, "no user or password");
    subscribe(&server, &receiver.url("localhost")).await;

    server.settings.insert(LOOPBACK.0.into(), "localhost".into());
    server.restart().await;
    for host in ["localhost", "2130706433", "[::ffff:127.0.0.1]"] {
        assert_refused(&offer(&server, host).await, 400, "DAGWIND_WEBHOOK_ALLOW");
    }
    set_variable(&server, "undeliverable").await;
    assert!(last_error(&server).await.contains("DAGWIND_WEBHOOK_ALLOW"));
    assert!(!receiver.was_called());
}

#[test]
fn a_name_allows_public_addresses_and_a_network_allows_its_own() {
    let allowed = ["hooks.example.org", "*.Example.NET", "10.1.0.0/16"].map(|it| it.parse::<Destination>().unwrap());
    for (host, address, expected) in [
        ("hooks.example.org", "203.0.113.7", true),
        ("hooks.example.org", "2001:db8::7", true),
        ("a.b.example.net", "203.0.113.7", true),
        ("anything.example.com", "10.1.2.3", true),
        ("other.example.org", "203.0.113.7", false),
        ("notexample.net", "203.0.113.7", false),
        ("hooks.example.org", "10.2.0.1", false),
        ("hooks.example.org", "169.254.1.1", false),
        ("hooks.example.org", "::1", false),
        ("hooks.example.org", "fd00::1", false),
        ("hooks.example.org", "::ffff:192.168.0.1", false),
        ("hooks.example.org", "64:ff9b::a00:1", false),
    ] {
        assert_eq!(is_allowed(&allowed, host, address.parse().unwrap()), expected, "{host} at {address}");
    }
    assert!("https://hooks.example.org".parse::<Destination>().unwrap_err().contains("leave out any scheme"));
}

//! The API's ground rules, and who may do what.

mod accounts;
mod events;
mod every_route;
mod grpc;
mod installation;
mod logins;
mod openapi;
mod requests;
mod secrets;
mod tokens;
mod webhooks;

use serde_json::{Value, json};

use crate::support::{Client, Reply, Server};

const USER_PASSWORD: &str = "비밀: with a colon";

fn actions(rights: &[(&str, &str)]) -> Value {
    rights
        .iter()
        .map(|(action, resource)| json!({"action": {"name": action}, "resource": {"name": resource}}))
        .collect()
}

fn new_user(name: &str, role: &str) -> Value {
    json!({
        "username": name, "first_name": "Test", "last_name": "User", "email": format!("{name}@example.org"),
        "password": USER_PASSWORD, "roles": [{"name": role}],
    })
}

async fn user_in_role(server: &Server, name: &str, role: &str) -> Client {
    server.post("/users", new_user(name, role)).await.ok();
    server.as_user(name, USER_PASSWORD)
}

/// A user whose one role has the same name, and these rights.
async fn user_with(server: &Server, name: &str, rights: &[(&str, &str)]) -> Client {
    server.post("/roles", json!({"name": name, "actions": actions(rights)})).await.ok();
    user_in_role(server, name, name).await
}

async fn log_in(client: &Client, username: &str, password: &str) -> Reply {
    let body = json!({"username": username, "password": password});
    client.send(client.request_at_root("POST", "/auth/token").json(&body)).await
}

async fn with_jwt(client: &Client, username: &str, password: &str) -> Client {
    client.with_token(log_in(client, username, password).await.ok()["access_token"].as_str().unwrap())
}

async fn with_new_token(owner: &Client, token: Value) -> Client {
    owner.with_token(owner.post("/tokens", token).await.ok()["token"].as_str().unwrap())
}

/// Adds an event to the log, whose `extra` has this key.
async fn set_variable(client: &Client, key: &str) {
    client.post("/variables", json!({"key": key, "value": "anything"})).await.ok();
}

#[track_caller]
fn assert_refused(reply: &Reply, status: u16, cause: &str) {
    assert_eq!(reply.status, status, "{}", reply.text);
    assert_eq!(reply.headers["content-type"], "application/problem+json");
    assert_eq!(reply.json()["status"], status);
    assert!(reply.json()["detail"].as_str().unwrap().contains(cause), "`{cause}` is not in {}", reply.text);
}

/// An open stream of server-sent events.
struct Events {
    response: reqwest::Response,
    unread: String,
}

impl Events {
    async fn open(client: &Client, query: &str, last_event_id: Option<i64>) -> Self {
        let request = client.request("GET", &format!("/events?{query}"));
        let request = last_event_id.into_iter().fold(request, |request, id| request.header("Last-Event-ID", id));
        Self { response: request.send().await.unwrap().error_for_status().unwrap(), unread: String::new() }
    }

    /// The data of the next event, or nothing once the stream has ended.
    async fn next(&mut self) -> Option<Value> {
        loop {
            while let Some(end) = self.unread.find('\n') {
                let line: String = self.unread.drain(..=end).collect();
                if let Some(data) = line.strip_prefix("data: ") {
                    return Some(serde_json::from_str(data).unwrap());
                }
            }
            self.unread.push_str(str::from_utf8(&self.response.chunk().await.unwrap()?).unwrap());
        }
    }

    /// Up to and including the first event that `is_last`.
    async fn through(&mut self, is_last: impl Fn(&Value) -> bool) -> Vec<Value> {
        let mut events = Vec::new();
        while !events.last().is_some_and(&is_last) {
            events.push(self.next().await.unwrap());
        }
        events
    }

    /// Reads to the end, and returns the problem that came last.
    async fn problem(mut self) -> Value {
        let problem = self.through(|event| event.get("status").is_some()).await.pop().unwrap();
        assert_eq!(self.next().await, None);
        problem
    }
}

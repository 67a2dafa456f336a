//! A client of the REST API.

use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::{RequestBuilder, header::HeaderMap};
use serde_json::{Value, json};

use super::{PATIENCE, eventually};

#[derive(Clone)]
pub struct Client {
    /// Without `/api/v1`.
    pub url: String,
    pub authorization: Option<String>,
    http: reqwest::Client,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    /// Null if there is no body.
    pub fn json(&self) -> Value {
        if self.text.is_empty() { Value::Null } else { serde_json::from_str(&self.text).expect(&self.text) }
    }

    /// The body of a reply that must be a success.
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert!(self.status < 300, "{}: {}", self.status, self.text);
        self.json()
    }
}

impl Client {
    /// One that sends no credentials.
    pub fn new(url: &str) -> Self {
        // Another test may have been first.
        #[expect(deprecated, reason = "the provider that the binary uses")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let http = reqwest::Client::builder().tls_certs_only([]).no_proxy().timeout(PATIENCE).build().unwrap();
        Self { url: url.into(), authorization: None, http }
    }

    pub fn as_user(&self, name: &str, password: &str) -> Self {
        let authorization = format!("Basic {}", BASE64_STANDARD.encode(format!("{name}:{password}")));
        Self { authorization: Some(authorization), ..self.clone() }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { authorization: Some(format!("Bearer {token}")), ..self.clone() }
    }

    /// `path` is under `/api/v1`.
    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        self.request_at_root(method, &format!("/api/v1{path}"))
    }

    pub fn request_at_root(&self, method: &str, path: &str) -> RequestBuilder {
        let request = self.http.request(method.parse().unwrap(), format!("{}{path}", self.url));
        self.authorization.iter().fold(request, |request, value| request.header("Authorization", value))
    }

    pub async fn try_send(&self, request: RequestBuilder) -> reqwest::Result<Reply> {
        let response = request.send().await?;
        Ok(Reply {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            text: response.text().await?,
        })
    }

    pub async fn send(&self, request: RequestBuilder) -> Reply {
        self.try_send(request).await.unwrap()
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.send(self.request("GET", path)).await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        self.send(self.request("DELETE", path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        self.send(self.request("POST", path).json(&body)).await
    }

    pub async fn patch(&self, path: &str, body: Value) -> Reply {
        self.send(self.request("PATCH", path).json(&body)).await
    }

    /// Returns the run's path, which the methods below take.
    pub async fn trigger(&self, dag_id: &str, conf: Value) -> String {
        let run = self.post(&format!("/dags/{dag_id}/dagRuns"), json!({"conf": conf})).await.ok();
        format!("/dags/{dag_id}/dagRuns/{}", run["dag_run_id"].as_str().unwrap())
    }

    /// Waits for a run to end, and returns its state.
    pub async fn ended(&self, run: &str) -> String {
        let state = async || self.get(run).await.ok()["state"].as_str().map(String::from);
        eventually("the run to end", async || state().await.filter(|state| state == "success" || state == "failed"))
            .await
    }

    pub async fn task(&self, run: &str, task_id: &str) -> Value {
        self.get(&format!("{run}/taskInstances/{task_id}")).await.ok()
    }

    /// Waits for a task instance to be in a state, and returns it.
    pub async fn reaches(&self, run: &str, task_id: &str, state: &str) -> Value {
        let what = format!("`{task_id}` to be {state}");
        eventually(&what, async || Some(self.task(run, task_id).await).filter(|task| task["state"] == state)).await
    }

    pub async fn log(&self, run: &str, task_id: &str, try_number: u32) -> String {
        self.get(&format!("{run}/taskInstances/{task_id}/logs/{try_number}")).await.text
    }

    pub async fn xcom(&self, run: &str, task_id: &str, key: &str) -> Value {
        self.get(&format!("{run}/taskInstances/{task_id}/xcomEntries/{key}?stringify=false")).await.ok()["value"].take()
    }
}

//! An HTTP server that answers as it is told to, and otherwise passes requests on to a real one.

use std::{net::TcpListener, sync::Arc};

use actix_web::{App, HttpRequest, HttpResponse, HttpServer, dev::ServerHandle, http::StatusCode, web};
use parking_lot::Mutex;
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::support::{Client, eventually};

#[derive(Clone, Debug)]
pub struct Seen {
    /// The method, the path with its query, and for AWS the operation.
    pub line: String,
    pub headers: HeaderMap,
    pub body: String,
}

impl Seen {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

#[derive(Clone, Default)]
pub struct Answer {
    pub status: u16,
    pub headers: Vec<(&'static str, &'static str)>,
    pub body: String,
    /// The real server gets the request all the same.
    pub takes_effect: bool,
    pub never_comes: bool,
}

pub fn answer(status: u16, body: &str) -> Answer {
    Answer { status, body: body.into(), ..Answer::default() }
}

#[derive(Default)]
struct State {
    /// Each with the text that a request's line must hold, and whether it serves more than one.
    answers: Vec<(String, Answer, bool)>,
    seen: Vec<Seen>,
}

pub struct Stub {
    pub port: u16,
    pub url: String,
    state: Arc<Mutex<State>>,
    server: ServerHandle,
}

impl Stub {
    /// With no real server, what has no answer gets a 404.
    pub fn start(real_port: Option<u16>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, state) = (listener.local_addr().unwrap().port(), Arc::<Mutex<State>>::default());
        let shared = state.clone();
        let app = move || {
            let (state, real) =
                (shared.clone(), real_port.map(|port| Client::new(&format!("http://127.0.0.1:{port}"))));
            App::new().default_service(web::to(move |request, body| serve(state.clone(), real.clone(), request, body)))
        };
        let server = HttpServer::new(app).workers(1).disable_signals().listen(listener).unwrap().run();
        let stub = Self { port, url: format!("http://127.0.0.1:{port}"), state, server: server.handle() };
        tokio::spawn(server);
        stub
    }

    pub fn once(&self, to: &str, answer: Answer) {
        self.state.lock().answers.push((to.into(), answer, false));
    }

    pub fn always(&self, to: &str, answer: Answer) {
        self.state.lock().answers.push((to.into(), answer, true));
    }

    pub fn seen(&self, text: &str) -> Vec<Seen> {
        self.state.lock().seen.iter().filter(|seen| seen.line.contains(text)).cloned().collect()
    }

    /// Waits for the first such request.
    pub async fn sees(&self, text: &str) -> Seen {
        eventually(text, async || self.seen(text).into_iter().next()).await
    }
}

impl Drop for Stub {
    fn drop(&mut self) {
        drop(self.server.stop(false));
    }
}

async fn serve(state: Arc<Mutex<State>>, real: Option<Client>, request: HttpRequest, body: web::Bytes) -> HttpResponse {
    let header = |(name, value): (&_, &actix_web::http::header::HeaderValue)| {
        (format!("{name}").parse().unwrap(), value.as_bytes().try_into().unwrap())
    };
    let headers: HeaderMap = request.headers().iter().map(header).collect();
    let operation = headers.get("x-amz-target").map_or("", |target| target.to_str().unwrap());
    let line = format!("{} {} {operation}", request.method(), request.uri()).trim_end().to_owned();
    let told = {
        let answers = &mut state.lock().answers;
        let index = answers.iter().position(|(to, ..)| line.contains(to));
        index.map(|index| if answers[index].2 { answers[index].1.clone() } else { answers.remove(index).1 })
    };
    let mut passed = None;
    if let Some(real) = real.filter(|_| told.as_ref().is_none_or(|told| told.takes_effect)) {
        let onward = real.request_at_root(request.method().as_str(), &request.uri().to_string());
        passed = Some(real.send(onward.headers(headers.clone()).body(body.clone())).await);
    }
    state.lock().seen.push(Seen { line, headers, body: String::from_utf8_lossy(&body).into() });
    match (told, passed) {
        (Some(Answer { never_comes: true, .. }), _) => std::future::pending().await,
        (Some(told), _) => {
            let mut response = HttpResponse::build(StatusCode::from_u16(told.status).unwrap());
            told.headers.into_iter().for_each(|header| _ = response.insert_header(header));
            response.body(told.body)
        }
        (None, Some(passed)) => {
            let mut response = HttpResponse::build(StatusCode::from_u16(passed.status).unwrap());
            passed
                .headers
                .iter()
                .for_each(|(name, value)| _ = response.append_header((name.as_str(), value.as_bytes())));
            // The answer to a HEAD tells the length of a body that it does not have.
            let length = passed.headers.get("content-length").map(|length| length.to_str().unwrap().parse().unwrap());
            let length = length.unwrap_or(passed.text.len() as u64);
            let chunks = futures_util::stream::iter([Ok::<_, std::io::Error>(web::Bytes::from(passed.text))]);
            response.body(actix_web::body::SizedStream::new(length, chunks))
        }
        (None, None) => HttpResponse::NotFound().finish(),
    }
}

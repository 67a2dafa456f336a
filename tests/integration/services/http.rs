use serde_json::json;

use super::{
    server,
    stub::{Answer, Stub, answer},
};
use crate::support::Server;

const IMPORTS: &str = "
from airflow.operators.http_operator import SimpleHttpOperator
from airflow.providers.http.operators.http import HttpOperator
from airflow.providers.http.sensors.http import HttpSensor";

async fn set_up() -> (Server, Stub) {
    let (server, web) = (server().await, Stub::start(None));
    let connection = json!({
        "conn_type": "http", "host": "127.0.0.1", "port": web.port, "login": "me", "password": "s3cret-word",
        "extra": {"X-Team": "data", "timeout": 60},
    });
    server.add_connection("http_default", connection).await;
    (server, web)
}

#[tokio::test]
async fn requests_are_made_as_airflow_makes_them() {
    let (server, web) = set_up().await;
    web.once("/busy", Answer { headers: vec![("Retry-After", "1")], ..answer(429, "slow down") });
    web.once("/flaky", answer(502, ""));
    web.always("/broken", answer(500, "the ledger is locked"));
    web.always("/refused", answer(422, "no such store"));
    web.always("/moved", Answer { headers: vec![("Location", "/landed")], ..answer(302, "") });
    web.always("/", answer(200, "안녕"));
    let tasks = r#"
SimpleHttpOperator(task_id='query', method='GET', endpoint='items?a=1', data={'q': '{{ dag_run.conf.q }}', 'n': [1, 2]})
HttpOperator(task_id='form', endpoint='/form', data={'on': True, 'off': None}, headers={'X-Try': 1}, deferrable=True)
HttpOperator(task_id='json', method='put', endpoint='json', request_kwargs={'json': {'a': [1]}})
for name in ('busy', 'broken', 'refused'):
    HttpOperator(task_id=name, endpoint=name, data='text')
for name in ('flaky', 'moved'):
    HttpOperator(task_id=name, method='GET', endpoint=name)
HttpOperator(task_id='header', endpoint='header', headers={'X-Note': '{{ dag_run.conf.note }}'})"#;
    let run = server.run_tasks(IMPORTS, tasks, json!({"q": "a&b=c d", "note": "x\r\nX-Admin: 1"})).await;

    for task_id in ["query", "form", "json", "busy", "flaky", "moved"] {
        assert_eq!(server.returned(&run, task_id).await, "안녕");
    }
    let query = web.sees("/items").await;
    assert_eq!(query.line, "GET /items?a=1&q=a%26b%3Dc+d&n=1&n=2");
    assert_eq!(query.headers["authorization"], "Basic bWU6czNjcmV0LXdvcmQ=");
    assert_eq!(query.headers["x-team"], "data");
    assert!(!query.headers.contains_key("timeout"));
    let form = web.sees("POST /form").await;
    assert_eq!((&*form.body, &form.headers["x-try"]), ("on=True", &1.into()));
    assert_eq!(form.headers["content-type"], "application/x-www-form-urlencoded");
    assert_eq!(web.sees("PUT /json").await.json(), json!({"a": [1]}));
    server.fails_with(&run, "broken", "500 Internal Server Error: the ledger is locked").await;
    server.fails_with(&run, "refused", "no such store").await;
    server.fails_with(&run, "header", "`X-Note` cannot be sent").await;
    // A POST that may have taken effect is not made again.
    let counts = ["/busy", "/flaky", "/broken", "/refused", "/landed", "/header"].map(|path| web.seen(path).len());
    assert_eq!(counts, [2, 2, 1, 1, 1, 0]);
}

#[tokio::test]
async fn functions_are_given_the_response() {
    let (server, web) = set_up().await;
    web.always("page=2", answer(200, r#"{"items": [3], "next": null}"#));
    web.always("/", Answer { headers: vec![("X-Total", "3")], ..answer(200, r#"{"items": [1, 2], "next": 2}"#) });
    let tasks = r#"
class Bearer:
    def __init__(self, login, password):
        self.token = password
    def __call__(self, request):
        request.headers['Authorization'] = f'Bearer {self.token}'
        return request
HttpOperator(task_id='filter', endpoint='one', auth_type=Bearer, response_check=lambda r: r.ok,
             response_filter=lambda r, task: [r.json()['items'], r.headers['X-Total'], task.task_id])
HttpOperator(task_id='check', endpoint='two', response_check=lambda r: r.status_code == 201)
HttpOperator(task_id='pages', method='GET', endpoint='list', data={'size': 2},
             pagination_function=lambda r: r.json()['next'] and {'data': {'page': r.json()['next']}},
             response_filter=lambda pages: [item for page in pages for item in page.json()['items']])"#;
    let run = server.run_tasks(IMPORTS, tasks, json!({})).await;

    assert_eq!(server.returned(&run, "filter").await, json!([[1, 2], "3", "filter"]));
    assert_eq!(web.sees("/one").await.headers["authorization"], "Bearer s3cret-word");
    server.fails_with(&run, "check", "`response_check` did not accept").await;
    assert_eq!(server.returned(&run, "pages").await, json!([1, 2, 3]));
    assert_eq!(web.sees("page=").await.line, "GET /list?size=2&page=2");
}

#[tokio::test]
async fn a_sensor_waits_on_404_and_fails_on_other_errors() {
    let (server, web) = set_up().await;
    for (path, status, body) in
        [("/plain", 404, ""), ("/checked", 404, ""), ("/checked", 200, "no"), ("/allowed", 403, "")]
    {
        web.once(path, answer(status, body));
    }
    web.always("/denied", answer(403, "not for you"));
    web.always("/", answer(200, "ready"));
    let tasks = r#"
for name, more in dict(plain={}, denied={}, checked={'response_check': lambda r: r.text == 'ready'},
                       allowed={'response_error_codes_allowlist': ['403']}).items():
    HttpSensor(task_id=name, endpoint=name, poke_interval=0.05, **more)"#;
    let run = server.run_tasks(IMPORTS, tasks, json!({})).await;

    for (task_id, pokes) in [("plain", 2), ("checked", 3), ("allowed", 2)] {
        server.ends(&run, task_id, "success").await;
        assert_eq!(web.seen(task_id).len(), pokes, "{task_id}");
    }
    server.fails_with(&run, "denied", "403 Forbidden: not for you").await;
}

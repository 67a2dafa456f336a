//! No real Slack can be run, so a stub answers as its documentation says.

use serde_json::json;

use super::{
    server,
    stub::{Answer, Stub, answer},
};
use crate::support::Server;

const IMPORTS: &str = "
from airflow.contrib.operators.slack_webhook_operator import SlackWebhookOperator
from airflow.operators.bash import BashOperator
from airflow.providers.slack.notifications.slack import send_slack_notification
from airflow.providers.slack.notifications.slack_webhook import SlackWebhookNotifier
from airflow.providers.slack.operators.slack import SlackAPIPostOperator";

const POSTED: &str = r#"{"ok": true, "ts": "1.2"}"#;

async fn set_up() -> (Server, Stub) {
    let (server, slack) = (server().await, Stub::start(None));
    let api =
        json!({"conn_type": "slack", "password": "xoxb-token", "extra": {"base_url": format!("{}/api/", slack.url)}});
    server.add_connection("slack_api_default", api).await;
    let hook = json!({"conn_type": "slackwebhook", "password": format!("{}/hook/T0/secret-part", slack.url)});
    server.add_connection("hook", hook).await;
    server.add_connection("old", json!({"conn_type": "http", "host": format!("{}/old", slack.url)})).await;
    (server, slack)
}

#[tokio::test]
async fn messages_outlast_throttling_and_failures_give_slacks_reason() {
    let (server, slack) = set_up().await;
    let throttled = answer(429, r#"{"ok": false, "error": "ratelimited"}"#);
    slack.once("/api/", Answer { headers: vec![("Retry-After", "1")], ..throttled });
    slack.always("/api/", answer(200, POSTED));
    slack.always("/lost/", answer(200, r#"{"ok": false, "error": "channel_not_found"}"#));
    slack.always("/hook/", answer(410, "channel_is_archived"));
    slack.always("/old/", answer(200, "ok"));
    let tasks = r#"
SlackAPIPostOperator(task_id='api', channel='#data', text='<@U1> {{ dag_run.conf.note }}')
SlackAPIPostOperator(task_id='lost', text='x', base_url='SLACK/lost')
SlackWebhookOperator(task_id='archived', slack_webhook_conn_id='hook', message='x')
SlackWebhookOperator(task_id='old', http_conn_id='old', webhook_token='/T1/B2',
                     blocks=[{'type': 'header', 'text': {'type': 'plain_text', 'text': '{{ dag_run.conf.note }}'}}],
                     attachments='[{"title": "{{ dag_run.conf.note }}", "text": {{ dag_run.conf.note | tojson }} }]')"#;
    let run =
        server.run_tasks(IMPORTS, &tasks.replace("SLACK", &slack.url), json!({"note": "<!channel> & \"co\""})).await;

    assert_eq!(server.returned(&run, "api").await, json!({"ok": true, "ts": "1.2"}));
    let posts = slack.seen("POST /api/chat.postMessage");
    assert_eq!(posts[1].headers["authorization"], "Bearer xoxb-token");
    let text = "<@U1> &lt;!channel&gt; &amp; \"co\"";
    assert_eq!(posts[1].json(), json!({"channel": "#data", "username": "Airflow", "text": text}));
    server.fails_with(&run, "lost", "Slack: channel_not_found").await;
    let log = server.ends(&run, "archived", "failed").await;
    assert!(log.contains("channel_is_archived") && !log.contains("secret-part"), "{log}");
    server.ends(&run, "old", "success").await;
    let (sent, escaped) = (slack.sees("POST /old/T1/B2").await.json(), "&lt;!channel&gt; &amp; \"co\"");
    assert_eq!(sent["blocks"][0]["text"]["text"], escaped);
    assert_eq!(sent["attachments"], json!([{"title": escaped, "text": escaped}]));
}

#[tokio::test]
async fn notifiers_are_callbacks() {
    let (server, slack) = set_up().await;
    slack.always("/", answer(200, POSTED));
    let tasks = r#"
BashOperator(task_id='load', bash_command='echo disk is full; exit 3', on_failure_callback=[
    send_slack_notification(text='{{ ti.task_id }} broke on {{ dag_run.conf.note }}', channel='#ops'),
    SlackWebhookNotifier(slack_webhook_conn_id='hook'),
])"#;
    server.run_tasks(IMPORTS, tasks, json!({"note": "<b>"})).await;

    assert_eq!(slack.sees("/api/").await.json()["text"], "load broke on &lt;b&gt;");
    let report = slack.sees("/hook/").await.body;
    assert!(report.contains("d: task load failed") && report.contains("disk is full"), "{report}");
}

#[tokio::test]
async fn an_alert_in_a_document_says_what_happened() {
    let (server, slack) = set_up().await;
    slack.always("/", answer(200, POSTED));
    let document = "
on_failure: {operator: SlackAPIPostOperator}
tasks:
  - task_id: load
    operator: BashOperator
    bash_command: echo '<!here> ``` disk is full'; exit 3
    on_failure: {operator: SlackWebhookOperator, slack_webhook_conn_id: hook}";
    server.deploy("orders", document).await;
    server.post("/dags/orders/dagRuns", json!({"dag_run_id": "nightly"})).await.ok();

    for (path, headline) in [("/hook/", "*orders: task load failed*"), ("/api/", "*orders: run nightly failed*")] {
        let text = slack.sees(path).await.json()["text"].as_str().unwrap().to_owned();
        for part in
            [headline, "DAG: `orders`", "Task: `load`", "Run: `nightly`", "Cause: ", "\n&lt;!here&gt; ''' disk is full"]
        {
            assert!(text.contains(part), "{part} is not in {text}");
        }
    }
}

use serde_json::{Value, json};

use super::{server, server_with};
use crate::support::{
    eventually, free_port,
    outside::{Outside, certificate, python_tool},
};

/// Turns the first message away for now, and writes each later one, as Python's parser reads it, to a line of `mail`.
/// Given a certificate, it wants STARTTLS and a login.
const MAIL_SERVER: &str = "
import email, email.policy, json, ssl, sys, threading
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
class Handler:
    is_busy = True
    async def handle_RCPT(self, server, session, envelope, address, options):
        envelope.rcpt_tos.append(address)
        return '550 no such user here' if address.startswith('nobody') else '250 OK'
    async def handle_DATA(self, server, session, envelope):
        if self.is_busy:
            self.is_busy = False
            return '451 come back later'
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        files = {part.get_filename(): part.get_payload(decode=True).decode() for part in message.iter_attachments()}
        mail = dict(message, recipients=envelope.rcpt_tos, html=message.get_body().get_content(), files=files)
        with open('mail', 'a') as out:
            out.write(json.dumps(mail) + '\\n')
        return '250 OK'
secure = {}
if sys.argv[2:]:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(*sys.argv[2:])
    check = lambda *given: AuthResult(success=given[-1].password == b'mail-word', handled=False)
    secure = dict(tls_context=context, require_starttls=True, auth_required=True, authenticator=check)
Controller(Handler(), '127.0.0.1', int(sys.argv[1]), server_hostname='test', ready_timeout=60, **secure).start()
threading.Event().wait()";

async fn mail_to(smtp: &Outside, first_recipient: &str) -> Value {
    let find = async || {
        let lines = std::fs::read_to_string(smtp.folder.path().join("mail")).ok()?;
        let mut mail = lines.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        mail.find(|mail| mail["recipients"][0] == first_recipient)
    };
    eventually(&format!("mail to {first_recipient}"), find).await
}

#[tokio::test]
async fn mail_goes_out_over_starttls_and_caller_text_stays_text() {
    let (server, port) = (server().await, free_port());
    let [cert, key] = certificate(&server.scratch(), "smtp").await;
    std::fs::write(server.scratch().join("매출.csv"), "a,b").unwrap();
    let smtp = Outside::start(port, |_| python_tool(MAIL_SERVER, &[&port.to_string(), &cert, &key])).await;
    for (conn_id, password) in [("smtp_default", "mail-word"), ("wrong", "other-word")] {
        let connection = json!({
            "conn_type": "smtp", "host": "127.0.0.1", "port": port, "login": "bot", "password": password,
            "extra": {"disable_ssl": true, "ca_file": cert, "from_email": "Bot <bot@example.com>"},
        });
        server.add_connection(conn_id, connection).await;
    }
    let tasks = r#"
EmailOperator(task_id='report', to='a@example.com; "Kim, J" <b@example.com>, c@example.com', bcc=['d@example.com'],
              subject='매출 {{ dag_run.conf.note }}', files=['$SCRATCH/매출.csv'],
              custom_headers={'X-Note': '{{ dag_run.conf.note }}'},
              html_content='<b>{{ dag_run.conf.tag }}</b> {{ dag_run.conf.tag | e }} {{ dag_run.conf.tag | safe }}')
EmailOperator(task_id='unknown', to='nobody@example.com', subject='s', html_content='h')
EmailOperator(task_id='login', to='a@example.com', subject='s', html_content='h', conn_id='wrong')
EmailOperator(task_id='address', to='{{ dag_run.conf.note }}', subject='s', html_content='h')"#;
    let conf = json!({"note": "x@example.com\r\nBcc: spy@example.com", "tag": "<i>&"});
    let run = server.run_tasks("from airflow.operators.email_operator import EmailOperator", tasks, conf).await;

    assert!(server.ends(&run, "report", "success").await.contains("come back later"));
    let mail = mail_to(&smtp, "a@example.com").await;
    assert_eq!(mail["recipients"], json!(["a@example.com", "b@example.com", "c@example.com", "d@example.com"]));
    assert_eq!((&mail["From"], &mail["Bcc"]), (&json!("Bot <bot@example.com>"), &Value::Null));
    assert_eq!(mail["Subject"], "매출 x@example.com Bcc: spy@example.com");
    assert_eq!(mail["X-Note"], "x@example.com Bcc: spy@example.com");
    assert_eq!(mail["html"].as_str().unwrap().trim(), "<b>&lt;i&gt;&amp;</b> &lt;i&gt;&amp; <i>&");
    assert_eq!(mail["files"], json!({"매출.csv": "a,b"}));
    server.fails_with(&run, "unknown", "no such user here").await;
    server.fails_with(&run, "login", "535").await;
    server.fails_with(&run, "address", "is not an address").await;
}

#[tokio::test]
async fn alerts_notifiers_and_send_email_use_airflows_settings() {
    let port = free_port();
    let smtp = Outside::start(port, |_| python_tool(MAIL_SERVER, &[port])).await;
    let settings = [
        ("AIRFLOW__SMTP__SMTP_HOST", "127.0.0.1"),
        ("AIRFLOW__SMTP__SMTP_PORT", &port.to_string()),
        ("AIRFLOW__SMTP__SMTP_STARTTLS", "False"),
        ("AIRFLOW__SMTP__SMTP_MAIL_FROM", "bot@example.com"),
    ];
    let server = server_with(&settings).await;
    let imports = "
from airflow.operators.bash import BashOperator
from airflow.operators.python import PythonOperator
from airflow.providers.smtp.notifications.smtp import SmtpNotifier
from airflow.utils.email import send_email";
    let tasks = r#"
BashOperator(task_id='load', bash_command='echo "<img> is gone"; exit 3', email='failure@example.com')
BashOperator(task_id='again', bash_command='exit 3', email=['retry@example.com'], email_on_failure=False,
             retries=1, retry_delay=0)
PythonOperator(task_id='send', python_callable=lambda: send_email(['code@example.com'], 'By hand', '<p>{{ x }}</p>'),
               on_success_callback=SmtpNotifier(to='notified@example.com', subject='{{ ti.task_id }} is done'))"#;
    let run = server.run_tasks(imports, tasks, json!({})).await;

    let alert = mail_to(&smtp, "failure@example.com").await;
    assert_eq!((&alert["Subject"], &alert["From"]), (&json!("d: task load failed"), &json!("bot@example.com")));
    for part in [">d<", ">load<", run.rsplit('/').next().unwrap(), "Cause", "\n&lt;img&gt; is gone"] {
        assert!(alert["html"].as_str().unwrap().contains(part), "{part} is not in {alert}");
    }
    assert_eq!(mail_to(&smtp, "retry@example.com").await["Subject"], "d: task again failed and will be tried again");
    assert_eq!(mail_to(&smtp, "code@example.com").await["html"].as_str().unwrap().trim(), "<p>{{ x }}</p>");
    assert_eq!(mail_to(&smtp, "notified@example.com").await["Subject"], "send is done");
}

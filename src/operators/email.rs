//! EmailOperator.

use std::path::Path;

use lettre::{
    Message,
    message::{
        Attachment, Mailbox, Mailboxes, MessageBuilder, MultiPart, SinglePart,
        header::{ContentType, HeaderName, HeaderValue},
    },
};

use super::{Action, Done, Ending, Task, alert::Alert};
use crate::{
    connectors::{
        Repeat, filled, read_file,
        smtp::{self, Smtp},
    },
    model::{
        connection::Connection,
        job::Failure,
        operators::{Email, OneOrMany},
    },
    template::{escape_html, python_str},
};

const DEFAULT_CONNECTION: &str = "smtp_default";

impl Action for Email {
    async fn execute(self, task: &Task) -> Ending {
        let server = Smtp::new(&self.connection(task).await?).await?;
        let (subject, html) = match (&self.subject, &self.html_content) {
            (Some(subject), Some(html)) => (subject.clone(), html.clone()),
            (subject, html) => {
                let lacking = || Failure::new("an e-mail that is not an alert needs a `subject` and `html_content`");
                let alert = Alert::of(task).await.ok_or_else(lacking)?;
                (
                    subject.clone().unwrap_or_else(|| alert.headline.clone()),
                    html.clone().unwrap_or_else(|| page(&alert)),
                )
            }
        };
        let message = self.head(&server, &subject)?.multipart(self.body(html).await?);
        let message = message.map_err(|error| Failure::new(format!("the e-mail cannot be made: {error}")))?;
        // As between mail servers, a message that comes twice is better than one that is lost.
        task.persist(Repeat::Harmless, || server.send(&message)).await?;
        task.host.log(&format!("Sent the e-mail to {}", self.to.as_slice().join(", ")));
        Ok(Done::default())
    }
}

impl Email {
    /// Where the environment names a server as Airflow's does, the default connection only gives the credentials.
    async fn connection(&self, task: &Task) -> Result<Connection, Failure> {
        let conn_id = filled(&self.conn_id).unwrap_or(DEFAULT_CONNECTION);
        let stored = task.host.connection(conn_id).await?;
        let is_complete =
            conn_id != DEFAULT_CONNECTION && stored.as_ref().is_none_or(|stored| filled(&stored.host).is_some());
        let configured = smtp::from_environment(stored.as_ref()).filter(|_| !is_complete);
        let missing = || format!("no mail server is known: add the connection `{conn_id}`, of type `smtp`");
        configured.or(stored).ok_or_else(|| Failure::of_class("AirflowNotFoundException", missing()))
    }

    fn head(&self, server: &Smtp, subject: &str) -> Result<MessageBuilder, Failure> {
        let anonymous =
            || Failure::new("the e-mail has no sender: set `from_email` on the task or as the connection's extra");
        let sender = filled(&self.from_email).or(server.sender.as_deref()).ok_or_else(anonymous)?;
        let mut head = Message::builder().message_id(None).subject(one_line(subject));
        let fields: [(_, _, fn(_, _) -> _); 4] = [
            ("from_email", &Some(OneOrMany::One(sender.into())), MessageBuilder::from),
            ("to", &Some(self.to.clone()), MessageBuilder::to),
            ("cc", &self.cc, MessageBuilder::cc),
            ("bcc", &self.bcc, MessageBuilder::bcc),
        ];
        for (field, written, add) in fields {
            head = mailboxes(field, written.as_ref().map_or(&[], OneOrMany::as_slice))?.into_iter().fold(head, add);
        }
        for (name, value) in self.custom_headers.iter().flatten() {
            let parsed = HeaderName::new_from_ascii(name.clone())
                .ok()
                .filter(|_| name.bytes().all(|byte| byte.is_ascii_graphic()));
            let name =
                parsed.ok_or_else(|| Failure::new(format!("`{}` is not a header's name", name.escape_debug())))?;
            head = head.raw_header(HeaderValue::new(name, one_line(&python_str(value))));
        }
        Ok(head)
    }

    async fn body(&self, html: String) -> Result<MultiPart, Failure> {
        let kind = match self.mime_subtype.as_str() {
            "related" => MultiPart::related(),
            "alternative" => MultiPart::alternative(),
            _ => MultiPart::mixed(),
        };
        let mut body = kind.singlepart(SinglePart::html(html));
        for path in self.files.iter().flatten() {
            let name = one_line(&Path::new(path).file_name().unwrap_or_default().to_string_lossy());
            let kind = mime_guess::from_path(path).first_or_octet_stream();
            let kind = ContentType::parse(kind.as_ref()).map_err(|error| Failure::new(error.to_string()))?;
            let part = match self.mime_subtype.as_str() {
                // The HTML can then show it as `cid:NAME`.
                "related" => Attachment::new_inline_with_name(name.clone(), name),
                _ => Attachment::new(name),
            };
            body = body.singlepart(part.body(read_file(path).await?, kind));
        }
        Ok(body)
    }
}

fn one_line(text: &str) -> String {
    text.split(char::is_control).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

fn mailboxes(field: &str, written: &[String]) -> Result<Vec<Mailbox>, Failure> {
    let lists = written.iter().flat_map(|text| text.split(';'));
    let lists = lists.map(|list| list.trim_matches(|letter: char| letter == ',' || letter.is_whitespace()));
    let mut found = Vec::new();
    for list in lists.filter(|list| !list.is_empty()) {
        let wrong =
            || Failure::new(format!("`{field}`: `{}` is not an address or a list of them", list.escape_debug()));
        found.extend(list.parse::<Mailboxes>().ok().filter(|_| !list.contains(['\r', '\n'])).ok_or_else(wrong)?);
    }
    Ok(found)
}

fn page(alert: &Alert) -> String {
    let row = |(label, value): &(&str, String)| {
        format!(
            "<tr><th align=\"left\" valign=\"top\">{label}</th><td style=\"white-space: pre-wrap\">{}</td></tr>\n",
            escape_html(value)
        )
    };
    let rows: String = alert.facts.iter().map(row).collect();
    format!(
        "<h3>{}</h3>\n<table>\n{rows}</table>\n<pre>{}</pre>\n",
        escape_html(&alert.headline),
        escape_html(&alert.log_tail)
    )
}

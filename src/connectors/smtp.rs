//! Hands mail to an SMTP server.

use std::time::Duration;

use lettre::{
    AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor,
    transport::smtp::{
        Error,
        authentication::Credentials,
        client::{Certificate, Tls, TlsParameters},
    },
};
use serde_json::json;

use super::{CONNECT_TIMEOUT, Extras, Fault, Prospect, filled, host_of, port_of, read_file};
use crate::model::connection::Connection;

/// The timeout is meant for one step of the exchange, of which there are about this many.
const STEPS: u32 = 8;

pub struct Smtp {
    transport: AsyncSmtpTransport<Tokio1Executor>,
    timeout: Duration,
    /// The address to send from, if the connection knows one.
    pub sender: Option<String>,
}

fn setting(section: &str, key: &str) -> Option<String> {
    std::env::var(format!("AIRFLOW__{section}__{key}")).ok().filter(|value| !value.is_empty())
}

/// The server that Airflow's `[smtp]` settings name in the environment, with the credentials of `stored`.
pub fn from_environment(stored: Option<&Connection>) -> Option<Connection> {
    let smtp = |key| setting("SMTP", &format!("SMTP_{key}"));
    let is = |key, wanted: &str| smtp(key).is_some_and(|value| value.eq_ignore_ascii_case(wanted));
    let extra =
        json!({"disable_ssl": !is("SSL", "true"), "disable_tls": is("STARTTLS", "false"), "timeout": smtp("TIMEOUT")});
    let (login, password) = match stored.filter(|stored| filled(&stored.login).is_some()) {
        Some(stored) => (stored.login.clone(), stored.password.clone()),
        None => (smtp("USER"), smtp("PASSWORD")),
    };
    Some(Connection {
        conn_id: "AIRFLOW__SMTP__*".into(),
        host: Some(smtp("HOST")?),
        port: smtp("PORT").and_then(|port| port.parse().ok()),
        login,
        password,
        extra: Some(extra.to_string()),
        ..Connection::default()
    })
}

impl Smtp {
    pub async fn new(connection: &Connection) -> Result<Self, Fault> {
        let (extras, host, port) = (Extras::of(connection)?, host_of(connection)?, port_of(connection));
        let mut parameters = TlsParameters::builder(host.into())
            .dangerous_accept_invalid_certs(extras.text("ssl_context").as_deref() == Some("none"));
        if let Some(path) = extras.text("ca_file") {
            parameters = parameters.add_root_certificate(Certificate::from_pem(&read_file(&path).await?)?);
        }
        // These two ports never begin with TLS.
        let begins_plain = extras.flag("disable_ssl")?.unwrap_or(matches!(port, Some(25 | 587)));
        let (tls, usual_port) = match (begins_plain, extras.flag("disable_tls")?) {
            (false, _) => (Tls::Wrapper(parameters.build()?), 465),
            (true, Some(true)) => (Tls::None, 25),
            (true, _) => (Tls::Required(parameters.build()?), 25),
        };
        let timeout = extras.seconds("timeout")?.unwrap_or(CONNECT_TIMEOUT);
        let builder = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(host);
        let mut builder = builder.port(port.unwrap_or(usual_port)).tls(tls).timeout(Some(timeout));
        let login = filled(&connection.login);
        if let Some((login, password)) = login.zip(filled(&connection.password)) {
            builder = builder.credentials(Credentials::new(login.into(), password.into()));
        }
        let sender = (extras.text("from_email"))
            .or_else(|| setting("EMAIL", "FROM_EMAIL"))
            .or_else(|| setting("SMTP", "SMTP_MAIL_FROM"))
            .or_else(|| login.filter(|login| login.contains('@')).map(Into::into));
        Ok(Self { transport: builder.build(), timeout, sender })
    }

    pub async fn send(&self, message: &Message) -> Result<(), Fault> {
        let sent = tokio::time::timeout(self.timeout.saturating_mul(STEPS), self.transport.send(message.clone())).await;
        sent.map_err(|_| Fault::new(Prospect::Uncertain, "the mail server did not answer in time"))??;
        Ok(())
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let prospect = match &error {
            error if error.is_transient() => Prospect::Unavailable,
            error if error.is_permanent() || error.is_client() || error.is_tls() => Prospect::Lasting,
            _ => Prospect::Uncertain,
        };
        Self::caused_by(prospect, &error).about("the mail server")
    }
}

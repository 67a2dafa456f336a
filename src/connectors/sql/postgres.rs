//! Postgres, in its simple query protocol, which takes whole scripts.

use std::{error::Error as _, future::poll_fn, pin::pin, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::TryStreamExt;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::oneshot,
    time::timeout,
};
use tokio_postgres::{
    AsyncMessage, CancelToken, Client, Config, Error, SimpleQueryMessage, SimpleQueryRow, Socket,
    config::TargetSessionAttrs,
    error::SqlState,
    types::{self, Type},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Choices, Outcome, Session, cells::Kind, split, tls};
use crate::{
    connectors::{CONNECT_TIMEOUT, Extras, Fault, Prospect, filled, host_of, port_of},
    model::connection::Connection,
};

const MOST_NOTICES: usize = 1000;
/// A worker that is killed sends no cancellation, so the server is told to look for a closed socket while it works.
/// This does nothing before Postgres 14, or where someone has chosen the setting.
const END_WITH_CLIENT: &str = "SELECT set_config(name, '1s', false) FROM pg_catalog.pg_settings \
     WHERE name = 'client_connection_check_interval' AND source = 'default'";

type Notices = Arc<Mutex<Vec<String>>>;

struct Postgres {
    client: Client,
    autocommit: bool,
    notices: Notices,
    /// Its end tells the connection's own task to cancel whatever is still running.
    _alive: oneshot::Sender<()>,
}

pub async fn connect(connection: &Connection, choices: Choices<'_>) -> Result<Box<dyn Session>, Fault> {
    let extras = Extras::of(connection)?;
    let (mode, tls) = tls::of(&extras).await?;
    let mut config = configure(connection, &extras, choices)?;
    let patience = extras.seconds("connect_timeout")?.unwrap_or(CONNECT_TIMEOUT);
    let connected = timeout(patience, config.ssl_mode(mode).connect(tls.clone())).await;
    let connected = connected.map_err(|_| Fault::new(Prospect::Unavailable, "Postgres did not answer in time"))?;
    let (client, wire) = connected.map_err(|error| fault(&error))?;

    let (notices, (alive, dropped)) = (Notices::default(), oneshot::channel());
    let (listening, token) = (listen(wire, notices.clone()), client.cancel_token());
    tokio::spawn(async move {
        // The connection ends once it has no client and no statement, which confirms that the statement has stopped.
        tokio::select! {
            () = listening => {}
            () = cancel_once_dropped(dropped, token, tls) => {}
        }
    });
    // Some servers refuse it, such as those on Windows. Any other fault shows again at the next statement.
    drop(client.batch_execute(END_WITH_CLIENT).await);
    if !choices.autocommit {
        client.batch_execute("BEGIN").await.map_err(|error| fault(&error))?;
    }
    Ok(Box::new(Postgres { client, autocommit: choices.autocommit, notices, _alive: alive }))
}

/// Drives the connection until it ends.
async fn listen<Tls>(mut wire: tokio_postgres::Connection<Socket, Tls>, notices: Notices)
where
    Tls: AsyncRead + AsyncWrite + Unpin,
{
    while let Some(Ok(message)) = poll_fn(|context| wire.poll_message(context)).await {
        if let (AsyncMessage::Notice(notice), mut notices) = (message, notices.lock())
            && notices.len() < MOST_NOTICES
        {
            notices.push(notice.to_string());
        }
    }
}

/// Asks again and again, since a cancellation that arrives before its statement does nothing.
async fn cancel_once_dropped(dropped: oneshot::Receiver<()>, token: CancelToken, tls: MakeRustlsConnect) {
    dropped.await.unwrap_or_default();
    let mut pause = Duration::from_millis(20);
    loop {
        tokio::time::sleep(pause).await;
        drop(token.cancel_query(tls.clone()).await);
        pause = (pause * 4).min(CONNECT_TIMEOUT);
    }
}

fn configure(connection: &Connection, extras: &Extras, choices: Choices) -> Result<Config, Fault> {
    if extras.flag("iam")? == Some(true) {
        return Err(extras.wrong("iam", "false, since dagwind logs in with a password or a certificate"));
    }
    let mut config = Config::new();
    for host in extras.text("host").map_or_else(|| host_of(connection).map(String::from), Ok)?.split(',') {
        config.host(host.trim());
    }
    config.application_name(extras.text("application_name").as_deref().unwrap_or("dagwind"));
    config.keepalives_idle(extras.seconds("keepalives_idle")?.unwrap_or(Duration::from_secs(120)));
    port_of(connection).map(|port| config.port(port));
    filled(&connection.login).map(|login| config.user(login));
    filled(&connection.password).map(|password| config.password(password));
    let (named, options) = (extras.text("dbname"), extras.text("options"));
    choices.database.or(named.as_deref()).or(filled(&connection.schema)).map(|database| config.dbname(database));
    choices.options.or(options.as_deref()).map(|options| config.options(options));
    if matches!(extras.text("target_session_attrs").as_deref(), Some("read-write" | "primary")) {
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    }
    Ok(config)
}

#[async_trait]
impl Session for Postgres {
    async fn run(&mut self, sql: &str, room: usize) -> Result<Outcome, Fault> {
        let (mut outcome, rows) = self.gather(sql, room).await.map_err(|error| fault(&error))?;
        if rows.is_empty() {
            return Ok(outcome);
        }
        // The simple protocol's types do not reach us, so the statement that gave the rows is described.
        let types = match self.client.prepare(split(sql, false).last().unwrap_or(&sql)).await {
            Ok(statement) => statement.columns().iter().map(|column| column.type_().clone()).collect(),
            // What it read from may have gone with its commit. Its work is done, so its cells stay text.
            Err(_) if self.autocommit => Vec::new(),
            Err(error) => return Err(fault(&error)),
        };
        let cells = |row: &SimpleQueryRow| {
            let cell =
                |index| row.get(index).map_or(Value::Null, |text| cell(types.get(index).unwrap_or(&Type::TEXT), text));
            (0..row.len()).map(cell).collect()
        };
        outcome.rows = rows.iter().map(cells).collect();
        Ok(outcome)
    }

    fn notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices.lock())
    }

    async fn finish(self: Box<Self>) -> Result<(), Fault> {
        match self.autocommit {
            true => Ok(()),
            false => self.client.batch_execute("COMMIT").await.map_err(|error| fault(&error)),
        }
    }
}

impl Postgres {
    /// What the last statement gave, as psycopg2 has it.
    async fn gather(&self, sql: &str, room: usize) -> Result<(Outcome, Vec<SimpleQueryRow>), Error> {
        let mut messages = pin!(self.client.simple_query_raw(sql).await?);
        let (mut last, mut columns, mut rows, mut size) = (Default::default(), None, Vec::new(), 0);
        while let Some(message) = messages.try_next().await? {
            match message {
                SimpleQueryMessage::RowDescription(found) => {
                    columns = Some(found.iter().map(|column| column.name().to_owned()).collect());
                }
                SimpleQueryMessage::Row(row) if size < room => {
                    size +=
                        (0..row.len()).map(|index| row.get(index).map_or(0, str::len)).sum::<usize>() + row.len() + 1;
                    rows.push(row);
                }
                SimpleQueryMessage::CommandComplete(count) => {
                    last = (Outcome { columns: columns.take(), rows: Vec::new(), count }, std::mem::take(&mut rows));
                    size = 0;
                }
                _ => {}
            }
        }
        Ok(last)
    }
}

fn cell(column: &Type, text: &str) -> Value {
    match column.kind() {
        types::Kind::Array(element) => kind_of(element).read_array(text),
        _ => kind_of(column).read(text),
    }
}

fn kind_of(column: &Type) -> Kind {
    match *column {
        Type::BOOL => Kind::Boolean,
        Type::INT2 | Type::INT4 | Type::INT8 | Type::OID => Kind::Integer,
        Type::FLOAT4 | Type::FLOAT8 => Kind::Float,
        Type::NUMERIC => Kind::Decimal,
        Type::JSON | Type::JSONB => Kind::Json,
        Type::DATE => Kind::Date,
        Type::TIME => Kind::Time,
        Type::TIMESTAMP => Kind::DateTime,
        Type::TIMESTAMPTZ => Kind::Moment,
        Type::INTERVAL => Kind::Duration,
        Type::BYTEA => Kind::Bytes,
        _ => Kind::Text,
    }
}

fn fault(error: &Error) -> Fault {
    let prospect = match error.code() {
        Some(&SqlState::TOO_MANY_CONNECTIONS) => Prospect::Throttled,
        Some(&SqlState::CANNOT_CONNECT_NOW | &SqlState::ADMIN_SHUTDOWN | &SqlState::CRASH_SHUTDOWN) => {
            Prospect::Uncertain
        }
        None if error.is_closed() || error.source().is_some_and(|cause| cause.is::<std::io::Error>()) => {
            Prospect::Uncertain
        }
        _ => Prospect::Lasting,
    };
    match error.as_db_error() {
        Some(refusal) => Fault::new(prospect, format!("Postgres: {refusal} (SQLSTATE {})", refusal.code().code())),
        None => Fault::caused_by(prospect, error).about("Postgres"),
    }
}

//! MySQL and MariaDB, in their text protocol.

use std::{path::PathBuf, time::Duration};

use async_trait::async_trait;
use mysql_async::{
    ClientIdentity, Column, Conn, Error, Opts, OptsBuilder, Row, SslOpts, consts::ColumnType, prelude::Queryable,
};
use serde_json::Value;

use super::{
    Choices, Outcome, Session,
    cells::{self, Kind},
};
use crate::{
    connectors::{CONNECT_TIMEOUT, Extras, Fault, Prospect, Repeat, filled, host_of, persist, port_of},
    model::connection::Connection,
};

const BINARY_CHARACTER_SET: u16 = 63;

/// The server's error codes.
const TOO_MANY_CONNECTIONS: u16 = 1040;
const SHUTTING_DOWN: u16 = 1053;
const NO_SUCH_THREAD: u16 = 1094;

struct MySql {
    conn: Conn,
    running: Running,
}

/// Ends the session on the server if it is dropped in the middle of a statement.
struct Running {
    options: Opts,
    session: Option<u32>,
}

pub async fn connect(connection: &Connection, choices: Choices<'_>) -> Result<Box<dyn Session>, Fault> {
    let extras = Extras::of(connection)?;
    let socket = extras.text("unix_socket");
    let options: Opts = OptsBuilder::default()
        .ip_or_hostname(if socket.is_some() { "localhost" } else { host_of(connection)? })
        .tcp_port(port_of(connection).unwrap_or(3306))
        .socket(socket)
        .prefer_socket(false)
        .user(filled(&connection.login))
        .pass(filled(&connection.password))
        .db_name(choices.database.or(filled(&connection.schema)))
        .tcp_keepalive(Some(Duration::from_secs(120)))
        .ssl_opts(tls(&extras)?)
        .into();
    let mut conn = open(&options).await?;
    conn.query_drop(format!("SET autocommit = {}", u8::from(choices.autocommit))).await?;
    Ok(Box::new(MySql { conn, running: Running { options, session: None } }))
}

async fn open(options: &Opts) -> Result<Conn, Fault> {
    let connected = tokio::time::timeout(CONNECT_TIMEOUT, Conn::new(options.clone())).await;
    Ok(connected.map_err(|_| Fault::new(Prospect::Unavailable, "MySQL did not answer in time"))??)
}

fn tls(extras: &Extras) -> Result<Option<SslOpts>, Fault> {
    let files = extras.object("ssl")?;
    let file = |name: &str| files[name].as_str().map(PathBuf::from);
    let (checks_chain, checks_name) = match extras.text("ssl_mode").map(|mode| mode.to_uppercase()).as_deref() {
        Some("DISABLED") => return Ok(None),
        None | Some("PREFERRED") if files.is_null() => return Ok(None),
        None | Some("PREFERRED" | "REQUIRED") => (file("ca").is_some(), false),
        Some("VERIFY_CA") => (true, file("ca").is_none()),
        Some("VERIFY_IDENTITY") => (true, true),
        Some(_) => return Err(extras.wrong("ssl_mode", "DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY")),
    };
    let identity = file("cert").zip(file("key")).map(|(cert, key)| ClientIdentity::new(cert.into(), key.into()));
    let options = SslOpts::default()
        .with_root_certs(file("ca").into_iter().map(Into::into).collect())
        .with_disable_built_in_roots(file("ca").is_some())
        .with_client_identity(identity)
        .with_danger_accept_invalid_certs(!checks_chain)
        .with_danger_skip_domain_validation(!checks_name);
    Ok(Some(options))
}

#[async_trait]
impl Session for MySql {
    async fn run(&mut self, sql: &str, room: usize) -> Result<Outcome, Fault> {
        self.running.session = Some(self.conn.id());
        let outcome = self.gather(sql, room).await;
        self.running.session = None;
        Ok(outcome?)
    }

    async fn finish(mut self: Box<Self>) -> Result<(), Fault> {
        self.conn.query_drop("COMMIT").await?;
        // The work is committed, however the farewell goes.
        drop(self.conn.disconnect().await);
        Ok(())
    }
}

impl MySql {
    /// What the first statement gave, as mysqlclient has it. An error in any of the others is still an error.
    async fn gather(&mut self, sql: &str, room: usize) -> Result<Outcome, Error> {
        let mut result = self.conn.query_iter(sql).await?;
        let names: Vec<String> = result.columns_ref().iter().map(|column| column.name_str().into()).collect();
        let count = if names.is_empty() { result.affected_rows() } else { 0 };
        let mut outcome = Outcome { columns: (!names.is_empty()).then_some(names), rows: Vec::new(), count };
        let mut size = 0;
        while let Some(row) = result.next().await? {
            outcome.count += 1;
            if size < room {
                size +=
                    (0..row.len()).map(|index| raw(&row, index).map_or(0, <[u8]>::len)).sum::<usize>() + row.len() + 1;
                let read = |(index, column)| raw(&row, index).map_or(Value::Null, |bytes| cell(column, bytes));
                outcome.rows.push(row.columns_ref().iter().enumerate().map(read).collect());
            }
        }
        result.drop_result().await?;
        Ok(outcome)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let (Some(session), options) = (self.session, self.options.clone()) else { return };
        let kill = async move || {
            let mut conn = open(&options).await?;
            match conn.query_drop(format!("KILL {session}")).await {
                Err(Error::Server(refusal)) if refusal.code == NO_SUCH_THREAD => Ok(()),
                killed => Ok(killed?),
            }
        };
        tokio::spawn(async move {
            if let Err(fault) = persist(Repeat::Harmless, |_| (), || kill()).await {
                tracing::warn!(session, %fault, "a statement of a stopped task may still be running");
            }
        });
    }
}

fn raw(row: &Row, index: usize) -> Option<&[u8]> {
    match row.as_ref(index)? {
        mysql_async::Value::Bytes(bytes) => Some(bytes),
        _ => None,
    }
}

fn cell(column: &Column, bytes: &[u8]) -> Value {
    use ColumnType::*;
    let kind = match column.column_type() {
        MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG | MYSQL_TYPE_LONGLONG
        | MYSQL_TYPE_YEAR => Kind::Integer,
        MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE => Kind::Float,
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => Kind::Decimal,
        MYSQL_TYPE_DATE => Kind::Date,
        MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => Kind::DateTime,
        MYSQL_TYPE_TIME => Kind::Duration,
        MYSQL_TYPE_JSON => Kind::Text,
        _ if column.character_set() == BINARY_CHARACTER_SET => return cells::bytes(bytes),
        _ => Kind::Text,
    };
    kind.read(&String::from_utf8_lossy(bytes))
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let fault = match &error {
            Error::Server(refusal) => {
                let prospect = match refusal.code {
                    TOO_MANY_CONNECTIONS => Prospect::Throttled,
                    SHUTTING_DOWN => Prospect::Uncertain,
                    _ => Prospect::Lasting,
                };
                Self::new(prospect, refusal.to_string())
            }
            Error::Io(cause) => Self::caused_by(Prospect::Uncertain, cause),
            other => Self::caused_by(Prospect::Lasting, other),
        };
        fault.about("MySQL")
    }
}

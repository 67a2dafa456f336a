//! Connections.

use std::time::Duration;

use serde_json::json;

use super::{
    Error, Result, Service,
    vault::{Confidential, missing, unmask},
};
use crate::{
    auth::{Action, Caller, Resource},
    model::{
        connection::Connection,
        event::Event,
        ids::LeaseId,
        job::{Chore, ConnectionVerdict},
        listing::{Listed, Page},
        masking::{self, MASK, Masker},
    },
    store::secrets::SecretOrder,
};

const TEST_TIMEOUT: Duration = Duration::from_secs(60);
const UNDER_TEST: &str = "connection under test";

impl Confidential for Connection {
    const KIND: &str = "connection";
}

/// What is `None` stays as it is.
pub struct ConnectionChanges {
    pub conn_type: Option<String>,
    pub description: Option<Option<String>>,
    pub host: Option<Option<String>>,
    pub port: Option<Option<i32>>,
    pub schema: Option<Option<String>>,
    pub login: Option<Option<String>>,
    pub password: Option<Option<String>>,
    pub extra: Option<Option<String>>,
}

impl ConnectionChanges {
    fn apply(self, old: Connection) -> Connection {
        Connection {
            conn_id: old.conn_id,
            conn_type: self.conn_type.unwrap_or(old.conn_type),
            description: self.description.unwrap_or(old.description),
            host: self.host.unwrap_or(old.host),
            port: self.port.unwrap_or(old.port),
            schema: self.schema.unwrap_or(old.schema),
            login: self.login.unwrap_or(old.login),
            password: self.password.unwrap_or(old.password),
            extra: self.extra.unwrap_or(old.extra),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum ConnectionOrder {
    Id,
    ConnId,
    ConnType,
    Description,
    Host,
    Port,
}

fn masked(connection: Connection) -> Connection {
    Connection { password: None, extra: connection.extra.as_deref().map(masking::redact_extra), ..connection }
}

/// Checks what a caller sent, and puts the secrets of `old` in place of its masks.
fn accept(sent: Connection, old: &Connection) -> Result<Connection> {
    sent.check().map_err(Error::invalid)?;
    let password = sent.password.map(|sent| unmask("password", sent, old.password.as_deref(), |_| MASK.into()));
    let extra = sent.extra.map(|sent| unmask("extra", sent, old.extra.as_deref(), masking::redact_extra));
    Ok(Connection { password: password.transpose()?, extra: extra.transpose()?, ..sent })
}

fn audit(caller: &Caller, operation: &str, conn_id: &str) -> Event {
    caller.audit(operation).with_extra(&json!({"connection_id": conn_id}))
}

impl Service {
    pub async fn connections(&self, caller: &Caller, page: Page<ConnectionOrder>) -> Result<Listed<Connection>> {
        caller.require(Action::Read, Resource::Connections)?;
        let compare: fn(&Connection, &Connection) -> _ = match page.order {
            ConnectionOrder::Id => return Ok(self.confidential_page(page.by(SecretOrder::Id)).await?.map(masked)),
            ConnectionOrder::ConnId => |one, other| one.conn_id.cmp(&other.conn_id),
            ConnectionOrder::ConnType => |one, other| one.conn_type.cmp(&other.conn_type),
            ConnectionOrder::Description => |one, other| nulls_last(&one.description, &other.description),
            ConnectionOrder::Host => |one, other| nulls_last(&one.host, &other.host),
            ConnectionOrder::Port => |one, other| nulls_last(&one.port, &other.port),
        };
        let mut all = self.all_confidential().await?;
        all.sort_by(compare);
        Ok(page.of(all).map(masked))
    }

    pub async fn connection(&self, caller: &Caller, conn_id: &str) -> Result<Connection> {
        caller.require(Action::Read, Resource::Connections)?;
        self.confidential(conn_id).await?.map(masked).ok_or_else(|| missing::<Connection>(conn_id))
    }

    pub async fn create_connection(&self, caller: &Caller, connection: Connection) -> Result<Connection> {
        caller.require(Action::Create, Resource::Connections)?;
        let connection = accept(connection, &Connection::default())?;
        let (name, audit) = (connection.conn_id.clone(), audit(caller, "connection.create", &connection.conn_id));
        let create = move |old: Option<Connection>| match old {
            Some(old) => Err(Error::conflict(format!("the connection `{}` exists already", old.conn_id))),
            None => Ok(connection),
        };
        self.change_confidential(name, audit, create).await.map(masked)
    }

    pub async fn change_connection(
        &self,
        caller: &Caller,
        id: String,
        changes: ConnectionChanges,
    ) -> Result<Connection> {
        caller.require(Action::Edit, Resource::Connections)?;
        let (name, audit) = (id.clone(), audit(caller, "connection.edit", &id));
        let change = move |old: Option<Connection>| {
            let old = old.ok_or_else(|| missing::<Connection>(&id))?;
            accept(changes.apply(old.clone()), &old)
        };
        self.change_confidential(name, audit, change).await.map(masked)
    }

    pub async fn delete_connection(&self, caller: &Caller, conn_id: String) -> Result<()> {
        caller.require(Action::Delete, Resource::Connections)?;
        let audit = audit(caller, "connection.delete", &conn_id);
        self.delete_confidential::<Connection>(conn_id, audit).await
    }

    /// Has a worker try the connection. No stored secret is filled in, since the caller chooses where it would go.
    pub async fn test_connection(&self, caller: &Caller, connection: Connection) -> Result<ConnectionVerdict> {
        caller.require(Action::Create, Resource::Connections)?;
        if !self.settings.auth.test_connections {
            return Err(Error::forbidden("testing connections is off; DAGWIND_TEST_CONNECTIONS=true turns it on"));
        }
        let connection = accept(connection, &Connection::default())?;
        self.record(audit(caller, "test_connection", &connection.conn_id)).await?;
        let sealed = self.keyring.current.seal(UNDER_TEST, json!(connection).to_string().as_bytes());
        let chore = Chore::TestConnection { conn_id: connection.conn_id.clone(), sealed };
        let result = self.run_chore(chore, TEST_TIMEOUT).await?;
        let verdict: ConnectionVerdict = serde_json::from_value(result).map_err(Error::internal)?;
        let masker = Masker::default();
        masker.add_connection(&connection);
        Ok(ConnectionVerdict { message: masker.mask_text(&verdict.message), ..verdict })
    }

    /// The connection that a job gets under this id: the one that it was sent to test, or else the stored one.
    pub(super) async fn task_connection(&self, lease: LeaseId, conn_id: String) -> Result<Option<Connection>> {
        match self.scheduler.inspect(move |board| board.leased_chore(lease).cloned()).await?.as_deref() {
            Some(Chore::TestConnection { conn_id: tested, sealed }) if *tested == conn_id => {
                self.open_connection(sealed).map(Some)
            }
            _ => self.confidential(&conn_id).await,
        }
    }

    fn open_connection(&self, sealed: &str) -> Result<Connection> {
        let plain = self.keyring.open(UNDER_TEST, sealed);
        let connection = plain.and_then(|plain| serde_json::from_slice(&plain).ok());
        connection.ok_or_else(|| Error::internal("the connection under test was sealed with another secret key"))
    }
}

/// As Postgres sorts.
fn nulls_last<T: Ord>(one: &Option<T>, other: &Option<T>) -> std::cmp::Ordering {
    (one.is_none(), one).cmp(&(other.is_none(), other))
}

//! Connections, migrations, and the errors that the database gives.

use std::time::Duration;

use diesel::{
    connection::SimpleConnection,
    migration::MigrationSource,
    pg::Pg,
    prelude::*,
    r2d2::ConnectionManager,
    result::{DatabaseErrorKind, Error},
};
use diesel_migrations::{EmbeddedMigrations, MigrationHarness, embed_migrations};

const MIGRATIONS: EmbeddedMigrations = embed_migrations!();

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the database cannot be reached: {0}")]
    Unavailable(String),
    /// A unique constraint, by name, refused a row.
    #[error("a row like this exists already ({0})")]
    Duplicate(String),
    #[error("the database refused a statement: {0}")]
    Refused(String),
    #[error("stored data cannot be read: {0}")]
    Unreadable(String),
}

pub type StoreResult<T> = Result<T, StoreError>;

impl From<Error> for StoreError {
    fn from(error: Error) -> Self {
        match &error {
            Error::DatabaseError(DatabaseErrorKind::UniqueViolation, details) => {
                Self::Duplicate(details.constraint_name().unwrap_or_default().into())
            }
            Error::DatabaseError(DatabaseErrorKind::ClosedConnection | DatabaseErrorKind::UnableToSendCommand, _)
            | Error::BrokenTransactionManager
            | Error::RollbackErrorOnCommit { .. } => Self::Unavailable(error.to_string()),
            Error::DeserializationError(cause) => Self::Unreadable(cause.to_string()),
            _ => Self::Refused(error.to_string()),
        }
    }
}

/// A connection of one's own, outside the pool.
pub fn connect(url: &str) -> StoreResult<PgConnection> {
    PgConnection::establish(url).map_err(|error| StoreError::Unavailable(error.to_string().trim().into()))
}

/// The pool of connections that requests share.
#[derive(Clone)]
pub struct Db(r2d2::Pool<ConnectionManager<PgConnection>>);

impl Db {
    pub fn new(url: &str, size: u32) -> Self {
        let builder = r2d2::Pool::builder()
            .max_size(size)
            .min_idle(Some(1))
            .test_on_check_out(false)
            .connection_timeout(Duration::from_secs(5))
            .connection_customizer(Box::new(BriefStatements))
            .error_handler(Box::new(r2d2::NopErrorHandler));
        Self(builder.build_unchecked(ConnectionManager::new(url)))
    }

    /// Runs `work` on a thread that may block.
    pub async fn run<T, E>(&self, work: impl FnOnce(&mut PgConnection) -> Result<T, E> + Send + 'static) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<StoreError> + Send + 'static,
    {
        let db = self.clone();
        match tokio::task::spawn_blocking(move || db.run_blocking(work)).await {
            Ok(result) => result,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            Err(_) => Err(StoreError::Unavailable("the server is stopping".into()).into()),
        }
    }

    pub fn run_blocking<T, E: From<StoreError>>(
        &self,
        work: impl FnOnce(&mut PgConnection) -> Result<T, E>,
    ) -> Result<T, E> {
        loop {
            let mut conn = self.0.get().map_err(|error| StoreError::Unavailable(error.to_string()))?;
            if !is_closed(&mut conn) {
                let result = work(&mut conn);
                // The server's farewell reads like any refusal; only the connection tells them apart.
                if result.is_err() && is_closed(&mut conn) {
                    discard(&mut conn);
                    return Err(StoreError::Unavailable("the connection was closed".into()).into());
                }
                return result;
            }
            discard(&mut conn);
        }
    }
}

/// A request's statements take less time than Postgres needs to compile them or to start parallel workers for them.
#[derive(Debug)]
struct BriefStatements;

impl r2d2::CustomizeConnection<PgConnection, diesel::r2d2::Error> for BriefStatements {
    fn on_acquire(&self, conn: &mut PgConnection) -> Result<(), diesel::r2d2::Error> {
        let settings = "SET jit = off; SET max_parallel_workers_per_gather = 0";
        conn.batch_execute(settings).map_err(diesel::r2d2::Error::QueryError)
    }
}

/// Whether the server has hung up. This reads what has arrived, and costs no round trip.
pub fn is_closed(conn: &mut PgConnection) -> bool {
    // The first read may only find the server's last words, and the second the end.
    (0..2).any(|_| conn.notifications_iter().any(|notification| notification.is_err()))
}

/// The pool drops a connection that comes back with its transaction manager in error.
fn discard(conn: &mut PgConnection) {
    use diesel::connection::{AnsiTransactionManager, TransactionManager};
    AnsiTransactionManager::transaction_manager_status_mut(conn).set_in_error();
}

/// Brings the schema up to this build's, one replica at a time. Refuses a database that a later build has migrated.
pub fn migrate(conn: &mut PgConnection) -> anyhow::Result<()> {
    let boxed = anyhow::Error::from_boxed;
    conn.transaction(|conn| {
        conn.batch_execute("SELECT pg_advisory_xact_lock(7233451688123000)")?;
        let known = MigrationSource::<Pg>::migrations(&MIGRATIONS).map_err(boxed)?;
        for applied in conn.applied_migrations().map_err(boxed)? {
            anyhow::ensure!(
                known.iter().any(|migration| migration.name().version() == applied),
                "the database was migrated by a newer dagwind (it has migration {applied}); \
                 run that version or a later one, or restore a backup"
            );
        }
        conn.run_pending_migrations(MIGRATIONS).map_err(boxed)?;
        Ok(())
    })
}

//! Every SQL statement. Functions take a connection; the caller owns the transaction and the clock.

pub mod accounts;
pub mod backfills;
pub mod bundles;
pub mod commit;
pub mod dag_files;
pub mod dag_lists;
pub mod dataset_events;
pub mod datasets;
mod db;
pub mod event_log;
pub mod events;
pub mod history;
pub mod imports;
pub mod instance_lists;
pub mod instances;
pub mod listener;
pub mod live;
pub mod log_archive;
pub mod logs;
mod paging;
pub mod plans;
pub mod pools;
pub mod removal;
pub mod retention;
pub mod run_lists;
pub mod runs;
pub mod schema;
pub mod secrets;
pub mod steps;
mod types;
pub mod versions;
pub mod webhooks;
pub mod workers;
pub mod xcom_lists;

pub use db::{Db, StoreError, StoreResult, connect, is_closed, migrate};
pub use types::{Json, Label};

/// Sorts a boxed query by one more column, in the direction that a page asks for.
macro_rules! sorted {
    ($query:expr, $page:expr, $column:expr) => {
        if $page.descending { $query.then_order_by($column.desc()) } else { $query.then_order_by($column.asc()) }
    };
}
pub(crate) use sorted;

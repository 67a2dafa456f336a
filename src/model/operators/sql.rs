//! Operators that talk to a database or to the Hive metastore.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Arguments, Kind, OneOrMany, Syntax, values::yes};
use crate::model::Object;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
pub struct HookParams {
    /// The database, instead of the connection's.
    pub database: Option<String>,
    /// The former name of `database`.
    pub schema: Option<String>,
    /// Command-line options for a Postgres session, such as `-c statement_timeout=5min`.
    pub options: Option<String>,
}

/// What any of the SQL operators asks of a database.
pub struct SqlScript<'a> {
    pub conn_id: &'a str,
    pub sql: &'a OneOrMany<String>,
    pub parameters: Option<&'a Value>,
    pub database: Option<&'a str>,
    pub hook_params: Option<&'a HookParams>,
    pub settings: Option<&'a Object>,
    pub autocommit: bool,
    pub split_statements: Option<bool>,
    pub return_last: bool,
    pub shows_result: bool,
}

/// Declares an operator that runs SQL. They differ only in how they name their connection.
macro_rules! sql_operator {
    ($(#[$about:meta])* $name:ident as $class:literal, $(#[$about_id:meta])* $conn_id:ident) => {
        $(#[$about])*
        #[derive(Debug, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $(#[$about_id])*
            pub $conn_id: String,
            /// The statements, the name of a `.sql` file, or a list of either.
            pub sql: OneOrMany<String>,
            /// A list of values for `%s`, or a mapping for `%(name)s`. With any, a percent sign is written `%%`.
            pub parameters: Option<Value>,
            /// Commit each statement by itself, instead of all at the end.
            #[serde(default)]
            pub autocommit: bool,
            /// The database, instead of the connection's.
            pub database: Option<String>,
            /// Send the statements of one text one at a time.
            pub split_statements: Option<bool>,
            /// For one text, return only the rows of its last statement.
            #[serde(default = "yes")]
            pub return_last: bool,
            /// Write the result to the log.
            #[serde(default)]
            pub show_return_value_in_logs: bool,
            /// Settings of the session, such as `statement_timeout`.
            pub runtime_parameters: Option<Object>,
            /// More about the session.
            pub hook_params: Option<HookParams>,
        }

        impl $name {
            pub fn script(&self) -> SqlScript<'_> {
                SqlScript {
                    conn_id: &self.$conn_id,
                    sql: &self.sql,
                    parameters: self.parameters.as_ref(),
                    database: self.database.as_deref(),
                    hook_params: self.hook_params.as_ref(),
                    settings: self.runtime_parameters.as_ref(),
                    autocommit: self.autocommit,
                    split_statements: self.split_statements,
                    return_last: self.return_last,
                    shows_result: self.show_return_value_in_logs,
                }
            }
        }

        impl Arguments for $name {
            const NAME: &'static str = $class;
            const TEMPLATED: &'static [(&'static str, Syntax)] = &[
                ("sql", Syntax::Sql),
                ("parameters", Syntax::Manifest),
                (stringify!($conn_id), Syntax::Text),
                ("database", Syntax::Text),
                ("hook_params", Syntax::Text),
            ];
            const TEMPLATE_EXTENSIONS: &'static [&'static str] = &[".sql", ".json"];
        }
    };
}

sql_operator! {
    /// Runs SQL on Postgres, MySQL or MariaDB, in one transaction. The rows become the task's XCom.
    SqlExecuteQuery as "SQLExecuteQueryOperator",
    /// A connection of type `postgres` or `mysql`.
    conn_id
}

sql_operator! {
    /// SQLExecuteQueryOperator, under its older name for Postgres.
    Postgres as "PostgresOperator",
    /// A connection of type `postgres`.
    #[serde(default = "postgres_default")]
    postgres_conn_id
}

fn postgres_default() -> String {
    "postgres_default".into()
}

sql_operator! {
    /// SQLExecuteQueryOperator, under its older name for MySQL and MariaDB.
    MySql as "MySqlOperator",
    /// A connection of type `mysql`.
    #[serde(default = "mysql_default")]
    mysql_conn_id
}

fn mysql_default() -> String {
    "mysql_default".into()
}

/// Waits until the first cell of a query's first row is other than NULL, 0, false or empty.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SqlSensor {
    /// A connection of type `postgres` or `mysql`.
    pub conn_id: String,
    /// The query, or the name of a `.sql` or `.hql` file.
    pub sql: OneOrMany<String>,
    /// A list of values for `%s`, or a mapping for `%(name)s`.
    pub parameters: Option<Value>,
    /// Fail when there is no row, instead of waiting.
    #[serde(default)]
    pub fail_on_empty: bool,
    /// More about the session.
    pub hook_params: Option<HookParams>,
}

impl SqlSensor {
    pub fn script(&self) -> SqlScript<'_> {
        SqlScript {
            conn_id: &self.conn_id,
            sql: &self.sql,
            parameters: self.parameters.as_ref(),
            database: None,
            hook_params: self.hook_params.as_ref(),
            settings: None,
            autocommit: false,
            split_statements: None,
            return_last: true,
            shows_result: false,
        }
    }
}

impl Arguments for SqlSensor {
    const NAME: &'static str = "SqlSensor";
    const KIND: Kind = Kind::Sensor;
    const TEMPLATED: &'static [(&'static str, Syntax)] = &[
        ("sql", Syntax::Sql),
        ("parameters", Syntax::Manifest),
        ("conn_id", Syntax::Text),
        ("hook_params", Syntax::Text),
    ];
    const TEMPLATE_EXTENSIONS: &'static [&'static str] = &[".hql", ".sql"];
}

/// Waits until a Hive table has a partition that matches a filter. A missing table is an error.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HivePartitionSensor {
    /// The table, or `database.table`.
    pub table: String,
    /// A filter on the partition keys, such as `ds='2027-01-31' AND hour>9`; by default `ds='{{ ds }}'`.
    pub partition: Option<String>,
    /// The database, where `table` names none.
    #[serde(default = "HivePartitionSensor::default_schema")]
    pub schema: String,
    /// A connection of type `hive_metastore`.
    #[serde(default = "metastore_default")]
    pub metastore_conn_id: String,
}

impl HivePartitionSensor {
    pub fn default_schema() -> String {
        "default".into()
    }
}

fn metastore_default() -> String {
    "metastore_default".into()
}

impl Arguments for HivePartitionSensor {
    const NAME: &'static str = "HivePartitionSensor";
    const KIND: Kind = Kind::Sensor;
    const TEMPLATED: &'static [(&'static str, Syntax)] = &[
        ("schema", Syntax::Text),
        ("table", Syntax::Text),
        ("partition", Syntax::Sql),
        ("metastore_conn_id", Syntax::Text),
    ];
}

/// Waits until each of some Hive partitions exists.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NamedHivePartitionSensor {
    /// Each in the form `database.table/key=value/key=value`.
    pub partition_names: Vec<String>,
    /// A connection of type `hive_metastore`.
    #[serde(default = "metastore_default")]
    pub metastore_conn_id: String,
}

impl Arguments for NamedHivePartitionSensor {
    const NAME: &'static str = "NamedHivePartitionSensor";
    const KIND: Kind = Kind::Sensor;
    const TEMPLATED: &'static [(&'static str, Syntax)] =
        &[("partition_names", Syntax::Text), ("metastore_conn_id", Syntax::Text)];
}

//! SQLExecuteQueryOperator, its older forms, and SqlSensor.

mod parameters;

use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{
    Action, Done, Ending, Halt, Probe, Task, literal,
    sensor::{Poke, Sensor},
};
use crate::{
    connectors::{
        Fault, Repeat, filled,
        sql::{self, Choices, Outcome, Session},
    },
    model::{
        connection::Connection,
        job::Failure,
        operators::{MySql, OneOrMany, Postgres, SqlExecuteQuery, SqlScript, SqlSensor},
        run::TYPE_TAG,
    },
    template::{Dialect, python_repr},
};

/// Pokes hold no slot, and a crowd of them must not take all the connections that a database allows.
static POKES: Semaphore = Semaphore::const_new(32);

/// `assumed` is the dialect of a connection whose type names none.
macro_rules! runs_sql {
    ($($operator:ty: $assumed:expr),*) => {$(
        impl Action for $operator {
            async fn execute(self, task: &Task) -> Ending {
                execute(task, self.script(), $assumed).await
            }
        }

        impl Probe for $operator {
            async fn observe(self, task: &Task) -> Result<Value, Halt> {
                Ok(json!(run_in_full(task, &self.script(), $assumed, true).await?))
            }
        }
    )*};
}

runs_sql!(SqlExecuteQuery: Dialect::Unknown, Postgres: Dialect::Postgres, MySql: Dialect::MySql);

async fn execute(task: &Task, script: SqlScript<'_>, assumed: Dialect) -> Ending {
    let wants_rows = task.spec().do_xcom_push || script.shows_result;
    let outcomes = run_in_full(task, &script, assumed, wants_rows).await?;
    let tuple = |row| json!({TYPE_TAG: "tuple", "value": row});
    let rows_of =
        |outcome: Outcome| outcome.columns.map_or(Value::Null, |_| outcome.rows.into_iter().map(tuple).collect());
    let mut results = outcomes.into_iter().map(rows_of);
    let value = match script.sql {
        OneOrMany::One(_) if script.return_last || script.split_statements == Some(false) => results.next_back(),
        _ => Some(results.collect()),
    };
    if let Some(value) = value.as_ref().filter(|_| script.shows_result) {
        task.host.log(&format!("Result: {}", python_repr(value)));
    }
    Ok(Done { value, ..Done::default() })
}

/// Only connecting is tried again: a statement that broke off may have been committed.
async fn run_in_full(
    task: &Task,
    script: &SqlScript<'_>,
    assumed: Dialect,
    wants_rows: bool,
) -> Result<Vec<Outcome>, Failure> {
    let batch = Batch::new(task, script, assumed).await?;
    let mut session = task.persist(Repeat::Harmless, || batch.connect()).await?;
    let room = if wants_rows { task.host.welcome().limits.max_xcom_bytes } else { 0 };
    let outcomes = batch.run(task, &mut *session, room).await?;
    let is_cut = |outcome: &&Outcome| (1..outcome.count).contains(&(outcome.rows.len() as u64));
    if let Some(cut) = outcomes.iter().find(is_cut) {
        return Err(Failure::new(format!(
            "a result of {} rows is past the limit of an XCom, {room} bytes (DAGWIND_MAX_XCOM_BYTES); if the rows are \
             not needed, set `do_xcom_push` to false",
            cut.count
        )));
    }
    session.finish().await?;
    Ok(outcomes)
}

/// A script that is ready to send.
struct Batch<'a> {
    script: &'a SqlScript<'a>,
    connection: Connection,
    dialect: Dialect,
    settings: Vec<String>,
    /// Each as it was written, for the log, and with its parameters.
    statements: Vec<(&'a str, String)>,
}

impl<'a> Batch<'a> {
    async fn new(task: &Task, script: &'a SqlScript<'a>, assumed: Dialect) -> Result<Self, Failure> {
        let connection = task.connection(script.conn_id).await?;
        let dialects = [Dialect::of(&connection.conn_type), assumed];
        let dialect = dialects.into_iter().find(|&dialect| dialect != Dialect::Unknown).ok_or_else(|| {
            Failure::new(format!(
                "the connection `{}` is of type `{}`; dagwind itself speaks `postgres` and `mysql`, and others only \
                 from a Python file, through their provider package",
                script.conn_id, connection.conn_type
            ))
        })?;
        let written: Vec<&str> = match script.sql {
            OneOrMany::One(text) if script.split_statements == Some(true) => {
                sql::split(text, dialect == Dialect::MySql)
            }
            any => any.as_slice().iter().map(String::as_str).collect(),
        };
        if written.iter().all(|statement| statement.trim().is_empty()) {
            return Err(Failure::of_class("ValueError", "`sql` holds no statement"));
        }
        let parameters = script.parameters.map(|given| literal::structure("parameters", given)).transpose()?;
        let parameters = parameters.filter(|given| **given != json!([]) && **given != json!({}));
        let bind = |written: &'a str| match &parameters {
            Some(parameters) => parameters::bind(written, parameters, dialect).map(|bound| (written, bound)),
            None => Ok((written, written.into())),
        };
        let statements = written.into_iter().map(bind).collect::<Result<_, _>>().map_err(Failure::new)?;
        let settings = script.settings.into_iter().flatten().map(|(name, value)| setting(name, value, dialect));
        let settings = settings.collect::<Result<_, _>>().map_err(Failure::new)?;
        Ok(Self { script, connection, dialect, settings, statements })
    }

    async fn connect(&self) -> Result<Box<dyn Session>, Fault> {
        let hook = self.script.hook_params;
        let of_hook = hook.and_then(|hook| filled(&hook.database).or(filled(&hook.schema)));
        let choices = Choices {
            database: self.script.database.filter(|database| !database.is_empty()).or(of_hook),
            options: hook.and_then(|hook| filled(&hook.options)),
            autocommit: self.script.autocommit,
        };
        let mut session = match self.dialect {
            Dialect::MySql => sql::connect_to_mysql(&self.connection, choices).await?,
            _ => sql::connect_to_postgres(&self.connection, choices).await?,
        };
        for setting in &self.settings {
            session.run(setting, 0).await?;
        }
        Ok(session)
    }

    async fn run(&self, task: &Task, session: &mut dyn Session, room: usize) -> Result<Vec<Outcome>, Fault> {
        let mut outcomes = Vec::new();
        for (written, bound) in &self.statements {
            task.host.log(&format!("Running: {}", written.trim()));
            let outcome = session.run(bound, room).await;
            session.notices().iter().for_each(|notice| task.host.log(notice));
            outcomes.push(outcome.inspect(|outcome| task.host.log(&format!("Rows: {}", outcome.count)))?);
        }
        Ok(outcomes)
    }
}

fn setting(name: &str, value: &Value, dialect: Dialect) -> Result<String, String> {
    if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte)) {
        return Err(format!("`runtime_parameters`: `{name}` is not the name of a setting"));
    }
    parameters::bind(&format!("SET SESSION {name} = %s"), &json!([value]), dialect)
}

#[async_trait]
impl Sensor for SqlSensor {
    async fn poke(&mut self, task: &Task) -> Result<Poke, Halt> {
        let is_true = self.first_row(task).await?.is_some_and(|row| row.first().is_some_and(is_true));
        Ok(if is_true { Poke::Done(None) } else { Poke::NotYet })
    }

    fn subject(&self, _: &Task) -> String {
        format!("a true result of its query on `{}`", self.conn_id)
    }
}

impl Probe for SqlSensor {
    async fn observe(self, task: &Task) -> Result<Value, Halt> {
        Ok(json!(self.first_row(task).await?))
    }
}

impl SqlSensor {
    async fn first_row(&self, task: &Task) -> Result<Option<Vec<Value>>, Failure> {
        let script = self.script();
        let batch = Batch::new(task, &script, Dialect::Unknown).await?;
        let query = || async {
            let _turn = POKES.acquire().await;
            let mut session = batch.connect().await?;
            let outcomes = batch.run(task, &mut *session, 1).await?;
            session.finish().await.map(|()| outcomes)
        };
        let row = task.persist(Repeat::Harmless, query).await?.pop().and_then(|last| last.rows.into_iter().next());
        if row.is_none() && self.fail_on_empty {
            return Err(Failure::new("the query gave no rows, and `fail_on_empty` is set"));
        }
        Ok(row)
    }
}

/// As Python judges the value that its drivers make of a cell.
fn is_true(cell: &Value) -> bool {
    match (cell, cell[TYPE_TAG].as_str()) {
        (_, Some("decimal")) => cell["value"].as_str().and_then(|text| text.parse().ok()) != Some(0.0),
        (_, Some(_)) => is_true(&cell["value"]),
        (Value::Null, _) => false,
        (Value::Bool(truth), _) => *truth,
        (Value::Number(number), _) => number.as_f64() != Some(0.0),
        (Value::String(text), _) => !text.is_empty(),
        (Value::Array(items), _) => !items.is_empty(),
        (Value::Object(fields), _) => !fields.is_empty(),
    }
}

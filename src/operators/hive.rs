//! HivePartitionSensor and NamedHivePartitionSensor.

use async_trait::async_trait;

use super::{
    Halt, Task,
    sensor::{Poke, Sensor},
};
use crate::{
    connectors::{Repeat, hive::Metastore},
    model::{
        job::Failure,
        operators::{HivePartitionSensor, NamedHivePartitionSensor},
    },
};

impl HivePartitionSensor {
    fn place(&self) -> (&str, &str) {
        self.table.split_once('.').unwrap_or((&self.schema, &self.table))
    }

    fn filter(&self, task: &Task) -> String {
        let given = self.partition.clone().filter(|filter| !filter.is_empty());
        given.unwrap_or_else(|| format!("ds='{}'", task.run().logical_date.date_naive()))
    }
}

/// That is how SQL escapes a quote. The metastore would end the value there, and ignore the rest of the filter.
fn doubles_a_quote(filter: &str) -> bool {
    let (mut open, mut just_closed) = (None, None);
    filter.chars().any(|letter| {
        let is_doubled = just_closed == Some(letter);
        just_closed = open.take_if(|quote| *quote == letter);
        if just_closed.is_none() && matches!(letter, '\'' | '"') {
            open.get_or_insert(letter);
        }
        is_doubled
    })
}

#[async_trait]
impl Sensor for HivePartitionSensor {
    async fn poke(&mut self, task: &Task) -> Result<Poke, Halt> {
        let metastore = Metastore::new(&task.connection(&self.metastore_conn_id).await?)?;
        let ((database, table), filter) = (self.place(), self.filter(task));
        if doubles_a_quote(&filter) {
            return Err(
                Failure::new(format!("`partition`: a value in a filter cannot hold its own quote: {filter}")).into()
            );
        }
        let found = task.persist(Repeat::Harmless, || metastore.has_partition_like(database, table, &filter)).await?;
        Ok(if found { Poke::Done(None) } else { Poke::NotYet })
    }

    fn subject(&self, task: &Task) -> String {
        let (database, table) = self.place();
        format!("a partition of {database}.{table} with {}", self.filter(task))
    }
}

#[async_trait]
impl Sensor for NamedHivePartitionSensor {
    async fn poke(&mut self, task: &Task) -> Result<Poke, Halt> {
        let metastore = Metastore::new(&task.connection(&self.metastore_conn_id).await?)?;
        let default_schema = HivePartitionSensor::default_schema();
        for (index, name) in self.partition_names.iter().enumerate() {
            let malformed = || Failure::new(format!("`{name}` does not have the form database.table/key=value"));
            let (table, partition) = name.split_once('/').ok_or_else(malformed)?;
            let (database, table) = table.split_once('.').unwrap_or((&default_schema, table));
            if !task.persist(Repeat::Harmless, || metastore.has_partition(database, table, partition)).await? {
                self.partition_names.drain(..index);
                return Ok(Poke::NotYet);
            }
        }
        Ok(Poke::Done(None))
    }

    fn subject(&self, _: &Task) -> String {
        format!("the partitions {}", self.partition_names.join(", "))
    }
}

//! How the model's types are read from columns. To write one, pass `as_str()` or the number inside.

use diesel::{
    deserialize::{self, FromSql, FromSqlRow, Queryable},
    pg::{Pg, PgValue},
    sql_types::{BigInt, Text},
};
use serde::{Serialize, Serializer, de::DeserializeOwned, ser::Error};

use crate::model::{
    backfill::Reprocess,
    ids::{BackfillId, ChoreId, DatasetEventId, LeaseId, Name, RunKey, VersionId, WorkerId},
    state::{RunState, RunType, TaskState},
};

macro_rules! read_as {
    ($column:ty, $raw:ty, |$value:ident| $convert:expr; $($type:ty),*) => {$(
        impl FromSql<$column, Pg> for $type {
            fn from_sql(bytes: PgValue<'_>) -> deserialize::Result<Self> {
                let $value = <$raw as FromSql<$column, Pg>>::from_sql(bytes)?;
                Ok($convert)
            }
        }

        impl Queryable<$column, Pg> for $type {
            type Row = Self;

            fn build(row: Self) -> deserialize::Result<Self> {
                Ok(row)
            }
        }
    )*};
}

read_as!(BigInt, i64, |number| Self(number); RunKey, VersionId, LeaseId, WorkerId, ChoreId, BackfillId, DatasetEventId);
read_as!(Text, String, |text| text.parse()?; TaskState, RunState, RunType, Reprocess);
read_as!(Text, String, |text| Self(text.into()); Label);

/// A [`Name`] in a text column.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Label(pub Name);

/// JSON in a text column. It serializes as that text.
#[derive(Clone, Debug, FromSqlRow)]
pub struct Json<T>(pub T);

impl<T: DeserializeOwned> FromSql<Text, Pg> for Json<T> {
    fn from_sql(bytes: PgValue<'_>) -> deserialize::Result<Self> {
        Ok(Self(serde_json::from_slice(bytes.as_bytes())?))
    }
}

impl<T: Serialize> Serialize for Json<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&serde_json::to_string(&self.0).map_err(S::Error::custom)?)
    }
}

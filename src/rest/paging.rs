//! The parameters that lists share.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use utoipa::IntoParams;

use crate::{
    model::listing::{MAX_PAGE_LENGTH, Page},
    service::{Error, Result},
};

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The most entries to return. 100 is both the default and the most.
    #[param(minimum = 0)]
    pub limit: Option<i64>,
    /// How many entries to leave out at the start.
    #[param(minimum = 0)]
    pub offset: Option<i64>,
    /// The field to sort by, with `-` before it for descending order.
    pub order_by: Option<String>,
}

impl Paging {
    /// `keys` has the names that `order_by` takes. The first is the default.
    pub fn page<Key: Copy>(&self, keys: &[(&str, Key)]) -> Result<Page<Key>> {
        let page = self.page_by_index(&keys.iter().map(|&(name, _)| name).collect::<Vec<_>>())?;
        Ok(page.by(keys[page.order].1))
    }

    fn page_by_index(&self, names: &[&str]) -> Result<Page<usize>> {
        let count = |name: &str, given: Option<i64>| match given.unwrap_or(0) {
            number @ ..0 => Err(Error::invalid(format!("`{name}` is {number}, and cannot be negative"))),
            number => Ok(number),
        };
        let limit = match count("limit", self.limit)? {
            0 => MAX_PAGE_LENGTH.into(),
            limit => limit.min(MAX_PAGE_LENGTH.into()),
        };
        let order_by = self.order_by.as_deref().unwrap_or(names[0]);
        let name = order_by.trim_start_matches('-');
        let order = names.iter().position(|&known| known == name).ok_or_else(|| {
            Error::invalid(format!("this list cannot be ordered by `{name}`; use {}", names.join(", ")))
        })?;
        Ok(Page { limit, offset: count("offset", self.offset)?, order, descending: name != order_by })
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Cursor {
    /// The `next_cursor` of the page before. Unlike `offset`, it is as quick on the last page as on the first, and
    /// neither skips nor repeats an entry when the list changes.
    pub cursor: Option<String>,
}

impl Cursor {
    pub fn position<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let unknown = || Error::invalid("`cursor` is not a `next_cursor` of this list");
        self.cursor.as_ref().map(|cursor| crate::model::listing::position_of(cursor).ok_or_else(unknown)).transpose()
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Fields {
    /// The fields to return. All by default.
    #[serde(default)]
    #[param(required = false)]
    pub fields: Vec<String>,
}

/// An entry with the fields that were asked for.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Selected<T> {
    Whole(T),
    Part(Value),
}

impl Fields {
    pub fn select<T: Serialize>(&self, entry: T) -> Result<Selected<T>> {
        if self.fields.is_empty() {
            return Ok(Selected::Whole(entry));
        }
        self.select_from(&serde_json::to_value(entry).map_err(Error::internal)?).map(Selected::Part)
    }

    fn select_from(&self, entry: &Value) -> Result<Value> {
        let pick = |field: &String| match entry.get(field) {
            Some(value) => Ok((field.clone(), value.clone())),
            None => Err(Error::invalid(format!("`fields` names `{field}`, which is not a field here"))),
        };
        self.fields.iter().map(pick).collect::<Result<_>>().map(Value::Object)
    }
}

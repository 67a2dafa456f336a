//! Dynamic task mapping: what a task or a task group is expanded over.

use std::{collections::HashMap, sync::Arc};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    ids::Name,
    is_default,
    run::{TYPE_TAG, XCom},
};

/// The [`items`] of each of an expansion's sources.
pub type Results<'a> = HashMap<&'a Name, Arc<Vec<Value>>>;

/// One of the values that an instance gets.
pub struct Item {
    pub value: Value,
    /// Whether it stands in the DAG itself, rather than in a task's result.
    pub is_written: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Expansion {
    /// `expand`: an instance for each combination; the last argument varies fastest.
    Product(IndexMap<String, MapInput>),
    /// `expand_kwargs`: an instance for each object of arguments.
    Rows(MapInput),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MapInput {
    Values(Vec<Value>),
    /// That many values, which only the Python file knows.
    Count(u32),
    /// What a task returned: its list or dict, or one value from each of its instances if it is mapped itself.
    Output(Name),
    Zip {
        inputs: Vec<MapInput>,
        /// Whether it runs to the longest input instead of the shortest.
        #[serde(default, skip_serializing_if = "is_default")]
        longest: bool,
    },
    Concat(Vec<MapInput>),
}

impl Expansion {
    pub fn inputs(&self) -> Vec<&MapInput> {
        match self {
            Self::Product(arguments) => arguments.values().collect(),
            Self::Rows(rows) => vec![rows],
        }
    }

    /// The tasks whose results it is expanded over.
    pub fn sources(&self) -> Vec<&Name> {
        self.inputs().into_iter().flat_map(MapInput::sources).collect()
    }

    /// How many instances it makes, given the length of each source's result.
    pub fn length<E>(&self, of_output: &impl Fn(&Name) -> Result<u64, E>) -> Result<u64, E> {
        self.inputs()
            .into_iter()
            .try_fold(1, |product: u64, input| Ok(product.saturating_mul(input.length(of_output)?)))
    }

    /// The named values of the instance at `index`.
    pub fn values_at(&self, mut index: usize, results: &Results) -> Result<Vec<(String, Item)>, String> {
        const GONE: &str = "what this task was expanded over has changed; clear it to expand it again";
        match self {
            Self::Product(inputs) => {
                let mut values = Vec::new();
                for (name, input) in inputs.iter().rev() {
                    let length = input.length_in(results).max(1);
                    values.push((name.clone(), input.item(index % length, results).ok_or(GONE)?));
                    index /= length;
                }
                values.reverse();
                Ok(values)
            }
            Self::Rows(rows) => match rows.item(index, results).ok_or(GONE)? {
                Item { value: Value::Object(row), is_written } => {
                    Ok(row.into_iter().map(|(name, value)| (name, Item { value, is_written })).collect())
                }
                _ => Err(format!("`expand_kwargs`: item {index} is not an object of arguments")),
            },
        }
    }
}

impl MapInput {
    fn sources(&self) -> Vec<&Name> {
        match self {
            Self::Values(_) | Self::Count(_) => Vec::new(),
            Self::Output(task_id) => vec![task_id],
            Self::Zip { inputs, .. } | Self::Concat(inputs) => inputs.iter().flat_map(Self::sources).collect(),
        }
    }

    fn length<E>(&self, of_output: &impl Fn(&Name) -> Result<u64, E>) -> Result<u64, E> {
        let lengths =
            |inputs: &[Self]| inputs.iter().map(|input| input.length(of_output)).collect::<Result<Vec<_>, E>>();
        Ok(match self {
            Self::Values(values) => values.len() as u64,
            Self::Count(count) => u64::from(*count),
            Self::Output(task_id) => of_output(task_id)?,
            Self::Zip { inputs, longest: true } => lengths(inputs)?.into_iter().max().unwrap_or(0),
            Self::Zip { inputs, longest: false } => lengths(inputs)?.into_iter().min().unwrap_or(0),
            Self::Concat(inputs) => lengths(inputs)?.into_iter().sum(),
        })
    }

    fn length_in(&self, results: &Results) -> usize {
        let length = self.length(&|task_id| results.get(task_id).map(|items| items.len() as u64).ok_or(()));
        length.ok().and_then(|length| length.try_into().ok()).unwrap_or(0)
    }

    fn item(&self, mut index: usize, results: &Results) -> Option<Item> {
        match self {
            Self::Values(values) => Some(Item { value: values.get(index)?.clone(), is_written: true }),
            Self::Output(task_id) => Some(Item { value: results.get(task_id)?.get(index)?.clone(), is_written: false }),
            Self::Count(_) => None,
            Self::Zip { inputs, .. } => {
                let values =
                    inputs.iter().map(|input| input.item(index, results).map_or(Value::Null, |item| item.value));
                Some(Item { value: values.collect(), is_written: false })
            }
            Self::Concat(inputs) => {
                for input in inputs {
                    match index.checked_sub(input.length_in(results)) {
                        Some(further) => index = further,
                        None => return input.item(index, results),
                    }
                }
                None
            }
        }
    }
}

/// What there is to expand over in the XComs that one task's instances returned.
pub fn items(mut returned: Vec<XCom>) -> Vec<Value> {
    if returned.iter().all(|xcom| xcom.map_index < 0) {
        return returned.pop().map(|xcom| spread(xcom.value)).unwrap_or_default();
    }
    returned.sort_by_key(|xcom| xcom.map_index);
    returned.into_iter().map(|xcom| xcom.value).collect()
}

/// A dict gives its pairs.
fn spread(value: Value) -> Vec<Value> {
    match value {
        Value::Array(items) => items,
        Value::Object(mut tagged) if tagged.contains_key(TYPE_TAG) => {
            spread(tagged.remove("value").unwrap_or_default())
        }
        Value::Object(fields) => fields.into_iter().map(|pair| json!(pair)).collect(),
        _ => Vec::new(),
    }
}

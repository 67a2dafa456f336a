//! Dynamic task mapping: what a task or a task group is expanded over.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ids::Name, is_default};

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
}

impl MapInput {
    fn sources(&self) -> Vec<&Name> {
        match self {
            Self::Values(_) | Self::Count(_) => Vec::new(),
            Self::Output(task_id) => vec![task_id],
            Self::Zip { inputs, .. } | Self::Concat(inputs) => inputs.iter().flat_map(Self::sources).collect(),
        }
    }

    pub fn length<E>(&self, of_output: &impl Fn(&Name) -> Result<u64, E>) -> Result<u64, E> {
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
}

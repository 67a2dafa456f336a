//! Where deployed DAGs come from, and what was found when they were read.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{ids::Name, time::Timestamp};

/// The name of the bundle that `--dags-folder` keeps deployed.
pub const WATCHED: &str = "dags-folder";

/// What keeps a DAG deployed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A document that was deployed by itself.
    Document,
    File {
        bundle: String,
        file: String,
    },
}

impl Origin {
    pub fn new(bundle: Option<String>, file: Option<String>) -> Self {
        bundle.zip(file).map_or(Self::Document, |(bundle, file)| Self::File { bundle, file })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Document => formatter.write_str("a document that was deployed by itself"),
            Self::File { bundle, file } if bundle == WATCHED => write!(formatter, "{file} in the DAGs folder"),
            Self::File { bundle, file } => write!(formatter, "{file} in bundle `{bundle}`"),
        }
    }
}

/// Something that is allowed, yet is likely a mistake.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Caution {
    /// Absent when it is about a whole file.
    #[schema(value_type = Option<String>)]
    pub dag_id: Option<Name>,
    pub line: Option<u32>,
    /// A few words that name the kind, such as `moving start_date`.
    pub kind: String,
    pub message: String,
}

/// One state of a bundle.
#[derive(Clone, Debug)]
pub struct Revision {
    pub name: String,
    /// Counts from 1.
    pub number: i32,
    pub digest: String,
    pub deployed_at: Timestamp,
    /// Absent for the watched folder.
    pub deployed_by: Option<String>,
}

//! Airflow's stock roles, and the ready-made sets of rights that tokens are made from.

use serde::{Deserialize, Serialize};

use crate::model::rights::{
    Action::{self, Create, Delete, Edit, Read},
    Resource::{self, *},
    Right, Rights,
};

pub const ADMIN: &str = "Admin";
/// The role of a user who is given none. It has no rights.
pub const PUBLIC: &str = "Public";

type Table = &'static [(Action, &'static [Resource])];

const READING: Table = &[
    (Read, &[Dags, DagCode, DagDependencies, DagRuns, DagWarnings, Datasets, ImportErrors, Pools]),
    (Read, &[SlaMisses, TaskInstances, TaskLogs, Workers, XComs]),
];
const OWN_ACCOUNT: Table = &[(Edit, &[MyPassword]), (Read, &[MyTokens]), (Create, &[MyTokens]), (Delete, &[MyTokens])];
const USING: Table = &[
    (Create, &[DagRuns, Datasets, TaskInstances]),
    (Edit, &[Dags, DagRuns, TaskInstances]),
    (Delete, &[Dags, DagRuns, TaskInstances]),
];
const OPERATING: Table = &[
    (Read, &[Configurations, Connections, Plugins, Providers, Variables]),
    (Create, &[Connections, Pools, Variables]),
    (Edit, &[Connections, Pools, Variables]),
    (Delete, &[Connections, Datasets, Pools, Variables, XComs]),
];

fn rights(tables: &[Table]) -> Rights {
    let rows = tables.iter().copied().flatten();
    rows.flat_map(|&(action, resources)| resources.iter().map(move |&resource| Right::new(action, resource))).collect()
}

/// The rights that the stock role of this name comes with.
pub fn role(name: &str) -> Option<Rights> {
    Some(match name {
        PUBLIC => Rights::default(),
        "Viewer" => rights(&[READING, OWN_ACCOUNT]),
        "User" => rights(&[READING, OWN_ACCOUNT, USING]),
        "Op" => rights(&[READING, OWN_ACCOUNT, USING, OPERATING]),
        ADMIN => Rights::everything(),
        _ => return None,
    })
}

/// What a token is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = TokenScope)]
pub enum Scope {
    /// Read DAGs, runs, task instances, logs and XComs.
    Read,
    /// Start, cancel and follow runs.
    Trigger,
    /// Deploy documents and bundles.
    Deploy,
    /// Join as a worker.
    Worker,
}

impl Scope {
    pub fn rights(self) -> Rights {
        const FOLLOWING: Table = &[(Read, &[Dags, DagRuns, TaskInstances, TaskLogs])];
        rights(match self {
            Self::Read => &[READING],
            Self::Trigger => &[FOLLOWING, &[(Edit, &[Dags, DagRuns]), (Create, &[DagRuns])]],
            Self::Deploy => &[&[(Create, &[Deployments]), (Read, &[Deployments, Dags, DagWarnings, ImportErrors])]],
            Self::Worker => &[&[(Create, &[Workers])]],
        })
    }
}

//! Rights, under Airflow's names: an action on a resource, everywhere or in one DAG.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString, IntoEnumIterator};

use super::{
    dag::DagSpec,
    ids::{Name, check_id},
    listing::DagScope,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter, EnumString)]
pub enum Action {
    #[strum(to_string = "can_read", serialize = "can_dag_read")]
    Read,
    #[strum(to_string = "can_edit", serialize = "can_dag_edit")]
    Edit,
    #[strum(to_string = "can_create")]
    Create,
    #[strum(to_string = "can_delete")]
    Delete,
    /// Opens a menu of Airflow's web UI, and nothing here.
    #[strum(to_string = "menu_access")]
    Menu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter, EnumString)]
pub enum Resource {
    #[strum(to_string = "Audit Logs")]
    AuditLogs,
    Configurations,
    Connections,
    #[strum(to_string = "DAG Code")]
    DagCode,
    #[strum(to_string = "DAG Dependencies")]
    DagDependencies,
    #[strum(to_string = "DAG Runs")]
    DagRuns,
    #[strum(to_string = "DAG Warnings")]
    DagWarnings,
    #[strum(to_string = "DAGs")]
    Dags,
    Datasets,
    #[strum(to_string = "ImportError")]
    ImportErrors,
    #[strum(to_string = "My Password")]
    MyPassword,
    Permissions,
    Plugins,
    Pools,
    Providers,
    Roles,
    #[strum(to_string = "SLA Misses")]
    SlaMisses,
    #[strum(to_string = "Task Instances")]
    TaskInstances,
    #[strum(to_string = "Task Logs")]
    TaskLogs,
    Users,
    Variables,
    XComs,

    /// Creating one runs the caller's code on a worker, so no other right implies it.
    Deployments,
    /// Everyone's tokens.
    Tokens,
    #[strum(to_string = "My Tokens")]
    MyTokens,
    Webhooks,
    /// Creating one is joining as a worker, which is handed tasks and the secrets that they ask for.
    Workers,

    // The rest guard pages of Airflow's web UI. They are known so that roles exported from it can be imported.
    Admin,
    Browse,
    #[strum(to_string = "Cluster Activity")]
    ClusterActivity,
    Docs,
    Documentation,
    Jobs,
    #[strum(to_string = "My Profile")]
    MyProfile,
    Passwords,
    #[strum(to_string = "Permission Views")]
    PermissionViews,
    #[strum(to_string = "Task Reschedules")]
    TaskReschedules,
    Triggers,
    #[strum(to_string = "User Stats Chart")]
    UserStatsChart,
    #[strum(to_string = "View Menus")]
    ViewMenus,
    Website,
}

/// The resources that can be granted for one DAG, and how their names then begin.
const PER_DAG: [(Resource, &str); 2] = [(Resource::Dags, "DAG:"), (Resource::DagRuns, "DAG Run:")];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "(String, String)", try_from = "(String, String)")]
pub struct Right {
    pub action: Action,
    pub resource: Resource,
    /// The one DAG that it is for.
    pub dag_id: Option<Name>,
}

impl Right {
    pub const fn new(action: Action, resource: Resource) -> Self {
        Self { action, resource, dag_id: None }
    }

    /// Reads names such as `can_read` and `Pools`, or `can_edit` and `DAG:orders`.
    pub fn parse(action: &str, resource: &str) -> Result<Self, String> {
        let action = action.parse().map_err(|_| format!("`{action}` is not an action; use {}", all::<Action>()))?;
        for (per_dag, prefix) in PER_DAG {
            if let Some(dag_id) = resource.strip_prefix(prefix) {
                check_id("the DAG id", dag_id)?;
                return Ok(Self { action, resource: per_dag, dag_id: Some(dag_id.into()) });
            }
        }
        match resource.parse() {
            Ok(resource) => Ok(Self::new(action, resource)),
            Err(_) => Err(format!("`{resource}` is not a resource; use DAG:ID, DAG Run:ID, {}", all::<Resource>())),
        }
    }

    /// This right for one DAG alone, if it is of a kind that can be narrowed.
    pub fn in_dag(&self, dag_id: &Name) -> Option<Self> {
        self.prefix().map(|_| Self { dag_id: Some(dag_id.clone()), ..*self })
    }

    pub fn resource_name(&self) -> String {
        match (self.prefix(), &self.dag_id) {
            (Some(prefix), Some(dag_id)) => format!("{prefix}{dag_id}"),
            _ => self.resource.to_string(),
        }
    }

    fn prefix(&self) -> Option<&'static str> {
        PER_DAG.into_iter().find_map(|(resource, prefix)| (resource == self.resource).then_some(prefix))
    }
}

impl From<Right> for (String, String) {
    fn from(right: Right) -> Self {
        (right.action.to_string(), right.resource_name())
    }
}

impl TryFrom<(String, String)> for Right {
    type Error = String;

    fn try_from((action, resource): (String, String)) -> Result<Self, String> {
        Self::parse(&action, &resource)
    }
}

impl fmt::Display for Right {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} on {}", self.action, self.resource_name())
    }
}

fn all<T: IntoEnumIterator + fmt::Display>() -> String {
    T::iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rights(BTreeSet<Right>);

impl Rights {
    pub fn everything() -> Self {
        Action::iter().flat_map(|action| Resource::iter().map(move |resource| Right::new(action, resource))).collect()
    }

    /// A right on all DAGs includes the same right on each.
    pub fn include(&self, right: &Right) -> bool {
        self.0.contains(&Right::new(right.action, right.resource)) || self.0.contains(right)
    }

    /// One of `wanted` that these do not include.
    pub fn lack<'a>(&self, wanted: &'a Self) -> Option<&'a Right> {
        wanted.iter().find(|right| !self.include(right))
    }

    /// What both allow.
    pub fn intersect(&self, other: &Self) -> Self {
        self.iter().chain(other.iter()).filter(|right| self.include(right) && other.include(right)).cloned().collect()
    }

    /// The DAGs for which these include the action on the resource.
    pub fn scope(&self, action: Action, resource: Resource) -> DagScope {
        let everywhere = Right::new(action, resource);
        if self.0.contains(&everywhere) {
            return DagScope::All;
        }
        let held = self.0.range(everywhere..).take_while(|right| (right.action, right.resource) == (action, resource));
        DagScope::Only(held.filter_map(|right| right.dag_id.clone()).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Right> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<Right> for Rights {
    fn from_iter<I: IntoIterator<Item = Right>>(rights: I) -> Self {
        Self(rights.into_iter().collect())
    }
}

impl Extend<Right> for Rights {
    fn extend<I: IntoIterator<Item = Right>>(&mut self, rights: I) {
        self.0.extend(rights);
    }
}

/// Rights on one DAG, each after the name of the role that has it.
pub type Grants = BTreeSet<(String, Right)>;

/// What a DAG's `access_control` gives.
pub fn granted_by(spec: &DagSpec) -> Result<Grants, String> {
    let mut grants = BTreeSet::new();
    for (role, resources) in spec.access_control.iter().flatten() {
        let fault = |cause: String| format!("access_control of role `{role}`: {cause}");
        for (resource, actions) in resources {
            for action in actions {
                let right = Right::parse(action, resource).map_err(fault)?.in_dag(&spec.dag_id);
                let right = right.ok_or_else(|| fault(format!("a DAG grants `DAGs` and `DAG Runs`, not `{resource}`")));
                grants.insert((role.clone(), right?));
            }
        }
    }
    Ok(grants)
}

//! Who is asking, and what they may do.

use std::sync::{Arc, LazyLock};

use crate::model::{
    event::{AUDIT_PREFIX, Event},
    ids::Name,
    listing::DagScope,
    rights::{Action, Resource, Right, Rights},
    time::Timestamp,
};

/// Someone whose credentials were accepted, with the rights that they had at that moment. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Caller {
    pub(super) name: Name,
    pub(super) rights: Arc<Rights>,
    pub(super) credential: Credential,
    pub(super) expires_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Credential {
    System,
    /// A password, or a JWT that was given for it. `epoch` counts the user's changes of password.
    Login {
        user: i64,
        epoch: i32,
    },
    Token {
        user: i64,
        token: i64,
    },
}

impl Credential {
    pub fn user(self) -> Option<i64> {
        match self {
            Self::System => None,
            Self::Login { user, .. } | Self::Token { user, .. } => Some(user),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("`{caller}` lacks the right `{right}`")]
pub struct Denied {
    caller: Name,
    right: Right,
}

/// What belongs to a DAG. A right on a part also needs the right to read the DAG, or to edit it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DagPart {
    /// The DAG itself.
    Dag,
    Runs,
    /// The definitions of its tasks.
    Tasks,
    TaskInstances,
    Logs,
    XComs,
    Code,
    Dependencies,
    Warnings,
    AuditLog,
}

impl DagPart {
    /// The rights that Airflow asks for.
    fn needs(self, action: Action) -> impl Iterator<Item = Right> {
        let on_dag = if self == Self::Dag || action == Action::Read { action } else { Action::Edit };
        let resources: &[Resource] = match self {
            Self::Dag => &[],
            Self::Runs => &[Resource::DagRuns],
            Self::Tasks => &[Resource::TaskInstances],
            Self::TaskInstances => &[Resource::DagRuns, Resource::TaskInstances],
            Self::Logs => &[Resource::TaskLogs],
            Self::XComs => &[Resource::XComs],
            Self::Code => &[Resource::DagCode],
            Self::Dependencies => &[Resource::DagDependencies],
            Self::Warnings => &[Resource::DagWarnings],
            Self::AuditLog => &[Resource::AuditLogs],
        };
        let on_part = resources.iter().map(move |&resource| Right::new(action, resource));
        std::iter::once(Right::new(on_dag, Resource::Dags)).chain(on_part)
    }
}

impl Caller {
    /// The server itself, which may do anything.
    pub fn system() -> Self {
        static EVERYTHING: LazyLock<Arc<Rights>> = LazyLock::new(|| Arc::new(Rights::everything()));
        Self { name: "dagwind".into(), rights: EVERYTHING.clone(), credential: Credential::System, expires_at: None }
    }

    /// The user's name, followed for a token by `/` and the token's name.
    pub fn name(&self) -> &Name {
        &self.name
    }

    pub fn credential(&self) -> Credential {
        self.credential
    }

    pub fn expires_at(&self) -> Option<Timestamp> {
        self.expires_at
    }

    pub fn may(&self, action: Action, resource: Resource) -> bool {
        self.rights.include(&Right::new(action, resource))
    }

    pub fn require(&self, action: Action, resource: Resource) -> Result<(), Denied> {
        if self.may(action, resource) { Ok(()) } else { Err(self.denied(Right::new(action, resource))) }
    }

    /// Check this before looking the DAG up, so that a refusal does not tell whether it exists.
    pub fn require_dag(&self, action: Action, part: DagPart, dag_id: &str) -> Result<(), Denied> {
        for right in part.needs(action).filter(|right| !self.rights.include(right)) {
            let right = right.in_dag(&dag_id.into()).unwrap_or(right);
            if !self.rights.include(&right) {
                return Err(self.denied(right));
            }
        }
        Ok(())
    }

    /// The DAGs for which [`Self::require_dag`] would pass. Refuses a caller who holds a needed right for no DAG.
    pub fn dags(&self, action: Action, part: DagPart) -> Result<DagScope, Denied> {
        part.needs(action).try_fold(DagScope::All, |scope, right| {
            match self.rights.scope(right.action, right.resource) {
                DagScope::Only(dag_ids) if dag_ids.is_empty() => Err(self.denied(right)),
                held => Ok(scope.intersect(held)),
            }
        })
    }

    /// The DAGs whose names the caller may learn, which may be none.
    pub fn readable_dags(&self) -> DagScope {
        self.rights.scope(Action::Read, Resource::Dags)
    }

    /// Nobody hands out, or takes over, a right that they do not hold.
    pub fn require_all(&self, rights: &Rights) -> Result<(), Denied> {
        self.rights.lack(rights).map_or(Ok(()), |right| Err(self.denied(right.clone())))
    }

    /// The entry for the audit log, such as `api.post_dag_run`.
    pub fn audit(&self, operation: &str) -> Event {
        Event { owner: Some(self.name.clone()), ..Event::named(format!("{AUDIT_PREFIX}{operation}")) }
    }

    /// Whether this has every right that `earlier` had.
    pub fn covers(&self, earlier: &Self) -> bool {
        self.rights.lack(&earlier.rights).is_none()
    }

    fn denied(&self, right: Right) -> Denied {
        Denied { caller: self.name.clone(), right }
    }
}

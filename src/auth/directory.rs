//! Every user, role and token with its rights worked out, so that a request needs no trip to the database.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{Caller, Credential, stock};
use crate::model::{
    accounts::{Accounts, Role, Token, User},
    dag::digest,
    ids::Name,
    rights::{Right, Rights},
};

/// Tells a token from a JWT, and lets secret scanners find one.
pub const TOKEN_PREFIX: &str = "dagwind_";

pub fn token_digest(token: &str) -> String {
    digest(token.as_bytes())
}

#[derive(Default)]
pub struct Directory {
    pub version: i64,
    users: BTreeMap<i64, (User, Caller)>,
    /// By name in lower case: as in Airflow, names that differ only in case are the same user.
    user_ids: HashMap<String, i64>,
    /// With all that they give.
    roles: BTreeMap<i64, Role>,
    tokens: BTreeMap<i64, (Token, Caller)>,
    token_ids: HashMap<String, i64>,
    /// What DAGs give, by the name of the role.
    granted: HashMap<String, Rights>,
    /// The DAGs whose `access_control` alone says which roles have rights on them in particular.
    controlled: BTreeSet<Name>,
}

impl Directory {
    pub fn new(accounts: Accounts) -> Self {
        let mut directory = Self { version: accounts.version, ..Self::default() };
        for (dag_id, grants) in accounts.grants {
            directory.controlled.insert(dag_id);
            grants.into_iter().for_each(|(role, right)| directory.granted.entry(role).or_default().extend([right]));
        }
        for role in accounts.roles {
            let mut rights = directory.inherent(&role.name);
            rights.extend(role.rights.iter().filter(|right| !directory.is_controlled(right)).cloned());
            directory.roles.insert(role.id, Role { rights, ..role });
        }
        accounts.users.into_iter().for_each(|user| directory.add_user(user));
        accounts.tokens.into_iter().for_each(|token| directory.add_token(token));
        directory
    }

    fn add_user(&mut self, user: User) {
        let caller = Caller {
            name: user.profile.username.as_str().into(),
            rights: Arc::new(self.rights_of(&user.profile.roles)),
            credential: Credential::Login { user: user.id, epoch: user.profile.epoch },
            expires_at: None,
        };
        self.user_ids.insert(user.profile.username.to_lowercase(), user.id);
        self.users.insert(user.id, (user, caller));
    }

    fn add_token(&mut self, token: Token) {
        let Some((_, owner)) = self.users.get(&token.user) else { return };
        let caller = Caller {
            name: format!("{}/{}", owner.name, token.name).into(),
            rights: Arc::new(token.rights.intersect(&owner.rights)),
            credential: Credential::Token { user: token.user, token: token.id },
            expires_at: Some(token.expires_at),
        };
        self.token_ids.insert(token.digest.clone(), token.id);
        self.tokens.insert(token.id, (token, caller));
    }

    /// Who the holder of a credential is now, unless it has been withdrawn. It may still have expired.
    pub fn caller(&self, credential: Credential) -> Option<&Caller> {
        let (user, login) = self.users.get(&credential.user()?)?;
        let caller = match credential {
            Credential::Token { token, .. } => &self.tokens.get(&token)?.1,
            _ => login,
        };
        (user.profile.active && caller.credential == credential).then_some(caller)
    }

    pub fn bearer_of(&self, token: &str) -> Option<&Caller> {
        self.caller(self.tokens.get(self.token_ids.get(&token_digest(token))?)?.1.credential)
    }

    pub fn users(&self) -> impl Iterator<Item = &User> {
        self.users.values().map(|(user, _)| user)
    }

    pub fn user(&self, id: i64) -> Option<&User> {
        self.users.get(&id).map(|(user, _)| user)
    }

    pub fn user_named(&self, username: &str) -> Option<&User> {
        self.user(*self.user_ids.get(&username.to_lowercase())?)
    }

    pub fn roles(&self) -> impl Iterator<Item = &Role> {
        self.roles.values()
    }

    pub fn roles_among(&self, ids: &[i64]) -> impl Iterator<Item = &Role> {
        ids.iter().filter_map(|id| self.roles.get(id))
    }

    pub fn role_named(&self, name: &str) -> Option<&Role> {
        self.roles().find(|role| role.name == name)
    }

    pub fn tokens(&self) -> impl Iterator<Item = &Token> {
        self.tokens.values().map(|(token, _)| token)
    }

    pub fn rights_of(&self, roles: &[i64]) -> Rights {
        self.roles_among(roles).flat_map(|role| role.rights.iter().cloned()).collect()
    }

    /// What a role has by its name alone: as a stock role, and from DAGs that name it.
    pub fn inherent(&self, role: &str) -> Rights {
        let mut rights = stock::role(role).unwrap_or_default();
        rights.extend(self.granted.get(role).into_iter().flat_map(Rights::iter).cloned());
        rights
    }

    /// Whether only a DAG's `access_control` can give this right.
    pub fn is_controlled(&self, right: &Right) -> bool {
        right.dag_id.as_ref().is_some_and(|dag_id| self.controlled.contains(dag_id))
    }
}

//! Users, roles and tokens, as they are stored.

use super::{
    ids::Name,
    rights::{Grants, Rights},
    time::Timestamp,
};

/// Everything that decides who may do what.
#[derive(Default)]
pub struct Accounts {
    pub version: i64,
    pub users: Vec<User>,
    pub roles: Vec<Role>,
    pub tokens: Vec<Token>,
    /// The DAGs that have an `access_control`, and what it gives.
    pub grants: Vec<(Name, Grants)>,
}

#[derive(Clone)]
pub struct User {
    pub id: i64,
    pub created_at: Timestamp,
    pub changed_at: Timestamp,
    pub profile: Profile,
}

/// What can be changed about a user.
#[derive(Clone)]
pub struct Profile {
    pub username: String,
    pub first_name: String,
    pub last_name: String,
    pub email: String,
    pub password_hash: String,
    /// Raised to end the user's logins.
    pub epoch: i32,
    pub active: bool,
    pub roles: Vec<i64>,
}

#[derive(Clone, Debug)]
pub struct Role {
    pub id: i64,
    pub name: String,
    pub rights: Rights,
}

/// A credential for a pipeline or a worker. It can do what both its own rights and its user's allow.
#[derive(Clone, Debug)]
pub struct Token {
    pub id: i64,
    pub user: i64,
    pub name: String,
    pub digest: String,
    pub rights: Rights,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
}

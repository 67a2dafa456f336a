//! Users. Nobody gives a role, or touches a user, with a right that they do not hold themselves.

use std::collections::HashMap;

use serde_json::json;

use super::{Error, Result, Service};
pub use crate::store::accounts::LoginRecord;
use crate::{
    auth::{Action, Caller, Credential, Directory, Peer, Resource, stock},
    model::{
        accounts::{Profile, User},
        ids::check_name,
        listing::{Listed, Page},
        time::Timestamp,
    },
    store::accounts,
};

/// A user as callers see one.
pub struct Account {
    pub username: String,
    pub first_name: String,
    pub last_name: String,
    pub email: String,
    pub active: bool,
    pub roles: Vec<String>,
    pub created_at: Timestamp,
    pub changed_at: Timestamp,
    pub logins: LoginRecord,
}

/// What is `None` stays as it is. A new user needs all but `active` and `roles`.
#[derive(Default)]
pub struct UserChanges {
    pub username: Option<String>,
    pub first_name: Option<String>,
    pub last_name: Option<String>,
    pub email: Option<String>,
    pub password: Option<String>,
    pub active: Option<bool>,
    pub roles: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug)]
pub enum UserOrder {
    Id,
    Username,
    FirstName,
    LastName,
    Email,
    Active,
    Role,
}

fn find<'a>(directory: &'a Directory, username: &str) -> Result<&'a User> {
    directory.user_named(username).ok_or_else(|| Error::not_found(format!("there is no user `{username}`")))
}

fn role_names(directory: &Directory, profile: &Profile) -> Vec<String> {
    directory.roles_among(&profile.roles).map(|role| role.name.clone()).collect()
}

fn role_ids(directory: &Directory, names: &[String]) -> Result<Vec<i64>> {
    let id = |name: &String| {
        directory
            .role_named(name)
            .map(|role| role.id)
            .ok_or_else(|| Error::invalid(format!("there is no role `{name}`")))
    };
    let mut ids = names.iter().map(id).collect::<Result<Vec<_>>>()?;
    ids.sort_unstable();
    ids.dedup();
    Ok(ids)
}

/// The profile that `changes` make of `old`, or of nothing.
fn revised(
    directory: &Directory,
    old: Option<&Profile>,
    changes: UserChanges,
    hash: Option<String>,
) -> Result<Profile> {
    let field = |name: &str, new: Option<String>, get: fn(&Profile) -> &String| {
        let text = new.or_else(|| old.map(get).cloned());
        let text = text.ok_or_else(|| Error::invalid(format!("a new user needs `{name}`")))?;
        check_name(&format!("`{name}`"), &text).map(|()| text).map_err(Error::invalid)
    };
    let roles = match (changes.roles, old) {
        (None, Some(old)) => old.roles.clone(),
        (Some(names), _) if old.is_some() || !names.is_empty() => role_ids(directory, &names)?,
        _ => role_ids(directory, &[stock::PUBLIC.into()])?,
    };
    let active = changes.active.or(old.map(|old| old.active)).unwrap_or(true);
    Ok(Profile {
        epoch: old.map_or(0, |old| old.epoch.wrapping_add((hash.is_some() || !active).into())),
        username: field("username", changes.username, |old| &old.username)?,
        first_name: field("first_name", changes.first_name, |old| &old.first_name)?,
        last_name: field("last_name", changes.last_name, |old| &old.last_name)?,
        email: field("email", changes.email, |old| &old.email)?,
        password_hash: field("password", hash, |old| &old.password_hash)?,
        active,
        roles,
    })
}

fn check_names(directory: &Directory, id: Option<i64>, profile: &Profile) -> Result<()> {
    let Profile { username, email, .. } = profile;
    if username.contains([':', '/']) {
        return Err(Error::invalid("a user's name cannot hold `:` or `/`"));
    }
    if directory.user_named(username).is_some_and(|user| Some(user.id) != id) {
        return Err(Error::conflict(format!("the user `{username}` exists already")));
    }
    if directory.users().any(|user| Some(user.id) != id && user.profile.email == *email) {
        return Err(Error::conflict(format!("another user has the email address `{email}`")));
    }
    Ok(())
}

/// Refuses to make `user` into `new`, or to delete them, when that would leave no administrator.
fn keep_an_admin(directory: &Directory, user: &User, new: Option<&Profile>) -> Result<()> {
    let is_admin = |it: &Profile| it.active && directory.roles_among(&it.roles).any(|role| role.name == stock::ADMIN);
    let others = directory.users().filter(|other| other.id != user.id).map(|other| &other.profile);
    if is_admin(&user.profile) && !others.chain(new).any(is_admin) {
        return Err(Error::conflict(format!(
            "`{}` is the last active user with the role Admin",
            user.profile.username
        )));
    }
    Ok(())
}

impl Service {
    pub async fn users(&self, caller: &Caller, page: Page<UserOrder>) -> Result<Listed<Account>> {
        caller.require(Action::Read, Resource::Users)?;
        let directory = self.fresh_directory().await?;
        let mut users: Vec<&User> = directory.users().collect();
        users.sort_by_cached_key(|User { profile, .. }| match page.order {
            UserOrder::Id => String::new(),
            UserOrder::Username => profile.username.clone(),
            UserOrder::FirstName => profile.first_name.clone(),
            UserOrder::LastName => profile.last_name.clone(),
            UserOrder::Email => profile.email.clone(),
            UserOrder::Active => profile.active.to_string(),
            UserOrder::Role => role_names(&directory, profile).join(","),
        });
        let listed = page.of(users);
        let describe = self.describer(&directory, listed.items.iter().map(|user| user.id).collect()).await?;
        Ok(listed.map(describe))
    }

    pub async fn user(&self, caller: &Caller, username: &str) -> Result<Account> {
        caller.require(Action::Read, Resource::Users)?;
        let directory = self.fresh_directory().await?;
        let user = find(&directory, username)?;
        Ok(self.describer(&directory, vec![user.id]).await?(user))
    }

    pub async fn create_user(&self, caller: &Caller, user: UserChanges) -> Result<Account> {
        caller.require(Action::Create, Resource::Users)?;
        self.save_user(caller, "post_user", None, user).await
    }

    pub async fn change_user(&self, caller: &Caller, username: String, changes: UserChanges) -> Result<Account> {
        caller.require(Action::Edit, Resource::Users)?;
        self.save_user(caller, "patch_user", Some(username), changes).await
    }

    /// Asks for the present password too, so that a stolen JWT does not become the account.
    pub async fn change_own_password(&self, caller: &Caller, present: &str, new: String, peer: &Peer) -> Result<()> {
        caller.require(Action::Edit, Resource::MyPassword)?;
        if !matches!(caller.credential(), Credential::Login { .. }) {
            return Err(Error::forbidden("a token has no password to change"));
        }
        let caller = self.check_password(caller.name(), present, peer).await?;
        let changes = UserChanges { password: Some(new), ..UserChanges::default() };
        self.save_user(&caller, "put_my_password", Some(caller.name().to_string()), changes).await.map(drop)
    }

    pub async fn delete_user(&self, caller: &Caller, username: String) -> Result<()> {
        caller.require(Action::Delete, Resource::Users)?;
        let caller = caller.clone();
        let deleted = self.change_accounts(move |conn, directory| {
            let user = find(directory, &username)?;
            caller.require_all(&directory.rights_of(&user.profile.roles))?;
            keep_an_admin(directory, user, None)?;
            accounts::delete_user(conn, user.id)?;
            Ok(((), caller.audit("delete_user").with_extra(&json!({"username": username}))))
        });
        deleted.await.map(drop)
    }

    async fn save_user(
        &self,
        caller: &Caller,
        operation: &'static str,
        username: Option<String>,
        mut changes: UserChanges,
    ) -> Result<Account> {
        let hash = match changes.password.take() {
            Some(password) if password.is_empty() => return Err(Error::invalid("the password is empty")),
            Some(password) => Some(self.access.logins.hash(password).await.map_err(Error::internal)?),
            None => None,
        };
        let (caller, new_password) = (caller.clone(), hash.is_some());
        let saved = self.change_accounts(move |conn, directory| {
            let old = username.as_deref().map(|username| find(directory, username)).transpose()?;
            let (id, profile) =
                (old.map(|old| old.id), revised(directory, old.map(|old| &old.profile), changes, hash)?);
            caller.require_all(&directory.rights_of(&profile.roles))?;
            if let Some(old) = old {
                caller.require_all(&directory.rights_of(&old.profile.roles))?;
                keep_an_admin(directory, old, Some(&profile))?;
            }
            check_names(directory, id, &profile)?;
            let extra = json!({
                "username": profile.username,
                "renamed_from": username.filter(|username| *username != profile.username),
                "roles": role_names(directory, &profile),
                "active": profile.active,
                "new_password": new_password,
            });
            Ok((accounts::save_user(conn, id, &profile)?, caller.audit(operation).with_extra(&extra)))
        });
        let (user, directory) = saved.await?;
        Ok(self.describer(&directory, vec![user.id]).await?(&user))
    }

    /// Makes accounts of the users with these ids.
    async fn describer<'a>(
        &self,
        directory: &'a Directory,
        ids: Vec<i64>,
    ) -> Result<impl Fn(&User) -> Account + use<'a>> {
        let records = self.db.run(move |conn| accounts::login_records(conn, &ids)).await?;
        let records: HashMap<i64, LoginRecord> = records.into_iter().collect();
        Ok(move |user: &User| {
            let Profile { username, first_name, last_name, email, active, .. } = user.profile.clone();
            let (roles, logins) = (role_names(directory, &user.profile), records.get(&user.id).copied());
            let User { created_at, changed_at, .. } = *user;
            let logins = logins.unwrap_or_default();
            Account { username, first_name, last_name, email, active, roles, created_at, changed_at, logins }
        })
    }
}

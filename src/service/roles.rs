//! Roles, and the rights that DAGs give them.

use diesel::PgConnection;
use serde_json::json;
use strum::IntoEnumIterator;

use super::{Error, Result, Service};
use crate::{
    auth::{Action, Caller, Directory, Resource, stock},
    model::{
        accounts::Role,
        dag::DagSpec,
        ids::check_name,
        listing::{Listed, Page},
        rights::{Rights, granted_by},
        touched::Topic,
    },
    store::{accounts, steps::Announcement},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RoleOrder {
    Name,
    Id,
}

pub enum RightsChange {
    Add(Rights),
    Replace(Rights),
}

/// Makes a DAG's `access_control` take effect. It belongs in the transaction that deploys the DAG.
pub(super) fn apply_access_control(
    conn: &mut PgConnection,
    announcement: &mut Announcement,
    spec: &DagSpec,
) -> Result<()> {
    let grants = granted_by(spec).map_err(Error::invalid)?;
    if accounts::set_grants(conn, &spec.dag_id, spec.access_control.as_ref().map(|_| &grants))? {
        announcement.touched.topics.insert(Topic::Access);
    }
    Ok(())
}

fn find<'a>(directory: &'a Directory, name: &str) -> Result<&'a Role> {
    directory.role_named(name).ok_or_else(|| Error::not_found(format!("there is no role `{name}`")))
}

fn refuse_stock(name: &str, done: &str) -> Result<()> {
    match stock::role(name) {
        Some(_) => Err(Error::invalid(format!("`{name}` is a stock role, and cannot be {done}"))),
        None => Ok(()),
    }
}

/// Stores a role under `name` in place of `old`, with `rights` and all that the name brings.
fn save(
    conn: &mut PgConnection,
    directory: &Directory,
    caller: &Caller,
    old: Option<&Role>,
    name: String,
    rights: &Rights,
) -> Result<Role> {
    check_name("the role's name", &name).map_err(Error::invalid)?;
    let id = old.map(|old| old.id);
    if directory.role_named(&name).is_some_and(|role| Some(role.id) != id) {
        return Err(Error::conflict(format!("the role `{name}` exists already")));
    }
    // What was read from the role and sent back includes what its name brought, and that is not stored.
    let brought = directory.inherent(old.map_or(&name, |old| &old.name));
    let own: Rights = rights.iter().filter(|right| !brought.include(right)).cloned().collect();
    if let Some(right) = own.iter().find(|right| directory.is_controlled(right)) {
        return Err(Error::invalid(format!("`{right}` can only be given by that DAG's `access_control`")));
    }
    let mut all = directory.inherent(&name);
    all.extend(own.iter().cloned());
    caller.require_all(&all)?;
    Ok(Role { id: accounts::save_role(conn, id, &name, &own)?, name, rights: all })
}

impl Service {
    pub fn actions(&self, caller: &Caller, page: Page<()>) -> Result<Listed<Action>> {
        caller.require(Action::Read, Resource::Permissions)?;
        Ok(page.of(Action::iter().collect()))
    }

    pub async fn roles(&self, caller: &Caller, page: Page<RoleOrder>) -> Result<Listed<Role>> {
        caller.require(Action::Read, Resource::Roles)?;
        let directory = self.fresh_directory().await?;
        let mut roles: Vec<&Role> = directory.roles().collect();
        if page.order == RoleOrder::Name {
            roles.sort_by_key(|role| &role.name);
        }
        Ok(page.of(roles).map(Role::clone))
    }

    pub async fn role(&self, caller: &Caller, name: &str) -> Result<Role> {
        caller.require(Action::Read, Resource::Roles)?;
        find(&*self.fresh_directory().await?, name).cloned()
    }

    pub async fn create_role(&self, caller: &Caller, name: String, rights: Rights) -> Result<Role> {
        caller.require(Action::Create, Resource::Roles)?;
        let caller = caller.clone();
        let created = self.change_accounts(move |conn, directory| {
            let audit = caller.audit("post_role").with_extra(&json!({"name": name, "rights": rights}));
            Ok((save(conn, directory, &caller, None, name, &rights)?, audit))
        });
        Ok(created.await?.0)
    }

    pub async fn change_role(
        &self,
        caller: &Caller,
        name: String,
        new_name: Option<String>,
        change: RightsChange,
    ) -> Result<Role> {
        caller.require(Action::Edit, Resource::Roles)?;
        let (caller, new_name) = (caller.clone(), new_name.unwrap_or_else(|| name.clone()));
        if new_name != name {
            refuse_stock(&name, "renamed")?;
        }
        let changed = self.change_accounts(move |conn, directory| {
            let old = find(directory, &name)?;
            caller.require_all(&old.rights)?;
            let (operation, sent, rights) = match &change {
                RightsChange::Add(more) => {
                    ("patch_role", more, old.rights.iter().chain(more.iter()).cloned().collect())
                }
                RightsChange::Replace(all) => ("put_role", all, all.clone()),
            };
            if let Some(right) = rights.lack(&directory.inherent(&name)) {
                let detail = format!("`{right}` comes with the stock role or from `access_control`, and must stay");
                return Err(Error::invalid(detail));
            }
            let audit =
                caller.audit(operation).with_extra(&json!({"name": name, "new_name": new_name, "rights": sent}));
            Ok((save(conn, directory, &caller, Some(old), new_name, &rights)?, audit))
        });
        Ok(changed.await?.0)
    }

    pub async fn delete_role(&self, caller: &Caller, name: String) -> Result<()> {
        caller.require(Action::Delete, Resource::Roles)?;
        refuse_stock(&name, "deleted")?;
        let caller = caller.clone();
        let deleted = self.change_accounts(move |conn, directory| {
            let role = find(directory, &name)?;
            caller.require_all(&role.rights)?;
            accounts::delete_role(conn, role.id)?;
            Ok(((), caller.audit("delete_role").with_extra(&json!({"name": name}))))
        });
        deleted.await.map(drop)
    }
}

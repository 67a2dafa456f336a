//! `dagwind roles`.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use indexmap::IndexMap;
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    Options,
    api::{Api, items},
    output::{Consent, named, note},
};
use crate::model::rights::Right;

#[derive(Subcommand)]
pub enum Command {
    /// List the roles.
    List {
        /// With their rights.
        #[arg(short, long)]
        permission: bool,
    },
    /// Create roles without rights.
    Create {
        #[arg(required = true)]
        role: Vec<String>,
    },
    /// Delete roles.
    Delete {
        #[arg(required = true)]
        role: Vec<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Give roles each of the actions on each of the resources.
    AddPerms(Permissions),
    /// Take those rights from roles.
    DelPerms(Permissions),
}

#[derive(Args)]
pub struct Permissions {
    #[arg(required = true)]
    role: Vec<String>,
    /// Such as Pools, "DAG Runs" or DAG:orders.
    #[arg(short, long, num_args = 1.., required = true)]
    resource: Vec<String>,
    /// Such as can_read, can_create, can_edit or can_delete.
    #[arg(short, long, num_args = 1.., required = true)]
    action: Vec<String>,
}

impl Command {
    pub fn run(self, options: &Options) -> Result<()> {
        let (api, out) = (&options.api()?, options.output);
        match self {
            Self::List { permission: false } => out.list(&api.all("/roles", "roles")?, &["name"]),
            Self::List { permission: true } => {
                let rows: Vec<Value> = api.all("/roles", "roles")?.iter().flat_map(by_resource).collect();
                out.list(&rows, &["name", "resource", "action"])
            }
            Self::Create { role } => role.iter().try_for_each(|name| {
                api.post("/roles", &json!({"name": name})).map(|_| note(&format!("Created the role `{name}`.")))
            }),
            Self::Delete { role, consent } => {
                role.iter().try_for_each(|name| api.get(&path!("/roles/{}", name)).map(drop))?;
                let names = named(&role);
                consent.ask(&format!("Delete {names}? Users lose the rights of a deleted role."))?;
                role.iter().try_for_each(|name| {
                    api.delete(&path!("/roles/{}", name)).map(|()| note(&format!("Deleted the role `{name}`.")))
                })
            }
            Self::AddPerms(permissions) => permissions.set(api, true),
            Self::DelPerms(permissions) => permissions.set(api, false),
        }
    }
}

/// A row for each resource that a role has rights on.
fn by_resource(role: &Value) -> Vec<Value> {
    let mut actions: IndexMap<&Value, Vec<&Value>> = IndexMap::new();
    for right in items(&role["actions"]) {
        actions.entry(&right["resource"]["name"]).or_default().push(&right["action"]["name"]);
    }
    if actions.is_empty() {
        actions.insert(&Value::Null, Vec::new());
    }
    actions
        .iter()
        .map(|(resource, action)| json!({"name": role["name"], "resource": resource, "action": action}))
        .collect()
}

impl Permissions {
    fn set(self, api: &Api, are_held: bool) -> Result<()> {
        let mut rights = Vec::new();
        for (action, resource) in self.action.iter().flat_map(|action| self.resource.iter().map(move |it| (action, it)))
        {
            let right = Right::parse(action, resource).map_err(anyhow::Error::msg)?;
            rights.push(
                json!({"action": {"name": right.action.to_string()}, "resource": {"name": right.resource_name()}}),
            );
        }
        for name in &self.role {
            let path = path!("/roles/{}", name);
            if are_held {
                api.patch(&path, &json!({"actions": rights}))?;
            } else {
                let role = api.get(&path)?;
                let kept: Vec<&Value> = items(&role["actions"]).iter().filter(|it| !rights.contains(it)).collect();
                ensure!(kept.len() < items(&role["actions"]).len(), "the role `{name}` has none of these rights");
                api.send(Method::PUT, &path, &json!({"name": name, "actions": kept}))?;
            }
            note(&format!("Changed the rights of `{name}`."));
        }
        Ok(())
    }
}

//! Variables.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Error, Kind, Result, Service,
    vault::{Confidential, missing, unmask},
};
use crate::{
    auth::{Action, Caller, Resource},
    model::{
        event::Event,
        ids::check_name,
        listing::{Listed, Page},
        masking::{self, MASK},
    },
    store::secrets::SecretOrder,
};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    pub key: String,
    pub value: String,
    pub description: Option<String>,
}

impl Confidential for Variable {
    const KIND: &str = "Variable";
}

impl Variable {
    fn masked(self) -> Self {
        Self { value: shown(&self.key, &self.value), ..self }
    }
}

fn shown(key: &str, value: &str) -> String {
    if masking::is_sensitive(key) {
        MASK.into()
    } else if value.parse::<Value>().is_ok() {
        masking::redact_extra(value)
    } else {
        value.into()
    }
}

/// What is `None` stays as it is.
pub struct VariableChanges {
    pub value: Option<String>,
    pub description: Option<Option<String>>,
}

#[derive(Clone, Copy, Debug)]
pub enum VariableOrder {
    Id,
    Key,
    Value,
}

fn naming(audit: Event, key: &str) -> Event {
    audit.with_extra(&json!({"key": key}))
}

fn check_key(key: &str) -> Result<()> {
    check_name("the Variable's key", key).map_err(Error::invalid)
}

impl Service {
    pub async fn variables(&self, caller: &Caller, page: Page<VariableOrder>) -> Result<Listed<Variable>> {
        caller.require(Action::Read, Resource::Variables)?;
        let order = match page.order {
            VariableOrder::Id => SecretOrder::Id,
            VariableOrder::Key => SecretOrder::Name,
            VariableOrder::Value => {
                // Masked first: the order of secrets would tell of them.
                let mut all: Vec<_> = self.all_confidential().await?.into_iter().map(Variable::masked).collect();
                all.sort_by(|one, other| one.value.cmp(&other.value));
                return Ok(page.of(all));
            }
        };
        Ok(self.confidential_page(page.by(order)).await?.map(Variable::masked))
    }

    pub async fn variable(&self, caller: &Caller, key: &str) -> Result<Variable> {
        caller.require(Action::Read, Resource::Variables)?;
        self.confidential(key).await?.map(Variable::masked).ok_or_else(|| missing::<Variable>(key))
    }

    /// Replaces one that has the same key, as Airflow does.
    pub async fn set_variable(&self, caller: &Caller, variable: Variable) -> Result<Variable> {
        caller.require(Action::Create, Resource::Variables)?;
        check_key(&variable.key)?;
        let (name, audit) = (variable.key.clone(), naming(caller.audit("variable.create"), &variable.key));
        let set = move |old: Option<Variable>| {
            let Variable { key, value, description } = variable;
            let value = unmask("value", value, old.as_ref().map(|old| &*old.value), |value| shown(&key, value))?;
            Ok(Variable { key, value, description })
        };
        Ok(self.change_confidential(name, audit, set).await?.masked())
    }

    pub async fn change_variable(&self, caller: &Caller, key: String, changes: VariableChanges) -> Result<Variable> {
        caller.require(Action::Edit, Resource::Variables)?;
        let (name, audit) = (key.clone(), naming(caller.audit("variable.edit"), &key));
        let change = move |old: Option<Variable>| {
            let old = old.ok_or_else(|| missing::<Variable>(&key))?;
            let value = match changes.value {
                Some(sent) => unmask("value", sent, Some(&old.value), |value| shown(&key, value))?,
                None => old.value,
            };
            Ok(Variable { key, value, description: changes.description.unwrap_or(old.description) })
        };
        Ok(self.change_confidential(name, audit, change).await?.masked())
    }

    pub async fn delete_variable(&self, caller: &Caller, key: String) -> Result<()> {
        caller.require(Action::Delete, Resource::Variables)?;
        let audit = naming(caller.audit("variable.delete"), &key);
        self.delete_confidential::<Variable>(key, audit).await
    }

    pub(super) async fn task_variable(&self, key: String) -> Result<Option<String>> {
        Ok(self.confidential(&key).await?.map(|variable: Variable| variable.value))
    }

    pub(super) async fn set_task_variable(&self, audit: Event, variable: Variable) -> Result<()> {
        check_key(&variable.key)?;
        let (name, audit) = (variable.key.clone(), naming(audit, &variable.key));
        self.change_confidential(name, audit, move |_| Ok(variable)).await.map(drop)
    }

    pub(super) async fn delete_task_variable(&self, audit: Event, key: String) -> Result<()> {
        let audit = naming(audit, &key);
        match self.delete_confidential::<Variable>(key, audit).await {
            Err(error) if error.kind == Kind::NotFound => Ok(()),
            result => result,
        }
    }
}

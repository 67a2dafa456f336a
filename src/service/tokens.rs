//! Tokens for pipelines and workers.

use serde_json::json;

use super::{Error, Result, Service};
use crate::{
    auth::{Action, Caller, Credential, Directory, Resource, TOKEN_PREFIX, random_secret, stock::Scope, token_digest},
    model::{
        accounts::Token,
        ids::{Name, check_id, check_name},
        listing::{Listed, Page},
        rights::Rights,
        time::Span,
    },
    scheduler::now,
    store::accounts,
};

const DEFAULT_LIFETIME: Span = Span::seconds(90 * 86_400);

pub struct NewToken {
    pub name: String,
    pub scopes: Vec<Scope>,
    /// Narrows the scopes to these DAGs, unless it is empty.
    pub dag_ids: Vec<Name>,
    /// Rights beside those of the scopes.
    pub rights: Rights,
    pub lifetime: Option<Span>,
}

impl NewToken {
    fn all_rights(&self) -> Rights {
        let mut rights = self.rights.clone();
        for right in self.scopes.iter().flat_map(|scope| scope.rights().iter().cloned().collect::<Vec<_>>()) {
            let narrowed: Vec<_> = self.dag_ids.iter().filter_map(|dag_id| right.in_dag(dag_id)).collect();
            rights.extend(if narrowed.is_empty() { vec![right] } else { narrowed });
        }
        rights
    }

    fn check(&self) -> Result<(), String> {
        check_name("the token's name", &self.name)?;
        self.dag_ids.iter().try_for_each(|dag_id| check_id("the DAG id", dag_id))?;
        if self.scopes.is_empty() && self.rights.is_empty() {
            return Err("a token needs a scope or a right".into());
        }
        let narrows = |scope: &Scope| matches!(scope, Scope::Read | Scope::Trigger);
        if !self.dag_ids.is_empty() && (self.scopes.is_empty() || !self.scopes.iter().all(narrows)) {
            return Err("only the scopes `read` and `trigger` can be narrowed to some DAGs".into());
        }
        if self.lifetime == Some(Span::ZERO) {
            return Err("the token would expire at once".into());
        }
        Ok(())
    }
}

pub struct OwnedToken {
    pub token: Token,
    pub owner: String,
}

/// The tokens on which the caller may take an action: everyone's, or their own.
fn within_reach(directory: &Directory, caller: &Caller, action: Action) -> Result<Vec<OwnedToken>> {
    let everyones = caller.may(action, Resource::Tokens);
    if !everyones {
        caller.require(action, Resource::MyTokens)?;
    }
    let owned = |token: &Token| {
        directory.user(token.user).map(|user| OwnedToken { token: token.clone(), owner: user.profile.username.clone() })
    };
    let tokens = directory.tokens().filter(|token| everyones || Some(token.user) == caller.credential().user());
    Ok(tokens.filter_map(owned).collect())
}

fn find(directory: &Directory, caller: &Caller, action: Action, id: i64) -> Result<OwnedToken> {
    let found = within_reach(directory, caller, action)?.into_iter().find(|owned| owned.token.id == id);
    found.ok_or_else(|| Error::not_found(format!("there is no token {id}")))
}

impl Service {
    pub async fn tokens(&self, caller: &Caller, page: Page<()>) -> Result<Listed<OwnedToken>> {
        Ok(page.of(within_reach(&*self.fresh_directory().await?, caller, Action::Read)?))
    }

    pub async fn token(&self, caller: &Caller, id: i64) -> Result<OwnedToken> {
        find(&*self.fresh_directory().await?, caller, Action::Read, id)
    }

    /// Also returns the token's secret, which is never seen again.
    pub async fn create_token(&self, caller: &Caller, new: NewToken) -> Result<(OwnedToken, String)> {
        caller.require(Action::Create, Resource::MyTokens)?;
        // Or a token could outlive its own expiry or revocation in another.
        let Credential::Login { user, .. } = caller.credential() else {
            return Err(Error::forbidden("a token cannot make tokens; log in as a user"));
        };
        new.check().map_err(Error::invalid)?;
        let rights = new.all_rights();
        caller.require_all(&rights)?;
        let secret = format!("{TOKEN_PREFIX}{}", random_secret());
        let (digest, audit) = (token_digest(&secret), caller.audit("post_token"));
        let expires_at = now() + new.lifetime.unwrap_or(DEFAULT_LIFETIME).delta();
        let created = self.change_accounts(move |conn, _| {
            let token = accounts::add_token(conn, user, &new.name, &digest, &rights, expires_at)?;
            let extra = json!({"id": token.id, "name": token.name, "rights": rights, "expires_at": expires_at});
            Ok((token, audit.with_extra(&extra)))
        });
        Ok((OwnedToken { token: created.await?.0, owner: caller.name().to_string() }, secret))
    }

    pub async fn revoke_token(&self, caller: &Caller, id: i64) -> Result<()> {
        // Refused before the step lock is taken, which a caller without rights should not be able to hold.
        let OwnedToken { token, owner } = find(&*self.fresh_directory().await?, caller, Action::Delete, id)?;
        let audit = caller.audit("delete_token").with_extra(&json!({"id": id, "name": token.name, "owner": owner}));
        self.change_accounts(move |conn, _| Ok((accounts::delete_token(conn, id)?, audit))).await.map(drop)
    }
}

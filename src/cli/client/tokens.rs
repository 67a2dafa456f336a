//! `dagwind tokens`.

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use super::{
    Options,
    api::text,
    output::{Consent, note, print},
};
use crate::auth::stock::Scope;

#[derive(Subcommand)]
pub enum Command {
    /// List your tokens, or everyone's if you may.
    List,
    /// Create a token, and print it. It is not shown again.
    Create {
        /// Shown in the audit log.
        name: String,
        /// What it may do. Give several with commas.
        #[arg(short, long, required = true, value_delimiter = ',')]
        scope: Vec<Scope>,
        /// Narrow `read` and `trigger` to these DAGs.
        #[arg(short, long, value_delimiter = ',')]
        dag_id: Vec<String>,
        /// How long it lasts, such as 12h. 90 days by default.
        #[arg(long)]
        expires_in: Option<String>,
    },
    /// Revoke a token.
    #[command(alias = "delete")]
    Revoke {
        /// As `tokens list` shows it.
        id: i64,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Command {
    pub fn run(self, options: &Options) -> Result<()> {
        let (api, out) = (&options.api()?, options.output);
        match self {
            Self::List => {
                out.list(&api.all("/tokens", "tokens")?, &["id", "name", "owner", "created_at", "expires_at"])
            }
            Self::Create { name, scope, dag_id, expires_in } => {
                let wish = json!({"name": name, "scopes": scope, "dag_ids": dag_id, "expires_in": expires_in});
                let token = api.post("/tokens", &wish)?;
                if out.is_data() {
                    return out.record(&token);
                }
                note(&format!(
                    "Token {} lasts until {}, and is not shown again.",
                    token["id"],
                    text(&token["expires_at"])
                ));
                print(text(&token["token"]))
            }
            Self::Revoke { id, consent } => {
                let path = path!("/tokens/{}", id);
                let token = api.get(&path)?;
                consent.ask(&format!("Revoke the token `{}` of `{}`?", text(&token["name"]), text(&token["owner"])))?;
                api.delete(&path).map(|()| note(&format!("Revoked token {id}.")))
            }
        }
    }
}

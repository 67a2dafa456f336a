//! `dagwind users`.

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use console::Term;
use serde_json::{Value, json};

use super::{
    Options,
    api::{Api, items, text},
    output::{Consent, note, print},
};
use crate::auth::random_secret;

const COLUMNS: &[&str] = &["username", "email", "first_name", "last_name", "roles", "active"];

#[derive(Subcommand)]
pub enum Command {
    /// List the users.
    List,
    /// Create a user.
    Create {
        #[arg(short, long)]
        username: String,
        /// A role, such as Admin, Op, User or Viewer. It may be repeated.
        #[arg(short, long, required = true)]
        role: Vec<String>,
        #[arg(short, long)]
        email: String,
        #[arg(short, long)]
        firstname: String,
        #[arg(short, long)]
        lastname: String,
        #[command(flatten)]
        password: Password,
    },
    /// Give a user a new password.
    ResetPassword {
        #[command(flatten)]
        who: Who,
        #[command(flatten)]
        password: Password,
    },
    /// Delete a user, and their tokens.
    Delete {
        #[command(flatten)]
        who: Who,
        #[command(flatten)]
        consent: Consent,
    },
    /// Give a user a role.
    AddRole(Membership),
    /// Take a role from a user.
    RemoveRole(Membership),
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Who {
    #[arg(short, long)]
    username: Option<String>,
    #[arg(short, long)]
    email: Option<String>,
}

#[derive(Args)]
pub struct Membership {
    #[command(flatten)]
    who: Who,
    #[arg(short, long)]
    role: String,
}

#[derive(Args)]
pub struct Password {
    /// Without this, it is asked for.
    #[arg(short, long, allow_hyphen_values = true)]
    password: Option<String>,
    /// Generate one, and print it.
    #[arg(long, conflicts_with = "password")]
    use_random_password: bool,
}

impl Command {
    pub fn run(self, options: &Options) -> Result<()> {
        let (api, out) = (&options.api()?, options.output);
        match self {
            Self::List => out.list(&api.all("/users", "users")?, COLUMNS),
            Self::Create { username, role, email, firstname, lastname, password } => password.set(&|password| {
                let roles = Vec::from_iter(role.iter().map(|name| json!({"name": name})));
                let user = json!({
                    "username": username, "email": email, "first_name": firstname, "last_name": lastname,
                    "password": password, "roles": roles,
                });
                api.post("/users", &user).map(|_| format!("Created the user `{username}`."))
            }),
            Self::ResetPassword { who, password } => {
                let name = who.name(api)?;
                password.set(&|password| {
                    api.patch(&path!("/users/{}", name), &json!({"password": password}))?;
                    Ok(format!("Changed the password of `{name}`."))
                })
            }
            Self::Delete { who, consent } => {
                let name = who.name(api)?;
                consent.ask(&format!("Delete the user `{name}` and their tokens?"))?;
                api.delete(&path!("/users/{}", name)).map(|()| note(&format!("Deleted the user `{name}`.")))
            }
            Self::AddRole(membership) => out.list(&[membership.set(api, true)?], COLUMNS),
            Self::RemoveRole(membership) => out.list(&[membership.set(api, false)?], COLUMNS),
        }
    }
}

impl Who {
    fn name(self, api: &Api) -> Result<String> {
        let Some(email) = self.email else { return Ok(self.username.unwrap_or_default()) };
        let users = api.all("/users", "users")?;
        let user = users.iter().find(|user| text(&user["email"]).eq_ignore_ascii_case(&email));
        Ok(text(&user.with_context(|| format!("no user has the address `{email}`"))?["username"]).into())
    }
}

impl Membership {
    fn set(self, api: &Api, is_member: bool) -> Result<Value> {
        let name = self.who.name(api)?;
        let (path, role) = (path!("/users/{}", name), json!({"name": self.role}));
        let mut roles = items(&api.get(&path)?["roles"]).to_vec();
        ensure!(is_member || roles.contains(&role), "`{name}` does not have the role `{}`", self.role);
        roles.retain(|held| *held != role);
        roles.extend(is_member.then_some(role));
        api.patch(&path, &json!({"roles": roles}))
    }
}

impl Password {
    /// `store` says what it did.
    fn set(self, store: &dyn Fn(&str) -> Result<String>) -> Result<()> {
        let password = match self.password {
            Some(password) => password,
            None if self.use_random_password => random_secret(),
            None => ask_twice()?,
        };
        note(&store(&password)?);
        if self.use_random_password { print(&password) } else { Ok(()) }
    }
}

fn ask_twice() -> Result<String> {
    let terminal = Term::stderr();
    ensure!(
        terminal.is_term(),
        "there is no terminal to ask for a password on; give --password or --use-random-password"
    );
    let ask = |prompt| terminal.write_str(prompt).and_then(|()| terminal.read_secure_line());
    let password = ask("Password: ")?;
    ensure!(ask("Once more: ")? == password, "the passwords differ");
    Ok(password)
}

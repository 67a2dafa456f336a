//! How a client command, or a worker, proves who it is and whom it trusts.

use std::path::{Path, PathBuf};

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use clap::Args;

use crate::auth;

#[derive(Args, Clone)]
#[command(next_help_heading = "Credentials")]
pub struct Credentials {
    /// A token. Without this or a user, the password that a local server generated is used.
    #[arg(long, global = true, env = "DAGWIND_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// The user to sign in as.
    #[arg(long = "as-user", global = true, env = "DAGWIND_USER", default_value = "admin")]
    user: String,
    /// That user's password.
    #[arg(long = "as-password", global = true, env = "DAGWIND_PASSWORD", hide_env_values = true)]
    user_password: Option<String>,
    /// A PEM file with a certificate authority to trust beside the system's.
    #[arg(long, global = true, env = "DAGWIND_CA_FILE")]
    ca_file: Option<PathBuf>,
}

impl Credentials {
    /// The value of the `Authorization` header. A local server's password is sent to no other server.
    pub fn authorization(&self, home: &Path, urls: &[String]) -> anyhow::Result<String> {
        if let Some(token) = &self.token {
            return Ok(format!("Bearer {}", token.trim()));
        }
        let password = match &self.user_password {
            None if urls.iter().all(|url| is_local(url)) => auth::home::admin_password(home)?,
            given => given.clone(),
        };
        let password =
            password.context("there are no credentials: set DAGWIND_TOKEN, or DAGWIND_USER and DAGWIND_PASSWORD")?;
        Ok(basic(&self.user, &password))
    }

    pub fn authority(&self) -> anyhow::Result<Option<Vec<u8>>> {
        let read = |path: &PathBuf| {
            std::fs::read(path).with_context(|| format!("cannot read {} (DAGWIND_CA_FILE)", path.display()))
        };
        self.ca_file.as_ref().map(read).transpose()
    }
}

pub fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

pub fn is_local(url: &str) -> bool {
    url::Url::parse(url).is_ok_and(|url| match url.host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(url::Host::Domain("localhost")),
    })
}

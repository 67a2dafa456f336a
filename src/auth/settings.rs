//! The settings that decide how callers prove who they are, and where secrets may go.

use clap::{Args, ValueEnum};

use super::Destination;
use crate::model::time::Span;

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Security")]
pub struct AuthSettings {
    /// The credentials that are accepted.
    #[arg(long, env = "DAGWIND_AUTH_METHODS", value_delimiter = ',', default_value = "basic,jwt,token")]
    pub auth_methods: Vec<Method>,
    /// The password of the user `admin`, at first start. Without it, one is generated and kept in the home folder.
    #[arg(long, env = "DAGWIND_ADMIN_PASSWORD", hide_env_values = true)]
    pub admin_password: Option<Secret>,
    /// Give `admin` its role and a password again, as at first start.
    #[arg(long, env = "DAGWIND_RESET_ADMIN")]
    pub reset_admin: bool,
    /// Signs tokens and encrypts secrets: any long string, the same on all replicas. Without it, one is generated and
    /// kept in the home folder.
    #[arg(long, env = "DAGWIND_SECRET_KEY", hide_env_values = true)]
    pub secret_key: Option<Secret>,
    /// A second key that is accepted while keys are rotated. What it encrypted is encrypted again at start.
    #[arg(long, env = "DAGWIND_PREVIOUS_SECRET_KEY", hide_env_values = true)]
    pub previous_secret_key: Option<Secret>,
    /// How long a JWT from `/auth/token` is good for.
    #[arg(long, env = "DAGWIND_JWT_LIFETIME", default_value = "24h")]
    pub jwt_lifetime: Span,
    /// Let callers test connections, which has a worker dial whatever address they give.
    #[arg(long, env = "DAGWIND_TEST_CONNECTIONS")]
    pub test_connections: bool,
    /// Where webhooks may be sent: networks (10.1.0.0/16), addresses, and host names (*.example.org). A name allows
    /// only public addresses. Nowhere by default.
    #[arg(long, env = "DAGWIND_WEBHOOK_ALLOW", value_delimiter = ',')]
    pub webhook_allow: Vec<Destination>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Method {
    /// A name and a password on each request.
    Basic,
    /// A JWT from `POST /auth/token`.
    Jwt,
    /// A token from `POST /api/v1/tokens`.
    Token,
}

/// Text that `Debug` does not show.
#[derive(Clone)]
pub struct Secret(pub String);

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(crate::model::masking::MASK)
    }
}

//! Credentials, rights and encryption. Nothing here touches the database.

mod caller;
mod destinations;
mod directory;
pub mod home;
pub mod job_token;
pub mod jwt;
mod keyring;
pub mod passwords;
mod settings;
pub mod stock;
mod throttle;
mod tls;

pub use caller::{Caller, Credential, DagPart, Denied};
pub use destinations::{Destination, is_allowed};
pub use directory::{Directory, TOKEN_PREFIX, token_digest};
pub use keyring::{Key, Keyring, keyed_hash, random_secret};
pub use settings::{AuthSettings, Method, Secret};
pub use throttle::{Logins, Peer, Verdict};
pub use tls::TlsSettings;

pub use crate::model::rights::{Action, Resource};

//! The tokens that a user gets for a password. They carry no rights, which are looked up on each request.

use jsonwebtoken::{Header, Validation};
use serde::{Deserialize, Serialize};

use super::{Caller, Credential, Directory, Keyring};
use crate::model::time::Timestamp;

#[derive(Serialize, Deserialize)]
pub struct Claims {
    /// The user's name when the token was given, for whoever reads it.
    sub: String,
    user: i64,
    epoch: i32,
    exp: i64,
}

/// Gives nothing to a caller who did not log in with a password.
pub fn issue(keyring: &Keyring, caller: &Caller, expires_at: Timestamp) -> Option<String> {
    let Credential::Login { user, epoch } = caller.credential else { return None };
    let claims = Claims { sub: caller.name.to_string(), user, epoch, exp: expires_at.timestamp() };
    jsonwebtoken::encode(&Header::default(), &claims, &keyring.current.signer).ok()
}

/// The claims of a token that this server signed and that has not expired.
pub fn verify(keyring: &Keyring, token: &str) -> Option<Claims> {
    let validation = Validation { leeway: 0, ..Validation::default() };
    keyring.keys().find_map(|key| jsonwebtoken::decode(token, &key.verifier, &validation).ok()).map(|data| data.claims)
}

impl Claims {
    pub fn caller(&self, directory: &Directory) -> Option<Caller> {
        let caller = directory.caller(Credential::Login { user: self.user, epoch: self.epoch })?;
        Some(Caller { expires_at: Some(Timestamp::from_timestamp_secs(self.exp)?), ..caller.clone() })
    }
}

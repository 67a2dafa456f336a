//! The token that a pod gets. It names one lease, and is good for nothing once that has ended.

use jsonwebtoken::{Header, Validation};
use serde::{Deserialize, Serialize};

use super::Keyring;
use crate::model::ids::LeaseId;

const PREFIX: &str = "dagwind_job_";

#[derive(Serialize, Deserialize)]
struct Claims {
    lease: LeaseId,
}

pub fn issue(keyring: &Keyring, lease: LeaseId) -> Option<String> {
    let signed = jsonwebtoken::encode(&Header::default(), &Claims { lease }, &keyring.current.signer).ok()?;
    Some(format!("{PREFIX}{signed}"))
}

/// The lease that a token was issued for, if it is such a token and this server signed it.
pub fn verify(keyring: &Keyring, token: &str) -> Option<LeaseId> {
    let signed = token.strip_prefix(PREFIX)?;
    let mut validation = Validation::default();
    validation.required_spec_claims.clear();
    let decoded =
        keyring.keys().find_map(|key| jsonwebtoken::decode::<Claims>(signed, &key.verifier, &validation).ok());
    decoded.map(|data| data.claims.lease)
}

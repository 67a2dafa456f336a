//! Password hashes (Argon2id). Both functions take tens of milliseconds, so call them where blocking is allowed.

use argon2::{
    Argon2,
    password_hash::{PasswordHasher, PasswordVerifier, phc::PasswordHash},
};

pub fn hash(password: &str) -> anyhow::Result<String> {
    Ok(Argon2::default().hash_password(password.as_bytes())?.to_string())
}

/// Takes as long without a hash as with one, so that the time does not tell whether a user exists.
pub fn verify(password: &str, stored: Option<&str>) -> bool {
    match stored.and_then(|stored| PasswordHash::new(stored).ok()) {
        Some(stored) => Argon2::default().verify_password(password.as_bytes(), &stored).is_ok(),
        None => {
            drop(std::hint::black_box(hash(password)));
            false
        }
    }
}

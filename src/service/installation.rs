//! What a server settles with the database before it answers: the secret key, and the first administrator.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use diesel::PgConnection;
use serde_json::json;

use super::vault;
use crate::{
    auth::{AuthSettings, Caller, Directory, Key, Keyring, Secret, home, passwords, stock},
    model::{accounts::Profile, event::Event, touched::Topic},
    store::{self, steps::Announcement},
};

const ADMIN_USER: &str = "admin";

/// Runs under the step lock, so of two replicas that start at once, the second finds what the first did.
pub(super) fn settle(
    conn: &mut PgConnection,
    announcement: &mut Announcement,
    settings: &AuthSettings,
    home: &Path,
) -> anyhow::Result<Keyring> {
    let stored = store::secrets::key_fingerprint(conn)?;
    let keyring = keyring(settings, home, stored.is_none())?;
    let mut record = |event: &str, extra| {
        let owner = Some(Caller::system().name().clone());
        announcement.events.push(Event { owner, ..Event::named(event).with_extra(&extra) });
    };
    let fingerprint = &keyring.current.fingerprint;
    match &stored {
        None => store::secrets::set_key_fingerprint(conn, fingerprint)?,
        Some(stored) if stored == fingerprint => {}
        Some(stored) if keyring.find(stored).is_some() => {
            let count = vault::reseal(conn, &keyring)?;
            record("secret_key_rotated", json!({"from": stored, "to": fingerprint, "secrets": count}));
            tracing::info!("encrypted {count} secrets with the new key");
        }
        Some(_) => bail!(
            "this server's secret key is not the one that the database was set up with. Set DAGWIND_SECRET_KEY to that \
             one; to change keys, give the old one as DAGWIND_PREVIOUS_SECRET_KEY"
        ),
    }
    if stored.is_none() || settings.reset_admin {
        set_up_admin(conn, &admin_password(settings, home)?)?;
        record("admin_set_up", json!({"username": ADMIN_USER}));
        announcement.touched.topics.insert(Topic::Access);
    }
    Ok(keyring)
}

fn keyring(settings: &AuthSettings, home: &Path, first_start: bool) -> anyhow::Result<Keyring> {
    let file = || home.join(home::SECRET_KEY_FILE).display().to_string();
    let current = match &settings.secret_key {
        Some(Secret(secret)) => Key::new(secret).context("DAGWIND_SECRET_KEY")?,
        None if first_start => Key::new(&home::generate(home, home::SECRET_KEY_FILE).with_context(file)?)?,
        None => Key::new(&home::secret_key(home).with_context(file)?.with_context(|| {
            format!(
                "the database was set up with a secret key, and this server has none. Set DAGWIND_SECRET_KEY to it; a \
                 generated one is in the file `{}` in the first server's home folder",
                home::SECRET_KEY_FILE
            )
        })?)?,
    };
    let previous = settings.previous_secret_key.as_ref().filter(|Secret(secret)| !secret.is_empty());
    let previous = previous.map(|Secret(secret)| Key::new(secret)).transpose();
    Ok(Keyring { current, previous: previous.context("DAGWIND_PREVIOUS_SECRET_KEY")? })
}

fn admin_password(settings: &AuthSettings, home: &Path) -> anyhow::Result<String> {
    let file = home.join(home::ADMIN_PASSWORD_FILE).display().to_string();
    home::forget_admin_password(home).with_context(|| file.clone())?;
    if let Some(Secret(password)) = &settings.admin_password {
        ensure!(!password.is_empty(), "DAGWIND_ADMIN_PASSWORD is empty; leave it unset to have a password generated");
        return Ok(password.clone());
    }
    let password = home::generate(home, home::ADMIN_PASSWORD_FILE).with_context(|| file.clone())?;
    tracing::info!("the password of `{ADMIN_USER}` is in {file}");
    Ok(password)
}

fn set_up_admin(conn: &mut PgConnection, password: &str) -> anyhow::Result<()> {
    let directory = Directory::new(store::accounts::load(conn)?);
    let roles = vec![directory.role_named(stock::ADMIN).context("the role Admin is missing")?.id];
    let password_hash = passwords::hash(password)?;
    let existing = directory.user_named(ADMIN_USER);
    let profile = match existing.map(|user| user.profile.clone()) {
        Some(old) => Profile { password_hash, epoch: old.epoch + 1, active: true, roles, ..old },
        None => Profile {
            username: ADMIN_USER.into(),
            first_name: "Admin".into(),
            last_name: "User".into(),
            email: "admin@localhost".into(),
            password_hash,
            epoch: 0,
            active: true,
            roles,
        },
    };
    store::accounts::save_user(conn, existing.map(|user| user.id), &profile)?;
    Ok(())
}

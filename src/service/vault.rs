//! Values that are stored encrypted, and how callers see and edit them without learning their secrets.

use diesel::PgConnection;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Error, Kind, Result, Service};
use crate::{
    auth::{Key, Keyring},
    model::{
        event::Event,
        listing::{Listed, Page},
        masking::{self, MASK},
        python_json,
        touched::Topic,
    },
    store::{
        self,
        secrets::{Sealed, SecretOrder},
    },
};

pub(super) trait Confidential: Serialize + DeserializeOwned + Clone + PartialEq + Send + 'static {
    /// Its name in the database and in messages.
    const KIND: &str;
}

pub(super) fn missing<T: Confidential>(name: &str) -> Error {
    Error::not_found(format!("there is no {} `{name}`", T::KIND))
}

fn place(kind: &str, name: &str) -> String {
    format!("{kind}/{name}")
}

fn decrypt(keyring: &Keyring, row: &Sealed) -> Result<Vec<u8>> {
    keyring.open(&place(&row.kind, &row.name), &row.sealed).ok_or_else(|| {
        let detail =
            format!("{} `{}` does not open with this server's secret key; was it rotated?", row.kind, row.name);
        Error::new(Kind::Unavailable, detail)
    })
}

fn open<T: Confidential>(keyring: &Keyring, row: &Sealed) -> Result<T> {
    serde_json::from_slice(&decrypt(keyring, row)?).map_err(|_| Error::internal(format!("a {} is misshapen", T::KIND)))
}

/// The key that the database names. Writing with any other would leave a value behind when keys are rotated.
fn sealing_key<'a>(conn: &mut PgConnection, keyring: &'a Keyring) -> Result<&'a Key> {
    store::secrets::key_fingerprint(conn)?.and_then(|fingerprint| keyring.find(&fingerprint)).ok_or_else(|| {
        Error::new(Kind::Unavailable, "the secret key was rotated, and this server has not been given the new one")
    })
}

pub(super) fn read<T: Confidential>(conn: &mut PgConnection, keyring: &Keyring, name: &str) -> Result<Option<T>> {
    store::secrets::get(conn, T::KIND, name)?.map(|row| open(keyring, &row)).transpose()
}

/// The caller holds the step lock.
pub(super) fn write<T: Confidential>(conn: &mut PgConnection, keyring: &Keyring, name: &str, value: &T) -> Result<()> {
    let plain = serde_json::to_vec(value).map_err(Error::internal)?;
    let sealed = sealing_key(conn, keyring)?.seal(&place(T::KIND, name), &plain);
    Ok(store::secrets::put(conn, T::KIND, name, &sealed)?)
}

/// Moves everything to the current key, and says how many values that was. The caller holds the step lock.
pub(super) fn reseal(conn: &mut PgConnection, keyring: &Keyring) -> Result<usize> {
    let rows = store::secrets::all(conn)?;
    for row in &rows {
        let sealed = keyring.current.seal(&place(&row.kind, &row.name), &decrypt(keyring, row)?);
        store::secrets::put(conn, &row.kind, &row.name, &sealed)?;
    }
    store::secrets::set_key_fingerprint(conn, &keyring.current.fingerprint)?;
    Ok(rows.len())
}

impl Service {
    pub(super) async fn confidential<T: Confidential>(&self, name: &str) -> Result<Option<T>> {
        // Tasks may ask for any text, and Postgres refuses this character even in a comparison.
        if name.contains('\0') {
            return Ok(None);
        }
        let (service, name) = (self.clone(), name.to_owned());
        self.db.run(move |conn| read(conn, &service.keyring, &name)).await
    }

    pub(super) async fn confidential_page<T: Confidential>(&self, page: Page<SecretOrder>) -> Result<Listed<T>> {
        let service = self.clone();
        let load = move |conn: &mut PgConnection| {
            let Listed { items, total } = store::secrets::list(conn, T::KIND, page)?;
            Ok(Listed { items: items.iter().map(|row| open(&service.keyring, row)).collect::<Result<_>>()?, total })
        };
        self.db.run(load).await
    }

    /// In the order of their making. The database cannot sort by what it cannot read.
    pub(super) async fn all_confidential<T: Confidential>(&self) -> Result<Vec<T>> {
        let page = Page { limit: i64::MAX, offset: 0, order: SecretOrder::Id, descending: false };
        Ok(self.confidential_page(page).await?.items)
    }

    /// Stores what `change` makes of the value under `name`, and returns it. `None` is no value.
    pub(super) async fn change_confidential<T: Confidential>(
        &self,
        name: String,
        audit: Event,
        change: impl FnOnce(Option<T>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let service = self.clone();
        let save = move |conn: &mut PgConnection, announcement: &mut store::steps::Announcement| {
            let old: Option<T> = read(conn, &service.keyring, &name)?;
            let new = change(old.clone())?;
            // A DAG file that sets a Variable is parsed again when Variables change, which must not go round forever.
            if old.as_ref() != Some(&new) {
                write(conn, &service.keyring, &name, &new)?;
                announcement.touched.topics.insert(Topic::Secrets);
            }
            announcement.events.push(audit);
            Ok(new)
        };
        self.scheduler.transact(save).await
    }

    pub(super) async fn delete_confidential<T: Confidential>(&self, name: String, audit: Event) -> Result<()> {
        let delete = move |conn: &mut PgConnection, announcement: &mut store::steps::Announcement| {
            if name.contains('\0') || !store::secrets::delete(conn, T::KIND, &name)? {
                return Err(missing::<T>(&name));
            }
            announcement.touched.topics.insert(Topic::Secrets);
            announcement.events.push(audit);
            Ok(())
        };
        self.scheduler.transact(delete).await
    }
}

/// What to store when a caller sends `sent` for a field that holds `stored` and that they see through `shown`.
///
/// A mask stands for what it hides. One that hides nothing, as after a copy from another server, is refused.
pub(super) fn unmask(
    field: &str,
    sent: String,
    stored: Option<&str>,
    shown: impl Fn(&str) -> String,
) -> Result<String> {
    if let Some(stored) = stored.filter(|stored| shown(stored) == sent) {
        return Ok(stored.into());
    }
    let only_a_mask =
        || Error::invalid(format!("`{field}` holds the mask `{MASK}` in place of a secret; send the secret"));
    if sent == MASK && shown("any text") == MASK {
        return Err(only_a_mask());
    }
    let Some(mut value) = sent.contains(MASK).then(|| sent.parse::<Value>().ok()).flatten() else { return Ok(sent) };
    let mut hidden = without_masks(&value);
    masking::redact(&mut hidden);
    let stored = stored.and_then(|stored| stored.parse().ok()).unwrap_or(Value::Null);
    let restored = restore(&mut value, &hidden, &stored).ok_or_else(only_a_mask)?;
    Ok(if restored > 0 { python_json::dumps(&value) } else { sent })
}

/// With other text in place of each mask, so that redacting it shows which of them stand where secrets are hidden.
fn without_masks(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_masks).collect(),
        Value::Object(fields) => fields.iter().map(|(key, field)| (key.clone(), without_masks(field))).collect(),
        _ if value == MASK => "".into(),
        _ => value.clone(),
    }
}

/// Puts the stored secrets back, and counts them. Fails if one is not there.
fn restore(sent: &mut Value, hidden: &Value, stored: &Value) -> Option<usize> {
    match sent {
        Value::Object(fields) => fields.iter_mut().map(|(key, field)| restore(field, &hidden[key], &stored[key])).sum(),
        Value::Array(items) => {
            // Entries with names are found by name, so that reordering them cannot swap their secrets.
            let counterpart = |index: usize, item: &Value| match item.get("name") {
                Some(name) => stored.as_array()?.iter().find(|old| old["name"] == *name),
                None => {
                    stored.get(index).filter(|_| stored.as_array().map(Vec::len) == hidden.as_array().map(Vec::len))
                }
            };
            let restore_item = |(index, item): (usize, &mut Value)| {
                let old = counterpart(index, item).unwrap_or(&Value::Null);
                restore(item, &hidden[index], old)
            };
            items.iter_mut().enumerate().map(restore_item).sum()
        }
        _ if *sent == MASK && hidden == MASK => {
            *sent = stored.as_str()?.into();
            Some(1)
        }
        _ => Some(0),
    }
}

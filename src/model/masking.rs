//! Keeping secrets out of logs, rendered fields and answers.

use std::{collections::BTreeSet, sync::Arc};

use aho_corasick::AhoCorasick;
use parking_lot::Mutex;
use percent_encoding::utf8_percent_encode;
use serde_json::Value;

use super::{
    connection::{Connection, RESERVED},
    python_json,
};

pub const MASK: &str = "***";

/// Airflow's list, without the names that hold another.
const SENSITIVE: [&str; 13] = [
    "api_key",
    "apikey",
    "authorization",
    "keyfile_dict",
    "passphrase",
    "passwd",
    "password",
    "private_key",
    "proxies",
    "proxy",
    "secret",
    "service_account",
    "token",
];

/// A shorter line of a secret, such as the `}` of a key file, gives nothing away by itself.
const SHORTEST_SECRET_LINE: usize = 16;

/// Whether a Variable or a field of this name holds a secret.
pub fn is_sensitive(name: &str) -> bool {
    let name = name.to_lowercase().replace('-', "_");
    SENSITIVE.iter().any(|word| name.contains(word))
}

/// Hides what lies under a sensitive key, at any depth.
pub fn redact(value: &mut Value) {
    visit(value, false, &mut |leaf, sensitive| {
        if sensitive {
            *leaf = MASK.into();
        }
    });
}

/// A connection's `extra` as callers may see it. One that is not JSON has no keys to go by, so all of it is hidden.
pub fn redact_extra(extra: &str) -> String {
    let Ok(fields) = serde_json::from_str::<Value>(extra) else {
        return if extra.is_empty() { String::new() } else { MASK.into() };
    };
    let mut redacted = fields.clone();
    redact(&mut redacted);
    if redacted == fields { extra.into() } else { python_json::dumps(&redacted) }
}

/// Calls `act` on each string and number, saying whether it lies under a sensitive key.
fn visit(value: &mut Value, sensitive: bool, act: &mut impl FnMut(&mut Value, bool)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| visit(item, sensitive, act)),
        Value::Object(fields) => {
            // Kubernetes lists a pod's environment as `{"name": …, "value": …}`.
            let named_secret = fields.get("name").and_then(Value::as_str).is_some_and(is_sensitive);
            for (key, field) in fields {
                visit(field, sensitive || is_sensitive(key) || (named_secret && key == "value"), act);
            }
        }
        Value::String(_) | Value::Number(_) => act(value, sensitive),
        _ => {}
    }
}

/// The secrets that one job has seen.
#[derive(Default)]
pub struct Masker(Mutex<Secrets>);

#[derive(Default)]
struct Secrets {
    known: BTreeSet<Vec<u8>>,
    /// Built when first needed after a change.
    finder: Option<Arc<AhoCorasick>>,
}

impl Masker {
    /// Masks `secret` from now on: as it is, as URLs and JSON spell it, and line by line.
    pub fn add(&self, secret: &str) {
        let json = python_json::dumps(&secret.into());
        let in_url = utf8_percent_encode(secret, RESERVED).to_string();
        let in_query = in_url.replace("%20", "+");
        let lines = secret.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_SECRET_LINE);
        let spellings = [secret, secret.trim(), &json[1..json.len() - 1], &in_url, &in_query];
        let mut secrets = self.0.lock();
        for spelling in spellings.into_iter().chain(lines).filter(|spelling| !spelling.trim().is_empty()) {
            if secrets.known.insert(spelling.into()) {
                secrets.finder = None;
            }
        }
    }

    /// Adds the strings that lie under sensitive keys.
    fn add_sensitive(&self, value: &Value) {
        visit(&mut value.clone(), false, &mut |leaf, sensitive| {
            leaf.as_str().filter(|_| sensitive).into_iter().for_each(|secret| self.add(secret));
        });
    }

    pub fn add_variable(&self, key: &str, value: &str) {
        if is_sensitive(key) {
            self.add(value);
        }
        match serde_json::from_str(value) {
            Ok(Value::String(secret)) if is_sensitive(key) => self.add(&secret),
            Ok(fields) => self.add_sensitive(&fields),
            Err(_) => {}
        }
    }

    pub fn add_connection(&self, connection: &Connection) {
        connection.password.iter().for_each(|password| self.add(password));
        self.add_sensitive(&connection.extras().into());
    }

    pub fn mask_text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.mask_stream(&mut text.into(), true)).into()
    }

    /// Masks the known secrets in every string, and [`redact`]s.
    pub fn mask_json(&self, value: &mut Value) {
        visit(value, false, &mut |leaf, sensitive| {
            if sensitive {
                *leaf = MASK.into();
            } else if let Value::String(text) = leaf {
                *text = self.mask_text(text);
            }
        });
    }

    /// Takes from `pending` what can be shown, masked. Until the stream has `ended`, a tail that more bytes could
    /// make into a secret stays behind.
    pub fn mask_stream(&self, pending: &mut Vec<u8>, ended: bool) -> Vec<u8> {
        let mut secrets = self.0.lock();
        if secrets.known.is_empty() {
            return std::mem::take(pending);
        }
        let mut shown = if ended { pending.len() } else { secrets.unfinished_from(pending) };
        let finder = secrets.finder();
        drop(secrets);
        let mut hidden = finder.map_or_else(|| vec![(0, pending.len())], |finder| stretches(&finder, pending));
        if let Some(&(start, _)) = hidden.iter().find(|(_, end)| *end > shown) {
            shown = shown.min(start);
            hidden.retain(|(_, end)| *end <= shown);
        }
        let (mut masked, mut copied) = (Vec::with_capacity(shown), 0);
        for (start, end) in hidden {
            masked.extend_from_slice(&pending[copied..start]);
            masked.extend_from_slice(MASK.as_bytes());
            copied = end;
        }
        masked.extend_from_slice(&pending[copied..shown]);
        pending.drain(..shown);
        masked
    }
}

impl Secrets {
    /// Absent only when the secrets are too many to index; everything is hidden then.
    fn finder(&mut self) -> Option<Arc<AhoCorasick>> {
        if self.finder.is_none() {
            self.finder = AhoCorasick::new(&self.known).ok().map(Arc::new);
        }
        self.finder.clone()
    }

    /// Where the longest tail of `bytes` starts that is the beginning of a secret.
    fn unfinished_from(&self, bytes: &[u8]) -> usize {
        use std::ops::Bound::{Excluded, Unbounded};
        let longest = self.known.iter().map(Vec::len).max().unwrap_or(0);
        let begins_secret = |tail: &[u8]| {
            self.known.range::<[u8], _>((Excluded(tail), Unbounded)).next().is_some_and(|next| next.starts_with(tail))
        };
        (bytes.len().saturating_sub(longest)..bytes.len())
            .find(|&at| begins_secret(&bytes[at..]))
            .unwrap_or(bytes.len())
    }
}

/// The starts and ends of the secrets in `bytes`. Overlapping ones are joined, so that no part of either shows.
fn stretches(finder: &AhoCorasick, bytes: &[u8]) -> Vec<(usize, usize)> {
    let mut stretches: Vec<(usize, usize)> = Vec::new();
    for found in finder.find_overlapping_iter(bytes) {
        let mut start = found.start();
        while let Some((earlier, _)) = stretches.pop_if(|(_, end)| *end > start) {
            start = start.min(earlier);
        }
        stretches.push((start, found.end()));
    }
    stretches
}

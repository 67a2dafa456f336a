//! The secret key, and what is derived from it.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use chacha20poly1305::{
    XChaCha20Poly1305,
    aead::{Aead, Payload},
};
use hmac::{Hmac, KeyInit, Mac};
use jsonwebtoken::{DecodingKey, EncodingKey};
use sha2::Sha256;

const SHORTEST_KEY: usize = 16;
const NONCE_BYTES: usize = 24;
/// Names the format of sealed text.
const SEALED_PREFIX: &str = "1.";

/// HMAC-SHA256.
pub fn keyed_hash(key: &[u8], parts: &[&[u8]]) -> [u8; 32] {
    let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    parts.iter().for_each(|part| mac.update(part));
    mac.finalize().into_bytes().into()
}

/// 192 random bits, in characters that need no quoting anywhere.
pub fn random_secret() -> String {
    hex::encode(rand::random::<[u8; 24]>())
}

pub struct Key {
    /// Tells keys apart, and gives nothing away.
    pub fingerprint: String,
    cipher: XChaCha20Poly1305,
    pub(super) signer: EncodingKey,
    pub(super) verifier: DecodingKey,
}

impl Key {
    pub fn new(secret: &str) -> anyhow::Result<Self> {
        // A key that came from a file often brings the file's last line break along.
        let secret = secret.trim();
        anyhow::ensure!(
            secret.len() >= SHORTEST_KEY,
            "a secret key needs at least {SHORTEST_KEY} characters; `openssl rand -hex 32` makes a good one"
        );
        let derive = |purpose: &str| keyed_hash(secret.as_bytes(), &[purpose.as_bytes()]);
        Ok(Self {
            fingerprint: hex::encode(&derive("fingerprint")[..16]),
            cipher: XChaCha20Poly1305::new(&derive("encryption").into()),
            signer: EncodingKey::from_secret(&derive("signing"))?,
            verifier: DecodingKey::from_secret(&derive("signing"))?,
        })
    }

    /// Encrypts `plain`. It opens only for the same `place`, so that it cannot be moved under another name.
    pub fn seal(&self, place: &str, plain: &[u8]) -> String {
        let nonce: [u8; NONCE_BYTES] = rand::random();
        let encrypted = self.cipher.encrypt(&nonce.into(), Payload { msg: plain, aad: place.as_bytes() });
        let sealed = [&nonce[..], &encrypted.expect("the cipher takes up to 256 GiB")].concat();
        format!("{SEALED_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(sealed))
    }

    fn open(&self, place: &str, sealed: &str) -> Option<Vec<u8>> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(sealed.strip_prefix(SEALED_PREFIX)?).ok()?;
        let (&nonce, encrypted) = bytes.split_first_chunk::<NONCE_BYTES>()?;
        self.cipher.decrypt(&nonce.into(), Payload { msg: encrypted, aad: place.as_bytes() }).ok()
    }
}

pub struct Keyring {
    pub current: Key,
    pub previous: Option<Key>,
}

impl Keyring {
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        std::iter::once(&self.current).chain(&self.previous)
    }

    pub fn find(&self, fingerprint: &str) -> Option<&Key> {
        self.keys().find(|key| key.fingerprint == fingerprint)
    }

    pub fn open(&self, place: &str, sealed: &str) -> Option<Vec<u8>> {
        self.keys().find_map(|key| key.open(place, sealed))
    }
}

//! Whose keys sign a request. The machine's own are used only by a connection that asks for them.

use std::{collections::HashMap, sync::LazyLock};

use parking_lot::Mutex;
use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, Credential, DefaultCredentialProvider, RequestSigner, StaticCredentialProvider,
};
use reqsign_core::{Context, OsEnv, Signer};
use reqsign_crypto_rustcrypto::RustCryptoProvider;
use reqsign_file_read_tokio::TokioFileRead;
use reqsign_http_send_reqwest::ReqwestHttpSend;
use reqwest::Client;

use crate::{
    connectors::{Extras, Fault, filled},
    model::connection::Connection,
};

pub struct Source<'a> {
    pub connection: &'a Connection,
    pub extras: &'a Extras,
    pub client: &'a Client,
    pub region: Option<&'a str>,
    /// The address of STS, where that is not Amazon's.
    pub sts: Option<String>,
}

/// Enough to sign with, and no way to reach anything.
pub fn context() -> Context {
    Context::new().with_crypto(RustCryptoProvider::new())
}

impl Source<'_> {
    /// Tasks share what one connection gives, so that a role is assumed once an hour and not at every poke.
    pub fn shared(self, fingerprint: &str) -> Result<Signer<Credential>, Fault> {
        static KNOWN: LazyLock<Mutex<HashMap<String, Signer<Credential>>>> = LazyLock::new(Mutex::default);
        let signer = self.signer()?;
        Ok(KNOWN.lock().entry(fingerprint.into()).or_insert(signer).clone())
    }

    fn signer(&self) -> Result<Signer<Credential>, Fault> {
        let context = context().with_http_send(ReqwestHttpSend::new(self.client.clone()));
        let for_sts = || RequestSigner::new("sts", self.region.unwrap_or("us-east-1"));
        let own = match self.keys() {
            Some(keys) => Signer::new(context.clone(), keys, for_sts()),
            None => {
                Signer::new(context.clone().with_env(OsEnv).with_file_read(TokioFileRead), self.ambient()?, for_sts())
            }
        };
        Ok(match self.extras.text("role_arn") {
            Some(role) => Signer::new(context, self.assuming(role, own)?, for_sts()),
            None => own,
        })
    }

    fn keys(&self) -> Option<StaticCredentialProvider> {
        let field = |field, extra| filled(field).map(String::from).or_else(|| self.extras.text(extra));
        let id = field(&self.connection.login, "aws_access_key_id")?;
        let keys = StaticCredentialProvider::new(&id, &field(&self.connection.password, "aws_secret_access_key")?);
        Some(match self.extras.text("aws_session_token") {
            Some(token) => keys.with_session_token(&token),
            None => keys,
        })
    }

    fn ambient(&self) -> Result<DefaultCredentialProvider, Fault> {
        let all = DefaultCredentialProvider::builder().no_process();
        let chosen = match self.extras.text("profile_name") {
            Some(profile) => all.with_profile(profile).no_env().no_web_identity().no_ecs().no_imds(),
            None if self.extras.flag("ambient_credentials")? == Some(true) => all,
            None => {
                return Err(Fault::lasting(format!(
                    "the connection `{}` has no keys: give them as its login and password, or set the extra \
                     `ambient_credentials` to true to use the worker's own",
                    self.connection.conn_id
                )));
            }
        };
        Ok(chosen.build())
    }

    fn assuming(&self, role: String, own: Signer<Credential>) -> Result<AssumeRoleCredentialProvider, Fault> {
        if self.extras.text("assume_role_method").is_some_and(|method| method != "assume_role") {
            return Err(self.extras.wrong("assume_role_method", "`assume_role`"));
        }
        let options = self.extras.object("assume_role_kwargs")?;
        let name = options["RoleSessionName"].as_str().unwrap_or("dagwind");
        let mut provider = AssumeRoleCredentialProvider::new(role, own).with_role_session_name(name.into());
        if let Some(id) = options["ExternalId"].as_str().map(Into::into).or_else(|| self.extras.text("external_id")) {
            provider = provider.with_external_id(id);
        }
        if let Some(policy) = options["Policy"].as_str() {
            provider = provider.with_policy(policy.into());
        }
        if let Some(seconds) = options["DurationSeconds"].as_u64().and_then(|seconds| seconds.try_into().ok()) {
            provider = provider.with_duration_seconds(seconds);
        }
        if let Some(region) = self.region {
            provider = provider.with_region(region.into()).with_regional_sts_endpoint();
        }
        Ok(self.sts.iter().fold(provider, |provider, sts| provider.with_sts_endpoint(sts)))
    }
}

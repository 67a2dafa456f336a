//! The certificate that both listeners serve.

use std::path::PathBuf;

use anyhow::Context;
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Security")]
pub struct TlsSettings {
    /// A PEM file with the server's certificate chain. With it, both listeners speak only TLS.
    #[arg(long, env = "DAGWIND_TLS_CERT", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// A PEM file with that certificate's private key.
    #[arg(long, env = "DAGWIND_TLS_KEY", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
}

impl TlsSettings {
    /// The certificate chain and the key, when TLS is on.
    pub fn pem(&self) -> anyhow::Result<Option<(Vec<u8>, Vec<u8>)>> {
        let (Some(chain), Some(key)) = (&self.tls_cert, &self.tls_key) else { return Ok(None) };
        let read = |path: &PathBuf| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        Ok(Some((read(chain)?, read(key)?)))
    }

    pub fn server_config(&self) -> anyhow::Result<Option<ServerConfig>> {
        let Some((chain, key)) = self.pem()? else { return Ok(None) };
        let chain = CertificateDer::pem_slice_iter(&chain).collect::<Result<_, _>>();
        let chain = chain.context("DAGWIND_TLS_CERT is not a PEM file of certificates")?;
        let key = PrivateKeyDer::from_pem_slice(&key).context("DAGWIND_TLS_KEY is not a PEM file of a private key")?;
        let provider = CryptoProvider::get_default().context("no cryptography provider has been installed")?;
        let config = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .context("DAGWIND_TLS_CERT and DAGWIND_TLS_KEY are not a certificate and its key")?;
        Ok(Some(config))
    }
}

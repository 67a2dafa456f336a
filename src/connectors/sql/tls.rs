//! TLS for Postgres, with the meanings that libpq gives to `sslmode`.

use std::sync::Arc;

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{self, CryptoProvider},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::connectors::{Extras, Fault, read_file};

pub async fn of(extras: &Extras) -> Result<(SslMode, MakeRustlsConnect), Fault> {
    let roots = extras.text("sslrootcert");
    let (mode, checks_chain, checks_name) = match extras.text("sslmode").as_deref() {
        None if roots.as_deref() == Some("system") => (SslMode::Require, true, true),
        Some("disable") => (SslMode::Disable, false, false),
        None | Some("allow" | "prefer") => (SslMode::Prefer, roots.is_some(), false),
        Some("require") => (SslMode::Require, roots.is_some(), false),
        Some("verify-ca") => (SslMode::Require, true, false),
        Some("verify-full") => (SslMode::Require, true, true),
        Some(_) => return Err(extras.wrong("sslmode", "disable, allow, prefer, require, verify-ca or verify-full")),
    };
    let provider = CryptoProvider::get_default().expect("the program chooses one as it starts").clone();
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(unusable)?;
    let roots = roots.filter(|roots| roots != "system");
    // Anyone can get a certificate from a public authority, so there only the name tells who it is.
    let checks_name = checks_name || roots.is_none();
    let chain: Option<Arc<dyn ServerCertVerifier>> = match roots {
        _ if !checks_chain => None,
        Some(path) => {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(certificates(&path).await?);
            Some(
                WebPkiServerVerifier::builder_with_provider(store.into(), provider.clone())
                    .build()
                    .map_err(unusable)?,
            )
        }
        None => Some(Arc::new(rustls_platform_verifier::Verifier::new(provider.clone()).map_err(unusable)?)),
    };
    let builder =
        builder.dangerous().with_custom_certificate_verifier(Arc::new(Verifier { chain, checks_name, provider }));
    let config = match extras.text("sslcert").zip(extras.text("sslkey")) {
        Some((cert, key)) => {
            let key = PrivateKeyDer::from_pem_slice(&read_file(&key).await?).map_err(unusable)?;
            builder.with_client_auth_cert(certificates(&cert).await?, key).map_err(unusable)?
        }
        None => builder.with_no_client_auth(),
    };
    Ok((mode, MakeRustlsConnect::new(config)))
}

async fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>, Fault> {
    CertificateDer::pem_slice_iter(&read_file(path).await?).collect::<Result<_, _>>().map_err(unusable)
}

fn unusable(error: impl std::fmt::Display) -> Fault {
    Fault::lasting(format!("the connection's certificates are not usable: {error}"))
}

#[derive(Debug)]
struct Verifier {
    /// Absent where the mode only encrypts.
    chain: Option<Arc<dyn ServerCertVerifier>>,
    checks_name: bool,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(chain) = &self.chain else { return Ok(ServerCertVerified::assertion()) };
        match chain.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // The name is checked last, so the chain is good.
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if !self.checks_name => Ok(ServerCertVerified::assertion()),
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}

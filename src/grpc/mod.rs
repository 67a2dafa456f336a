//! The gRPC services. Like the REST handlers, they only translate.

mod api;
mod gate;
mod messages;
pub mod remote;
mod sizes;
mod status;
mod workers;

use std::time::Duration;

use tonic::transport::{Identity, Server, ServerTlsConfig, server::TcpIncoming};
use tonic_health::ServingStatus;

use crate::service::Service;

/// The generated messages, clients and server traits.
#[allow(clippy::all, clippy::cast_possible_truncation, clippy::unwrap_used, reason = "generated")]
pub mod proto {
    pub mod v1 {
        tonic::include_proto!("dagwind.v1");
    }

    pub mod worker {
        tonic::include_proto!("dagwind.worker");
    }
}

pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
/// A connection that stays silent for both of these is dropped, at either end.
const PING_EVERY: Duration = Duration::from_secs(3);
const PING_TIMEOUT: Duration = Duration::from_secs(7);
/// How long calls that are under way get to finish once the server stops.
const DRAIN: Duration = Duration::from_secs(5);

/// Answers on `listener` until the service stops.
pub async fn serve(service: Service, listener: tokio::net::TcpListener) -> anyhow::Result<()> {
    let mut server = Server::builder()
        .http2_keepalive_interval(Some(PING_EVERY))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        // Each sensor of a worker that watches another DAG has a call open.
        .max_concurrent_streams(None);
    if let Some((certificate, key)) = service.settings.tls.pem()? {
        server = server.tls_config(ServerTlsConfig::new().identity(Identity::from_pem(certificate, key)))?;
    }
    let stopping = service.stopping.clone();
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let (health, health_service) = tonic_health::server::health_reporter();
    let router = server
        .add_service(api::server(service.clone()))
        .add_service(workers::server(service))
        .add_service(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    health.set_service_status("dagwind.v1.Dagwind", ServingStatus::Serving).await;
    let serving = router.serve_with_incoming_shutdown(incoming, stopping.cancelled());
    let drained = async {
        stopping.cancelled().await;
        tokio::time::sleep(DRAIN).await;
    };
    tokio::select! {
        result = serving => Ok(result?),
        () = drained => Ok(()),
    }
}

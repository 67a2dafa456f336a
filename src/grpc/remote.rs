//! A separate worker's end of its connection: the [`Coordinator`], reached through whichever replica answers.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::Context;
use async_trait::async_trait;
use serde_json::Value;
use tokio::sync::mpsc;
use tonic::{
    Request, Response, Status,
    metadata::AsciiMetadataValue,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint},
};

use super::{
    PING_EVERY, PING_TIMEOUT,
    proto::worker::{AttachRequest, JobPayload, workers_client::WorkersClient},
    workers::{read, write},
};
use crate::{
    coordinator::{CallError, CallResult, Coordinator, JobCall, JobCalls, Transport, WorkerCall},
    model::{
        ids::{LeaseId, WorkerId},
        job::Order,
    },
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Remote(Arc<Replicas>);

struct Replicas {
    clients: Vec<WorkersClient<Channel>>,
    /// The one that calls go to, until it fails.
    current: AtomicUsize,
    authorization: AsciiMetadataValue,
}

impl Remote {
    /// Connects only when first used. `authority` is the PEM of a certificate authority to trust as well.
    pub fn new(urls: &[String], authorization: &str, authority: Option<&[u8]>) -> anyhow::Result<Self> {
        let client = |url: &String| {
            let mut endpoint = Endpoint::from_shared(url.clone())
                .ok()
                .filter(|endpoint| matches!(endpoint.uri().scheme_str(), Some("http" | "https")))
                .with_context(|| format!("`{url}` is not a URL such as http://host:50051"))?
                .connect_timeout(CONNECT_TIMEOUT)
                .http2_keep_alive_interval(PING_EVERY)
                .keep_alive_timeout(PING_TIMEOUT);
            if url.starts_with("https:") {
                let trusted =
                    ClientTlsConfig::new().with_native_roots().ca_certificates(authority.map(Certificate::from_pem));
                endpoint = endpoint.tls_config(trusted)?;
            }
            Ok(WorkersClient::new(endpoint.connect_lazy()).max_decoding_message_size(usize::MAX))
        };
        let clients = urls.iter().map(client).collect::<anyhow::Result<Vec<_>>>()?;
        anyhow::ensure!(!clients.is_empty(), "no server is named");
        let mut authorization: AsciiMetadataValue =
            authorization.parse().context("the token is not one line of text")?;
        authorization.set_sensitive(true);
        // Workers that start together spread over the replicas.
        let current = AtomicUsize::new(rand::random_range(0..clients.len()));
        Ok(Self(Arc::new(Replicas { clients, current, authorization })))
    }

    /// Makes one call. If its replica is out of reach, the next call goes to another.
    async fn call<M, R, F>(
        &self,
        message: M,
        rpc: impl FnOnce(WorkersClient<Channel>, Request<M>) -> F,
    ) -> CallResult<R>
    where
        F: Future<Output = Result<Response<R>, Status>>,
    {
        let Replicas { clients, current, authorization } = &*self.0;
        let (index, mut request) = (current.load(Ordering::Relaxed), Request::new(message));
        request.metadata_mut().insert("authorization", authorization.clone());
        let reply = rpc(clients[index].clone(), request).await.map_err(CallError::from);
        if matches!(reply, Err(CallError::Unavailable(_))) {
            // Of several calls that fail together, only the first moves on.
            let _ = current.compare_exchange(index, (index + 1) % clients.len(), Ordering::Relaxed, Ordering::Relaxed);
        }
        reply.map(Response::into_inner)
    }
}

#[async_trait]
impl Transport<WorkerCall> for Remote {
    async fn send(&self, call: WorkerCall) -> CallResult<Value> {
        let reply = self.call(write(&call)?, |mut client, request| async move { client.call(request).await });
        Ok(read(&reply.await?.json)?)
    }
}

#[async_trait]
impl Coordinator for Remote {
    async fn attach(&self, worker: WorkerId, held: Vec<LeaseId>) -> CallResult<mpsc::UnboundedReceiver<Order>> {
        let message = AttachRequest { worker: worker.0, held: held.iter().map(|lease| lease.0).collect() };
        let mut stream = self.call(message, |mut client, request| async move { client.attach(request).await }).await?;
        let (sender, orders) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let forward = async {
                while let Some(payload) = stream.message().await? {
                    let _ = sender.send(read(&payload.json)?);
                }
                Ok::<_, Status>(())
            };
            tokio::select! {
                ended = forward => tracing::info!(cause = ?ended.err(), "the server's stream of orders has ended"),
                () = sender.closed() => {}
            }
        });
        Ok(orders)
    }

    fn for_job(&self, lease: LeaseId) -> Arc<dyn JobCalls> {
        Arc::new(RemoteJob { remote: self.clone(), lease })
    }
}

struct RemoteJob {
    remote: Remote,
    lease: LeaseId,
}

#[async_trait]
impl Transport<JobCall> for RemoteJob {
    async fn send(&self, call: JobCall) -> CallResult<Value> {
        let message = JobPayload { lease: self.lease.0, json: write(&call)?.json };
        let reply = self.remote.call(message, |mut client, request| async move { client.call_for_job(request).await });
        Ok(read(&reply.await?.json)?)
    }
}

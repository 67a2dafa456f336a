//! The server's end of a separate worker's connection.

use futures_util::{StreamExt, stream::BoxStream};
use serde::{Serialize, de::DeserializeOwned};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status};

use super::{
    gate::{Admits, Gate},
    proto::worker::{
        AttachRequest, JobPayload, Payload,
        workers_server::{Workers, WorkersServer},
    },
};
use crate::{
    auth::{Action, Caller, Resource},
    coordinator::{Coordinator, JobCall, WorkerCall},
    model::ids::{LeaseId, WorkerId},
    service::{Error, Service},
};

pub(super) struct WorkersDoor(Service);

pub(super) fn server(service: Service) -> Gate<WorkersServer<WorkersDoor>> {
    let inner = WorkersServer::new(WorkersDoor(service.clone()));
    Gate { service, admits: Admits::CallersAndJobs, inner, limited_to: WorkersServer::max_decoding_message_size }
}

/// Who sent a request, who must be a worker.
fn worker_of<T>(request: &Request<T>) -> Result<&Caller, Error> {
    let caller =
        request.extensions().get::<Caller>().ok_or_else(|| Error::forbidden("a job's token is not a worker's"))?;
    caller.require(Action::Create, Resource::Workers)?;
    Ok(caller)
}

/// The job that a pod's request is limited to. Nothing, if the sender is a worker.
fn limit_of<T>(request: &Request<T>) -> Result<Option<LeaseId>, Error> {
    match request.extensions().get::<LeaseId>() {
        Some(&lease) => Ok(Some(lease)),
        None => worker_of(request).map(|_| None),
    }
}

#[tonic::async_trait]
impl Workers for WorkersDoor {
    type AttachStream = BoxStream<'static, Result<Payload, Status>>;

    async fn attach(&self, request: Request<AttachRequest>) -> Result<Response<Self::AttachStream>, Status> {
        let caller = worker_of(&request)?.clone();
        let AttachRequest { worker, held } = request.into_inner();
        let orders = self.0.attach(WorkerId(worker), held.into_iter().map(LeaseId).collect()).await?;
        let orders = UnboundedReceiverStream::new(orders).map(|order| write(&order));
        Ok(Response::new(orders.take_until(self.0.access_ends(&caller)).boxed()))
    }

    async fn call(&self, request: Request<Payload>) -> Result<Response<Payload>, Status> {
        let limit = limit_of(&request)?;
        let call: WorkerCall = read(&request.into_inner().json)?;
        if let Some(own) = limit {
            self.0.admit_call(own, &call).await?;
        }
        write(&call.answer(&self.0).await?).map(Response::new)
    }

    async fn call_for_job(&self, request: Request<JobPayload>) -> Result<Response<Payload>, Status> {
        let limit = limit_of(&request)?;
        let JobPayload { lease, json } = request.into_inner();
        if let Some(own) = limit {
            self.0.admit_job(own, LeaseId(lease)).await?;
        }
        let call: JobCall = read(&json)?;
        write(&call.answer(&*self.0.for_job(LeaseId(lease))).await?).map(Response::new)
    }
}

pub(super) fn read<T: DeserializeOwned>(json: &[u8]) -> Result<T, Status> {
    let mismatch = |error| format!("a message cannot be read ({error}); do worker and server run the same dagwind?");
    serde_json::from_slice(json).map_err(|error| Status::invalid_argument(mismatch(error)))
}

pub(super) fn write(message: &impl Serialize) -> Result<Payload, Status> {
    serde_json::to_vec(message)
        .map(|json| Payload { json })
        .map_err(|error| Status::invalid_argument(error.to_string()))
}

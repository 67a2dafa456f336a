//! Authentication, before a call's message is read, so that only deployers and workers can make the server hold a
//! large one.

use std::{
    convert::Infallible,
    task::{Context, Poll},
};

use tonic::{
    Request, Status,
    body::Body,
    codegen::{BoxFuture, Service as Tower, http},
    server::NamedService,
    transport::server::{TcpConnectInfo, TlsConnectInfo},
};

use super::sizes::Room;
use crate::{
    auth::{Action, Caller, Peer, Resource},
    model::limits::InputLimits,
    service::Service,
};

#[derive(Clone)]
pub(super) struct Gate<Inner> {
    pub service: Service,
    pub admits: Admits,
    pub inner: Inner,
    /// Limits the messages that `inner` reads. Generated services share no trait for this.
    pub limited_to: fn(Inner, usize) -> Inner,
}

/// Whom a gate lets through, and so what it adds to a request: a [`Caller`], or the lease of a pod's job.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Admits {
    Callers,
    CallersAndJobs,
}

impl Admits {
    fn room_for(self, caller: &Caller, path: &str, limits: &InputLimits) -> Room {
        match self {
            Self::Callers => {
                Room::of_caller(limits, path.ends_with("/Deploy") && caller.may(Action::Create, Resource::Deployments))
            }
            Self::CallersAndJobs if caller.may(Action::Create, Resource::Workers) => Room::of_worker(limits),
            Self::CallersAndJobs => Room::STRANGER,
        }
    }
}

impl<Inner: NamedService> NamedService for Gate<Inner> {
    const NAME: &'static str = Inner::NAME;
}

impl<Inner> Tower<http::Request<Body>> for Gate<Inner>
where
    Inner: Tower<http::Request<Body>, Response = http::Response<Body>, Error = Infallible, Future: Send>,
    Inner: Clone + Send + 'static,
{
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    /// Generated services are always ready.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let (Self { service, admits, inner, limited_to }, (mut head, body)) = (self.clone(), request.into_parts());
        Box::pin(async move {
            let secured = || head.extensions.get::<TlsConnectInfo<TcpConnectInfo>>().map(TlsConnectInfo::get_ref);
            let address =
                head.extensions.get::<TcpConnectInfo>().or_else(secured).and_then(TcpConnectInfo::remote_addr);
            let credentials = head.headers.get("authorization").and_then(|value| value.to_str().ok());
            let job = credentials.filter(|_| admits == Admits::CallersAndJobs).and_then(|token| service.job_of(token));
            let room = if let Some(lease) = job {
                head.extensions.insert(lease);
                Room::of_worker(&service.settings.limits)
            } else {
                let caller = match service.authenticate(credentials, &Peer::default().at(address)).await {
                    Ok(caller) => caller,
                    Err(error) => return Ok(Status::from(error).into_http()),
                };
                let room = admits.room_for(&caller, head.uri.path(), &service.settings.limits);
                head.extensions.insert(caller);
                room
            };
            let reply = limited_to(inner, room.bytes).call(http::Request::from_parts(head, body));
            Ok(room.explain(reply.await?))
        })
    }
}

/// Who sent a request that has passed the gate, and its message.
pub(super) fn open<T>(request: Request<T>) -> (Caller, T) {
    let (_, mut extensions, message) = request.into_parts();
    (extensions.remove().expect("every service but health and reflection is behind the gate"), message)
}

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

use crate::{
    auth::{Action, Caller, Peer, Resource},
    service::Service,
};

#[derive(Clone)]
pub(super) struct Gate<Inner> {
    pub service: Service,
    pub admits: Admits,
    /// Serves most callers.
    pub ordinary: Inner,
    /// The same with room for large messages, for those who may send them.
    pub roomy: Inner,
}

/// Whom a gate lets through, and so what it adds to a request: a [`Caller`], or the lease of a pod's job.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Admits {
    Callers,
    CallersAndJobs,
}

impl Admits {
    fn gives_room(self, caller: &Caller) -> bool {
        match self {
            Self::Callers => caller.may(Action::Create, Resource::Deployments),
            Self::CallersAndJobs => caller.may(Action::Create, Resource::Workers),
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
        let (Self { service, admits, ordinary, roomy }, (mut head, body)) = (self.clone(), request.into_parts());
        Box::pin(async move {
            let secured = || head.extensions.get::<TlsConnectInfo<TcpConnectInfo>>().map(TlsConnectInfo::get_ref);
            let address =
                head.extensions.get::<TcpConnectInfo>().or_else(secured).and_then(TcpConnectInfo::remote_addr);
            let credentials = head.headers.get("authorization").and_then(|value| value.to_str().ok());
            let job = credentials.filter(|_| admits == Admits::CallersAndJobs).and_then(|token| service.job_of(token));
            let mut inner = if let Some(lease) = job {
                head.extensions.insert(lease);
                roomy
            } else {
                let caller = match service.authenticate(credentials, &Peer::default().at(address)).await {
                    Ok(caller) => caller,
                    Err(error) => return Ok(Status::from(error).into_http()),
                };
                let inner = if admits.gives_room(&caller) { roomy } else { ordinary };
                head.extensions.insert(caller);
                inner
            };
            inner.call(http::Request::from_parts(head, body)).await
        })
    }
}

/// Who sent a request that has passed the gate, and its message.
pub(super) fn open<T>(request: Request<T>) -> (Caller, T) {
    let (_, mut extensions, message) = request.into_parts();
    (extensions.remove().expect("every service but health and reflection is behind the gate"), message)
}

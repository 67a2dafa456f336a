//! The REST API. Handlers translate HTTP and nothing else, and Airflow's spellings end here.

mod accept;
mod body;
mod gate;
mod moment;
pub mod openapi;
mod paging;
mod paths;
mod problem;
mod python_shapes;
mod query;
mod sse;

mod backfills;
mod config;
mod connections;
mod dag_files;
mod dags;
mod dataset_queues;
mod datasets;
mod deploys;
mod diagrams;
mod events;
mod imports;
mod instance_details;
mod instances;
mod logs;
mod monitoring;
mod pools;
mod rendering;
mod reruns;
mod roles;
mod runs;
mod tasks;
mod tokens;
mod triggers;
mod upkeep;
mod users;
mod variables;
mod webhooks;
mod xcoms;

use std::{net::TcpListener, num::NonZero};

use actix_web::{App, HttpRequest, HttpServer, middleware, web};
pub use body::{Json, Patch, UpdateMask, present, read_body};
pub use moment::{LocalMoment, Moment};
pub use paging::{Cursor, Fields, Paging, Selected};
pub use problem::Problem;
pub use query::Query;
use tracing_actix_web::TracingLogger;
use utoipa_actix_web::{AppExt, scope, service_config::ServiceConfig as Routes};

use crate::{
    auth::Peer,
    service::{Error, Service},
};

/// How a handler gets at the service.
type Api = web::Data<Service>;

/// How long requests that are under way get to finish once the server stops. Streams and waits end at once.
const DRAIN_SECONDS: u64 = 10;

/// Each has its own copy of the routes, and this many are enough to keep a database busy.
const MOST_THREADS: usize = 8;

fn routes(root: &mut Routes) {
    root.service(scope("/api/v1").configure(|api| {
        // Routes are tried in turn, so the busiest come first.
        runs::routes(api);
        triggers::routes(api);
        instances::routes(api);
        instance_details::routes(api);
        logs::routes(api);
        xcoms::routes(api);
        dags::routes(api);
        tasks::routes(api);
        rendering::routes(api);
        reruns::routes(api);
        diagrams::routes(api);
        imports::routes(api);
        dataset_queues::routes(api);
        datasets::routes(api);
        backfills::routes(api);
        api.service(openapi::get_openapi);
        config::routes(api);
        connections::routes(api);
        dag_files::routes(api);
        deploys::routes(api);
        events::routes(api);
        monitoring::routes(api);
        pools::routes(api);
        roles::routes(api);
        tokens::routes(api);
        upkeep::routes(api);
        users::routes(api);
        variables::routes(api);
        webhooks::routes(api);
    }));
    root.service(tokens::post_auth_token).service(monitoring::probe_health).service(monitoring::probe_ready);
    root.service(upkeep::get_metrics);
    root.route("/openapi.json", web::get().to(openapi::serve_document));
}

/// Answers on `listener` until the service stops.
pub async fn serve(service: Service, listener: TcpListener) -> anyhow::Result<()> {
    let (tls, stopping) = (service.settings.tls.server_config()?, service.stopping.clone());
    let api = Api::new(service);
    let server = HttpServer::new(move || {
        let misread_path = |error, _: &HttpRequest| Error::invalid(format!("in the path: {error}")).into();
        App::new()
            .app_data(api.clone())
            .app_data(web::PathConfig::default().error_handler(misread_path))
            .into_utoipa_app()
            .configure(routes)
            .into_app()
            .default_service(web::to(openapi::no_such_route))
            .wrap(middleware::from_fn(gate::pass))
            .wrap(TracingLogger::<gate::RequestSpan>::new())
    })
    .on_connect(|_, connection| drop(connection.insert(Peer::default())))
    .workers(std::thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS))
    .tcp_nodelay(true)
    // Otherwise a wait or stream whose caller has left lives on until it next writes.
    .h1_allow_half_closed(false)
    .keep_alive(std::time::Duration::from_secs(75))
    .shutdown_signal(stopping.cancelled_owned())
    .shutdown_timeout(DRAIN_SECONDS);
    let server = match tls {
        Some(tls) => server.listen_rustls_0_23(listener, tls),
        None => server.listen(listener),
    };
    Ok(server?.run().await?)
}

fn service_of(request: &HttpRequest) -> &Service {
    request.app_data::<Api>().expect("`serve` registers the service")
}

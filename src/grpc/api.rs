//! The public gRPC API, `openapi/dagwind.proto`.

use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use tonic::{Request, Response, Status};

use super::{
    gate::{Admits, Gate, open},
    messages::{any_of, moment, page, run_name, scope, seconds, states, text},
    proto::v1::{
        self,
        dagwind_server::{Dagwind, DagwindServer},
        deploy_request::Content,
    },
};
use crate::{
    auth::DagPart,
    model::{
        json_input::read_object,
        listing::{Page, cursor_at},
    },
    rules::{
        board::{Clear, ClearFilter},
        reach::Reach,
    },
    service::{
        Error, Service,
        dags::DagFilter,
        events::Interest,
        instances::{InstanceFilter, InstanceName, InstanceOrder},
        logs::{LogPiece, LogPosition},
        reruns::{Clearing, Runs, Selection},
        runs::{NotedRun, RunFilter, RunOrder},
        triggers::Trigger,
    },
};

pub(super) struct Api(Service);

pub(super) fn server(service: Service) -> Gate<DagwindServer<Api>> {
    let inner = DagwindServer::new(Api(service.clone()));
    Gate { service, admits: Admits::Callers, inner, limited_to: DagwindServer::max_decoding_message_size }
}

type Reply<T> = Result<Response<T>, Status>;

fn reply<T>(answer: impl Into<T>) -> Reply<T> {
    Ok(Response::new(answer.into()))
}

fn all<T: Into<U>, U>(items: Vec<T>) -> Vec<U> {
    items.into_iter().map(Into::into).collect()
}

#[tonic::async_trait]
impl Dagwind for Api {
    async fn deploy(&self, request: Request<v1::DeployRequest>) -> Reply<v1::Deployment> {
        let (caller, v1::DeployRequest { name, content, dry_run }) = open(request);
        let name = text(name)?;
        reply(match content.ok_or_else(|| Error::invalid("give a `document` or a `bundle`"))? {
            Content::Document(document) => self.0.deploy_document(&caller, &name, document.into(), dry_run).await?,
            Content::Bundle(archive) => self.0.deploy_bundle(&caller, &name, archive.into(), dry_run).await?,
        })
    }

    async fn get_dag(&self, request: Request<v1::DagName>) -> Reply<v1::Dag> {
        let (caller, name) = open(request);
        reply(self.0.dag(&caller, DagPart::Dag, text(name.dag_id)?).await?)
    }

    async fn list_dags(&self, request: Request<v1::ListDagsRequest>) -> Reply<v1::DagList> {
        let (caller, v1::ListDagsRequest { pattern, tags, paused, paging }) = open(request);
        let (page, offset) = page::<_, u32>(paging, ())?;
        let offset = i64::from(offset.unwrap_or(0));
        let filter =
            DagFilter { pattern: pattern.map(text).transpose()?, tags: any_of(tags)?, paused, ..DagFilter::default() };
        let listed = self.0.list_dags(&caller, filter, Page { offset, ..page }).await?;
        let next = Some(offset + page.limit).filter(|next| *next < listed.total);
        let next_page_token = next.as_ref().map(cursor_at).unwrap_or_default();
        reply(v1::DagList { total: listed.total, dags: all(listed.items), next_page_token })
    }

    async fn set_paused(&self, request: Request<v1::SetPausedRequest>) -> Reply<v1::Dag> {
        let (caller, v1::SetPausedRequest { dag_id, paused }) = open(request);
        reply(self.0.pause_dag(&caller, text(dag_id)?, paused).await?.dag)
    }

    async fn trigger_run(&self, request: Request<v1::TriggerRunRequest>) -> Reply<v1::Run> {
        let (caller, request) = open(request);
        let conf = request.conf_json.map(|json| read_object("`conf_json`", &json, &self.0.settings.limits));
        let trigger = Trigger {
            dag_id: text(request.dag_id)?.into(),
            run_id: request.run_id.map(Into::into),
            logical_date: request.logical_date.map(moment).transpose()?.map(Into::into),
            interval: None,
            conf: conf.transpose().map_err(Error::invalid)?.unwrap_or_default(),
            note: request.note.map(text).transpose()?,
            idempotency_key: request.idempotency_key.map(text).transpose()?,
            wait: request.wait_seconds.map(seconds).transpose()?,
        };
        reply(self.0.trigger_run(&caller, trigger).await?)
    }

    async fn wait_for_run(&self, request: Request<v1::WaitForRunRequest>) -> Reply<v1::Run> {
        let (caller, v1::WaitForRunRequest { dag_id, run_id, timeout_seconds }) = open(request);
        let timeout = timeout_seconds.map(seconds).transpose()?;
        reply(self.0.wait_for_run(&caller, run_name(dag_id, run_id)?, timeout).await?)
    }

    async fn cancel_run(&self, request: Request<v1::RunName>) -> Reply<v1::Run> {
        let (caller, name) = open(request);
        reply(self.0.cancel_run(&caller, run_name(name.dag_id, name.run_id)?).await?)
    }

    async fn get_run(&self, request: Request<v1::RunName>) -> Reply<v1::Run> {
        let (caller, name) = open(request);
        reply(self.0.run(&caller, run_name(name.dag_id, name.run_id)?).await?)
    }

    async fn list_runs(&self, request: Request<v1::ListRunsRequest>) -> Reply<v1::RunList> {
        let (caller, request) = open(request);
        let (page, after) = page(request.paging, RunOrder::Creation)?;
        let filter =
            RunFilter { dags: scope(request.dag_ids)?, states: states(&request.states)?, ..RunFilter::default() };
        let listed =
            self.0.list_runs(&caller, filter, Page { descending: request.latest_first, ..page }, after).await?;
        let next_page_token = listed.next_cursor(&page, NotedRun::position).unwrap_or_default();
        reply(v1::RunList { total: listed.total, runs: all(listed.items), next_page_token })
    }

    async fn clear(&self, request: Request<v1::ClearRequest>) -> Reply<v1::Cleared> {
        let (caller, request) = open(request);
        let selection = Selection {
            task_ids: any_of(request.task_ids)?,
            reach: Reach { upstream: request.include_upstream, downstream: request.include_downstream },
            ..Selection::of_run(text(request.dag_id)?, Runs::Id(text(request.run_id)?))
        };
        let filter = if request.only_failed { ClearFilter::OnlyFailed } else { ClearFilter::Any };
        let how = Clear { filter, keep_version: request.keep_version, ..Clear::default() };
        let clearing = Clearing { how, follow_markers: request.include_downstream, dry_run: request.dry_run };
        reply(v1::Cleared { task_instances: all(self.0.clear_instances(&caller, selection, clearing).await?) })
    }

    async fn get_task_instance(&self, request: Request<v1::TaskInstanceName>) -> Reply<v1::TaskInstance> {
        let (caller, name) = open(request);
        reply(self.0.instance(&caller, name.try_into()?).await?)
    }

    async fn list_task_instances(&self, request: Request<v1::ListTaskInstancesRequest>) -> Reply<v1::TaskInstanceList> {
        let (caller, request) = open(request);
        let (page, after) = page(request.paging, InstanceOrder::Key)?;
        let filter = InstanceFilter {
            dags: scope(request.dag_ids)?,
            run_ids: any_of(request.run_ids)?,
            task_ids: any_of(request.task_ids)?,
            states: states(&request.states)?,
            ..InstanceFilter::default()
        };
        let listed = self.0.list_instances(&caller, filter, page, after).await?;
        let next_page_token = listed.next_cursor(&page, |last| last.entry.key()).unwrap_or_default();
        reply(v1::TaskInstanceList { total: listed.total, task_instances: all(listed.items), next_page_token })
    }

    type WatchEventsStream = BoxStream<'static, Result<v1::Event, Status>>;

    async fn watch_events(&self, request: Request<v1::WatchEventsRequest>) -> Reply<Self::WatchEventsStream> {
        let (caller, v1::WatchEventsRequest { dag_ids, run_id, events, after }) = open(request);
        let interest = Interest {
            dags: scope(dag_ids)?,
            run_id: run_id.map(text).transpose()?,
            names: any_of(events)?.unwrap_or_default(),
        };
        let (_, events) = self.0.watch_events(&caller, interest, after).await?;
        reply(events.map_ok(v1::Event::from).err_into().boxed())
    }

    type StreamLogStream = BoxStream<'static, Result<v1::LogText, Status>>;

    async fn stream_log(&self, request: Request<v1::StreamLogRequest>) -> Reply<Self::StreamLogStream> {
        let (caller, v1::StreamLogRequest { name, try_number, follow }) = open(request);
        let name = InstanceName::try_from(name.unwrap_or_default())?;
        let try_number = match try_number {
            Some(given) => given,
            None => self.0.instance(&caller, name.clone()).await?.entry.row.try_number.max(1),
        };
        let pieces = self.0.task_log(&caller, name, try_number, LogPosition::default(), follow).await?;
        let text_of = |piece| {
            std::future::ready(Ok(if let LogPiece::Text(text) = piece { Some(v1::LogText { text }) } else { None }))
        };
        reply(pieces.try_filter_map(text_of).err_into().boxed())
    }
}

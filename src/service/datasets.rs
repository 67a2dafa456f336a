//! Datasets, their events, and the queues in which those wait for a DAG.

use std::collections::{BTreeSet, HashMap};

use serde_json::json;

use super::{
    Error, Result, Service,
    dags::permitted,
    runs::{RunName, check_resumable},
};
pub use crate::store::{
    dataset_events::{EventFilter, EventOrder, QueueFilter, Queued},
    datasets::{DatasetEntry, DatasetFilter, DatasetOrder, Tie},
};
use crate::{
    auth::{Action, Caller, DagPart, Resource},
    model::{
        Object,
        dataset::DatasetEvent,
        ids::DatasetEventId,
        limits::within,
        listing::{DagScope, Listed, Page},
        run::Run,
    },
    store::{dataset_events, datasets},
};

/// A dataset, with its ties to the DAGs that the caller may read.
#[derive(Clone, Debug)]
pub struct TiedDataset {
    pub entry: DatasetEntry,
    pub consumers: Vec<Tie>,
    pub producers: Vec<Tie>,
}

impl TiedDataset {
    fn new(entry: DatasetEntry, ties: &[Tie]) -> Self {
        let own = ties.iter().filter(|tie| tie.dataset == entry.id).cloned();
        let (consumers, producers) = own.partition(|tie| tie.task_id.is_empty());
        Self { entry, consumers, producers }
    }
}

/// An event, with the runs that it started of the DAGs that the caller may read.
#[derive(Clone, Debug)]
pub struct Update {
    pub event: DatasetEvent,
    pub dataset_id: i64,
    pub started: Vec<Run>,
}

fn no_dataset(uri: &str) -> Error {
    Error::not_found(format!("there is no dataset `{uri}`; a DAG must name it as an outlet or in its schedule"))
}

fn nothing_queued() -> Error {
    Error::not_found("no such event is queued")
}

impl Service {
    pub async fn list_datasets(
        &self,
        caller: &Caller,
        mut filter: DatasetFilter,
        page: Page<DatasetOrder>,
    ) -> Result<Listed<TiedDataset>> {
        caller.require(Action::Read, Resource::Datasets)?;
        let readable = caller.readable_dags();
        if filter.tied_to != DagScope::All {
            filter.tied_to = filter.tied_to.intersect(readable.clone());
        }
        self.read(move |_, conn| {
            let listed = datasets::list(conn, &filter, &page)?;
            let ties = datasets::ties(conn, listed.items.iter().map(|entry| entry.id).collect(), &readable)?;
            Ok(listed.map(|entry| TiedDataset::new(entry, &ties)))
        })
        .await
    }

    pub async fn dataset(&self, caller: &Caller, uri: String) -> Result<TiedDataset> {
        caller.require(Action::Read, Resource::Datasets)?;
        let readable = caller.readable_dags();
        self.read(move |_, conn| {
            let entry = datasets::find(conn, &uri)?.ok_or_else(|| no_dataset(&uri))?;
            let ties = datasets::ties(conn, vec![entry.id], &readable)?;
            Ok(TiedDataset::new(entry, &ties))
        })
        .await
    }

    /// The events that callers posted, and those of the DAGs that this one may read.
    pub async fn list_updates(
        &self,
        caller: &Caller,
        mut filter: EventFilter,
        page: Page<EventOrder>,
        after: Option<DatasetEventId>,
    ) -> Result<Listed<Update>> {
        caller.require(Action::Read, Resource::Datasets)?;
        check_resumable(&after, page.order == EventOrder::Time)?;
        filter.sources = caller.readable_dags();
        self.read(move |_, conn| {
            let listed = dataset_events::list(conn, &filter, &page, after)?;
            let ids = listed.items.iter().map(|(event, _)| event.id.0).collect();
            let mut runs: HashMap<DatasetEventId, Vec<Run>> = HashMap::new();
            for (id, run) in dataset_events::started_runs(conn, ids, &filter.sources)? {
                runs.entry(id).or_default().push(run);
            }
            Ok(listed.map(|(event, dataset_id)| {
                let started = runs.remove(&event.id).unwrap_or_default();
                Update { event, dataset_id, started }
            }))
        })
        .await
    }

    /// All the events that started a run, oldest first.
    pub async fn updates_behind(&self, caller: &Caller, name: RunName) -> Result<Listed<Update>> {
        let filter = EventFilter { started: Some(self.run(caller, name).await?.run.key), ..EventFilter::default() };
        self.list_updates(caller, filter, Page::first(i64::MAX, EventOrder::Time), None).await
    }

    /// Records that something outside any DAG updated a dataset.
    pub async fn post_update(&self, caller: &Caller, uri: String, extra: Object) -> Result<Update> {
        caller.require(Action::Create, Resource::Datasets)?;
        let (size, limit) = (json!(extra).to_string().len(), self.settings.limits.max_conf_bytes);
        within("the size of extra in bytes", size, limit, "DAGWIND_MAX_CONF_BYTES").map_err(Error::invalid)?;
        let entry = self.read(move |_, conn| datasets::find(conn, &uri)?.ok_or_else(|| no_dataset(&uri))).await?;
        let (dataset_id, audit) =
            (entry.id, caller.audit("create_dataset_event").with_extra(&json!({"uri": entry.uri})));
        let event = self.scheduler.apply(Vec::new(), move |board| {
            board.record(audit.clone());
            Ok(board.update_dataset(entry.uri.as_str().into(), extra.clone(), None))
        });
        Ok(Update { event: event.await?, dataset_id, started: Vec::new() })
    }

    /// Never empty.
    pub async fn queued_updates(&self, caller: &Caller, mut filter: QueueFilter) -> Result<Vec<Queued>> {
        caller.require(Action::Read, Resource::Datasets)?;
        filter.dags = permitted(caller, DagPart::Dag, filter.dags)?;
        let queued = self.db.run(move |conn| dataset_events::queued(conn, &filter)).await?;
        if queued.is_empty() { Err(nothing_queued()) } else { Ok(queued) }
    }

    /// Takes events out of the queues, so that they start no run. `operation` names the request in the audit log.
    pub async fn unqueue_updates(&self, caller: &Caller, operation: &str, mut filter: QueueFilter) -> Result<()> {
        caller.require(Action::Delete, Resource::Datasets)?;
        filter.dags = permitted(caller, DagPart::Dag, filter.dags)?;
        let audit = caller.audit(operation).with_extra(&json!({"uri": filter.uri, "before": filter.before}));
        self.scheduler
            .transact(move |conn, announcement| {
                let dag_ids = BTreeSet::from_iter(dataset_events::unqueue(conn, &filter)?);
                announcement.events.extend(dag_ids.iter().map(|dag_id| audit.clone().of_dag(dag_id)));
                announcement.touched.dags.extend(dag_ids.iter().map(|dag_id| dag_id.as_str().into()));
                if dag_ids.is_empty() { Err(nothing_queued()) } else { Ok(()) }
            })
            .await
    }
}

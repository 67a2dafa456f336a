//! Dataset events, and the runs that they start.

use super::{Board, Delivery, NewRun, live_run::Spot};
use crate::model::{
    Object,
    dataset::{DatasetEvent, EventSource},
    ids::{DatasetEventId, Name},
    state::RunType,
    time::Interval,
};

impl Board {
    /// Records an update of a dataset, and queues it for the unpaused DAGs that wait for it.
    pub fn update_dataset(&mut self, uri: Name, extra: Object, source: Option<EventSource>) -> DatasetEvent {
        let event = DatasetEvent { id: DatasetEventId(self.fresh_id()), uri, at: self.now, extra, source };
        for dag_id in self.consumers.get(&event.uri).into_iter().flatten() {
            let Some(dag) = self.dags.get_mut(dag_id).filter(|dag| dag.record.is_active && !dag.record.is_paused)
            else {
                continue;
            };
            dag.has_news = true;
            self.agenda.dags.insert(dag_id.clone());
            self.changes.touched.dags.insert(dag_id.clone());
            self.changes.deliveries.push(Delivery { event: event.id, dag_id: dag_id.clone(), run: None });
        }
        self.changes.dataset_events.push(event.clone());
        event
    }

    pub(super) fn update_outlets(&mut self, spot: Spot, extras: &[(Name, Object)]) {
        let live = self.live(spot.run);
        let (spec, run) = (live.plan.task(spot.task), live.run().clone());
        let declared = spec.outlets.iter().map(|dataset| (dataset.uri.clone(), Object::new()));
        let updates: indexmap::IndexMap<Name, Object> = declared.chain(extras.iter().cloned()).collect();
        let task_id = spec.task_id.clone();
        for (uri, extra) in updates {
            let (dag_id, run_id, task_id) = (run.dag_id.clone(), run.run_id.clone(), task_id.clone());
            let source = EventSource { dag_id, run_id, task_id, map_index: spot.map_index, interval: run.interval };
            self.update_dataset(uri, extra, Some(source));
        }
    }

    pub(super) fn make_dataset_run(&mut self, dag_id: &Name, queued: &[DatasetEvent]) {
        let has_room = self.has_room_for_run(dag_id);
        let Some(dag) = self.dags.get_mut(dag_id).filter(|_| has_room) else { return };
        dag.has_news = false;
        let Some(condition) = &dag.record.plan.spec().datasets else { return };
        if !condition.holds(&|uri| queued.iter().any(|event| &*event.uri == uri)) {
            return;
        }
        let covered = queued
            .iter()
            .map(|event| event.source.as_ref().map_or(Interval::instant(event.at), |source| source.interval));
        let hull = covered.reduce(|all, one| Interval { start: all.start.min(one.start), end: all.end.max(one.end) });
        let Some(interval) = hull else { return };
        let logical_date = self.date_from_clock();
        let run =
            Some(self.make_run(&NewRun::of(dag_id.clone(), RunType::DatasetTriggered), logical_date, interval).key);
        self.changes.deliveries.extend(queued.iter().map(|event| Delivery {
            event: event.id,
            dag_id: dag_id.clone(),
            run,
        }));
        self.changes.touched.dags.insert(dag_id.clone());
    }
}

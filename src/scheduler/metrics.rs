//! The scheduler's figures, for Prometheus.

use std::{sync::atomic::AtomicU64, time::Duration};

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::rules::board::{Board, Changes};

/// What this replica has done since it started.
#[derive(Clone)]
pub(super) struct Metrics {
    step_duration: Histogram,
    start_delay: Histogram,
    lost_leases: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        let (step_duration, start_delay) =
            (exponential_buckets(0.000_25, 2.0, 16), exponential_buckets(0.001, 4.0, 12));
        Self {
            step_duration: Histogram::new(step_duration),
            start_delay: Histogram::new(start_delay),
            lost_leases: Counter::default(),
        }
    }
}

impl Metrics {
    pub fn observe(&self, step: &Changes, took: Duration) {
        self.step_duration.observe(took.as_secs_f64());
        step.waits.iter().for_each(|waited| self.start_delay.observe(waited.as_seconds_f64() + took.as_secs_f64()));
        self.lost_leases.inc_by(step.lost_leases);
    }

    /// These figures, and how full the whole installation is.
    pub fn with_gauges(self, board: &Board) -> Registry {
        let mut registry = Registry::with_prefix("dagwind");
        registry.register(
            "step_duration_seconds",
            "How long this replica's steps took, commit included",
            self.step_duration,
        );
        registry.register(
            "task_start_delay_seconds",
            "The time from a task being ready to its start",
            self.start_delay,
        );
        registry.register("lost_leases", "Jobs that this replica took back from lost workers", self.lost_leases);
        let mut gauges = |name: &str, help: &str| {
            let family = Family::<Vec<(&str, String)>, Gauge<f64, AtomicU64>>::default();
            registry.register(name, help, family.clone());
            move |labels: &[(&'static str, &str)], value: f64| {
                family.get_or_create(&labels.iter().map(|&(name, text)| (name, text.to_owned())).collect()).set(value);
            }
        };
        let (depth, age) = (
            gauges("queue_depth", "Tasks that are ready"),
            gauges("queue_age_seconds", "How long the next in line has been ready"),
        );
        for (queue, used) in board.queue_use() {
            depth(&[("queue", &queue)], used.ready as f64);
            age(&[("queue", &queue)], used.oldest.map_or(0.0, |since| (board.now() - since).as_seconds_f64()));
        }
        let (size, in_use) =
            (gauges("pool_slots", "A pool's size"), gauges("pool_slots_used", "Its slots that tasks take or wait for"));
        for (pool, used) in board.pool_use() {
            size(&[("pool", &pool)], board.capacity().pools[&pool].slots.map_or(f64::INFINITY, f64::from));
            for (state, slots) in
                [("running", used.running), ("deferred", used.deferred), ("scheduled", used.scheduled)]
            {
                in_use(&[("pool", &pool), ("state", state)], slots.into());
            }
        }
        let (slots, busy) = (gauges("worker_slots", "A worker's slots"), gauges("worker_slots_used", "Those in use"));
        let jobs = gauges("worker_jobs", "All its jobs, waiting sensors among them");
        for (&id, worker) in &board.capacity().workers {
            let (labels, (used, held)) = ([("worker", &*worker.spec.name)], board.worker_use(id));
            slots(&labels, worker.spec.slots.into());
            busy(&labels, used.into());
            jobs(&labels, held as f64);
        }
        let runs = gauges("runs", "Runs that have not ended");
        board.unfinished_runs().into_iter().for_each(|(state, count)| runs(&[("state", state.as_str())], count as f64));
        registry
    }
}

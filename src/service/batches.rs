//! Changes that are too large for one step.

use super::{Error, Result};

/// About how many task instances one step takes on, so that scheduling never waits long for it.
const INSTANCES_PER_STEP: usize = 2000;
/// What a run costs beside its instances, in instances.
const RUN_WEIGHT: usize = 10;

/// Splits runs into the batches of one step each. `instances` says how many a run has.
pub(super) fn of_runs<T>(runs: impl IntoIterator<Item = T>, instances: impl Fn(&T) -> usize) -> Vec<Vec<T>> {
    let (mut batches, mut load) = (Vec::<Vec<T>>::new(), 0);
    for run in runs {
        let weight = instances(&run) + RUN_WEIGHT;
        load += weight;
        match batches.last_mut() {
            Some(batch) if load <= INSTANCES_PER_STEP => batch.push(run),
            _ => {
                batches.push(vec![run]);
                load = weight;
            }
        }
    }
    batches
}

/// Does all of `work` even if its caller leaves halfway.
pub(super) async fn to_the_end<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    tokio::spawn(work).await.map_err(Error::internal)?
}

//! A stock of things that are slow to make, kept up by threads of its own.
//!
//! It is filled in a lull, so that making a spare seldom competes with using one. If half of it goes before a lull
//! comes, it is filled at once, and grows.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use tokio::{runtime::Handle, sync::mpsc};

const LEAST_STOCK: usize = 4;
const MOST_STOCK: usize = 16;
const MAKERS: usize = 2;
const LULL: Duration = Duration::from_millis(10);

pub struct Spares<T> {
    ready: tokio::sync::Mutex<mpsc::UnboundedReceiver<T>>,
    demand: Arc<Demand>,
}

struct Demand {
    tally: Mutex<Tally>,
    changed: Condvar,
}

struct Tally {
    stock: usize,
    /// How many are neither in stock nor being made.
    missing: usize,
    /// From when they are made.
    due: Instant,
    is_closed: bool,
}

impl<T: Send + 'static> Spares<T> {
    pub fn keep(make: impl Fn() -> T + Clone + Send + 'static) -> Self {
        let (made, ready) = mpsc::unbounded_channel();
        let tally = Tally { stock: LEAST_STOCK, missing: LEAST_STOCK, due: Instant::now(), is_closed: false };
        let demand = Arc::new(Demand { tally: Mutex::new(tally), changed: Condvar::new() });
        for _ in 0..MAKERS {
            let (demand, make, made, runtime) = (demand.clone(), make.clone(), made.clone(), Handle::current());
            std::thread::spawn(move || {
                let _runtime = runtime.enter();
                while demand.next() && made.send(make()).is_ok() {}
            });
        }
        Self { ready: ready.into(), demand }
    }

    pub async fn take(&self) -> Option<T> {
        let spare = self.ready.lock().await.recv().await;
        self.demand.raise();
        spare
    }
}

impl<T> Drop for Spares<T> {
    fn drop(&mut self) {
        self.demand.tally.lock().is_closed = true;
        self.demand.changed.notify_all();
    }
}

impl Demand {
    fn raise(&self) {
        let (mut tally, now) = (self.tally.lock(), Instant::now());
        let is_filling = tally.missing > 0 && tally.due <= now;
        tally.missing += 1;
        let is_low = !is_filling && tally.missing > tally.stock / 2;
        if is_low {
            tally.missing += MOST_STOCK - std::mem::replace(&mut tally.stock, MOST_STOCK);
        }
        tally.due = if is_filling || is_low { now } else { now + LULL };
        if is_low || tally.missing == 1 {
            self.changed.notify_all();
        }
    }

    /// Waits until one more should be made. Says no once none is ever wanted again.
    fn next(&self) -> bool {
        let mut tally = self.tally.lock();
        while !tally.is_closed {
            match (tally.missing, tally.due) {
                (0, _) => self.changed.wait(&mut tally),
                (_, due) if due > Instant::now() => _ = self.changed.wait_until(&mut tally, due),
                _ => {
                    tally.missing -= 1;
                    return true;
                }
            }
        }
        false
    }
}

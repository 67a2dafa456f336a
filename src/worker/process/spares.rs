//! A stock of things that are slow to make, kept up by threads of its own.
//!
//! Work comes in bursts, so the stock is filled in the lulls. During a burst only a reserve is kept up, and the first
//! burst to reach the reserve makes the stock grow.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use tokio::{runtime::Handle, sync::mpsc};

const LEAST_STOCK: usize = 10;
const MOST_STOCK: usize = 32;
const RESERVE: usize = 4;
const MAKERS: usize = 2;
const LULL: Duration = Duration::from_millis(8);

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
    lull_at: Instant,
    is_closed: bool,
}

impl<T: Send + 'static> Spares<T> {
    pub fn keep(make: impl Fn() -> T + Clone + Send + 'static) -> Self {
        let (made, ready) = mpsc::unbounded_channel();
        let tally = Tally { stock: LEAST_STOCK, missing: LEAST_STOCK, lull_at: Instant::now(), is_closed: false };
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

impl Tally {
    fn is_low(&self) -> bool {
        self.missing > self.stock - RESERVE
    }
}

impl Demand {
    fn raise(&self) {
        let mut tally = self.tally.lock();
        tally.missing += 1;
        tally.lull_at = Instant::now() + LULL;
        if tally.is_low() {
            tally.missing += MOST_STOCK - std::mem::replace(&mut tally.stock, MOST_STOCK);
            self.changed.notify_one();
        } else if tally.missing == 1 {
            self.changed.notify_all();
        }
    }

    /// Waits until one more should be made. Says no once none is ever wanted again.
    fn next(&self) -> bool {
        let mut tally = self.tally.lock();
        while !tally.is_closed {
            let lull_at = tally.lull_at;
            if tally.missing == 0 {
                self.changed.wait(&mut tally);
            } else if tally.is_low() || lull_at <= Instant::now() {
                tally.missing -= 1;
                return true;
            } else {
                self.changed.wait_until(&mut tally, lull_at);
            }
        }
        false
    }
}

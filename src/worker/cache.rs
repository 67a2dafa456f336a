//! Things that never change, fetched once however many jobs ask at the same time.

use std::{collections::HashMap, hash::Hash, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

pub struct Cache<Key, Value> {
    capacity: usize,
    entries: Mutex<Entries<Key, Value>>,
}

struct Entries<Key, Value> {
    cells: HashMap<Key, Arc<OnceCell<Arc<Value>>>>,
    sweep_at: usize,
}

impl<Key: Eq + Hash, Value> Cache<Key, Value> {
    /// It keeps what is in use, and about `capacity` entries more.
    pub fn keeping(capacity: usize) -> Self {
        Self { capacity, entries: Mutex::new(Entries { cells: HashMap::new(), sweep_at: capacity }) }
    }

    pub async fn get<E>(&self, key: Key, fetch: impl Future<Output = Result<Value, E>>) -> Result<Arc<Value>, E> {
        let cell = self.cell(key);
        cell.get_or_try_init(|| async { fetch.await.map(Arc::new) }).await.cloned()
    }

    fn cell(&self, key: Key) -> Arc<OnceCell<Arc<Value>>> {
        let mut entries = self.entries.lock();
        if entries.cells.len() >= entries.sweep_at && !entries.cells.contains_key(&key) {
            entries.cells.retain(|_, cell| {
                Arc::strong_count(cell) > 1 || cell.get().is_some_and(|value| Arc::strong_count(value) > 1)
            });
            entries.sweep_at = entries.cells.len() + self.capacity;
        }
        entries.cells.entry(key).or_default().clone()
    }
}

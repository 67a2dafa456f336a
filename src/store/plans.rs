//! DAG versions, read once and then kept with their plans. A version never changes, so the cache cannot go stale.

use std::{collections::HashMap, sync::Arc};

use diesel::prelude::*;
use parking_lot::Mutex;

use super::{
    StoreError, StoreResult,
    schema::{dag_specs, dag_versions},
};
use crate::{
    model::{
        dag::{BundleRef, Code, SPEC_FORMAT, Version},
        ids::VersionId,
    },
    rules::plan::Plan,
};

/// How many plans that nothing uses are kept.
const SPARE: usize = 256;

#[derive(Default)]
pub struct Plans(Mutex<Cache>);

#[derive(Default)]
struct Cache {
    plans: HashMap<VersionId, Arc<Plan>>,
    sweep_at: usize,
}

#[derive(Queryable, Selectable)]
#[diesel(table_name = dag_versions)]
struct VersionRow {
    id: VersionId,
    number: i32,
    bundle_digest: Option<String>,
    folder: Option<String>,
    file: Option<String>,
    volatile: bool,
    uses: Vec<String>,
    #[diesel(select_expression = dag_specs::format)]
    format: i32,
    #[diesel(select_expression = dag_specs::spec)]
    spec: String,
}

impl Plans {
    pub fn cached(&self, id: VersionId) -> Option<Arc<Plan>> {
        self.0.lock().plans.get(&id).cloned()
    }

    pub fn get(&self, conn: &mut PgConnection, id: VersionId) -> StoreResult<Arc<Plan>> {
        let plan = self.get_many(conn, [id])?.remove(&id);
        plan.ok_or_else(|| StoreError::Unreadable(format!("DAG version {id} is missing or damaged")))
    }

    /// Versions that are missing or cannot be read are left out, so that one bad DAG fails alone.
    pub fn get_many(
        &self,
        conn: &mut PgConnection,
        ids: impl IntoIterator<Item = VersionId>,
    ) -> StoreResult<HashMap<VersionId, Arc<Plan>>> {
        let (mut found, mut missing) = (HashMap::new(), Vec::new());
        for id in ids {
            match self.cached(id) {
                Some(plan) => drop(found.insert(id, plan)),
                None => missing.push(id.0),
            }
        }
        if missing.is_empty() {
            return Ok(found);
        }
        let rows = dag_versions::table.inner_join(dag_specs::table).filter(dag_versions::id.eq_any(missing));
        for row in rows.select(VersionRow::as_select()).load(conn)? {
            let id = row.id;
            match row.into_plan() {
                Ok(plan) => drop(found.insert(id, self.keep(plan))),
                Err(cause) => tracing::error!(version = id.0, cause, "a stored DAG version cannot be read"),
            }
        }
        Ok(found)
    }

    fn keep(&self, plan: Plan) -> Arc<Plan> {
        let mut cache = self.0.lock();
        if cache.plans.len() >= cache.sweep_at {
            cache.plans.retain(|_, plan| Arc::strong_count(plan) > 1);
            cache.sweep_at = cache.plans.len() + SPARE;
        }
        cache.plans.entry(plan.version.id).or_insert(Arc::new(plan)).clone()
    }
}

impl VersionRow {
    fn into_plan(self) -> Result<Plan, String> {
        if self.format != SPEC_FORMAT {
            return Err(format!("it has format {}, and this dagwind reads {SPEC_FORMAT}", self.format));
        }
        let spec = serde_json::from_str(&self.spec).map_err(|error| error.to_string())?;
        let code = self.bundle_digest.zip(self.file).map(|(digest, file)| Code {
            bundle: BundleRef { digest, folder: self.folder.map(Into::into) },
            file,
            volatile: self.volatile,
            uses: self.uses,
        });
        Plan::new(Arc::new(Version { id: self.id, number: self.number, spec, code }))
    }
}

//! Reading XComs.

use serde_json::Value;

use super::{Error, Result, Service, dags::permitted, instances::InstanceName};
pub use crate::store::xcom_lists::{XComEntry, XComFilter, XComKey};
use crate::{
    auth::{Action, Caller, DagPart},
    model::listing::{DagScope, Listed, Page},
    store::xcom_lists,
};

impl XComFilter {
    pub(super) fn of(InstanceName { run, task_id, map_index }: InstanceName, key: String) -> Self {
        let dags = DagScope::one(&run.dag_id);
        Self { dags, run_id: Some(run.run_id), task_id: Some(task_id), map_index: Some(map_index), key: Some(key) }
    }
}

impl Service {
    pub async fn list_xcoms(
        &self,
        caller: &Caller,
        mut filter: XComFilter,
        page: Page<()>,
        after: Option<XComKey>,
    ) -> Result<Listed<XComEntry>> {
        filter.dags = permitted(caller, DagPart::XComs, filter.dags)?;
        Ok(self.db.run(move |conn| xcom_lists::list(conn, &filter, &page, after.as_ref())).await?)
    }

    pub async fn xcom(&self, caller: &Caller, name: InstanceName, key: String) -> Result<(XComEntry, Value)> {
        caller.require_dag(Action::Read, DagPart::XComs, &name.run.dag_id)?;
        self.read(move |_, conn| match xcom_lists::find(conn, &XComFilter::of(name.clone(), key.clone()))? {
            Some(found) => Ok(found),
            None => {
                name.load(conn)?;
                Err(Error::not_found(format!("the task `{}` has no XCom `{key}`", name.task_id)))
            }
        })
        .await
    }
}

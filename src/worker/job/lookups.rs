//! What a job reads: Variables, connections, XComs and its code.

use std::path::PathBuf;

use super::Job;
use crate::{
    coordinator::{CallError, CallResult},
    model::{
        connection::Connection,
        dag::{BundleRef, Code},
        job::{Failure, ParseRequest},
        run::{XCom, XComQuery},
    },
    operators::{Host, patiently},
    worker::bundles::Relevant,
};

fn from_environment(prefix: &str, name: &str) -> Option<String> {
    std::env::var(format!("{prefix}{}", name.to_uppercase())).ok()
}

impl Job {
    /// Looks in the worker's environment first. A value with a sensitive name is masked from then on.
    pub async fn variable(&self, key: &str) -> CallResult<Option<String>> {
        let calls = self.calls();
        let value = match from_environment("AIRFLOW_VAR_", key) {
            Some(value) => Some(value),
            None => patiently(|| calls.variable(key.into())).await?,
        };
        Ok(value.inspect(|value| self.masker.add_variable(key, value)))
    }

    pub async fn set_variable(&self, key: &str, value: &str, description: Option<&str>) -> CallResult<()> {
        self.masker.add_variable(key, value);
        let calls = self.calls();
        patiently(|| calls.set_variable(key.into(), value.into(), description.map(Into::into))).await
    }

    pub(super) async fn find_connection(&self, conn_id: &str) -> CallResult<Option<Connection>> {
        let calls = self.calls();
        let unreadable = |cause| CallError::Refused(format!("AIRFLOW_CONN_{}: {cause}", conn_id.to_uppercase()));
        let connection = match from_environment("AIRFLOW_CONN_", conn_id).filter(|text| !text.is_empty()) {
            Some(text) => Some(Connection::parse(conn_id, &text).map_err(unreadable)?),
            None => patiently(|| calls.connection(conn_id.into())).await?,
        };
        Ok(connection.inspect(|connection| self.masker.add_connection(connection)))
    }

    /// The answer includes what this job has pushed.
    pub async fn xcoms(&self, query: XComQuery) -> CallResult<Vec<XCom>> {
        if self.state.lock().has_pushed {
            self.flush().await;
        }
        let calls = self.calls();
        patiently(|| calls.xcoms(query.clone())).await
    }

    /// The folder from which to load a version's code.
    pub async fn code_folder(&self, code: &Code) -> Result<PathBuf, Failure> {
        self.bundle_folder(&code.bundle, Relevant::These(&code.file, &code.uses)).await
    }

    /// The folder in which to parse. What the files import is not known yet, so all Python in it must match.
    pub async fn parse_folder(&self, request: &ParseRequest) -> Result<PathBuf, Failure> {
        self.bundle_folder(&request.bundle, Relevant::AllPython).await
    }

    async fn bundle_folder(&self, bundle: &BundleRef, relevant: Relevant<'_>) -> Result<PathBuf, Failure> {
        let worker = &self.life.worker;
        let folder = worker.bundles.folder(&*worker.coordinator, bundle, relevant).await;
        folder.map_err(|error| Failure::new(format!("the DAG's files cannot be unpacked: {error:#}")))
    }
}

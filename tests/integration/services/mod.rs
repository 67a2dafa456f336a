//! The operators for outside services, from Python files, against real servers on loopback.

#[cfg(feature = "email")]
mod email;
#[cfg(feature = "aws")]
mod emr;
#[cfg(feature = "hive")]
mod hive;
mod http;
#[cfg(feature = "aws")]
mod s3;
mod slack;
#[cfg(feature = "sql")]
mod sql;
mod stub;

use serde_json::{Value, json};

use crate::support::Server;

async fn server() -> Server {
    server_with(&[]).await
}

async fn server_with(settings: &[(&str, &str)]) -> Server {
    Server::with(&[&[("AWS_EC2_METADATA_DISABLED", "true"), ("NO_PROXY", "*")], settings].concat()).await
}

impl Server {
    async fn add_connection(&self, conn_id: &str, mut fields: Value) {
        fields["connection_id"] = conn_id.into();
        if let Some(extra) = fields.get_mut("extra") {
            *extra = extra.to_string().into();
        }
        self.post("/connections", fields).await.ok();
    }

    /// Deploys a Python file whose DAG has these tasks, and triggers it.
    async fn run_tasks(&self, imports: &str, tasks: &str, conf: Value) -> String {
        let dag = "with DAG('d', schedule=None, start_date=datetime(2024, 1, 1)):";
        let tasks = tasks.replace('\n', "\n    ");
        self.deploy_python("d", &format!("from datetime import *\nfrom airflow import DAG\n{imports}\n{dag}{tasks}"))
            .await;
        self.trigger("d", conf).await
    }

    /// Waits for a task to end, which it must do in this state, and gives its log.
    async fn ends(&self, run: &str, task_id: &str, state: &str) -> String {
        let has_ended = |task: &Value| !task["end_date"].is_null() && task["state"] != "up_for_retry";
        let what = format!("`{task_id}` to end");
        let task =
            crate::support::eventually(&what, async || Some(self.task(run, task_id).await).filter(has_ended)).await;
        let log = self.log(run, task_id, task["try_number"].as_u64().unwrap().try_into().unwrap()).await;
        assert_eq!(task["state"], state, "{task_id}: {log}");
        log
    }

    async fn fails_with(&self, run: &str, task_id: &str, reason: &str) {
        let log = self.ends(run, task_id, "failed").await;
        assert!(log.contains(reason), "{task_id} does not say {reason:?}: {log}");
    }

    async fn returned(&self, run: &str, task_id: &str) -> Value {
        self.ends(run, task_id, "success").await;
        self.xcom(run, task_id, "return_value").await
    }

    /// Waits until a task's first try has logged this.
    async fn logs(&self, run: &str, task_id: &str, text: &str) {
        let has_logged = async || {
            let log = self.log(run, task_id, 1).await;
            assert!(log.contains(text) || !log.contains("ERROR - "), "{task_id}: {log}");
            log.contains(text).then_some(())
        };
        crate::support::eventually(&format!("`{task_id}` to log {text:?}"), has_logged).await;
    }

    async fn cancel_run(&self, run: &str) {
        self.post(&format!("{run}/cancel"), json!({})).await.ok();
    }
}

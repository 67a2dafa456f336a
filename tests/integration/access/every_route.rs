//! Calls every operation of the OpenAPI document, so a new route is checked from the day that it is added.

use std::collections::BTreeSet;

use dagwind::{
    model::dag::file_token,
    rest::openapi::{document, operations},
};
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use super::{Events, USER_PASSWORD, user_in_role, user_with};
use crate::support::{Client, PASSWORD, Server, eventually};

/// Each may do all that those before it may.
const CALLERS: [&str; 6] = ["nobody", "Public", "Viewer", "User", "Op", "Admin"];

/// The first of [`CALLERS`] who may read, and who may change, what is under a path. The first row that fits counts.
const LEAST: &[(&str, &str, &str)] = &[
    ("/auth/token", "nobody", "nobody"),
    ("/health", "nobody", "nobody"),
    ("/ready", "nobody", "nobody"),
    ("/version", "nobody", "nobody"),
    ("/openapi.json", "nobody", "nobody"),
    ("/dagSchema", "Public", "Public"),
    ("/me/password", "Viewer", "Viewer"),
    ("/tokens", "Viewer", "Viewer"),
    ("/pools", "Viewer", "Op"),
    ("/history", "Admin", "Admin"),
    ("/datasets/queuedEvent", "Viewer", "Op"),
    ("/dags/{dag_id}/datasets/queuedEvent", "Viewer", "Op"),
    ("/config", "Op", "Op"),
    ("/connections", "Op", "Op"),
    ("/plugins", "Op", "Op"),
    ("/providers", "Op", "Op"),
    ("/variables", "Op", "Op"),
    ("/bundles", "Admin", "Admin"),
    ("/dags/{dag_id}/rollback", "Admin", "Admin"),
    ("/eventLogs", "Admin", "Admin"),
    ("/permissions", "Admin", "Admin"),
    ("/roles", "Admin", "Admin"),
    ("/users", "Admin", "Admin"),
    ("/webhooks", "Admin", "Admin"),
    ("/", "Viewer", "User"),
];

struct Route<'a> {
    document: &'a Value,
    path: &'a str,
    method: String,
    operation: &'a Value,
}

fn routes(document: &Value) -> impl Iterator<Item = Route<'_>> {
    operations(document).map(|(path, method, operation)| Route {
        document,
        path,
        method: method.to_uppercase(),
        operation,
    })
}

impl Route<'_> {
    fn id(&self) -> &str {
        self.operation["operationId"].as_str().unwrap()
    }

    fn only_reads(&self) -> bool {
        self.method == "GET" || self.path.ends_with("/list")
    }

    fn least_caller(&self) -> &str {
        let path = self.path.trim_start_matches("/api/v1");
        let &(_, reader, changer) = LEAST.iter().find(|(prefix, ..)| path.starts_with(prefix)).unwrap();
        match (self.method.as_str(), path) {
            ("PUT", "/dags/{dag_id}") => "Admin",
            _ if self.only_reads() => reader,
            _ => changer,
        }
    }

    /// The least value that fits a schema. `known` gives those of the names that matter.
    fn example(&self, name: &str, schema: &Value, known: &Value) -> Value {
        if let Some(reference) = schema["$ref"].as_str() {
            return self.example(name, self.document.pointer(&reference[1..]).unwrap(), known);
        }
        let fields = schema["required"].as_array().into_iter().flatten().map(|field| field.as_str().unwrap());
        let field = |name: &str| (name.to_owned(), self.example(name, &schema["properties"][name], known));
        match schema["type"].as_str().or(schema["type"][0].as_str()) {
            Some("array") => json!([]),
            _ if known.get(name).is_some() => known[name].clone(),
            _ if schema["enum"].is_array() => schema["enum"][0].clone(),
            _ if schema["format"] == "date-time" => json!("2020-01-01T00:00:00Z"),
            Some("string") => json!("absent"),
            Some("integer" | "number") => json!(1),
            Some("boolean") => json!(true),
            _ => Value::Object(fields.map(field).collect()),
        }
    }

    /// What a valid request needs that the schemas cannot say.
    fn further_input(&self) -> Value {
        match self.id() {
            "patch_dags" => json!({"query": "dag_id_pattern=absent"}),
            "post_auth_token" => json!({"body": {"username": "admin", "password": PASSWORD}}),
            "post_set_task_instances_state" => json!({"body": {"dag_run_id": "run"}}),
            "put_my_password" => json!({"body": {"current_password": USER_PASSWORD, "new_password": USER_PASSWORD}}),
            _ => Value::Null,
        }
    }

    fn request(&self, client: &Client, known: &Value) -> RequestBuilder {
        let further = self.further_input();
        let mut target = format!("{}?{}", self.path, further["query"].as_str().unwrap_or_default());
        for parameter in self.operation["parameters"].as_array().into_iter().flatten() {
            let name = parameter["name"].as_str().unwrap();
            let value = self.example(name, &parameter["schema"], known);
            let text = value.as_str().map_or_else(|| value.to_string(), String::from);
            if parameter["in"] == "path" {
                target = target.replace(&format!("{{{name}}}"), &text);
            } else if parameter["in"] == "query" && parameter["required"] == true {
                target += &format!("&{name}={text}");
            }
        }
        let request = client.request_at_root(&self.method, &target);
        let forms = self.operation["requestBody"]["content"].as_object();
        let Some((media_type, form)) = forms.into_iter().flatten().next() else { return request };
        let mut body = self.example("", &form["schema"], known);
        for (name, value) in further["body"].as_object().into_iter().flatten() {
            body[name] = value.clone();
        }
        request.header("Content-Type", media_type).body(body.to_string())
    }
}

#[tokio::test]
async fn each_stock_role_may_call_what_airflow_lets_it_and_nothing_else() {
    let (server, document) = (Server::start().await, document());
    let mut clients = vec![Client::new(&server.url)];
    for role in &CALLERS[1..] {
        clients.push(user_in_role(&server, &format!("a {role}"), role).await);
    }
    let (known, mut wrong) = (json!({"file_token": file_token("absent")}), Vec::new());
    for route in routes(&document) {
        let least = CALLERS.iter().position(|&caller| caller == route.least_caller()).unwrap();
        for (rank, client) in clients.iter().enumerate() {
            let status = route.request(client, &known).send().await.unwrap().status().as_u16();
            let is_right = match rank {
                0 if least > 0 => status == 401,
                _ if rank < least => status == 403,
                _ if route.id() == "test_connection" => status == 403,
                _ => status < 500 && status != 401 && status != 403,
            };
            if !is_right {
                wrong.push(format!("{} {} as {}: {status}", route.method, route.path, CALLERS[rank]));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// DAGs with runs, logs, XComs, datasets, warnings and a backfill. All that must stay hidden says `classified`.
async fn populate(server: &Server) {
    for dag_id in ["open", "classified"] {
        let document = format!(
            "schedule: '@daily'
start_date: 2020-01-01
end_date: 2020-01-01
tags: [{dag_id}]
tasks:
  - {{task_id: work, operator: BashOperator, bash_command: echo {dag_id}, outlets: [shared]}}
  - {{task_id: load_1, operator: EmptyOperator, upstream: [work]}}
  - {{task_id: load_2, operator: EmptyOperator}}"
        );
        server.deploy(dag_id, &document).await;
        let listener = "schedule: [shared, never]
tasks: [{task_id: next, operator: TriggerDagRunOperator, trigger_dag_id: open}]";
        server.deploy(&format!("{dag_id}_listener"), listener).await;
    }
    for dag_id in ["classified", "open"] {
        server.post(&format!("/dags/{dag_id}/dagRuns"), json!({"dag_run_id": "run"})).await.ok();
        assert_eq!(server.ended(&format!("/dags/{dag_id}/dagRuns/run")).await, "success");
    }
    let dates = json!({"dag_id": "classified", "from_date": "2020-01-01T00:00:00Z", "to_date": "2020-01-01T00:00:00Z"});
    server.post("/backfills", dates).await.ok();
    server.write("classified_too.yaml", "dag_id: classified_too\ntasks: [{task_id: broken, operator: Unknown}]");
    eventually("an import error", async || {
        (server.get("/importErrors").await.ok()["total_entries"] == 1).then_some(())
    })
    .await;
}

#[tokio::test]
async fn nothing_reveals_a_dag_that_the_caller_may_not_read() {
    let (server, document) = (Server::start().await, document());
    populate(&server).await;
    let parts = "Audit Logs,DAG Code,DAG Dependencies,DAG Runs,DAG Warnings,Datasets,ImportError,Pools,SLA Misses,\
        Deployments,Task Instances,Task Logs,Workers,XComs,DAG:open,DAG:open_listener";
    let actions = ["can_read", "can_edit", "can_create", "can_delete"];
    let rights: Vec<_> = parts
        .split(',')
        .flat_map(|resource| actions.map(|action| (action, resource)))
        .filter(|&(action, resource)| resource != "Deployments" || action == "can_read")
        .collect();
    let limited = user_with(&server, "limited", &rights).await;
    let known = |dag_id: &str, run_id: &str, task_id: &str| {
        json!({
            "dag_id": dag_id, "dag_run_id": run_id, "task_id": task_id, "xcom_key": "return_value", "uri": "shared",
            "file_token": file_token(dag_id),
        })
    };

    let (mut wrong, mut telling) = (Vec::new(), BTreeSet::new());
    for route in routes(&document).filter(|route| route.path != "/api/v1/events") {
        if route.path.contains("{dag_id}") || route.path.contains("{file_token}") {
            let reply = limited.send(route.request(&limited, &known("classified", "run", "work"))).await;
            if reply.status != 403 && !(reply.status == 404 && route.path.contains("{file_token}")) {
                wrong.push(format!(
                    "{} {} of the hidden DAG: {} {}",
                    route.method, route.path, reply.status, reply.text
                ));
            }
        }
        let subjects = [known("open", "run", "work"), known("open_listener", "run", "next"), known("~", "~", "~")];
        for subject in subjects.iter().filter(|_| route.only_reads()) {
            if server.send(route.request(&server, subject)).await.text.contains("classified") {
                telling.insert(route.id().to_owned());
            }
            let reply = limited.send(route.request(&limited, subject)).await;
            if reply.text.contains("classified") || reply.status >= 500 {
                wrong.push(format!("{} {} for {}: {}", route.method, route.path, subject["dag_id"], reply.text));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    let lists = "get_dags get_dag_runs get_dag_runs_batch get_task_instances get_task_instances_batch get_xcom_entries \
        get_datasets get_dataset_events get_dataset_queued_events get_dag_warnings get_import_errors get_event_logs";
    assert!(lists.split(' ').all(|id| telling.contains(id)), "an administrator sees it only in {telling:?}");

    let streams = [Events::open(&limited, "", None).await, Events::open(&limited, "", Some(0)).await];
    let paused = limited.patch("/dags?dag_id_pattern=~", json!({"is_paused": false})).await;
    assert_eq!(paused.ok()["total_entries"], 2);
    server.ended(&server.trigger("classified", json!({})).await).await;
    server.post("/dags/open/dagRuns", json!({"dag_run_id": "last"})).await.ok();
    for mut stream in streams {
        let events = Value::from(stream.through(|event| event["run_id"] == "last").await);
        assert!(!events.to_string().contains("classified"), "{events:#}");
    }
}

//! The gRPC API: the same use cases, credentials and rights as REST.

use std::collections::BTreeMap;

use dagwind::grpc::{
    DESCRIPTORS,
    proto::v1::{dagwind_client::DagwindClient, deploy_request::Content, *},
};
use prost::Message;
use serde_json::json;
use tonic::{
    Code, Request, Status, service::Interceptor, service::interceptor::InterceptedService, transport::Channel,
};

use super::{user_in_role, user_with};
use crate::support::{Client, Server};

type Grpc = DagwindClient<InterceptedService<Channel, Credentials>>;

#[derive(Clone)]
struct Credentials(Option<String>);

impl Interceptor for Credentials {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert("authorization", value.parse().unwrap());
        }
        Ok(request)
    }
}

async fn connect(server: &Server, as_client: &Client) -> Grpc {
    let channel = Channel::from_shared(format!("http://{}", server.settings["DAGWIND_GRPC_LISTEN"])).unwrap();
    DagwindClient::with_interceptor(channel.connect().await.unwrap(), Credentials(as_client.authorization.clone()))
}

fn document(name: &str, text: &str) -> DeployRequest {
    DeployRequest { name: name.into(), content: Some(Content::Document(text.into())), dry_run: false }
}

fn instance(dag_id: &str, task_id: &str) -> TaskInstanceName {
    TaskInstanceName { dag_id: dag_id.into(), run_id: "run".into(), task_id: task_id.into(), map_index: None }
}

fn trigger(dag_id: &str) -> TriggerRunRequest {
    TriggerRunRequest { dag_id: dag_id.into(), run_id: Some("run".into()), ..Default::default() }
}

#[tokio::test]
async fn a_dag_is_deployed_run_followed_and_cleared() {
    let server = Server::start().await;
    let mut grpc = connect(&server, &server).await;
    let refusal = grpc.deploy(document("job", "tasks:\n- {task_id: a, operator: BashOperatr}")).await.unwrap_err();
    assert!(refusal.code() == Code::InvalidArgument && refusal.message().contains(":2: "), "{refusal}");
    let text = "tasks:\n- {task_id: say, operator: BashOperator, bash_command: 'echo {{ params.word }}'}\n\
        - {task_id: then, operator: EmptyOperator, upstream: [say]}";
    assert_eq!(grpc.deploy(document("job", text)).await.unwrap().into_inner().dags[0].change, "created");

    let ends = WatchEventsRequest { events: vec!["dag_run.success".into()], ..Default::default() };
    let mut ends = grpc.watch_events(ends).await.unwrap().into_inner();
    let conf_json = Some(r#"{"word":"안녕; exit 1","n":18446744073709551615}"#.to_owned());
    let request = TriggerRunRequest { conf_json: conf_json.clone(), wait_seconds: Some(80.0), ..trigger("job") };
    let run = grpc.trigger_run(request).await.unwrap().into_inner();
    assert_eq!((&*run.state, Some(run.conf_json)), ("success", conf_json));
    assert_eq!(ends.message().await.unwrap().unwrap().run_id.as_deref(), Some("run"));
    assert_eq!(grpc.trigger_run(trigger("job")).await.unwrap_err().code(), Code::AlreadyExists);
    assert_eq!(grpc.get_dag(DagName { dag_id: "a\0b".into() }).await.unwrap_err().code(), Code::InvalidArgument);

    let clear =
        ClearRequest { dag_id: "job".into(), run_id: "run".into(), task_ids: vec!["say".into()], ..Default::default() };
    assert_eq!(grpc.clear(clear).await.unwrap().into_inner().task_instances, [instance("job", "say")]);
    let follow = StreamLogRequest { name: Some(instance("job", "say")), try_number: Some(2), follow: true };
    let (mut pieces, mut log) = (grpc.stream_log(follow).await.unwrap().into_inner(), String::new());
    while let Some(piece) = pieces.message().await.unwrap() {
        log += &piece.text;
    }
    assert!(log.contains("안녕; exit 1\n"), "{log}");

    let (mut token, mut tries) = (String::new(), Vec::new());
    for _ in 0..3 {
        let request = ListTaskInstancesRequest { paging: Some(Paging { size: 1, token }), ..Default::default() };
        let page = grpc.list_task_instances(request).await.unwrap().into_inner();
        tries.extend(page.task_instances.iter().map(|task| task.try_number));
        token = page.next_page_token;
    }
    assert_eq!((tries, &*token), (vec![2, 1], ""));
}

#[tokio::test]
async fn a_message_past_a_limit_is_refused_by_the_name_of_its_setting() {
    let server = Server::with(&[("DAGWIND_MAX_BODY_BYTES", "8000"), ("DAGWIND_MAX_BUNDLE_BYTES", "2000000")]).await;
    server.deploy("job", "tasks: [{task_id: a, operator: EmptyOperator}]").await;
    let mut grpc = connect(&server, &server).await;
    for (value, cause) in [
        (json!("a".repeat(1_100_000)).to_string(), "8000 bytes (DAGWIND_MAX_BODY_BYTES)"),
        (json!(vec![1; 1000]).to_string(), "limit of 1000 (DAGWIND_MAX_BODY_BYTES)"),
        ("[".repeat(100) + &"]".repeat(100), "limit of 100 levels"),
    ] {
        let request = TriggerRunRequest { conf_json: Some(format!(r#"{{"a": {value}}}"#)), ..trigger("job") };
        let refusal = grpc.trigger_run(request).await.unwrap_err();
        assert!(refusal.message().contains(cause), "{refusal}");
    }
    for (size, cause) in [(2_000_001, "is 2000001, past"), (3_100_000, "the message is past")] {
        let request = DeployRequest { name: "b".into(), content: Some(Content::Bundle(vec![0; size])), dry_run: false };
        let refusal = grpc.deploy(request).await.unwrap_err();
        assert!(refusal.message().contains(cause) && refusal.message().contains("MAX_BUNDLE_BYTES"), "{refusal}");
    }
}

/// Calls every RPC about one DAG, and gives each one's code and, but for streams, its reply.
async fn call_all(grpc: &mut Grpc, dag: &str) -> BTreeMap<&'static str, (Code, String)> {
    let (dag_id, run_id) = (|| dag.to_owned(), || "run".to_owned());
    let run = || RunName { dag_id: dag_id(), run_id: run_id() };
    macro_rules! outcomes {
        ($($name:literal => $method:ident($message:expr),)*) => {
            BTreeMap::from([$(($name, match grpc.$method($message).await {
                Ok(reply) => (Code::Ok, format!("{:?}", reply.into_inner())),
                Err(status) => (status.code(), status.message().into()),
            }),)*])
        };
    }
    outcomes! {
        "Deploy" => deploy(DeployRequest { dry_run: true, ..document(dag, "tasks: [{task_id: work, operator: EmptyOperator}]") }),
        "GetDag" => get_dag(DagName { dag_id: dag_id() }),
        "ListDags" => list_dags(ListDagsRequest::default()),
        "SetPaused" => set_paused(SetPausedRequest { dag_id: dag_id(), paused: false }),
        "TriggerRun" => trigger_run(TriggerRunRequest { run_id: None, ..trigger(dag) }),
        "WaitForRun" => wait_for_run(WaitForRunRequest { dag_id: dag_id(), run_id: run_id(), timeout_seconds: Some(0.0) }),
        "CancelRun" => cancel_run(run()),
        "GetRun" => get_run(run()),
        "ListRuns" => list_runs(ListRunsRequest::default()),
        "Clear" => clear(ClearRequest { dag_id: dag_id(), run_id: run_id(), ..Default::default() }),
        "GetTaskInstance" => get_task_instance(instance(dag, "work")),
        "ListTaskInstances" => list_task_instances(ListTaskInstancesRequest::default()),
        "WatchEvents" => watch_events(WatchEventsRequest::default()),
        "StreamLog" => stream_log(StreamLogRequest { name: Some(instance(dag, "work")), ..Default::default() }),
    }
}

async fn server_with(dag_ids: &[&str]) -> Server {
    let server = Server::start().await;
    for dag_id in dag_ids {
        server.deploy(dag_id, "tasks: [{task_id: work, operator: EmptyOperator}]").await;
        server.post(&format!("/dags/{dag_id}/dagRuns"), json!({"dag_run_id": "run"})).await.ok();
    }
    server
}

#[tokio::test]
async fn every_rpc_takes_the_rights_of_its_rest_twin() {
    let server = server_with(&["job"]).await;
    let files = prost_types::FileDescriptorSet::decode(DESCRIPTORS).unwrap().file;
    let services = files.iter().flat_map(|file| &file.service).filter(|service| service.name() == "Dagwind");
    let mut declared: Vec<&str> = services.flat_map(|service| &service.method).map(|method| method.name()).collect();
    declared.sort_unstable();

    let strangers = call_all(&mut connect(&server, &Client::new(&server.url)).await, "job").await;
    assert_eq!(strangers.keys().copied().collect::<Vec<_>>(), declared);
    assert!(strangers.values().all(|(code, _)| *code == Code::Unauthenticated), "{strangers:#?}");
    for (rank, role) in ["Public", "Viewer", "User", "Op", "Admin"].into_iter().enumerate() {
        let client = user_in_role(&server, &format!("a {role}"), role).await;
        for (rpc, (code, reply)) in call_all(&mut connect(&server, &client).await, "job").await {
            let least = match rpc {
                "Deploy" => 4,
                "SetPaused" | "TriggerRun" | "CancelRun" | "Clear" => 2,
                _ => 1,
            };
            assert_eq!(code, if rank < least { Code::PermissionDenied } else { Code::Ok }, "{rpc} as {role}: {reply}");
        }
    }
}

#[tokio::test]
async fn no_rpc_reveals_a_dag_that_the_caller_may_not_read() {
    let server = server_with(&["classified", "open"]).await;
    let resources = ["DAG Runs", "Task Instances", "Task Logs", "DAG:open"];
    let rights =
        resources.map(|resource| ["can_read", "can_edit", "can_create"].map(|action| (action, resource))).concat();
    let mut limited = connect(&server, &user_with(&server, "limited", &rights).await).await;
    for (rpc, (code, reply)) in call_all(&mut limited, "classified").await {
        match rpc {
            "ListDags" | "ListRuns" | "ListTaskInstances" => {
                assert!(reply.contains("open") && !reply.contains("classified"), "{rpc}: {reply}")
            }
            "WatchEvents" => assert_eq!(code, Code::Ok),
            _ => assert_eq!(code, Code::PermissionDenied, "{rpc}: {reply}"),
        }
    }
    let mut events =
        limited.watch_events(WatchEventsRequest { after: Some(0), ..Default::default() }).await.unwrap().into_inner();
    assert_eq!(events.message().await.unwrap().unwrap().dag_id.as_deref(), Some("open"));
}

#[tokio::test]
async fn only_a_deployer_may_send_more_than_a_body() {
    let server = Server::with(&[("DAGWIND_MAX_BODY_BYTES", "10000")]).await;
    let viewer = user_in_role(&server, "viewer", "Viewer").await;
    let request = DeployRequest { name: "big".into(), content: Some(Content::Bundle(vec![0; 2 << 20])), dry_run: true };
    let unread = connect(&server, &viewer).await.deploy(request.clone()).await.unwrap_err();
    assert_eq!(unread.code(), Code::OutOfRange, "{unread}");
    let no_archive = connect(&server, &server).await.deploy(request).await.unwrap_err();
    assert_eq!(no_archive.code(), Code::InvalidArgument, "{no_archive}");
}

//! The stream of events.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{Events, assert_refused, set_variable, user_in_role};
use crate::support::Server;

fn ids(events: &[Value]) -> Vec<i64> {
    events.iter().map(|event| event["id"].as_i64().unwrap()).collect()
}

#[tokio::test]
async fn a_stream_that_breaks_goes_on_elsewhere_with_no_gap_or_repeat() {
    let first = Server::start().await;
    let second = first.replica(&[]).await;
    let tasks: Value = (0..700).map(|n| json!({"task_id": format!("t{n}"), "operator": "EmptyOperator"})).collect();
    first.deploy("wide", &json!({"tasks": tasks}).to_string()).await;
    let mut live = Events::open(&second, "", Some(0)).await;
    let mut seen = Events::open(&first, "", Some(0)).await.through(|event| event["dag_id"] == "wide").await;

    let write = async |server: &Server| {
        let run = server.trigger("wide", json!({})).await;
        for number in 0..20 {
            set_variable(server, &format!("key{number}")).await;
        }
        server.ended(&run).await;
    };
    let read_in_pieces = async {
        for server in [&first, &second].repeat(5) {
            let mut stream = Events::open(server, "", ids(&seen).pop()).await;
            seen.extend([stream.next().await.unwrap(), stream.next().await.unwrap()]);
        }
    };
    tokio::join!(write(&first), write(&second), read_in_pieces);
    set_variable(&first, "last").await;
    let is_last = |event: &Value| event["extra"]["key"] == "last";
    seen.extend(Events::open(&second, "", ids(&seen).pop()).await.through(is_last).await);

    assert!(ids(&seen).is_sorted_by(|earlier, later| earlier < later));
    assert!(seen.len() > 1400);
    assert_eq!(first.get("/eventLogs").await.ok()["total_entries"], seen.len());
    assert_eq!(live.through(is_last).await, seen);
    assert_refused(&first.get("/events?last_event_id=99999999").await, 400, "no event 99999999");
}

#[tokio::test]
async fn a_stream_of_one_dag_misses_nothing_among_the_events_of_others() {
    let server = Server::start().await;
    for dag_id in ["quiet", "busy"] {
        server.deploy(dag_id, "tasks: [{task_id: only, operator: EmptyOperator}]").await;
    }
    let mut stream = Events::open(&server, "dag_id=quiet", Some(0)).await;
    let mut seen = Vec::new();
    for _ in 0..3 {
        for dag_id in ["busy", "busy", "quiet", "busy"] {
            server.ended(&server.trigger(dag_id, json!({})).await).await;
        }
        seen.extend(stream.through(|event| event["event"] == "dag_run.success").await);
    }
    let logged = server.get("/eventLogs?dag_id=quiet").await.ok()["event_logs"].take();
    let logged: Vec<_> = logged.as_array().unwrap().iter().filter_map(|entry| entry["event_log_id"].as_i64()).collect();
    assert_eq!(ids(&seen), logged);
}

#[tokio::test]
async fn a_viewer_gets_progress_but_not_the_audit_log_and_is_told_when_the_server_stops() {
    let mut server = Server::start().await;
    let viewer = user_in_role(&server, "vera", "Viewer").await;
    let live = Events::open(&viewer, "dag_id=orders", None).await;
    for dag_id in ["other", "orders"] {
        server.deploy(dag_id, "tasks: [{task_id: only, operator: EmptyOperator}]").await;
        server.ended(&server.trigger(dag_id, json!({})).await).await;
    }
    let mut streams = [live, Events::open(&viewer, "dag_id=orders", Some(0)).await];
    for stream in &mut streams {
        let events = stream.through(|event| event["event"] == "dag_run.success").await;
        assert!(events.iter().any(|event| event["task_id"] == "only"));
        for event in events {
            assert!(event["dag_id"] == "orders" && !event["event"].as_str().unwrap().starts_with("api."), "{event}");
        }
    }
    server.process.signal(Signal::SIGTERM);
    for stream in streams {
        assert_eq!(stream.problem().await["status"], 503);
    }
    assert!(server.process.exited().await.success());
}

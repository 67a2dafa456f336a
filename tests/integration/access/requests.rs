//! What holds for every request: bodies, queries, paging and errors.

use serde_json::{Value, json};

use super::{assert_refused, set_variable};
use crate::support::{Client, Server};

#[tokio::test]
async fn a_bad_body_is_refused_with_its_place_and_cause() {
    let server = Server::with(&[("DAGWIND_MAX_BODY_BYTES", "1000")]).await;
    let post = async |media_type: &str, body: &[u8]| {
        server.send(server.request("POST", "/pools").header("Content-Type", media_type).body(body.to_vec())).await
    };
    let nested = |levels| format!(r#"{{"name": {}{}}}"#, "[".repeat(levels), "]".repeat(levels));
    for (body, status, cause) in [
        (&br#"{"name": "a", "slots": "many"}"#[..], 400, "`slots` in the body"),
        (br#"{"name": "a"}"#, 400, "missing field `slots`"),
        (br#"{"name": "a", "slots": 1, "slot": 1}"#, 400, "unknown field `slot`"),
        (br#"{"name": "a", "slots": 99999999999}"#, 400, "`slots` in the body"),
        (br#"{"name": "a", "slots": 1, "description": "a\u0000"}"#, 400, "`description` in the body holds a NUL"),
        (br#"{"name": "a\n", "slots": 1}"#, 400, "control character"),
        (b"{\"name\": \"\xbe\xc8\", \"slots\": 1}", 400, "not UTF-8"),
        (b"{\n\"name\": }", 400, "line 2"),
        (b"[]", 400, "must be a JSON object"),
        (&[b'['; 500], 400, "limit of 100 levels"),
        (nested(99).as_bytes(), 400, "`name` in the body"),
        (nested(100).as_bytes(), 400, "limit of 100 levels"),
        (
            json!({"name": vec![1; 124]}).to_string().as_bytes(),
            400,
            "126, past the limit of 125 (DAGWIND_MAX_BODY_BYTES)",
        ),
        (&[b' '; 1001], 413, "limit of 1000 (DAGWIND_MAX_BODY_BYTES)"),
    ] {
        assert_refused(&post("application/json", body).await, status, cause);
    }
    assert_refused(&post("text/plain", b"{}").await, 415, "application/json");
    let saved_on_windows = "\u{feff}{\r\n\"name\": \"보고서\", \"slots\": 1}\r\n";
    assert_eq!(post("Application/JSON; charset=utf-8", saved_on_windows.as_bytes()).await.ok()["name"], "보고서");
}

#[tokio::test]
async fn a_bad_address_is_refused_and_changes_nothing() {
    let server = Server::start().await;
    set_variable(&server, "team/a b+c%d").await;
    for (method, path, status, cause) in [
        ("GET", "/nothing", 404, "/api/v1/nothing"),
        ("PUT", "/pools", 405, "takes GET, POST"),
        ("GET", "/pools/a%00", 400, "NUL"),
        ("GET", "/pools/a%%300", 404, "no pool `a%00`"),
        ("GET", "/eventLogs?owner=%00", 400, "NUL"),
        ("GET", "/eventLogs/first", 400, "in the path"),
        ("GET", "/eventLogs?after=yesterday", 400, "`after` in the query"),
        ("GET", "/eventLogs?cursor=made-up", 400, "`cursor`"),
        ("GET", "/pools?limit=ten", 400, "`limit` in the query"),
        ("GET", "/pools?offset=-1", 400, "`offset` is -1"),
        ("GET", "/pools?limit=1&limit=2", 400, "twice"),
        ("GET", "/pools?order_by=size", 400, "use id, name, slots"),
        ("GET", "/pools?limt=1", 400, "`limt` is not a parameter"),
        ("DELETE", "/variables/team%2Fa%20b+c%25d?dry_run=true", 400, "`dry_run` is not a parameter"),
    ] {
        let reply = server.send(server.request(method, path)).await;
        assert_refused(&reply, status, cause);
        assert!(reply.headers.contains_key("x-request-id"));
    }
    assert_eq!(server.send(server.request("PUT", "/pools")).await.headers["allow"], "GET, POST");
    for path in ["/variables/team%2Fa%20b+c%25d", "/variables/team/a%20b%2Bc%25d"] {
        assert_eq!(server.get(path).await.ok()["key"], "team/a b+c%d");
    }
    let from_another_site = server.request("DELETE", "/pools/any").header("Sec-Fetch-Site", "cross-site");
    assert_refused(&server.send(from_another_site).await, 403, "another site");
}

async fn keys(client: &Client, query: &str) -> (Vec<String>, Value) {
    let page = client.get(&format!("/eventLogs?owner=admin&{query}")).await.ok();
    let key =
        |entry: &Value| entry["extra"].as_str().unwrap().parse::<Value>().unwrap()["key"].as_str().unwrap().to_owned();
    (page["event_logs"].as_array().unwrap().iter().map(key).collect(), page["next_cursor"].clone())
}

#[tokio::test]
async fn lists_dates_and_cursors_in_a_query() {
    let server = Server::start().await;
    for key in ["a", "b", "c"] {
        set_variable(&server, key).await;
    }
    server.delete("/variables/a").await.ok();
    for (query, expected) in [
        ("included_events=api.variable.create,api.variable.delete", "abca"),
        ("included_events=api.variable.delete&included_events=other", "a"),
        ("excluded_events=api.variable.delete&order_by=-event_log_id&offset=1&task_id=", "ba"),
        ("after=2001-01-01", "abca"),
        ("after=2001-01-01T09:00:00+09:00", "abca"),
        ("after=2001-01-01%2009:00:00%2B0900&before=2999-01-01T00:00", "abca"),
        ("before=2001-01-01T00:00:00.5Z", ""),
    ] {
        assert_eq!(keys(&server, query).await.0.concat(), expected, "{query}");
    }
    let (first, cursor) = keys(&server, "limit=3&order_by=-event_log_id").await;
    set_variable(&server, "d").await;
    let (rest, end) =
        keys(&server, &format!("limit=3&order_by=-event_log_id&cursor={}", cursor.as_str().unwrap())).await;
    assert_eq!((first.concat(), rest.concat(), end), ("acb".into(), "a".into(), Value::Null));
}

#[tokio::test]
async fn an_update_mask_picks_from_the_body() {
    let server = Server::start().await;
    server.post("/pools", json!({"name": "reports", "slots": 3, "description": "Heavy"})).await.ok();
    let pool =
        server.patch("/pools/reports?update_mask=description", json!({"slots": 9, "description": null})).await.ok();
    assert_eq!((&pool["slots"], &pool["description"]), (&json!(3), &Value::Null));
    assert_refused(&server.patch("/pools/reports?update_mask=slots", json!({})).await, 400, "not in the body");
    assert_refused(&server.patch("/pools/reports", json!({"name": "default_pool"})).await, 409, "exists");
    assert_eq!(server.patch("/pools/reports", json!({"slots": -1})).await.ok()["open_slots"], -1);
}

#[tokio::test]
async fn the_configuration_shows_what_was_set_and_no_secret() {
    let key = "a-key-that-must-not-be-shown";
    let server = Server::with(&[("DAGWIND_SECRET_KEY", key), ("DAGWIND_PARALLELISM", "7")]).await;
    let setting = server.get("/config/section/server/option/parallelism").await.ok();
    assert_eq!(setting["sections"][0]["options"], json!([{"key": "parallelism", "value": "7"}]));
    let text = server.send(server.request("GET", "/config").header("Accept", "text/plain")).await.text;
    assert!(text.contains("[security]\nauth_methods = basic,jwt,token\n"), "{text}");
    for secret in [key, crate::support::PASSWORD, server.database_url()] {
        assert!(!text.contains(secret), "{text}");
    }
}

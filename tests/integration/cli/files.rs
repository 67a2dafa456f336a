use serde_json::{Value, json};

use super::{Ran, cli, command, save};
use crate::support::Server;

/// What a task gets, which the API would mask.
async fn seen_by_a_task(server: &Server, template: &str) -> String {
    let task = json!({"task_id": "t", "operator": "BashOperator", "bash_command": "printf %s \"$V\" > $SCRATCH/seen", "env": {"V": template}});
    server.deploy("probe", &json!({"tasks": [task]}).to_string()).await;
    cli(server, "dags trigger probe --wait").ok();
    std::fs::read_to_string(server.scratch().join("seen")).unwrap()
}

#[tokio::test]
async fn variables_come_back_exactly_from_each_format() {
    let server = Server::start().await;
    let values = [
        "",
        " a ",
        "1.10",
        "3",
        "no",
        "null",
        "\"quoted\"",
        "'",
        "{\"a\":1}",
        "{\n  \"a\": 1\n}",
        "x\r\ny #z",
        "서울 😀",
        "C:\\new",
        "Q:\nwhy",
        "\"a\" #b",
        "\u{1b}",
    ];
    for (number, value) in values.iter().enumerate() {
        server.post("/variables", json!({"key": format!("k/{number:02}"), "value": value})).await.ok();
    }
    let before = server.get("/variables?order_by=key").await.ok();
    for file in ["all.json", "all.yaml", "all.env"] {
        cli(&server, &format!("variables export {file}")).ok();
        for number in 0..values.len() {
            server.delete(&format!("/variables/k/{number:02}")).await.ok();
        }
        cli(&server, &format!("variables import {file}")).ok();
        assert_eq!(server.get("/variables?order_by=key").await.ok(), before, "{file}");
    }
    assert_eq!(cli(&server, "variables get k/10").ok(), "x\r\ny #z\n");
    assert_eq!(cli(&server, "variables get absent -d other").ok(), "other\n");
}

#[tokio::test]
async fn files_are_read_as_people_save_them_and_lists_have_every_page() {
    let server = Server::start().await;
    save(
        &server,
        ".env",
        "\u{feff}# note\r\rexport AIRFLOW_VAR_CITY = \"서울\" # was \"부산\"\r\n\u{feff}url='a=b #c'\r\n",
    );
    save(&server, "more.YML", "\u{feff}zip: 01234\r\nanswer: no\r\nday: 2027-01-31\r\n---\r\n");
    cli(&server, "variables import .env").ok();
    cli(&server, "variables import more.YML").ok();
    let expected = json!({"answer": "no", "city": "서울", "day": "2027-01-31", "url": "a=b #c", "zip": "01234"});
    assert_eq!(cli(&server, "variables export -").json(), expected);
    let many: Value = (0..195).map(|number| (format!("v{number}"), number)).collect();
    Ran::of(&mut command(&server, "variables import -"), &many.to_string()).ok();
    assert_eq!(cli(&server, "variables list -o json").json().as_array().unwrap().len(), 200);
}

#[tokio::test]
async fn a_bad_file_changes_nothing_and_shows_no_value() {
    let server = Server::start().await;
    let cases: [(&str, &str, &[u8], &str); 16] = [
        ("variables", "a.json", br#"{"good": "s3cret", "twice": 1, "twice": 2}"#, "`twice`: it is in the file twice"),
        ("variables", "b.json", b"{\"good\": \"s3cret\",\n}", "line 2"),
        ("variables", "c.json", br#"{"good": "s3cret", "api_token": "***"}"#, "mask"),
        ("variables", "d.json", br#"{"good": {"id": 123456789012345678901234567890}}"#, "quotes"),
        ("variables", "e.yaml", b"good: s3cret\nversion: 1.10\n", "`version`"),
        ("variables", "f.env", b"good=1\ns3cret\n", "line 2"),
        ("variables", "g.env", b"\xff\xfeg\0=\0", "UTF-8"),
        ("variables", "m.env", b"good=s3cret\t# note\n", "comment"),
        ("variables", "n.env", br#"good="C:\new\s3cret""#, "single quotes"),
        ("variables", "o.yaml", b"good: !s3cret\n", "needs quotes"),
        ("variables", "p.yaml", b"good: s3cret\nhost:\xc2\xa0db\nport: 1\n", "no-break"),
        ("connections", "h.env", b"good=http://a\nbad=postgres://u:s3cret/x@h\n", "`bad`"),
        ("connections", "i.yaml", b"good: http://a\nbad: {conn_type: x, pasword: s3cret}\n", "`pasword`"),
        ("connections", "j.json", br#"{"good": "http://a", "a b": "http://u:s3cret@a"}"#, "`a b`"),
        ("pools", "k.json", br#"{"good": {"slots": 1}, "bad": {"slots": -2}}"#, "`slots`"),
        ("pools", "l.json", br#"["s3cret"]"#, "JSON object"),
    ];
    for (group, name, content, words) in cases {
        save(&server, name, content);
        let ran = cli(&server, &format!("{group} import {name}")).fails(1, &[name, words]);
        assert!(!ran.err.contains("s3cret"), "{ran:?}");
        assert_eq!(server.get(&format!("/{group}/good")).await.status, 404, "{name}");
    }
}

#[tokio::test]
async fn masks_never_pass_for_secrets() {
    let server = Server::start().await;
    Ran::of(&mut command(&server, "variables set api_token --stdin"), "hunter22\n").ok();
    cli(&server, r#"variables set service {"password":"opensesame"}"#).ok();
    cli(&server, "connections add db --conn-uri postgres://kim:sword%2Ffish@db:5432/x?secret_key=abc123").ok();
    cli(&server, "variables get api_token").fails(1, &["--allow-masked"]);
    cli(&server, "variables export out.json").fails(1, &["`api_token`, `service`"]);
    cli(&server, "connections export out.json").fails(1, &["no passwords"]);
    assert!(!server.scratch().join("out.json").exists());

    let before = server.get("/connections/db").await.ok();
    for file in ["out.json", "out.yaml", "out.env", "out.env --serialization-format json"] {
        cli(&server, &format!("connections export {file} --allow-masked")).ok();
        cli(&server, &format!("connections import {} --overwrite", file.split(' ').next().unwrap())).ok();
        assert_eq!(server.get("/connections/db").await.ok(), before, "{file}");
    }
    cli(&server, "variables export out.json --allow-masked").ok();
    cli(&server, "variables import out.json").ok();
    let secrets = "{{ var.value.api_token }} {{ var.json.service.password }} {{ conn.db.password }} {{ conn.db.extra_dejson.secret_key }}";
    assert_eq!(seen_by_a_task(&server, secrets).await, "hunter22 opensesame sword/fish abc123");
}

#[tokio::test]
async fn what_exists_is_replaced_or_deleted_only_as_asked() {
    let server = Server::start().await;
    cli(&server, "variables set one old").ok();
    save(&server, "v.json", r#"{"two": "new", "one": "new"}"#);
    cli(&server, "variables import v.json -a fail").fails(1, &["`one`: it exists"]);
    cli(&server, "variables import v.json -a skip").ok();
    assert_eq!(cli(&server, "variables export -").json(), json!({"one": "old", "two": "new"}));

    cli(&server, "pools set etl -1 nightly").ok();
    cli(&server, "pools export p.json").ok();
    cli(&server, "pools delete etl").fails(1, &["-y"]);
    Ran::of(&mut command(&server, "pools delete etl"), "n\n").fails(1, &["nothing was changed"]);
    Ran::of(&mut command(&server, "pools delete etl"), "y\n").ok();
    cli(&server, "pools get etl").fails(1, &["no pool"]);
    cli(&server, "pools import p.json").ok();
    assert_eq!(cli(&server, "pools get etl -o plain").ok().lines().nth(1), Some("etl\t-1\t0\t0\tnightly\tfalse"));
}

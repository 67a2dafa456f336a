use dagwind::model::connection::Connection;
use serde_json::json;

#[test]
fn reads_and_writes_airflows_uris() {
    for (uri, fields) in [
        (
            "postgres://etl:p%40ss%2Fw%20rd@db.example.com:5432/sales?sslmode=require&name=a+b",
            json!({"conn_type": "postgres", "login": "etl", "password": "p@ss/w rd", "port": 5432, "schema": "sales", "extra": r#"{"sslmode": "require", "name": "a b"}"#}),
        ),
        (
            "http://https://api.example.com",
            json!({"conn_type": "http", "host": "https://api.example.com", "login": null}),
        ),
        ("google-cloud-platform://", json!({"conn_type": "google_cloud_platform", "host": "", "port": null})),
        ("postgres://%2Fvar%2FRun", json!({"host": "/var/Run"})),
        ("aws:///?__extra__=%7B%22a%22%3A+1%7D", json!({"extra": r#"{"a": 1}"#})),
        ("redis://:secret@cache", json!({"login": "", "password": "secret"})),
    ] {
        let connection = Connection::parse("id", uri).unwrap();
        for (name, value) in fields.as_object().unwrap() {
            assert_eq!(connection.to_json()[name], *value, "{name} of {uri}");
        }
        assert_eq!(connection.uri(), uri);
        assert_eq!(Connection::parse("id", &connection.to_json().to_string()), Ok(connection));
    }
}

#[test]
fn reads_json_with_loose_types() {
    let connection =
        Connection::parse("id", r#"{"conn_type": "postgresql", "port": "5432", "extra": {"a": true}}"#).unwrap();
    assert_eq!((&*connection.conn_type, connection.port), ("postgres", Some(5432)));
    assert_eq!(connection.extra.as_deref(), Some(r#"{"a": true}"#));
}

#[test]
fn an_error_never_repeats_the_password() {
    for text in ["postgres://me:hunter2/x@db", "hunter2", r#"{"password": "hunter2""#, r#"{"pasword": "hunter2"}"#] {
        assert!(!Connection::parse("id", text).unwrap_err().contains("hunter2"), "{text}");
    }
}

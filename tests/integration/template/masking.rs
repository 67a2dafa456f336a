use dagwind::model::{
    connection::Connection,
    masking::{self, Masker},
};
use serde_json::json;

#[test]
fn redacts_by_key_at_any_depth() {
    let mut value = json!({"host": "a", "DB_Password": ["b", {"c": 1234}], "env": [{"name": "API_KEY", "value": "e"}]});
    masking::redact(&mut value);
    assert_eq!(
        value,
        json!({"host": "a", "DB_Password": ["***", {"c": "***"}], "env": [{"name": "API_KEY", "value": "***"}]})
    );
    assert_eq!(masking::redact_extra(r#"{"a":1,"token":"b"}"#), r#"{"a": 1, "token": "***"}"#);
    assert_eq!(masking::redact_extra(r#"{"a":1}"#), r#"{"a":1}"#);
    assert_eq!(masking::redact_extra("token=b"), "***");
}

#[test]
fn learns_secrets_from_variables_and_connections() {
    let (masker, connection) =
        (Masker::default(), Connection::parse("db", "mysql://me:p%40ss@db?token=tkn&a=b").unwrap());
    masker.add_connection(&connection);
    masker.add_variable("api_key", "k3y");
    masker.add_variable("settings", r#"{"region": "kr", "secret": "s3cr3t"}"#);
    assert_eq!(masker.mask_text(&connection.uri()), "mysql://me:***@db/?token=***&a=b");
    let mut fields = json!({"command": ["p@ss k3y kr s3cr3t"], "password": "unseen"});
    masker.mask_json(&mut fields);
    assert_eq!(fields, json!({"command": ["*** *** kr ***"], "password": "***"}));
}

#[test]
fn masks_a_stream_wherever_it_is_cut() {
    let masker = Masker::default();
    ["abcd", "cdef", "비밀"].into_iter().for_each(|secret| masker.add(secret));
    let log = "1 abcdef 2 비밀 3 abc 4 abcdabcd ab".as_bytes();
    for size in 1..=log.len() {
        let (mut pending, mut shown) = (Vec::new(), Vec::new());
        for chunk in log.chunks(size) {
            pending.extend(chunk);
            shown.extend(masker.mask_stream(&mut pending, false));
        }
        assert_eq!(pending, b"ab", "only what may begin a secret waits");
        shown.extend(masker.mask_stream(&mut pending, true));
        assert_eq!(String::from_utf8(shown).unwrap(), "1 *** 2 *** 3 abc 4 ****** ab", "in chunks of {size}");
    }
}

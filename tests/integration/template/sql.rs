//! SQL quoting, against real Postgres.

use std::cell::RefCell;

use dagwind::{
    model::operators::Syntax,
    template::{self, Dialect},
};
use diesel::{Connection, PgConnection, QueryableByName, RunQueryDsl, sql_types::Text};
use proptest::{prop_assert, prop_assert_eq};
use serde_json::json;

use super::{
    fixture::Task,
    shell::{for_any_text, segments},
};
use crate::support::Postgres;

fn quote(sql: &str, text: &str, dialect: Dialect) -> Result<String, String> {
    template::quote(&segments(sql, text), Syntax::Sql, dialect)
}

/// Expressions whose value is the text, and whether they must take any text at all.
const PLACES: [(&str, bool); 12] = [
    ("@", true),
    ("'@'", true),
    ("E'@'", true),
    ("substr('it''s\\@', 6)", true),
    ("substr(e'\\'\\\\@', 3)", true),
    ("E''\n-- it's\n'@'", true),
    ("'@' -- it's @\n", true),
    ("/* it's /* @ */ @ *@/ */ '@'", true),
    ("substr($a$'$$$a$ || '@', 4)", true),
    ("(SELECT json_object_keys(to_json(t)) FROM (SELECT 1 AS \"@\") t)", true),
    ("$$@$$", false),
    ("substr($body$ @ $body$, 2, length('@'))", false),
];

#[derive(QueryableByName)]
struct Row {
    #[diesel(sql_type = Text)]
    value: String,
}

#[test]
fn any_text_arrives_unchanged_or_is_refused() {
    let connection = RefCell::new(PgConnection::establish(&Postgres::fresh_database()).unwrap());
    for (expression, takes_any) in PLACES {
        for_any_text(150, |text| {
            // A plain word outside quotes is a name, and a name has 1 to 63 bytes.
            let is_word = text.chars().all(char::is_alphanumeric) || text.parse::<f64>().is_ok() || text.len() > 63;
            let text = if is_word { format!("{text:.20};") } else { text };
            let Ok(sql) = quote(&format!("SELECT ({expression})::text AS value"), &text, Dialect::Postgres) else {
                prop_assert!(!takes_any, "{expression} refused it");
                return Ok(());
            };
            let row = diesel::sql_query(&sql).get_result::<Row>(&mut *connection.borrow_mut());
            prop_assert_eq!(row.map(|row| row.value).map_err(|error| error.to_string()), Ok(text), "{}", sql);
            Ok(())
        });
    }
}

#[test]
fn follows_the_rules_of_each_database() {
    for (sql, text, postgres, mysql) in [
        ("FROM @ LIMIT 1", "sales.orders", "FROM sales.orders LIMIT 1", "FROM sales.orders LIMIT 1"),
        ("FROM t_@", "", "FROM t_", "FROM t_"),
        ("SELECT @", "1 OR 1=1", "SELECT '1 OR 1=1'", "SELECT '1 OR 1=1'"),
        ("SELECT 5-@", "-3", "SELECT 5- -3", "SELECT 5- -3"),
        ("SELECT '@'", r"\'", r"SELECT '\'''", r"SELECT '\\'''"),
        ("SELECT \"@\"", r#"\""#, r#"SELECT "\""""#, r#"SELECT "\\""""#),
        (r"SELECT '\', @", "a'b", r"SELECT '\', 'a''b'", r"SELECT '\', a''b"),
        ("SELECT 1 # @", "a\nb", "SELECT 1 # 'a\nb'", "SELECT 1 # a_b"),
        ("SELECT ` @ `", "a`b", "SELECT ` 'a`b' `", "SELECT ` a``b `"),
    ] {
        assert_eq!(quote(sql, text, Dialect::Postgres).unwrap(), postgres);
        assert_eq!(quote(sql, text, Dialect::MySql).unwrap(), mysql);
        assert_eq!(quote(sql, text, Dialect::Unknown).ok().as_deref(), Some(postgres).filter(|_| postgres == mysql));
    }
}

#[test]
fn refuses_the_places_where_it_would_be_code() {
    for (sql, text, dialect, why) in [
        ("FROM t_@", "a; DROP TABLE t", Dialect::Postgres, "part of a name"),
        ("SELECT @'a'", "E", Dialect::Postgres, "start of a string"),
        ("DO $$ BEGIN PERFORM '@'; END $$", "a'b", Dialect::Postgres, "dollar quotes"),
        ("DO $$@$$", "BEGIN END", Dialect::Postgres, "dollar quotes"),
        ("SELECT $a$ $@$ $a$", "a", Dialect::Postgres, "dollar quotes"),
        ("SELECT U&'@'", r"\0041", Dialect::Postgres, "`U&`"),
        (r"SELECT '\@'", "'", Dialect::MySql, "backslash"),
        ("SELECT /*! @ */", "1, 2", Dialect::MySql, "MySQL reads"),
    ] {
        let error = quote(sql, text, dialect).unwrap_err();
        assert!(error.contains(why) && error.contains("`| safe`"), "{sql}: {error}");
    }
}

#[test]
fn a_negative_number_starts_no_comment() {
    let rendered = Task::with_conf(json!({"n": -3})).render("5-{{ params.n }}, 5-{{ '%d' % params.n }}", Syntax::Sql);
    assert_eq!(rendered.unwrap(), "5- -3, 5- -3");
}

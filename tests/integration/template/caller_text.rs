//! Which text counts as the caller's, and how it goes into a manifest.

use dagwind::model::operators::Syntax;
use proptest::prop_assert_eq;
use serde_json::{Value, json};

use super::{fixture::Task, shell::for_any_text};

fn task() -> Task {
    let mut task = Task::with_conf(
        json!({"x": "a; b", "list": ["c d", "e"], "map": {"k y": 1}, "table": "t u", "city": "서울", "n": -1}),
    );
    task.recorded["dag"]["params"]["flags"] = "-l -a".into();
    task.recorded["variables"]["flags"] = "a; b".into();
    task.recorded["other_run"] = task.recorded["run"].clone();
    task.recorded["other_run"]["conf"] = json!({"y": "f; g"});
    task.recorded["xcoms"] = json!([
        {"task_id": "passed", "key": "return_value", "value": {"inner": ["a; b"]}},
        {"task_id": "assembled", "key": "return_value", "value": "echo one; echo two"},
        {"dag_id": "other", "task_id": "passed", "key": "return_value", "value": "f; g"},
    ]);
    task
}

#[test]
fn caller_text_is_followed_through_the_template() {
    let cases: Vec<(String, String)> = serde_json::from_str(include_str!("traced.json")).unwrap();
    for (source, expected) in cases {
        assert_eq!(task().render(&source, Syntax::Shell), Ok(expected), "{source}");
    }
}

#[test]
fn a_mapped_xcom_is_recognised_without_a_template() {
    let quote = |mut value: Value, syntax| {
        dagwind::template::quote_returned(&mut value, syntax, &task().context()).map(|()| value)
    };
    assert_eq!(quote(json!("echo one"), Syntax::Shell).unwrap(), "echo one");
    assert!(quote(json!("a; b"), Syntax::Shell).is_err());
    assert_eq!(quote(json!(["select 1", "a; b"]), Syntax::Sql).unwrap(), json!(["select 1", "'a; b'"]));
}

#[test]
fn any_text_stays_one_string_in_a_manifest() {
    let source = "bare: {{ params.x }}\nsingle: '<{{ params.x }}'\ndouble: \"<{{ params.x }}\" # {{ params.x }}\n\
                  flow: [<{{ params.x }}, 0644]\nblock: |\n  <{{ params.x }}\njson: {{ [params.x] | tojson }}\n";
    for_any_text(300, |text| {
        let text = format!("a{text}a");
        let rendered = Task::with_conf(json!({"x": text})).render(source, Syntax::Manifest).unwrap();
        let mut parsed: Value = serde_saphyr::from_str(&rendered).unwrap();
        let within = format!("<{text}");
        prop_assert_eq!(parsed["flow"].take(), json!([within, 420]));
        let expected = json!({"bare": text, "single": within, "double": within, "flow": null, "block": format!("{within}\n"), "json": [text]});
        prop_assert_eq!(parsed, expected);
        Ok(())
    });
}

#[test]
fn a_manifest_with_plain_values_is_left_as_written() {
    let task = Task::with_conf(json!({"tag": "v1.2", "n": "3", "key": "a b"}));
    let render = |source| task.render(source, Syntax::Manifest);
    assert_eq!(render("image: app:{{ params.tag }} # ok\nn: {{ params.n }}").unwrap(), "image: app:v1.2 # ok\nn: 3");
    for source in ["a: *{{ params.tag }}", r#"a: "\{{ params.tag }}""#, "a b: 1\n{{ params.key }}: 2"] {
        assert!(render(source).unwrap_err().message.contains("`| safe`"), "{source}");
    }
}

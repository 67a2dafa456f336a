//! Documents as people save them, and the files beside them.

use dagwind::document::{Code, Source, from_text, is_document};
use serde_json::{Value, json};

use super::{SAMPLE, at, problems, read, source, with_task};

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    let plain: Value = serde_saphyr::from_str(&SAMPLE.replace("no\n", "'no'\n").replace("010", "'010'")).unwrap();
    for (why, text) in [
        ("a byte order mark", format!("\u{feff}{SAMPLE}")),
        ("Windows line ends", SAMPLE.replace('\n', "\r\n")),
        ("old Mac line ends", SAMPLE.replace('\n', "\r")),
        ("document markers", format!("---\n{SAMPLE}...\n")),
        ("a marker for a second document", format!("{SAMPLE}---\n")),
        ("JSON on one line", plain.to_string()),
        ("JSON with tabs", format!("{plain:#}").replace("\n  ", "\n\t")),
    ] {
        assert!(is_document(text.as_bytes()), "{why}");
        assert_eq!(read(&text), read(SAMPLE), "{why}");
    }
    let escaped = r#"{"description":"\ud83d\ude00 \uc8fc\/","tasks":[{"task_id":"적재","operator":"EmptyOperator"}]}"#;
    assert_eq!(read(escaped).description.unwrap(), "😀 주/");
    let unprintable = "a\u{7f}\u{85}\u{9f}\u{ffff}\\\u{7f}";
    let raw = json!({"description": unprintable, "tasks": [{"task_id": "a", "operator": "EmptyOperator"}]});
    assert_eq!(read(&raw.to_string()).description.unwrap(), unprintable);
}

#[test]
fn a_file_that_cannot_be_read_is_told_why() {
    let utf16: Vec<u8> = format!("\u{feff}{SAMPLE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(is_document(&utf16));
    assert!(problems(utf16)[0].message.ends_with("save it as UTF-8"));
    let tabs = &problems("tasks:\n\t- task_id: a\n")[0];
    assert!(tabs.line == Some(2) && tabs.message.contains("indent with plain spaces"), "{tabs}");
    for (text, advice) in [
        (format!("```yaml\n{SAMPLE}```\n"), "pasted text"),
        ("// orders\n{\"tasks\":[]}".to_owned(), "not `//`"),
        (with_task(r#"description: "C:\Users""#), "twice"),
    ] {
        let found = &problems(text)[0];
        assert!(found.message.contains(advice), "{found}");
    }
}

#[test]
fn other_yaml_in_a_folder_is_not_taken_for_a_dag() {
    assert!(!is_document(b"dag_id: orders\ntables: [a, b]\n"));
    assert!(is_document(b"dag_id: orders\ntasks:\n  - operator: [unclosed\n"));
}

#[test]
fn dates_may_be_spelt_in_any_way_that_leaves_no_doubt() {
    let start = |written| read(&with_task(&format!("timezone: Asia/Seoul\nstart_date: {written}"))).timing.start_date;
    for written in [
        "2027-03-05",
        "2027-3-5",
        "2027/03/05",
        "2027. 3. 5.",
        "2027년 3월 5일",
        "20270305",
        "5 Mar 2027",
        "05-Mar-2027",
        "March 5, 2027 12:00 AM",
        "2027-03-05 00:00",
        "2027-03-05T00:00:00.000",
        "2027-03-04T15:00:00Z",
        "2027-03-04 15:00 UTC",
        "20270304T150000Z",
        "2027-03-04 16:00:00 +01",
        "2027-03-04T10:00:00-05:00",
    ] {
        assert_eq!(start(written), Some(at("2027-03-04T15:00:00Z")), "{written}");
    }
}

#[test]
fn template_files_are_read_from_the_bundle_and_nowhere_else() {
    let read_file = |path: &str| match path {
        "dags/beside.sh" => Some("\u{feff}echo {{ ds }}\r\n".into()),
        "scripts/far.sh" => Some("echo\rfar".into()),
        "dags/broken.sh" => Some("true\necho {% if %}".into()),
        _ if path.contains("..") => Some("echo outside".into()),
        _ => None,
    };
    let command = |name: &str| {
        let text = format!(
            "template_searchpath: ../scripts\ntasks: [{{task_id: a, operator: BashOperator, bash_command: {name}}}]"
        );
        from_text(text.as_bytes(), &Source { read_file: &read_file, ..source() })
            .map(|spec| spec.tasks[0].arguments["bash_command"].clone())
            .map_err(|problems| problems[0].code)
    };
    assert_eq!(command("./beside.sh"), Ok(json!("echo {{ ds }}\n")));
    assert_eq!(command("far.sh"), Ok(json!("echo\nfar")));
    assert_eq!(command("bash /opt/load.sh"), Ok(json!("bash /opt/load.sh ")));
    assert_eq!(command("../../secret.sh"), Err(Code::MissingFile));
    assert_eq!(command("broken.sh"), Err(Code::InvalidTemplate));
}

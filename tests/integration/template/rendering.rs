use dagwind::{model::operators::Syntax, template};
use serde_json::{Value, json};

use super::fixture::Task;

fn check_table(table: &str) {
    let differs = |line: &str| {
        let case: Value = serde_json::from_str(line).expect("a case");
        let source = case["template"].as_str().expect("a template");
        let rendered = Task::named(case["context"].as_str().expect("a context")).render(source, Syntax::Text);
        let expected = case["rendered"].as_str();
        (rendered.as_deref().ok() != expected).then(|| format!("{source}\n  expected {expected:?}\n  got {rendered:?}"))
    };
    let failures: Vec<_> = table.lines().filter_map(differs).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn renders_as_airflow_does() {
    check_table(include_str!("../../conformance/tables/templates.jsonl"));
}

/// These results are those of Jinja 3.1, pendulum 3 and dateutil on Python 3.11, with Airflow's macros.
#[test]
fn renders_as_jinja2_and_pendulum_do() {
    check_table(include_str!("python-results.jsonl"));
}

#[test]
fn refuses_endless_work_and_says_which_limit() {
    let doubling = "{% set ns = namespace(x=[1]) %}{% for i in range(99) %}{% set ns.x = [ns.x, ns.x] %}{% endfor %}";
    let chain = "{% set ns = namespace(x=[]) %}{% set top = ns.x %}{% for i in range(50000) %}{% set next = [] %}\
                 {% do ns.x.append(next) %}{% set ns.x = next %}{% endfor %}{{ top }}";
    for (source, limit) in [
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "DAGWIND_MAX_TEMPLATE_STEPS"),
        (doubling, "DAGWIND_MAX_TEMPLATE_STEPS"),
        (chain, "nests more than"),
        ("{{ range(10 ** 12) }}", "limit of 100000"),
        ("{{ 'a' * 10 ** 12 }}", "bytes"),
        ("{{ [1] * 10 ** 12 }}", "items"),
        ("{{ '%9999999999999d' % 1 }}", "bytes"),
        ("{{ 'a'.zfill(10 ** 12) }}", "bytes"),
        ("{{ 9 ** 9 ** 9 }}", "too large"),
        ("{% set a = [] %}{% do a.append(a) %}{{ a }}", "nests more than"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nests more than"),
        (&format!("{{{{ 1{} }}}}", " + 1".repeat(900)), "nests more than"),
        (&format!("{{{{ 1{} }}}}", " + 1".repeat(100_000)), "in one tag"),
        (&format!("{{{{ {}1 }}}}", "not ".repeat(100_000)), "in one tag"),
        (&format!("{{% if 0 %}}{}{{% endif %}}", "{% elif 0 %}".repeat(100_000)), "`elif`"),
    ] {
        let (task, limits) = (
            Task::named("daily"),
            dagwind::model::limits::InputLimits { max_template_steps: 2_000_000, ..Default::default() },
        );
        let error = template::render(source, Syntax::Text, &task.context(), &task, &limits).unwrap_err().to_string();
        assert!(error.contains(limit), "{source:.80}: {error}");
    }
}

#[test]
fn the_deepest_templates_that_are_allowed_fit_the_stack() {
    let branches = "{% elif 0 %}".repeat(199);
    let in_last_branch = |body: &str| format!("{{% if 0 %}}{branches}{{% else %}}{{{{ {body} }}}}{{% endif %}}");
    assert_eq!(Task::named("daily").render(&in_last_branch("1").repeat(2), Syntax::Text).unwrap(), "11");
    for (opening, closing, count) in [
        ("1 + ", "", 990),
        ("not ", "", 990),
        ("-", "", 990),
        ("1 if 1 else ", "", 490),
        ("", "()", 490),
        ("[", "]", 70),
    ] {
        let source = in_last_branch(&format!("{}ds{}", opening.repeat(count), closing.repeat(count)));
        let refusal = template::check(&source).err();
        assert!(refusal.is_none_or(|error| error.message.contains("recursion")), "{opening}{closing}");
    }
}

#[test]
fn check_names_the_line_of_a_fault() {
    for (source, line, cause) in [
        ("a\r\n{{ ds", 2, "unexpected end"),
        ("\n\n{{ ds | uper }}", 3, "no filter `uper`"),
        ("{% if ds is wrong %}{% endif %}", 1, "no test `wrong`"),
        ("{% import 'a' as a %}", 1, "only in Python"),
    ] {
        let error = template::check(source).unwrap_err();
        assert!(error.line == Some(line) && error.message.contains(cause), "{source}: {error}");
    }
    assert_eq!(template::check("{{ missing | upper }}"), Ok(()));
}

#[test]
fn leaves_to_jinja2_only_what_needs_it() {
    for (source, expected) in [
        ("echo {{ ds }} {{ params.x | upper }} {{ var.value.a.split(',') }} {{ conn.db.get_uri() }}", false),
        (
            "{% set d = logical_date.subtract(days=1) %}{% for i in range(2) %}{{ d.year ~ loop.index }}{% endfor %}",
            false,
        ),
        ("{{ task_instance.xcom_pull('a')['b'] }} {{ macros.ds_add(ds, 1) }} {{ dag_run.conf.get('a') }}", false),
        ("{{ my_macro(ds) }}", true),
        ("{{ ds | my_filter }}", true),
        ("{{ [ds] | map('my_filter') }}", true),
        ("{{ macros.my_plugin.today() }}", true),
        ("{{ task.bash_command }}", true),
        ("{% set t = ti.task %}{{ t.env }}", true),
        ("{{ logical_date.add(days=1).age }}", true),
        ("{{ logical_date.diff_for_humans() }}", true),
        ("{{ ds.translate({}) }}", true),
        ("{% include 'a.sql' %}", true),
        ("{{ ds", true),
    ] {
        assert_eq!(template::needs_jinja2(source), expected, "{source}");
    }
}

#[test]
fn prints_stored_values_as_python_does() {
    let tagged = |kind: &str, value: Value| json!({"__dagwind__": kind, "value": value});
    for (value, text, repr) in [
        (json!("it's"), "it's", "\"it's\""),
        (json!({"a": [1.0, null, "\u{a0}"]}), r"{'a': [1.0, None, '\xa0']}", r"{'a': [1.0, None, '\xa0']}"),
        (
            tagged("datetime", json!("2024-01-02T03:04:00")),
            "2024-01-02 03:04:00",
            "datetime.datetime(2024, 1, 2, 3, 4)",
        ),
        (tagged("date", json!("2024-01-02")), "2024-01-02", "datetime.date(2024, 1, 2)"),
        (tagged("time", json!("03:04:05.5")), "03:04:05.500000", "datetime.time(3, 4, 5, 500000)"),
        (tagged("timedelta", json!(90)), "0:01:30", "datetime.timedelta(seconds=90)"),
        (tagged("decimal", json!("1.50")), "1.50", "Decimal('1.50')"),
        (tagged("tuple", json!([tagged("set", json!([1]))])), "({1},)", "({1},)"),
        (tagged("frozenset", json!([])), "frozenset()", "frozenset()"),
        (tagged("bytes", json!("Yf8=")), r"b'a\xff'", r"b'a\xff'"),
        (tagged("dict", json!([["__dagwind__", 1]])), "{'__dagwind__': 1}", "{'__dagwind__': 1}"),
    ] {
        assert_eq!((&*template::python_str(&value), &*template::python_repr(&value)), (text, repr));
    }
}

#[test]
fn pulls_mapped_xcoms_in_order_and_pushes_tagged_ones() {
    let mut task = Task::named("daily");
    let xcom = |index: i32| json!({"task_id": "part", "key": "return_value", "map_index": index, "value": index * 10});
    task.recorded["xcoms"] = json!([xcom(1), xcom(0), xcom(2)]);
    let source = "{{ ti.xcom_pull('part') | list }} {{ ti.xcom_pull('part', map_indexes=1) }} \
                  {{ ti.xcom_pull('part', map_indexes=[2, 0]) | list }} {{ ti.xcom_push('day', [logical_date.date()]) }}";
    assert_eq!(task.render(source, Syntax::Text).unwrap(), "[0, 10, 20] 10 [20, 0] None");
    assert_eq!(*task.pushed.lock(), [("day".into(), json!([{"__dagwind__": "date", "value": "2024-02-29"}]))]);
}

#[test]
fn shows_the_dataset_events_that_started_the_run() {
    let mut task = Task::named("daily");
    task.recorded["events"] =
        json!([{"id": 1, "uri": "s3://a", "at": "2024-01-01T00:00:00Z", "extra": {"file": "a b"}}]);
    let source = "echo {{ (triggering_dataset_events['s3://a'] | last).extra.file }}";
    assert_eq!(task.render(source, Syntax::Shell).unwrap(), "echo 'a b'");
}

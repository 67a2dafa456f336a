use dagwind::{
    model::{Object, limits::InputLimits, operators},
    template::{self, Context, TemplateError},
};
use serde_json::{Value, json};

use super::fixture::{Task, read};

fn bash() -> &'static operators::Operator {
    operators::find("BashOperator").expect("a built-in operator")
}

fn render(task: &Task, arguments: Value) -> Result<Object, TemplateError> {
    template::render_arguments(bash(), &read(arguments), &task.context(), task, &InputLimits::DEFAULT)
}

#[test]
fn renders_each_field_in_its_own_syntax() {
    let task = Task::with_conf(json!({"name": "a b"}));
    let rendered = render(
        &task,
        json!({"bash_command": "ls {{ params.name }}", "env": {"N": "{{ params.name }}"}, "append_env": true}),
    );
    assert_eq!(
        Value::from(rendered.unwrap()),
        json!({"bash_command": "ls 'a b'", "env": {"N": "a b"}, "append_env": true})
    );
}

#[test]
fn an_error_names_its_field_and_line() {
    let error =
        render(&Task::named("daily"), json!({"bash_command": "ls", "env": {"N": "a\n{{ params.nope }}"}})).unwrap_err();
    assert_eq!(error.to_string(), "`env.N`: line 2 of the template: this dict has no attribute or item 'nope'");
}

#[test]
fn reads_template_files_however_they_were_saved() {
    let mut task = Task::named("daily");
    task.recorded["files"] = json!({"a.sh": "\u{feff}{% set x = '날짜' %}{% include 'b.sh' %}\r\n", "b.sh": "\u{feff}echo {{ x }}\r\necho {{ ds }}"});
    assert_eq!(render(&task, json!({"bash_command": "a.sh"})).unwrap()["bash_command"], "echo 날짜\necho 2024-02-29");
    assert!(render(&task, json!({"bash_command": "bash c.sh"})).unwrap_err().message.contains("end it with a space"));
}

#[test]
fn needs_no_rendering_exactly_when_it_would_change_nothing() {
    let task = Task::named("daily");
    for command in ["true", "echo ${HOME} {a} }}", "a\nb", "a\n", "a\r\nb", "{{ ds }}", "{# #}", "a.sh", "a.sh "] {
        let arguments = json!({"bash_command": command});
        let changes = render(&task, arguments.clone()).map(Value::from) != Ok(arguments.clone());
        assert_eq!(template::needs_rendering(bash(), &read(arguments)), changes, "{command:?}");
    }
}

#[test]
fn gives_the_environment_and_the_context_for_python() {
    let context = Task::named("new_york").context();
    assert!(context.environment().contains(&("AIRFLOW_CTX_EXECUTION_DATE", "2024-03-08T23:00:00+00:00".into())));
    let json = context.to_json();
    assert_eq!(json["values"]["next_ds_nodash"], "20240311");
    assert_eq!(json["dates"]["prev_execution_date"], "2024-03-07T23:00:00+00:00");
    assert_eq!(json["ti"]["try_number"], 1);
}

#[test]
fn an_alert_for_a_whole_run_has_no_task() {
    let task = Task::named("daily");
    let run = task.run(&task.recorded["run"], "failed");
    let reaction =
        read(json!({"occasion": "failure", "run": run, "reason": "timed_out", "failure": {"message": "late"}}));
    let context = Context::of_reaction(task.version(), None, &reaction, run.queued_at);
    let source = "{{ dag_run.state }} {{ reason }} {{ exception }} {{ ti is defined }} {{ params.table }}";
    let rendered = template::render(source, operators::Syntax::Text, &context, &task, &InputLimits::DEFAULT);
    assert_eq!(rendered.unwrap(), "failed timed_out late False orders");
}

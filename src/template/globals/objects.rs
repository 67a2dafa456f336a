//! `dag`, `task`, `ti` and `dag_run`.

use percent_encoding::utf8_percent_encode;

use super::{Globals, Member, dict};
use crate::{
    model::{
        connection::RESERVED,
        dataset::Dataset,
        run::Try,
        schedule::{Period, Schedule, Ticks},
        state::RunType,
        task::TaskSpec,
        time::{Span, Timestamp},
    },
    template::{
        Outcome,
        dates::{Delta, Moment, Relative, Zone},
        python::{Args, Record, Value},
    },
};

/// A [`Member::Value`] that is read from the globals, or from what one of their methods gives.
macro_rules! read {
    (|$globals:ident| $value:expr) => {
        Member::Value(|$globals| Ok($value.into()))
    };
    ($part:ident => $value:expr) => {
        Member::Value(|globals| $part(globals).map(|$part| $value.into()))
    };
}

pub fn member(path: &str) -> Option<Member> {
    match path.split_once('.') {
        None => top_level(path),
        Some(("dag", name)) => of_dag(name),
        Some(("task", name)) => of_task(name),
        Some(("ti", name)) => of_instance(name),
        Some(("dag_run", name)) => of_run(name),
        Some(_) => None,
    }
}

fn top_level(name: &str) -> Option<Member> {
    Some(match name {
        "dag" => Member::Object(|globals| Some(format!("<DAG: {}>", globals.context.run.dag_id))),
        "task" => Member::Object(|globals| {
            task(globals).ok().map(|task| format!("<Task({}): {}>", task.operator, task.task_id))
        }),
        "ti" => Member::Object(print_instance),
        "task_instance" => Member::Alias("ti"),
        "dag_run" => Member::Object(print_run),
        "params" => read!(|globals| globals.params()),
        "run_id" => read!(|globals| Value::from(&*globals.context.run.run_id).derived(true)),
        "inlets" => read!(task => datasets(&task.inlets)),
        "outlets" => read!(task => datasets(&task.outlets)),
        "inlet_events" | "outlet_events" => Member::Module,
        // A failure may quote anything, the caller's text included.
        "exception" => Member::Value(|globals| {
            let message = globals.context.failure.as_ref().map(|failure| Value::from(&*failure.message).derived(true));
            Ok(message.unwrap_or_else(|| Value::undefined("`exception` is undefined, as nothing has failed".into())))
        }),
        "log_tail" => Member::Value(|globals| {
            let lines = globals.context.log_tail.as_deref().map(|lines| Value::from(lines).derived(true));
            Ok(lines.unwrap_or_else(|| Value::undefined("`log_tail` is defined only in an alert".into())))
        }),
        _ => return None,
    })
}

fn of_dag(name: &str) -> Option<Member> {
    Some(match name {
        "dag_id" => read!(|globals| &*globals.context.run.dag_id),
        "owner" => read!(|globals| globals.context.dag().owners().join(", ")),
        "description" => read!(|globals| globals.context.dag().description.as_deref()),
        "tags" => read!(|globals| Value::list(globals.context.dag().tags.clone())),
        "task_ids" => read!(|globals| Value::list(globals.context.dag().tasks.iter().map(|task| &*task.task_id))),
        "catchup" => read!(|globals| globals.context.dag().timing.catchup),
        "timezone" => read!(|globals| Zone::Named(globals.context.dag().timing.timezone)),
        "start_date" => read!(|globals| globals.context.dag().timing.start_date.map(Moment::pendulum)),
        "end_date" => read!(|globals| globals.context.dag().timing.end_date.map(Moment::pendulum)),
        "schedule_interval" | "schedule" => Member::Value(|globals| schedule(&globals.context.dag().timing.schedule)),
        _ => return None,
    })
}

fn of_task(name: &str) -> Option<Member> {
    Some(match name {
        "dag" => Member::Alias("dag"),
        "dag_id" => Member::Alias("dag.dag_id"),
        "task_id" => read!(task => &*task.task_id),
        "task_type" | "operator_name" => read!(task => &*task.operator),
        "owner" => read!(task => &*task.owner),
        "queue" => read!(task => &*task.queue),
        "pool" => read!(task => task.pools.first().map(|claim| &*claim.pool)),
        "pool_slots" => read!(task => task.pools.first().map(|claim| claim.slots)),
        "priority_weight" => read!(task => task.priority_weight),
        "depends_on_past" => read!(task => task.depends_on_past),
        "retries" => read!(task => u32::from(task.retry.retries)),
        "retry_delay" => read!(task => duration(task.retry.delay)),
        "execution_timeout" => read!(task => task.execution_timeout.map(duration)),
        _ => return None,
    })
}

fn of_instance(name: &str) -> Option<Member> {
    Some(match name {
        "task" => Member::Alias("task"),
        "dag_run" => Member::Alias("dag_run"),
        "get_dagrun" => Member::Function(|globals, args| args.none(globals.get("dag_run")?)),
        "dag_id" => Member::Alias("dag.dag_id"),
        "run_id" => Member::Alias("run_id"),
        "execution_date" | "logical_date" => Member::Alias("dag_run.logical_date"),
        "operator" => Member::Alias("task.task_type"),
        "pool" => Member::Alias("task.pool"),
        "queue" => Member::Alias("task.queue"),
        "task_id" => read!(instance => &*instance.task_id),
        "map_index" => read!(instance => instance.map_index),
        "try_number" => read!(instance => instance.try_number),
        "max_tries" => read!(instance => instance.max_tries),
        "state" => read!(instance => instance.state.as_str()),
        "start_date" => read!(instance => stored(instance.started_at)),
        "end_date" => read!(instance => stored(instance.ended_at)),
        "duration" => {
            read!(instance => instance.ended_at.zip(instance.started_at).map(|(to, from)| (to - from).as_seconds_f64()))
        }
        "log_url" => Member::Value(log_url),
        _ => return None,
    })
}

fn of_run(name: &str) -> Option<Member> {
    Some(match name {
        "dag" => Member::Alias("dag"),
        "dag_id" => Member::Alias("dag.dag_id"),
        "run_id" => Member::Alias("run_id"),
        "id" => read!(|globals| globals.context.run.key.0),
        "conf" => read!(|globals| dict(&globals.context.run.conf).derived(true)),
        "run_type" => read!(|globals| globals.context.run.run_type.as_str()),
        "external_trigger" => read!(|globals| globals.context.run.run_type == RunType::Manual),
        "state" => read!(|globals| globals.context.run.state.as_str()),
        "clear_number" => read!(|globals| globals.context.run.clear_number),
        "logical_date" | "execution_date" => read!(|globals| Moment::standard(globals.context.run.logical_date)),
        "data_interval_start" => read!(|globals| Moment::standard(globals.context.run.interval.start)),
        "data_interval_end" => read!(|globals| Moment::standard(globals.context.run.interval.end)),
        "queued_at" => read!(|globals| Moment::standard(globals.context.run.queued_at)),
        "start_date" => read!(|globals| stored(globals.context.run.started_at)),
        "end_date" => read!(|globals| stored(globals.context.run.ended_at)),
        _ => return None,
    })
}

const NO_TASK: &str = "there is no task here, as this concerns the whole run";

fn task<'a>(globals: &Globals<'a>) -> Outcome<&'a TaskSpec> {
    Ok(globals.context.task().ok_or(NO_TASK)?)
}

fn instance<'a>(globals: &Globals<'a>) -> Outcome<&'a Try> {
    Ok(globals.context.instance.as_ref().ok_or(NO_TASK)?)
}

/// Dates that Airflow reads from its database are plain `datetime`s.
fn stored(moment: Option<Timestamp>) -> Option<Moment> {
    moment.map(Moment::standard)
}

fn duration(span: Span) -> Delta {
    span.delta().into()
}

fn datasets(datasets: &[Dataset]) -> Value {
    Value::list(datasets.iter().map(|dataset| {
        let (uri, extra) = (Value::from(&*dataset.uri), dict(&dataset.extra));
        let printed = format!("Dataset(uri={}, extra={})", uri.repr(), extra.repr());
        Record { printed, attributes: vec![("uri", uri), ("extra", extra)] }
    }))
}

fn schedule(schedule: &Schedule) -> Outcome<Value> {
    let of_ticks = |ticks: &Ticks| match ticks {
        Ticks::Cron { expression, .. } => Ok(expression.as_str().into()),
        Ticks::Every(Period { months: 0, span }) => Ok(duration(*span).into()),
        Ticks::Every(Period { months, .. }) => {
            Relative::new(Args { positional: Vec::new(), named: vec![("months".into(), (*months).into())] })
                .map(Into::into)
        }
    };
    match schedule {
        Schedule::Never | Schedule::Events { .. } => Ok(Value::None),
        Schedule::Once => Ok("@once".into()),
        Schedule::Continuous => Ok("@continuous".into()),
        Schedule::Intervals { ticks } => of_ticks(ticks),
        Schedule::AtTicks { ticks, .. } => ticks.first().map_or(Ok(Value::None), of_ticks),
    }
}

fn print_instance(globals: &Globals) -> Option<String> {
    let (run, Try { task_id, map_index, state, .. }) = (&globals.context.run, instance(globals).ok()?);
    let index = if *map_index < 0 { String::new() } else { format!(" map_index={map_index}") };
    Some(format!("<TaskInstance: {}.{task_id} {}{index} [{state}]>", run.dag_id, run.run_id))
}

fn print_run(globals: &Globals) -> Option<String> {
    let run = &globals.context.run;
    let [date, queued] = [run.logical_date, run.queued_at].map(|moment| Moment::standard(moment).isoformat(" "));
    let triggered = Value::from(run.run_type == RunType::Manual).repr();
    Some(format!(
        "<DagRun {} @ {date}: {}, state:{}, queued_at: {queued}. externally triggered: {triggered}>",
        run.dag_id, run.run_id, run.state
    ))
}

/// There is no web page to link to, so this is where the API serves the log.
fn log_url(globals: &Globals) -> Outcome<Value> {
    let (run, Try { task_id, map_index, try_number, .. }) = (&globals.context.run, instance(globals)?);
    let base = globals.lookups.config("webserver", "base_url").map_err(|error| error.to_string())?.unwrap_or_default();
    let [dag_id, run_id, task_id] = [&run.dag_id, &run.run_id, task_id].map(|name| utf8_percent_encode(name, RESERVED));
    let index = if *map_index < 0 { String::new() } else { format!("?map_index={map_index}") };
    let base = base.trim_end_matches('/');
    Ok(format!("{base}/api/v1/dags/{dag_id}/dagRuns/{run_id}/taskInstances/{task_id}/logs/{try_number}{index}").into())
}

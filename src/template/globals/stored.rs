//! What has to be looked up: Variables, connections, settings, XComs, earlier runs and dataset events.

use indexmap::IndexMap;

use super::{Globals, Member, dict};
use crate::{
    coordinator::CallResult,
    model::{
        dataset::DatasetEvent,
        ids::Name,
        mapping::{Item, Results},
        run::{RETURN_VALUE, Run, RunQuery, XCom, XComQuery},
        state::RunState,
        time::Timestamp,
    },
    template::{
        Outcome,
        caller::CallerText,
        dates::Moment,
        python::{Args, Kind, Record, Value},
    },
};

pub fn member(path: &str) -> Option<Member> {
    use Member::{Function, Store};
    Some(match path {
        "var" | "conf" => Member::Module,
        "var.value" => Store(|globals, key| required(variable(globals, key)?, "Variable", key)),
        "var.json" => Store(|globals, key| required(json_variable(globals, key)?, "Variable", key)),
        "conn" => Store(|globals, conn_id| required(connection(globals, conn_id)?, "connection", conn_id)),
        "var.value.get" => Function(|globals, args| variable_or_default(globals, args, variable)),
        "var.json.get" => Function(|globals, args| variable_or_default(globals, args, json_variable)),
        "conn.get" => Function(|globals, args| {
            let [conn_id, default] = args.bind(["key", "default_conn"])?;
            Ok(connection(globals, conn_id.text()?)?.unwrap_or(default.or(Value::None)))
        }),
        "conf.get" => Function(|globals, args| {
            let [section, key, fallback] = args.bind(["section", "key", "fallback"])?;
            let (section, key) = (&**section.text()?, &**key.text()?);
            let setting = answer(globals.lookups.config(section, key))?.map(Value::from);
            required(setting.or(fallback.defined().ok()), "setting", &format!("{section}.{key}"))
        }),
        "ti.xcom_pull" => Function(xcom_pull),
        "ti.xcom_push" => Function(|globals, args| {
            let [key, value] = args.bind(["key", "value"])?;
            answer(globals.lookups.push_xcom(key.text()?, value.to_xcom()?)).map(|()| Value::None)
        }),
        "group" => Member::Value(group_values),
        "prev_execution_date_success" => Member::Value(|globals| last_success(globals, |run| Some(run.logical_date))),
        "prev_data_interval_start_success" => {
            Member::Value(|globals| last_success(globals, |run| Some(run.interval.start)))
        }
        "prev_data_interval_end_success" => {
            Member::Value(|globals| last_success(globals, |run| Some(run.interval.end)))
        }
        "prev_start_date_success" => Member::Value(|globals| last_success(globals, |run| run.started_at)),
        "prev_end_date_success" => Member::Value(|globals| last_success(globals, |run| run.ended_at)),
        "triggering_dataset_events" | "triggering_asset_events" => Member::Value(triggering_events),
        _ => return None,
    })
}

fn answer<T>(result: CallResult<T>) -> Outcome<T> {
    result.map_err(|error| error.to_string())
}

/// As in Airflow, `default` and `is defined` do not excuse a missing one.
fn required(found: Option<Value>, what: &str, name: &str) -> Outcome<Value> {
    found.ok_or_else(|| format!("the {what} `{name}` does not exist"))
}

fn variable(globals: &Globals, key: &str) -> Outcome<Option<Value>> {
    Ok(answer(globals.lookups.variable(key))?.map(Value::from))
}

fn json_variable(globals: &Globals, key: &str) -> Outcome<Option<Value>> {
    let json = answer(globals.lookups.variable(key))?.map(|text| serde_json::from_str::<serde_json::Value>(&text));
    Ok(json
        .transpose()
        .map_err(|error| format!("the Variable `{key}` is not JSON: {error}"))?
        .as_ref()
        .map(Value::from))
}

fn variable_or_default(
    globals: &Globals,
    args: Args,
    read: fn(&Globals, &str) -> Outcome<Option<Value>>,
) -> Outcome<Value> {
    let [key, default] = args.bind(["key", "default"])?;
    required(read(globals, key.text()?)?.or(default.defined().ok()), "Variable", key.text()?)
}

fn connection(globals: &Globals, conn_id: &str) -> Outcome<Option<Value>> {
    let Some(found) = answer(globals.lookups.connection(conn_id))? else { return Ok(None) };
    let attributes = vec![
        ("get_uri", Value::Getter(Value::from(found.uri()).into())),
        ("get_password", Value::Getter(Value::from(found.password.clone()).into())),
        ("extra_dejson", dict(&found.extras())),
        ("conn_id", conn_id.into()),
        ("conn_type", found.conn_type.into()),
        ("description", found.description.into()),
        ("host", found.host.into()),
        ("port", found.port.into()),
        ("schema", found.schema.into()),
        ("login", found.login.into()),
        ("password", found.password.into()),
        ("extra", found.extra.into()),
    ];
    Ok(Some(Record { printed: conn_id.into(), attributes }.into()))
}

fn last_success(globals: &Globals, date: fn(&Run) -> Option<Timestamp>) -> Outcome<Value> {
    let run = &globals.context.run;
    let query = RunQuery {
        dag_id: run.dag_id.clone(),
        state: Some(RunState::Success),
        before: Some(run.logical_date),
        limit: Some(1),
        ..RunQuery::default()
    };
    Ok(answer(globals.lookups.runs(query))?.first().and_then(date).map(Moment::pendulum).into())
}

fn triggering_events(globals: &Globals) -> Outcome<Value> {
    let mut by_uri: IndexMap<Name, Vec<Record>> = IndexMap::new();
    for event in answer(globals.lookups.triggering_events())? {
        by_uri.entry(event.uri.clone()).or_default().push(dataset_event(&event));
    }
    Ok(Value::dict(by_uri.into_iter().map(|(uri, events)| (Value::from(&*uri), Value::list(events)))))
}

/// Whoever posts an event starts a run with it, so its `extra` counts as caller text.
fn dataset_event(event: &DatasetEvent) -> Record {
    let (uri, source) = (&*event.uri, event.source.as_ref());
    let run = source.map(|source| Record {
        printed: format!("<DagRun {} {}>", source.dag_id, source.run_id),
        attributes: vec![
            ("dag_id", (*source.dag_id).into()),
            ("run_id", Value::from(&*source.run_id).derived(true)),
            ("data_interval_start", Moment::standard(source.interval.start).into()),
            ("data_interval_end", Moment::standard(source.interval.end).into()),
        ],
    });
    let attributes = vec![
        ("id", event.id.0.into()),
        ("uri", uri.into()),
        ("dataset", Value::dict([("uri", uri.into())])),
        ("timestamp", Moment::standard(event.at).into()),
        ("extra", dict(&event.extra).derived(true)),
        ("source_dag_id", source.map(|source| &*source.dag_id).into()),
        ("source_task_id", source.map(|source| &*source.task_id).into()),
        ("source_run_id", Value::from(source.map(|source| &*source.run_id)).derived(true)),
        ("source_map_index", source.map_or(-1, |source| source.map_index).into()),
        ("source_dag_run", run.into()),
    ];
    Record { printed: format!("DatasetEvent(id={})", event.id), attributes }
}

fn xcom_pull(globals: &Globals, args: Args) -> Outcome<Value> {
    let [tasks, dag_id, key, prior, indexes, default] =
        args.bind(["task_ids", "dag_id", "key", "include_prior_dates", "map_indexes", "default"])?;
    let run = &globals.context.run;
    let name = |name: &Value| name.text().map(|name| Name::from(&**name));
    let wants_one = !matches!(tasks, Value::Seq(..)) && !matches!(indexes, Value::Seq(..));
    let query = XComQuery {
        dag_id: dag_id.given().map_or(Ok(run.dag_id.clone()), name)?,
        run_id: run.run_id.clone(),
        task_ids: one_or_many(&tasks, name)?,
        key: key.or(RETURN_VALUE).given().map(|key| key.text().map(|key| key.to_string())).transpose()?,
        map_indexes: one_or_many(&indexes, Value::int)?,
        include_prior_dates: prior.flag(),
        limit: None,
    };
    let (own, others) = (own_callers_text(globals), other_callers_text(globals, &query)?);
    let read = |xcom: &XCom| Value::from_xcom(&xcom.value, &|text| own.includes(text) || others.includes(text));
    if wants_one {
        match answer(globals.lookups.xcoms(XComQuery { limit: Some(1), ..query.clone() }))?.first() {
            None => return Ok(default.or(Value::None)),
            Some(xcom) if xcom.map_index < 0 || query.map_indexes.is_some() => return Ok(read(xcom)),
            Some(_) => {}
        }
    }
    let mut found = answer(globals.lookups.xcoms(query.clone()))?;
    found.sort_by_cached_key(|xcom| {
        let task = query.task_ids.iter().flatten().position(|task_id| *task_id == xcom.task_id);
        let index = query.map_indexes.iter().flatten().position(|index| *index == xcom.map_index);
        (task, xcom.task_id.clone(), index, xcom.map_index)
    });
    Ok(Value::sequence(Kind::Pulled, found.iter().map(read)))
}

fn one_or_many<T>(given: &Value, read: impl Fn(&Value) -> Outcome<T>) -> Outcome<Option<Vec<T>>> {
    let all = |given: &Value| match given {
        Value::Seq(_, items) => items.borrow().iter().map(&read).collect(),
        one => read(one).map(|one| vec![one]),
    };
    given.given().map(all).transpose()
}

/// The values of this instance of an expanded group. Those from a task's result are read as XComs are.
fn group_values(globals: &Globals) -> Outcome<Value> {
    let Some((expansion, index)) = globals.context.group_expansion() else {
        return Ok(Value::undefined("`group` is defined only in an instance of an expanded group".into()));
    };
    let mut results = Results::new();
    for task_id in expansion.sources() {
        results.insert(task_id, answer(globals.lookups.items(&globals.context.run, task_id))?);
    }
    let read = |(name, Item { value, is_written }): (String, Item)| {
        let is_callers = |text: &str| !is_written && own_callers_text(globals).includes(text);
        (Value::from(name.as_str()).derived(is_callers(&name)), Value::from_xcom(&value, &is_callers))
    };
    Ok(Value::dict(expansion.values_at(index, &results)?.into_iter().map(read)))
}

fn own_callers_text<'a>(globals: &'a Globals) -> &'a CallerText {
    globals.caller_text.get_or_init(|| CallerText::of(globals.is_traced.then_some(&*globals.context.run)))
}

/// What callers gave to the other runs that the XComs may come from.
fn other_callers_text(globals: &Globals, pull: &XComQuery) -> Outcome<CallerText> {
    let is_own_run = pull.dag_id == globals.context.run.dag_id && !pull.include_prior_dates;
    if is_own_run || !globals.is_traced {
        return Ok(CallerText::of([]));
    }
    let run_id = (!pull.include_prior_dates).then(|| pull.run_id.clone());
    let query = RunQuery { dag_id: pull.dag_id.clone(), run_id, ..RunQuery::default() };
    Ok(CallerText::of(&answer(globals.lookups.runs(query))?))
}

//! Reads a task of a document, with what it inherits from `default_args`.

use std::num::NonZeroU32;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{
    arguments::{self, find_operator, takes},
    dag::{Reader, Scope},
    fields::{self, report_unknown, with_current_names},
    form::{DAG_KEYS, SENSOR_KEYS, TASK_KEYS, TaskForm, WrittenInput, listed},
    params,
    problem::{Code, Place},
};
use crate::model::{
    Object,
    ids::Name,
    mapping::{Expansion, MapInput},
    operators::{Kind, OneOrMany, Operator, catalog},
    state::Occasion,
    task::{Action, DEFAULT_POOL, PoolClaim, Reactions, RetryPolicy, Role, Runner, SensorSpec, TaskSpec, TriggerRule},
};

/// The keys of a task, sorted by who reads them.
#[derive(Default)]
struct Sorted {
    common: Object,
    sensor: Object,
    own: Object,
}

impl Sorted {
    /// A default that the operator does not take is meant for other tasks; an unknown key of its own is kept, to be
    /// reported with the rest of its arguments.
    fn new(written: Object, defaults: &Object, operator: Option<&Operator>) -> Self {
        let mut sorted = Self::default();
        let is_expanded = |key: &str| written.get("expand").is_some_and(|inputs| inputs.get(key).is_some());
        let inherited: Object = defaults
            .iter()
            .filter(|(key, _)| !is_expanded(key))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        for (is_default, keys) in [(true, inherited), (false, written)] {
            for (key, value) in keys {
                let part = match operator {
                    Some(operator) if takes(operator, &key) => &mut sorted.own,
                    _ if TASK_KEYS.contains(&key) => &mut sorted.common,
                    Some(Operator { kind: Kind::Sensor, .. }) if SENSOR_KEYS.contains(&key) => &mut sorted.sensor,
                    _ if is_default => continue,
                    _ => &mut sorted.own,
                };
                match (part.get_mut(&key), value) {
                    (Some(Value::Object(params)), Value::Object(own)) if key == "params" => params.extend(own),
                    (Some(_), Value::Null) => drop(part.shift_remove(&key)),
                    (_, value) => drop(part.insert(key, value)),
                }
            }
        }
        sorted
    }
}

impl Reader<'_> {
    /// Checks `default_args` once, and keeps what is sound, so that a fault is not reported again for each task.
    pub(super) fn read_defaults(&mut self, written: Object, owner: &Place) -> Object {
        let place = owner.at("default_args").part("`default_args`");
        let mut defaults = with_current_names(written, &place, self.report);
        let of_operators = catalog().iter().flat_map(|operator| &operator.fields).map(String::as_str);
        let known = TASK_KEYS.iter().chain(SENSOR_KEYS.iter()).chain(of_operators).filter(|&key| key != "task_id");
        defaults.retain(|key, _| {
            let is_known = known.clone().any(|known| known == key);
            if !is_known && DAG_KEYS.contains(key) {
                let message = format!("`{key}` is an argument of the DAG; move it to the top level");
                self.report.add(&place.at(key), Code::UnknownArgument, message);
            } else if !is_known {
                report_unknown(key, known.clone(), "a task", &place, self.report);
            }
            is_known
        });
        let form: TaskForm = fields::read(&mut defaults, &place, self.report);
        for (key, date) in [("start_date", form.start_date), ("end_date", form.end_date)] {
            if self.date(date, &place, key).is_none() {
                defaults.shift_remove(key);
            }
        }
        defaults
    }

    pub(super) fn read_task(&mut self, task_id: Name, written: Object, scope: &Scope, place: Place) {
        let written = with_current_names(written, &place, self.report);
        let name = written.get("operator").or_else(|| scope.defaults.get("operator")).cloned();
        let operator = self.operator(name, &place);
        let Sorted { mut common, mut sensor, own: mut arguments } = Sorted::new(written, &scope.defaults, operator);
        let mut form: TaskForm = fields::read(&mut common, &place, self.report);
        let name = form.operator.take().unwrap_or_default();
        let sensor = operator.filter(|operator| operator.kind == Kind::Sensor).map(|_| {
            let spec: SensorSpec = fields::read(&mut sensor, &place, self.report);
            SensorSpec { deferrable: spec.deferrable || name.ends_with("Async"), ..spec }
        });
        let mut expand = self.read_expansion(form.expand.take(), form.expand_kwargs.take(), &place);
        if let Some(operator) = operator {
            self.prepare_templates(operator, &mut arguments, expand.as_mut(), &place);
        }
        form.do_xcom_push = form.do_xcom_push.or(operator.map(|operator| operator.pushes_xcom));
        let is_marker = operator.is_some_and(|operator| operator.kind == Kind::Marker);
        self.wiring.add_task(scope, listed(form.upstream.take()), std::mem::take(&mut form.upstream_labels));
        let task = TaskSpec {
            task_id,
            operator: name.into(),
            runner: if is_marker { Runner::Nothing } else { Runner::Builtin },
            arguments,
            group: scope.group.as_ref().map(|(_, id)| id.clone()),
            expand: expand.map(Box::new),
            sensor,
            ..self.read_common(form, &place)
        };
        self.spec.tasks.push(task);
        self.places.tasks.push(place);
    }

    fn operator(&mut self, name: Option<Value>, place: &Place) -> Option<&'static Operator> {
        let name = name.as_ref().and_then(Value::as_str).ok_or("it needs an `operator`, such as `BashOperator`");
        find_operator(self.report.accept(place, Code::MissingArgument, name)?, place, self.report)
    }

    fn read_common(&mut self, mut form: TaskForm, place: &Place) -> TaskSpec {
        let usual = TaskSpec::default();
        let (role, trigger_rule) = self.role(&form, place);
        let (pools, reactions) = (self.pools(&mut form, place), self.reactions(&mut form, place));
        let params = params::read(form.params, place, self.report);
        params::check(&params, true, place, self.report);
        if let Some(source) = &form.map_index_template {
            self.check_template(source, "`map_index_template`", place, "map_index_template");
        }
        let (dag_start, dag_end) = (self.spec.timing.start_date, self.spec.timing.end_date);
        TaskSpec {
            display_name: form.task_display_name,
            doc_md: form.doc_md,
            owner: form.owner.map_or(usual.owner.clone(), Name::from),
            trigger_rule,
            role,
            map_index_template: form.map_index_template,
            retry: RetryPolicy {
                retries: form.retries,
                delay: form.retry_delay.unwrap_or(usual.retry.delay),
                exponential_backoff: form.retry_exponential_backoff,
                max_delay: form.max_retry_delay,
            },
            execution_timeout: form.execution_timeout,
            sla: form.sla,
            start_date: self.date(form.start_date, place, "start_date").filter(|&start| Some(start) > dag_start),
            end_date: self.date(form.end_date, place, "end_date").filter(|&end| dag_end.is_none_or(|dag| end < dag)),
            depends_on_past: form.depends_on_past || form.wait_for_downstream,
            wait_for_downstream: form.wait_for_downstream,
            ignore_first_depends_on_past: form.ignore_first_depends_on_past.unwrap_or(true),
            pools,
            queue: form.queue.map_or(usual.queue.clone(), Name::from),
            priority_weight: form.priority_weight.unwrap_or(usual.priority_weight),
            weight_rule: form.weight_rule,
            max_active_tis_per_dag: form.max_active_tis_per_dag,
            max_active_tis_per_dagrun: form.max_active_tis_per_dagrun,
            do_xcom_push: form.do_xcom_push.unwrap_or(usual.do_xcom_push),
            params,
            inlets: listed(form.inlets).into_iter().map(Into::into).collect(),
            outlets: listed(form.outlets).into_iter().map(Into::into).collect(),
            executor_config: form.executor_config,
            reactions,
            ..usual
        }
    }

    fn role(&mut self, form: &TaskForm, place: &Place) -> (Role, TriggerRule) {
        let mut refuse = |key, message| self.report.add(&place.at(key), Code::InvalidArgument, message);
        if form.is_teardown {
            if form.is_setup {
                refuse("is_setup", "a task cannot be both a setup and a teardown");
            }
            if form.trigger_rule.is_some_and(|rule| rule != TriggerRule::AllDoneSetupSuccess) {
                refuse("trigger_rule", "a teardown's `trigger_rule` is always `all_done_setup_success`");
            }
            let role = Role::Teardown { on_failure_fail_dagrun: form.on_failure_fail_dagrun };
            return (role, TriggerRule::AllDoneSetupSuccess);
        }
        if form.on_failure_fail_dagrun {
            refuse("on_failure_fail_dagrun", "`on_failure_fail_dagrun` is only for a task with `is_teardown`");
        }
        (if form.is_setup { Role::Setup } else { Role::Work }, form.trigger_rule.unwrap_or_default())
    }

    fn pools(&mut self, form: &mut TaskForm, place: &Place) -> Vec<PoolClaim> {
        let mut slots = IndexMap::new();
        if form.pool.is_some() || form.pools.is_empty() {
            let pool = form.pool.take().unwrap_or_else(|| DEFAULT_POOL.to_owned());
            slots.insert(pool, form.pool_slots.unwrap_or(NonZeroU32::MIN));
        } else if form.pool_slots.is_some() {
            let message = "`pool_slots` goes with `pool`; in `pools`, each name is followed by its slots";
            self.report.add(&place.at("pool_slots"), Code::InvalidArgument, message);
        }
        slots.append(&mut form.pools);
        slots.into_iter().map(|(pool, slots)| PoolClaim { pool: pool.into(), slots: slots.get() }).collect()
    }

    pub(super) fn read_expansion(
        &mut self,
        expand: Option<IndexMap<String, WrittenInput>>,
        expand_kwargs: Option<WrittenInput>,
        place: &Place,
    ) -> Option<Expansion> {
        let input = |written| match written {
            WrittenInput::Values(values) => MapInput::Values(values),
            WrittenInput::Output { output } => MapInput::Output(output.into()),
        };
        if expand.is_some() && expand_kwargs.is_some() {
            let message = "`expand` and `expand_kwargs` cannot be used together";
            self.report.add(&place.at("expand_kwargs"), Code::InvalidExpansion, message);
        }
        let product = expand.map(|inputs| inputs.into_iter().map(|(name, values)| (name, input(values))).collect());
        product.map(Expansion::Product).or_else(|| expand_kwargs.map(input).map(Expansion::Rows))
    }

    fn reactions(&mut self, form: &mut TaskForm, place: &Place) -> Reactions {
        let written = [
            (Occasion::Success, form.on_success.take()),
            (Occasion::Failure, form.on_failure.take()),
            (Occasion::Retry, form.on_retry.take()),
            (Occasion::Skipped, form.on_skipped.take()),
        ];
        let mut reactions = self.read_actions(written, place);
        let to = listed(form.email.take());
        for (on, is_wanted) in [(Occasion::Failure, form.email_on_failure), (Occasion::Retry, form.email_on_retry)] {
            if !to.is_empty() && is_wanted != Some(false) {
                reactions.actions.push(email(on, &to));
            }
        }
        reactions
    }

    pub(super) fn read_actions(
        &mut self,
        written: impl IntoIterator<Item = (Occasion, Option<OneOrMany<Object>>)>,
        owner: &Place,
    ) -> Reactions {
        let mut reactions = Reactions::default();
        for (on, actions) in written {
            let is_list = matches!(actions, Some(OneOrMany::Many(_)));
            for (index, mut arguments) in listed(actions).into_iter().enumerate() {
                let place = owner.at(format!("on_{on}")).part(format!("`on_{on}`"));
                let place = if is_list { place.at(index) } else { place };
                let Some(operator) = self.operator(arguments.shift_remove("operator"), &place) else { continue };
                if operator.kind != Kind::Action {
                    let message = format!("{} cannot be an action, because it only waits or marks", operator.name);
                    self.report.add(&place.at("operator"), Code::InvalidArgument, message);
                }
                self.prepare_templates(operator, &mut arguments, None, &place);
                arguments::check(operator, &arguments, None, &place, self.report);
                reactions.actions.push(Action { on, operator: operator.name.into(), arguments });
            }
        }
        reactions
    }
}

fn email(on: Occasion, to: &[String]) -> Action {
    Action { on, operator: "EmailOperator".into(), arguments: Object::from_iter([("to".into(), json!(to))]) }
}

//! Reads the top of a document, and the groups inside it.

use std::collections::BTreeMap;

use chrono_tz::Tz;
use serde_json::Value;

use super::{
    Source, checks,
    dates::{self, WrittenDate},
    fields,
    form::{DAG_KEYS, DagForm, GROUP_KEYS, GroupForm, Rights, listed},
    params,
    problem::{Code, Place, Places, Report},
    syntax::SIZE_SETTING,
    wiring::Wiring,
};
use crate::model::{
    Object,
    dag::{DagSpec, GroupSpec, Timing},
    ids::Name,
    schedule::Schedule,
    state::Occasion,
    time::Timestamp,
};

/// How many times the size limit a DAG may grow to through defaults, template files and edges between groups.
const GROWTH: usize = 4;
const RESOURCES: [(&str, &[&str]); 2] = [
    ("DAGs", &["can_read", "can_edit", "can_delete"]),
    ("DAG Runs", &["can_read", "can_create", "can_edit", "can_delete", "menu_access"]),
];

/// A document on its way to a [`DagSpec`].
pub(super) struct Reader<'a> {
    pub source: &'a Source<'a>,
    pub report: &'a mut Report,
    pub spec: DagSpec,
    pub places: Places,
    pub wiring: Wiring,
    pub searchpath: Vec<String>,
    /// The bytes that it may still grow by; nothing once it has been refused for its size.
    allowance: Option<usize>,
}

/// What the tasks of the DAG, or of one group, inherit.
#[derive(Clone, Default)]
pub(super) struct Scope {
    /// The position of the group, and its id.
    pub group: Option<(usize, Name)>,
    pub prefix: String,
    pub defaults: Object,
}

pub(super) fn read(mut written: Object, source: &Source, report: &mut Report) -> DagSpec {
    // These keys are for editors, and for anchors that belong nowhere else.
    written.retain(|key, _| key != "$schema" && !key.starts_with("x-"));
    let mut reader = Reader {
        source,
        report,
        spec: DagSpec::default(),
        places: Places::default(),
        wiring: Wiring::default(),
        searchpath: Vec::new(),
        allowance: Some(source.limits.max_body_bytes.saturating_mul(GROWTH)),
    };
    let verdict = checks::within_task_limit(count_tasks(&written), source.limits);
    if reader.report.accept(&Place::default().at("tasks"), Code::LimitExceeded, verdict).is_some() {
        reader.read_dag(written);
        reader.connect();
    }
    if reader.allowance.is_some() && !reader.spec.dag_id.is_empty() {
        checks::check(&reader.spec, &reader.places, source.limits, reader.report);
    }
    reader.spec
}

fn count_tasks(holder: &Object) -> usize {
    let list = |key| holder.get(key).and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
    list("tasks").len() + list("groups").iter().filter_map(Value::as_object).map(count_tasks).sum::<usize>()
}

impl Reader<'_> {
    /// Whether the DAG may grow by this many bytes.
    pub fn spend(&mut self, bytes: usize) -> bool {
        let Some(allowance) = self.allowance else { return false };
        self.allowance = allowance.checked_sub(bytes);
        if self.allowance.is_none() {
            let message = format!(
                "with defaults, template files and edges between groups filled in, the DAG is more than {GROWTH} \
                 times the size limit of {} bytes ({SIZE_SETTING})",
                self.source.limits.max_body_bytes
            );
            self.report.add(&Place::default(), Code::LimitExceeded, message);
        }
        self.allowance.is_some()
    }

    pub fn date(&mut self, written: Option<WrittenDate>, place: &Place, key: &str) -> Option<Timestamp> {
        written?.resolve(self.spec.timing.timezone, &place.at(key), self.report)
    }

    fn read_dag(&mut self, written: Object) {
        let place = Place::default();
        let mut form: DagForm = fields::read_only(written, &DAG_KEYS, "a DAG", &place, self.report);
        let zone = form.timezone.as_ref().and_then(|name| dates::zone(name, &place.at("timezone"), self.report));
        let zone = zone.unwrap_or(self.source.timezone);
        self.spec.timing.timezone = zone;
        self.searchpath = listed(form.template_searchpath.take());
        let defaults = self.read_defaults(std::mem::take(&mut form.default_args), &place);
        self.read_timing(&mut form, &defaults, zone);
        let is_continuous = self.spec.timing.schedule == Schedule::Continuous;
        let actions = [
            (Occasion::Success, form.on_success),
            (Occasion::Failure, form.on_failure),
            (Occasion::SlaMiss, form.on_sla_miss),
        ];
        self.spec = DagSpec {
            dag_id: self.dag_id(form.dag_id).into(),
            display_name: form.dag_display_name,
            description: form.description,
            doc_md: form.doc_md,
            tags: listed(form.tags),
            is_paused_upon_creation: form.is_paused_upon_creation,
            max_active_runs: form.max_active_runs.or(is_continuous.then_some(1)),
            max_active_tasks: form.max_active_tasks,
            max_consecutive_failed_dag_runs: form.max_consecutive_failed_dag_runs,
            dagrun_timeout: form.dagrun_timeout,
            deadline: form.deadline,
            fail_stop: form.fail_stop,
            hold_pool: form.hold_pool.map(Name::from),
            params: params::read(form.params, &place, self.report),
            access_control: form.access_control.map(|roles| self.read_rights(roles)),
            template_searchpath: self.searchpath.clone(),
            reactions: self.read_actions(actions, &place),
            ..std::mem::take(&mut self.spec)
        };
        params::check(&self.spec.params, true, &place, self.report);
        self.read_members(form.tasks, form.groups, &Scope { defaults, ..Scope::default() }, &place);
        if self.spec.tasks.is_empty() && self.report.is_empty() {
            self.report.add(&place.at("tasks"), Code::MissingArgument, "a DAG needs at least one task in `tasks`");
        }
    }

    fn dag_id(&mut self, written: Option<String>) -> String {
        let place = Place::default().at("dag_id");
        match (written.filter(|id| !id.is_empty()), self.source.default_dag_id) {
            (Some(written), Some(expected)) if written != expected => {
                let message = format!("`dag_id` is `{written}`, but the document is deployed as `{expected}`");
                self.report.add(&place, Code::InvalidId, message);
                written
            }
            (Some(written), _) => written,
            (None, Some(expected)) => expected.to_owned(),
            (None, None) => {
                self.report.add(&place, Code::MissingArgument, "a DAG needs `dag_id`");
                // A stand-in, so that the rest is still checked.
                "unnamed".to_owned()
            }
        }
    }

    fn read_timing(&mut self, form: &mut DagForm, defaults: &Object, timezone: Tz) {
        let place = Place::default();
        // As in Airflow, the DAG takes these from `default_args` when it has none of its own.
        let mut date = |own: Option<WrittenDate>, key| {
            let inherited = || serde_json::from_value(defaults.get(key)?.clone()).ok();
            self.date(own.or_else(inherited), &place, key)
        };
        let start_date = date(form.start_date.take(), "start_date");
        let end_date = date(form.end_date.take(), "end_date");
        if start_date.zip(end_date).is_some_and(|(start, end)| end < start) {
            self.report.add(&place.at("end_date"), Code::InvalidSchedule, "`end_date` is before `start_date`");
        }
        let schedule =
            form.schedule.take().map(|written| written.resolve(timezone, &place.at("schedule"), self.report));
        let (schedule, datasets) = schedule.unwrap_or_default();
        self.spec.timing = Timing { schedule, timezone, start_date, end_date, catchup: form.catchup };
        self.spec.datasets = datasets;
    }

    fn read_rights(&mut self, roles: BTreeMap<String, Rights>) -> BTreeMap<String, BTreeMap<String, Vec<String>>> {
        let mut role = |(role, rights): (String, Rights)| {
            let place = Place::default().at("access_control").at(&role).called(format!("role `{role}`"));
            let rights = match rights {
                Rights::OnDag(actions) => BTreeMap::from([(RESOURCES[0].0.to_owned(), actions)]),
                Rights::ByResource(rights) => rights,
            };
            for (resource, actions) in &rights {
                let Some((_, known)) = RESOURCES.iter().find(|(known, _)| known == resource) else {
                    let message = format!("rights are given on `DAGs` and `DAG Runs`, not on `{resource}`");
                    self.report.add(&place, Code::InvalidArgument, message);
                    continue;
                };
                for action in actions.iter().filter(|action| !known.contains(&action.as_str())) {
                    let message = format!("`{action}` is none of {}", known.join(", "));
                    self.report.add(&place, Code::InvalidArgument, message);
                }
            }
            (role, rights)
        };
        roles.into_iter().map(&mut role).collect()
    }

    fn read_members(&mut self, tasks: Vec<Value>, groups: Vec<Value>, scope: &Scope, holder: &Place) {
        let inherited = serde_json::to_string(&scope.defaults).map_or(0, |text| text.len());
        if !self.spend(inherited.saturating_mul(tasks.len() + groups.len())) {
            return;
        }
        for (list, kind, members) in [("tasks", "task", tasks), ("groups", "group", groups)] {
            let key = format!("{kind}_id");
            for (index, member) in members.into_iter().enumerate() {
                let place = holder.at(list).at(index);
                match (member.get(&key).cloned(), member) {
                    (Some(Value::String(id)), Value::Object(written)) => {
                        let id = Name::from(format!("{}{id}", scope.prefix));
                        let place = place.called(format!("{kind} `{id}`"));
                        let read = if list == "tasks" { Self::read_task } else { Self::read_group };
                        read(self, id, written, scope, place);
                    }
                    (Some(id), _) => {
                        let message = format!("`{key}` must be text, but is {id}; put it in quotes");
                        self.report.add(&place.at(&key), Code::InvalidId, message);
                    }
                    (None, _) => {
                        let message = format!("each item of `{list}` must be a mapping with a `{key}`");
                        self.report.add(&place, Code::MissingArgument, message);
                    }
                }
            }
        }
    }

    fn read_group(&mut self, group_id: Name, written: Object, outer: &Scope, place: Place) {
        let form: GroupForm = fields::read_only(written, &GROUP_KEYS, "a group", &place, self.report);
        let prefix = if form.prefix_group_id == Some(false) { outer.prefix.clone() } else { format!("{group_id}.") };
        let mut defaults = outer.defaults.clone();
        defaults.extend(self.read_defaults(form.default_args, &place));
        let position = self.spec.groups.len();
        let scope = Scope { group: Some((position, group_id.clone())), prefix, defaults };
        let expand = self.read_expansion(form.expand, form.expand_kwargs, &place);
        self.spec.groups.push(GroupSpec {
            group_id,
            parent: outer.group.as_ref().map(|(_, id)| id.clone()),
            tooltip: form.tooltip,
            hold_pool: form.hold_pool.map(Name::from),
            expand,
        });
        self.places.groups.push(place.clone());
        if form.tasks.is_empty() && form.groups.is_empty() {
            self.report.add(&place, Code::MissingArgument, "a group needs at least one task");
        }
        self.wiring.open_group(outer, &scope.prefix, listed(form.upstream));
        self.read_members(form.tasks, form.groups, &scope, &place);
        self.wiring.close_group(position);
    }
}

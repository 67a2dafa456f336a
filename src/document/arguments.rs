//! Checks the arguments of a built-in operator, with those that an expansion fills in.

use serde_json::Value;

use super::{
    fields::{plainly, report_unknown},
    form::{SENSOR_KEYS, TASK_KEYS},
    problem::{Code, Place, Report},
};
use crate::model::{
    Object,
    mapping::{Expansion, MapInput},
    operators::{self, Kind, Operator, catalog},
};

pub(super) fn takes(operator: &Operator, argument: &str) -> bool {
    operator.fields.iter().any(|field| field == argument)
}

pub(super) fn find_operator(name: &str, place: &Place, report: &mut Report) -> Option<&'static Operator> {
    let found = operators::find(name);
    if found.is_none() {
        let class = name.split('.').rfind(|part| !part.is_empty()).unwrap_or(name);
        let hint = if class.contains("Python") {
            "; tasks that run Python belong in a Python file".to_owned()
        } else {
            report.hint(class, catalog().iter().map(|operator| operator.name))
        };
        let message = format!("there is no built-in operator `{name}`{hint}");
        report.add(&place.at("operator"), Code::UnknownOperator, message);
    }
    found
}

pub(super) fn check(
    operator: &Operator,
    arguments: &Object,
    expansion: Option<&Expansion>,
    place: &Place,
    report: &mut Report,
) {
    let mut trial = Trial { operator, arguments: Object::new(), is_partial: false, report };
    trial.set_all(arguments, place);
    match expansion {
        None => {
            trial.require(|_| false, place);
            trial.run(place);
        }
        Some(Expansion::Product(inputs)) => {
            for name in inputs.keys().filter(|&name| arguments.contains_key(name)) {
                let message = format!("`{name}` is both given and expanded over");
                trial.report.add(&place.at(name), Code::InvalidExpansion, message);
            }
            trial.require(|name| inputs.contains_key(name), place);
            trial.run_product(inputs, place);
        }
        Some(Expansion::Rows(MapInput::Values(rows))) => trial.run_rows(rows, place),
        Some(Expansion::Rows(_)) => {
            trial.is_partial = true;
            trial.run(place);
        }
    }
}

/// One set of arguments to put before the operator's own check.
struct Trial<'a> {
    operator: &'a Operator,
    arguments: Object,
    /// Whether some are left out, being faulty or known only in a run. Rules between arguments cannot be judged then.
    is_partial: bool,
    report: &'a mut Report,
}

impl Trial<'_> {
    fn knows(&mut self, name: &str, place: &Place) -> bool {
        let is_known = takes(self.operator, name);
        if !is_known {
            let of_sensors = SENSOR_KEYS.iter().filter(|_| self.operator.kind == Kind::Sensor);
            let known = self.operator.fields.iter().map(String::as_str).chain(TASK_KEYS.iter()).chain(of_sensors);
            report_unknown(name, known.filter(|&known| known != name), self.operator.name, place, self.report);
        }
        is_known
    }

    fn set_all(&mut self, arguments: &Object, place: &Place) {
        for (name, value) in arguments {
            if self.knows(name, place) {
                self.arguments.insert(name.clone(), value.clone());
            }
        }
    }

    fn require(&mut self, comes_later: impl Fn(&str) -> bool, place: &Place) {
        for name in &self.operator.required {
            if !self.arguments.contains_key(name) && !comes_later(name) {
                self.report.add(place, Code::MissingArgument, format!("{} needs `{name}`", self.operator.name));
                self.is_partial = true;
            }
        }
    }

    fn run(&mut self, place: &Place) {
        while let Err(error) = (self.operator.check)(&self.arguments) {
            let message = plainly(&error.message, self.report);
            let Some((field, _)) = error.field.and_then(|field| self.arguments.remove_entry(&field)) else {
                if !self.is_partial {
                    self.report.add(place, Code::InvalidArgument, message);
                }
                return;
            };
            self.report.add(&place.at(&field), Code::InvalidArgument, format!("`{field}`: {message}"));
            self.is_partial = true;
        }
    }

    /// Tries every listed value once, rather than every combination.
    fn run_product(&mut self, inputs: &indexmap::IndexMap<String, MapInput>, place: &Place) {
        let expand = place.at("expand");
        let mut lists = Vec::new();
        for (name, input) in inputs {
            match (self.knows(name, &expand), input) {
                (true, MapInput::Values(values)) if !values.is_empty() => lists.push((name, values)),
                _ => self.is_partial = true,
            }
        }
        let rounds = lists.iter().map(|(_, values)| values.len()).max().unwrap_or(1);
        for round in 0..rounds {
            let values = lists.iter().filter_map(|&(name, values)| Some((name.clone(), values.get(round)?.clone())));
            self.arguments.extend(values);
            self.run(place);
        }
    }

    fn run_rows(&mut self, rows: &[Value], place: &Place) {
        let (shared, list) = (self.arguments.clone(), place.at("expand_kwargs"));
        for (index, row) in rows.iter().enumerate() {
            let place = list.at(index);
            let Some(row) = row.as_object() else { continue };
            (self.arguments, self.is_partial) = (shared.clone(), false);
            self.set_all(row, &place);
            self.require(|_| false, &place);
            self.run(&place);
        }
    }
}

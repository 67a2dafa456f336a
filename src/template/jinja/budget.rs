//! Bounds the time, memory and stack that one template takes.

use std::rc::Rc;

use crate::template::{Outcome, python::Value};

/// Looking at one item, or at two bytes of text, is this much cheaper than a step.
const GLANCES_PER_STEP: u64 = 16;

/// How deep values may nest. It is past what the JSON parser allows.
const MAX_VALUE_DEPTH: usize = 160;

pub struct Budget {
    steps: u64,
    glances_left: u64,
    /// The lists and dicts that were added to, which may hold themselves or have grown past any depth.
    filled: Vec<Value>,
}

impl Budget {
    pub fn new(steps: u64) -> Self {
        Self { steps, glances_left: steps.saturating_mul(GLANCES_PER_STEP), filled: Vec::new() }
    }

    pub fn spend(&mut self, steps: usize) -> Outcome<()> {
        self.glance((steps as u64).saturating_mul(GLANCES_PER_STEP))
    }

    fn glance(&mut self, glances: u64) -> Outcome<()> {
        let refusal = || format!("rendering takes more than {} steps (DAGWIND_MAX_TEMPLATE_STEPS)", self.steps);
        self.glances_left = self.glances_left.checked_sub(glances).ok_or_else(refusal)?;
        Ok(())
    }

    /// Pays for going through the whole of a value. After this, doing so can neither take long nor recurse far.
    pub fn weigh(&mut self, value: &Value) -> Outcome<()> {
        self.weigh_at(value, 0)
    }

    fn weigh_at(&mut self, value: &Value, depth: usize) -> Outcome<()> {
        if depth > MAX_VALUE_DEPTH {
            return Err(format!("a value nests more than {MAX_VALUE_DEPTH} deep"));
        }
        self.glance(1)?;
        match value {
            Value::Seq(_, items) => items.borrow().iter().try_for_each(|item| self.weigh_at(item, depth + 1)),
            Value::Dict(dict) => dict
                .borrow()
                .pairs()
                .flat_map(|(key, item)| [key, item])
                .try_for_each(|item| self.weigh_at(item, depth + 1)),
            Value::Record(record) => record.attributes.iter().try_for_each(|(_, item)| self.weigh_at(item, depth + 1)),
            Value::Str(text) | Value::Bytes(text, _) => self.glance(text.len() as u64 / 2),
            _ => Ok(()),
        }
    }

    /// Pays for the memory of a result, unless it existed before.
    pub fn keep(&mut self, value: Value) -> Outcome<Value> {
        match &value {
            Value::Str(text) if Rc::strong_count(text) == 1 => self.glance(text.len() as u64 / 2)?,
            Value::Seq(_, items) if Rc::strong_count(items) == 1 => self.spend(2 * value.length()?)?,
            Value::Dict(dict) if Rc::strong_count(dict) == 1 => self.spend(4 * value.length()?)?,
            _ => {}
        }
        Ok(value)
    }

    pub fn note_filled(&mut self, container: &Value) {
        self.filled.push(container.clone());
    }
}

/// Emptying them one by one frees cycles, and long chains without recursion.
impl Drop for Budget {
    fn drop(&mut self) {
        for container in &self.filled {
            match container {
                Value::Seq(_, items) => drop(items.take()),
                Value::Dict(dict) => drop(dict.take()),
                _ => {}
            }
        }
    }
}

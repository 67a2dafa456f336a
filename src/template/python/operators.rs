//! Arithmetic, comparison, and reaching into values.

use std::cmp::Ordering;

use super::{Kind, Value, format, value::check_count};
use crate::template::{
    Outcome, dates,
    text::{Text, check_length},
};

#[derive(Clone, Copy, PartialEq, strum::Display)]
pub enum Operator {
    #[strum(to_string = "+")]
    Add,
    #[strum(to_string = "-")]
    Subtract,
    #[strum(to_string = "*")]
    Multiply,
    #[strum(to_string = "/")]
    Divide,
    #[strum(to_string = "//")]
    FloorDivide,
    #[strum(to_string = "%")]
    Remainder,
    #[strum(to_string = "**")]
    Power,
}

impl Operator {
    pub fn apply(self, left: &Value, right: &Value) -> Outcome<Value> {
        use Value::{Int, Seq, Str};
        if let (Ok(left), Ok(right)) = (left.int(), right.int()) {
            return self.on_integers(left, right);
        }
        if let (Ok(left), Ok(right)) = (left.float(), right.float()) {
            return self.on_floats(left, right);
        }
        match (left, self, right) {
            (Str(_), Self::Add, Str(_)) => left.concat(right),
            (Str(pattern), Self::Remainder, _) => format::percent(pattern, right).map(Into::into),
            (Seq(kind, _), Self::Add, Seq(other, _)) if kind == other => {
                check_count(left.length()? + right.length()?)?;
                Ok(Value::sequence(*kind, [left.items()?, right.items()?].concat()))
            }
            (Str(text), Self::Multiply, Int(times)) | (Int(times), Self::Multiply, Str(text)) => {
                let times = if text.is_empty() { 1 } else { saturated(*times) };
                check_length(text.len().saturating_mul(times))?;
                Ok(Value::from(text.repeat(times)).derived(text.has_caller_text()))
            }
            (Seq(kind, items), Self::Multiply, Int(times)) | (Int(times), Self::Multiply, Seq(kind, items)) => {
                let items = items.borrow();
                let length = items.len().saturating_mul(saturated(*times));
                check_count(length)?;
                Ok(Value::sequence(*kind, items.iter().cycle().take(length).cloned()))
            }
            _ => dates::operate(left, self, right)?
                .ok_or_else(|| format!("`{self}` does not work on {} and {}", left.class(), right.class())),
        }
    }

    fn on_integers(self, left: i128, right: i128) -> Outcome<Value> {
        let rounds_down = || left.checked_rem(right).map(|rest| i128::from(rest != 0 && (rest < 0) != (right < 0)));
        let result = match self {
            Self::Add => left.checked_add(right),
            Self::Subtract => left.checked_sub(right),
            Self::Multiply => left.checked_mul(right),
            Self::FloorDivide if right != 0 => rounds_down().map(|down| left / right - down),
            Self::Remainder if right != 0 => rounds_down().map(|down| left % right + down * right),
            Self::Power if right >= 0 => u32::try_from(right).ok().and_then(|power| left.checked_pow(power)),
            _ => return self.on_floats(left as f64, right as f64),
        };
        result.map(Value::Int).ok_or_else(|| format!("the result of `{self}` is too large"))
    }

    fn on_floats(self, left: f64, right: f64) -> Outcome<Value> {
        let rest = left % right;
        let rest = if rest != 0.0 && (rest < 0.0) != (right < 0.0) { rest + right } else { rest };
        Ok(Value::Float(match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Power => left.powf(right),
            _ if right == 0.0 => return Err("division by zero".into()),
            Self::Divide => left / right,
            Self::FloorDivide => ((left - rest) / right).round(),
            Self::Remainder => rest,
        }))
    }
}

/// A count that may be negative or absurd.
pub fn saturated(count: i128) -> usize {
    usize::try_from(count.max(0)).unwrap_or(usize::MAX)
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::None, Self::None) => true,
            (Self::Seq(_, left), Self::Seq(_, right)) => self.class() == other.class() && left == right,
            (Self::Dict(left), Self::Dict(right)) => {
                let (left, right) = (left.borrow(), right.borrow());
                left.pairs().len() == right.pairs().len()
                    && left.pairs().all(|(key, value)| right.get(key).as_ref() == Some(value))
            }
            (Self::Bytes(_, left), Self::Bytes(_, right)) => left == right,
            (Self::Zone(left), Self::Zone(right)) => left == right,
            _ => self.compare(other).is_ok_and(Ordering::is_eq),
        }
    }
}

impl Value {
    /// Jinja's `~`.
    pub fn concat(&self, other: &Self) -> Outcome<Self> {
        Text::default().join([self.to_text(), other.to_text()]).map(Into::into)
    }

    pub fn compare(&self, other: &Self) -> Outcome<Ordering> {
        let order = match (self, other) {
            (Self::Int(left), Self::Int(right)) => Some(left.cmp(right)),
            (Self::Str(left), Self::Str(right)) => Some(str::cmp(left, right)),
            (Self::Moment(left), Self::Moment(right)) => Some(left.since(right)?.cmp(&chrono::TimeDelta::zero())),
            (Self::Delta(left), Self::Delta(right)) => Some(left.length.cmp(&right.length)),
            (Self::Seq(_, left), Self::Seq(_, right)) => {
                let (left, right) = (left.borrow(), right.borrow());
                let difference = left.iter().zip(right.iter()).find(|(left, right)| left != right);
                return difference.map_or(Ok(left.len().cmp(&right.len())), |(left, right)| left.compare(right));
            }
            _ => self.float().ok().zip(other.float().ok()).and_then(|(left, right)| left.partial_cmp(&right)),
        };
        order.ok_or_else(|| format!("{} and {} cannot be put in order", self.class(), other.class()))
    }

    pub fn contains(&self, wanted: &Self) -> Outcome<bool> {
        match self {
            Self::Str(text) => Ok(text.contains(&**wanted.text()?)),
            Self::Dict(dict) => Ok(dict.borrow().get(wanted).is_some()),
            _ => Ok(self.items()?.contains(wanted)),
        }
    }

    /// Both `value[key]` and `value.key`, which in Jinja fall back on each other.
    pub fn item(&self, key: &Self) -> Outcome<Self> {
        let at = |length: usize| {
            let index: isize = key.int().ok()?;
            if index < 0 { length.checked_add_signed(index) } else { Some(index.unsigned_abs()) }
        };
        let name = key.text().map_or("", |name| name);
        let found = match self {
            Self::Undefined(_) | Self::Omitted => return self.is_not("a value"),
            Self::Dict(dict) => dict.borrow().get(key),
            Self::Seq(Kind::Named(names), items) if !name.is_empty() => {
                names.iter().position(|known| *known == name).and_then(|index| items.borrow().get(index).cloned())
            }
            Self::Seq(_, items) => at(items.borrow().len()).and_then(|index| items.borrow().get(index).cloned()),
            Self::Str(text) => {
                let letter = at(self.length()?).and_then(|index| text.char_indices().nth(index));
                letter.map(|(start, letter)| text.slice(start..start + letter.len_utf8()).into())
            }
            Self::Record(record) => {
                record.attributes.iter().find(|(known, _)| *known == name).map(|(_, value)| value.clone())
            }
            _ => dates::attribute(self, name),
        };
        Ok(found.unwrap_or_else(|| {
            Self::undefined(format!("this {} has no attribute or item {}", self.class(), key.repr()))
        }))
    }

    /// Follows a path such as `user.emails.0`.
    pub fn follow(&self, path: &str) -> Outcome<Self> {
        let key = |step: &str| step.parse().map_or_else(|_| step.into(), Self::Int);
        path.split_terminator('.').try_fold(self.clone(), |value, step| value.item(&key(step)))
    }

    pub fn slice(&self, [start, stop, step]: &[Self; 3]) -> Outcome<Self> {
        let step: i64 = step.given().map_or(Ok(1), Self::int)?;
        if step == 0 {
            return Err("the step of a slice cannot be zero".into());
        }
        // Both bounds are counted in the direction of travel.
        let length = self.length()? as i128;
        let bound = |bound: &Self, default: i128| {
            let index = bound.given().map(Self::int::<i64>).transpose()?.map(i128::from);
            let index = index.map(|index| if index < 0 { index + length } else { index });
            Outcome::Ok(saturated(index.map_or(default, |index| if step < 0 { length - 1 - index } else { index })))
        };
        let (start, stop) = (bound(start, 0)?, bound(stop, length)?);
        if let (Self::Str(text), 1) = (self, step) {
            let offset = |index| text.char_indices().nth(index).map_or(text.len(), |(offset, _)| offset);
            return Ok(text.slice(offset(start.min(stop))..offset(stop)).into());
        }
        let items = self.items()?;
        let travelled: Vec<_> = if step < 0 { items.into_iter().rev().collect() } else { items };
        let stride = saturated(step.unsigned_abs().into());
        let picked = travelled.into_iter().take(stop).skip(start).step_by(stride);
        match self {
            Self::Str(text) => {
                let sliced = Text::default().join(picked.map(|letter| letter.to_text()))?;
                Ok(if sliced.is_empty() { text.slice(0..0) } else { sliced }.into())
            }
            Self::Seq(Kind::Tuple, _) => Ok(Self::tuple(picked)),
            Self::Seq(..) => Ok(Self::list(picked)),
            _ => self.is_not("a string or a list"),
        }
    }
}

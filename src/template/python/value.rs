//! The values that a template works with.

use std::{cell::RefCell, rc::Rc};

use indexmap::IndexMap;

use crate::template::{
    Outcome,
    dates::{Delta, Moment, Relative, Zone},
    text::{Origin, Text},
};

/// The longest list that a template may build.
const MAX_ITEMS: usize = 1_000_000;

/// Refuses to build a list of this length, before any memory is taken.
pub fn check_count(items: usize) -> Outcome<()> {
    if items <= MAX_ITEMS { Ok(()) } else { Err(format!("a list would pass the limit of {MAX_ITEMS} items")) }
}

#[derive(Clone)]
pub enum Value {
    /// Using it is an error, with this message.
    Undefined(Rc<str>),
    /// What `a if b` gives when `b` is false: undefined, yet it prints as nothing.
    Omitted,
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Decimal(Rc<str>),
    Str(Rc<Text>),
    Bytes(Rc<Text>, Rc<[u8]>),
    Seq(Kind, Rc<RefCell<Vec<Value>>>),
    Dict(Rc<RefCell<Dict>>),
    Moment(Rc<Moment>),
    Delta(Rc<Delta>),
    Relative(Rc<Relative>),
    Zone(Zone),
    Record(Rc<Record>),
    /// An object or function of the context, by its path (`dag_run`, `macros.ds_add`), and how it prints.
    Global(Rc<str>, Rc<str>),
    /// A method that takes nothing and returns this.
    Getter(Rc<Value>),
    /// A macro, by the order in which the template defined it.
    Macro(usize),
}

/// The sequences that differ in little but how they print.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    List,
    Tuple,
    /// A tuple whose items have these names.
    Named(&'static [&'static str]),
    /// With its start, stop and step.
    Range(i64, i64, i64),
    Set,
    FrozenSet,
    /// A view of a dict, with its class.
    View(&'static str),
    /// Several XComs.
    Pulled,
}

/// Keys and values, by the `repr` of the key.
#[derive(Clone, Default)]
pub struct Dict(IndexMap<String, (Value, Value)>);

impl Dict {
    pub fn get(&self, key: &Value) -> Option<Value> {
        self.0.get(&key.repr()).map(|(_, value)| value.clone())
    }

    pub fn insert(&mut self, key: Value, value: Value) {
        self.0.insert(key.repr(), (key, value));
    }

    pub fn remove(&mut self, key: &Value) -> Option<Value> {
        self.0.shift_remove(&key.repr()).map(|(_, value)| value)
    }

    pub fn pairs(&self) -> impl ExactSizeIterator<Item = &(Value, Value)> {
        self.0.values()
    }
}

/// An object that only has attributes.
pub struct Record {
    pub printed: String,
    pub attributes: Vec<(&'static str, Value)>,
}

macro_rules! values_from {
    ($($type:ty => $make:expr,)*) => {$(
        impl From<$type> for Value {
            fn from(from: $type) -> Self {
                $make(from.into())
            }
        }
    )*};
}

values_from! {
    bool => Self::Bool,
    i32 => Self::Int,
    u32 => Self::Int,
    i64 => Self::Int,
    i128 => Self::Int,
    f64 => Self::Float,
    Text => Self::Str,
    String => |text: Text| Self::Str(text.into()),
    &str => |text: Text| Self::Str(text.into()),
    Moment => Self::Moment,
    Delta => Self::Delta,
    Relative => Self::Relative,
    Zone => Self::Zone,
    Record => Self::Record,
}

impl From<usize> for Value {
    fn from(count: usize) -> Self {
        Self::Int(count as i128)
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::None, Into::into)
    }
}

impl Value {
    pub fn undefined(message: String) -> Self {
        Self::Undefined(message.into())
    }

    pub fn sequence<T: Into<Self>>(kind: Kind, items: impl IntoIterator<Item = T>) -> Self {
        Self::Seq(kind, Rc::new(RefCell::new(items.into_iter().map(Into::into).collect())))
    }

    pub fn list<T: Into<Self>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::sequence(Kind::List, items)
    }

    pub fn tuple<T: Into<Self>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::sequence(Kind::Tuple, items)
    }

    pub fn dict<K: Into<Self>>(pairs: impl IntoIterator<Item = (K, Self)>) -> Self {
        let mut dict = Dict::default();
        pairs.into_iter().for_each(|(key, value)| dict.insert(key.into(), value));
        Self::Dict(Rc::new(RefCell::new(dict)))
    }

    /// A list of items whose number is not known beforehand.
    pub fn bounded_list<T: Into<Self>>(items: impl IntoIterator<Item = T>) -> Outcome<Self> {
        let list = Self::list(items.into_iter().take(MAX_ITEMS + 1));
        check_count(list.length()?)?;
        Ok(list)
    }

    pub fn class(&self) -> &'static str {
        match self {
            Self::Undefined(_) | Self::Omitted => "undefined",
            Self::None => "None",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Float(_) => "float",
            Self::Decimal(_) => "Decimal",
            Self::Str(_) => "str",
            Self::Bytes(..) => "bytes",
            Self::Seq(Kind::Tuple | Kind::Named(_), _) => "tuple",
            Self::Seq(Kind::Set | Kind::FrozenSet, _) => "set",
            Self::Seq(..) => "list",
            Self::Dict(_) => "dict",
            Self::Moment(_) => "datetime",
            Self::Delta(_) => "timedelta",
            Self::Relative(_) => "relativedelta",
            Self::Zone(_) => "timezone",
            Self::Record(_) | Self::Global(..) => "object",
            Self::Getter(_) => "method",
            Self::Macro(_) => "macro",
        }
    }

    /// The error for finding this value in place of what was `wanted`.
    pub fn is_not<T>(&self, wanted: &str) -> Outcome<T> {
        Err(match self {
            Self::Undefined(message) => message.to_string(),
            _ => format!("expected {wanted}, but got {}", self.class()),
        })
    }

    pub fn is_defined(&self) -> bool {
        !matches!(self, Self::Undefined(_) | Self::Omitted)
    }

    pub fn defined(self) -> Outcome<Self> {
        if let Self::Undefined(message) = self { Err(message.to_string()) } else { Ok(self) }
    }

    /// An optional argument, unless it was left out or is `None`.
    pub fn given(&self) -> Option<&Self> {
        (self.is_defined() && !matches!(self, Self::None)).then_some(self)
    }

    pub fn or(self, default: impl Into<Self>) -> Self {
        if self.is_defined() { self } else { default.into() }
    }

    pub fn is_true(&self) -> Outcome<bool> {
        Ok(match self {
            Self::Undefined(_) => return self.is_not("a value"),
            Self::None => false,
            Self::Delta(delta) => !delta.length.is_zero(),
            _ => self.float().map(|number| number != 0.0).or_else(|_| self.length().map(|n| n > 0)).unwrap_or(true),
        })
    }

    /// An optional argument that switches something on.
    pub fn flag(&self) -> bool {
        self.is_true().unwrap_or(false)
    }

    pub fn int<T: TryFrom<i128>>(&self) -> Outcome<T> {
        let number = match *self {
            Self::Bool(flag) => flag.into(),
            Self::Int(number) => number,
            _ => return self.is_not("an integer"),
        };
        T::try_from(number).map_err(|_| format!("{number} is out of range"))
    }

    pub fn float(&self) -> Outcome<f64> {
        match self {
            Self::Float(number) => Ok(*number),
            Self::Decimal(digits) => digits.parse().or_else(|_| self.is_not("a number")),
            _ => self.int::<i128>().map(|number| number as f64).or_else(|_| self.is_not("a number")),
        }
    }

    pub fn text(&self) -> Outcome<&Text> {
        if let Self::Str(text) = self { Ok(text) } else { self.is_not("a string") }
    }

    pub fn length(&self) -> Outcome<usize> {
        match self {
            Self::Omitted => Ok(0),
            Self::Str(text) => Ok(text.chars().count()),
            Self::Bytes(_, bytes) => Ok(bytes.len()),
            Self::Seq(_, items) => Ok(items.borrow().len()),
            Self::Dict(dict) => Ok(dict.borrow().pairs().len()),
            _ => self.is_not("something with a length"),
        }
    }

    /// What a loop over it yields.
    pub fn items(&self) -> Outcome<Vec<Self>> {
        match self {
            Self::Omitted => Ok(Vec::new()),
            Self::Str(text) => {
                check_count(self.length()?)?;
                Ok(text.char_indices().map(|(at, letter)| text.slice(at..at + letter.len_utf8()).into()).collect())
            }
            Self::Seq(_, items) => Ok(items.borrow().clone()),
            Self::Dict(dict) => Ok(dict.borrow().pairs().map(|(key, _)| key.clone()).collect()),
            _ => self.is_not("something to loop over"),
        }
    }

    /// The entries of a dict, or of a list of pairs.
    pub fn pairs(&self) -> Outcome<Vec<(Self, Self)>> {
        if let Self::Dict(dict) = self {
            return Ok(dict.borrow().pairs().cloned().collect());
        }
        let pair =
            |item: &Self| <[Self; 2]>::try_from(item.items()?).map(Into::into).or_else(|_| item.is_not("a pair"));
        self.items()?.iter().map(pair).collect()
    }

    pub fn has_caller_text(&self) -> bool {
        match self {
            Self::Str(text) | Self::Bytes(text, _) => text.has_caller_text(),
            Self::Seq(_, items) => items.borrow().iter().any(Self::has_caller_text),
            Self::Dict(dict) => {
                dict.borrow().pairs().any(|(key, item)| key.has_caller_text() || item.has_caller_text())
            }
            _ => false,
        }
    }

    /// A result that cannot be traced part by part: if `from_caller`, every string in it is the caller's.
    pub fn derived(self, from_caller: bool) -> Self {
        let derived = |value: &Self| value.clone().derived(true);
        match &self {
            _ if !from_caller => self,
            Self::Str(text) => Text::marked_if(true, Origin::Caller, &***text).into(),
            Self::Seq(kind, items) => Self::sequence(*kind, items.borrow().iter().map(derived)),
            Self::Dict(dict) => Self::dict(dict.borrow().pairs().map(|(key, value)| (derived(key), derived(value)))),
            _ => self,
        }
    }
}

/// Python's `int` of a float.
#[expect(clippy::cast_possible_truncation, reason = "the range is checked, and the fraction is meant to go")]
pub fn truncate(number: f64) -> Outcome<i128> {
    if number.abs() < 1e38 { Ok(number as i128) } else { Err(format!("{number:e} does not fit an integer")) }
}

//! Values from and to JSON, with the tagged types of XComs.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value as Json, json};

use super::{Kind, Value};
use crate::{
    model::{Object, python_json::Layout, run::TYPE_TAG},
    template::{
        Outcome,
        dates::{Delta, Moment, Shape},
        text::{Origin, Text, check_length},
    },
};

/// Python's `str` of a stored value.
pub fn python_str(value: &Json) -> String {
    Value::from_xcom(value, &|_| false).to_text().map(|text| text.to_string()).unwrap_or_default()
}

/// Python's `repr` of a stored value.
pub fn python_repr(value: &Json) -> String {
    Value::from_xcom(value, &|_| false).repr()
}

impl From<&Json> for Value {
    fn from(json: &Json) -> Self {
        Reader { is_callers: &|_| false, tagged: false }.read(json)
    }
}

struct Reader<'a> {
    is_callers: &'a dyn Fn(&str) -> bool,
    tagged: bool,
}

impl Reader<'_> {
    fn read(&self, json: &Json) -> Value {
        match json {
            Json::Null => Value::None,
            Json::Bool(flag) => (*flag).into(),
            Json::Number(number) => number.as_i128().map_or_else(|| number.as_f64().into(), Value::Int),
            Json::String(text) => self.text(text).into(),
            Json::Array(items) => Value::list(items.iter().map(|item| self.read(item))),
            Json::Object(fields) => self
                .read_tagged(fields)
                .unwrap_or_else(|| Value::dict(fields.iter().map(|(key, value)| (self.text(key), self.read(value))))),
        }
    }

    fn text(&self, text: &str) -> Text {
        Text::marked_if((self.is_callers)(text), Origin::Caller, text)
    }

    fn read_tagged(&self, fields: &Object) -> Option<Value> {
        let (tag, value) = (fields.get(TYPE_TAG).filter(|_| self.tagged)?.as_str()?, fields.get("value")?);
        let sequence = |kind| Some(Value::sequence(kind, value.as_array()?.iter().map(|item| self.read(item))));
        let moment = |shape| Moment::from_iso(value.as_str()?, shape).ok().map(Value::from);
        match tag {
            "tuple" => sequence(Kind::Tuple),
            "set" => sequence(Kind::Set),
            "frozenset" => sequence(Kind::FrozenSet),
            "dict" => self.read(value).pairs().ok().map(Value::dict),
            "datetime" => moment(Shape::DateTime),
            "date" => moment(Shape::Date),
            "time" => moment(Shape::Time),
            "timedelta" => Delta::from_seconds(value.as_f64()?).ok().map(Value::from),
            "decimal" => value
                .as_str()
                .filter(|digits| digits.parse::<f64>().is_ok())
                .map(|digits| Value::Decimal(digits.into())),
            "bytes" => {
                let bytes = BASE64_STANDARD.decode(value.as_str()?).ok()?;
                Some(Value::Bytes(self.text(&String::from_utf8_lossy(&bytes)).into(), bytes.into()))
            }
            _ => None,
        }
    }
}

impl Value {
    /// Reads a stored value, marking the strings that `is_callers` recognises.
    pub fn from_xcom(json: &Json, is_callers: &dyn Fn(&str) -> bool) -> Self {
        Reader { is_callers, tagged: true }.read(json)
    }

    pub fn to_xcom(&self) -> Outcome<Json> {
        let tagged = |tag: &str, value: Json| json!({TYPE_TAG: tag, "value": value});
        Ok(match self {
            Self::Seq(Kind::Tuple, items) => {
                tagged("tuple", items.borrow().iter().map(Self::to_xcom).collect::<Outcome<_>>()?)
            }
            Self::Dict(dict) if dict.borrow().get(&TYPE_TAG.into()).is_some() => tagged(
                "dict",
                Self::list(self.pairs()?.into_iter().map(|(key, value)| Self::list([key, value]))).to_xcom()?,
            ),
            Self::Moment(moment) => tagged(moment.shape.class(), moment.isoformat("T").into()),
            Self::Delta(delta) => tagged("timedelta", delta.seconds().into()),
            Self::Decimal(digits) => tagged("decimal", (**digits).into()),
            Self::Bytes(_, bytes) => tagged("bytes", BASE64_STANDARD.encode(bytes).into()),
            _ => self.json_with(&Self::to_xcom)?,
        })
    }

    /// What `json.dumps` accepts.
    fn to_json(&self) -> Outcome<Json> {
        self.json_with(&Self::to_json)
    }

    fn json_with(&self, inner: &dyn Fn(&Self) -> Outcome<Json>) -> Outcome<Json> {
        Ok(match self {
            Self::None => Json::Null,
            Self::Bool(flag) => (*flag).into(),
            Self::Int(_) => self.int::<i64>().map(Json::from).or_else(|_| self.int::<u64>().map(Json::from))?,
            Self::Float(number) if number.is_finite() => (*number).into(),
            Self::Str(text) => (***text).into(),
            Self::Seq(Kind::List | Kind::Tuple | Kind::Pulled, items) => {
                items.borrow().iter().map(inner).collect::<Outcome<_>>()?
            }
            Self::Dict(dict) => {
                let field = |(key, value): &(Self, Self)| match key.to_json()? {
                    Json::String(key) => Ok((key, inner(value)?)),
                    other => Ok((other.to_string(), inner(value)?)),
                };
                Json::Object(dict.borrow().pairs().map(field).collect::<Outcome<_>>()?)
            }
            _ => return self.is_not("a value that JSON can hold"),
        })
    }

    /// `json.dumps`. `indent` is a number of spaces or the text itself.
    pub fn dumps(&self, indent: &Self, mut layout: Layout, separators: &Self) -> Outcome<String> {
        let json = self.to_json()?;
        if let Some(indent) = indent.given() {
            let spaces = || indent.int::<u8>().map(|width| " ".repeat(width.into()));
            layout.indent = Some(indent.text().map(|text| text.to_string()).or_else(|_| spaces())?);
            layout.item_separator = ",".into();
        }
        if let Some(separators) = separators.given() {
            let (item, key) = Self::list([separators.clone()]).pairs()?.remove(0);
            (layout.item_separator, layout.key_separator) = (item.text()?.to_string(), key.text()?.to_string());
        }
        let spacing = layout.item_separator.len() + layout.key_separator.len();
        check_length(padding(&json, layout.indent.as_ref().map_or(0, String::len), spacing))?;
        Ok(layout.dumps(&json))
    }
}

/// About how many bytes the layout adds, given those for each level and those that each item has at this level.
fn padding(json: &Json, indent: usize, here: usize) -> usize {
    let inner = |item| padding(item, indent, here + indent);
    match json {
        Json::Array(items) => items.iter().map(inner).fold(here, usize::saturating_add),
        Json::Object(fields) => fields.values().map(inner).fold(here, usize::saturating_add),
        _ => here,
    }
}

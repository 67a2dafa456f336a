//! Python's `str` and `repr`.

use std::sync::LazyLock;

use regex::Regex;

use super::{Kind, Value};
use crate::{
    model::python_json,
    template::{
        Outcome,
        text::{Origin, Text},
    },
};

static UNPRINTABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[\p{C}\p{Z}--\x20]").expect("a valid pattern"));

impl Value {
    /// Python's `str`. A printed list or dict that holds any caller text is the caller's as a whole.
    pub fn to_text(&self) -> Outcome<Text> {
        Ok(match self {
            Self::Undefined(_) => return self.is_not("a value"),
            Self::Omitted => Text::default(),
            Self::Str(text) => Text::clone(text),
            Self::Int(_) | Self::Float(_) => number_text(self.repr()),
            Self::Decimal(digits) => number_text(digits.to_string()),
            Self::Moment(moment) => moment.isoformat(" ").into(),
            Self::Delta(delta) => delta.printed().into(),
            Self::Zone(zone) => zone.name().into(),
            _ => self.repr_text(),
        })
    }

    pub fn repr_text(&self) -> Text {
        Text::marked_if(self.has_caller_text(), Origin::Caller, self.repr())
    }

    pub fn repr(&self) -> String {
        match self {
            Self::Undefined(_) | Self::Omitted => "Undefined".into(),
            Self::None => "None".into(),
            Self::Bool(flag) => if *flag { "True" } else { "False" }.into(),
            Self::Int(number) => number.to_string(),
            Self::Float(number) => python_json::float(*number),
            Self::Decimal(digits) => format!("Decimal('{digits}')"),
            Self::Str(text) => quoted(text, |letter| UNPRINTABLE.is_match(letter.encode_utf8(&mut [0; 4]))),
            Self::Bytes(_, bytes) => {
                format!("b{}", quoted(&bytes.iter().copied().map(char::from).collect::<String>(), |_| true))
            }
            Self::Seq(kind, items) => sequence(*kind, &items.borrow()),
            Self::Dict(dict) => {
                let dict = dict.borrow();
                let pairs: Vec<_> =
                    dict.pairs().map(|(key, value)| format!("{}: {}", key.repr(), value.repr())).collect();
                format!("{{{}}}", pairs.join(", "))
            }
            Self::Moment(moment) => moment.repr(),
            Self::Delta(delta) => delta.repr(),
            Self::Relative(relative) => relative.repr(),
            Self::Zone(zone) => zone.repr(),
            Self::Record(record) => record.printed.clone(),
            Self::Global(_, printed) => printed.to_string(),
            Self::Getter(_) => "<method>".into(),
            Self::Macro(_) => "<Macro>".into(),
        }
    }
}

pub fn number_text(number: String) -> Text {
    let is_negative = number.strip_prefix('-').is_some_and(|digits| digits.parse().is_ok_and(f64::is_finite));
    Text::marked_if(is_negative, Origin::Negative, number)
}

fn sequence(kind: Kind, items: &[Value]) -> String {
    let inside = || items.iter().map(Value::repr).collect::<Vec<_>>().join(", ");
    match (kind, items.len()) {
        (Kind::List, _) => format!("[{}]", inside()),
        (Kind::Tuple, 1) => format!("({},)", inside()),
        (Kind::Tuple | Kind::Named(_), _) => format!("({})", inside()),
        (Kind::Range(start, stop, 1), _) => format!("range({start}, {stop})"),
        (Kind::Range(start, stop, step), _) => format!("range({start}, {stop}, {step})"),
        (Kind::Set, 0) => "set()".into(),
        (Kind::Set, _) => format!("{{{}}}", inside()),
        (Kind::FrozenSet, 0) => "frozenset()".into(),
        (Kind::FrozenSet, _) => format!("frozenset({{{}}})", inside()),
        (Kind::View(class), _) => format!("{class}([{}])", inside()),
        (Kind::Pulled, 1) => "LazySelectSequence([1 item])".into(),
        (Kind::Pulled, count) => format!("LazySelectSequence([{count} items])"),
    }
}

/// `is_escaped` decides for the characters outside ASCII.
fn quoted(text: &str, is_escaped: impl Fn(char) -> bool) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let mut written = String::from(quote);
    for letter in text.chars() {
        match (letter, u32::from(letter)) {
            ('\n' | '\r' | '\t' | '\\', _) => written.extend(letter.escape_default()),
            _ if letter == quote => written.extend(['\\', quote]),
            (' '..='~', _) => written.push(letter),
            (_, 0x80..) if !is_escaped(letter) => written.push(letter),
            (_, code @ ..=0xff) => written += &format!("\\x{code:02x}"),
            (_, code @ ..=0xffff) => written += &format!("\\u{code:04x}"),
            (_, code) => written += &format!("\\U{code:08x}"),
        }
    }
    written.push(quote);
    written
}

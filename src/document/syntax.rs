//! From bytes to plain values, and from a path among those values back to a line. JSON is read as the YAML it is.

use std::{borrow::Cow, fmt, sync::LazyLock};

use regex::{Captures, Regex, bytes::RegexSet};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use serde_saphyr::{
    Error, ExternalMessageSource, MessageFormatter, Options, Spanned, UserMessageFormatter, budget::BudgetBreach,
    granit_parser::ErrorKind,
};

use super::{
    Code, Problem, Source,
    fields::{ODD_BLANK, current_name, is_odd_blank},
};
use crate::model::{
    Object,
    json_input::pass_over_scalars,
    limits::{InputLimits, within},
};

pub(super) const SIZE_SETTING: &str = "DAGWIND_MAX_BODY_BYTES";
const MAX_DEPTH: usize = 48;

/// Why a text cannot be read as YAML.
#[derive(Debug)]
pub struct Misread {
    pub line: Option<u32>,
    code: Code,
    pub message: String,
}

/// Whether a YAML or JSON file in a folder of DAGs is meant as one. A document with a syntax error still is.
pub fn is_document(bytes: &[u8]) -> bool {
    static KEYS: LazyLock<RegexSet> = LazyLock::new(|| {
        let key = |name| format!(r#"(?m-u)(^|[\s{{,\xBF\xFE\xFF])["']?{name}["']?\s*:"#);
        RegexSet::new(["dag_id", "tasks", "operator"].map(key)).expect("the patterns are valid")
    });
    // Without its zero bytes UTF-16 matches too, and so gets its error instead of being passed over.
    let bytes: Vec<u8> = bytes.iter().copied().filter(|&byte| byte != 0).collect();
    KEYS.matches(&bytes).matched_all()
}

pub fn decode(bytes: &[u8]) -> Result<&str, String> {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.map(|text| text.trim_start_matches('\u{feff}'))
        .ok_or_else(|| "it is not UTF-8 text (it may be UTF-16 or a Windows code page); save it as UTF-8".to_owned())
}

pub fn with_line_feeds(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

pub(super) fn parse<'a>(bytes: &'a [u8], source: &Source) -> Result<(&'a str, Object), Problem> {
    let problem = |line, code, message| Problem { file: source.file.to_owned(), line, code, message };
    within("the document's size, in bytes,", bytes.len(), source.limits.max_body_bytes, SIZE_SETTING)
        .map_err(|message| problem(None, Code::LimitExceeded, message))?;
    let text = decode(bytes).map_err(|message| problem(None, Code::Encoding, message))?;
    match read_yaml(text, source.limits) {
        Ok(Value::Object(written)) => Ok((text, written)),
        Ok(_) => {
            let message = format!("a DAG document is a mapping with `dag_id` and `tasks`{}", hint(text, 1));
            Err(problem(None, Code::Syntax, message))
        }
        Err(Misread { line, code, message }) => Err(problem(line, code, message)),
    }
}

pub fn read_yaml<T: DeserializeOwned>(text: &str, limits: &InputLimits) -> Result<T, Misread> {
    // A last line of `---` starts a second document, but one that says nothing.
    let text = text.trim_end().strip_suffix("---").filter(|rest| rest.ends_with(['\n', '\r'])).unwrap_or(text);
    serde_saphyr::from_str_with_options(&escape_for_yaml(text), options(limits)).map_err(|error| {
        let line = error.location().and_then(|location| u32::try_from(location.line()).ok());
        let (code, message) = explain(&error, limits);
        let hint = if code == Code::Syntax { hint(text, line.unwrap_or(1) as usize) } else { String::new() };
        Misread { line, code, message: message + &hint }
    })
}

/// A JSON string may hold a few characters as they are that YAML takes only as escapes.
fn escape_for_yaml(text: &str) -> Cow<'_, str> {
    static UNPRINTABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[\x7F-\x9F\uFFFE\uFFFF]").expect("the pattern is valid"));
    if serde_json::from_str::<IgnoredAny>(text).is_err() {
        return text.into();
    }
    let escape = |found: &Captures| found[0].encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect::<String>();
    UNPRINTABLE.replace_all(text, escape)
}

fn explain(error: &Error, limits: &InputLimits) -> (Code, String) {
    if is_too_deep(error) {
        return (Code::LimitExceeded, format!("values are nested past the limit of {MAX_DEPTH} levels"));
    }
    if error.budget_breach().is_some() {
        let (values, bytes) = (limits.max_values(), limits.max_body_bytes);
        let limit = format!("{values} values or {bytes} bytes ({SIZE_SETTING})");
        return (Code::LimitExceeded, format!("with any aliases filled in, it is past the limit of {limit}"));
    }
    // The parser's own words for these repeat the value, which may be a password.
    let message = match error.original_error() {
        Error::UnsupportedTag { .. } => "a value that starts with `!` needs quotes around it".to_owned(),
        Error::NonFiniteFloat { .. } => "a value is not a finite number; put it in quotes if it is text".to_owned(),
        _ => UserMessageFormatter.format_message(error).into(),
    };
    (Code::Syntax, message)
}

/// The parser often stumbles one line after the slip.
fn hint(text: &str, line: usize) -> String {
    let nearby: Vec<&str> = text.lines().skip(line.saturating_sub(2)).take(line.min(2)).collect();
    nearby.into_iter().rev().find_map(likely_slip).map(|slip| format!("; {slip}")).unwrap_or_default()
}

fn likely_slip(line: &str) -> Option<&'static str> {
    let content = line.trim_start();
    let value = content.split_once(": ").map_or("", |(_, value)| value.trim_start());
    let is_plain = !value.starts_with(['"', '\'', '{', '[']);
    if line.contains(is_odd_blank) {
        Some(ODD_BLANK)
    } else if line[..line.len() - content.len()].contains('\t') && !content.starts_with('"') {
        Some("indent with plain spaces, not tabs")
    } else if content.starts_with("//") {
        Some("a comment starts with `#`, not `//`")
    } else if line.starts_with("```") {
        Some("remove the lines of ``` that came with the pasted text")
    } else if value.starts_with('"') && value.contains(r":\") && !value.contains(r"\\") {
        Some(r"between double quotes, write each `\` twice")
    } else if value.starts_with("{{") || value.starts_with(['*', '@']) || (is_plain && value.contains(": ")) {
        Some("a value that starts with `{{`, `*` or `@`, or holds `: `, needs quotes around it")
    } else {
        None
    }
}

/// The scanner reads brackets ahead of the budget, and so has a refusal of its own.
fn is_too_deep(error: &Error) -> bool {
    if let Error::ExternalMessage { source, .. } = error.original_error()
        && let ExternalMessageSource::Parser(scanned) = &**source
    {
        return matches!(scanned.kind(), ErrorKind::RecursionLimitExceeded);
    }
    matches!(error.budget_breach(), Some(BudgetBreach::Depth { .. }))
}

fn options(limits: &InputLimits) -> Options {
    let values = limits.max_values();
    serde_saphyr::options! {
        // `no`, `010` and `2027_01` are names and codes far more often than they are a boolean or numbers.
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        allow_numeric_underscores: false,
        reject_unsupported_tags: true,
        with_snippet: false,
        emit_comments: false,
        // The budget counts copies too, and its refusal is the one that is explained.
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: usize::MAX },
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_events: values,
            max_nodes: values,
            max_aliases: values,
            max_anchors: values,
            max_merge_keys: values,
            max_recorded_anchor_events: values,
            max_recorded_anchor_bytes: limits.max_body_bytes,
            max_total_scalar_bytes: limits.max_body_bytes,
            // Thousands of tasks may share one anchor.
            enforce_alias_anchor_ratio: false,
        },
    }
}

/// The keys and items of a document, each with its line.
#[derive(Default)]
pub(super) struct Outline(Vec<(String, u64, Outline)>);

impl Outline {
    pub fn of(text: &str, limits: &InputLimits) -> Self {
        read_yaml(text, limits).unwrap_or_default()
    }

    /// The line of the last step of the path that was written.
    pub fn line(&self, path: &[String]) -> Option<u32> {
        let (step, rest) = path.split_first()?;
        let (_, line, inner) = self.0.iter().find(|(key, ..)| key == step || current_name(key) == step)?;
        inner.line(rest).or_else(|| u32::try_from(*line).ok().filter(|&line| line > 0))
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any value")
    }

    pass_over_scalars!();

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.push((self.0.len().to_string(), item.referenced.line(), item.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, inner)) = entries.next_entry::<Spanned<String>, Self>()? {
            self.0.push((key.value, key.defined.line(), inner));
        }
        Ok(self)
    }
}

//! Caller text in YAML or JSON. It is kept out of the parser's sight, and put into the strings that come out.

use serde_json::Value;

use super::{Refusal, Segment, consists_of, is_word_letter};
use crate::model::{Object, dag::digest, python_json};

pub fn quote(segments: &[Segment]) -> Result<String, Refusal> {
    // No segment can hold the digest of them all.
    let tag = format!("x{}", &digest(segments.iter().map(Segment::text).collect::<String>().as_bytes())[..24]);
    let (mut masked, mut hidden) = (String::new(), Vec::new());
    for segment in segments {
        let text = segment.text();
        let is_callers = !matches!(segment, Segment::Author(_));
        if is_callers && begins_syntax(&masked) {
            return Err(Refusal("it would be part of a YAML anchor, tag or escape"));
        }
        if is_callers && !is_plain(text) {
            let is_bare_json = matches!(segment, Segment::Json(_)) && !masked.ends_with(['"', '\'']);
            masked += &format!("{tag}{}{tag}", hidden.len());
            hidden.push((text, is_bare_json));
        } else {
            masked += text;
        }
    }
    if hidden.is_empty() {
        return Ok(masked);
    }
    // Kubernetes reads YAML 1.1, in which a file mode such as 0644 is octal.
    let options = serde_saphyr::options! { legacy_octal_numbers: true };
    let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(&masked, options)
        .map_err(|_| Refusal("the manifest is not valid YAML or JSON with a string in its place"))?;
    let filler = Filler { tag, hidden };
    let documents = documents.into_iter().map(|document| filler.fill(document).map(|filled| filled.to_string()));
    // JSON is YAML too, once the characters that YAML forbids or takes for line breaks are escaped.
    let json = documents.collect::<Result<Vec<_>, _>>()?.join("\n---\n");
    Ok(python_json::escape(&json, |letter| {
        matches!(letter, '\x7f'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
    }))
}

/// Whether the next characters would continue an escape, or the name of an anchor, alias or tag.
fn begins_syntax(before: &str) -> bool {
    let is_escape = (before.len() - before.trim_end_matches('\\').len()) % 2 == 1;
    let stem = before.trim_end_matches(is_word_letter);
    let lead = stem.trim_end_matches(['&', '*', '!']);
    is_escape || (lead.len() < stem.len() && lead.trim_end_matches(' ').ends_with([':', '-', '[', '{', ',']))
}

fn is_plain(text: &str) -> bool {
    let is_whole = text.trim_start_matches(['-', '/']).starts_with(is_word_letter) && !text.starts_with("--");
    is_whole && consists_of(text, "./:@+=-") && !text.ends_with(':')
}

struct Filler<'a> {
    tag: String,
    /// Each text, and whether it is JSON that stands outside quotes.
    hidden: Vec<(&'a str, bool)>,
}

impl Filler<'_> {
    fn fill(&self, value: Value) -> Result<Value, Refusal> {
        Ok(match value {
            Value::String(text) => self.whole_json(&text).unwrap_or_else(|| self.fill_text(&text).into()),
            Value::Array(items) => items.into_iter().map(|item| self.fill(item)).collect::<Result<_, _>>()?,
            Value::Object(fields) => {
                let mut filled = Object::new();
                for (key, field) in fields {
                    if filled.insert(self.fill_text(&key), self.fill(field)?).is_some() {
                        return Err(Refusal("as a key it would replace another"));
                    }
                }
                filled.into()
            }
            other => other,
        })
    }

    fn hidden(&self, index: &str) -> Option<(&str, bool)> {
        self.hidden.get(index.parse::<usize>().ok()?).copied()
    }

    fn whole_json(&self, text: &str) -> Option<Value> {
        let (json, is_bare_json) = self.hidden(text.strip_prefix(&self.tag)?.strip_suffix(&self.tag)?)?;
        serde_json::from_str(json).ok().filter(|_| is_bare_json)
    }

    fn fill_text(&self, text: &str) -> String {
        let parts = text.split(&self.tag).enumerate();
        parts
            .map(|(position, part)| self.hidden(part).filter(|_| position % 2 == 1).map_or(part, |(text, _)| text))
            .collect()
    }
}

//! Caller text in HTML and in Slack's markup.

use super::Segment;

pub fn escape_for_slack(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub fn escape_html(text: &str) -> String {
    escape_for_slack(text).replace('\'', "&#39;").replace('"', "&#34;")
}

/// What the author has escaped already, with `| e`, is not escaped twice.
pub fn quote(segments: &[Segment], escape: fn(&str) -> String) -> String {
    let restore = |text: String, entity: &&str| text.replace(&format!("&amp;{entity}"), &format!("&{entity}"));
    let quoted = |segment: &Segment| match segment {
        Segment::Author(text) => text.clone(),
        caller => ["lt;", "gt;", "#39;", "#34;", "amp;"].iter().fold(escape(caller.text()), restore),
    };
    segments.iter().map(quoted).collect()
}

/// Escapes the markup in a segment that goes on to be quoted as JSON.
pub fn for_slack_json(segment: &Segment) -> Segment {
    match segment {
        Segment::Author(_) => segment.clone(),
        Segment::Caller(_) => Segment::Caller(quote(std::slice::from_ref(segment), escape_for_slack)),
        // `tojson` spells the three characters as `\u003c` and so on, which Slack reads as the characters.
        Segment::Json(json) => {
            let spelt_out = serde_json::from_str::<serde_json::Value>(json).map(|value| value.to_string());
            Segment::Json(escape_for_slack(spelt_out.as_ref().unwrap_or(json)))
        }
    }
}

//! Caller text in a container's command, arguments and variables, where `$(NAME)` would read any of its variables.

use super::{Refusal, Segment};

/// Kubernetes turns `$$` into `$`, and expands nothing that follows it.
pub fn quote(segments: &[Segment]) -> Result<String, Refusal> {
    let mut joined = String::new();
    for segment in segments {
        match segment {
            Segment::Author(text) => joined += text,
            _ if continues_reference(&joined, segment.text()) => {
                return Err(Refusal("it would be part of a `$(NAME)`, which Kubernetes expands"));
            }
            _ => joined += &segment.text().replace('$', "$$"),
        }
    }
    Ok(joined)
}

fn continues_reference(before: &str, text: &str) -> bool {
    let unescaped = before.replace("$$", "");
    let is_inside_name = unescaped.rsplit_once("$(").is_some_and(|(_, name)| !name.contains([')', ' ']));
    is_inside_name || (unescaped.ends_with('$') && text.starts_with(['$', '(']))
}

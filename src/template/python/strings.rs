//! The methods of `str`.

use super::{Args, Kind, Value, format, operators::saturated};
use crate::template::{
    Outcome,
    text::{Text, check_length},
};

pub type Method = fn(&Text, Args) -> Outcome<Value>;

pub fn method(name: &str) -> Option<Method> {
    Some(match name {
        "upper" => |text, args| args.none(text.map(str::to_uppercase)?),
        "lower" | "casefold" => |text, args| args.none(text.map(str::to_lowercase)?),
        "title" => |text, args| args.none(capitalized(text, is_uncased)),
        "swapcase" => |text, args| args.none(text.map(|text| text.chars().map(other_case).collect())?),
        "istitle" => |text, args| {
            args.none(text.contains(char::is_uppercase) && capitalized(text, is_uncased) == text.clone().into())
        },
        "capitalize" => |text, args| args.none(capitalized(text, |_| false)),
        "strip" => |text, args| strip(text, args, |text, goes| text.trim_matches(goes)),
        "lstrip" => |text, args| strip(text, args, |text, goes| text.trim_start_matches(goes)),
        "rstrip" => |text, args| strip(text, args, |text, goes| text.trim_end_matches(goes)),
        "removeprefix" => {
            |text, args| Ok(text.narrow(text.strip_prefix(&**args.one("prefix")?.text()?).unwrap_or(text)).into())
        }
        "removesuffix" => {
            |text, args| Ok(text.narrow(text.strip_suffix(&**args.one("suffix")?.text()?).unwrap_or(text)).into())
        }
        "replace" => |text, args| {
            let [old, new, count] = args.bind(["old", "new", "count"])?;
            Ok(text.replace(old.text()?, new.text()?, limit(&count)?)?.into())
        },
        "split" => |text, args| split(text, args, false),
        "rsplit" => |text, args| split(text, args, true),
        "splitlines" => |text, args| args.none(Value::bounded_list(text.lines().map(|line| text.narrow(line)))?),
        "partition" => |text, args| partition(text, args, |text, separator| text.find(separator).ok_or(text.len())),
        "rpartition" => |text, args| partition(text, args, |text, separator| text.rfind(separator).ok_or(0)),
        "join" => {
            |text, args| Ok(text.join(args.one("items")?.items()?.iter().map(|item| item.text().cloned()))?.into())
        }
        "format" => |text, args| format::braces(text, args).map(Into::into),
        "startswith" => |text, args| has_affix(text, args, |text, prefix| text.starts_with(prefix)),
        "endswith" => |text, args| has_affix(text, args, |text, suffix| text.ends_with(suffix)),
        "find" => |text, args| Ok(find(text, args, |text, part| text.find(part))?.map_or(Value::Int(-1), Into::into)),
        "rfind" => |text, args| Ok(find(text, args, |text, part| text.rfind(part))?.map_or(Value::Int(-1), Into::into)),
        "index" => |text, args| Ok(find(text, args, |text, part| text.find(part))?.ok_or(NOT_FOUND)?.into()),
        "rindex" => |text, args| Ok(find(text, args, |text, part| text.rfind(part))?.ok_or(NOT_FOUND)?.into()),
        "count" => {
            |text, args| window(text, args).and_then(|(text, part, _)| Ok(text.matches(&**part.text()?).count().into()))
        }
        "ljust" => |text, args| pad(text, args, |_, _| 0),
        "rjust" => |text, args| pad(text, args, |missing, _| missing),
        "center" => |text, args| pad(text, args, |missing, width| missing / 2 + (missing & width & 1)),
        "zfill" => zfill,
        "encode" => |text, args| require_utf8(args).map(|()| Value::Bytes(text.clone().into(), text.as_bytes().into())),
        "isdigit" | "isdecimal" | "isnumeric" => |text, args| args.none(consists_of(text, char::is_numeric)),
        "isalpha" => |text, args| args.none(consists_of(text, char::is_alphabetic)),
        "isalnum" => |text, args| args.none(consists_of(text, char::is_alphanumeric)),
        "isspace" => |text, args| args.none(consists_of(text, char::is_whitespace)),
        "isascii" => |text, args| args.none(text.is_ascii()),
        "islower" => |text, args| args.none(text.contains(char::is_lowercase) && !text.contains(char::is_uppercase)),
        "isupper" => |text, args| args.none(text.contains(char::is_uppercase) && !text.contains(char::is_lowercase)),
        _ => return None,
    })
}

const NOT_FOUND: &str = "the string does not hold that text";

/// Upper case at the start and after each character that `ends_word`, lower case elsewhere.
pub fn capitalized(text: &Text, ends_word: fn(char) -> bool) -> Value {
    let (mut changed, mut starts_word) = (String::new(), true);
    for letter in text.chars() {
        if starts_word {
            changed.extend(letter.to_uppercase())
        } else {
            changed.extend(letter.to_lowercase())
        }
        starts_word = ends_word(letter);
    }
    Value::from(changed).derived(text.has_caller_text())
}

/// A count in which a negative number means "all".
pub fn limit(count: &Value) -> Outcome<usize> {
    Ok(count.given().map(Value::int::<i128>).transpose()?.filter(|&count| count >= 0).map_or(usize::MAX, saturated))
}

/// Checks the arguments of `encode` and `decode`.
pub fn require_utf8(args: Args) -> Outcome<()> {
    let [encoding, _] = args.bind(["encoding", "errors"])?;
    let is_utf8 = encoding.or("utf8").text()?.to_lowercase().replace(['-', '_'], "") == "utf8";
    if is_utf8 { Ok(()) } else { Err("the only encoding here is UTF-8".into()) }
}

fn is_uncased(letter: char) -> bool {
    !letter.is_uppercase() && !letter.is_lowercase()
}

fn other_case(letter: char) -> String {
    if letter.is_uppercase() { letter.to_lowercase().collect() } else { letter.to_uppercase().collect() }
}

fn consists_of(text: &str, class: fn(char) -> bool) -> bool {
    !text.is_empty() && text.chars().all(class)
}

fn strip(text: &Text, args: Args, trim: for<'a> fn(&'a str, &dyn Fn(char) -> bool) -> &'a str) -> Outcome<Value> {
    let chars = args.one("chars")?;
    let chars = chars.given().map(Value::text).transpose()?;
    Ok(text.narrow(trim(text, &|letter| chars.map_or(letter.is_whitespace(), |chars| chars.contains(letter)))).into())
}

fn split(text: &Text, args: Args, from_right: bool) -> Outcome<Value> {
    let [separator, most] = args.bind(["sep", "maxsplit"])?;
    let count = limit(&most)?.saturating_add(1);
    let parts: Box<dyn Iterator<Item = &str>> = match separator.given().map(Value::text).transpose()? {
        Some(separator) if separator.is_empty() => return Err("the separator is empty".into()),
        Some(separator) if from_right => Box::new(text.rsplitn(count, &**separator)),
        Some(separator) => Box::new(text.splitn(count, &**separator)),
        None => Box::new(words(text, count, from_right)),
    };
    let mut parts = Value::bounded_list(parts.map(|part| text.narrow(part)))?.items()?;
    if from_right {
        parts.reverse();
    }
    Ok(Value::list(parts))
}

/// At most `count` words, of which the last is all that is left.
fn words(mut rest: &str, count: usize, from_right: bool) -> impl Iterator<Item = &str> {
    (1..=count).map_while(move |number| {
        let text = if from_right { rest.trim_end() } else { rest.trim_start() };
        let parts = match from_right {
            _ if number == count => None,
            true => text.rsplit_once(char::is_whitespace).map(|(rest, word)| (word, rest)),
            false => text.split_once(char::is_whitespace),
        };
        let word;
        (word, rest) = parts.unwrap_or((text, ""));
        (!word.is_empty()).then_some(word)
    })
}

/// `locate` gives where the separator is, or else where the empty parts go.
fn partition(text: &Text, args: Args, locate: fn(&str, &str) -> Result<usize, usize>) -> Outcome<Value> {
    let separator = args.one("sep")?;
    let separator = separator.text()?;
    let (start, end) = locate(text, separator).map_or_else(|edge| (edge, edge), |at| (at, at + separator.len()));
    Ok(Value::tuple([0..start, start..end, end..text.len()].map(|range| text.slice(range))))
}

/// The part of `text` that a search looks at, what it looks for, and how many characters come before that part.
fn window(text: &Text, args: Args) -> Outcome<(String, Value, usize)> {
    let [wanted, start, end] = args.bind(["sub", "start", "end"])?;
    if start.given().or(end.given()).is_none() {
        return Ok((text.to_string(), wanted, 0));
    }
    let whole = Value::from(text.clone());
    let before = whole.slice(&[Value::None, start.given().cloned().unwrap_or(0.into()), Value::None])?.length()?;
    Ok((whole.slice(&[start, end, Value::None])?.text()?.to_string(), wanted, before))
}

fn find(text: &Text, args: Args, search: fn(&str, &str) -> Option<usize>) -> Outcome<Option<usize>> {
    let (text, wanted, before) = window(text, args)?;
    Ok(search(&text, wanted.text()?).map(|at| before + text[..at].chars().count()))
}

fn has_affix(text: &Text, args: Args, has: fn(&str, &str) -> bool) -> Outcome<Value> {
    let (text, wanted, _) = window(text, args)?;
    let choices = if let Value::Seq(Kind::Tuple, _) = wanted { wanted.items()? } else { vec![wanted] };
    choices.iter().try_fold(false, |found, choice| Ok(found || has(&text, choice.text()?))).map(Value::Bool)
}

/// `on_left` is given how many characters are missing, and the width.
fn pad(text: &Text, args: Args, on_left: fn(usize, usize) -> usize) -> Outcome<Value> {
    let from_caller = text.has_caller_text() || args.has_caller_text();
    let [width, fill] = args.bind(["width", "fillchar"])?;
    let (width, fill) = (saturated(width.int()?), fill.or(" "));
    if fill.length()? != 1 {
        return Err("the fill must be one character".into());
    }
    check_length(width)?;
    let (fill, missing) = (fill.text()?, width.saturating_sub(text.chars().count()));
    let left = on_left(missing, width);
    Ok(Value::from(fill.repeat(left) + text + &fill.repeat(missing - left)).derived(from_caller))
}

fn zfill(text: &Text, args: Args) -> Outcome<Value> {
    let width = saturated(args.one("width")?.int()?);
    check_length(width)?;
    let (sign, digits) = text.split_at(usize::from(text.starts_with(['+', '-'])));
    let zeros = "0".repeat(width.saturating_sub(text.chars().count()));
    Ok(Value::from(format!("{sign}{zeros}{digits}")).derived(text.has_caller_text()))
}

//! The files of `import` and `export`: entries by name, as JSON, YAML or `.env`.

use std::{
    collections::HashSet,
    fmt,
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, ValueEnum};
use regex::Regex;
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::Value;

use super::output::{counted, note, print_exactly, shown};
use crate::{
    document::{self, Misread, with_line_feeds},
    model::{
        Object,
        ids::check_name,
        limits::InputLimits,
        masking::{MASK, redact_extra},
    },
};

const LARGEST: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum FileFormat {
    Json,
    #[value(alias = "yml")]
    Yaml,
    Env,
}

#[derive(Args)]
pub struct EntryFile {
    /// The file, or `-` for standard input or output.
    pub file: PathBuf,
    /// By default its ending decides, and it is JSON without one of these.
    #[arg(long, alias = "format", ignore_case = true)]
    pub file_format: Option<FileFormat>,
}

impl EntryFile {
    pub fn at(file: &Path) -> Self {
        Self { file: file.into(), file_format: None }
    }

    pub fn format(&self) -> FileFormat {
        let by_ending = || FileFormat::from_str(self.file.to_str()?.rsplit_once('.')?.1, true).ok();
        self.file_format.or_else(by_ending).unwrap_or(FileFormat::Json)
    }

    /// Gives every entry to `take`, and fails with all that is wrong. A name in `.env` may carry `prefix`, as it
    /// would in a worker's environment. No message repeats a value, since it may be a secret.
    pub fn read(&self, prefix: Option<&str>, take: &mut dyn FnMut(&str, Value) -> Result<(), String>) -> Result<()> {
        let (text, format, file) = (read_text(&self.file)?, self.format(), self.file.display());
        let entries = parse(&text, format, prefix).with_context(|| file.to_string())?;
        let words: HashSet<&str> = text.split(|it: char| !it.is_alphanumeric() && !".+-_".contains(it)).collect();
        let (mut seen, mut problems) = (HashSet::new(), Vec::new());
        for (name, value) in entries {
            let exact_depth = if format == FileFormat::Yaml { 2 } else { 0 };
            let mut check = |value| {
                check_name("the name", &name)?;
                match seen.insert(name.clone()) {
                    true => check_value(&value, &words, exact_depth).and_then(|()| take(&name, value)),
                    false => Err("it is in the file twice".into()),
                }
            };
            problems.extend(check(value).err().map(|cause| format!("\n{file}: `{name:.60}`: {cause}")));
        }
        ensure!(problems.is_empty(), "nothing was imported:{}", problems.concat());
        Ok(())
    }

    /// A new file can be read only by its owner.
    pub fn write(&self, entries: &Object, thing: &str) -> Result<()> {
        let text = match self.format() {
            FileFormat::Json => serde_json::to_string_pretty(entries)? + "\n",
            FileFormat::Yaml => serde_saphyr::to_string(entries)?,
            FileFormat::Env => {
                entries.iter().map(|(name, value)| env_line(name, &shown(value))).collect::<Result<_>>()?
            }
        };
        if self.file == Path::new("-") {
            return print_exactly(&text);
        }
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&self.file);
        let written = file.and_then(|mut file| io::Write::write_all(&mut file, text.as_bytes()));
        written.with_context(|| format!("cannot write {}", self.file.display()))?;
        note(&format!("Exported {} to {}.", counted(entries.len(), thing), self.file.display()));
        Ok(())
    }
}

/// `-` is standard input.
pub fn read_text(path: &Path) -> Result<String> {
    let read = || -> Result<String> {
        let source: Box<dyn Read> =
            if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(fs::File::open(path)?) };
        let mut bytes = Vec::new();
        source.take(LARGEST as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= LARGEST, "it is larger than the limit of {} MiB", LARGEST >> 20);
        Ok(document::decode(&bytes).map_err(anyhow::Error::msg)?.into())
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn parse(text: &str, format: FileFormat, prefix: Option<&str>) -> Result<Vec<(String, Value)>> {
    ensure!(!text.trim().is_empty(), "it is empty");
    match format {
        FileFormat::Json => match serde_json::from_str::<Entries>(text) {
            Ok(entries) => Ok(entries.0),
            Err(error) if error.is_data() => bail!("it must be a JSON object, with an entry under each name"),
            Err(error) => bail!("it is not valid JSON: {error}"),
        },
        FileFormat::Yaml => {
            let limits = InputLimits { max_body_bytes: LARGEST, ..InputLimits::DEFAULT };
            let entries = document::read_yaml::<Entries>(text, &limits);
            entries.map(|entries| entries.0).map_err(|Misread { line, message, .. }| {
                anyhow!("{}{message}", line.map(|line| format!("line {line}: ")).unwrap_or_default())
            })
        }
        FileFormat::Env => {
            let text = with_line_feeds(text);
            // Files that were joined with `cat` each bring their byte order mark.
            let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}').trim()).zip(1..);
            let lines = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
            lines.map(|(line, number)| env_entry(line, prefix).with_context(|| format!("line {number}"))).collect()
        }
    }
}

fn env_entry(line: &str, prefix: Option<&str>) -> Result<(String, Value)> {
    let (name, value) = line.split_once('=').context("it is not NAME=VALUE")?;
    let (name, value) = (name.strip_prefix("export ").unwrap_or(name).trim(), value.trim());
    let value = match value.chars().next() {
        Some(quote @ ('"' | '\'')) => unquote(value, quote)?,
        _ if value.contains(" #") || value.contains("\t#") => {
            bail!("` #` may start a comment; put the value in quotes, and comments on lines of their own")
        }
        _ => value.into(),
    };
    Ok((prefix.and_then(|prefix| name.strip_prefix(prefix)).map_or_else(|| name.into(), str::to_lowercase), value))
}

/// Between double quotes, JSON's escapes apply. A comment may follow.
fn unquote(value: &str, quote: char) -> Result<Value> {
    static COMMENTED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"^("(?:[^"\\]|\\.)*"|'[^']*')\s+#.*"#).expect("the pattern is valid"));
    let value = COMMENTED.replace(value, "$1");
    ensure!(!is_like_windows_path(&value), r"between double quotes `\` starts an escape; put a path in single quotes");
    let inside = value[1..].strip_suffix(quote);
    let inside = inside.context(r"the value's closing quote does not end the line; write a line break as `\n`")?;
    Ok(serde_json::from_str(&value).unwrap_or_else(|_| inside.into()))
}

/// Such as `"C:\new"`, which may as well hold a line break.
fn is_like_windows_path(quoted: &str) -> bool {
    matches!(quoted.as_bytes(), [b'"', b'A'..=b'Z' | b'a'..=b'z', b':', b'\\', b'b' | b'f' | b'n' | b'r' | b't', ..])
}

fn env_line(name: &str, value: &str) -> Result<String> {
    let is_plain = |letter: char| !letter.is_whitespace() && !"=#".contains(letter);
    ensure!(name.chars().all(is_plain), "`{name}` cannot be a name in a .env file; export to JSON instead");
    let bare = format!("{name}={value}");
    let reads_back = !value.contains(char::is_control) && env_entry(&bare, None).is_ok_and(|(_, read)| read == value);
    let quoted = Value::from(value).to_string();
    let quoted = if is_like_windows_path(&quoted) { quoted.replacen(':', r"\u003a", 1) } else { quoted };
    Ok(if reads_back { bare + "\n" } else { format!("{name}={quoted}\n") })
}

/// Refuses what would not be stored as it was written. Down to `exact_depth`, a number may well be text that lacks
/// its quotes, such as the version 1.10.
fn check_value(value: &Value, words: &HashSet<&str>, exact_depth: usize) -> Result<(), String> {
    let check_inner = |inner| check_value(inner, words, exact_depth.saturating_sub(1));
    match value {
        Value::String(text) if text.contains('\0') => Err("it holds a NUL character".into()),
        Value::Number(number) => {
            let has_lost_digits = number.is_f64() && number.as_f64().is_some_and(|it| it.abs() > 9e18);
            match (exact_depth > 0 || has_lost_digits) && !words.contains(&*number.to_string()) {
                true => Err("it holds a number that would not stay as it is written; put that in quotes".into()),
                false => Ok(()),
            }
        }
        Value::Array(items) => items.iter().try_for_each(check_inner),
        Value::Object(fields) => fields.values().try_for_each(check_inner),
        _ => Ok(()),
    }
}

/// Whether JSON from the server has a mask where a secret was.
pub fn hides_secret(json: &str) -> bool {
    let emptied = json.replace(&Value::from(MASK).to_string(), "\"\"");
    emptied != json && emptied.parse::<Value>().is_ok() && redact_extra(&emptied) != emptied
}

/// Unlike a map, it keeps both entries of a name that comes twice.
struct Entries(Vec<(String, Value)>);

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a mapping with an entry under each name")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(entry) = entries.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

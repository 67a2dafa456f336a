//! Results on standard output; remarks and questions on standard error.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum};
use comfy_table::{Attribute, Cell, Color, ColumnConstraint, ContentArrangement, Table, presets};
use serde_json::Value;

use crate::model::{
    Object,
    time::{Timestamp, isoformat},
};

/// Whoever read the output has left, as `head` does.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct ClosedPipe;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Json,
    Yaml,
    Plain,
}

impl Format {
    /// A column is a field's name, or `heading=field`.
    pub fn list(self, entries: &[Value], columns: &[&str]) -> Result<()> {
        let rows: Vec<Value> = entries.iter().map(|entry| select(entry, columns)).collect();
        if self.is_data() {
            return self.data(&rows.into());
        }
        if rows.is_empty() {
            note("No entries.");
            return Ok(());
        }
        let headings = columns.iter().map(|column| heading_and_field(column).0);
        self.grid(
            Some(headings.collect()),
            rows.iter().map(|row| fields(row).map(|(_, it)| shown(it)).collect()).collect(),
        )
    }

    pub fn record(self, record: &Value) -> Result<()> {
        if self.is_data() {
            return self.data(record);
        }
        self.grid(None, fields(record).map(|(name, value)| vec![name.clone(), shown(value)]).collect())
    }

    pub fn is_data(self) -> bool {
        matches!(self, Self::Json | Self::Yaml)
    }

    fn data(self, value: &Value) -> Result<()> {
        let text = if self == Self::Yaml { serde_saphyr::to_string(value)? } else { format!("{value:#}") };
        print(text.strip_suffix('\n').unwrap_or(&text))
    }

    fn grid(self, headings: Option<Vec<&str>>, rows: Vec<Vec<String>>) -> Result<()> {
        if self == Self::Plain {
            let line = |row: &Vec<String>| Vec::from_iter(row.iter().map(|cell| one_line(cell))).join("\t") + "\n";
            return write(
                &(headings.map(|row| row.join("\t") + "\n").into_iter().chain(rows.iter().map(line)))
                    .collect::<String>(),
            );
        }
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
        let is_styled = console::colors_enabled();
        if let Some(headings) = &headings {
            let cell = |heading| {
                if is_styled { Cell::new(heading).add_attribute(Attribute::Bold) } else { Cell::new(heading) }
            };
            table.set_header(headings.iter().map(cell).collect::<Vec<_>>());
        }
        let cell = |text: &String| match colour(text).filter(|_| is_styled) {
            Some(colour) => Cell::new(text).fg(Color::AnsiValue(colour)),
            None => Cell::new(brief_date(text).unwrap_or_else(|| clean(text).replace('\t', " "))),
        };
        table.add_rows(rows.iter().map(|row| row.iter().map(cell).collect::<Vec<_>>()));
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 1)));
        // What people copy into the next command stays on one line.
        for (column, heading) in table.column_iter_mut().zip(headings.unwrap_or_default()) {
            if heading.ends_with("_id") || ["state", "task", "reason"].contains(&heading) {
                column.set_constraint(ColumnConstraint::ContentWidth);
            }
        }
        write(&(table.trim_fmt() + "\n"))
    }
}

/// A date of the API's, to the second.
fn brief_date(text: &str) -> Option<String> {
    let date = text.parse::<Timestamp>().ok().filter(|date| isoformat(date) == text)?;
    Some(date.format("%F %TZ").to_string())
}

fn heading_and_field(column: &str) -> (&str, &str) {
    column.split_once('=').unwrap_or((column, column))
}

pub fn select(entry: &Value, columns: &[&str]) -> Value {
    let columns = columns.iter().map(|column| heading_and_field(column));
    columns.map(|(heading, field)| (heading.to_owned(), entry[field].clone())).collect::<Object>().into()
}

fn fields(record: &Value) -> impl Iterator<Item = (&String, &Value)> {
    record.as_object().into_iter().flatten()
}

/// A value as people read it. Tags and roles go by their names.
pub fn shown(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(shown)).join(", "),
        Value::Object(fields) if fields.len() == 1 && fields.contains_key("name") => shown(&fields["name"]),
        other => other.to_string(),
    }
}

/// Spells out the control characters that could steer a terminal, in a way that JSON reads back.
pub fn clean(text: &str) -> String {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n' | b'\t')) {
        return text.into();
    }
    let mut cleaned = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_control() && letter != '\n' && letter != '\t' {
            cleaned += &format!("\\u{:04x}", u32::from(letter));
        } else {
            cleaned.push(letter);
        }
    }
    cleaned
}

pub fn one_line(text: &str) -> String {
    clean(text).replace('\n', "\\n").replace('\t', "\\t")
}

/// A line of a task's log without its colours, and of a progress bar only the last state.
pub fn log_line(line: &str) -> String {
    clean(&console::strip_ansi_codes(line.trim_end_matches('\r').rsplit('\r').next().unwrap_or_default()))
}

/// One of the terminal's own colours, if the word is a state that has one.
fn colour(state: &str) -> Option<u8> {
    match state {
        "failed" | "upstream_failed" => Some(1),
        "success" => Some(2),
        "up_for_retry" | "restarting" => Some(3),
        "skipped" => Some(5),
        "running" | "deferred" | "up_for_reschedule" => Some(6),
        _ => None,
    }
}

/// `text` in the colour of a state, unless either output is not for a terminal.
pub fn paint(text: &str, state: &str) -> String {
    match colour(state).filter(|_| console::colors_enabled_stderr()) {
        Some(colour) => console::style(text).color256(colour).to_string(),
        None => text.into(),
    }
}

pub fn print(line: &str) -> Result<()> {
    write(&(clean(line) + "\n"))
}

/// For a value that a script may capture: it arrives exactly, unless it goes to a terminal.
pub fn print_exactly(text: &str) -> Result<()> {
    if io::stdout().is_terminal() { write(&clean(text)) } else { write(text) }
}

/// Only for text that is ours, or has been cleaned.
pub fn write(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => bail!(ClosedPipe),
        written => Ok(written?),
    }
}

pub fn note(line: &str) {
    note_painted(&clean(line));
}

/// Only for text that is ours, or has been cleaned.
pub fn note_painted(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

pub fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// The first few of some names.
pub fn named(names: &[impl Display]) -> String {
    const MOST: usize = 10;
    let rest = if names.len() > MOST { format!(" and {} more", names.len() - MOST) } else { String::new() };
    Vec::from_iter(names.iter().take(MOST).map(|name| format!("`{name}`"))).join(", ") + &rest
}

#[derive(Args)]
pub struct Consent {
    /// Do not ask first.
    #[arg(short, long)]
    pub yes: bool,
}

impl Consent {
    pub fn ask(&self, question: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        let _ = write!(io::stderr(), "{} [y/N] ", clean(question));
        let mut answer = String::new();
        let is_answered = io::stdin().read_line(&mut answer)? > 0;
        if !is_answered || !io::stdin().is_terminal() {
            note("");
        }
        ensure!(is_answered, "nobody answered, so nothing was changed; add -y to go ahead without being asked");
        ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "nothing was changed");
        Ok(())
    }
}

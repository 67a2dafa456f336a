//! JSON spelt as Python's `json.dumps` spells it, for text that users compare with Airflow's.

use serde_json::Value;

/// The options of `json.dumps`.
pub struct Layout {
    pub indent: Option<String>,
    pub item_separator: String,
    pub key_separator: String,
    pub sort_keys: bool,
    pub ensure_ascii: bool,
}

impl Default for Layout {
    fn default() -> Self {
        Self {
            indent: None,
            item_separator: ", ".into(),
            key_separator: ": ".into(),
            sort_keys: false,
            ensure_ascii: true,
        }
    }
}

pub fn dumps(value: &Value) -> String {
    Layout::default().dumps(value)
}

/// Python's `repr` of a float.
pub fn float(number: f64) -> String {
    let shortest = format!("{number:?}").to_lowercase();
    match shortest.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => shortest,
    }
}

/// Writes the characters that `wanted` picks as `\uXXXX`, which means the same inside a JSON string.
pub fn escape(json: &str, wanted: impl Fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(json.len());
    for letter in json.chars() {
        if wanted(letter) {
            escaped.extend(letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            escaped.push(letter);
        }
    }
    escaped
}

impl Layout {
    pub fn dumps(&self, value: &Value) -> String {
        self.nested(value, 0)
    }

    fn nested(&self, value: &Value, depth: usize) -> String {
        match value {
            Value::Array(items) => self.enclose('[', items.iter().map(|item| self.nested(item, depth + 1)), ']', depth),
            Value::Object(fields) => {
                let mut fields: Vec<_> = fields.iter().collect();
                if self.sort_keys {
                    fields.sort_by_key(|(key, _)| *key);
                }
                let field = |(key, value): (&String, &Value)| {
                    self.nested(&key.as_str().into(), depth) + &self.key_separator + &self.nested(value, depth + 1)
                };
                self.enclose('{', fields.into_iter().map(field), '}', depth)
            }
            Value::Number(number) if number.is_f64() => number.as_f64().map(float).unwrap_or_default(),
            scalar => escape(&scalar.to_string(), |letter| self.ensure_ascii && letter > '~'),
        }
    }

    fn enclose(&self, open: char, items: impl Iterator<Item = String>, close: char, depth: usize) -> String {
        let margin =
            |depth| self.indent.as_ref().map(|indent| format!("\n{}", indent.repeat(depth))).unwrap_or_default();
        let items: Vec<_> = items.map(|item| margin(depth + 1) + &item).collect();
        let end = if items.is_empty() { String::new() } else { margin(depth) };
        format!("{open}{}{end}{close}", items.join(&self.item_separator))
    }
}

//! Renders the templated arguments of a built-in operator.

use serde_json::Value;

use super::{
    Context, Dialect, Lookups, Segment, TemplateError, caller::CallerText, globals::Globals, jinja, quote, text::Text,
};
use crate::model::{
    Object,
    limits::InputLimits,
    operators::{Operator, Syntax},
};

/// Whether rendering could change the arguments. It reads each templated string once, and allocates nothing.
pub fn needs_rendering(operator: &Operator, arguments: &Object) -> bool {
    fn has_template(operator: &Operator, value: &Value) -> bool {
        match value {
            Value::String(text) => !jinja::is_verbatim(text) || operator.names_file(text),
            Value::Array(items) => items.iter().any(|item| has_template(operator, item)),
            Value::Object(fields) => fields.values().any(|field| has_template(operator, field)),
            _ => false,
        }
    }
    operator.templated.iter().filter_map(|(name, _)| arguments.get(*name)).any(|value| has_template(operator, value))
}

/// All the arguments, with every string in the templated ones rendered.
pub fn render_arguments(
    operator: &Operator,
    arguments: &Object,
    context: &Context,
    lookups: &dyn Lookups,
    limits: &InputLimits,
) -> Result<Object, TemplateError> {
    let mut rendered = arguments.clone();
    // SQL comes last, because its dialect follows from the connection, whose id may be a template.
    let (sql, others): (Vec<_>, Vec<_>) = operator.templated.iter().partition(|(_, syntax)| *syntax == Syntax::Sql);
    for &(name, syntax) in others.into_iter().chain(sql) {
        let conn_id = rendered
            .iter()
            .filter(|(name, _)| name.ends_with("conn_id"))
            .find_map(|(_, id)| id.as_str().map(String::from));
        let has_placeholders = syntax == Syntax::Sql && rendered.get("parameters").is_some_and(is_filled);
        if let Some(value) = rendered.get_mut(name) {
            let syntax = if value.is_string() { syntax } else { syntax.inside() };
            let field = Field { context, lookups, limits, syntax, conn_id, has_placeholders };
            field.render_all(operator, value, name)?;
        }
    }
    Ok(rendered)
}

/// Keeps the caller's text as text in a value that reaches a field without a template, as a mapped XCom does.
pub fn quote_returned(value: &mut Value, syntax: Syntax, context: &Context) -> Result<(), String> {
    quote_strings(value, syntax, &CallerText::of([&*context.run]))
}

fn quote_strings(value: &mut Value, syntax: Syntax, callers: &CallerText) -> Result<(), String> {
    let inner = |value: &mut Value| quote_strings(value, syntax.inside(), callers);
    match value {
        Value::String(text) => *text = quote(&[callers.segment(text)], syntax, Dialect::Unknown)?,
        Value::Array(items) => items.iter_mut().try_for_each(inner)?,
        Value::Object(fields) => fields.values_mut().try_for_each(inner)?,
        _ => {}
    }
    Ok(())
}

fn is_filled(value: &Value) -> bool {
    !(value.is_null() || value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Object::is_empty))
}

/// Renders one template.
pub fn render(
    source: &str,
    syntax: Syntax,
    context: &Context,
    lookups: &dyn Lookups,
    limits: &InputLimits,
) -> Result<String, TemplateError> {
    Field { context, lookups, limits, syntax, conn_id: None, has_placeholders: false }.render(source)
}

struct Field<'a> {
    context: &'a Context,
    lookups: &'a dyn Lookups,
    limits: &'a InputLimits,
    syntax: Syntax,
    conn_id: Option<String>,
    /// Whether a `%` in the result will be read as the start of a parameter's place.
    has_placeholders: bool,
}

impl Field<'_> {
    fn render_all(&self, operator: &Operator, value: &mut Value, place: &str) -> Result<(), TemplateError> {
        match value {
            Value::String(text) => {
                let file = operator.names_file(text).then(|| self.read_file(text)).transpose();
                let rendered = file.and_then(|file| self.render(file.as_deref().unwrap_or(text)));
                *text = rendered.map_err(|error| TemplateError { field: Some(place.into()), ..error })?;
                Ok(())
            }
            Value::Array(items) => (items.iter_mut().enumerate())
                .try_for_each(|(index, item)| self.render_all(operator, item, &format!("{place}[{index}]"))),
            Value::Object(fields) => fields
                .iter_mut()
                .try_for_each(|(key, field)| self.render_all(operator, field, &format!("{place}.{key}"))),
            _ => Ok(()),
        }
    }

    fn read_file(&self, name: &str) -> Result<String, TemplateError> {
        let missing =
            || format!("the template file `{name}` is not found; if this is no file's name, end it with a space");
        Ok(self.globals().template_file(name)?.ok_or_else(missing)?)
    }

    fn globals(&self) -> Globals<'_> {
        Globals::new(self.context, self.lookups, self.syntax)
    }

    fn render(&self, source: &str) -> Result<String, TemplateError> {
        if jinja::is_verbatim(source) {
            return Ok(source.into());
        }
        let text = jinja::render(source, &self.globals(), self.limits.max_template_steps)?;
        let mut segments = text.segments();
        for segment in segments.iter_mut().filter(|_| self.has_placeholders) {
            if let Segment::Caller(text) | Segment::Json(text) = segment {
                *text = text.replace('%', "%%");
            }
        }
        Ok(quote(&segments, self.syntax, self.dialect(&text)?)?)
    }

    fn dialect(&self, text: &Text) -> Result<Dialect, String> {
        let conn_id = self.conn_id.as_ref().filter(|_| self.syntax == Syntax::Sql && text.has_caller_text());
        let connection = conn_id.map(|conn_id| self.lookups.connection(conn_id)).transpose();
        Ok(connection
            .map_err(|error| error.to_string())?
            .flatten()
            .map_or(Dialect::Unknown, |found| Dialect::of(&found.conn_type)))
    }
}

//! Statements, scopes and macros.

use std::collections::HashMap;

use minijinja::machinery::ast::{Expr, ForLoop, IfCond, Include, Macro, Stmt};

use super::{budget::Budget, source};
use crate::template::{
    Outcome, TemplateError,
    globals::Globals,
    python::{Args, Record, Value, collections},
    text::Text,
};

/// How deep statements, expressions, macro calls and includes may nest, all together.
const MAX_DEPTH: usize = 200;

type Scope = HashMap<String, Value>;

pub fn render(source: &str, globals: &Globals, steps: u64) -> Result<Text, TemplateError> {
    let source = source::with_plain_line_ends(source);
    let tree = source::parse(&source)?;
    let budget = &mut Budget::new(steps);
    let mut machine = Machine { globals, budget, scopes: vec![Scope::new()], macros: Vec::new(), depth: 0, line: 1 };
    let rendered = machine.capture(std::slice::from_ref(&tree));
    rendered.map_err(|message| TemplateError { field: None, line: Some(machine.line.into()), message })
}

pub struct Machine<'a> {
    pub globals: &'a Globals<'a>,
    pub budget: &'a mut Budget,
    /// The template's own first, the innermost last.
    scopes: Vec<Scope>,
    /// Each with the local names that it saw where it was defined.
    macros: Vec<(&'a Macro<'a>, Scope)>,
    depth: usize,
    pub line: u16,
}

impl<'a> Machine<'a> {
    pub fn variable(&self, name: &str) -> Outcome<Value> {
        let local = self.scopes.iter().rev().find_map(|scope| scope.get(name));
        local.map_or_else(|| self.globals.get(name), |value| Ok(value.clone()))
    }

    /// Does one step, one level down.
    pub fn nested<T>(&mut self, step: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        if self.depth == MAX_DEPTH {
            return Err(format!("it nests more than {MAX_DEPTH} deep"));
        }
        self.budget.spend(1)?;
        self.depth += 1;
        let result = step(self);
        self.depth -= 1;
        result
    }

    fn scoped<T>(&mut self, step: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        self.scopes.push(Scope::new());
        let result = step(self);
        self.scopes.pop();
        result
    }

    fn define(&mut self, name: &str, value: Value) {
        if let Some(scope) = self.scopes.last_mut() {
            scope.insert(name.into(), value);
        }
    }

    fn capture(&mut self, body: &'a [Stmt<'a>]) -> Outcome<Text> {
        let mut output = Text::default();
        self.run(body, &mut output).map(|()| output)
    }

    fn run(&mut self, body: &'a [Stmt<'a>], output: &mut Text) -> Outcome<()> {
        body.iter().try_for_each(|statement| self.nested(|machine| machine.execute(statement, output)))
    }

    fn emit(&mut self, value: &Value, output: &mut Text) -> Outcome<()> {
        self.budget.weigh(value)?;
        output.push(&value.to_text()?)
    }

    fn execute(&mut self, statement: &'a Stmt<'a>, output: &mut Text) -> Outcome<()> {
        match statement {
            Stmt::Template(template) => self.run(&template.children, output),
            Stmt::Block(block) => self.scoped(|machine| machine.run(&block.body, output)),
            Stmt::EmitRaw(raw) => self.emit(&raw.raw.into(), output),
            Stmt::EmitExpr(emit) => self.evaluate(&emit.expr).and_then(|value| self.emit(&value, output)),
            Stmt::IfCond(branch) => self.choose(branch).and_then(|body| self.run(body, output)),
            Stmt::ForLoop(for_loop) if !for_loop.recursive => self.repeat(for_loop, output),
            Stmt::Set(set) => self.evaluate(&set.expr).and_then(|value| self.assign(&set.target, value)),
            Stmt::SetBlock(set) => {
                self.filtered(&set.body, set.filter.as_ref()).and_then(|value| self.assign(&set.target, value))
            }
            Stmt::FilterBlock(block) => {
                self.filtered(&block.body, Some(&block.filter)).and_then(|value| self.emit(&value, output))
            }
            Stmt::WithBlock(block) => self.with(&block.assignments, &block.body, output),
            Stmt::Macro(definition) => self.close_over(definition).map(|value| self.define(definition.name, value)),
            Stmt::CallBlock(block) => {
                let caller = self.close_over(&block.macro_decl)?;
                self.call(&block.call, Some(caller)).and_then(|value| self.emit(&value, output))
            }
            Stmt::Do(statement) => self.call(&statement.call, None).map(drop),
            Stmt::Include(include) => self.include(include, output),
            _ => Err(super::inspect::UNSUPPORTED.into()),
        }
    }

    /// Goes along the `elif`s in a loop, so that they do not count as nesting.
    fn choose(&mut self, mut branch: &'a IfCond<'a>) -> Outcome<&'a [Stmt<'a>]> {
        while !self.evaluate(&branch.expr)?.is_true()? {
            match &branch.false_body[..] {
                [Stmt::IfCond(next)] => branch = next,
                otherwise => return Ok(otherwise),
            }
        }
        Ok(&branch.true_body)
    }

    fn filtered(&mut self, body: &'a [Stmt<'a>], filters: Option<&'a Expr<'a>>) -> Outcome<Value> {
        let text = self.scoped(|machine| machine.capture(body))?.into();
        self.pipe(text, filters)
    }

    fn with(&mut self, names: &'a [(Expr<'a>, Expr<'a>)], body: &'a [Stmt<'a>], output: &mut Text) -> Outcome<()> {
        let values = names.iter().map(|(_, value)| self.evaluate(value)).collect::<Outcome<Vec<_>>>()?;
        self.scoped(|machine| {
            names.iter().zip(values).try_for_each(|((target, _), value)| machine.assign(target, value))?;
            machine.run(body, output)
        })
    }

    fn assign(&mut self, target: &'a Expr<'a>, value: Value) -> Outcome<()> {
        let targets = match target {
            Expr::Var(variable) => {
                self.define(variable.id, value);
                return Ok(());
            }
            Expr::GetAttr(attribute) => {
                let owner = self.evaluate(&attribute.expr)?;
                let Value::Dict(namespace) = &owner else { return owner.is_not("a namespace") };
                self.budget.note_filled(&owner);
                return collections::insert(namespace, attribute.name.into(), value);
            }
            Expr::List(list) => &list.items,
            Expr::Tuple(tuple) => &tuple.items,
            other => return Err(format!("a {} cannot be assigned to", other.description())),
        };
        let values = value.items()?;
        if values.len() != targets.len() {
            return Err(format!("{} values cannot be given to {} names", values.len(), targets.len()));
        }
        targets.iter().zip(values).try_for_each(|(target, value)| self.assign(target, value))
    }

    fn repeat(&mut self, for_loop: &'a ForLoop<'a>, output: &mut Text) -> Outcome<()> {
        let mut items = Vec::new();
        for item in self.evaluate(&for_loop.iter)?.items()? {
            self.budget.spend(2)?;
            let passes = |machine: &mut Self, test| {
                machine.assign(&for_loop.target, item.clone())?;
                machine.evaluate(test)?.is_true()
            };
            if for_loop.filter_expr.as_ref().map_or(Ok(true), |test| self.scoped(|machine| passes(machine, test)))? {
                items.push(item);
            }
        }
        for (index, item) in items.iter().enumerate() {
            self.scoped(|machine| {
                machine.define("loop", loop_state(&items, index).into());
                machine.assign(&for_loop.target, item.clone())?;
                machine.run(&for_loop.body, output)
            })?;
        }
        if items.is_empty() { self.scoped(|machine| machine.run(&for_loop.else_body, output)) } else { Ok(()) }
    }

    fn close_over(&mut self, definition: &'a Macro<'a>) -> Outcome<Value> {
        let value = Value::Macro(self.macros.len());
        let mut seen: Scope = self.scopes[1..].iter().flat_map(Scope::clone).collect();
        seen.insert(definition.name.into(), value.clone());
        self.budget.spend(8 * seen.len())?;
        self.macros.push((definition, seen));
        Ok(value)
    }

    pub fn call_macro(&mut self, index: usize, mut args: Args) -> Outcome<Value> {
        let (definition, mut scope) = self.macros.get(index).cloned().ok_or("its template has ended")?;
        self.budget.spend(scope.len())?;
        scope.extend(args.take("caller").map(|caller| ("caller".into(), caller)));
        let names: Vec<_> = super::inspect::names(&definition.args);
        let values = args.bind_all(&names)?;
        let outside = self.scopes.split_off(1);
        self.scopes.push(scope);
        let required = names.len().saturating_sub(definition.defaults.len());
        for (position, (name, value)) in names.into_iter().zip(values).enumerate() {
            let default = position.checked_sub(required).filter(|_| !value.is_defined());
            let value = default.map_or(Ok(value), |default| self.evaluate(&definition.defaults[default]))?;
            self.define(name, value);
        }
        let text = self.capture(&definition.body)?;
        self.scopes.truncate(1);
        self.scopes.extend(outside);
        Ok(text.into())
    }

    fn include(&mut self, include: &'a Include<'a>, output: &mut Text) -> Outcome<()> {
        let name = self.evaluate(&include.name)?;
        let name: &str = name.text()?;
        let Some(text) = self.globals.template_file(name)? else {
            return if include.ignore_missing {
                Ok(())
            } else {
                Err(format!("the template file `{name}` is not found"))
            };
        };
        self.budget.spend(super::expressions::LOOKUP_STEPS + text.len() / 8)?;
        let text = source::with_plain_line_ends(&text);
        let tree = source::parse(&text).map_err(|error| format!("in `{name}`: {error}"))?;
        let (scopes, macros) = (self.scopes.clone(), self.macros.clone());
        let mut inner =
            Machine { globals: self.globals, budget: self.budget, scopes, macros, depth: self.depth, line: 1 };
        let ran = inner.run(std::slice::from_ref(&tree), output);
        ran.map_err(|message| format!("in `{name}`, line {}: {message}", inner.line))
    }
}

fn loop_state(items: &[Value], index: usize) -> Record {
    let length = items.len();
    let neighbour = |index: Option<usize>| index.and_then(|index| items.get(index)).cloned().unwrap_or(Value::Omitted);
    let attributes = vec![
        ("index", (index + 1).into()),
        ("index0", index.into()),
        ("revindex", (length - index).into()),
        ("revindex0", (length - index - 1).into()),
        ("first", (index == 0).into()),
        ("last", (index + 1 == length).into()),
        ("length", length.into()),
        ("depth", 1.into()),
        ("depth0", 0.into()),
        ("previtem", neighbour(index.checked_sub(1))),
        ("nextitem", neighbour(Some(index + 1))),
    ];
    Record { printed: format!("<LoopContext {}/{length}>", index + 1), attributes }
}

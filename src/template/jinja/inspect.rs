//! What can be told about a template without rendering it.

use std::collections::HashMap;

use minijinja::machinery::ast::{Call, CallArg, Expr, Macro, Stmt};

use super::{filters, predicates, source};
use crate::template::{
    TemplateError,
    context::{DATES, VALUES},
    dates,
    globals::{self, Member},
    python::{collections, strings},
};

pub const UNSUPPORTED: &str = "`import`, `extends`, `autoescape` and recursive loops work only in Python DAG files";

/// The filters and globals that are here for documents, yet fall short of Python's own or mean nothing there.
const APPROXIMATE: [&str; 14] = [
    "group",
    "macros.datetime_diff_for_humans",
    "pprint",
    "wordwrap",
    "dag.schedule",
    "dag.schedule_interval",
    "inlet_events",
    "inlets",
    "macros.dateutil.parser.parse",
    "outlet_events",
    "outlets",
    "task.task_type",
    "triggering_asset_events",
    "triggering_dataset_events",
];

/// The methods of connections, loops and bytes.
const OTHER_METHODS: [&str; 4] = ["get_uri", "get_password", "cycle", "decode"];

/// Finds what makes a template fail wherever it is rendered: bad syntax, and unknown filters and tests.
pub fn check(source: &str) -> Result<(), TemplateError> {
    inspect(source).map(drop)
}

/// Whether only Jinja2 can be trusted to give Airflow's result, or Airflow's error.
pub fn needs_jinja2(source: &str) -> bool {
    !inspect(source).is_ok_and(|is_faithful| is_faithful)
}

fn inspect(source: &str) -> Result<bool, TemplateError> {
    if source::is_verbatim(source) {
        return Ok(true);
    }
    let source = source::with_plain_line_ends(source);
    let tree = source::parse(&source)?;
    let mut inspector = Inspector { locals: HashMap::new(), is_faithful: true, problem: None };
    inspector.statement(&tree);
    inspector.problem.map_or(Ok(inspector.is_faithful), Err)
}

/// The names that assignment targets or macro parameters bind.
pub fn names<'a>(targets: &[Expr<'a>]) -> Vec<&'a str> {
    let of_target = |target: &Expr<'a>| match target {
        Expr::Var(variable) => vec![variable.id],
        Expr::List(list) => names(&list.items),
        Expr::Tuple(tuple) => names(&tuple.items),
        _ => Vec::new(),
    };
    targets.iter().flat_map(of_target).collect()
}

/// As much as is known about a value beforehand.
#[derive(Clone, Default)]
enum Known {
    Global(String),
    /// A date, duration or zone, or something made from one.
    Dated,
    #[default]
    Nothing,
}

struct Inspector<'a> {
    locals: HashMap<&'a str, Known>,
    is_faithful: bool,
    problem: Option<TemplateError>,
}

impl<'a> Inspector<'a> {
    fn refuse(&mut self, line: u16, message: String) {
        self.problem.get_or_insert(TemplateError { field: None, line: Some(line.into()), message });
    }

    fn bind(&mut self, target: &Expr<'a>, known: &Known) {
        self.locals.extend(names(std::slice::from_ref(target)).into_iter().map(|name| (name, known.clone())));
    }

    fn body(&mut self, statements: &[Stmt<'a>]) {
        statements.iter().for_each(|statement| self.statement(statement));
    }

    fn statement(&mut self, statement: &Stmt<'a>) {
        match statement {
            Stmt::EmitRaw(_) => {}
            Stmt::Template(template) => self.body(&template.children),
            Stmt::Block(block) => self.body(&block.body),
            Stmt::EmitExpr(emit) => self.all([&emit.expr]),
            Stmt::IfCond(branch) => {
                self.all([&branch.expr]);
                self.body(&branch.true_body);
                self.body(&branch.false_body);
            }
            Stmt::ForLoop(for_loop) if for_loop.recursive => {
                self.refuse(for_loop.span().start_line, UNSUPPORTED.into())
            }
            Stmt::ForLoop(for_loop) => {
                self.all([&for_loop.iter]);
                self.bind(&for_loop.target, &Known::Nothing);
                self.locals.insert("loop", Known::Nothing);
                self.all(&for_loop.filter_expr);
                self.body(&for_loop.body);
                self.body(&for_loop.else_body);
            }
            Stmt::Set(set) => self.assignment(&set.target, &set.expr),
            Stmt::WithBlock(block) => {
                block.assignments.iter().for_each(|(target, value)| self.assignment(target, value));
                self.body(&block.body);
            }
            Stmt::SetBlock(set) => {
                self.body(&set.body);
                self.all(&set.filter);
                self.bind(&set.target, &Known::Nothing);
            }
            Stmt::FilterBlock(block) => {
                self.body(&block.body);
                self.all([&block.filter]);
            }
            Stmt::Macro(definition) => self.definition(definition),
            Stmt::CallBlock(block) => {
                self.call(&block.call);
                self.definition(&block.macro_decl);
            }
            Stmt::Do(statement) => drop(self.call(&statement.call)),
            Stmt::Include(_) => self.is_faithful = false,
            Stmt::Import(import) => self.refuse(import.span().start_line, UNSUPPORTED.into()),
            Stmt::FromImport(import) => self.refuse(import.span().start_line, UNSUPPORTED.into()),
            Stmt::Extends(extends) => self.refuse(extends.span().start_line, UNSUPPORTED.into()),
            Stmt::AutoEscape(block) => self.refuse(block.span().start_line, UNSUPPORTED.into()),
        }
    }

    fn assignment(&mut self, target: &Expr<'a>, value: &Expr<'a>) {
        let known = self.expression(value);
        self.bind(target, &known);
    }

    fn definition(&mut self, definition: &Macro<'a>) {
        let names = names(&definition.args).into_iter().chain([definition.name, "caller"]);
        self.locals.extend(names.map(|name| (name, Known::Nothing)));
        self.all(&definition.defaults);
        self.body(&definition.body);
    }

    fn all<'e>(&mut self, expressions: impl IntoIterator<Item = &'e Expr<'a>>)
    where
        'a: 'e,
    {
        for expression in expressions {
            self.expression(expression);
        }
    }

    fn expression(&mut self, expression: &Expr<'a>) -> Known {
        let line = expression.span().start_line;
        match expression {
            Expr::Var(variable) => {
                return self.locals.get(variable.id).cloned().unwrap_or_else(|| self.global(variable.id));
            }
            Expr::GetAttr(get) => return self.attribute(&get.expr, Some(get.name)),
            Expr::GetItem(get) => {
                self.all([&get.subscript_expr]);
                let key = if let Expr::Const(key) = &get.subscript_expr { key.value.as_str() } else { None };
                return self.attribute(&get.expr, key);
            }
            Expr::Call(call) => return self.call(call),
            Expr::BinOp(binary) => {
                if let (Known::Dated, _) | (_, Known::Dated) =
                    (self.expression(&binary.left), self.expression(&binary.right))
                {
                    return Known::Dated;
                }
            }
            Expr::Filter(filter) => {
                self.all(&filter.expr);
                self.arguments(&filter.args);
                self.named_by_argument(filter.name, &filter.args);
                self.is_faithful &= !APPROXIMATE.contains(&filter.name);
                if !filters::exists(filter.name) {
                    self.refuse(line, filters::unknown(filter.name));
                }
            }
            Expr::Test(test) => {
                self.all([&test.expr]);
                self.arguments(&test.args);
                if predicates::find(test.name).is_none() {
                    self.refuse(line, predicates::unknown(test.name));
                }
            }
            Expr::Const(_) => {}
            Expr::UnaryOp(unary) => self.all([&unary.expr]),
            Expr::Compare(chain) => self.all(chain.ops.iter().map(|link| &link.expr).chain([&chain.expr])),
            Expr::IfExpr(choice) => self.all(choice.false_expr.iter().chain([&choice.test_expr, &choice.true_expr])),
            Expr::Slice(slice) => {
                self.all([&slice.start, &slice.stop, &slice.step].into_iter().flatten().chain([&slice.expr]))
            }
            Expr::List(list) => self.all(&list.items),
            Expr::Tuple(tuple) => self.all(&tuple.items),
            Expr::Map(map) => self.all(map.keys.iter().chain(&map.values)),
        }
        Known::Nothing
    }

    /// `map` and `select` take the name of a filter or test, which may be the author's own.
    fn named_by_argument(&mut self, filter: &str, args: &[CallArg<'a>]) {
        let (position, exists): (usize, fn(&str) -> bool) = match filter {
            "map" => (0, filters::exists),
            "select" | "reject" => (0, |name| predicates::find(name).is_some()),
            "selectattr" | "rejectattr" => (1, |name| predicates::find(name).is_some()),
            _ => return,
        };
        if let Some(CallArg::Pos(name)) = args.get(position) {
            self.is_faithful &= matches!(name, Expr::Const(name) if name.value.as_str().is_some_and(exists));
        }
    }

    fn arguments(&mut self, args: &[CallArg<'a>]) {
        for CallArg::Pos(value) | CallArg::Kwarg(_, value) | CallArg::PosSplat(value) | CallArg::KwargSplat(value) in
            args
        {
            self.expression(value);
        }
    }

    fn global(&mut self, path: &str) -> Known {
        self.is_faithful &= !APPROXIMATE.contains(&path);
        let is_dated =
            ["date", "_start", "_end", "_at", "_success", "timezone"].iter().any(|ending| path.ends_with(ending));
        match globals::member(path) {
            Some(Member::Alias(other)) => return self.global(other),
            Some(Member::Value(_)) => {}
            Some(_) => return Known::Global(path.into()),
            None => self.is_faithful &= DATES.contains(&path) || VALUES.contains(&path),
        }
        if is_dated { Known::Dated } else { Known::Nothing }
    }

    /// `name` is absent when it is computed.
    fn attribute(&mut self, owner: &Expr<'a>, name: Option<&str>) -> Known {
        let owner = self.expression(owner);
        self.member(owner, name)
    }

    fn member(&mut self, owner: Known, name: Option<&str>) -> Known {
        match (owner, name) {
            (Known::Global(owner), _) if matches!(globals::member(&owner), Some(Member::Store(_))) => Known::Nothing,
            (Known::Global(owner), _) => self.global(&format!("{owner}.{}", name.unwrap_or_default())),
            (Known::Dated, Some(name)) => {
                self.is_faithful &= is_method(name);
                Known::Dated
            }
            _ => Known::Nothing,
        }
    }

    fn call(&mut self, call: &Call<'a>) -> Known {
        self.arguments(&call.args);
        let callee = match &call.expr {
            Expr::GetAttr(method) => {
                let owner = self.expression(&method.expr);
                self.is_faithful &= matches!(owner, Known::Global(_)) || is_method(method.name);
                self.member(owner, Some(method.name))
            }
            other => self.expression(other),
        };
        match callee {
            Known::Global(path) => self.result_of(&path, &call.args),
            other => other,
        }
    }

    fn result_of(&mut self, function: &str, args: &[CallArg<'a>]) -> Known {
        let has_option = args.iter().any(|argument| matches!(argument, CallArg::Kwarg(..)));
        let lacks_name = args.iter().any(|argument| !matches!(argument, CallArg::Kwarg(..)));
        match function {
            "macros.json.dumps" | "macros.json.loads" => self.is_faithful &= !has_option,
            "macros.dateutil.relativedelta.relativedelta" => self.is_faithful &= !lacks_name,
            "ti.get_dagrun" => return Known::Global("dag_run".into()),
            _ => {}
        }
        if function.starts_with("macros.date") || function == "macros.timedelta" {
            Known::Dated
        } else {
            Known::Nothing
        }
    }
}

fn is_method(name: &str) -> bool {
    strings::method(name).is_some()
        || collections::list_method(name).is_some()
        || collections::dict_method(name).is_some()
        || dates::has_member(name)
        || OTHER_METHODS.contains(&name)
}

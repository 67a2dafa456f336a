//! Expressions and calls.

use std::cell::RefCell;

use minijinja::machinery::ast::{
    BinOp, BinOpKind, Call, CallArg, Compare, CompareOpKind, Expr, Map, Slice, UnaryOpKind,
};

use super::{filters, predicates, statements::Machine};
use crate::template::{
    Outcome, dates,
    python::{Args, Dict, Kind, Value, bridge, collections, operators::Operator, strings},
};

/// What a question to the server costs.
pub const LOOKUP_STEPS: usize = 100;

impl<'a> Machine<'a> {
    pub fn evaluate(&mut self, expression: &'a Expr<'a>) -> Outcome<Value> {
        self.line = expression.span().start_line;
        let value = self.nested(|machine| machine.compute(expression))?;
        self.budget.keep(value)
    }

    /// A value that is about to be gone through or stored in another, and so must be defined and paid for.
    fn operand(&mut self, expression: &'a Expr<'a>) -> Outcome<Value> {
        let value = self.evaluate(expression)?.defined()?;
        self.budget.weigh(&value).map(|()| value)
    }

    fn compute(&mut self, expression: &'a Expr<'a>) -> Outcome<Value> {
        match expression {
            Expr::Var(variable) => self.variable(variable.id),
            Expr::Const(constant) => Ok(bridge::import(&constant.value)),
            Expr::List(list) => self.sequence(Kind::List, &list.items),
            Expr::Tuple(tuple) => self.sequence(Kind::Tuple, &tuple.items),
            Expr::Map(map) => self.dict(map),
            Expr::GetAttr(get) => self.evaluate(&get.expr).and_then(|owner| self.reach(&owner, &get.name.into())),
            Expr::GetItem(get) => {
                let owner = self.evaluate(&get.expr)?;
                self.operand(&get.subscript_expr).and_then(|key| self.reach(&owner, &key))
            }
            Expr::Slice(slice) => self.slice(slice),
            Expr::UnaryOp(unary) => self.evaluate(&unary.expr)?.defined().and_then(|value| match unary.op {
                UnaryOpKind::Not => value.is_true().map(|holds| (!holds).into()),
                UnaryOpKind::Neg if matches!(value, Value::Str(_) | Value::Seq(..)) => value.is_not("a number"),
                UnaryOpKind::Neg => Operator::Multiply.apply(&value, &Value::Int(-1)),
            }),
            Expr::BinOp(binary) => self.binary(binary),
            Expr::Compare(chain) => self.compare(chain),
            Expr::IfExpr(choice) => {
                let holds = self.evaluate(&choice.test_expr)?.is_true()?;
                let chosen = if holds { Some(&choice.true_expr) } else { choice.false_expr.as_ref() };
                chosen.map_or(Ok(Value::Omitted), |chosen| self.evaluate(chosen))
            }
            Expr::Filter(filter) => {
                let input = filter.expr.as_ref().map_or(Ok(Value::Omitted), |input| self.evaluate(input))?;
                self.filter(filter.name, &input, &filter.args)
            }
            Expr::Test(test) => self.test(test.name, &test.expr, &test.args),
            Expr::Call(call) => self.call(call, None),
        }
    }

    fn sequence(&mut self, kind: Kind, items: &'a [Expr<'a>]) -> Outcome<Value> {
        Ok(Value::sequence(kind, items.iter().map(|item| self.operand(item)).collect::<Outcome<Vec<_>>>()?))
    }

    fn dict(&mut self, map: &'a Map<'a>) -> Outcome<Value> {
        let dict = RefCell::new(Dict::default());
        for (key, value) in map.keys.iter().zip(&map.values) {
            collections::insert(&dict, self.operand(key)?, self.operand(value)?)?;
        }
        Ok(Value::Dict(dict.into()))
    }

    fn reach(&mut self, owner: &Value, key: &Value) -> Outcome<Value> {
        match owner {
            Value::Global(path, _) => {
                self.budget.spend(if path.starts_with("var.") || &**path == "conn" { LOOKUP_STEPS } else { 0 })?;
                self.globals.attribute(path, key.text()?)
            }
            Value::Str(_) => self.budget.weigh(owner).and_then(|()| owner.item(key)),
            _ => owner.item(key),
        }
    }

    fn slice(&mut self, slice: &'a Slice<'a>) -> Outcome<Value> {
        let whole = self.operand(&slice.expr)?;
        let mut bound =
            |bound: &'a Option<Expr<'a>>| bound.as_ref().map_or(Ok(Value::None), |bound| self.operand(bound));
        whole.slice(&[bound(&slice.start)?, bound(&slice.stop)?, bound(&slice.step)?])
    }

    fn binary(&mut self, binary: &'a BinOp<'a>) -> Outcome<Value> {
        let comparison = match binary.op {
            BinOpKind::ScAnd | BinOpKind::ScOr => {
                let left = self.evaluate(&binary.left)?;
                let decides = left.is_true()? == matches!(binary.op, BinOpKind::ScOr);
                return if decides { Ok(left) } else { self.evaluate(&binary.right) };
            }
            BinOpKind::Concat => return self.operand(&binary.left)?.concat(&self.operand(&binary.right)?),
            BinOpKind::Add => return self.arithmetic(Operator::Add, binary),
            BinOpKind::Sub => return self.arithmetic(Operator::Subtract, binary),
            BinOpKind::Mul => return self.arithmetic(Operator::Multiply, binary),
            BinOpKind::Div => return self.arithmetic(Operator::Divide, binary),
            BinOpKind::FloorDiv => return self.arithmetic(Operator::FloorDivide, binary),
            BinOpKind::Rem => return self.arithmetic(Operator::Remainder, binary),
            BinOpKind::Pow => return self.arithmetic(Operator::Power, binary),
            BinOpKind::Eq => CompareOpKind::Eq,
            BinOpKind::Ne => CompareOpKind::Ne,
            BinOpKind::Lt => CompareOpKind::Lt,
            BinOpKind::Lte => CompareOpKind::Lte,
            BinOpKind::Gt => CompareOpKind::Gt,
            BinOpKind::Gte => CompareOpKind::Gte,
            BinOpKind::In => CompareOpKind::In,
        };
        holds(&self.operand(&binary.left)?, comparison, &self.operand(&binary.right)?).map(Value::Bool)
    }

    fn arithmetic(&mut self, operator: Operator, binary: &'a BinOp<'a>) -> Outcome<Value> {
        operator.apply(&self.operand(&binary.left)?, &self.operand(&binary.right)?)
    }

    fn compare(&mut self, chain: &'a Compare<'a>) -> Outcome<Value> {
        let mut left = self.operand(&chain.expr)?;
        for link in &chain.ops {
            let right = self.operand(&link.expr)?;
            if !holds(&left, link.op, &right)? {
                return Ok(false.into());
            }
            left = right;
        }
        Ok(true.into())
    }

    /// Sends a block's text through a chain of filters, whose first has no input of its own.
    pub fn pipe(&mut self, text: Value, filters: Option<&'a Expr<'a>>) -> Outcome<Value> {
        let Some(Expr::Filter(filter)) = filters else { return Ok(text) };
        let input = self.nested(|machine| machine.pipe(text, filter.expr.as_ref()))?;
        self.filter(filter.name, &input, &filter.args)
    }

    fn filter(&mut self, name: &str, input: &Value, args: &'a [CallArg<'a>]) -> Outcome<Value> {
        let args = self.arguments(args, ["default", "d"].contains(&name))?;
        if !["length", "count", "default", "d"].contains(&name) {
            self.budget.weigh(input)?;
        }
        filters::apply(name, input, args, self.budget)
    }

    fn test(&mut self, name: &str, subject: &'a Expr<'a>, args: &'a [CallArg<'a>]) -> Outcome<Value> {
        let (subject, args) = (self.evaluate(subject)?, self.arguments(args, false)?);
        predicates::apply(name, &subject, args, self.budget).map(Value::Bool)
    }

    /// A fallback may be undefined, as long as it is not needed.
    fn arguments(&mut self, written: &'a [CallArg<'a>], may_be_undefined: bool) -> Outcome<Args> {
        let mut args = Args::default();
        for argument in written {
            let (CallArg::Pos(value)
            | CallArg::Kwarg(_, value)
            | CallArg::PosSplat(value)
            | CallArg::KwargSplat(value)) = argument;
            let value = self.evaluate(value)?;
            let value = if may_be_undefined { value } else { value.defined()? };
            self.budget.weigh(&value)?;
            match argument {
                CallArg::Pos(_) => args.positional.push(value),
                CallArg::Kwarg(name, _) => args.named.push(((*name).into(), value)),
                CallArg::PosSplat(_) => args.positional.extend(value.items()?),
                CallArg::KwargSplat(_) => {
                    for (name, value) in value.pairs()? {
                        args.named.push((name.text()?.to_string(), value));
                    }
                }
            }
        }
        Ok(args)
    }

    /// `caller` is the body of a `call` block.
    pub fn call(&mut self, call: &'a Call<'a>, caller: Option<Value>) -> Outcome<Value> {
        let (owner, name) = match &call.expr {
            Expr::GetAttr(method) => (Some(self.evaluate(&method.expr)?.defined()?), method.name),
            Expr::Var(function) => (None, function.id),
            _ => (None, "the value"),
        };
        let callee = owner.as_ref().map_or_else(|| self.evaluate(&call.expr), |_| Ok(Value::Omitted))?;
        let mut args = self.arguments(&call.args, name == "get" || matches!(callee, Value::Macro(_)))?;
        args.named.extend(caller.map(|caller| ("caller".into(), caller)));
        let in_call = |message| format!("`{name}`: {message}");
        let callee = match owner {
            Some(owner) => match self.method(&owner, name, args.clone()).map_err(in_call)? {
                Some(result) => return Ok(result),
                None => self.reach(&owner, &name.into())?,
            },
            None => callee,
        };
        match callee.defined()? {
            Value::Macro(index) => self.call_macro(index, args),
            Value::Getter(value) => args.none(Value::clone(&value)).map_err(in_call),
            Value::Global(path, _) => {
                self.budget.spend(if path.contains('.') && !path.starts_with("macros.") { LOOKUP_STEPS } else { 0 })?;
                self.globals.call(&path, args).map_err(in_call)
            }
            other => Err(format!("`{name}` is {}, and cannot be called", other.class())),
        }
    }

    /// Absent when the value has no such method.
    fn method(&mut self, owner: &Value, name: &str, args: Args) -> Outcome<Option<Value>> {
        if collections::FILLING.contains(&name) {
            self.budget.note_filled(owner);
            self.budget.spend(args.values().filter_map(|value| value.length().ok()).sum())?;
        }
        if !["get", "append"].contains(&name) {
            self.budget.weigh(owner)?;
        }
        match owner {
            Value::Str(text) => strings::method(name).map(|method| method(text, args)),
            Value::Bytes(text, _) if name == "decode" => {
                Some(strings::require_utf8(args).map(|()| Value::Str(text.clone())))
            }
            Value::Seq(_, list) => collections::list_method(name).map(|method| method(list, args)),
            Value::Dict(dict) => collections::dict_method(name).map(|method| method(dict, args)),
            Value::Record(_) if name == "cycle" => Some(cycle(owner, &args)),
            _ => dates::call(owner, name, args),
        }
        .transpose()
    }
}

/// `loop.cycle`.
fn cycle(state: &Value, args: &Args) -> Outcome<Value> {
    let turn = state.follow("index0")?.int::<usize>()?.checked_rem(args.positional.len());
    Ok(args.positional[turn.ok_or("it needs values to cycle through")?].clone())
}

pub fn holds(left: &Value, comparison: CompareOpKind, right: &Value) -> Outcome<bool> {
    Ok(match comparison {
        CompareOpKind::Eq => left == right,
        CompareOpKind::Ne => left != right,
        CompareOpKind::Lt => left.compare(right)?.is_lt(),
        CompareOpKind::Lte => left.compare(right)?.is_le(),
        CompareOpKind::Gt => left.compare(right)?.is_gt(),
        CompareOpKind::Gte => left.compare(right)?.is_ge(),
        CompareOpKind::In => right.contains(left)?,
        CompareOpKind::NotIn => !right.contains(left)?,
    })
}

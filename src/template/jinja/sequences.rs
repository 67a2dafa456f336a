//! Jinja's filters on lists and dicts.

use std::cmp::Ordering;

use super::{budget::Budget, filters, predicates};
use crate::template::{
    Outcome,
    python::{Args, Dict, Kind, Value, collections::sorted, operators::Operator, value::check_count},
};

type Filter = fn(&Value, Args, &mut Budget) -> Outcome<Value>;

pub fn find(name: &str) -> Option<Filter> {
    Some(match name {
        "list" => |value, args, _| args.none(Value::list(value.items()?)),
        "first" => |value, args, _| args.none(or_empty(value.items()?.into_iter().next())),
        "last" => |value, args, _| args.none(or_empty(value.items()?.pop())),
        "random" => |value, args, _| {
            let items = value.items()?;
            args.none(or_empty(items.get(rand::random_range(0..items.len().max(1))).cloned()))
        },
        "reverse" => |value, args, _| match value {
            Value::Str(_) => args.none(value.slice(&[Value::None, Value::None, Value::Int(-1)])?),
            _ => args.none(Value::list(value.items()?.into_iter().rev())),
        },
        "items" => |value, args, _| args.none(pairs(if value.is_defined() { value.pairs()? } else { Vec::new() })),
        "join" => |value, args, _| {
            let [separator, attribute] = args.bind(["d", "attribute"])?;
            let parts = value.items()?.into_iter().map(|item| pick(&item, &attribute)?.to_text());
            separator.or("").to_text()?.join(parts).map(Into::into)
        },
        "sum" => |value, args, budget| {
            let [attribute, start] = args.bind(["attribute", "start"])?;
            let add =
                |total, item: &Value| budget.keep(Operator::Add.apply(&total, &pick(item, &attribute)?.defined()?)?);
            value.items()?.iter().try_fold(start.or(0), add)
        },
        "min" => |value, args, _| extreme(value, args, Ordering::Less),
        "max" => |value, args, _| extreme(value, args, Ordering::Greater),
        "sort" => |value, args, _| {
            let [reverse, case_sensitive, attribute] = args.bind(["reverse", "case_sensitive", "attribute"])?;
            Ok(Value::list(
                sorted(keyed(value, &case_sensitive, &attribute)?, reverse.flag())?.into_iter().map(|(_, item)| item),
            ))
        },
        "dictsort" => |value, args, _| {
            let [case_sensitive, by, reverse] = args.bind(["case_sensitive", "by", "reverse"])?;
            let entries = keyed(&pairs(value.pairs()?), &case_sensitive, &(by == "value".into()).into())?;
            Ok(Value::list(sorted(entries, reverse.flag())?.into_iter().map(|(_, pair)| pair)))
        },
        "unique" => |value, args, _| {
            let [case_sensitive, attribute] = args.bind(["case_sensitive", "attribute"])?;
            let mut firsts = Dict::default();
            for (key, item) in keyed(value, &case_sensitive, &attribute)? {
                firsts.insert(key.clone(), firsts.get(&key).unwrap_or(item));
            }
            Ok(Value::list(firsts.pairs().map(|(_, item)| item.clone())))
        },
        "groupby" => |value, args, _| group(value, args),
        "batch" => |value, args, _| batch(value, args),
        "slice" => |value, args, _| columns(value, args),
        "map" => map,
        "select" => |value, args, budget| select(value, None, args, true, budget),
        "reject" => |value, args, budget| select(value, None, args, false, budget),
        "selectattr" => |value, mut args, budget| select(value, args.shift(), args, true, budget),
        "rejectattr" => |value, mut args, budget| select(value, args.shift(), args, false, budget),
        _ => return None,
    })
}

fn or_empty(item: Option<Value>) -> Value {
    item.unwrap_or_else(|| Value::undefined("the sequence is empty".into()))
}

fn pairs(pairs: Vec<(Value, Value)>) -> Value {
    Value::list(pairs.into_iter().map(|(key, value)| Value::tuple([key, value])))
}

/// The part of an item that a filter's `attribute` names, or all of it.
fn pick(item: &Value, attribute: &Value) -> Outcome<Value> {
    match attribute.given() {
        None => Ok(item.clone()),
        Some(Value::Str(path)) => item.follow(path),
        Some(index) => item.item(index),
    }
}

/// Each item, after what it is compared by. Several attributes may be named, with commas between.
fn keyed(value: &Value, case_sensitive: &Value, attribute: &Value) -> Outcome<Vec<(Value, Value)>> {
    let attributes =
        attribute.text().map_or(vec![attribute.clone()], |paths| paths.split(',').map(Value::from).collect());
    let part = |item: &Value, attribute| match pick(item, attribute)?.defined()? {
        Value::Str(text) if !case_sensitive.flag() => Ok(text.to_lowercase().into()),
        other => Ok(other),
    };
    let key = |item: &Value| attributes.iter().map(|attribute| part(item, attribute)).collect::<Outcome<Vec<_>>>();
    value.items()?.into_iter().map(|item| Ok((Value::list(key(&item)?), item))).collect()
}

fn extreme(value: &Value, args: Args, wanted: Ordering) -> Outcome<Value> {
    let [case_sensitive, attribute] = args.bind(["case_sensitive", "attribute"])?;
    let entries = sorted(keyed(value, &case_sensitive, &attribute)?, wanted.is_gt())?;
    Ok(or_empty(entries.into_iter().next().map(|(_, item)| item)))
}

fn group(value: &Value, args: Args) -> Outcome<Value> {
    let [attribute, case_sensitive] = args.bind(["attribute", "case_sensitive"])?;
    let entries = sorted(keyed(value, &case_sensitive, &attribute.clone().defined()?)?, false)?;
    let groups = entries.chunk_by(|(left, _), (right, _)| left == right).map(|group| {
        let members = Value::list(group.iter().map(|(_, item)| item.clone()));
        Ok(Value::sequence(Kind::Named(&["grouper", "list"]), [pick(&group[0].1, &attribute)?, members]))
    });
    groups.collect::<Outcome<Vec<_>>>().map(Value::list)
}

/// The count and the filler that `batch` and `slice` take.
fn count_and_fill(args: Args, count_name: &str) -> Outcome<(usize, Option<Value>)> {
    let [count, fill] = args.bind([count_name, "fill_with"])?;
    let count = count.int()?;
    check_count(count)?;
    if count == 0 { Err(format!("`{count_name}` is zero")) } else { Ok((count, fill.given().cloned())) }
}

fn filled(items: &[Value], length: usize, fill: Option<&Value>) -> Value {
    Value::list(items.iter().chain(fill.into_iter().cycle()).take(length).cloned())
}

fn batch(value: &Value, args: Args) -> Outcome<Value> {
    let (size, fill) = count_and_fill(args, "linecount")?;
    Ok(Value::list(value.items()?.chunks(size).map(|chunk| filled(chunk, size, fill.as_ref()))))
}

/// The filter `slice`.
fn columns(value: &Value, args: Args) -> Outcome<Value> {
    let ((count, fill), items) = (count_and_fill(args, "slices")?, value.items()?);
    let size = items.len() / count;
    let start = |column: usize| column * size + column.min(items.len() % count);
    Ok(Value::list((0..count).map(|column| filled(&items[start(column)..start(column + 1)], size + 1, fill.as_ref()))))
}

fn map(value: &Value, mut args: Args, budget: &mut Budget) -> Outcome<Value> {
    let mapped: Outcome<Vec<_>> = match args.shift() {
        Some(name) => {
            // `map` within `map` would recurse once for each argument.
            let name: &str = name
                .text()
                .and_then(|name| if &**name == "map" { Err("it cannot apply itself".into()) } else { Ok(name) })?;
            let apply = |item: &Value| {
                let result = filters::apply(name, item, args.clone(), budget)?;
                budget.keep(result)
            };
            value.items()?.iter().map(apply).collect()
        }
        None => {
            let [attribute, default] = args.bind(["attribute", "default"])?;
            let attribute = attribute.defined()?;
            let or_default =
                |picked: Value| default.given().map_or(picked.clone(), |default| picked.or(default.clone()));
            value.items()?.iter().map(|item| pick(item, &attribute).map(or_default)).collect()
        }
    };
    mapped.map(Value::list)
}

fn select(
    value: &Value,
    attribute: Option<Value>,
    mut args: Args,
    wanted: bool,
    budget: &mut Budget,
) -> Outcome<Value> {
    let (attribute, test, mut kept) = (Value::from(attribute), args.shift(), Vec::new());
    for item in value.items()? {
        let subject = pick(&item, &attribute)?;
        let passes = match &test {
            Some(name) => predicates::apply(name.text()?, &subject, args.clone(), budget)?,
            None => subject.is_true()?,
        };
        kept.extend((passes == wanted).then_some(item));
    }
    Ok(Value::list(kept))
}

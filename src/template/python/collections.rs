//! The methods of lists and dicts.

use std::{cell::RefCell, cmp::Ordering};

use super::{Args, Dict, Kind, Value, operators::saturated, value::check_count};
use crate::template::Outcome;

type List = RefCell<Vec<Value>>;

/// The methods that put values into a list or dict.
pub const FILLING: [&str; 5] = ["append", "extend", "insert", "update", "setdefault"];

pub type ListMethod = fn(&List, Args) -> Outcome<Value>;

pub fn list_method(name: &str) -> Option<ListMethod> {
    Some(match name {
        "append" => |list, args| splice(list, &Value::None, vec![args.one("item")?]),
        "extend" => |list, args| splice(list, &Value::None, args.one("items")?.items()?),
        "insert" => {
            |list, args| args.bind(["index", "item"]).and_then(|[index, item]| splice(list, &index, vec![item]))
        }
        "pop" => |list, args| {
            let index = place(list, &args.one("index")?.or(-1))?;
            if index < list.borrow().len() {
                Ok(list.borrow_mut().remove(index))
            } else {
                Err("there is no such item".into())
            }
        },
        "remove" => |list, args| {
            let index = position(list, args)?;
            list.borrow_mut().remove(index);
            Ok(Value::None)
        },
        "reverse" => |list, args| {
            list.borrow_mut().reverse();
            args.none(Value::None)
        },
        "sort" => |list, args| {
            let entries = list.borrow().iter().map(|item| (item.clone(), item.clone())).collect();
            list.replace(sorted(entries, args.one("reverse")?.flag())?.into_iter().map(|(_, item)| item).collect());
            Ok(Value::None)
        },
        "index" => |list, args| position(list, args).map(Into::into),
        "count" => |list, args| {
            args.one("item").map(|wanted| list.borrow().iter().filter(|item| **item == wanted).count().into())
        },
        "copy" => |list, args| args.none(Value::list(list.borrow().clone())),
        _ => return None,
    })
}

fn position(list: &List, args: Args) -> Outcome<usize> {
    let wanted = args.one("item")?;
    list.borrow().iter().position(|item| *item == wanted).ok_or_else(|| "the list does not hold that item".into())
}

fn place(list: &List, index: &Value) -> Outcome<usize> {
    let length = list.borrow().len() as i128;
    let index = index.given().map_or(Ok(length), Value::int)?;
    Ok(saturated(if index < 0 { index + length } else { index }))
}

fn splice(list: &List, index: &Value, items: Vec<Value>) -> Outcome<Value> {
    let length = list.borrow().len();
    check_count(length + items.len())?;
    let index = place(list, index)?.min(length);
    list.borrow_mut().splice(index..index, items);
    Ok(Value::None)
}

pub type DictMethod = fn(&RefCell<Dict>, Args) -> Outcome<Value>;

pub fn dict_method(name: &str) -> Option<DictMethod> {
    Some(match name {
        "get" => |dict, args| {
            let has_default = args.values().count() > 1;
            let [key, default] = args.bind(["key", "default"])?;
            Ok(dict.borrow().get(&key.defined()?).unwrap_or(if has_default { default } else { Value::None }))
        },
        "keys" => |dict, args| args.none(view(dict, "dict_keys", |key, _| key)),
        "values" => |dict, args| args.none(view(dict, "dict_values", |_, value| value)),
        "items" => |dict, args| args.none(view(dict, "dict_items", |key, value| Value::tuple([key, value]))),
        "copy" => |dict, args| args.none(Value::dict(dict.borrow().pairs().cloned())),
        "update" => |dict, args| {
            for (key, value) in args.pairs()? {
                insert(dict, key, value)?;
            }
            Ok(Value::None)
        },
        "setdefault" => |dict, args| {
            let [key, default] = args.bind(["key", "default"])?;
            let value = dict.borrow().get(&key).unwrap_or(default.or(Value::None));
            insert(dict, key, value.clone()).map(|()| value)
        },
        "pop" => |dict, args| {
            let [key, default] = args.bind(["key", "default"])?;
            let removed = dict.borrow_mut().remove(&hashable(key)?);
            removed.or(default.defined().ok()).ok_or_else(|| "the dict does not have that key".into())
        },
        _ => return None,
    })
}

pub fn insert(dict: &RefCell<Dict>, key: Value, value: Value) -> Outcome<()> {
    let key = hashable(key)?;
    dict.borrow_mut().insert(key, value);
    Ok(())
}

fn hashable(key: Value) -> Outcome<Value> {
    match &key {
        Value::Seq(Kind::Tuple, items) => {
            items.borrow().iter().cloned().try_for_each(|item| hashable(item).map(drop))?
        }
        Value::Seq(..) | Value::Dict(_) | Value::Undefined(_) => return key.is_not("a key"),
        _ => {}
    }
    Ok(key)
}

fn view(dict: &RefCell<Dict>, class: &'static str, pick: fn(Value, Value) -> Value) -> Value {
    Value::sequence(Kind::View(class), dict.borrow().pairs().cloned().map(|(key, value)| pick(key, value)))
}

/// A stable merge sort. The standard one cannot stop at keys that have no order, and may panic on them.
pub fn sorted(mut entries: Vec<(Value, Value)>, reverse: bool) -> Outcome<Vec<(Value, Value)>> {
    if entries.len() < 2 {
        return Ok(entries);
    }
    let mut right = sorted(entries.split_off(entries.len() / 2), reverse)?.into_iter().peekable();
    let (earlier, mut merged) = (if reverse { Ordering::Greater } else { Ordering::Less }, Vec::new());
    for entry in sorted(entries, reverse)? {
        while right.peek().map(|(key, _)| key.compare(&entry.0)).transpose()? == Some(earlier) {
            merged.extend(right.next());
        }
        merged.push(entry);
    }
    merged.extend(right);
    Ok(merged)
}

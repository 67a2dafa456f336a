//! Asking for part of a long list.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Serialize, de::DeserializeOwned};

use super::ids::Name;

/// The most entries on a page, and how many it has unless the caller asks for fewer.
pub const MAX_PAGE_LENGTH: u32 = 100;

/// A stretch of a list that is sorted by `order`. Each list breaks ties itself, so that its order is total.
#[derive(Clone, Copy, Debug)]
pub struct Page<Key> {
    pub limit: i64,
    pub offset: i64,
    pub order: Key,
    pub descending: bool,
}

impl<Key> Page<Key> {
    pub fn first(limit: i64, order: Key) -> Self {
        Self { limit, offset: 0, order, descending: false }
    }

    pub fn by<Other>(&self, order: Other) -> Page<Other> {
        Page { limit: self.limit, offset: self.offset, order, descending: self.descending }
    }

    /// This page of a list that is in memory, in ascending order.
    pub fn of<T>(&self, mut items: Vec<T>) -> Listed<T> {
        let total = i64::try_from(items.len()).unwrap_or(i64::MAX);
        if self.descending {
            items.reverse();
        }
        let count = |number: i64| usize::try_from(number).unwrap_or(usize::MAX);
        Listed { items: items.into_iter().skip(count(self.offset)).take(count(self.limit)).collect(), total }
    }
}

/// A page, and the length of the whole list.
#[derive(Clone, Debug)]
pub struct Listed<T> {
    pub items: Vec<T>,
    pub total: i64,
}

impl<T> Listed<T> {
    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Listed<U> {
        Listed { items: self.items.into_iter().map(convert).collect(), total: self.total }
    }

    /// What to ask for the next page with, unless this page has room left and so is the last.
    pub fn next_cursor<Key, Position: Serialize>(
        &self,
        page: &Page<Key>,
        position: impl FnOnce(&T) -> Position,
    ) -> Option<String> {
        let is_full = i64::try_from(self.items.len()) == Ok(page.limit);
        self.items.last().filter(|_| is_full).map(|last| cursor_at(&position(last)))
    }
}

/// The cursor of a page that ends at `position`.
pub fn cursor_at(position: &impl Serialize) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(serde_json::json!(position).to_string())
}

pub fn position_of<T: DeserializeOwned>(cursor: &str) -> Option<T> {
    let json = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(cursor).ok()?).ok()?;
    serde_json::from_str(&json).ok().filter(|_| !json.contains(r"\u0000"))
}

/// A range that includes its ends, either of which may be open.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bounds<T> {
    pub from: Option<T>,
    pub to: Option<T>,
}

impl<T: Copy + PartialOrd> Bounds<T> {
    pub fn exactly(value: T) -> Self {
        Self { from: Some(value), to: Some(value) }
    }

    pub fn contains(&self, value: T) -> bool {
        self.from.is_none_or(|from| from <= value) && self.to.is_none_or(|to| value <= to)
    }
}

/// The DAGs that a list may show.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum DagScope {
    #[default]
    All,
    Only(BTreeSet<Name>),
}

impl DagScope {
    /// Its DAG, if it has exactly one.
    pub fn sole(&self) -> Option<&Name> {
        match self {
            Self::Only(dag_ids) if dag_ids.len() == 1 => dag_ids.first(),
            _ => None,
        }
    }

    pub fn one(dag_id: &str) -> Self {
        Self::Only([dag_id.into()].into())
    }

    /// A filter as callers give it: naming no DAG means all.
    pub fn named(dag_ids: &[String]) -> Self {
        if dag_ids.is_empty() { Self::All } else { Self::Only(dag_ids.iter().map(|id| id.as_str().into()).collect()) }
    }

    pub fn contains(&self, dag_id: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(dag_ids) => dag_ids.contains(dag_id),
        }
    }

    /// The ids to filter a statement by, or nothing when it needs no filter.
    pub fn ids(&self) -> Option<Vec<&str>> {
        match self {
            Self::All => None,
            Self::Only(dag_ids) => Some(dag_ids.iter().map(|dag_id| &**dag_id).collect()),
        }
    }

    pub fn intersect(self, other: Self) -> Self {
        match (self, other) {
            (Self::All, scope) | (scope, Self::All) => scope,
            (Self::Only(these), Self::Only(those)) => Self::Only(&these & &those),
        }
    }
}

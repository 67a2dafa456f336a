//! Filtering long lists, and reading a page with the length of its list in one round trip.

use diesel::{
    pg::Pg,
    prelude::*,
    query_builder::{AstPass, Query, QueryFragment, QueryId},
    query_dsl::LoadQuery,
    sql_types::{BigInt, Json},
};
use serde_json::Value;

use super::StoreResult;
use crate::model::listing::{Listed, Page};

/// A list is counted this far, or to the end of the page. Past that its length is the planner's estimate.
const COUNTED: i64 = 10_000;

/// Adds a condition to a boxed query if an option has a value.
macro_rules! narrow {
    ($query:ident, $option:expr, |$value:pat_param| $condition:expr) => {
        if let Some($value) = $option {
            $query = $query.filter($condition);
        }
    };
}

/// Keeps the rows whose column is within some [`Bounds`](crate::model::listing::Bounds).
macro_rules! narrow_between {
    ($query:ident, $column:expr, $bounds:expr) => {
        $crate::store::paging::narrow!($query, $bounds.from, |from| $column.ge(from));
        $crate::store::paging::narrow!($query, $bounds.to, |to| $column.le(to));
    };
}

/// Keeps the rows of the DAGs in a scope.
macro_rules! narrow_to_dags {
    ($query:ident, $column:expr, $scope:expr) => {
        $crate::store::paging::narrow!($query, $scope.ids(), |dag_ids| $column.eq_any(dag_ids));
    };
}

/// Starts the order of a list of one DAG with that DAG's id.
///
/// That changes nothing, but only the DAG's own indexes can serve it. Otherwise the planner, which takes a DAG's runs
/// to be spread evenly, may walk a primary key through all the history before them.
macro_rules! within_dag {
    ($query:expr, $page:expr, $is_one_dag:expr) => {
        if $is_one_dag { $crate::store::sorted!($query, $page, $crate::store::schema::runs::dag_id) } else { $query }
    };
}

pub(super) use {narrow, narrow_between, narrow_to_dags, within_dag};

/// Reads a page of `rows`, which is the list `matching` in its order.
pub(super) fn fetch<'a, Rows, Row, Key>(
    conn: &mut PgConnection,
    page: &Page<Key>,
    rows: Rows,
    matching: &'a dyn QueryFragment<Pg>,
) -> StoreResult<Listed<Row>>
where
    PageOf<'a, Rows>: LoadQuery<'a, PgConnection, (Row, i64)>,
{
    fetch_on(conn, page, false, rows, matching)
}

/// [`fetch`], where `rows` may start at a cursor.
pub(super) fn fetch_on<'a, Rows, Row, Key>(
    conn: &mut PgConnection,
    page: &Page<Key>,
    has_cursor: bool,
    rows: Rows,
    matching: &'a dyn QueryFragment<Pg>,
) -> StoreResult<Listed<Row>>
where
    PageOf<'a, Rows>: LoadQuery<'a, PgConnection, (Row, i64)>,
{
    let most = page.offset.saturating_add(page.limit).max(COUNTED).saturating_add(1);
    let count = Count { matching, most };
    let rows: Vec<(Row, i64)> = PageOf { rows, limit: page.limit, offset: page.offset, count }.load(conn)?;
    let counted = match rows.first() {
        Some((_, counted)) => *counted,
        None if !has_cursor && page.offset == 0 && page.limit > 0 => 0,
        None => count.get_result(conn)?,
    };
    let total = if counted < most { counted } else { estimate(conn, matching)?.max(counted) };
    Ok(Listed { items: rows.into_iter().map(|(row, _)| row).collect(), total })
}

fn estimate(conn: &mut PgConnection, matching: &dyn QueryFragment<Pg>) -> StoreResult<i64> {
    let plan: Value = Explain(matching).get_result(conn)?;
    Ok(plan[0]["Plan"]["Plan Rows"].as_i64().unwrap_or_default())
}

pub(super) struct PageOf<'a, Rows> {
    rows: Rows,
    limit: i64,
    offset: i64,
    count: Count<'a>,
}

#[derive(Clone, Copy)]
struct Count<'a> {
    matching: &'a dyn QueryFragment<Pg>,
    most: i64,
}

struct Explain<'a>(&'a dyn QueryFragment<Pg>);

impl<Rows: QueryFragment<Pg>> QueryFragment<Pg> for PageOf<'_, Rows> {
    fn walk_ast<'b>(&'b self, mut out: AstPass<'_, 'b, Pg>) -> QueryResult<()> {
        out.push_sql("SELECT *, (");
        self.count.walk_ast(out.reborrow())?;
        out.push_sql(") FROM (");
        self.rows.walk_ast(out.reborrow())?;
        out.push_sql(" LIMIT ");
        out.push_bind_param::<BigInt, _>(&self.limit)?;
        out.push_sql(" OFFSET ");
        out.push_bind_param::<BigInt, _>(&self.offset)?;
        out.push_sql(") AS page");
        Ok(())
    }
}

impl QueryFragment<Pg> for Count<'_> {
    fn walk_ast<'b>(&'b self, mut out: AstPass<'_, 'b, Pg>) -> QueryResult<()> {
        out.push_sql("SELECT count(*) FROM (");
        self.matching.walk_ast(out.reborrow())?;
        out.push_sql(" LIMIT ");
        out.push_bind_param::<BigInt, _>(&self.most)?;
        out.push_sql(") AS matching");
        Ok(())
    }
}

impl QueryFragment<Pg> for Explain<'_> {
    fn walk_ast<'b>(&'b self, mut out: AstPass<'_, 'b, Pg>) -> QueryResult<()> {
        out.push_sql("EXPLAIN (FORMAT JSON) ");
        self.0.walk_ast(out)
    }
}

/// With no static id, a statement is still prepared once per connection, under its text.
macro_rules! statement {
    ($name:ty $(, $rows:ident)? => $sql_type:ty) => {
        impl$(<$rows: Query>)? Query for $name {
            type SqlType = $sql_type;
        }

        impl$(<$rows>)? QueryId for $name {
            type QueryId = ();
            const HAS_STATIC_QUERY_ID: bool = false;
        }

        impl$(<$rows>)? RunQueryDsl<PgConnection> for $name {}
    };
}

statement!(PageOf<'_, Rows>, Rows => (Rows::SqlType, BigInt));
statement!(Count<'_> => BigInt);
statement!(Explain<'_> => Json);

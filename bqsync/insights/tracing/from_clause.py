"""Bring the items of a FROM clause into a scope: tables, joins, UNNEST, functions and pivots."""

from collections.abc import Sequence

from sqlglot import exp

from bqsync.insights.tracing.expressions import ExpressionTracer
from bqsync.insights.tracing.scopes import QueryScope, alias_of, path_of
from bqsync.insights.tracing.syntax import is_bare_parentheses, is_table
from bqsync.insights.tracing.values import (
    NOTHING,
    Field,
    TracedValue,
    any_of,
    computed,
    one_of,
    renamed,
    struct,
)

# Every other table function may read any column of its tables, and add columns not known here.
_FULLY_TRACED = ("APPENDS", "CHANGES")


def add_source(tracer: ExpressionTracer, node: exp.Expr, scope: QueryScope) -> None:
    """Bring a FROM item, and whatever is joined to it, into the scope."""
    if isinstance(node, exp.Unnest):
        _add_unnest(tracer, node, scope)
    elif is_bare_parentheses(node):
        _add_nested(tracer, node.this, scope)
    elif isinstance(node, exp.Table):
        _add_table(tracer, node, scope)
    else:
        _add_row(tracer, node, node.alias, tracer.query(node, scope.sibling()), scope)
    for join in node.args.get("joins") or ():
        add_join(tracer, join, scope)


def add_join(tracer: ExpressionTracer, join: exp.Join, scope: QueryScope) -> None:
    left = QueryScope(star=list(scope.star), rows=list(scope.rows))
    _add_nested(tracer, join.this, scope)
    right = QueryScope(star=scope.star[len(left.star) :], rows=scope.rows[len(left.rows) :])
    tracer.add_filter(join.args.get("on"), scope)
    shared: list[Field] = []
    for key in join.args.get("using") or ():
        sides = [tracer.find([key.name], side) for side in (left, right)]
        tracer.other_columns |= computed(sides).sources
        kept = {"FULL": sides, "RIGHT": sides[1:]}.get(join.side, sides[:1])
        shared.append((key.name, any_of(kept)))
    names = {name.lower() for name, _ in shared}
    scope.star = shared + [each for each in scope.star if each[0].lower() not in names]


def _add_nested(tracer: ExpressionTracer, node: exp.Expr, scope: QueryScope) -> None:
    """Add a FROM item whose own joins come first, so that their USING sees only its tables."""
    inner = scope.sibling() if node.args.get("joins") else scope
    add_source(tracer, node, inner)
    if inner is not scope:
        scope.add_all(inner)


def _add_unnest(tracer: ExpressionTracer, node: exp.Unnest, scope: QueryScope) -> None:
    element = any_of([tracer.value(each, scope) for each in node.expressions])
    # sqlglot stores the alias of an UNNEST as a column.
    scope.add_element(node.alias or next(iter(node.alias_column_names), ""), element)
    if not element.fields:
        tracer.other_columns |= element.sources
    if isinstance(offset := node.args.get("offset"), exp.Identifier):
        scope.add_element(offset.name, TracedValue(element.sources))


def _add_table(tracer: ExpressionTracer, node: exp.Table, scope: QueryScope) -> None:
    if isinstance(node.this, exp.Func):
        _add_row(tracer, node, node.alias, _table_function(tracer, node, scope), scope)
        return
    path = path_of(node)
    row = (scope.cte(path[0]) if len(path) == 1 else None) or tracer.names.table(path)
    if row:
        _add_row(tracer, node, alias_of(node), row, scope)
    else:
        scope.add_element(node.alias or path[-1], tracer.find(path, scope))


def _table_function(tracer: ExpressionTracer, node: exp.Table, scope: QueryScope) -> TracedValue:
    call = node.this
    arguments = filter(is_table, call.dfs(prune=is_table))
    tables = [tracer.query(each, scope.sibling()) for each in arguments]
    name = call.name if isinstance(call, exp.Anonymous) else call.sql_name()
    path = [part for part in (node.catalog, node.db) if part] + name.split(".")
    if len(path) == 1 and (row := _call(tracer, call, scope)):
        return row
    if name.upper() not in _FULLY_TRACED:
        tracer.other_columns |= computed(tables).sources
    if len(path) > 1 and (row := tracer.names.table(path)):
        # The function's own definition does not show which table it was given.
        tracer.is_partial |= bool(tables)
        return row
    tracer.is_partial |= name.upper() not in _FULLY_TRACED
    return _built_in_row(name.upper(), tables)


def _built_in_row(name: str, tables: Sequence[TracedValue]) -> TracedValue:
    """Return a built-in function's row, as far as it is known. Most pass their columns through.

    What depends on a string argument, such as `distance`, is left out, because queries that differ
    only in literals share one trace.
    """
    if name in _FULLY_TRACED:
        added = [(column, NOTHING) for column in ("_CHANGE_TYPE", "_CHANGE_TIMESTAMP")]
        return struct([*tables[0].fields, *added], tables[0].unknown)
    if name == "VECTOR_SEARCH" and len(tables) == 2:
        return struct([("query", tables[1]), ("base", tables[0])])
    return any_of(tables)


def _call(tracer: ExpressionTracer, node: exp.Expr, scope: QueryScope) -> TracedValue | None:
    """Return the row of a temporary table function."""
    if not isinstance(node, exp.Anonymous) or node.name.upper() in _FULLY_TRACED:
        return None
    return tracer.names.call(node.name, [tracer.value(each, scope) for each in node.expressions])


def _add_row(
    tracer: ExpressionTracer, node: exp.Expr, alias: str, row: TracedValue, scope: QueryScope
) -> None:
    for pivot in node.args.get("pivots") or ():
        inner = QueryScope(scope.outer)
        inner.add(alias, row)
        row, alias = _pivot(tracer, pivot, row, inner), pivot.alias
    if row.fields or row.unknown or not row.sources:
        scope.add(alias, row)
    else:  # SELECT AS VALUE, of something other than a struct
        scope.add_element(alias, row)


def _pivot(
    tracer: ExpressionTracer, pivot: exp.Pivot, row: TracedValue, scope: QueryScope
) -> TracedValue:
    paths = ([name.lower() for name in path_of(each)] for each in pivot.find_all(exp.Column))
    used = {path[1] if path[1:] and path[0] in scope.aliases else path[0] for path in paths}
    kept = [each for each in row.fields if each[0].lower() not in used]
    if pivot.unpivot:
        return struct([*kept, *_unpivoted(tracer, pivot, scope)], row.unknown)
    keys = computed(tracer.value(each.this, scope) for each in pivot.fields)
    tracer.other_columns |= keys.sources
    measures = [(e.alias, computed([tracer.value(e, scope), keys])) for e in pivot.expressions]
    [clause] = pivot.fields
    added = [
        (f"{prefix}_{name.removeprefix('_')}" if prefix else name, measure)
        for name in map(_pivot_column, clause.expressions)
        for prefix, measure in measures
    ]
    return struct([*kept, *added], row.unknown)


def _pivot_column(value: exp.Expr) -> str:
    """Return the name that BigQuery gives the column of a pivot value, such as _1 or minus_1."""
    if value.alias:
        return value.alias
    if isinstance(value, exp.Neg):
        return f"minus{_pivot_column(value.this)}"
    literal = value.find(exp.Literal)
    if literal is None:
        return value.sql()
    if literal is value and literal.is_string:
        return literal.name
    return "_" + literal.name.replace("-", "_").replace(".", "_point_")


def _unpivoted(tracer: ExpressionTracer, pivot: exp.Pivot, scope: QueryScope) -> list[Field]:
    """Return the value columns, each from its place in every group, and the name column."""
    names = [name.name for e in pivot.expressions for name in e.find_all(exp.Identifier)]
    [clause] = pivot.fields
    groups = [each.this if isinstance(each, exp.Alias) else each for each in clause.expressions]
    values = one_of([tracer.value(each, scope) for each in groups])
    tracer.other_columns |= values.sources
    row = values if len(names) > 1 else struct([("", values)])
    return [*renamed(row, names).fields, (clause.this.name, NOTHING)]

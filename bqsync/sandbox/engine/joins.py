"""The FROM clause: its items and the joins between them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from bqsync.sandbox.engine import (
    expressions,
    functions,
    operators,
    pivots,
    queries,
    routines,
    tables,
    time_travel,
)
from bqsync.sandbox.engine.scans import Prunable
from bqsync.sandbox.engine.scope import BoundColumn, NameScope, Relation, aliased, only
from bqsync.sandbox.engine.syntax import Node, alias_of, allow_only, path_of
from bqsync.sandbox.engine.value import SqlValue
from bqsync.sandbox.errors import UnsupportedError, invalid_query
from bqsync.sandbox.warehouse.types import INT64, Type


def compile_from(first: Node, joins: Sequence[Node], scope: NameScope) -> str:
    """Bring the items into scope, and return the clause in DuckDB's SQL."""
    scans = scope.plan.sources
    own = len(scans)
    sql = _item(first, scope)
    for join in [*(first.args.get("joins") or ()), *joins]:
        allow_only(join, "this", "side", "kind", "on", "using")
        if join.this.args.get("joins"):
            raise UnsupportedError("nested joins without parentheses")
        side, middle, width = join.text("side").upper(), len(scans), len(scope.star)
        _require_condition(join, scope)
        right = _item(join.this, scope)
        condition = _join_condition(join, width, scope)
        # Rows that an outer join keeps are not limited by its condition.
        limited = {"": scans[own:], "LEFT": scans[middle:], "RIGHT": scans[own:middle]}
        if condition:
            restrict(condition, limited.get(side, []))
        for scan in limited.get(side, scans[own:]) if side else ():
            scan.may_skip_rows = False
        sql += f" {side} JOIN {right} ON {condition.sql if condition else 'true'}"
    return sql


def restrict(condition: SqlValue, scans: Sequence[Prunable]) -> None:
    for scan in scans:
        if scan in condition.limits:
            scan.restrict(condition.limits[scan])


def add_elements(
    node: Node, element: Type, value_sql: str, offset_sql: str, scope: NameScope
) -> None:
    """Bring an UNNEST's element and offset into scope."""
    columns = [BoundColumn("", SqlValue(value_sql, element))]
    if offset := node.args.get("offset"):
        columns.append(BoundColumn(offset.name, SqlValue(offset_sql, INT64)))
    alias = (
        node.alias
        or "".join(node.alias_column_names)
        or (isinstance(node, exp.Table) and node.name)
    )
    scope.add(alias or "", Relation("", columns, is_value_table=True))


def _item(node: Node, scope: NameScope) -> str:
    name = scope.plan.new_name()
    if node.args.get("pivots"):
        node = pivots.as_subquery(node)
    if isinstance(node, exp.Unnest):
        return _unnest(node, queries.compile_array(node.expressions[0], scope), name, scope)
    # An item cannot refer to the other items, only to the enclosing queries.
    outer = replace(scope, sources={}, columns={}, star=[])
    if isinstance(node, exp.Subquery):
        if not isinstance(node.this, exp.Query):
            return f"({compile_from(node.this, [], scope)})"
        relation, alias = aliased(queries.compile_query(node, outer), name), node.alias
    elif isinstance(node, exp.Table):
        allow_only(node, "this", "db", "catalog", "alias", "joins", "version", "sample")
        path = path_of(node)
        alias = alias_of(node)
        if sample := node.args.get("sample"):
            _check_sample(node, sample, scope)
        if version := node.args.get("version"):
            relation = time_travel.open_past(path, version, name, outer)
        elif isinstance(node.this, exp.Anonymous):
            relation = aliased(
                routines.call_table_function(path, node.this.expressions, outer), name
            )
        elif len(path) == 1 and path[0].lower() in scope.subqueries:
            relation = aliased(scope.subqueries[path[0].lower()](), name)
        elif _is_array_path(node, scope):
            array = expressions.value_at(path, scope)
            if array.kind != "ARRAY":
                raise invalid_query(f"Values referenced in FROM must be arrays, not {array.type}")
            return _unnest(node, array, name, scope)
        else:
            relation = tables.open_table(path, name, outer)
    else:
        raise UnsupportedError(f"{node.sql('bigquery')[:80]} in a FROM clause")
    scope.add(alias, relation)
    return relation.sql


def _check_sample(node: Node, sample: Node, scope: NameScope) -> None:
    """Refuse what BigQuery cannot sample. A small table is one block, so a sample is all of it."""
    path = path_of(node)
    if sample.text("method").upper() != "SYSTEM" or not sample.args.get("percent"):
        raise invalid_query("TABLESAMPLE takes SYSTEM (n PERCENT)")
    table = tables.find_table(path, scope) if len(path) > 1 else None
    uses = sum(path_of(other) == path for other in node.root().find_all(exp.Table))
    if (
        table is None
        or table.type not in ("TABLE", "SNAPSHOT")
        or table.row_policies
        or uses > 1
        or node.find_ancestor(exp.In)
    ):
        raise invalid_query(f"Sampling of table {'.'.join(path)} is not supported")


def _is_array_path(node: Node, scope: NameScope) -> bool:
    path = path_of(node) if isinstance(node, exp.Table) else []
    return len(path) > 1 and scope.knows(path[0]) and not node.meta.get("quoted_table")


def _unnest(node: Node, array: SqlValue, name: str, scope: NameScope) -> str:
    add_elements(node, array.type.element, f"{name}.c0", f"{name}.c1", scope)
    sql, source = (
        ("a", f" FROM (SELECT {array.sql} AS a)") if array.is_volatile else (array.sql, "")
    )
    offsets = f", unnest(range(len({sql}))) AS c1" if node.args.get("offset") else ""
    return f"(SELECT unnest({sql}) AS c0{offsets}{source}) AS {name}"


def _require_condition(join: Node, scope: NameScope) -> None:
    if join.args.get("on") or join.args.get("using") or join.text("kind") == "CROSS":
        return
    if not isinstance(join.this, exp.Unnest) and not _is_array_path(join.this, scope):
        kind = join.text("side") or "INNER"
        raise invalid_query(f"{kind} JOIN must have an immediately following ON or USING clause")


def _join_condition(join: Node, left_width: int, scope: NameScope) -> SqlValue | None:
    if join.args.get("on"):
        return expressions.compile_condition(join.args["on"], scope, "JOIN ON clause")
    if not join.args.get("using"):
        return None
    left, right = scope.star[:left_width], scope.star[left_width:]
    equalities, merged = [], []
    for name in (identifier.name for identifier in join.args["using"]):
        sides = [[c for c in side if c.name.lower() == name.lower()] for side in (left, right)]
        if not all(sides):
            raise invalid_query(f"Column {name} in USING clause not found on both sides of join")
        pair = [scope.use(only(side, name)) for side in sides]
        equalities.append(operators.compare("=", *pair))
        value = pair[join.text("side").upper() == "RIGHT"]
        if join.text("side").upper() == "FULL":
            value = functions.call_builtin(scope.plan.session, "COALESCE", pair)
        merged.append(BoundColumn(name, value))
        scope.columns[name.lower()] = merged[-1:]
    shared = {column.name.lower() for column in merged}
    scope.star[:] = merged + [c for c in scope.star if c.name.lower() not in shared]
    return operators.connect("AND", equalities)

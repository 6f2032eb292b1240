"""Follow values through a query: its CTEs, select list, set operations and pipe operators."""

from collections.abc import Sequence

from sqlglot import exp

from bqsync.insights.tracing.expressions import ExpressionTracer
from bqsync.insights.tracing.from_clause import add_join, add_source
from bqsync.insights.tracing.parsing import KEEPS_ALIASES, PIPE
from bqsync.insights.tracing.pipes import INPUT
from bqsync.insights.tracing.scopes import QueryScope
from bqsync.insights.tracing.syntax import (
    is_join,
    output_name,
    star_of,
)
from bqsync.insights.tracing.values import (
    Field,
    StoredColumn,
    TracedValue,
    any_of,
    struct,
    union_of,
)

# A recursive CTE is traced again until nothing is added, or this many times.
_MOST_PASSES = 10
_FILTERS = ("where", "group", "having", "qualify", "windows", "order")


class Tracer(ExpressionTracer):
    """Traces the queries and expressions of one statement."""

    def query(self, node: exp.Expr, outer: QueryScope) -> TracedValue:
        scope = self.with_ctes(node, outer)
        row = self._query(node, scope)
        return self._pipe(node, row, scope) if node.args.get(PIPE) else row

    def _query(self, node: exp.Expr, scope: QueryScope) -> TracedValue:
        if isinstance(node, exp.Select):
            return self._select(node, scope)
        if isinstance(node, exp.SetOperation):
            return self._set_operation(node, scope)
        if isinstance(node, exp.Values):
            return union_of([self.struct_of(row, scope) for row in node.expressions])
        if isinstance(node, exp.Subquery) and not is_join(node.this):
            return self.query(node.this, scope)
        add_source(self, node.this if isinstance(node, exp.Subquery) else node, scope)
        return scope.row

    def _pipe(self, head: exp.Expr, row: TracedValue, scope: QueryScope) -> TracedValue:
        """Pass the row through each pipe operator. `scope` is that of the query before them."""
        aliases = scope.aliases if head.is_star else {}
        ctes = dict(scope.ctes)
        for step in head.args[PIPE]:
            inner = self.with_ctes(step, QueryScope(scope.outer, ctes | {INPUT: row}, aliases))
            row = self._query(step, inner)
            ctes |= inner.ctes
            if step.meta[KEEPS_ALIASES]:
                aliases = aliases | inner.aliases
            else:
                aliases = inner.aliases if step.is_star else {}
        return row

    def with_ctes(self, node: exp.Expr, outer: QueryScope) -> QueryScope:
        scope = QueryScope(outer)
        clause = node.args.get("with_")
        is_recursive = clause and clause.args.get("recursive")
        for cte in clause.expressions if clause else ():
            name, body = cte.alias.lower(), cte.this.unnest()
            if is_recursive and isinstance(body, exp.Union):
                self._add_recursive(name, body, scope)
            else:
                scope.ctes[name] = self.query(cte.this, scope)
        return scope

    def _add_recursive(self, name: str, body: exp.Union, scope: QueryScope) -> None:
        row = self.query(body.this, self.with_ctes(body, scope))
        for _ in range(_MOST_PASSES):
            scope.ctes[name] = row
            if (row := self.query(body, scope)) == scope.ctes[name]:
                return
        self.is_partial = True

    def _select(self, node: exp.Select, scope: QueryScope) -> TracedValue:
        if source := node.args.get("from_"):
            add_source(self, source.this, scope)
        for join in node.args.get("joins") or ():
            add_join(self, join, scope)
        for window in node.args.get("windows") or ():
            scope.windows[window.name.lower()] = self.value(window, scope)
        self.is_partial |= bool(node.args.get("match"))
        fields: list[Field] = []
        unknown: set[StoredColumn] = set()
        for item in node.expressions:
            if star_of(item):
                expanded = self._expand(item, scope)
                fields += expanded.fields
                unknown |= expanded.unknown
            else:
                fields.append((output_name(item), self.value(item, scope)))
        row = struct(fields, unknown)
        self._filter(node, row, scope)
        if node.args.get("kind") == "VALUE" and fields:
            return fields[0][1]
        return row

    def _filter(self, node: exp.Select, row: TracedValue, scope: QueryScope) -> None:
        with_outputs = QueryScope(scope, star=list(row.fields), aliases=scope.aliases)
        for key in _FILTERS:
            clause = node.args.get(key) or []
            for each in clause if isinstance(clause, list) else [clause]:
                self.add_filter(each, scope if key == "where" else with_outputs)
        if node.args.get("distinct"):
            self.other_columns |= row.sources

    def _expand(self, item: exp.Expr, scope: QueryScope) -> TracedValue:
        if isinstance(item, exp.Star):
            row = scope.row
        else:
            row = self.value(item.this if isinstance(item, exp.Dot) else item, scope)
            self.is_partial |= not (row.fields or row.unknown)
        star = star_of(item) or item
        dropped = {column.name.lower() for column in star.args.get("except_") or ()}
        replaced = {
            each.alias.lower(): (each.alias, self.value(each, scope))
            for each in star.args.get("replace") or ()
        }
        replaced |= {
            each.this.name.lower(): (each.alias, row.field(each.this.name))
            for each in star.args.get("rename") or ()
        }
        kept = [
            replaced.pop(name.lower(), (name, value))
            for name, value in row.fields
            if name.lower() not in dropped
        ]
        return struct([*kept, *replaced.values()], row.unknown)

    def _set_operation(self, node: exp.SetOperation, scope: QueryScope) -> TracedValue:
        # A loop, since generated SQL stacks more branches than Python has frames.
        operations = [node]
        while isinstance(operations[-1].this, exp.SetOperation):
            operations.append(operations[-1].this)
        rows = [self.query(operations[-1].this, scope)]
        for operation in reversed(operations):
            right = self.query(operation.expression, scope)
            if isinstance(operation, exp.Except):
                self.other_columns |= right.sources
            else:
                rows.append(right)
        if node.args.get("by_name"):
            return _by_name(node, rows)
        # Columns pair by position, which an unknown or a changed schema does not give.
        if any(row.unknown or len(row.fields) != len(rows[0].fields) for row in rows):
            for row in rows:
                self.doubt_positions(row, [name for name, _ in rows[0].fields])
        return union_of(rows)


def _by_name(node: exp.SetOperation, rows: Sequence[TracedValue]) -> TracedValue:
    """Combine rows BY NAME or CORRESPONDING, keeping the columns that the operation's mode does."""
    row = any_of(rows)
    if listed := node.args.get("on"):
        return struct((column.name, row.field(column.name)) for column in listed)
    required = rows[:1] if node.side == "LEFT" else rows if node.kind == "INNER" else []
    known = [each for each in required if not each.unknown]
    kept = (each for each in row.fields if all(other.known(each[0]) for other in known))
    return struct(kept, () if known else row.unknown)

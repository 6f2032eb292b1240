"""The row that a statement gives, under the names of the columns that it is written to."""

from collections.abc import Iterable, Sequence

from sqlglot import exp

from bqsync.insights.tracing.from_clause import add_source
from bqsync.insights.tracing.queries import Tracer
from bqsync.insights.tracing.scopes import QueryScope, alias_of, path_of
from bqsync.insights.tracing.syntax import shape_of
from bqsync.insights.tracing.values import NOTHING, TracedValue, any_of, coerced, renamed, struct


def target_of(tree: exp.Expr) -> exp.Table | None:
    if not isinstance(tree, exp.Create | exp.Insert | exp.Update | exp.Delete | exp.Merge):
        return None
    target = tree.this or next(iter(tree.args.get("tables") or ()), None)
    target = target.this if isinstance(target, exp.Schema) else target
    return target if isinstance(target, exp.Table) else None


def output_row(tree: exp.Expr, tracer: Tracer, target_row: TracedValue) -> TracedValue:
    """Return the statement's row. `target_row` is what UPDATE, DELETE and MERGE can read."""
    match tree:
        case exp.Create():
            return _create(tree, tracer)
        case exp.Insert():
            row = tracer.query(tree.expression, tracer.with_ctes(tree, QueryScope()))
            return _positioned(row, _listed(tree.this), target_row, tracer)
        case exp.Update() | exp.Delete():
            scope = _target_scope(tree, target_row)
            if source := tree.args.get("from_"):
                add_source(tracer, source.this, scope)
            tracer.add_filter(tree.args.get("where"), scope)
            return _assigned(tree.expressions, tracer, scope)
        case exp.Merge():
            return _merge(tree, tracer, target_row)
        case exp.Export():
            return tracer.query(tree.this, QueryScope())
        case exp.Query():
            return tracer.query(tree, QueryScope())
    tracer.add_filter(tree, QueryScope())
    return NOTHING


def _create(tree: exp.Create, tracer: Tracer) -> TracedValue:
    names = _listed(tree.this)
    types = {each.name: shape_of(each) for each in tree.this.expressions if each.args.get("kind")}
    declared = struct((name, types.get(name, NOTHING)) for name in names)
    clone = tree.args.get("clone")
    source = clone.this if clone else tree.expression
    if not source:
        return declared
    row = tracer.query(source, QueryScope())
    tracer.is_partial |= bool(tree.find(exp.LikeProperty))
    return _positioned(row, names, declared, tracer) if names else row


def _merge(tree: exp.Merge, tracer: Tracer, target_row: TracedValue) -> TracedValue:
    source = QueryScope()
    add_source(tracer, tree.args["using"], source)
    both = _target_scope(tree, target_row)
    both.add_all(source)
    tracer.add_filter(tree.args.get("on"), both)
    rows = []
    for when in tree.args["whens"].expressions:
        action = when.args["then"]
        tracer.add_filter(when.args.get("condition"), both)
        if isinstance(action, exp.Update):
            rows.append(_assigned(action.expressions, tracer, both))
        elif isinstance(action, exp.Insert) and action.expression:
            row = struct(("", tracer.value(each, source)) for each in action.expression.expressions)
            rows.append(_positioned(row, _listed(action.this), target_row, tracer))
        elif isinstance(action, exp.Insert):  # INSERT ROW
            rows.append(_positioned(source.row, [], target_row, tracer))
    return any_of(rows)


def _target_scope(tree: exp.Expr, target_row: TracedValue) -> QueryScope:
    scope = QueryScope()
    if target := target_of(tree):
        scope.add(alias_of(target), target_row)
    return scope


def _assigned(assignments: Iterable[exp.Expr], tracer: Tracer, scope: QueryScope) -> TracedValue:
    alias, target_row = next(iter(scope.aliases.items()))
    fields = []
    for assignment in assignments:
        if isinstance(assignment.this, exp.Column):
            path = _without_alias(path_of(assignment.this), alias)
            value = tracer.value(assignment.expression, scope)
            fields.append((".".join(path), coerced(value, target_row.at(path))))
        else:
            tracer.is_partial = True
    return struct(fields)


def _without_alias(path: list[str], alias: str) -> list[str]:
    count = alias.count(".") + 1
    return path[count:] if len(path) > count and ".".join(path[:count]).lower() == alias else path


def _listed(node: exp.Expr | None) -> list[str]:
    columns = node.expressions if isinstance(node, exp.Schema | exp.Tuple) else []
    named = exp.Identifier | exp.Column | exp.ColumnDef
    return [each.name for each in columns if isinstance(each, named)]


def _positioned(
    row: TracedValue, listed: Sequence[str], target_row: TracedValue, tracer: Tracer
) -> TracedValue:
    """Name the columns by the statement's list, else the target's schema, else the query."""
    names = listed or ([] if target_row.unknown else [name for name, _ in target_row.fields])
    # The target's columns are not known, or a schema has changed since the statement ran.
    tracer.is_partial |= len(names) != len(row.fields)
    # New columns go at the end of a table, so only a target with too few has lost its order.
    if len(names) < len(row.fields):
        tracer.doubt_positions(row, names)
    if not names:
        return row
    return struct((n, coerced(v, target_row.field(n))) for n, v in renamed(row, names).fields)

"""Follow values through expressions, by BigQuery's rules for names.

sqlglot's own lineage stops at the top-level column and needs every schema. This continues into
struct fields and UNNEST, and works without a schema where only one table can be meant.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

from sqlglot import exp

from bqsync.insights.tracing.parsing import PIPE
from bqsync.insights.tracing.scopes import QueryScope, path_of
from bqsync.insights.tracing.syntax import (
    has_dataset,
    is_in_chained_call,
    is_value_table,
    operands,
    output_name,
    shape_of,
)
from bqsync.insights.tracing.values import (
    NOTHING,
    StoredColumn,
    TracedValue,
    coerced,
    computed,
    one_of,
    struct,
)

_PSEUDO_COLUMNS = {"_partitiontime", "_partitiondate", "_table_suffix", "_file_name"}
# sqlglot takes these for columns in functions that it does not know.
_KEYWORDS = {
    *("default", "microsecond", "millisecond", "second", "minute", "hour", "day", "dayofweek"),
    *("dayofyear", "week", "isoweek", "month", "quarter", "year", "isoyear", "monday", "tuesday"),
    *("wednesday", "thursday", "friday", "saturday", "sunday", "nfc", "nfkc", "nfd", "nfkd"),
}
# These return their first argument, or an array of it.
_PASS_THROUGH = (
    *(exp.Alias, exp.Paren, exp.AnyValue, exp.ArrayAgg, exp.ArrayConcatAgg),
    *(exp.IgnoreNulls, exp.RespectNulls, exp.Order, exp.Limit),
)
# These return a value like their first argument, which the other arguments choose.
_CHOOSERS = (
    *(exp.ArgMax, exp.ArgMin, exp.FirstValue, exp.LastValue, exp.NthValue, exp.Lag, exp.Lead),
    *(exp.Nullif, exp.ArrayFirst, exp.ArrayLast, exp.ArrayReverse, exp.ArraySlice, exp.Window),
    *(exp.Bracket, exp.HavingMax),
)


class Names(Protocol):
    """What the names that a statement does not define stand for. Each gives None for any other."""

    def table(self, path: Sequence[str]) -> TracedValue | None: ...

    def variable(self, name: str) -> TracedValue | None: ...

    def call(self, name: str, arguments: Sequence[TracedValue]) -> TracedValue | None:
        """Return the result of a temporary function."""


class ExpressionTracer(ABC):
    """Traces the expressions of one statement.

    `other_columns` gathers those that filter, join, group or sort. `is_partial` is set if any
    column could not be traced. `guessed` are those that may not feed what they seem to.
    """

    def __init__(self, names: Names) -> None:
        self.names = names
        self.other_columns: set[StoredColumn] = set()
        self.guessed: set[StoredColumn] = set()
        self.is_partial = False
        self._filters_entered = 0

    @abstractmethod
    def query(self, node: exp.Expr, outer: QueryScope) -> TracedValue:
        """Return the row that a query gives."""

    def add_filter(self, node: exp.Expr | None, scope: QueryScope) -> None:
        if node:
            self._filters_entered += 1
            self.other_columns.update(self.value(node, scope).sources)
            self._filters_entered -= 1

    def value(self, node: exp.Expr, scope: QueryScope) -> TracedValue:
        """Return what an expression is made from."""
        match node:
            case exp.Column():
                return self.find(path_of(node), scope)
            case exp.Dot(expression=exp.Identifier() as member):
                return self._member(self.value(node.this, scope), [member.name])
            case exp.Identifier() if is_in_chained_call(node):
                return self.find([node.name], scope)
            case exp.Struct() | exp.Tuple():
                return self.struct_of(node, scope)
            case exp.Cast():
                return _typed(self.value(node.this, scope), node.to)
            case exp.Anonymous() if not has_dataset(node):
                arguments = [self.value(each, scope) for each in node.expressions]
                return self.names.call(node.name, arguments) or computed(arguments)
            case exp.Exists():
                return self._subquery(node.this, scope)[1]
            case exp.Query():
                value, rows = self._subquery(node, scope)
                return value if value.sources or value.fields else rows
            case exp.Array() | exp.Coalesce() | exp.ArrayConcat():
                return one_of([self.value(each, scope) for each in node.iter_expressions()])
            case exp.If() | exp.Case():
                return self._choice(node, scope)
        if isinstance(node, _CHOOSERS):
            return self._chosen(node, scope)
        if isinstance(node, _PASS_THROUGH) and node.this:
            for child in node.iter_expressions():
                if child is not node.this:
                    self.add_filter(child, scope)
            return self.value(node.this, scope)
        return computed(self.value(operand, scope) for operand in operands(node))

    def find(self, path: Sequence[str], scope: QueryScope) -> TracedValue:
        if found := scope.known(path):
            value = self._member(*found)
            if not self._filters_entered and scope.may_be_hidden(path[0]):
                self.is_partial = True
                self.guessed |= value.sources
            return value
        if path[0].lower() in _PSEUDO_COLUMNS:
            return NOTHING
        if variable := self.names.variable(path[0]):
            return self._member(variable, path[1:])
        candidates = scope.without_schema()
        if len(candidates) == 1:
            return candidates[0].at(path)
        # No lineage is better than a guess between two tables. A name that no table can hold is a
        # variable of a script that was not seen, which does no harm in a filter.
        if candidates or not (self._filters_entered or path[0].lower() in _KEYWORDS):
            self.is_partial = True
        return NOTHING

    def doubt_positions(self, row: TracedValue, names: Sequence[str]) -> None:
        """Note that a row does not fit these names, so that only a column of the same name does."""
        self.is_partial = True
        for (own, value), name in zip(row.fields, names, strict=False):
            if own.lower() != name.lower():
                self.guessed |= value.sources

    def struct_of(self, node: exp.Expr, scope: QueryScope) -> TracedValue:
        return struct(
            (each.name, self.value(each.expression, scope))
            if isinstance(each, exp.PropertyEQ)
            else (output_name(each), self.value(each, scope))
            for each in node.expressions
        )

    def _subquery(self, node: exp.Expr, scope: QueryScope) -> tuple[TracedValue, TracedValue]:
        """Return its value, and the columns that choose its rows: all that COUNT(*) comes from."""
        outside, self.other_columns = self.other_columns, set()
        row = self.query(node, scope)
        rows = TracedValue(frozenset(self.other_columns))
        outside |= self.other_columns
        self.other_columns = outside
        if not (rows.sources or row.sources) and (array := node.find(exp.Unnest)):
            rows = computed(self.value(each, scope) for each in array.expressions)
        last = (node.unnest().args.get(PIPE) or [node.unnest()])[-1]
        is_scalar = len(row.fields) == 1 and not is_value_table(last)
        return row.fields[0][1] if is_scalar else row, rows

    def _member(self, value: TracedValue, path: Sequence[str]) -> TracedValue:
        for name in path:
            if value.fields and not (value.unknown or value.known(name)):
                self.is_partial |= name.lower() not in _PSEUDO_COLUMNS
            value = value.field(name)
        return value

    def _choice(self, node: exp.If | exp.Case, scope: QueryScope) -> TracedValue:
        branches = node.args["ifs"] if isinstance(node, exp.Case) else [node]
        results = [each.args.get("true") for each in branches]
        results.append(node.args.get("false") or node.args.get("default"))
        result = one_of([self.value(each, scope) for each in results if each])
        tests = {id(each): each.this for each in (node, *branches) if each.this}
        return self._decided_by(
            result, computed(self.value(each, scope) for each in tests.values())
        )

    def _chosen(self, node: exp.Expr, scope: QueryScope) -> TracedValue:
        results: list[TracedValue] = []
        tests = [scope.windows.get(node.alias.lower(), NOTHING)]
        for child in node.iter_expressions():
            (results if child.arg_key in ("this", "default") else tests).append(
                self.value(child, scope)
            )
        return self._decided_by(one_of(results), computed(tests))

    def _decided_by(self, result: TracedValue, test: TracedValue) -> TracedValue:
        """Add the test's columns to the whole value. A field of it keeps only its own."""
        self.other_columns |= test.sources
        return TracedValue(result.sources | test.sources, result.fields, result.unknown)


def _typed(value: TracedValue, kind: exp.Expr) -> TracedValue:
    """Apply a CAST, or the type in STRUCT<a INT64>(x), which names a struct's fields."""
    shape = shape_of(kind)
    if not shape.fields:
        return computed([value])
    return coerced(value, shape) if value.sources or value.fields else shape

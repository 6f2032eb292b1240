"""INSERT, UPDATE, DELETE, MERGE and TRUNCATE.

Each clause becomes a query for the rows that it removes, by number, and the rows that it adds.
All of them run before the table changes.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa
from sqlglot import exp

from bqsync.sandbox.engine import joins, operators, queries, security, tables
from bqsync.sandbox.engine.casts import coerce
from bqsync.sandbox.engine.expressions import compile_condition, compile_expression
from bqsync.sandbox.engine.messages import DmlCounts, QueryReply
from bqsync.sandbox.engine.plan import as_rows
from bqsync.sandbox.engine.scans import ROW_NUMBER, Prunable, TableScan
from bqsync.sandbox.engine.scope import NameScope, aliased
from bqsync.sandbox.engine.syntax import Node, alias_of, allow_only, parse, path_of
from bqsync.sandbox.engine.value import SqlValue, constant, make_struct, member
from bqsync.sandbox.errors import UnsupportedError, access_denied, invalid, invalid_query
from bqsync.sandbox.warehouse import Rows, StoredTable, columns
from bqsync.sandbox.warehouse.partitions import NULL_PARTITION, UNPARTITIONED
from bqsync.sandbox.warehouse.table import check_partitions_changed
from bqsync.sandbox.warehouse.types import BOOL, TIMESTAMP, Type

_PSEUDO_COLUMN = "_partitiontime"

Row = Sequence[SqlValue]


@dataclass
class _Clause:
    """One change that a DML statement makes: the rows that it removes and adds."""

    kind: Literal["inserted", "updated", "deleted"]
    # A FROM clause with its WHERE, or nothing for a list of values.
    source: str
    # For each row made: the table's columns, then its ingestion time if it has one.
    rows: Sequence[Row] = ()


class _Target:
    """The table that a DML statement changes."""

    def __init__(self, node: Node, scope: NameScope) -> None:
        self.scope, self.plan = scope, scope.plan
        self.table = writable_table(path_of(node), scope)
        self.alias = alias_of(node)
        self.types: dict[str, Type] = {n.lower(): t for n, t in self.table.schema.type.members}
        if (partitioning := self.table.partitioning) and not partitioning.column:
            self.types[_PSEUDO_COLUMN] = TIMESTAMP
        self.scan: TableScan | None = None
        self.row_number = ""

    def open(self, scope: NameScope) -> str:
        """Bring the stored rows into scope, and return them as an item of a FROM clause."""
        if not security.has_full_access(self.plan.session.warehouse, self.table, self.plan.caller):
            raise access_denied(f"Table {self.table.id}: DML needs access to every column.")
        if self.scan is None:
            self.scan, name = self.plan.scan(self.table), self.plan.new_name()
            self.scan.needed.add(ROW_NUMBER)
            self.row_number = f"{name}.{TableScan.column_name(ROW_NUMBER)}"
            self._relation = tables.open_scan(self.scan, name, scope)
            # Changing rows is charged for every column of the partitions scanned.
            self.plan.reads |= {(self.scan, i) for i in range(len(self.table.fields))}
        scope.add(self.alias, self._relation)
        return self._relation.sql

    def names(self, listed: Sequence[Node]) -> list[str]:
        names = [node.name.lower() for node in listed]
        for name, count in Counter(names).items():
            if name not in self.types:
                raise invalid_query(f"Column {name} is not present in table {self.table.id}")
            if count > 1:
                raise invalid_query(f"INSERT has columns with duplicate name: {name}")
        return names or [name for name in self.types if name != _PSEUDO_COLUMN]

    def new_row(self, names: list[str], values: Sequence[SqlValue | None]) -> Row:
        """Build a row to insert. A value of None means DEFAULT."""
        if len(names) != len(values):
            raise invalid_query(
                f"Inserted row has wrong column count; Has {len(values)}, expected {len(names)}"
            )
        given = dict(zip(names, values, strict=True))
        return [self._stored(name, given.get(name)) for name in self.types]

    def changed_row(self, assignments: Sequence[Node], scope: NameScope) -> Row:
        row = {c.name.lower(): scope.use(c) for c in self._relation.columns}
        assigned: list[list[str]] = []
        for assignment in assignments:
            if not isinstance(assignment, exp.EQ) or not isinstance(assignment.this, exp.Column):
                raise UnsupportedError(f"the assignment {assignment.sql('bigquery')[:80]}")
            path = [part.name.lower() for part in assignment.this.parts]
            name, *inside = path[1:] if path[1:] and path[0] == self.alias.lower() else path
            if name not in self.types:
                raise invalid_query(f"Unrecognized name: {name}")
            path = [name, *inside]
            if any(path[: len(other)] == other[: len(path)] for other in assigned):
                raise invalid_query(f"Update item {'.'.join(path)} overlaps with another")
            assigned.append(path)
            value = _value_or_default(assignment.expression, scope)
            row[name] = self._stored(name, _with_member(row[name], inside, value))
        return [row[name] for name in self.types]

    def _stored(self, name: str, value: SqlValue | None) -> SqlValue:
        if value is None:
            value = self._default(name)
        return coerce(value, self.types[name], f"Column {name}")

    def _default(self, name: str) -> SqlValue:
        if name == _PSEUDO_COLUMN:
            partitioning = self.table.partitioning
            assert partitioning
            now = partitioning.start_time(partitioning.id_of(self.plan.session.now))
            return constant(TIMESTAMP, now)
        field = self.table.fields[self.table.schema.type.positions[name]]
        if text := field.get("defaultValueExpression"):
            return compile_expression(parse(f"({text})"), self.scope.inside(self.table.id))
        return constant(self.types[name], None)


def run_dml(node: Node, scope: NameScope) -> QueryReply:
    first = node.this or node.args["tables"][0]
    target = _Target(first.this if isinstance(first, exp.Schema) else first, scope)
    compile_clauses = {"insert": _insert, "merge": _merge}.get(node.key, _update_or_delete)
    clauses = compile_clauses(node, target)
    result = scope.plan.check_and_price()
    result.statement_type, result.target = node.key.upper(), target.table.id
    if not scope.plan.session.query.dry_run:
        result.dml = _apply(clauses, target)
    return result


def truncate(path: list[str], scope: NameScope) -> QueryReply:
    table, session = writable_table(path, scope), scope.plan.session
    result = QueryReply(statement_type="TRUNCATE_TABLE", target=table.id)
    if not session.query.dry_run:
        result.dml = DmlCounts(deleted=table.num_rows)
        session.save_for_rollback(table)
        table.write_partitions({}, truncate="table")
    return result


def writable_table(path: list[str], scope: NameScope) -> StoredTable:
    table = tables.find_table(path, scope)
    if table.type != "TABLE":
        raise invalid_query(f"DML over table {table.id} is not allowed: it is a {table.type}")
    job_key = scope.plan.session.query.kms_key
    if job_key and job_key != (table.resource.get("encryptionConfiguration") or {}).get(
        "kmsKeyName"
    ):
        raise invalid(f"The job's encryption key is not that of the table {table.id}")
    if not security.sees_every_row(table, scope.plan.caller):
        raise access_denied(f"Table {table.id}: User does not have full row access to run DML.")
    return table


def _insert(node: Node, target: _Target) -> list[_Clause]:
    allow_only(node, "this", "expression")
    names, scope = target.names(node.this.expressions), target.scope
    if isinstance(node.expression, exp.Values):
        given = (
            [_value_or_default(n, scope) for n in r.expressions]
            for r in node.expression.expressions
        )
        return [_Clause("inserted", "", [target.new_row(names, values) for values in given])]
    if node.expression is None:
        raise invalid_query("Syntax error: INSERT needs VALUES or a query")
    relation = queries.flattened(queries.compile_query(node.expression, scope), scope)
    source = aliased(relation, scope.plan.new_name())
    pairs = zip(relation.columns, source.columns, strict=True)
    values = [queries.outer_column(inner.value, scope.use(outer)) for inner, outer in pairs]
    return [_Clause("inserted", f"FROM {source.sql}", [target.new_row(names, values)])]


def _update_or_delete(node: Node, target: _Target) -> list[_Clause]:
    allow_only(node, "this", "tables", "expressions", "from_", "where")
    if not node.args.get("where"):
        raise invalid_query(f"{node.key.upper()} must have a WHERE clause")
    scope = target.scope.child()
    sql = target.open(scope)
    if source := node.args.get("from_"):
        sql += f", {joins.compile_from(source.this, [], scope)}"
    condition = compile_condition(node.args["where"].this, scope, "WHERE clause")
    joins.restrict(condition, scope.plan.sources)
    sql = f"FROM {sql} WHERE {condition.sql}"
    if isinstance(node, exp.Delete):
        return [_Clause("deleted", sql)]
    return [_Clause("updated", sql, [target.changed_row(node.expressions, scope)])]


def _merge(node: Node, target: _Target) -> list[_Clause]:
    allow_only(node, "this", "using", "on", "whens")
    both, stored, incoming = (target.scope.child() for _ in range(3))
    source = joins.compile_from(node.args["using"], [], incoming)
    table = target.open(stored)
    both.sources, both.star = dict(incoming.sources), list(incoming.star)
    both.columns = {name: list(found) for name, found in incoming.columns.items()}
    target.open(both)
    on = compile_condition(node.args["on"], both, "MERGE ON clause")
    never = on.constant is False
    sides = {
        "matched": (both, f"{table} JOIN {source} ON {on.sql}"),
        "source": (stored, table if never else f"{table} ANTI JOIN {source} ON {on.sql}"),
        "target": (incoming, source if never else f"{source} ANTI JOIN {table} ON {on.sql}"),
    }
    assert target.scan
    reach: list[Mapping[Prunable, int]] = [{target.scan: 0} if never else on.limits]
    taken: dict[str, list[str]] = defaultdict(list)
    clauses = []
    for when in node.args["whens"].expressions:
        side = next((key for key in ("matched", "source") if when.args.get(key)), "target")
        (scope, rows), given = sides[side], when.args.get("condition")
        condition = compile_condition(given, scope, "WHEN") if given else constant(BOOL, True)
        reach += [condition.limits] if side == "source" else []
        sql = f"FROM {rows} WHERE {' AND '.join([condition.sql, *taken[side]])}"
        taken[side].append(f"({condition.sql} IS NOT TRUE)")
        clauses.append(_merge_clause(when.args["then"], side, sql, target, scope))
    joins.restrict(SqlValue("", BOOL, limits=operators.any_of(reach)), [target.scan])
    return clauses


def _merge_clause(action: Node, side: str, sql: str, target: _Target, scope: NameScope) -> _Clause:
    if isinstance(action, exp.Insert) != (side == "target"):
        raise invalid_query("INSERT is for WHEN NOT MATCHED [BY TARGET], and nothing else is")
    if isinstance(action, exp.Update):
        return _Clause("updated", sql, [target.changed_row(action.expressions, scope)])
    if not isinstance(action, exp.Insert):
        return _Clause("deleted", sql)
    listed, given = action.this, action.expression
    # With no list of columns, sqlglot takes VALUES (...) for a call.
    if listed and not given and (call := listed.find(exp.Anonymous)):
        listed, given = None, call
    names = target.names(listed.expressions if listed else [])
    if given:
        values = [_value_or_default(item, scope) for item in given.expressions]
    else:
        values = [scope.use(column) for column in scope.star]
    return _Clause("inserted", sql, [target.new_row(names, values)])


def _value_or_default(node: Node, scope: NameScope) -> SqlValue | None:
    is_word = isinstance(node, exp.Var) or (isinstance(node, exp.Column) and not node.this.quoted)
    return None if is_word and node.name.upper() == "DEFAULT" else compile_expression(node, scope)


def _with_member(struct: SqlValue, path: list[str], value: SqlValue | None) -> SqlValue | None:
    if not path:
        return value
    if struct.kind != "STRUCT" or path[0] not in struct.type.positions:
        raise invalid_query(f"Field name {path[0]} does not exist in {struct.type}")
    index = struct.type.positions[path[0]]
    parts = [member(struct, i) for i in range(len(struct.type.members))]
    parts[index] = _with_member(parts[index], path[1:], value) or constant(parts[index].type, None)
    return make_struct([name for name, _ in struct.type.members], parts)


def _apply(clauses: list[_Clause], target: _Target) -> DmlCounts:
    counts: Counter[str] = Counter()
    removed: list[int] = []
    added: dict[str | None, list[Rows]] = defaultdict(list)
    for clause in clauses:
        arrays = _evaluate(clause, target)
        counts[clause.kind] += len(arrays[0])
        if clause.kind != "inserted":
            numbers = arrays.pop().to_pylist()
            if len(set(numbers)) < len(numbers) and any(c.kind == "updated" for c in clauses):
                raise invalid_query(
                    "UPDATE/MERGE must match at most one source row for each target row"
                )
            counts[clause.kind] -= len(numbers) - len(set(numbers))
            removed += numbers
        if clause.kind != "deleted":
            for key, rows in _route(arrays, target).items():
                added[key].append(rows)
    table = target.table
    empty = Rows.concat(table.schema, [])
    kept = _without(target.scan, removed) if target.scan and removed else {}
    remaining = dict(kept)
    for key in [key for key in added if key not in kept]:
        kept[key] = table.partitions[key].rows if key in table.partitions else empty
    check_partitions_changed(len(kept))
    if kept:
        target.plan.session.save_for_rollback(table)
        if remaining:
            table.keep_garbage(remaining)
        parts = {
            key: Rows.concat(table.schema, [rows, *added.get(key, ())])
            for key, rows in kept.items()
        }
        # BigQuery warns that a deletion may not update a partition's time. Here it never does.
        table.write_partitions(parts, "partitions", keep_times=kept.keys() - added.keys())
    return DmlCounts(**counts)


def _evaluate(clause: _Clause, target: _Target) -> list[pa.Array]:
    if not clause.source and all(value.is_constant for row in clause.rows for value in row):
        by_column = zip(target.types.values(), zip(*clause.rows, strict=True), strict=True)
        return [columns.encode(t, [value.constant for value in values]) for t, values in by_column]
    number = [] if clause.kind == "inserted" else [target.row_number]
    selects = (
        f"SELECT {', '.join([*(value.sql for value in row), *number])} {clause.source}"
        for row in clause.rows or [()]
    )
    return list(target.plan.run(" UNION ALL ".join(selects)).columns)


def _route(arrays: list[pa.Array], target: _Target) -> dict[str | None, Rows]:
    table = target.table
    rows = as_rows(arrays[: len(table.fields)], table.schema).constrained()
    if _PSEUDO_COLUMN not in target.types or not len(rows):
        return table.route(rows)
    partitioning = table.partitioning
    assert partitioning
    for time in filter(None, arrays[-1].unique().to_pylist()):
        if (
            not 1970 <= time.year < 2160
            or partitioning.start_time(partitioning.id_of(time)) != time
        ):
            raise invalid_query(
                f"Invalid value for _PARTITIONTIME: {time} is not a partition boundary"
            )
    parts = partitioning.split(rows, arrays[-1])
    return {UNPARTITIONED if key == NULL_PARTITION else key: part for key, part in parts.items()}


def _without(scan: TableScan, numbers: list[int]) -> dict[str | None, Rows]:
    """The remaining rows of each partition that loses a row."""
    pending, left, start = sorted(set(numbers), reverse=True), {}, 0
    for key, rows in scan.stored().items():
        gone = set()
        while pending and pending[-1] < start + len(rows):
            gone.add(pending.pop() - start)
        if gone:
            left[key] = rows.take([i for i in range(len(rows)) if i not in gone])
        start += len(rows)
    if pending:
        raise invalid_query(
            f"UPDATE or DELETE statement over table {'.'.join(scan.table.id)} would affect rows in "
            "the streaming buffer, which is not supported"
        )
    return left

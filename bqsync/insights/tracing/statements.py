"""Trace one plain statement to the objects and columns that it reads and writes.

The reference finder says which objects a statement names, even where it cannot be parsed. The
syntax tree adds the columns, and the names with no dataset, which the finder leaves out.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from bqsync.errors import BqsyncError, SqlError
from bqsync.insights import table_names
from bqsync.insights.metadata import MetadataCache
from bqsync.insights.tracing import bare_names
from bqsync.insights.tracing.alterations import Alteration, read_alteration
from bqsync.insights.tracing.parsing import parse
from bqsync.insights.tracing.queries import Tracer
from bqsync.insights.tracing.scopes import path_of
from bqsync.insights.tracing.values import (
    EVERY_COLUMN,
    NOTHING,
    StoredColumn,
    TracedValue,
    any_of,
    stored_row,
    struct,
)
from bqsync.insights.tracing.variables import (
    function_key,
    variable_key,
    with_arguments,
)
from bqsync.insights.tracing.writes import output_row, target_of
from bqsync.model.names import ObjectName
from bqsync.sql.rewrite import FoundReference, find_references

# Each of these is matched against a statement's normalised text.
_HOLDS_A_QUERY = re.compile(
    r"(?:\( )*(?:SELECT|WITH|FROM|INSERT|UPDATE|DELETE|MERGE)\b"
    r"|.* (?:SELECT\b|\| >|(?:\(|AS) FROM )"
)
_HAS_NO_QUERY = re.compile(
    r"(?i:ALTER|ASSERT|BEGIN|CALL|COMMIT|CREATE|DECLARE|DROP|EXECUTE|EXPORT|GRANT|LOAD|RAISE"
    r"|RETURN|REVOKE|ROLLBACK|SET|TRUNCATE|UNDROP)\b"
)
_CHANGES_A_ROUTINE = re.compile(r"(?:CREATE|DROP) (?:\w+ ){0,4}?(?i:FUNCTION|PROCEDURE) ")
_DEFINES_A_VIEW = re.compile(r"CREATE (?:OR REPLACE )?VIEW ")
# A table named after one of these words lends its schema, and none of its rows.
_SCHEMA_ONLY = re.compile(r"\b(?:REFERENCES|LIKE)\s*\Z", re.IGNORECASE)
_COPIES = re.compile(r"CREATE .* (?i:CLONE|COPY) ")
_MOVES_COLUMNS = re.compile(r"(?i:ALTER TABLE .* (?:DROP|RENAME) COLUMN) ")
_RENAMES = re.compile(r"(?i:ALTER TABLE .* RENAME TO) `?([^ `]+)`?$")


@dataclass(frozen=True, kw_only=True)
class QueryContext:
    """Where SQL ran.

    `referenced` are the job's referenced tables, and `destination` is where the job wrote the
    result of a SELECT.
    """

    project: str
    dataset: tuple[str, str] | None = None
    referenced: tuple[ObjectName, ...] = ()
    destination: ObjectName | None = None
    legacy: bool = False


@dataclass(frozen=True, eq=False)
class TempTable:
    """What a temporary table, a script variable or a temporary function's result comes from.

    It is compared by identity, which hashes fast. `other_columns` are those of a function's body.
    `guessed` is as in `Flow`.
    """

    row: TracedValue
    upstream: frozenset[ObjectName]
    other_columns: frozenset[StoredColumn] = frozenset()
    guessed: frozenset[StoredColumn] = frozenset()

    def merged(self, other: "TempTable") -> "TempTable":
        """Add the other's sources. A loop that adds nothing must not give a new table each pass."""
        if other is self:
            return self
        row, upstream = any_of([self.row, other.row]), self.upstream | other.upstream
        guessed = self.guessed | other.guessed
        is_same = (row, upstream, guessed) == (self.row, self.upstream, self.guessed)
        return self if is_same else TempTable(row, upstream, self.other_columns, guessed)


@dataclass(frozen=True, kw_only=True)
class Flow:
    """The flow of data in one statement.

    `reads` are the objects that it names; `upstream` adds the sources of the temporary tables that
    it reads. A statement that only defines a view has an upstream, and reads nothing.
    `other_columns` are read without reaching `row`: they filter, join, group or sort.
    `guessed` are sources of `row` that are not certain, and so give no edge.
    `unresolved` are the tables that it names without a dataset, and that were not found.
    `is_partial` means that the statement was parsed, but some of its columns could not be traced.
    """

    target: ObjectName | None = None
    reads: frozenset[ObjectName] = frozenset()
    upstream: frozenset[ObjectName] = frozenset()
    row: TracedValue = NOTHING
    other_columns: frozenset[StoredColumn] = frozenset()
    guessed: frozenset[StoredColumn] = frozenset()
    alteration: Alteration | None = None
    unresolved: tuple[str, ...] = ()
    is_parsed: bool = True
    is_partial: bool = False


def temp_table_key(name: ObjectName) -> ObjectName | None:
    """Return one name for every spelling of a temporary table, or None for a permanent table."""
    if not name.dataset or table_names.is_hidden(name):
        return ObjectName("", "", name.name.lower())
    return name if table_names.is_dbt_staging(name) else None


class StatementTracer:
    """Traces one plain statement, and tells the `Tracer` what the names in it stand for."""

    def __init__(
        self,
        sql: str,
        normalized: str,
        context: QueryContext,
        metadata: MetadataCache,
        temp_tables: Mapping[ObjectName, TempTable],
    ) -> None:
        self._sql, self._normalized = sql, normalized
        self._context, self._metadata = context, metadata
        self._temp_tables = temp_tables
        self.temp_written: dict[ObjectName, TempTable] = {}
        self.temp_read: set[ObjectName] = set()
        self._other_columns: set[StoredColumn] = set()
        self._guessed: set[StoredColumn] = set()
        self._named: dict[ObjectName, str] = {}
        self._reads: set[ObjectName] = set()
        self._upstream: set[ObjectName] = set()
        self._unresolved: set[str] = set()
        self._target: ObjectName | None = None

    def flow(self) -> Flow:
        try:
            found = find_references(
                self._sql, default_project=self._default_project, legacy=self._context.legacy
            )
        except SqlError:
            return self._finish(NOTHING, is_parsed=False)
        if _CHANGES_A_ROUTINE.match(self._normalized):
            # The body does not run. A routine's own name, if it has a dataset, comes before it.
            own = [each for each in found[:1] if each.kind == "routine" and each.is_target]
            return Flow(target=own[0].name if own else None)
        has_query = bool(_HOLDS_A_QUERY.match(self._normalized))
        for reference in found:
            self._note(reference, has_query or bool(_COPIES.match(self._normalized)))
        if not self._context.legacy:
            self._note_bare_names()
        if (renaming := _RENAMES.match(self._normalized)) and (old := self._target):
            self._target = replace(old, name=renaming[1])
            return self._finish(self._read(old))
        is_creation = self._normalized.startswith("CREATE ")
        if (has_query or is_creation) and not self._context.legacy and (flow := self._parsed()):
            return flow
        is_known = not has_query and bool(_HAS_NO_QUERY.match(self._normalized))
        # A CREATE that takes rows without a query is a snapshot or a copy.
        copied = [self._metadata.row(name) for name in self._upstream if is_known and is_creation]
        is_partial = is_known and self._hides_values()
        return self._finish(any_of(copied), is_parsed=is_known, is_partial=is_partial)

    def table(self, path: Sequence[str]) -> TracedValue | None:
        name = self._resolve(path)
        is_table = len(path) == 1 or name in self._named or table_names.is_hidden(name)
        return self._read(name) if is_table else None

    def variable(self, name: str) -> TracedValue | None:
        if found := self._earlier(variable_key(name)):
            self._upstream |= found.upstream
        return found.row if found else None

    def call(self, name: str, arguments: Sequence[TracedValue]) -> TracedValue | None:
        if not (found := self._earlier(function_key(name))):
            return None
        self._upstream |= found.upstream
        self._reads |= found.upstream
        self._other_columns |= with_arguments(TracedValue(found.other_columns), arguments).sources
        return with_arguments(found.row, arguments)

    @property
    def _default_project(self) -> str:
        return self._context.dataset[0] if self._context.dataset else self._context.project

    def _note(self, found: FoundReference, moves_rows: bool) -> None:
        name = table_names.undecorated(found.name)
        if not name.name or self._normalized.upper().startswith(("GRANT", "REVOKE")):
            return
        self._named[name] = found.kind
        if found.is_target and found.kind != "routine":
            self._target = self._metadata.stored_name(name)
        elif found.kind == "table" and _SCHEMA_ONLY.search(
            self._sql, max(found.start - 80, 0), found.start
        ):
            self._reads.add(self._metadata.stored_name(name))
        elif moves_rows or found.kind != "table":
            self._read(name)

    def _note_bare_names(self) -> None:
        if not self._target and (name := bare_names.target(self._normalized)):
            self._target = self._metadata.stored_name(self._resolve([name]))
        if source := bare_names.source(self._normalized):
            table, copies_rows = self._resolve([source[0]]), source[1]
            if copies_rows:
                self._read(table)
            elif not temp_table_key(table):
                self._reads.add(table)
        if self._context.dataset and (name := bare_names.procedure(self._normalized)):
            procedure = ObjectName(*self._context.dataset, name)
            self._named[procedure] = "routine"
            self._read(procedure)

    def _hides_values(self) -> bool:
        """Whether this runs dynamic SQL, sets variables by a call, or alters a temporary table."""
        if self._target and temp_table_key(self._target) and _MOVES_COLUMNS.match(self._normalized):
            return True
        called = (self._metadata.routine(n) for n, kind in self._named.items() if kind == "routine")
        modes = {
            each.get("mode") for found in called for each in (found or {}).get("arguments", ())
        }
        return self._normalized.upper().startswith("EXECUTE") or bool(modes & {"OUT", "INOUT"})

    def _parsed(self) -> Flow | None:
        try:
            tree = parse(self._sql, self._normalized)
            tracer = Tracer(self)
            row = output_row(tree, tracer, self._target_row(tree))
        except BqsyncError:
            raise
        except Exception:
            # Besides ParseError, odd SQL raises all sorts in sqlglot, or gives a tree with holes.
            return None
        self._other_columns |= tracer.other_columns
        self._guessed |= tracer.guessed
        return self._finish(row, is_partial=tracer.is_partial)

    def _target_row(self, tree: exp.Expr) -> TracedValue:
        if table := target_of(tree):
            if tree.find(exp.TemporaryProperty):
                self._target = ObjectName("", "", table.name)
            self._target = self._target or self._resolve(path_of(table))
        if self._target is None or isinstance(tree, exp.Create):
            return NOTHING
        if temp_table_key(self._target):
            earlier = self._earlier(self._target)
            return earlier.row if earlier else NOTHING
        return self._metadata.row(self._target)

    def _resolve(self, path: Sequence[str]) -> ObjectName:
        if len(path) > 1:
            project = ".".join(path[:-2]) or self._default_project
            return table_names.undecorated(ObjectName(project, path[-2], path[-1]))
        bare = table_names.undecorated(ObjectName("", "", path[0]))
        if self._earlier(bare):
            return bare
        if self._context.dataset:
            return ObjectName(*self._context.dataset, bare.name)
        # Job history does not give a job's default dataset, but its references show it.
        referenced = (*self._context.referenced, self._context.destination)
        same_named = {name for name in referenced if name and name.name == bare.name}
        if len(same_named) == 1:
            return same_named.pop()
        self._unresolved.add(bare.name)
        return bare

    def _earlier(self, name: ObjectName) -> TempTable | None:
        if key := temp_table_key(name):
            self.temp_read.add(key)
            if found := self._temp_tables.get(key):
                self._guessed |= found.guessed
            return found
        return None

    def _read(self, name: ObjectName) -> TracedValue:
        if earlier := self._earlier(name):
            self._upstream |= earlier.upstream
            return earlier.row
        kind = self._named.get(name, "table")
        if temp_table_key(name):
            return stored_row(name, None)
        if kind == "routine":
            self._metadata.routine(name)
        name = self._metadata.stored_name(name) if kind == "table" else name
        self._reads.add(name)
        self._upstream.add(name)
        if kind == "model":
            return NOTHING
        return self._metadata.row(name) if kind == "table" else stored_row(name, None)

    def _finish(
        self, row: TracedValue, *, is_parsed: bool = True, is_partial: bool = False
    ) -> Flow:
        target = self._target or self._context.destination
        if target and (key := temp_table_key(target)):
            self._fill(key, row)
        return Flow(
            target=target,
            reads=frozenset(() if _DEFINES_A_VIEW.match(self._normalized) else self._reads),
            upstream=frozenset(self._upstream),
            row=row,
            other_columns=frozenset(self._other_columns),
            guessed=frozenset(self._guessed),
            alteration=read_alteration(self._normalized),
            unresolved=tuple(self._unresolved),
            is_parsed=is_parsed,
            is_partial=is_partial or not _is_fully_known(row),
        )

    def _fill(self, key: ObjectName, row: TracedValue) -> None:
        is_new = self._target is None or self._normalized.upper().startswith(("CREATE", "DROP"))
        earlier = None if is_new else self._earlier(key)
        if earlier and self._normalized.startswith("TRUNCATE"):
            earlier = TempTable(_emptied(earlier.row), frozenset())
        elif earlier and (alteration := read_alteration(self._normalized)):
            earlier = replace(earlier, row=_altered(earlier.row, alteration))
        filled = TempTable(row, frozenset(self._upstream), guessed=frozenset(self._guessed))
        self.temp_written[key] = earlier.merged(filled) if earlier else filled


def _altered(row: TracedValue, alteration: Alteration) -> TracedValue:
    fields = ((alteration.path_after(name), value) for name, value in row.fields)
    return struct(((name, value) for name, value in fields if name is not None), row.unknown)


def _emptied(row: TracedValue) -> TracedValue:
    return struct((name, _emptied(value)) for name, value in row.fields)


def _is_fully_known(row: TracedValue) -> bool:
    """Whether every source is a named column, of a table that is not an unseen temporary one."""
    tables = {column.table for column in row.sources}
    has_star = any(column.path == EVERY_COLUMN for column in row.sources)
    return not has_star and not any(map(temp_table_key, tables))

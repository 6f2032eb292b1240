"""Decide how each pair of tables is read, compare them side by side, and gather the results."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from bqsync.config.diff import DiffOptions
from bqsync.diffing.columns import Shared, path_of, protected_paths, shared_columns
from bqsync.diffing.queries import Queries
from bqsync.diffing.rows import RowComparison
from bqsync.diffing.tables import TablePair, dataset_pairs, named_pair
from bqsync.errors import BqsyncError, Failure, ServiceError, SqlError, UsageError
from bqsync.model.diff import Change, Diff, RowDiff, TableDiff
from bqsync.model.names import ObjectName, same_location
from bqsync.model.objects import Kind
from bqsync.model.schema import Path, folded, normal_fields, walk
from bqsync.model.source import Reading, Source
from bqsync.model.times import from_ms, instant_text, to_ms
from bqsync.read.source import Purpose, with_past_columns
from bqsync.session.scheduler import Task, Work
from bqsync.session.session import Session
from bqsync.sql import masks
from bqsync.sql.cells import Side
from bqsync.sql.readings import current_time_query, reading_query
from bqsync.state.rules import MaskedColumns, is_masked, rules_of

Tables = tuple[ObjectName, ObjectName]
# The columns that each relation's dbt tests declare unique.
Keys = Mapping[ObjectName, Sequence[Sequence[str]]]
_VIEWS = (Kind.VIEW, Kind.MATERIALIZED_VIEW)
# A longer list of a job's tables may be incomplete.
_MOST_TABLES_NAMED = 50


def diff(session: Session, tables: Tables | None, options: DiffOptions, keys: Keys) -> Diff:
    """Compare two tables, or those of the session's pairs. Raises only if it cannot begin."""
    pairs, warnings = _find(session, tables, options, keys, Purpose.VERIFY)
    now_ms = _now_ms(session, pairs, is_named=bool(tables))
    tasks = [Task(id=str(n), work=partial(pair.compare, now_ms)) for n, pair in enumerate(pairs)]
    endings = session.run_all("comparing", tasks)
    return Diff(
        started=session.started,
        ended=session.now(),
        pairs=() if tables else session.settings.pairs,
        tables=tuple(
            replace(pair.result, problem=str(error)) if (error := endings[str(n)]) else pair.result
            for n, pair in enumerate(pairs)
        ),
        limit=options.limit,
        cost=session.spent,
        as_of=session.as_of or (from_ms(now_ms) if now_ms else None),
        warnings=(*warnings, *(() if pairs else ["no table was compared"])),
    )


def first_queries(session: Session, tables: Tables | None, options: DiffOptions, keys: Keys) -> str:
    """Return the queries that each comparison begins with, and read no table data."""
    pairs, _ = _find(session, tables, options, keys, Purpose.PREVIEW)
    if tables and session.settings.as_of:
        _now_ms(session, pairs, is_named=True)
    return "\n".join(
        f"-- In {location}\n{sql};\n"
        for pair in pairs
        if (rows := pair.prepare(None))
        for location, sql in rows.first_queries()
    )


def _find(
    session: Session, tables: Tables | None, options: DiffOptions, keys: Keys, purpose: Purpose
) -> tuple[list["_Comparison"], list[str]]:
    settings = session.settings
    if tables:
        unused = settings.window or settings.rules
        note = "rules and date windows apply to pairs of datasets, and not to two named tables"
        found, warnings = [named_pair(session, tables)], [note] if unused else []
    else:
        found, warnings = dataset_pairs(session, purpose)
    known = {folded(p) for pair in found for t in pair.tables if t for p, _ in walk(t.fields)}
    unknown = [
        f"{flag}: no table has a column {name!r}"
        for flag, names in (("--key", options.key), ("--ignore", options.ignore))
        for name in names
        if known and path_of(name) not in known
    ]
    if unknown:
        raise UsageError(*unknown)
    pairs = [_Comparison(session, pair, options, keys, many=not tables) for pair in found]
    if tables:
        pairs[0].check_key()
    return pairs, warnings


def _now_ms(session: Session, pairs: Sequence["_Comparison"], *, is_named: bool) -> int | None:
    """Return BigQuery's time. For two named tables, also set the instant of --as-of."""
    if not (pair := next((each.pair for each in pairs if not each.pair.problem), None)):
        return None
    query = replace(pair.like[0], sql=current_time_query())
    (row,) = session.scheduler.complete(session.jobs.select(pair.names[1].parent, query, 0))
    now_ms, wanted = int(row["now_ms"]), session.settings.as_of
    if is_named and wanted:
        session.as_of_ms = now_ms if isinstance(wanted, str) else to_ms(wanted)
        if session.as_of_ms > now_ms:
            raise UsageError(f"--as-of: BigQuery's time is only {instant_text(now_ms)}")
    return now_ms


@dataclass
class _Comparison:
    """The comparison of one pair of tables, which may be one of `many`."""

    session: Session
    pair: TablePair
    options: DiffOptions
    keys: Keys
    many: bool
    result: TableDiff = field(init=False)

    def __post_init__(self) -> None:
        self.result = TableDiff(source=self.pair.names[0], destination=self.pair.names[1])

    def check_key(self) -> None:
        """Raise UsageError if the options need a key that these tables do not have."""
        if not self._key(self._shared(self._tables, ())):
            if self.options.key:
                raise UsageError("--key: name columns that both tables have, and do not ignore")
            if self.options.tolerance is not None:
                raise UsageError("--tolerance needs a key to pair the rows; add --key")

    def compare(self, now_ms: int | None) -> Work[None]:
        if rows := self.prepare(now_ms):
            yield from rows.run()
            key = rows.result.key
            ordered = tuple(sorted(rows.result.rows, key=partial(_order, key)))
            self.result = replace(rows.result, rows=ordered)
            if any(each.row_filtered for each in rows.queries):
                yield from self._check_row_policies(rows.queries)

    def prepare(self, now_ms: int | None) -> RowComparison | None:
        """Return the comparison of the rows, if there can be one. Raises BqsyncError."""
        pair = self.pair
        if pair.problem:
            raise BqsyncError(pair.problem)
        # A table that is missing is read as the other one, with no rows.
        present = [n if pair.tables[n] else 1 - n for n in (0, 1)]
        name, dataset = f"{pair.names[0]} {pair.names[1]}", pair.names[1].parent
        queries = [
            Queries(self.session, dataset, pair.like[n], f"{name} {side}", table.size_bytes)
            for side, (n, table) in enumerate(zip(present, self._tables, strict=True))
        ]
        if any(table.kind is not Kind.TABLE for table in self._tables):
            # A view may read the other table, and one query cannot read a table at two times.
            now_ms = None
        tables = [
            self._at_instant(*each, now_ms) for each in zip(self._tables, queries, strict=True)
        ]
        shared = self._shared(tables, [*self._protected(tables, queries)])
        key = self._key(shared)
        if self.options.key and not shared.positions(self.options.key):
            self._warn("--key does not apply, as the two sides do not share those columns")
        if self.options.tolerance and not key:
            self._warn("--tolerance does not apply, as the table has no key")
        missing = [s for s, t in zip(("source", "destination"), pair.tables, strict=True) if not t]
        self.result = replace(
            self.result,
            differences=(*(f"the {s} has no such table" for s in missing), *shared.differences),
            key=tuple(shared.source[number].name for number in key),
            columns=tuple(column.name for column in shared.source),
            hidden=tuple(column.name for column in shared.source if column.is_hidden),
        )
        if not shared.source:
            if any(table.fields for table in tables) and not self.result.differences:
                raise BqsyncError("no column is left to compare")
            return None
        sides = [
            Side(
                reading=table.reading or Reading(table=table.name),
                partitioning=table.partitioning,
                partitions=pair.partitions,
                where=self._where(table) if exists else "FALSE",
                columns=columns,
                key=key,
            )
            for table, exists, columns in zip(
                tables, pair.tables, (shared.source, shared.destination), strict=True
            )
        ]
        together = same_location(pair.like[0].location, pair.like[1].location)
        apart = not missing and (self.session.settings.two_identities or not together)
        options = self.options if key else replace(self.options, tolerance=None)
        return RowComparison(self.result, sides, queries, options, apart, self.many)

    @property
    def _tables(self) -> list[Source]:
        found = [table for table in self.pair.tables if table]
        return [found[0], found[-1]]

    def _shared(self, tables: Sequence[Source], protected: Sequence[Path]) -> Shared:
        source, destination = (table.fields for table in tables)
        return shared_columns(
            source=source, destination=destination, options=self.options, protected=protected
        )

    def _key(self, shared: Shared) -> list[int]:
        """Return the first key that both sides have: the user's, a primary key, or dbt's."""
        if self.options.key and not self.many:
            return shared.positions(self.options.key)
        constraints = (table.resource.get("tableConstraints", {}) for table in self._tables)
        primary = [each.get("primaryKey", {}).get("columns", ()) for each in constraints]
        tested = [key for name in self.pair.names for key in self.keys.get(name, ())]
        return next(filter(None, map(shared.positions, (self.options.key, *primary, *tested))), [])

    def _at_instant(self, table: Source, queries: Queries, now_ms: int | None) -> Source:
        """Return the table as of the run's instant, so that every query sees the same rows."""
        if table.is_past or not table.fields:
            return table
        wanted = self.session.settings.as_of
        asked = None if self.many or isinstance(wanted, str) else self.session.as_of_ms
        if asked is None and (now_ms is None or table.kind is not Kind.TABLE or table.streaming):
            return table
        if table.kind is not Kind.TABLE:
            raise BqsyncError(f"--as-of reads only tables, and not the {table.kind} {table.name}")
        reading = Reading(table=table.name, as_of_ms=asked or now_ms)
        try:
            found = queries.dry_run(reading_query(reading, table.partitioning))
        except ServiceError as error:
            if asked or error.failure is Failure.TRANSIENT:
                raise
            # Row policies forbid time travel to most callers.
            return table
        if asked:
            table = with_past_columns(table, normal_fields(found["schema"]["fields"]))
        return replace(table, reading=replace(table.reading or reading, as_of_ms=reading.as_of_ms))

    def _protected(self, tables: Sequence[Source], queries: Sequence[Queries]) -> Iterator[Path]:
        """Yield the columns to hide, or the empty path if it is unknown which they are."""
        if self.options.show_protected:
            return
        yield from self.pair.masked
        for table, each in zip(tables, queries, strict=True):
            yield from protected_paths(table.current.fields)
            if table.kind in _VIEWS and self._reads_protected(table, each):
                self._warn(f"{table.name} may read protected columns, so all values are hidden")
                yield ()
        # Even without the rules, a copy's label tells which values its masks replaced.
        paths = {folded(path) for table in tables for path, _ in walk(table.fields)}
        if rules_of(tables[0].labels) != rules_of(tables[1].labels):
            for table in (table for table in tables if is_masked(table.labels)):
                yield from MaskedColumns.read(table.labels).among(paths) or [()]

    def _reads_protected(self, view: Source, queries: Queries) -> bool:
        """Whether a view may read a protected column. Its own schema does not show that."""
        found = queries.dry_run(reading_query(Reading(table=view.name), view.partitioning))
        try:
            read = [
                queries.connection.catalog.table(ObjectName.of(r))
                for r in found.get("referencedTables", ())
            ]
        except ServiceError:
            return True
        if not read or len(read) >= _MOST_TABLES_NAMED or None in read:
            return True
        schemas = ((table or {}).get("schema", {}).get("fields", ()) for table in read)
        return any(any(protected_paths(fields)) for fields in schemas)

    def _where(self, table: Source) -> str | None:
        if self.options.where is None:
            return None
        records = {folded(path) for path, _ in walk(table.fields) if len(path) == 2}
        try:
            return masks.enclosed(masks.qualified(self.options.where, table.name.project, records))
        except SqlError as error:
            raise BqsyncError(f"--where could not be read: {error}") from error

    def _check_row_policies(self, queries: Sequence[Queries]) -> Work[None]:
        """Raise BqsyncError if a row policy hid rows of a table from the caller."""
        for table, each in zip(self.pair.tables, queries, strict=True):
            if table is None:
                continue
            if table.kind in _VIEWS:
                self._warn(f"row policies applied, so {table.name} is as the caller sees it")
                continue
            side = Side(reading=Reading(table=table.name), partitioning=table.partitioning)
            each.row_filtered = False
            found = yield from each.rows(
                "count_rows", rows=side.rows, partition_id="'all'", condition=side.condition
            )
            if not each.row_filtered:
                continue
            seen = sum(row["row_count"] for row in found)
            # Row counts in metadata may be filtered too.
            policies = each.connection.catalog.row_policies(table.name)
            is_open = any(policy.shows_every_row for policy in policies)
            if seen < table.current.rows or not is_open:
                raise BqsyncError(
                    f"a row policy may hide rows of {table.name} from the caller; grant it a "
                    "policy with the filter TRUE"
                )

    def _warn(self, text: str) -> None:
        self.result = replace(self.result, warnings=(*self.result.warnings, text))


def _order(key: Sequence[str], row: RowDiff) -> tuple[object, ...]:
    """Order by key, with changes first. With no key, a row's two versions end up together."""
    values = row.source or row.destination or {}
    cells = [
        (0, value, "") if isinstance(value, int | float) else (1, 0, str(value))
        for value in (values[name] for name in key or values)
    ]
    kind = list(Change).index(row.change)
    return (kind, cells) if key else (cells, kind)

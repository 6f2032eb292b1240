"""Read each source table through its rules, and as it was at `--as-of`.

Metadata describes a table as it is now. The rows of each partition that a filter keeps, or that it
had at an instant, are counted by a query, unless the ledger has them.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto

from bqsync.errors import BqsyncError, Failure, ServiceError, UsageError
from bqsync.model.actions import Query
from bqsync.model.matches import Match, match_objects
from bqsync.model.names import ObjectName
from bqsync.model.objects import Inventory, Kind, Object, Sides
from bqsync.model.partitioning import Shard
from bqsync.model.plan import UnsyncableError, billed
from bqsync.model.schema import Fields, Json, Path, folded, normal_fields, walk
from bqsync.model.source import SUBSET, Reading, Source
from bqsync.model.times import instant_text, to_ms
from bqsync.model.words import counted
from bqsync.read import rules
from bqsync.read.counts import as_filtered, as_it_was, changed_since, known_counts
from bqsync.read.inventory import read_inventory
from bqsync.read.links import Tables
from bqsync.read.policy_reads import with_policy_definitions
from bqsync.read.recorded import rules_label, unchanged_sources
from bqsync.read.relations import Relations
from bqsync.session.scheduler import Task, Work
from bqsync.session.session import Session
from bqsync.sql.fingerprints import count_queries, read_fingerprints
from bqsync.sql.joins import merged_keys_query
from bqsync.sql.readings import current_time_query, reading_query


class Purpose(Enum):
    """What the readings are for, which decides the queries that are worth their cost."""

    # Reads no table data, and takes the stored rows for an upper bound.
    PREVIEW = auto()
    SYNC = auto()
    # Reads every table at the instant if it can, since the source may move during a check, or
    # before a script runs.
    VERIFY = auto()


def fix_instant(session: Session, sides: Sides) -> None:
    """Set the instant of the run, by BigQuery's clock. Every table is read after this."""
    wanted = session.settings.as_of
    if wanted is None or session.as_of_ms is not None:
        return
    now_ms = _now_ms(session, sides)
    session.as_of_ms = now_ms if isinstance(wanted, str) else to_ms(wanted)
    if session.as_of_ms > now_ms:
        raise UsageError(f"--as-of: BigQuery's time is only {instant_text(now_ms)}")


def _now_ms(session: Session, sides: Sides) -> int:
    query = session.settings.query(sides, sides.source.name, current_time_query())
    rows: list[Json] = []

    def ask() -> Work[None]:
        rows.extend((yield from session.jobs.select(sides.destination.name, query, 0)))

    for error in filter(None, session.run_all("reading", [Task(id="time", work=ask)]).values()):
        raise error
    return int(rows[0]["now_ms"])


def with_readings(session: Session, inventory: Inventory, purpose: Purpose) -> Inventory:
    """Return the inventory with each source table as it is to be read, or with its refusal."""
    settings = session.settings
    if not (settings.rules or settings.require_masks or settings.as_of):
        return inventory
    if not any(sides.source.problem for sides in inventory.sides):
        sources = [sides.source for sides in inventory.sides]
        if problems := [*rules.unmatched(settings.rules, sources)]:
            raise UsageError(*problems)
    every = [m for s in inventory.sides if not s.problem for m in match_objects(s) if not m.problem]
    selected = [match for match in every if match.source and settings.selects(match)]
    matches = [match for match in selected if match.source and not match.source.unchanged]
    ruled = [(m, m.source) for m in matches if m.source and m.kind in rules.RULED_KINDS]
    tables = Tables(session, [s.source for s in inventory.sides], (source for _, source in ruled))
    relations = _relations(session, inventory, tables, purpose) if settings.changes_rows else None
    if relations and any(_is_outdated(match, tables, relations) for match in selected):
        again = read_inventory(session, inventory)
        warnings = tuple(dict.fromkeys(again.warnings))
        return with_readings(session, replace(again, warnings=warnings), purpose)
    is_preview = purpose is Purpose.PREVIEW
    settled = {
        s.name for m, s in ruled if is_preview and relations and _is_settled(m, s, relations)
    }
    readers = {str(s.name): _Reader(session, m, s, purpose, relations, settled) for m, s in ruled}
    tasks = [Task(id=name, work=reader.read) for name, reader in readers.items()]
    read: dict[tuple[Kind, ObjectName], Object] = {}
    for name, error in session.run_all("reading", tasks).items():
        source = readers[name].source
        read[source.kind, source.name] = replace(source, problem=str(error)) if error else source

    others = {s.name: s.reading for s in (r.source for r in readers.values()) if s.reading}
    read |= {key: replace(Source.of(t), others=others) for key, t in read.items() if t.row_policies}
    if relations and settings.window_shards:
        read |= _outside_shards(session, every, ruled, relations)

    def updated(sides: Sides) -> Sides:
        objects = tuple(read.get((o.kind, o.name), o) for o in sides.source.objects)
        return replace(sides, source=replace(sides.source, objects=objects))

    notes = [
        f"{rule} does not apply to the {match.kind} {match.source_name}, only to tables"
        for match in matches
        if match.source and match.kind in (Kind.VIEW, Kind.MATERIALIZED_VIEW)
        for rule in rules.rules_for(settings, match)
    ]
    all_sides, warnings = tuple(map(updated, inventory.sides)), (*inventory.warnings, *notes)
    inventory = replace(inventory, sides=all_sides, warnings=warnings)
    return with_policy_definitions(session, inventory) if relations else inventory


def _relations(
    session: Session, inventory: Inventory, tables: Tables, purpose: Purpose
) -> Relations:
    def instant() -> int | None:
        if not session.settings.copy_data:
            return None
        if (
            session.as_of_ms is None
            and session.subset_ms is None
            and purpose is not Purpose.PREVIEW
        ):
            session.subset_ms = _now_ms(session, inventory.sides[0])
        return session.as_of_ms or session.subset_ms

    return Relations(session.settings, tables, instant)


def _is_outdated(match: Match, tables: Tables, relations: Relations) -> bool:
    """Whether a table was skipped as unchanged, although another table has changed its reading."""
    table = tables.read.get(match.source_name)
    if not (table and match.source and match.source.unchanged and match.record):
        return False
    try:
        return rules_label(replace(table, reading=relations.reading(table))) != match.record.rules
    except UnsyncableError:
        return True


def _is_settled(match: Match, table: Source, relations: Relations) -> bool:
    """Whether metadata shows a table to be as it was recorded."""
    try:
        source = replace(table, reading=relations.reading(table))
    except UnsyncableError:
        return False
    entries = match.record.partitions if match.record else {}
    recorded = {name for name, entry in entries.items() if entry.source}
    return recorded == table.partitions.keys() == unchanged_sources(match, source).keys()


def _outside_shards(
    session: Session,
    every: Sequence[Match],
    ruled: Sequence[tuple[Match, Source]],
    relations: Relations,
) -> dict[tuple[Kind, ObjectName], Object]:
    """Give each shard outside the date window, which is not read, the reading of its series."""
    series: dict[object, Reading | None] = {}
    for _, table in ruled:
        with suppress(UnsyncableError):
            if shard := Shard.of(table.name.name):
                series.setdefault((table.name.parent, shard.prefix), relations.reading(table))
    is_outside = session.settings.is_outside_shard
    outside = (m.source for m in every if m.source and is_outside(m.kind, m.source_name))
    return {
        (table.kind, table.name): replace(table, others={table.name: reading})
        for table in outside
        if (shard := Shard.of(table.name.name))
        if (reading := series.get((table.name.parent, shard.prefix)))
    }


@dataclass
class _Reader:
    """The reading of one table. `read` replaces `source`."""

    session: Session
    match: Match
    source: Source
    purpose: Purpose
    relations: Relations | None
    # The tables that a preview takes to be unchanged.
    settled: set[ObjectName]

    def read(self) -> Work[None]:
        try:
            links = self.relations.links(self.source.name) if self.relations else ()
            self.source = yield from self._through_reading(replace(self.source, links=links))
        except UnsyncableError as error:
            self.source = replace(self.source, refusal=(error.code, str(error)))

    def _through_reading(self, live: Source) -> Work[Source]:
        settings, past = self.session.settings, self._in_the_past(live)
        source = past or live
        relations = self.relations
        reading = relations.reading(source) if relations else rules.reading_of(settings, (), source)
        if past:
            reading = replace(reading or Reading(table=live.name), as_of_ms=self._instant_ms)
        if reading is None:
            return live
        if relations and SUBSET in reading.traits:
            # A run compares a subset in full, as its instant is later than its metadata.
            is_still = (
                self.purpose is Purpose.PREVIEW and relations.ancestors(live.name) <= self.settled
            )
            reading = replace(reading, volatile=reading.volatile or not is_still)
        if reading.digest:
            code, refusal = "rule", "BigQuery refuses its rules"
            if self._read_by_rules and self._instant_ms:
                code, refusal = "as-of", f"{refusal} as of {instant_text(self._instant_ms)}"
            rules.check_types(source, self._columns(reading, code, refusal))
        source = replace(source, reading=reading, live=live)
        yield from self._check_keys(source, reading)
        if past:
            stored = {name: partition.rows for name, partition in live.partitions.items()}
            counts = (yield from self._count(reading, None)) if self._may_count else stored
            if self._is_as_listed(live, counts):
                return as_filtered(source, dict.fromkeys(stored, 0) | counts)
            source = as_it_was(source, reading, counts, self.session.bigquery_time())
            return replace(source, is_uncounted=not self._may_count)
        if reading.condition:
            counts = yield from self._filtered_counts(source, reading)
            is_uncounted = not self._may_count and bool(source.partitions.keys() - counts.keys())
            return replace(as_filtered(source, counts), is_uncounted=is_uncounted)
        return source

    def _is_as_listed(self, live: Source, counts: Mapping[str, int]) -> bool:
        """Whether a subset's table keeps the times of its partitions, and so its record.

        Every run compares it in full, so nothing rests on those times.
        """
        if self._subset_ms is None or changed_since(live, self._subset_ms):
            return False
        return self._may_count and counts.keys() <= live.partitions.keys()

    def _check_keys(self, source: Source, reading: Reading) -> Work[None]:
        """Refuse a table if two values of a key would be masked alike."""
        keys = self.relations.keys_at_risk(source) if self.relations else ()
        if not (keys and self._may_count) or self.purpose is Purpose.VERIFY:
            return
        if (
            not source.streaming
            and source.partitions.keys() <= unchanged_sources(self.match, source).keys()
        ):
            return
        for number, key in enumerate(keys):
            columns = rules.masked_key(source, reading, key)
            query = self._query(merged_keys_query(reading, source.partitioning, columns))
            step, dataset = f"{self.match.subject}: key {number}", self.match.sides.destination.name
            result = yield from self.session.jobs.read(
                step, dataset, query, billed(source.size_bytes)
            )
            if result.problem:
                raise BqsyncError(f"its masked key could not be checked: {result.problem}")
            if lost := int(result.rows[0]["n"]):
                raise UnsyncableError(
                    "rule",
                    f"its key {', '.join(map(rules.dotted, key))} would not stay unique: its mask "
                    f'loses {counted(lost, "value")}; use "digits", or "hash" on a wider column',
                )

    def _in_the_past(self, live: Source) -> Source | None:
        """Return the table with the columns that it had, if it is to be read by time travel."""
        instant_ms = self._instant_ms
        if instant_ms is None or not (live.fields and self.session.settings.copy_data):
            return None
        if live.kind is not Kind.TABLE:
            raise UnsyncableError("as-of", "an external table cannot be read as of an instant")
        # A subset's children read their parents by time travel, so no other reading would agree.
        changed = self._subset_ms is not None or changed_since(live, instant_ms)
        # One query cannot read a table both in the past and as it is now.
        must_travel = changed or live.name in self._read_by_rules
        if not must_travel and self.purpose is not Purpose.VERIFY:
            return None
        event = "has changed since" if self._subset_ms is None else "is in a subset taken at"
        event = event if changed else "is named by its rule at"
        event = "was created after" if live.created_ms > instant_ms else event
        refusal = f"it {event} {instant_text(instant_ms)}, and cannot be read as of then"
        try:
            columns = self._columns(Reading(table=live.name, as_of_ms=instant_ms), "as-of", refusal)
        except UnsyncableError:
            if must_travel:
                raise
            return None
        return with_past_columns(live, columns)

    def _columns(self, reading: Reading, code: str, refusal: str) -> Fields:
        """Return the columns that a free dry run finds. Raises UnsyncableError if it is refused."""
        query = self._query(reading_query(reading, self.source.partitioning))
        try:
            job = self.session.jobs.dry_run(self.match.sides.destination.name, query)
            if job.error:
                raise job.error
        except ServiceError as error:
            if error.failure is Failure.TRANSIENT:
                raise
            raise UnsyncableError(code, f"{refusal}: {error}") from error
        if not (fields := job.statistics.get("query", {}).get("schema", {}).get("fields")):
            raise BqsyncError("the dry run of its query gave no columns")
        return normal_fields(fields)

    def _filtered_counts(self, source: Source, reading: Reading) -> Work[dict[str, int]]:
        settings = self.session.settings
        if self.purpose is Purpose.VERIFY:
            # Its scan needs the counts only to tell the filter's effect from a row policy's.
            if source.row_policies == () or not self._may_count:
                return {}
            return dict.fromkeys(source.partitions, 0) | (yield from self._count(reading, None))
        known = known_counts(settings, self.match, source)
        window = settings.window
        covered = window.select(source.partitioning, source.partitions) if window else None
        unknown = (source.partitions if covered is None else covered).keys() - known.keys()
        if not (unknown and self._may_count):
            return known
        return known | dict.fromkeys(unknown, 0) | (yield from self._count(reading, unknown))

    def _count(self, reading: Reading, names: Collection[str] | None) -> Work[dict[str, int]]:
        counts, row_filtered = yield from self._run_count(replace(reading, replaced=()), names)
        if row_filtered:
            # A reading's own counts cannot show that a row policy hides rows.
            visible, _ = yield from self._run_count(Reading(table=reading.table), None)
            if sum(visible.values()) < self.source.rows:
                reason = (
                    "a row policy hides rows from the caller; grant it one with the filter TRUE"
                )
                raise UnsyncableError("row-filtered", reason)
        return counts

    def _run_count(
        self, reading: Reading, names: Collection[str] | None
    ) -> Work[tuple[dict[str, int], bool]]:
        source, results = self.source, []
        size = sum(p.size_bytes for n, p in source.partitions.items() if not names or n in names)
        for number, sql in enumerate(count_queries(reading, source.partitioning, names)):
            step = f"{self.match.subject}: count {bool(names)} {number}"
            dataset, query = self.match.sides.destination.name, self._query(sql)
            results.append((yield from self.session.jobs.read(step, dataset, query, billed(size))))
            if problem := results[-1].problem:
                raise BqsyncError(f"its rows could not be counted: {problem}")
        found = read_fingerprints([result.rows for result in results])
        counts = {name: fingerprint.rows for name, fingerprint in found.items()}
        return counts, any(result.row_filtered for result in results)

    @property
    def _read_by_rules(self) -> set[ObjectName]:
        """The tables that its rules read at the instant of `--as-of`."""
        if not (self.relations and self.relations.as_of_ms):
            return set()
        own = rules.rules_for(self.session.settings, self.match)
        return rules.named_by_rules(own, self.source, "table")

    @property
    def _subset_ms(self) -> int | None:
        return self.relations.instants.get(self.source.name) if self.relations else None

    @property
    def _instant_ms(self) -> int | None:
        return self.session.as_of_ms or self._subset_ms

    @property
    def _may_count(self) -> bool:
        return self.purpose is not Purpose.PREVIEW and self.session.settings.copy_data

    def _query(self, sql: str) -> Query:
        sides = self.match.sides
        return self.session.settings.query(sides, sides.source.name, sql)


def with_past_columns(live: Source, past: Fields) -> Source:
    """Leave out the columns added since. Raises UnsyncableError if others have changed.

    The policy tags of a column that has gone are unknown, so its values could land unprotected.
    """
    now, then = ({folded(p): _type(f) for p, f in walk(fields)} for fields in (live.fields, past))
    if changed := [".".join(path) for path in then if now.get(path) != then[path]]:
        reason = f"since that instant, {', '.join(changed)} was dropped, renamed or retyped"
        raise UnsyncableError("as-of", reason)

    def kept(fields: Fields, parent: Path) -> list[Json]:
        paths = ((field, (*parent, field["name"].lower())) for field in fields)
        return [
            field | ({"fields": kept(field["fields"], path)} if "fields" in field else {})
            for field, path in paths
            if path in then
        ]

    return replace(live, resource=live.resource | {"schema": {"fields": kept(live.fields, ())}})


def _type(field: Json) -> tuple[str, bool]:
    return field["type"], field["mode"] == "REPEATED"

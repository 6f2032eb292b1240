"""Find what the ledger shows to be unchanged, so that a run need not read or compare it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from bqsync.config.settings import Settings
from bqsync.config.spec import SPEC_OPTIONS
from bqsync.model.ledger import Entry, Record, Version, columns_digest, is_same
from bqsync.model.matches import Match
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind, Object, Sides
from bqsync.model.schema import Json, added_columns
from bqsync.model.scratch import digest
from bqsync.model.source import Source
from bqsync.read.row_policies import may_have_policies
from bqsync.session.scheduler import Task, Work
from bqsync.session.session import Session
from bqsync.sql import metadata
from bqsync.sql.columns import leaves, prune
from bqsync.state.rules import rules_of, with_rules_label

# Below this many tables and views, reading each is quicker than the queries that replace it.
MANY_OBJECTS = 20
SKIPPED_KINDS = (Kind.TABLE, Kind.VIEW)
# Raised when "in sync" becomes stricter, so that every object is read once more.
_STRICTNESS = 1
# The same, for runs with masks or filters only.
_RULES_STRICTNESS = 1
_DEFINING = [
    n for n, each in SPEC_OPTIONS.items() if each.defines_copy and n not in ("pairs", "refs")
]
_DEFINITIONS = (Kind.VIEW, Kind.MATERIALIZED_VIEW, Kind.ROUTINE)


def may_skip_unchanged(settings: Settings, sides: Sides) -> bool:
    """Whether a run with these settings skips what is unchanged in this pair."""
    # A grant changes no modified time.
    if settings.as_of or settings.is_restore or settings.table_access or not settings.copy_data:
        return False
    # Each run renews an expiry.
    if settings.expire_after:
        return False
    selected = (o for o in sides.source.objects if settings.in_scope(o.kind, o.name))
    return sum(found.kind in SKIPPED_KINDS for found in selected) >= MANY_OBJECTS


def options_digest(settings: Settings, sides: Sides, record: Record) -> str:
    """Return a digest of the options that decide what this object's copy should be.

    A kind that every run reads has none.
    """
    if record.kind not in SKIPPED_KINDS:
        return ""
    values = [settings.given[name] for name in _DEFINING]
    values = [list(value) if isinstance(value, tuple) else value for value in values]
    if record.kind is Kind.VIEW:
        values.append(sorted(settings.mapping.items()))
    values += [_RULES_STRICTNESS] if settings.changes_rows else []
    datasets = sides.source.case_insensitive, sides.destination.default_key
    return digest(_STRICTNESS, settings.salt, *datasets, *values, length=12)


def may_be_unchanged(settings: Settings, match: Match) -> bool:
    """Whether the object is in sync if both sides still have the recorded times and rows."""
    record, source, copy = match.record, match.source, match.destination
    if not (record and source and copy and source.kind is copy.kind and copy.kind in SKIPPED_KINDS):
        return False
    if record.intent or record.options != options_digest(settings, match.sides, record):
        return False
    window, layout = settings.window, source.partitioning
    if any(window is None or window.covers(layout, name) for name in record.behind):
        return False
    if record.shallow and record.shallow != shallow_digest(settings):
        return False
    stored = (name for name, entry in record.partitions.items() if entry.destination)
    return not (settings.prune_outside_window and settings.pruned(layout, stored))


def shallow_digest(settings: Settings) -> str:
    """Return a digest of the options that make a check shallow."""
    return digest(settings.depth, settings.given["time_columns"], length=8)


def has_version(found: Object, version: Version) -> bool:
    """Whether an object has these times and rows. Deleting rows need not change a time."""
    now = found.created_ms, found.modified_ms, int(found.resource.get("numRows") or 0)
    return found.modified_ms > 0 and now == (version.created_ms, version.modified_ms, version.rows)


def unchanged_objects(
    session: Session, listed: Sequence[tuple[Sides, Sequence[Match]]], finds_streams: bool
) -> list[Object]:
    """Return what the ledger shows to be in sync, on both sides. A failure shortens the list.

    With `finds_streams`, a table that was streamed into since its record is left out too.
    """
    settings = session.settings
    checks = [
        _TimesCheck(session, sides, candidates, finds_streams)
        for sides, matches in listed
        if may_skip_unchanged(settings, sides) and not settings.do_day_partition_deep_check
        if (candidates := [m for m in matches if may_be_unchanged(settings, m)])
    ]
    session.run_all("reading", [task for check in checks for task in check.tasks()])
    return [replace(o, unchanged=True) for c in checks for m in c.unchanged for o in m.objects]


def views_between(
    named_by: Callable[[Match], Iterable[ObjectName]], matches: Sequence[Match]
) -> list[Match]:
    """Return the unchanged views that the definitions read so far name, if order could matter.

    Such a view may lie between a changed definition and a changed table, view or routine under it.
    """
    read = [m for m in matches if m.source and not m.source.unchanged]
    views = [m for m in matches if m.kind is Kind.VIEW and m.source and m.source.unchanged]
    if not views or not any(match.kind in SKIPPED_KINDS for match in read):
        return []
    definitions = (m for m in read if m.kind in _DEFINITIONS and not m.problem)
    named = {_folded(name) for match in definitions for name in named_by(match)}
    return [view for view in views if _folded(view.destination_name) in named]


class _TimesCheck:
    """The check of one pair's times and rows. `unchanged` stays empty if any task fails."""

    def __init__(
        self, session: Session, sides: Sides, matches: Sequence[Match], finds_streams: bool
    ) -> None:
        self._finds_streams = finds_streams
        self._streamed: set[ObjectName] = set()
        self._session, self._sides, self._matches = session, sides, matches
        self._figures: dict[DatasetName, dict[str, Json]] = {}
        self.unchanged: list[Match] = []

    def tasks(self) -> list[Task]:
        source, destination = self._sides.source.name, self._sides.destination.name
        reads = [
            Task(id=f"{destination}: times of {name}", work=partial(self._read_times, name))
            for name in (source, destination)
        ]
        needs = [read.id for read in reads]
        return [*reads, Task(id=f"{destination}: compare", work=self._compare, needs=needs)]

    def _read_times(self, dataset: DatasetName) -> Work[None]:
        query = self._session.settings.query(self._sides, dataset, self._times_query(dataset))
        rows = yield from self._session.jobs.metadata(self._sides.destination.name, query)
        self._streamed.update(dataset.child(r["table_id"]) for r in rows if r.get("streamed"))
        self._figures[dataset] = {
            row["table_id"]: {
                "lastModifiedTime": row["last_modified_time"] or 0,
                "numRows": row["row_count"],
            }
            for row in rows
        }

    def _times_query(self, dataset: DatasetName) -> str:
        if not self._finds_streams:
            return metadata.modified_times_query(dataset)
        sides = self._sides
        side = sides.source if dataset == sides.source.name else sides.destination
        since_ms = min(match.record.recorded_ms for match in self._matches if match.record)
        return metadata.streamed_times_query(dataset, side.location, since_ms)

    def _compare(self) -> None:
        in_sync = [match for match in self._matches if self._is_as_recorded(match)]
        tables = [match for match in in_sync if match.kind is Kind.TABLE]
        # Adding a row policy may leave the table's time alone. The destination's own would stay.
        probed: list[Sequence[Object]] = [[match.source for match in tables if match.source]]
        if self._session.settings.access == "mirror":
            probed.append([match.destination for match in tables if match.destination])
        if not any(may_have_policies(self._session, self._sides, side) for side in probed):
            self.unchanged = in_sync

    def _is_as_recorded(self, match: Match) -> bool:
        assert match.record
        versions = match.record.original, match.record.copy
        return all(
            found.name not in self._streamed and has_version(self._timed(found), version)
            for found, version in zip(match.objects, versions, strict=True)
        )

    def _timed(self, listed: Object) -> Object:
        figures = self._figures[listed.name.parent].get(listed.name.name, {})
        return replace(listed, resource=listed.resource | figures)


def _folded(name: ObjectName) -> str:
    """Return a name in one case. A dataset may ignore case, and an extra read does no harm."""
    return str(name).casefold()


def bare_rules_label(source: Source | None) -> str:
    """Return the label of the rules under which a source is read, or nothing."""
    return rules_of(with_rules_label({}, source.reading if source else None).get("labels")) or ""


def rules_label(source: Source | None) -> str:
    """Return the label with the reading's traits, as the ledger holds it."""
    traits = source.reading.traits if source and source.reading else ()
    return "+".join((bare_rules_label(source), *traits))


def is_recorded_source(match: Match, source: Source) -> bool:
    """Whether the source is the recorded table, under the same rules, but for new columns."""
    record, fields = match.record, source.fields
    if record is None or record.original.created_ms != source.created_ms:
        return False
    if record.rules != rules_label(source):
        return False
    if record.original.definition == columns_digest(fields):
        return True
    existing = match.destination.fields if match.destination else ()
    added = {*added_columns(destination=existing, desired=fields)}
    old = prune(fields, [path for path in leaves(fields) if path not in added])
    return record.original.definition == columns_digest(old)


def unchanged_sources(match: Match, source: Source) -> dict[str, Entry]:
    """Return the entries of the source's partitions that are as they were when last copied."""
    if source.is_volatile or source.is_iceberg or not is_recorded_source(match, source):
        return {}
    assert match.record
    entries = match.record.partitions
    return {
        name: entry
        for name, now in source.stored_partitions.items()
        if (entry := entries.get(name)) and is_same(entry.source, now, source)
    }


def recorded_fingerprints(match: Match, table: Object) -> dict[str, str]:
    """Return the recorded fingerprints of the copy, if they cover just the columns of `table`."""
    record = match.record
    if record is None or record.original.definition != columns_digest(table.fields):
        return {}
    return {name: e.fingerprint for name, e in record.partitions.items() if e.fingerprint}

"""Find what the ledger shows to be unchanged, so that a run need not read or compare it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial

from bqsync.config.settings import Settings
from bqsync.config.spec import SPEC_OPTIONS
from bqsync.model.actions import Query
from bqsync.model.ledger import Version
from bqsync.model.matches import Match
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind, Object, Sides
from bqsync.model.ordering import batches
from bqsync.model.plan import MINIMUM_BILLED_BYTES
from bqsync.model.schema import Json
from bqsync.model.scratch import digest
from bqsync.read.row_policies import may_have_policies
from bqsync.session.scheduler import Task, Work
from bqsync.session.session import Session
from bqsync.sql import metadata

# Below this many tables and views, reading each is quicker than the queries that replace it.
MANY_OBJECTS = 20
SKIPPED_KINDS = (Kind.TABLE, Kind.VIEW)
# Raised when "in sync" becomes stricter, so that every object is read once more.
_STRICTNESS = 1
# The same, for runs with masks or filters only.
_RULES_STRICTNESS = 1
# These define only a copy that has a key, a policy tag or a row policy, on either side.
_OF_PROTECTION = ("kms_keys", "policy_tags", "on_unmapped_tag", "access", "allow_public_access")
# Of these, only the part that bears on an object goes into its digest.
_PER_OBJECT = ("pairs", "refs", "keep_labels")
_DEFINING = [n for n, each in SPEC_OPTIONS.items() if each.defines_copy and n not in _PER_OBJECT]
_DEFINITIONS = (Kind.VIEW, Kind.MATERIALIZED_VIEW, Kind.ROUTINE)
_DATASETS_PER_QUERY = 20

# A pair's check, and one of its two datasets.
_Side = tuple["_TimesCheck", DatasetName]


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


def options_digest(settings: Settings, match: Match, *, is_protected: bool) -> str:
    """Return a digest of the options that decide what this object's copy should be.

    A kind that every run reads has none. Defaults are left out, so a new option changes no digest.
    """
    if match.kind not in SKIPPED_KINDS:
        return ""
    values: list[object] = [
        (name, list(value) if isinstance(value, tuple) else value)
        for name in _DEFINING
        if is_protected or name not in _OF_PROTECTION
        if ((value := settings.given[name]) or None) != (SPEC_OPTIONS[name].default or None)
    ]
    labels = {key for found in match.objects for key in found.labels}
    values.append(sorted(k for k in labels if any(p.search(k) for p in settings.keep_labels)))
    if match.kind is Kind.VIEW:
        values.append(sorted(settings.mapping.items()))
    values += [_RULES_STRICTNESS] if settings.changes_rows else []
    datasets = match.sides.source.case_insensitive, match.sides.destination.default_key
    return digest(_STRICTNESS, is_protected, settings.salt, *datasets, *values, length=12)


def may_be_unchanged(settings: Settings, match: Match) -> bool:
    """Whether the object is in sync if both sides still have the recorded times and rows."""
    record, source, copy = match.record, match.source, match.destination
    if not (record and source and copy and source.kind is copy.kind and copy.kind in SKIPPED_KINDS):
        return False
    # A listing shows no protection. The digest tells which there was, and new times any change.
    digests = (options_digest(settings, match, is_protected=each) for each in (False, True))
    if record.intent or record.options not in digests:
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
    if not finds_streams:
        _read_times_together(session, checks)
    session.run_all("reading", [task for check in checks for task in check.reads()])
    checks = [check for check in checks if check.is_read]
    _probe_together(session, checks)
    session.run_all("reading", [Task(id=str(c.sides.pair), work=c.conclude) for c in checks])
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


def _read_times_together(session: Session, checks: Sequence["_TimesCheck"]) -> None:
    """Read the times of many datasets in one query. If it fails, each is left to its own."""

    def read(batch: Sequence[_Side]) -> Work[None]:
        (first, dataset), names = batch[0], [name for _, name in batch]
        sql = metadata.all_modified_times_query(names)
        query = session.settings.query(first.sides, dataset, sql)
        billed = len(batch) * MINIMUM_BILLED_BYTES
        rows = yield from session.jobs.select(first.sides.destination.name, query, billed)
        for number, (check, name) in enumerate(batch):
            check.add_times(name, [row for row in rows if row["dataset_number"] == number])

    wanted = [(c, d.name) for c in checks for d in (c.sides.source, c.sides.destination)]
    shared = [b for group in _alike(session, wanted) for b in batches(group, _DATASETS_PER_QUERY)]
    tasks = [Task(id=str(n), work=partial(read, b)) for n, b in enumerate(shared) if len(b) > 1]
    session.run_all("reading", tasks)


def _probe_together(session: Session, checks: Sequence["_TimesCheck"]) -> None:
    """Probe many datasets for row policies at once. At any sign, each is left to its own probe."""

    def probe(group: Sequence[_Side]) -> None:
        tables = [table for check, name in group for table in check.to_probe[name]]
        if not may_have_policies(session, group[0][0].sides, tables, like=group[0][1]):
            for check, name in group:
                del check.to_probe[name]

    wanted = [(check, name) for check in checks for name in check.to_probe]
    shared = [group for group in _alike(session, wanted) if len(group) > 1]
    session.run_all(
        "reading", [Task(id=str(n), work=partial(probe, g)) for n, g in enumerate(shared)]
    )


def _alike(session: Session, wanted: Iterable[_Side]) -> list[list[_Side]]:
    """Group the datasets whose queries have one identity, project, location and key."""
    settings, groups = session.settings, dict[tuple[str, Query], list[_Side]]()
    for check, name in wanted:
        query = settings.query(check.sides, name, "")
        project = settings.job_project(check.sides.destination.name, query.reads_source)
        groups.setdefault((project, query), []).append((check, name))
    return list(groups.values())


class _TimesCheck:
    """The check of one pair's times and rows. `unchanged` stays empty if any part fails."""

    def __init__(
        self, session: Session, sides: Sides, matches: Sequence[Match], finds_streams: bool
    ) -> None:
        self._finds_streams = finds_streams
        self._streamed: set[ObjectName] = set()
        self._session, self.sides, self._matches = session, sides, matches
        self._names = sides.source.name, sides.destination.name
        self._figures: dict[DatasetName, dict[str, Json]] = {}
        self.unchanged: list[Match] = []

    @property
    def is_read(self) -> bool:
        return all(name in self._figures for name in self._names)

    def reads(self) -> list[Task]:
        """Return a task for each side whose times are not known yet."""
        return [
            Task(id=f"{self.sides.pair}: times of {name}", work=partial(self._read_times, name))
            for name in self._names
            if name not in self._figures
        ]

    def add_times(self, dataset: DatasetName, rows: Sequence[Json]) -> None:
        self._streamed.update(dataset.child(r["table_id"]) for r in rows if r.get("streamed"))
        self._figures[dataset] = {
            row["table_id"]: {
                "lastModifiedTime": row["last_modified_time"] or 0,
                "numRows": row["row_count"],
            }
            for row in rows
        }

    @cached_property
    def to_probe(self) -> dict[DatasetName, list[Object]]:
        """The tables that have yet to be shown to have no row policy, by dataset."""
        tables = [match for match in self._in_sync if match.kind is Kind.TABLE]
        source, destination = self._names
        # Adding a row policy may leave the table's time alone. The destination's own would stay.
        found: dict[DatasetName, list[Object]] = {source: [m.source for m in tables if m.source]}
        if self._session.settings.access == "mirror":
            found[destination] = [match.destination for match in tables if match.destination]
        return found

    def conclude(self) -> None:
        probed = self.to_probe.values()
        if not any(may_have_policies(self._session, self.sides, side) for side in probed):
            self.unchanged = self._in_sync

    @cached_property
    def _in_sync(self) -> list[Match]:
        return [match for match in self._matches if self._is_as_recorded(match)]

    def _read_times(self, dataset: DatasetName) -> Work[None]:
        query = self._session.settings.query(self.sides, dataset, self._times_query(dataset))
        rows = yield from self._session.jobs.metadata(self.sides.destination.name, query)
        self.add_times(dataset, rows)

    def _times_query(self, dataset: DatasetName) -> str:
        if not self._finds_streams:
            return metadata.modified_times_query(dataset)
        sides = self.sides
        side = sides.source if dataset == sides.source.name else sides.destination
        since_ms = min(match.record.recorded_ms for match in self._matches if match.record)
        return metadata.streamed_times_query(dataset, side.location, since_ms)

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

"""Find out whose rows a run would destroy, where the ledger's times and counts cannot say.

A partition that is not as recorded may still be replaced if it equals its source, or if only its
time has moved: it has the recorded fingerprint, or the rows that time travel shows for then.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from bqsync.compare import schema
from bqsync.compare.scans import Comparing, Scan, checked_columns, scanned
from bqsync.config.settings import Settings
from bqsync.model.fingerprints import ALL_COLUMNS
from bqsync.model.ledger import Entry
from bqsync.model.matches import Match
from bqsync.model.objects import Kind, Object
from bqsync.model.partitioning import partitioned_alike
from bqsync.model.plan import Step, UnsyncableError
from bqsync.model.source import Reading, Source
from bqsync.read.recorded import recorded_fingerprints


@dataclass(frozen=True, kw_only=True)
class Ownership:
    """What is known of some partitions that are not as recorded.

    `foreign` hold someone else's rows. `proven` do not, and each has its entry for the ledger.
    `scans` would decide the `unproven`.
    """

    foreign: Sequence[str] = ()
    proven: dict[str, Entry] = field(default_factory=dict)
    unproven: Sequence[str] = ()
    scans: Sequence[Step] = ()


def find_ownership(settings: Settings, match: Match, names: Sequence[str]) -> Comparing[Ownership]:
    """Judge these partitions of the destination. Raises UnsyncableError if a scan has failed."""
    table, record, source = match.destination, match.record, _comparable_source(match)
    assert table
    recorded = record.partitions if record and record.describes(table) else {}

    def has_rows_of(name: str, other: Entry | Object | None) -> bool:
        if isinstance(other, Object):
            found = other.partitions.get(name)
        else:
            found = other.destination if other else None
        return found is not None and found.rows == table.partitions[name].rows

    like_source = {name for name in names if has_rows_of(name, source)}
    like_record = {name for name in names if has_rows_of(name, recorded.get(name))}
    if source and source.is_uncounted:
        like_source = source.partitions.keys() & names
    if foreign := [name for name in names if name not in like_source and name not in like_record]:
        return Ownership(foreign=foreign)
    scan = partial(
        Scan,
        settings=settings,
        match=match,
        selection=checked_columns(settings, (source or table).fields, ALL_COLUMNS),
        reason="bqsync replaces only rows that it wrote, or that are equal",
        purpose="ownership ",
    )
    now = scan(table=Source.of(table), partitions=names)
    sources = [scan(table=source, partitions=sorted(like_source))] if source and like_source else []
    if missing := (yield from scanned(now, *sources)):
        return Ownership(unproven=names, scans=missing)
    ours, theirs = now.digests(), sources[0].digests() if sources else {}
    may_record = source and all(each.may_be_recorded() for each in (now, *sources))
    proven = {
        name: Entry(
            source.stored_partitions[name], table.partitions[name], digest if may_record else ""
        )
        for name, digest in theirs.items()
        if source and name in like_source and digest == ours.get(name)
    }
    rest = [name for name in names if name not in proven]
    if foreign := [name for name in rest if name not in like_record]:
        return Ownership(foreign=foreign)
    before = recorded_fingerprints(match, source or table)
    if unknown := [name for name in rest if name not in before]:
        assert record
        reading = Reading(table=table.name, as_of_ms=record.intact_ms)
        past = scan(
            table=replace(now.table, reading=reading), partitions=unknown, purpose="recorded "
        )
        if missing := (yield from scanned(past)):
            return Ownership(unproven=names, scans=missing)
        try:
            before |= past.digests()
        except UnsyncableError:
            # Time travel no longer reaches it, or is not allowed.
            return Ownership(foreign=unknown)
    if foreign := [name for name in rest if name not in ours or before.get(name) != ours[name]]:
        return Ownership(foreign=foreign)
    moved = {name: replace(recorded[name], destination=table.partitions[name]) for name in rest}
    return Ownership(proven=proven | moved)


def _comparable_source(match: Match) -> Source | None:
    """Return the source, if it is a table with the destination's partitioning and columns."""
    source, table = match.source, match.destination
    if not (source and table and source.kind is Kind.TABLE):
        return None
    differences = schema.column_differences(destination=table.fields, desired=source.fields)
    retyped = any(
        found.destination and (not found.desired or "type" in found.keys) for found in differences
    )
    return (
        None
        if retyped or not partitioned_alike(source.partitioning, table.partitioning)
        else source
    )

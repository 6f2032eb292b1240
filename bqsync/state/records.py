"""Find the record that holds for each object of a pair, and settle what a run set out to write."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, replace

from bqsync.model.ledger import (
    Entry,
    Record,
    RecordKey,
    Version,
    Write,
    definition_digest,
)
from bqsync.model.matches import Match, match_objects
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Dataset, Kind, Object, Partition, Sides
from bqsync.model.partitioning import WHOLE
from bqsync.state.labels import Lease, last_copied_before_detach
from bqsync.state.rules import rules_of
from bqsync.state.stamps import imported, stamps_of


@dataclass(frozen=True, slots=True)
class Published:
    """A write that succeeded: when its job ended, and the rows that it reported, if it did."""

    ended_ms: int
    rows: int | None = None


def stored_records(sides: Sides, *, of_any_source: bool = False) -> dict[RecordKey, Record]:
    """Return the pair's records. Of two opposite ones, the later holds."""
    own = _records_from(sides.destination, None if of_any_source else sides.source.name)
    opposite = _records_from(sides.source, sides.destination.name)
    for key, record in opposite.items():
        is_later = key not in own or own[key].recorded_ms < record.recorded_ms
        if is_later and record.kind is not Kind.DATASET:
            # What this pair gave stays its own to take back.
            given = own[key].given if key in own else frozenset()
            own[key] = replace(record.reversed(), given=given)
    return own


def was_synced(sides: Sides) -> bool:
    """Whether the destination's ledger, or an earlier release's stamp, names this pair."""
    source, tables = sides.source.name, sides.destination.objects
    stamped = any(stamps_of(table, source=source.child(table.name.name)) for table in tables)
    return stamped or bool(_records_from(sides.destination, source))


def imported_records(sides: Sides, read: Container[ObjectName]) -> Iterator[Record]:
    """Yield a record for each object that has none, where an earlier release's labels give one.

    `read` names the objects that were read in full.
    """
    matches = list(match_objects(sides))
    dataset = Record(
        kind=Kind.DATASET, source=sides.source.name, destination=sides.destination.name
    )
    dataset = sides.records.get(dataset.key, dataset)
    # The time is recorded, since a run may remove the last stamp and not select every view.
    if own_ms := dataset.stamped_ms or _last_synced_ms(matches):
        yield replace(dataset, stamped_ms=own_ms)
    opposite_ms = _last_copied_back_ms(sides, matches)
    for match in (match for match in matches if not match.record and not match.problem):
        source, copy = match.source, match.destination
        if not all(found.name in read for found in match.objects):
            continue
        own = stamps_of(copy, source=match.source_name)
        opposite = stamps_of(source, source=match.destination_name)
        if source and opposite and not (own and own[0].order >= opposite[0].order):
            found = imported(copy=source, original=copy, source=match.destination_name)
            yield from [found.reversed()] if found else []
        elif copy and own:
            yield from filter(
                None, [imported(copy=copy, original=source, source=match.source_name)]
            )
        elif copy and copy.kind is not Kind.TABLE and 0 < copy.modified_ms <= own_ms:
            # They had no stamps, and every sync overwrote them.
            yield _as_it_was(match, copy, own_ms)
        elif copy and source and opposite_ms and (copy.kind is not Kind.TABLE or _detached(sides)):
            record = _as_it_was(match, copy, opposite_ms)
            yield replace(record, is_reversed=True, rules=rules_of(source.labels) or "")


def unexplained_writes(record: Record, table: Object) -> list[Write]:
    """Return the writes of an intent whose jobs must be looked up to explain the table."""
    assert record.intent
    changed = table.partitions.keys() - record.own_partitions(table).keys()
    whole = changed or not record.describes(table)
    return [
        write
        for write in record.intent.writes
        if (whole and WHOLE in write.partitions) or not changed.isdisjoint(write.partitions)
    ]


def settled(record: Record, now: Object | None, published: Mapping[str, Published]) -> Record:
    """Return a record without its intent: with what of that was done, and no one else's edit.

    `now` is the object as it is, and `published` holds the writes that succeeded, by `Write.job`.
    """
    intent, result = record.intent, replace(record, intent=None, options="")
    if intent is None:
        return record
    if now is None:
        dropped = replace(result, copy=Version(), partitions={}, behind=(), given=frozenset())
        return dropped if not intent.definition else result
    if now.kind is not Kind.TABLE:
        is_done = definition_digest(now) == intent.definition
        written = replace(result, copy=Version.of(now), partitions={}, written_ms=now.modified_ms)
        return written if is_done else result
    done = {write: published[write.job] for write in intent.writes if write.job in published}
    replaced_ms = max((p.ended_ms for w, p in done.items() if WHOLE in w.partitions), default=0)
    if not _is_as_intended(record, now, replaced_ms):
        return result
    entries = dict(record.partitions) if record.is_of(now) and not replaced_ms else {}
    for name, planned in intent.partitions.items():
        if planned.destination is None and name not in now.partitions:
            entries[name] = planned
    last_ms = max((job.ended_ms for job in published.values()), default=0)
    for write, job in done.items():
        job = replace(job, ended_ms=last_ms) if now.has_one_time else job
        entries |= _written_entries(write, job, intent.partitions, now)
    if now.has_one_time:
        entries |= _retimed(entries, now, last_ms)
    entries = {name: entry for name, entry in entries.items() if entry.source or entry.destination}
    result = replace(result, copy=Version.of(now), partitions=entries)
    is_intact = result.own_partitions(now).keys() == now.partitions.keys()
    return replace(
        result,
        intact_ms=now.modified_ms if is_intact else record.intact_ms,
        written_ms=max(last_ms, record.written_ms) or now.created_ms,
    )


def _is_as_intended(record: Record, table: Object, replaced_ms: int) -> bool:
    """Whether a table is the recorded one or was made by the run, and has the intended columns."""
    assert record.intent
    # Only the set of columns is known beforehand, since a patch puts new ones last.
    before, wanted, found = (
        text.partition("-")[0]
        for text in (record.copy.definition, record.intent.definition, definition_digest(table))
    )
    if replaced_ms:
        return table.created_ms <= replaced_ms and found == wanted
    if record.is_of(table):
        return record.describes(table) or found == wanted != before
    return table.created_ms >= record.recorded_ms and found == wanted


def _written_entries(
    write: Write, job: Published, planned: Mapping[str, Entry], table: Object
) -> Iterator[tuple[str, Entry]]:
    """Yield the partitions that a job wrote, unless they were modified or lost rows since."""
    names = table.partitions if WHOLE in write.partitions else write.partitions
    found = {name: table.partitions[name] for name in names if name in table.partitions}
    has_all_rows = job.rows == sum(partition.rows for partition in found.values())
    for name, partition in found.items():
        entry = planned.get(name, Entry())
        is_complete = entry.destination is not None and partition.rows >= entry.destination.rows
        if partition.modified_ms > job.ended_ms:
            continue
        if is_complete:
            yield name, replace(entry, destination=partition)
        elif has_all_rows or name not in planned:
            yield name, Entry(None, partition)


def _retimed(entries: Mapping[str, Entry], table: Object, own_ms: int) -> dict[str, Entry]:
    """Where all partitions share the table's time, a write to one moves that of the others."""

    def retimed(entry: Entry, now: Partition) -> Entry:
        same_rows = entry.destination is not None and entry.destination.rows == now.rows
        return replace(entry, destination=now if same_rows else entry.destination)

    if table.modified_ms > own_ms:
        return {}
    return {n: retimed(entries[n], p) for n, p in table.partitions.items() if n in entries}


def _records_from(dataset: Dataset, source: DatasetName | None) -> dict[RecordKey, Record]:
    def is_from(name: ObjectName | DatasetName) -> bool:
        return source in (None, name.parent if isinstance(name, ObjectName) else name)

    records = dataset.ledger.records if dataset.ledger else {}
    return {key: record for key, record in records.items() if is_from(record.source)}


def _as_it_was(match: Match, found: Object, synced_ms: int) -> Record:
    """Return the record of an object of which only the time of the last sync is known."""
    is_unchanged = found.kind is Kind.TABLE or found.modified_ms <= synced_ms
    return Record(
        kind=found.kind,
        source=match.source_name,
        destination=found.name,
        copy=Version.of(found) if is_unchanged else Version("edited"),
        partitions={
            name: Entry(None, partition)
            for name, partition in found.partitions.items()
            if partition.modified_ms <= synced_ms
        },
        written_ms=found.modified_ms,
        recorded_ms=synced_ms,
    )


def _last_synced_ms(matches: list[Match]) -> int:
    """Return when an earlier release last wrote to the destination for this pair, or 0."""
    stamps = [s for m in matches for s in stamps_of(m.destination, source=m.source_name)]
    if not stamps:
        return 0
    dataset = matches[0].sides.destination
    # Each such run ended by removing its lease from the dataset.
    is_untouched = not (dataset.ledger and dataset.ledger.exists) and not Lease.read(dataset.labels)
    ended_ms = int((dataset.resource or {}).get("lastModifiedTime", 0)) if is_untouched else 0
    return max(ended_ms, *(stamp.latest_ms for stamp in stamps))


def _last_copied_back_ms(sides: Sides, matches: list[Match]) -> int:
    stamps = (s for m in matches for s in stamps_of(m.source, source=m.destination_name))
    return max([last_copied_before_detach(sides), *(stamp.latest_ms for stamp in stamps)])


def _detached(sides: Sides) -> bool:
    """Whether an earlier release detached the source, which removed its stamps."""
    return bool(last_copied_before_detach(sides))

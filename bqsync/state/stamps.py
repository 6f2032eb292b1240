"""Turn the labels with which earlier releases stamped a table into a record of the ledger.

A stamp has one time for each side, and digests. A partition no newer than that time is as stamped,
unless it has lost rows, which changes no time.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date

from bqsync.model.ledger import Entry, Record, ShallowCheck, Version
from bqsync.model.names import ObjectName
from bqsync.model.objects import Object, Partitions
from bqsync.model.partitioning import Window
from bqsync.model.schema import Fields, folded, walk
from bqsync.model.scratch import digest
from bqsync.state.labels import TABLE_STAMP, WINDOW_LABEL, WINDOW_STAMP
from bqsync.state.rules import rules_of


@dataclass(frozen=True, slots=True)
class _StampedSide:
    """A table's newest partition time, its number of partitions, and digests of their figures."""

    newest_ms: int
    partitions: int
    counts: str
    sizes: str

    def unwritten(self, partitions: Partitions) -> Partitions:
        return {name: p for name, p in partitions.items() if p.modified_ms <= self.newest_ms}

    def has_counts_of(self, partitions: Partitions) -> bool:
        counts = (f"{name} {p.rows}" for name, p in sorted(partitions.items()))
        return digest(*counts, length=12) == self.counts


@dataclass(frozen=True, kw_only=True)
class Stamp:
    origin: str
    source_created_ms: int
    columns: str
    source: _StampedSide
    destination: _StampedSide
    shallow: ShallowCheck | None
    reversals: int
    window: Window | None

    @property
    def latest_ms(self) -> int:
        """The latest moment that it shows to be before or during the sync that wrote it."""
        return max(self.source_created_ms, self.source.newest_ms, self.destination.newest_ms)

    @property
    def order(self) -> tuple[int, int, bool]:
        """A key that is greater for the later of two stamps, one on each side of a pair."""
        source_ms, destination_ms = self.source.newest_ms, self.destination.newest_ms
        # Version 1 counts no reversals. If its source is the newer side, it was not written by
        # the run that copied, but by a later one that found both sides equal.
        return self.reversals, max(source_ms, destination_ms), source_ms > destination_ms

    def covered(self, table: Object | None) -> Partitions:
        partitions = table.partitions if table else {}
        return (
            self.window.select(table.partitioning if table else None, partitions)
            if self.window
            else partitions
        )


def stamps_of(table: Object | None, *, source: ObjectName | None) -> list[Stamp]:
    """Return the stamps that a sync from `source`, or from any, left on a table, newest first."""
    if table is None:
        return []
    origin = digest(source, table.name, length=12)
    stamps = (_read_stamp(table.labels, windowed) for windowed in (True, False))
    return [stamp for stamp in stamps if stamp and (source is None or stamp.origin == origin)]


def imported(*, copy: Object, original: Object | None, source: ObjectName) -> Record | None:
    """Return what a table's stamps say. `original` is its source, if that still exists."""
    if not (stamps := stamps_of(copy, source=source)):
        return None
    newest, entries = stamps[0], dict[str, Entry]()
    for stamp in reversed(stamps):
        covered = stamp.covered(copy).keys() | stamp.covered(original).keys()
        entries = {name: entry for name, entry in entries.items() if name not in covered}
        entries |= _entries(stamp, copy, original)
    version = Version.of(copy)
    if not any(_has_columns(newest, t.fields, copy.fields) for t in (copy, original) if t):
        version = replace(version, definition="edited")
    return Record(
        kind=copy.kind,
        source=source,
        destination=copy.name,
        original=Version.of(original)
        if _is_stamped_source(newest, copy, original)
        else Version("changed"),
        copy=version,
        partitions=entries,
        rules=rules_of(copy.labels) or "",
        intact_ms=newest.destination.newest_ms,
        written_ms=newest.destination.newest_ms,
        recorded_ms=newest.latest_ms,
    )


def _entries(stamp: Stamp, copy: Object, original: Object | None) -> Iterator[tuple[str, Entry]]:
    copies = stamp.destination.unwritten(stamp.covered(copy))
    originals = stamp.source.unwritten(stamp.covered(original))
    originals = originals if _is_stamped_source(stamp, copy, original) else {}
    copy_is_whole = stamp.destination.has_counts_of(copies)
    source_is_whole = stamp.source.has_counts_of(originals)
    # If partitions have expired or were written since, the digest cannot show a deletion.
    copy_lost_rows = not copy_is_whole and len(copies) == stamp.destination.partitions
    has_rules = rules_of(copy.labels) is not None
    same_sizes = stamp.source.sizes == stamp.destination.sizes
    for name in copies.keys() | originals.keys():
        theirs, ours = originals.get(name), copies.get(name)
        if ours and not copy_is_whole:
            lacks_rows = theirs is not None and theirs.rows > ours.rows and not has_rules
            ours = None if copy_lost_rows or lacks_rows else ours
        if has_rules:
            matches = source_is_whole and copy_is_whole
        elif ours is None:
            # Whatever became of its copy, a failback must know that the source is as stamped.
            matches = source_is_whole
        else:
            matches = bool(theirs and theirs.rows == ours.rows)
            matches &= not (same_sizes and theirs and theirs.size_bytes != ours.size_bytes)
        if ours and original and name not in original.partitions and not source_is_whole:
            # The source had it once, so a swapped pair would undo its deletion.
            yield name, Entry(ours, ours, shallow=stamp.shallow)
        elif ours or matches:
            yield name, Entry(theirs if matches else None, ours, shallow=stamp.shallow)


def _is_stamped_source(stamp: Stamp, copy: Object, original: Object | None) -> bool:
    if original is None or original.created_ms != stamp.source_created_ms:
        return False
    return _has_columns(stamp, original.fields, copy.fields)


def _has_columns(stamp: Stamp, source: Fields, destination: Fields) -> bool:
    """Whether the stamp has the digest of the destination's columns, in the source's order."""
    paths = {folded(path) for path, _ in walk(destination)}
    columns = [f"{'.'.join(folded(p))} {f['type']}" for p, f in walk(source) if folded(p) in paths]
    return any(
        digest(*columns, len(paths), in_order, length=8) == stamp.columns
        for in_order in (True, False)
    )


def _read_stamp(labels: Mapping[str, str], windowed: bool) -> Stamp | None:
    """Return the stamp, or None where it is absent or damaged."""
    head, *sides = (labels.get(key, "") for key in (WINDOW_STAMP if windowed else TABLE_STAMP))
    try:
        version, origin, created, columns, checked = head.split("-", 4)
        reversals, checked = checked.split("-", 1) if version == "v2" else ("0", checked)
        depth, _, hashed = checked.partition("_")
        source, destination = map(_read_side, sides)
        stamp = Stamp(
            origin=origin,
            source_created_ms=int(created),
            columns=columns,
            source=source,
            destination=destination,
            shallow=None if checked == "full" else ShallowCheck(int(depth), hashed),
            reversals=int(reversals),
            window=_read_window(labels.get(WINDOW_LABEL, "")) if windowed else None,
        )
    except ValueError:
        return None
    return stamp if version in ("v1", "v2") else None


def _read_side(text: str) -> _StampedSide:
    newest, partitions, counts, sizes, _ = text.split("-")
    return _StampedSide(int(newest), int(partitions), counts, sizes)


def _read_window(text: str) -> Window:
    first, last = text.split("_")
    return Window(date.fromisoformat(first) if first else None, date.fromisoformat(last))

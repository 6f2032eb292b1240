"""What becomes of each partition of a table, and why."""

from collections import Counter
from collections.abc import Set
from dataclasses import dataclass, field
from enum import Enum

from bqsync.config.settings import Settings
from bqsync.model.ledger import Entry
from bqsync.model.objects import Object, Partitions
from bqsync.model.partitioning import WHOLE, partition_order, partitioned_alike
from bqsync.model.plan import PartitionState, Step
from bqsync.model.source import Source
from bqsync.model.words import counted
from bqsync.read.resources import has_expired


class Cause(Enum):
    """Why rows are written: the wording for an unpartitioned table, and for partitions."""

    MISSING = "empty at the destination", "missing at the destination"
    ROW_COUNT = "its row count differs", "with a different row count"
    SIZE = "its size differs", "with a different size"
    CONTENT = "its fingerprint differs", "with a different fingerprint"
    MODIFIED = "modified at the source", "modified at the source"
    RECREATED = "its source was recreated", "from a source that was recreated"
    STALE = "not copied from the source as it is", "not copied from the source as it is"
    EDITED = "edited at the destination", "edited at the destination"
    MAY_DIFFER = "its rows may differ", "that may differ"
    GONE = "empty at the source", "gone from the source"
    PRUNED = "outside the date window", "outside the date window"


@dataclass
class Changes:
    """The result of comparing a table with its copy: a state for each partition.

    `cause_of` covers the partitions to copy or prune, and `scans` would decide the undecided ones.
    `outside` names those outside the date window that either side keeps. `equal` has the ledger's
    entry for each that was found equal, and `recopied` those that differ with no change to show.
    """

    states: dict[str, PartitionState] = field(default_factory=dict)
    cause_of: dict[str, Cause] = field(default_factory=dict)
    outside: list[str] = field(default_factory=list)
    scans: list[Step] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    equal: dict[str, Entry] = field(default_factory=dict)
    recopied: set[str] = field(default_factory=set)

    def having(self, *states: PartitionState) -> list[str]:
        return [name for name, state in self.states.items() if state in states]

    def copy(self, name: str, cause: Cause) -> None:
        self.states[name], self.cause_of[name] = PartitionState.COPIED, cause

    def keep(self, existing: Partitions) -> None:
        """Give up overwriting or removing any of these partitions."""
        changed = (PartitionState.COPIED, PartitionState.UNDECIDED, PartitionState.REMOVED)
        kept = (name for name in self.having(*changed) if name in existing)
        self.states.update(dict.fromkeys(kept, PartitionState.FAILED))

    def defer(self, copy: Set[str], remove: Set[str]) -> None:
        """Put off each change but these. One to copy that has gone stays, to be refused."""
        later = [name for name in self.having(PartitionState.COPIED) if name not in copy]
        later += {*self.having(PartitionState.REMOVED)} - copy - remove
        self.states.update(dict.fromkeys(later, PartitionState.DEFERRED))

    def reason(self) -> str:
        """Say why rows are to be written.

        >>> changes = Changes({"2023": PartitionState.REMOVED})
        >>> changes.copy("2024", Cause.ROW_COUNT)
        >>> changes.reason()
        '1 partition with a different row count, 1 gone from the source'
        """
        causes = Counter(self.cause_of[name] for name in self.having(PartitionState.COPIED))
        causes[Cause.MAY_DIFFER] += len(self.having(PartitionState.UNDECIDED))
        causes.update(self.cause_of.get(n, Cause.GONE) for n in self.having(PartitionState.REMOVED))
        parts: list[str] = []
        for cause in (cause for cause in Cause if causes[cause]):
            of_table, of_partitions = cause.value
            number = f"{causes[cause]:,}" if parts else counted(causes[cause], "partition")
            parts.append(of_table if WHOLE in self.states else f"{number} {of_partitions}")
        return ", ".join(parts)


def by_presence(
    settings: Settings, source: Source, destination: Object | None, now: float
) -> Changes:
    """Decide what is outside the window or on one side only. The rest is undecided."""
    changes, existing = Changes(), destination.partitions if destination else {}
    pruned = settings.pruned(source.partitioning, existing)
    outside = left_alone(settings, source, destination, now) if destination else set()
    for name in sorted({*source.partitions, *existing}, key=partition_order):
        if name in pruned:
            changes.states[name], changes.cause_of[name] = PartitionState.REMOVED, Cause.PRUNED
            changes.outside += [name] if name in source.partitions else []
        elif name in outside or (name not in existing and not is_in_window(settings, source, name)):
            changes.states[name] = PartitionState.OUTSIDE
            changes.outside.append(name)
        elif name not in existing:
            changes.copy(name, Cause.MISSING)
        elif name not in source.partitions:
            changes.states[name] = PartitionState.REMOVED
        else:
            changes.states[name] = PartitionState.UNDECIDED
    return changes


def is_in_window(settings: Settings, table: Object, partition: str) -> bool:
    return settings.window is None or settings.window.covers(table.partitioning, partition)


def left_alone(settings: Settings, source: Source, table: Object, now: float) -> set[str]:
    """Return the destination's partitions that a date window keeps the run from touching.

    What the source's partition expiry removes is not among them, since that expiry is copied.
    """
    if settings.prune_outside_window:
        return set()
    outside = {name for name in table.partitions if not is_in_window(settings, table, name)}
    return outside - expired_at_source(source, table, now) if outside else outside


def expired_at_source(source: Source, table: Object, now: float) -> set[str]:
    """Return the destination's partitions that are past the source's partition expiry."""
    layout = table.partitioning
    names = table.partitions if partitioned_alike(source.partitioning, layout) else ()
    return {name for name in names if has_expired(source.resource, layout, name, now)}

"""Give a source the partitions and row counts that its filter or its instant shows."""

from collections.abc import Mapping
from dataclasses import replace

from bqsync.config.settings import Settings
from bqsync.model.matches import Match
from bqsync.model.objects import Object, Partition
from bqsync.model.schema import without
from bqsync.model.source import Reading, Source
from bqsync.read.recorded import unchanged_sources
from bqsync.read.resources import has_expired


def changed_since(table: Object, instant_ms: int) -> bool:
    """Whether a copy job could give other rows than the table had at this instant."""
    times = (table.modified_ms, *(partition.modified_ms for partition in table.partitions.values()))
    return table.streaming or max(times) >= instant_ms


def known_counts(settings: Settings, match: Match, source: Source) -> dict[str, int]:
    """Return the filtered rows of the source's partitions that are as they were recorded."""
    if settings.do_day_partition_deep_check:
        return {}
    entries = unchanged_sources(match, source)
    return {name: e.destination.rows if e.destination else 0 for name, e in entries.items()}


def as_filtered(source: Source, counts: Mapping[str, int]) -> Source:
    """Give the source the row counts of its filter. Sizes stay, as a query reads every row."""
    kept = {n: replace(p, rows=counts.get(n, p.rows)) for n, p in source.partitions.items()}
    partitions = {name: partition for name, partition in kept.items() if partition.rows}
    return _with_partitions(replace(source, unfiltered=source.partitions), partitions)


def as_it_was(source: Source, reading: Reading, counts: Mapping[str, int], now: float) -> Source:
    """Give the source the partitions that it had, with the row counts of its reading.

    What has been written since is dated just before the instant, so a later run sees it as newer.
    """
    assert reading.as_of_ms is not None
    before_ms, stored = reading.as_of_ms - 1, source.partitions
    row_bytes = source.size_bytes // max(source.rows, 1)
    unwritten = {
        name: partition
        for name, partition in stored.items()
        if partition.modified_ms <= before_ms and not source.streaming
        # Deleting rows need not change a partition's time, so only its count shows that.
        if counts.get(name) == partition.rows
    }
    partitions = {
        name: replace(unwritten[name], rows=rows)
        if name in unwritten
        else Partition(rows, max(rows * row_bytes, _size(stored.get(name))), before_ms)
        for name, rows in counts.items()
        if not has_expired(source.resource, source.partitioning, name, now)
    }
    # An estimated size would make each record differ from the last.
    unfiltered = {name: replace(p, size_bytes=0) for name, p in partitions.items()} | unwritten
    resource = without(source.resource, "streamingBuffer")
    resource["creationTime"] = str(min(source.created_ms, before_ms))
    return _with_partitions(replace(source, resource=resource, unfiltered=unfiltered), partitions)


def _with_partitions(source: Source, partitions: Mapping[str, Partition]) -> Source:
    rows = str(sum(partition.rows for partition in partitions.values()))
    return replace(source, resource=source.resource | {"numRows": rows}, partitions=partitions)


def _size(partition: Partition | None) -> int:
    return partition.size_bytes if partition else 0

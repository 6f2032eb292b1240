"""The last sync, which reads a table that has a streaming buffer by a query, as `--as-of` does."""

from dataclasses import replace

from bqsync.model.objects import Inventory, Kind, Object, Sides
from bqsync.model.source import Source
from bqsync.read.inventory import read_inventory
from bqsync.read.source import Purpose, fix_instant, with_readings
from bqsync.run.pipeline import Pipeline, with_audience
from bqsync.verification.reuse import may_have_upserts


class LastSyncPipeline(Pipeline):
    """Plans a sync that leaves no buffered row behind."""

    def _read_objects(self, datasets: Inventory) -> Inventory:
        session, settings = self.session, self.session.settings
        # A stream moves no modified time, so no table is skipped unread.
        inventory = with_audience(session, read_inventory(session, datasets))
        stored = with_readings(session, inventory, Purpose.SYNC)
        streaming = frozenset(
            found.name
            for sides in inventory.sides
            for found in sides.source.objects
            if found.kind is Kind.TABLE and found.streaming
            if settings.in_scope(found.kind, found.name)
        )
        if not streaming:
            return stored
        session.settings = replace(settings, as_of="now", only=streaming)
        try:
            fix_instant(session, inventory.sides[0])
            queried = with_readings(session, inventory, Purpose.SYNC)
        finally:
            session.settings, session.as_of_ms = settings, None

        def merged(one: Sides, other: Sides) -> Sides:
            objects = tuple(
                _with_stored_times(Source.of(new))
                if new.kind is Kind.TABLE and new.name in streaming
                else old
                for old, new in zip(one.source.objects, other.source.objects, strict=True)
            )
            return replace(one, source=replace(one.source, objects=objects))

        return replace(stored, sides=tuple(map(merged, stored.sides, queried.sides)))


def _with_stored_times(source: Source) -> Object:
    """Give each partition with no buffered row its own time, so that it is not compared again."""
    reading, live = source.reading, source.current
    if not (reading and reading.as_of_ms) or reading.condition or may_have_upserts(live):
        return source
    unwritten = {
        name: partition
        for name, partition in live.partitions.items()
        if partition.modified_ms < reading.as_of_ms
        if name in source.partitions and source.partitions[name].rows == partition.rows
    }
    return replace(
        source,
        partitions={**source.partitions, **unwritten},
        unfiltered={**source.stored_partitions, **unwritten},
    )

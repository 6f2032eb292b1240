"""The comparison of two tables' rows: which scans to make, and what their results prove."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from bqsync.compare.scans import Comparing, Scan, checked_columns
from bqsync.config.settings import Settings
from bqsync.model.actions import TakeFingerprints
from bqsync.model.fingerprints import ALL_COLUMNS, TIME_COLUMNS
from bqsync.model.matches import Match
from bqsync.model.objects import Object, Partition
from bqsync.model.partitioning import partition_order, partitioned_alike
from bqsync.model.plan import UnsyncableError
from bqsync.model.proof import PartitionProof, QueryRecord, Verdict
from bqsync.model.source import Source
from bqsync.read.resources import partition_expiry_ms
from bqsync.sql.columns import Selection


@dataclass(frozen=True, kw_only=True)
class RowCheck:
    """The scans of two tables. Tables that are partitioned differently are compared whole."""

    settings: Settings
    match: Match
    source: Source
    destination: Object

    @property
    def obstacles(self) -> list[str]:
        """Why no scan could prove anything."""
        found = [
            f"{table.name} has rows in its streaming buffer, which a copy leaves behind; "
            "verify again once they are stored"
            for table in self._tables
            if table.streaming
        ]
        if self.settings.window and not self._alike:
            found.append("rows cannot be compared by day, as the partitioning differs")
        return found

    @cached_property
    def row_scans(self) -> list[Scan]:
        window, partitioning = self.settings.window, self.source.partitioning
        # Time travel still reads the partitions that have expired since, which no copy can hold.
        expiring = self.source.reading and partition_expiry_ms(self.source.resource)
        ids = None
        if (window or (expiring and self._alike)) and partitioning and partitioning.by_time:
            ids = {name for table in self._tables for name in self._stored(table)}
        return self._scans(ids, by_column=False)

    def compare(self) -> Comparing[None]:
        """Hash the rows, and then each column of the partitions that differ."""
        yield self.row_scans
        yield self.column_scans

    @cached_property
    def column_scans(self) -> list[Scan]:
        """The scans that name the columns in which partitions differ, once rows are hashed."""
        if not self._selection.fields or self.problems():
            return []
        # Where the counts differ every column does, and a scan would tell nothing.
        ids = [
            proof.id
            for proof in self._compare()
            if proof.source and proof.destination and proof.source.rows == proof.destination.rows
            if proof.verdict is Verdict.DIFFERENT
        ]
        return self._scans(ids if self._alike else None, by_column=True) if ids else []

    def problems(self) -> list[str]:
        """Say why the fingerprints cannot be used, if they cannot."""
        found = []
        for scan in self.row_scans:
            try:
                scan.fingerprints(strict=True)
            except UnsyncableError as error:
                found.append(str(error))
        return found

    def changed(self, table: Source, now: Object | None) -> set[str] | None:
        """Return the compared partitions that moved since `table` was read, or None for all."""
        if table.is_past:
            return set()
        table = table.current
        if now is None or now.streaming or now.created_ms != table.created_ms:
            return None
        if now.fields != table.fields:
            return None
        before, after = self._stored(table), self._stored(now)
        moved = {name for name in {*before, *after} if before.get(name) != after.get(name)}
        return moved if self._alike or not moved else None

    def partitions(self) -> list[PartitionProof]:
        sums = [scan.column_sums() for scan in self.column_scans]
        source, destination = sums or ({}, {})

        def differing(name: str) -> tuple[str, ...]:
            one, other = source.get(name, {}), destination.get(name, {})
            return tuple(sorted(p for p in one if p in other and one[p] != other[p]))

        return [replace(proof, columns=differing(proof.id)) for proof in self._compare()]

    def records(self) -> Iterator[QueryRecord]:
        scans = (*self.row_scans, *self.column_scans)
        for step, result in (each for s in scans for each in zip(s.steps, s.results, strict=True)):
            if isinstance(step.action, TakeFingerprints) and (job_id := result.job_id):
                yield QueryRecord(
                    table=step.action.table,
                    sql=step.action.query.sql,
                    project=self.settings.job_project(
                        step.subject.dataset, step.action.query.reads_source
                    ),
                    location=step.action.query.location,
                    job_id=job_id,
                )

    def _compare(self) -> list[PartitionProof]:
        source, destination = (scan.fingerprints() for scan in self.row_scans)
        return [
            PartitionProof(
                id=name,
                verdict=(
                    Verdict.EQUAL
                    if source.get(name) == destination.get(name)
                    else Verdict.DIFFERENT
                ),
                source=source.get(name),
                destination=destination.get(name),
            )
            for name in sorted({*source, *destination}, key=partition_order)
        ]

    def _scans(self, partitions: Collection[str] | None, *, by_column: bool) -> list[Scan]:
        return [
            Scan(
                settings=self.settings,
                match=self.match,
                table=table,
                selection=self._selection,
                partitions=partitions,
                whole=not self._alike,
                by_column=by_column,
            )
            for table in self._tables
        ]

    def _stored(self, table: Object) -> dict[str, Partition]:
        window = self.settings.window
        return {
            name: partition
            for name, partition in table.partitions.items()
            if window is None or window.covers(table.partitioning, name)
        }

    @cached_property
    def _selection(self) -> Selection:
        fields, settings = self.source.fields, self.settings
        chosen = checked_columns(settings, fields, settings.depth)
        # With no time column to hash, counting rows would prove too little.
        if settings.depth >= TIME_COLUMNS and not chosen.fields:
            return checked_columns(settings, fields, ALL_COLUMNS)
        return chosen

    @property
    def _tables(self) -> tuple[Source, Source]:
        return self.source, Source.of(self.destination)

    @property
    def _alike(self) -> bool:
        return partitioned_alike(self.source.partitioning, self.destination.partitioning)

"""The comparison of two tables' rows: which scans to make, and what their results prove."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from bqsync.compare.scans import Comparing, Scan, checked_columns
from bqsync.config.settings import Settings
from bqsync.model.actions import TakeFingerprints
from bqsync.model.fingerprints import ALL_COLUMNS, COUNTS_ONLY, TIME_COLUMNS, Fingerprint
from bqsync.model.matches import Match
from bqsync.model.objects import Object, Partition
from bqsync.model.partitioning import partition_order, partitioned_alike
from bqsync.model.plan import UnsyncableError
from bqsync.model.proof import PartitionProof, QueryRecord, Verdict
from bqsync.model.source import Source
from bqsync.model.times import from_ms
from bqsync.read.resources import partition_expiry_ms
from bqsync.sql.columns import Selection
from bqsync.verification.reuse import still_proved


def buffer_obstacle(table: Object) -> str:
    return (
        f"{table.name} has rows in its streaming buffer, which a copy leaves behind; "
        "verify again once they are stored"
    )


@dataclass(frozen=True, kw_only=True)
class RowCheck:
    """The scans of two tables. Tables that are partitioned differently are compared whole.

    With `reuses`, the partitions that a cutover proved, and that are unchanged, are not scanned.
    """

    settings: Settings
    match: Match
    source: Source
    destination: Object
    started: datetime
    reuses: bool = False

    @property
    def obstacles(self) -> list[str]:
        """Why no scan could prove anything."""
        # A query sees the source's buffered rows, unless it names the partitions that are stored.
        tables = self._tables if self._chosen is not None else (self.destination,)
        found = [buffer_obstacle(table) for table in tables if table.streaming]
        if self.settings.window and not self._alike:
            found.append("rows cannot be compared by day, as the partitioning differs")
        return found

    @cached_property
    def row_scans(self) -> list[Scan]:
        ids = self._chosen
        if self._reused:
            ids = self._stored_names - self._reused.keys()
            if not ids:
                return []
        return self._scans(ids, by_column=False)

    def source_count(self) -> Scan:
        """Return a scan that counts the source's rows, the buffered ones too."""
        counts = checked_columns(self.settings, (), COUNTS_ONLY)
        return replace(self._scans(None, by_column=False)[0], selection=counts, purpose="count ")

    @cached_property
    def _chosen(self) -> set[str] | None:
        """The partitions to compare, or None for all."""
        window, partitioning = self.settings.window, self.source.partitioning
        # Time travel still reads the partitions that have expired since, which no copy can hold.
        expiring = self.source.reading and partition_expiry_ms(self.source.resource)
        if (window or (expiring and self._alike)) and partitioning and partitioning.by_time:
            return self._stored_names
        return None

    @cached_property
    def _stored_names(self) -> set[str]:
        return {name for table in self._tables for name in self._stored(table)}

    @cached_property
    def _reused(self) -> dict[str, PartitionProof]:
        proved = still_proved(self.match) if self.reuses and self._alike else {}
        return {
            name: PartitionProof(
                id=name,
                verdict=Verdict.EQUAL,
                source=Fingerprint(checked.rows, ()),
                destination=Fingerprint(checked.rows, ()),
                checked=from_ms(checked.checked_ms),
                is_reused=True,
            )
            for name, checked in proved.items()
            if name in self._stored_names
        }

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
        if now is None or now.streaming > table.streaming or now.created_ms != table.created_ms:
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
        source, destination = [scan.fingerprints() for scan in self.row_scans] or ({}, {})
        scanned = [
            PartitionProof(
                id=name,
                verdict=(
                    Verdict.EQUAL
                    if source.get(name) == destination.get(name)
                    else Verdict.DIFFERENT
                ),
                source=source.get(name),
                destination=destination.get(name),
                checked=self.started,
            )
            for name in {*source, *destination}
        ]
        proofs = self._reused | {proof.id: proof for proof in scanned}
        return [proofs[name] for name in sorted(proofs, key=partition_order)]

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

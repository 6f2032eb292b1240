"""Which partitions of a table changed, by the cheapest evidence that can tell.

| evidence                                         | verdict                   |
|--------------------------------------------------|---------------------------|
| neither side changed since the stamp             | same                      |
| on one side only, or row counts differ           | copy, or remove           |
| only the destination changed since the stamp     | copy                      |
| both changed, or metadata contradicts itself     | hash every column         |
| the source changed, no stamp, or a deep check    | hash at the chosen depth  |
"""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from bqsync.model.actions import TakeFingerprints
from bqsync.model.fingerprints import (
    ALL_COLUMNS,
    COUNTS_ONLY,
    TIME_COLUMNS,
    Evidence,
    Fingerprints,
)
from bqsync.model.names import ObjectName
from bqsync.model.objects import Object, Partitions, Sides
from bqsync.model.partitioning import partition_order
from bqsync.model.plan import MINIMUM_BILLED_BYTES, PartitionState, Risk, State
from bqsync.model.stamps import DataState, Shallow, Stamp, digest
from bqsync.planning import schema
from bqsync.planning.context import Context, destination_query, source_query
from bqsync.planning.drafts import Draft, UnsyncableError, counted
from bqsync.sql.columns import Selection, choose_columns
from bqsync.sql.fingerprints import fingerprint_queries, read_fingerprints


class _Scan(Enum):
    CHOSEN_DEPTH = auto()
    EVERY_COLUMN = auto()


@dataclass
class Changes:
    """`causes` counts the partitions to copy by why. `shallow` and `retried` go in the stamp."""

    states: dict[str, PartitionState] = field(default_factory=dict)
    causes: Counter[str] = field(default_factory=Counter)
    shallow: Shallow | None = None
    retried: str = ""

    def having(self, *states: PartitionState) -> list[str]:
        return [name for name, state in self.states.items() if state in states]

    def copy(self, name: str, cause: str) -> None:
        self.states[name] = PartitionState.COPIED
        self.causes[cause] += 1


def origin(*, source: ObjectName, destination: ObjectName) -> str:
    """Tie a stamp to both names, since copies and renames carry labels along."""
    return digest(source, destination, length=12)


def by_presence(context: Context, source: Object, held: Partitions) -> Changes:
    """Settle what is outside the window or on one side only. The rest is undecided."""
    changes, window = Changes(), context.settings.window
    for name in sorted({*source.partitions, *held}, key=partition_order):
        if window and not window.covers(source.partitioning, name):
            changes.states[name] = PartitionState.OUTSIDE
        elif name not in held:
            changes.copy(name, "missing")
        elif name not in source.partitions:
            changes.states[name] = PartitionState.REMOVED
        else:
            changes.states[name] = PartitionState.UNDECIDED
    return changes


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Two tables of the same shape. Without a stamp to follow, a copy would recur every run."""

    context: Context
    sides: Sides
    source: Object
    current: Object
    will_stamp: bool

    def decide(self, changes: Changes, draft: Draft, evidence: Evidence | None) -> None:
        """Settle the undecided partitions. Without evidence, add the steps that would get it."""
        scans: dict[_Scan, list[str]] = {}
        for name in changes.having(PartitionState.UNDECIDED):
            verdict = self._by_metadata(name)
            if isinstance(verdict, _Scan):
                scans.setdefault(self._affordable(verdict), []).append(name)
            elif isinstance(verdict, PartitionState):
                changes.states[name] = verdict
            else:
                changes.copy(name, verdict)
        changes.retried = self._stamp.retried if self._stamp else ""
        for scan, names in scans.items():
            self._scan(scan, names, changes, draft, evidence)
        changes.shallow = self._weakest_check(changes)

    def _by_metadata(self, name: str) -> _Scan | PartitionState | str:
        """Return a state, a scan to make, or the cause for a copy."""
        theirs, ours = self.source.partitions[name], self.current.partitions[name]
        settings = self.context.settings
        deep = settings.spec.do_day_partition_deep_check
        if self._untouched and self._deep_enough and not deep:
            return PartitionState.SAME
        if theirs.rows != ours.rows:
            return "row count differs"
        source_changed, edited = self._source_changed(name), self._edited(name)
        if edited and not source_changed and self._may_copy_unseen:
            return "edited at the destination"
        if edited or self._in_doubt or (source_changed and theirs.size_bytes != ours.size_bytes):
            if settings.depth > COUNTS_ONLY:
                return _Scan.EVERY_COLUMN
            return "modified" if self.will_stamp else PartitionState.SHALLOW
        if self._vouched(name) and not deep:
            return PartitionState.SAME
        if settings.depth == COUNTS_ONLY:
            return PartitionState.SAME if self._vouched(name) else PartitionState.SHALLOW
        if source_changed and self._blind and self._may_copy_unseen and self._copy_is_cheaper:
            return "modified"
        return _Scan.CHOSEN_DEPTH

    def _affordable(self, scan: _Scan) -> _Scan:
        """One scan serves for both where the chosen depth sees everything, or nothing."""
        return _Scan.EVERY_COLUMN if self._blind or self._chosen.complete else scan

    def _scan(
        self,
        scan: _Scan,
        names: list[str],
        changes: Changes,
        draft: Draft,
        evidence: Evidence | None,
    ) -> None:
        selection = self._selection(ALL_COLUMNS if scan is _Scan.EVERY_COLUMN else self._depth)
        theirs = self._fingerprints(self.source, selection, names, draft, evidence)
        ours = self._fingerprints(self.current, selection, names, draft, evidence)
        if evidence is None:
            return
        differing = [name for name in names if theirs.get(name) != ours.get(name)]
        for name in names:
            certain = selection.complete or self._vouched(name)
            changes.states[name] = PartitionState.SAME if certain else PartitionState.SHALLOW
        for name in differing:
            changes.copy(name, "fingerprint differs")
        if unexplained := [name for name in differing if self._vouched(name)]:
            self._retry_once(unexplained, theirs, ours, changes, draft)

    def _retry_once(
        self,
        names: list[str],
        theirs: Fingerprints,
        ours: Fingerprints,
        changes: Changes,
        draft: Draft,
    ) -> None:
        """A difference that comes back unchanged after a copy will come back after every copy."""
        found = digest(*(f"{n} {f[n].sums}" for n in names for f in (theirs, ours) if n in f))
        if found == changes.retried:
            changes.states.update(dict.fromkeys(names, PartitionState.FAILED))
            changes.causes -= Counter({"fingerprint differs": len(names)})
            draft.warn(
                f"copying again did not make {counted(len(names), 'partition')} equal, so some "
                "value does not survive the trip; `bqsync verify` names the columns"
            )
        changes.retried = found

    def _fingerprints(
        self,
        table: Object,
        selection: Selection,
        names: list[str],
        draft: Draft,
        evidence: Evidence | None,
    ) -> Fingerprints:
        query = source_query if table is self.source else destination_query
        side = "source" if table is self.source else "destination"
        size = sum(table.partitions[name].size_bytes for name in names)
        ids = names if table.partitioning else None
        queries = fingerprint_queries(table.name, table.fields, table.partitioning, selection, ids)
        steps = [
            draft.step(
                f"fingerprint {side} {selection.digest} {number}",
                TakeFingerprints(table.name, query(self.context.settings, self.sides, sql)),
                f"metadata cannot settle {counted(len(names), 'partition') if ids else 'it'}",
                Risk.READ,
                needs=(),
                bytes_billed=max(size // len(queries), MINIMUM_BILLED_BYTES),
            )
            for number, sql in enumerate(queries, 1)
        ]
        if evidence is None:
            draft.steps.extend(steps)
            return {}
        readings = [evidence[step.id] for step in steps]
        for reading in readings:
            if reading.problem:
                reason = f"{table.name} could not be fingerprinted: {reading.problem}"
                raise UnsyncableError("fingerprint", reason, State.FAILED)
        found = read_fingerprints([reading.rows for reading in readings])
        seen = sum(found[name].rows for name in names if name in found)
        rows = sum(table.partitions[name].rows for name in names)
        if seen < rows and any(reading.row_filtered for reading in readings):
            raise UnsyncableError(
                "row-filtered",
                f"a row policy shows the caller {seen:,} of {rows:,} rows of {table.name}; "
                "grant it a policy with the filter TRUE",
                State.FAILED,
            )
        return found

    def _weakest_check(self, changes: Changes) -> Shallow | None:
        checks = []
        if changes.having(PartitionState.SHALLOW):
            checks.append(Shallow(self._depth, self._chosen.digest))
        inherited = self._stamp and self._stamp.shallow
        if inherited and any(map(self._vouched, changes.having(PartitionState.SAME))):
            checks.append(inherited)
        return min(checks, key=lambda check: check.depth, default=None)

    def _source_changed(self, name: str) -> bool:
        if self._stamp is None:
            return False
        recreated = self._stamp.source_created_ms != self.source.created_ms
        return recreated or self.source.partitions[name].modified_ms > self._stamp.source.newest_ms

    def _edited(self, name: str) -> bool:
        modified = self.current.partitions[name].modified_ms
        return self._stamp is not None and modified > self._stamp.destination.newest_ms

    def _vouched(self, name: str) -> bool:
        changed = self._in_doubt or self._source_changed(name) or self._edited(name)
        return self._deep_enough and not changed

    def _selection(self, depth: int) -> Selection:
        added = schema.added_columns(current=self.current.fields, desired=self.source.fields)
        pattern = self.context.settings.time_columns
        return choose_columns(self.source.fields, depth, pattern, also=added)

    @property
    def _depth(self) -> int:
        return self.context.settings.depth

    @cached_property
    def _chosen(self) -> Selection:
        return choose_columns(self.source.fields, self._depth, self.context.settings.time_columns)

    @property
    def _blind(self) -> bool:
        return self._depth >= TIME_COLUMNS and not self._chosen.fields

    @cached_property
    def _stamp(self) -> Stamp | None:
        stamp = Stamp.read(self.current.labels)
        ours = origin(source=self.source.name, destination=self.current.name)
        return stamp if stamp and stamp.origin == ours else None

    @cached_property
    def _deep_enough(self) -> bool:
        if self._stamp is None:
            return False
        checked = self._stamp.shallow
        if checked is None or checked.depth > self._depth:
            return True
        return checked == Shallow(self._depth, self._chosen.digest)

    @cached_property
    def _untouched(self) -> bool:
        stamp = self._stamp
        return (
            stamp is not None
            and not self._in_doubt
            and stamp.source_created_ms == self.source.created_ms
            and stamp.source == DataState.of(self.source.partitions)
            and stamp.destination == DataState.of(self.current.partitions)
        )

    @cached_property
    def _in_doubt(self) -> bool:
        """Whether something may have changed in a partition whose time did not move."""
        stamp = self._stamp
        if stamp is None:
            return False
        if stamp.schema != schema.columns_digest(self.current.fields):
            return True
        both = (stamp.source, self.source.partitions), (stamp.destination, self.current.partitions)
        if any(_changed_in_secret(then, now) for then, now in both):
            return True
        # Deleting rows may leave a partition's time alone. That shows in its count, unless the
        # other side lost as many.
        return not any(_counts_hold(then, now) for then, now in both)

    @cached_property
    def _may_copy_unseen(self) -> bool:
        # What looks like an edit may be the finished work of a run that was killed.
        return self.will_stamp and self.sides.destination.name not in self.context.taken_over

    @cached_property
    def _copy_is_cheaper(self) -> bool:
        if self.source.row_policies or self.current.row_policies:
            return False
        if self.context.crosses and not self.context.settings.buckets:
            return False
        shared = (name for name in self.source.partitions if name in self.current.partitions)
        size = sum(self.source.partitions[n].size_bytes for n in shared if self._source_changed(n))
        prices = self.context.prices
        scans = prices.dollars(billed=2 * max(size, MINIMUM_BILLED_BYTES))
        return prices.dollars(moved=size) <= scans


def _changed_in_secret(then: DataState, partitions: Partitions) -> bool:
    now = DataState.of(partitions)
    return now.exact != then.exact and now.counts == then.counts and now.newest_ms <= then.newest_ms


def _counts_hold(then: DataState, partitions: Partitions) -> bool:
    quiet = {name: p for name, p in partitions.items() if p.modified_ms <= then.newest_ms}
    return not quiet or then.counts in (DataState.of(partitions).counts, DataState.of(quiet).counts)

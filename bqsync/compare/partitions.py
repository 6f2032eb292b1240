"""Find the partitions that changed. The cheapest test that can tell decides:

1. presence: a partition on one side only is copied or removed (`changes.by_presence`);
2. row counts;
3. the ledger: a partition that is as recorded on both sides is the same;
4. otherwise it is copied, or hashed (`scans`), whichever costs less.

Under `--repair`, every partition that passes the first two is hashed.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from bqsync.compare.changes import Cause, Changes, by_presence
from bqsync.compare.scans import Comparing, Scan, checked_columns, scanned, together
from bqsync.config.settings import Settings
from bqsync.model.fingerprints import ALL_COLUMNS, COUNTS_ONLY
from bqsync.model.ledger import Entry, ShallowCheck
from bqsync.model.matches import Match
from bqsync.model.objects import Object
from bqsync.model.partitioning import WHOLE
from bqsync.model.plan import PartitionState, Prices, billed
from bqsync.model.schema import added_columns, policy_tags
from bqsync.model.source import Source
from bqsync.model.words import counted
from bqsync.read.recorded import is_recorded_source, recorded_fingerprints, unchanged_sources
from bqsync.sql.columns import Selection

_REWRITTEN = (Cause.MODIFIED, Cause.RECREATED, Cause.STALE)


@dataclass(frozen=True, kw_only=True)
class PartitionComparison:
    """The comparison of a table with a copy that has the same partitioning and column types.

    The partitions in `unproven` are being hashed already, to find out who wrote them.
    """

    settings: Settings
    match: Match
    source: Source
    destination: Object
    prices: Prices
    now: float
    unproven: Collection[str] = ()

    def changes(self) -> Comparing[Changes]:
        """Give each partition its state. One whose scans are not run stays undecided."""
        changes = by_presence(self.settings, self.source, self.destination, self.now)
        to_hash: dict[int, list[str]] = {}
        for name in changes.having(PartitionState.UNDECIDED):
            if name not in self.unproven and (depth := self._decide(name, changes)) is not None:
                # A scan's steps are named for its columns, so no two depths may have the same.
                depth = ALL_COLUMNS if self._hashed(depth).complete else depth
                to_hash.setdefault(depth, []).append(name)
        yield from together([self._by_scans(d, names, changes) for d, names in to_hash.items()])
        return changes

    def _decide(self, name: str, changes: Changes) -> int | None:
        """Decide the partition by metadata, or return the depth at which it is to be hashed."""
        cause, counts_only = self._causes[name], self._depth == COUNTS_ONLY
        if self.settings.repair and cause is not Cause.ROW_COUNT:
            return ALL_COLUMNS
        if cause in (Cause.ROW_COUNT, Cause.SIZE, Cause.EDITED):
            changes.copy(name, cause)
        elif cause is None and (counts_only or not self.settings.do_day_partition_deep_check):
            self._found_equal(name, changes, None)
        elif cause in _REWRITTEN and not (cause is Cause.MODIFIED and self._has_chosen_check):
            if not (counts_only or self._copy_is_cheaper):
                return ALL_COLUMNS
            changes.copy(name, cause)
        elif counts_only:
            self._found_equal(name, changes, self._check)
        else:
            return self._depth
        return None

    def _by_scans(self, depth: int, names: Sequence[str], changes: Changes) -> Comparing[None]:
        hashed = self._hashed(depth)
        what = counted(len(names), "partition") if self.source.partitioning else "its rows"
        scan = partial(
            Scan,
            settings=self.settings,
            match=self.match,
            selection=hashed,
            reason=f"{what} may have changed",
        )
        known = self._recorded(names) if hashed.complete else {}
        source = scan(table=self.source, partitions=names)
        unknown = [name for name in names if name not in known]
        copies = [scan(table=Source.of(self.destination), partitions=unknown)] if unknown else []
        if missing := (yield from scanned(source, *copies)):
            changes.scans += missing
            return
        theirs = source.digests()
        ours = known | {n: found for each in copies for n, found in each.digests().items()}
        may_record = all(each.may_be_recorded() for each in (source, *copies))
        buffered = {
            name
            for each in (source, *copies)
            if each.table.streaming
            for name, found in each.fingerprints().items()
            if name in names and found.rows > each.table.partitions[name].rows
        }
        for name in names:
            is_unchanged = self._causes[name] is None
            if theirs.get(name) == ours.get(name):
                check = None if hashed.complete else self._check
                self._found_equal(name, changes, check, theirs.get(name, "") if may_record else "")
            elif name in buffered:
                # The query read buffered rows too, so the fingerprints say nothing.
                if is_unchanged:
                    self._found_equal(name, changes, None)
                else:
                    changes.copy(name, Cause.MAY_DIFFER)
            elif is_unchanged and name in self._own and self._own[name].recopied:
                changes.states[name], changes.equal[name] = PartitionState.FAILED, self._own[name]
            else:
                changes.copy(name, Cause.CONTENT)
                changes.recopied.update([name] if is_unchanged else ())
        if recurring := changes.having(PartitionState.FAILED):
            what = "it" if WHOLE in recurring else counted(len(recurring), "partition")
            changes.warnings.append(
                f"copying again did not make {what} equal, so some value does not survive the "
                "trip; `bqsync verify` names the columns"
            )

    def _found_equal(
        self, name: str, changes: Changes, check: ShallowCheck | None, fingerprint: str = ""
    ) -> None:
        """Note an equal partition. A `check` of some columns adds nothing to an unchanged one."""
        source, copy = self.source.stored_partitions[name], self.destination.partitions[name]
        if self._causes[name] is None and not fingerprint:
            changes.states[name] = PartitionState.SAME
            changes.equal[name] = self._own.get(name) or Entry(source, copy)
        else:
            changes.states[name] = PartitionState.SHALLOW if check else PartitionState.SAME
            changes.equal[name] = Entry(source, copy, fingerprint, check)

    @cached_property
    def _causes(self) -> dict[str, Cause | None]:
        """Why each partition that both sides have may differ, or None if it cannot."""
        shared = self.source.partitions.keys() & self.destination.partitions.keys()
        return {name: self._cause(name) for name in shared}

    def _cause(self, name: str) -> Cause | None:
        source, copy = self.source.partitions[name], self.destination.partitions[name]
        entry = self._own.get(name)
        is_unchanged = entry is not None and name in self._unchanged_sources
        # Rows that travel by query come from the streaming buffer too.
        is_ahead = is_unchanged and self.source.streaming and copy.rows > source.rows
        if source.rows != copy.rows and not is_ahead:
            return Cause.ROW_COUNT
        if self.source.backup_of:
            is_unchanged = _is_as_backed_up(name, self.source, self.destination)
            return None if is_unchanged else Cause.MAY_DIFFER
        if entry is None:
            record = self.match.record if self.match.is_own else None
            return Cause.EDITED if record and name in record.partitions else Cause.MAY_DIFFER
        if is_unchanged:
            return None if self._is_deep_enough(entry.shallow) else Cause.MAY_DIFFER
        if entry.source is None or not self._is_recorded_source:
            return Cause.RECREATED if self._is_recreated else Cause.STALE
        tables = self.source, self.destination
        has_sizes = not (self.source.reading or any(t.streaming or t.has_one_time for t in tables))
        agreed = entry.source.size_bytes == copy.size_bytes
        resized = has_sizes and agreed and source.size_bytes != copy.size_bytes
        return Cause.SIZE if resized else Cause.MODIFIED

    @cached_property
    def _own(self) -> dict[str, Entry]:
        return self.match.own_partitions

    @cached_property
    def _unchanged_sources(self) -> dict[str, Entry]:
        return unchanged_sources(self.match, self.source)

    @cached_property
    def _is_recorded_source(self) -> bool:
        return is_recorded_source(self.match, self.source)

    @property
    def _is_recreated(self) -> bool:
        created_ms = self.match.record and self.match.record.original.created_ms
        return bool(created_ms) and created_ms != self.source.created_ms

    def _recorded(self, names: Sequence[str]) -> dict[str, str]:
        """Return the fingerprints that spare a scan of the destination. A deep check takes none."""
        if self.settings.do_day_partition_deep_check:
            return {}
        known = recorded_fingerprints(self.match, self.source)
        return {name: known[name] for name in names if name in known and name in self._own}

    def _is_deep_enough(self, check: ShallowCheck | None) -> bool:
        """Whether an earlier check hashed all the columns that this run would."""
        if check is None or self._depth == COUNTS_ONLY:
            return True
        # The columns that a depth takes in change with the schema and with --time-columns.
        chosen = checked_columns(self.settings, self.source.fields, max(self._depth, check.depth))
        return check.depth != COUNTS_ONLY and chosen.digest == check.columns

    def _hashed(self, depth: int) -> Selection:
        """Return the columns to hash. One that the destination lacks is hashed there as NULL."""
        if depth not in self._selections:
            fields = self.source.fields
            added = added_columns(destination=self.destination.fields, desired=fields)
            self._selections[depth] = checked_columns(self.settings, fields, depth, also=added)
        return self._selections[depth]

    @cached_property
    def _selections(self) -> dict[int, Selection]:
        return {}

    @cached_property
    def _depth(self) -> int:
        """The check depth. A table with rules, or with no column to trust, hashes every column."""
        depth = self.settings.depth
        if depth in (COUNTS_ONLY, ALL_COLUMNS):
            return depth
        chosen = checked_columns(self.settings, self.source.fields, depth)
        return ALL_COLUMNS if self.source.reading or chosen.complete or not chosen.fields else depth

    @cached_property
    def _has_chosen_check(self) -> bool:
        """Whether an option says how a modified partition is checked, and fits this table."""
        settings = self.settings
        if settings.check_depth is None and settings.time_columns is None:
            return False
        chosen = checked_columns(settings, self.source.fields, settings.depth)
        return settings.depth == COUNTS_ONLY or bool(chosen.fields)

    @cached_property
    def _check(self) -> ShallowCheck:
        chosen = checked_columns(self.settings, self.source.fields, self._depth)
        return ShallowCheck(self._depth, chosen.digest)

    @cached_property
    def _copy_is_cheaper(self) -> bool:
        """Whether copying costs less than hashing. It does not by MERGE, or as a whole table."""
        source, destination = self.source, self.destination
        by_files = self.settings.needs_files(self.match.sides)
        if source.reading or source.row_policies or destination.row_policies != ():
            return False
        if by_files and not self.settings.buckets:
            return False
        if not by_files and policy_tags(source.fields) != policy_tags(destination.fields):
            return False
        names = [name for name, cause in self._causes.items() if cause in _REWRITTEN]
        known = self._recorded(names)
        size = sum(source.partitions[name].size_bytes for name in names)
        unknown = sum(source.partitions[name].size_bytes for name in names if name not in known)
        hashing = billed(size) + (unknown and billed(unknown))
        return self.prices.dollars(moved=size) <= self.prices.dollars(billed=hashing)


def _is_as_backed_up(name: str, backup: Source, table: Object) -> bool:
    """Whether a partition that has as many rows as in its backup has not been written since."""
    original, then, now = backup.backup_of, backup.partitions[name], table.partitions[name]
    assert original
    same_table = (table.created_ms, table.fields) == (original.created_ms, original.fields)
    return (
        same_table and now.modified_ms <= original.modified_ms and now.size_bytes == then.size_bytes
    )

"""Fingerprint queries: which columns they hash, how they are run, and what they show."""

import re
from collections.abc import Callable, Collection, Generator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TypeVar

from bqsync.config.settings import Settings
from bqsync.model.actions import TakeFingerprints
from bqsync.model.fingerprints import COUNTS_ONLY, TIME_COLUMNS, Fingerprints, QueryResult
from bqsync.model.matches import Match
from bqsync.model.objects import Partition
from bqsync.model.plan import Risk, State, Step, UnsyncableError, billed
from bqsync.model.schema import Fields, Json, Path, policy_tags, walk
from bqsync.model.scratch import digest
from bqsync.model.source import Source
from bqsync.model.words import counted
from bqsync.session.scheduler import Task, Work
from bqsync.session.session import Session
from bqsync.sql.columns import Selection, choose_columns
from bqsync.sql.fingerprints import (
    column_queries,
    fingerprint_queries,
    read_columns,
    read_fingerprints,
)

# What BigQuery bills for a value, where the type alone decides it.
_VALUE_BYTES = {
    "BIGNUMERIC": 32,
    "BOOLEAN": 1,
    "DATE": 8,
    "DATETIME": 8,
    "FLOAT": 8,
    "INTEGER": 8,
    "INTERVAL": 16,
    "NUMERIC": 16,
    "RANGE": 16,
    "RECORD": 0,
    "TIME": 8,
    "TIMESTAMP": 8,
}
_PARTITION_KEY_BYTES = 8

_Found = TypeVar("_Found")
# A whole name, in lower case and without underscores. `password_updated_at` is about one value.
_MODIFICATION_TIME = re.compile(
    r"""
    (row|record|sys|etl)?
    ( last (updated?|modified)
    | (last)? (updated?|modified|modify|modification) (at|on|time|timestamp|datetime|ts)
    )
    (utc|ms|millis|micros)?
    | fivetransynced | airbyte(extracted|emitted)at | sdcbatchedat | systemmodstamp
    """,
    re.VERBOSE,
)
# A date stays the same through a second change on one day.
_PRECISE_TYPES = ("TIMESTAMP", "DATETIME", "INTEGER", "FLOAT", "NUMERIC", "STRING")


@dataclass(frozen=True, kw_only=True)
class Scan:
    """The queries that hash the columns `selection` of `table`, which is one side of `match`.

    `partitions` is None for all of them. With `whole`, all rows count as one partition. With
    `by_column`, each column is hashed by itself. `purpose` tells two scans of one table apart.
    `run_scans` fills in `results`, one for each of `steps`.
    """

    settings: Settings
    match: Match
    table: Source
    selection: Selection
    partitions: Collection[str] | None
    reason: str = ""
    whole: bool = False
    by_column: bool = False
    purpose: str = ""
    results: list[QueryResult] = field(default_factory=list, init=False)

    @cached_property
    def steps(self) -> list[Step]:
        table, subject, sides = self.table, self.match.subject, self.match.sides
        render = column_queries if self.by_column else fingerprint_queries
        ids = self.partitions if table.partitioning else None
        texts = render(
            table.rows_from,
            table.fields,
            table.partitioning,
            self.selection,
            ids,
            whole=self.whole,
        )
        side = "source" if table.name.parent == sides.source.name else "destination"
        label = f"{'columns' if self.by_column else 'fingerprint'} {side} {self.selection.digest}"
        return [
            Step(
                id=f"{subject}: {self.purpose}{label} {number}",
                subject=subject,
                action=TakeFingerprints(
                    table.name, self.settings.query(sides, table.name.parent, sql)
                ),
                reason=self.reason,
                risk=Risk.READ,
                bytes_billed=billed(self._bytes_read // len(texts)),
            )
            for number, sql in enumerate(texts, 1)
        ]

    def fingerprints(self, *, strict: bool = False) -> Fingerprints:
        """Return the fingerprints. Raises UnsyncableError if a query failed or rows were hidden.

        Row counts in metadata may be filtered too, so `strict` also demands a TRUE policy.
        """
        own, name = self.results, self.table.name
        if problem := next((result.problem for result in own if result.problem), None):
            reason = f"{name} could not be fingerprinted: {problem}"
            raise UnsyncableError("fingerprint", reason, State.FAILED)
        found = read_fingerprints([result.rows for result in own])
        seen = sum(fingerprint.rows for fingerprint in found.values())
        policies = self.table.row_policies
        restricted = strict and policies and not any(p.shows_every_row for p in policies)
        if (seen < self._rows or restricted) and any(result.row_filtered for result in own):
            raise UnsyncableError(
                "row-filtered",
                f"a row policy shows the caller {seen:,} of {counted(self._rows, 'row')} of "
                f"{name}; grant it a policy with the filter TRUE",
                State.FAILED,
            )
        return found

    def digests(self) -> dict[str, str]:
        """Return each fingerprint as the ledger holds it. Raises as `fingerprints` does."""
        found = self.fingerprints()
        return {name: digest(each.rows, each.sums) for name, each in found.items()}

    def may_be_recorded(self) -> bool:
        """Whether the ledger may hold these fingerprints, by which its readers can test guesses."""
        # The queries also show row policies that the caller may not list.
        filtered = any(result.row_filtered for result in self.results)
        return self.selection.complete and not filtered and not is_protected(self.match)

    def column_sums(self) -> dict[str, dict[str, int]]:
        return read_columns([result.rows for result in self.results])

    @cached_property
    def _scanned(self) -> list[Partition]:
        stored = self.table.partitions
        ids = stored if self.partitions is None else self.partitions
        return [stored[name] for name in ids if name in stored]

    @property
    def _rows(self) -> int:
        return sum(partition.rows for partition in self._scanned)

    @cached_property
    def _bytes_read(self) -> int:
        """An upper bound. No metadata gives the size of a column of strings or arrays."""
        everything = sum(partition.size_bytes for partition in self._scanned)
        fields = [field for _, field in walk(self.selection.fields)]
        if self.table.reading or any(
            f["type"] not in _VALUE_BYTES or f["mode"] == "REPEATED" for f in fields
        ):
            return everything
        key = _PARTITION_KEY_BYTES if self.table.partitioning else 0
        return min(everything, self._rows * (key + sum(_VALUE_BYTES[f["type"]] for f in fields)))


# A comparison yields the scans that it needs, and goes on once they have run, or been passed over.
Comparing = Generator[Sequence[Scan], None, _Found]
RunScans = Callable[[Sequence[Scan]], None]


def scanned(*scans: Scan) -> Comparing[list[Step]]:
    """Ask for these scans. Return the steps of those that were not run, for a plan to show."""
    yield scans
    return [step for scan in scans if not scan.results for step in scan.steps]


def together(comparisons: Sequence[Comparing[_Found]]) -> Comparing[list[_Found]]:
    """Advance several comparisons side by side, so that their scans run at the same time."""
    found: dict[int, _Found] = {}
    while len(found) < len(comparisons):
        scans: list[Scan] = []
        for number in [number for number in range(len(comparisons)) if number not in found]:
            try:
                scans += next(comparisons[number])
            except StopIteration as end:
                found[number] = end.value
        if scans:
            yield scans
    return [found[number] for number in range(len(comparisons))]


def conclude(comparing: Comparing[_Found], run: RunScans | None) -> _Found:
    """Return what a comparison finds. Without `run`, that is only what metadata shows."""
    while True:
        try:
            scans = next(comparing)
        except StopIteration as end:
            found: _Found = end.value
            return found
        if run:
            run(scans)


def run_scans(session: Session, scans: Sequence[Scan]) -> None:
    """Run the scans' queries side by side. A failed query gives a result with a problem."""
    results: dict[str, QueryResult] = {}

    def take(step: Step) -> Work[None]:
        assert isinstance(step.action, TakeFingerprints)
        results[step.id] = yield from session.jobs.read(
            step.id, step.subject.dataset, step.action.query, step.bytes_billed
        )

    if tasks := [Task(id=step.id, work=partial(take, step)) for s in scans for step in s.steps]:
        session.run_all("comparing", tasks)
    for scan in scans:
        scan.results[:] = (results[step.id] for step in scan.steps)


def is_protected(match: Match) -> bool:
    """Whether either side has a policy tag or a row policy."""
    return any(table.row_policies or policy_tags(table.fields) for table in match.objects)


def checked_columns(
    settings: Settings, fields: Fields, depth: int, *, also: Collection[Path] = ()
) -> Selection:
    """Return the columns that a fingerprint of this depth hashes, with the paths in `also`.

    At depth -1 that is none, unless a column tracks modification or the user named the columns.
    The caller then has to copy, or hash every column.
    """
    if settings.time_columns is None:
        tracking = [(field["name"],) for field in fields if tracks_modification(field)]
        also = (*also, *tracking)
        if depth == TIME_COLUMNS and not tracking:
            depth = COUNTS_ONLY
    return choose_columns(fields, depth, settings.time_pattern, also=also)


def tracks_modification(column: Json) -> bool:
    """Whether a top-level column says when its row last changed, going by its name and type."""
    name = column["name"].lower().replace("_", "")
    is_precise = column["type"] in _PRECISE_TYPES and column.get("mode") != "REPEATED"
    return is_precise and _MODIFICATION_TIME.fullmatch(name) is not None

"""What `diff` found: the rows that differ between two tables, and how many there are."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from bqsync.model.names import ObjectName, Pair
from bqsync.model.plan import Cost
from bqsync.model.proof import Verdict

# Stands for a value that is protected or masked.
HIDDEN = "(hidden)"
Row = Mapping[str, object]


class Change(StrEnum):
    CHANGED = "changed"
    ONLY_SOURCE = "only_source"
    ONLY_DESTINATION = "only_destination"


@dataclass(frozen=True, slots=True)
class Counts:
    """Numbers of rows. Unless they are `exact`, they are lower bounds."""

    only_source: int = 0
    only_destination: int = 0
    changed: int = 0
    exact: bool = True

    @property
    def total(self) -> int:
        return self.only_source + self.only_destination + self.changed


@dataclass(frozen=True, kw_only=True, slots=True)
class RowDiff:
    """One difference. `count` is the number of copies of the row that the other side lacks."""

    change: Change
    source: Row | None
    destination: Row | None
    count: int = 1
    columns: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class TableDiff:
    """The comparison of two tables. With a `problem`, they could not be compared.

    `differences` are those of the schemas. `changed_columns` counts the rows in which each column
    changed, among `examined` changed rows. `duplicate_keys` and `compared` are the source's and the
    destination's: the keys that several rows have, and all rows.
    """

    source: ObjectName
    destination: ObjectName
    problem: str | None = None
    differences: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    key: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    compared: tuple[int, int] = (0, 0)
    duplicate_keys: tuple[int, int] = (0, 0)
    counts: Counts = field(default_factory=Counts)
    changed_columns: Mapping[str, int] = field(default_factory=dict)
    examined: int = 0
    rows: tuple[RowDiff, ...] = ()

    @property
    def verdict(self) -> Verdict:
        if self.problem:
            return Verdict.NOT_CHECKED
        return Verdict.DIFFERENT if self.differences or self.counts.total else Verdict.EQUAL

    @property
    def listed(self) -> int:
        """How many of the counted rows `rows` holds."""
        return sum(row.count for row in self.rows)


@dataclass(frozen=True, kw_only=True)
class Diff:
    """The result of `diff`. `pairs` is empty if two tables were named."""

    started: datetime
    ended: datetime
    pairs: tuple[Pair, ...]
    tables: tuple[TableDiff, ...]
    limit: int
    cost: Cost
    as_of: datetime | None = None
    warnings: tuple[str, ...] = ()

    @property
    def verdict(self) -> Verdict:
        """Not checked if any table was not, or there is none; otherwise different if any is."""
        found = {table.verdict for table in self.tables} or {Verdict.NOT_CHECKED}
        worst = (v for v in (Verdict.NOT_CHECKED, Verdict.DIFFERENT) if v in found)
        return next(worst, Verdict.EQUAL)

    @property
    def counts(self) -> Counts:
        each = [table.counts for table in self.tables]
        return Counts(
            sum(counts.only_source for counts in each),
            sum(counts.only_destination for counts in each),
            sum(counts.changed for counts in each),
            all(table.counts.exact and not table.problem for table in self.tables),
        )

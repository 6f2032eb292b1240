"""How a table is partitioned or sharded by date, and what its partition ids mean."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Literal, Self, TypeVar

from bqsync.model.schema import Json
from bqsync.model.words import listed

# An unpartitioned table is treated as one partition with this id.
WHOLE = ""
NULL = "__NULL__"
UNPARTITIONED = "__UNPARTITIONED__"
Unit = Literal["HOUR", "DAY", "MONTH", "YEAR", "RANGE"]
_Value = TypeVar("_Value")
_NAME = re.compile(r"(.*?)(?<![0-9])((?:19|20)[0-9]{6})")


def is_special(partition: str) -> bool:
    """Tell ids like `__NULL__`, which no job may name as its destination."""
    return partition.startswith("__")


@dataclass(frozen=True, slots=True)
class Partitioning:
    """How a table is partitioned.

    `column` is None for ingestion time. `start`, `end` and `interval` belong to integer ranges.
    """

    unit: Unit
    column: str | None = None
    column_type: str = "TIMESTAMP"
    start: int = 0
    end: int = 0
    interval: int = 0

    @classmethod
    def of(cls, table: Json) -> Self | None:
        if ranged := table.get("rangePartitioning"):
            start, end, interval = (int(ranged["range"][k]) for k in ("start", "end", "interval"))
            return cls("RANGE", ranged["field"], "INTEGER", start, end, interval)
        timed = table.get("timePartitioning")
        if timed is None:
            return None
        unit, column = timed.get("type", "DAY"), timed.get("field")
        if column is None:
            return cls(unit)
        types = {f["name"].lower(): f["type"] for f in table.get("schema", {}).get("fields", ())}
        return cls(unit, column, types.get(column.lower(), "TIMESTAMP"))

    @property
    def by_ingestion(self) -> bool:
        return self.column is None

    @property
    def by_time(self) -> bool:
        return self.unit != "RANGE"

    def period(self, partition: str) -> tuple[datetime, datetime]:
        """Return the half-open span of a time partition.

        >>> [str(edge.date()) for edge in Partitioning("MONTH").period("202412")]
        ['2024-12-01', '2025-01-01']
        """
        year = int(partition[:4])
        month, day = int(partition[4:6] or 1), int(partition[6:8] or 1)
        start = datetime(year, month, day, int(partition[8:] or 0), tzinfo=UTC)
        if self.unit == "YEAR":
            return start, start.replace(year=year + 1)
        if self.unit == "MONTH":
            return start, start.replace(year=year + month // 12, month=month % 12 + 1)
        return start, start + timedelta(hours=1 if self.unit == "HOUR" else 24)

    def span(self, partition: str) -> tuple[int, int]:
        """Return the half-open span of a range partition. The last one may be short."""
        return int(partition), min(int(partition) + self.interval, self.end)

    def __str__(self) -> str:
        if self.unit == "RANGE":
            return f"{self.column} from {self.start} to {self.end} in steps of {self.interval}"
        return f"{self.unit.lower()} of {self.column or 'ingestion time'}"


DAILY = Partitioning("DAY")


def partitioned_alike(one: Partitioning | None, other: Partitioning | None) -> bool:
    return str(one).casefold() == str(other).casefold()


def partition_order(partition: str) -> tuple[bool, int, str]:
    """Sort ids by time or value, with the special ones last."""
    if partition == WHOLE or is_special(partition):
        return True, 0, partition
    return False, int(partition), partition


def partitions_named(names: Sequence[str]) -> str:
    """Name the first few partitions, or a table's rows if it has no partitions."""
    if WHOLE in names:
        return "its rows"
    ordered = listed(sorted(names, key=partition_order), 4)
    return f"partition {ordered}" if len(names) == 1 else f"partitions {ordered}"


@dataclass(frozen=True, slots=True)
class Window:
    """The days to compare, both ends included."""

    first: date | None
    last: date

    def covers(self, partitioning: Partitioning | None, partition: str) -> bool:
        """A window narrows time partitions only, and takes in each one that it touches."""
        if partitioning is None or not partitioning.by_time:
            return True
        if is_special(partition):
            return False
        start, end = partitioning.period(partition)
        final_day = (end - timedelta(hours=1)).date()
        return start.date() <= self.last and (self.first is None or final_day >= self.first)

    def select(
        self, partitioning: Partitioning | None, partitions: Mapping[str, _Value]
    ) -> dict[str, _Value]:
        return {name: p for name, p in partitions.items() if self.covers(partitioning, name)}


@dataclass(frozen=True, slots=True)
class Shard:
    """A table's name, as a prefix and a day. The day is written as the id of a daily partition."""

    prefix: str
    day: str

    @classmethod
    def of(cls, name: str) -> Self | None:
        """Return None for a name that does not end in a date.

        >>> Shard.of("events_intraday_20250101")
        Shard(prefix='events_intraday_', day='20250101')
        >>> Shard.of("events_20251301"), Shard.of("tenant_120250101"), Shard.of("t_20250101_old")
        (None, None, None)
        """
        if not (found := _NAME.fullmatch(name)):
            return None
        try:
            date.fromisoformat(found[2])
        except ValueError:
            return None
        return cls(found[1], found[2])

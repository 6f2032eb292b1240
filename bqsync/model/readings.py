"""What is read of a source table, where that is not simply the table as it is now."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from bqsync.model.names import ObjectName

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


@dataclass(frozen=True, kw_only=True, slots=True)
class Reading:
    """A table's rows at one instant, through a filter, with some columns replaced.

    Only a query can read them. `replaced` pairs top-level columns with SQL expressions. `rules`
    says in words what the filter and the expressions do, and `digest` changes when they or the salt
    do. `filters` counts the wheres and samples in the condition. A `volatile` reading can change
    while its table does not.
    """

    table: ObjectName
    as_of_ms: int | None = None
    condition: str | None = None
    replaced: tuple[tuple[str, str], ...] = ()
    rules: str = ""
    digest: str = ""
    filters: int = 0
    volatile: bool = False

    def __str__(self) -> str:
        instant = "" if self.as_of_ms is None else f"as of {instant_text(self.as_of_ms)}"
        return ", ".join(filter(None, (self.rules, instant)))


def to_ms(instant: datetime) -> int:
    return (instant - _EPOCH) // _MILLISECOND


def from_ms(instant_ms: int) -> datetime:
    return _EPOCH + instant_ms * _MILLISECOND


def instant_text(instant_ms: int) -> str:
    """Write an instant as --as-of reads it.

    >>> instant_text(1704067200005)
    '2024-01-01T00:00:00.005Z'
    """
    return from_ms(instant_ms).isoformat(timespec="milliseconds").replace("+00:00", "Z")

"""A source object as a run reads it: a table at an instant, through a filter and masks."""

from dataclasses import dataclass

from bqsync.model.names import ObjectName
from bqsync.model.times import instant_text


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

"""A source object as a run reads it: a table at an instant, through a filter and masks."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields

from bqsync.model.links import Link
from bqsync.model.names import ObjectName
from bqsync.model.objects import Dataset, Object, Partitions
from bqsync.model.schema import Path
from bqsync.model.times import instant_text

# The traits of a reading. Earlier versions hashed capitals as they were, and checked no key.
CASELESS, SUBSET, UNIQUE = "caseless", "subset", "unique"


@dataclass(frozen=True, kw_only=True, slots=True)
class Reading:
    """The instant, filter and masks of a `Source`, as its queries need them.

    Only a query can apply them. `replaced` pairs top-level columns with SQL expressions. `rules`
    says in words what the filter and the expressions do, and `digest` changes when they or the salt
    do. `filters` counts the wheres, samples and followed references in the condition, and `masked`
    holds the masked paths. A `volatile` reading can change while its table does not. When its
    `traits` change, the rows are compared again, but the table is not rebuilt.
    """

    table: ObjectName
    as_of_ms: int | None = None
    condition: str | None = None
    replaced: tuple[tuple[str, str], ...] = ()
    rules: str = ""
    digest: str = ""
    filters: int = 0
    masked: frozenset[Path] = frozenset()
    volatile: bool = False
    traits: tuple[str, ...] = ()

    def __str__(self) -> str:
        instant = "" if self.as_of_ms is None else f"as of {instant_text(self.as_of_ms)}"
        return ", ".join(filter(None, (self.rules, instant)))


@dataclass(frozen=True)
class Source(Object):
    """An object as a run reads it. Comparing and moving rows start from this value.

    With a `reading`, its columns and partitions are as that shows them. `live` is then the table as
    it is now, and `unfiltered` its partitions before any filter. If it `is_uncounted`, partitions
    may have fewer rows than they say. `refusal` is the code and the reason why it cannot be read as
    asked. In a restore, each source is the `backup_of` an object of the destination.

    In a run with masks or filters, `links` are its references to other source tables. If it has row
    policies, `others` holds the readings of the tables that those may read. A shard outside
    the date window has its series' reading there, under its own name.
    """

    reading: Reading | None = None
    live: "Source | None" = None
    unfiltered: Partitions | None = None
    is_uncounted: bool = False
    refusal: tuple[str, str] | None = None
    backup_of: Object | None = None
    links: tuple[Link, ...] = ()
    others: Mapping[ObjectName, Reading] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, found: Object) -> "Source":
        """Return an object of either side, to be read whole and as it is now. A source stays."""
        if isinstance(found, Source):
            return found
        return cls(**{each.name: getattr(found, each.name) for each in fields(found)})

    @property
    def rows_from(self) -> Reading | ObjectName:
        """What a query of its rows selects from."""
        return self.reading or self.name

    @property
    def current(self) -> "Source":
        """The table as it is now, with no filter or mask."""
        return self.live or self

    @property
    def is_past(self) -> bool:
        """Whether it is read by time travel."""
        return self.reading is not None and self.reading.as_of_ms is not None

    @property
    def is_volatile(self) -> bool:
        """Whether its rows can change while its table does not."""
        return self.reading is not None and self.reading.volatile

    @property
    def is_in_subset(self) -> bool:
        """Whether a filter follows a reference from it or to it."""
        return self.reading is not None and SUBSET in self.reading.traits

    @property
    def known_as(self) -> ObjectName:
        """Its name, or for a backup that of its original."""
        return self.backup_of.name if self.backup_of else self.name

    @property
    def stored_partitions(self) -> Partitions:
        """The partitions that the ledger records, which metadata can show again with no query."""
        return self.partitions if self.unfiltered is None else self.unfiltered


def sources_of(dataset: Dataset) -> list[Source]:
    """Return the objects of a source dataset."""
    return [Source.of(found) for found in dataset.objects]

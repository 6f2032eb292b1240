"""The objects of the two sides, paired by name."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from bqsync.model.ledger import Entry, Record, record_key
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind, Object, Sides
from bqsync.model.plan import Subject
from bqsync.model.source import Source, sources_of


@dataclass(frozen=True, kw_only=True)
class Match:
    """One name, and the object that each side has under it, if any.

    `kind` is the source's, where there is a source. A match is `ambiguous` if two source objects
    differ only in letter case, and the destination ignores case. A `pruned` match is given no
    source although it has one: a shard outside the date window, whose copy is to go. `record` is
    what the ledger says of it.
    """

    sides: Sides
    kind: Kind
    source_name: ObjectName
    destination_name: ObjectName
    source: Source | None
    destination: Object | None
    record: Record | None = None
    ambiguous: bool = False
    pruned: bool = False

    @property
    def subject(self) -> Subject:
        return Subject(self.kind, self.destination_name)

    @cached_property
    def key(self) -> Subject:
        """What SQL refers to it by. Tables and views share names; other kinds have their own."""
        return self.subject.key

    @property
    def is_own(self) -> bool:
        """Whether bqsync made the destination's object for this pair, edited since or not."""
        return bool(self.record and self.destination and self.record.is_of(self.destination))

    @cached_property
    def own_partitions(self) -> dict[str, Entry]:
        """The entries of the destination's partitions that are as this pair left them."""
        record, table = self.record, self.destination
        return record.own_partitions(table) if record and table else {}

    @property
    def objects(self) -> list[Object]:
        return [found for found in (self.source, self.destination) if found]

    @property
    def problem(self) -> str | None:
        """Why one of the two could not be read."""
        unread = (found for found in self.objects if found.problem)
        return next((f"{found.name} could not be read: {found.problem}" for found in unread), None)


def match_objects(sides: Sides) -> Iterator[Match]:
    """Yield each source object with its copy, and then what only the destination has."""
    dataset = sides.destination
    copies = {dataset.identity(o.kind, o.name.name): o for o in dataset.objects}
    found = sources_of(sides.source)
    sources = Counter(dataset.identity(o.kind, o.known_as.name) for o in found)
    for source in found:
        identity = dataset.identity(source.kind, source.known_as.name)
        ambiguous = sources[identity] > 1
        copy = None if ambiguous else copies.get(identity)
        pruned = copy is not None and copy.kind is Kind.TABLE and source.name in sides.source.pruned
        name = copy.name if copy else dataset.name.child(source.known_as.name)
        yield Match(
            sides=sides,
            kind=source.kind,
            source_name=source.name,
            destination_name=name,
            record=sides.records.get(record_key(source.kind, name)),
            source=None if pruned else source,
            destination=copy,
            ambiguous=ambiguous,
            pruned=pruned,
        )
    for identity, copy in copies.items():
        if identity not in sources:
            yield Match(
                sides=sides,
                kind=copy.kind,
                source_name=sides.source.name.child(copy.name.name),
                destination_name=copy.name,
                record=sides.records.get(record_key(copy.kind, copy.name)),
                source=None,
                destination=copy,
            )

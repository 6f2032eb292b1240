"""What a step assumes about either side. It is checked just before the step runs."""

from dataclasses import dataclass

from bqsync.model.actions import Query
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind
from bqsync.model.source import Source


@dataclass(frozen=True, kw_only=True, slots=True)
class SourceAsPlanned:
    """The source is still the same table, with the same schema, key, tags and row policies.

    Rows may have been added. No partition may have gone, those in `moved` may not have lost rows,
    and those in `absent` must still be empty. If the rows have been read into the table `staged`,
    `moved` is counted there. If that is a clone which is to stay, it must be `alike` too.
    """

    planned: Source
    moved: tuple[str, ...] = ()
    absent: tuple[str, ...] = ()
    staged: ObjectName | None = None
    alike: bool = False


@dataclass(frozen=True, slots=True)
class SourceAbsent:
    """The source still has no object of this name."""

    name: ObjectName
    kind: Kind


@dataclass(frozen=True, slots=True)
class NoRowPolicy:
    """A destination table, whose row policies cannot be listed, has none. `query` shows that."""

    table: ObjectName
    query: Query


@dataclass(frozen=True, slots=True)
class NoNewRowPolicy:
    """A destination table has no row policies but the `known`, since replacing it removes any."""

    table: ObjectName
    known: frozenset[str] = frozenset()


SourcePrecondition = SourceAsPlanned | SourceAbsent
Precondition = SourcePrecondition | NoRowPolicy | NoNewRowPolicy

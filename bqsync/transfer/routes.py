"""The rows to move, and the routes that they can take. `choose.py` picks among those."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from math import ceil

from bqsync.compare.changes import is_in_window
from bqsync.model.actions import Expected, FileFormat
from bqsync.model.names import ObjectName
from bqsync.model.objects import Partitions, RowPolicy, Sides
from bqsync.model.partitioning import WHOLE
from bqsync.model.plan import NoNewRowPolicy
from bqsync.model.schema import Fields, Json, without
from bqsync.model.source import Source
from bqsync.model.words import counted
from bqsync.planning.context import Context
from bqsync.planning.desired import Desired

PARTITIONS_PER_JOB = 4000
# A copy job needs both of its tables to agree in these.
_LAYOUT = ("timePartitioning", "rangePartitioning", "clustering")
_STAGED = (*_LAYOUT, "schema", "encryptionConfiguration")
_FORMAT_NAMES = {"AVRO": "Avro", "NEWLINE_DELIMITED_JSON": "JSON"}


@dataclass(frozen=True, kw_only=True)
class Move:
    """The rows to move: `partitions` of `source`, into `table`, which now has `existing`.

    `may_truncate` allows replacing the whole table. `policies` are those on the table when the
    rows arrive. A table is not `copyable` once BigQuery has refused a copy job for it. `creates`
    is the table's resource, if the job that fills it is also to create it. With
    `unseen_policies`, the caller may not list the table's row policies, so it may have some.
    It `is_new` if this plan creates it. `batch` numbers a part of a larger move, from 1.
    It is `fine_grained` if it has fine-grained DML.
    """

    context: Context
    sides: Sides
    source: Source
    desired: Desired
    table: ObjectName
    existing: Partitions
    partitions: Sequence[str]
    policies: Sequence[RowPolicy]
    may_truncate: bool
    reason: str
    copyable: bool = True
    fine_grained: bool = False
    has_resource_tags: bool = False
    unseen_policies: bool = False
    is_new: bool = False
    creates: Json | None = None
    batch: int = 0

    @property
    def location(self) -> str:
        return self.sides.destination.location

    @property
    def needs_files(self) -> bool:
        return self.context.settings.needs_files(self.sides)

    @property
    def by_ingestion(self) -> bool:
        return self.source.partitioning is not None and self.source.partitioning.by_ingestion

    @property
    def is_windowed(self) -> bool:
        """Whether the source has rows outside the date window, which no staging table may show."""
        settings, source = self.context.settings, self.source
        return not all(is_in_window(settings, source, name) for name in source.partitions)

    def label(self, text: str) -> str:
        """Return a name for a step or a staging table that no other batch has."""
        return f"{text} of batch {self.batch}" if self.batch else text

    def shares(self, names: Sequence[str]) -> int:
        """Return how many loads the files of these partitions need."""
        most = self.context.settings.max_load_bytes
        return max(ceil(self.size_bytes(names) / most), 1) if self.context.runner.starts_jobs else 1

    def ids(self, names: Sequence[str]) -> Sequence[str] | None:
        """Return the partitions for a statement to name, or None for every row."""
        return names if self.source.partitioning else None

    def size_bytes(self, names: Sequence[str]) -> int:
        return sum(partition.size_bytes for partition in self.covered(names).values())

    def expected(self, names: Sequence[str]) -> Expected:
        rows = sum(partition.rows for partition in self.covered(names).values())
        return Expected(self.source.name, self.source.modified_ms, rows, bool(self.policies))

    def is_most(self, names: Sequence[str]) -> bool:
        """Whether these are most of the source, both by number and by size."""
        by_number = 2 * len(names) > len(self.source.partitions)
        return by_number and 2 * self.size_bytes(names) >= self.source.size_bytes

    @property
    def before_truncating(self) -> NoNewRowPolicy | None:
        """What a truncating job assumes. Policies that cannot be listed have their own check."""
        return None if self.is_new or self.unseen_policies else NoNewRowPolicy(self.table)

    def overwrites(self, name: str) -> bool:
        return bool(self.existing) if name == WHOLE else name in self.existing

    def covered(self, names: Sequence[str]) -> Partitions:
        """Return these partitions of the source, or all of them for `WHOLE`."""
        partitions = self.source.partitions
        return partitions if WHOLE in names else {name: partitions[name] for name in names}

    def staging_resource(self, fields: Fields | None = None) -> Json:
        """Describe a staging table like the destination, or an unpartitioned one with `fields`."""
        like = {key: value for key, value in self.desired.resource.items() if key in _STAGED}
        return like if fields is None else without(like, *_LAYOUT) | {"schema": {"fields": fields}}


@dataclass(frozen=True)
class CopyRoute:
    """A copy job for each of `partitions`. The id `WHOLE` stands for the whole table."""

    partitions: Sequence[str]
    crosses: bool = False

    def __str__(self) -> str:
        return f"{'cross-region ' if self.crosses else ''}copy job for {_scope(self.partitions)}"


@dataclass(frozen=True)
class FileRoute:
    """An extract job and a load job for each of `partitions`. `why` explains the format.

    If they go `together`, one load appends them all; the table has no rows in any of them.
    """

    partitions: Sequence[str]
    format: FileFormat
    why: str
    together: bool = False

    @property
    def jobs(self) -> str:
        return f"extract and load as {_FORMAT_NAMES[self.format]} ({self.why})"

    def __str__(self) -> str:
        return f"{self.jobs} for {_scope(self.partitions)}"


class Statement(Enum):
    """A billed statement that reads the source."""

    INSERT = "INSERT"
    EXPORT = "EXPORT DATA"


@dataclass(frozen=True)
class MergeRoute:
    """One staging table, filled by `fill`, and a MERGE of `partitions` from it."""

    partitions: Sequence[str]
    fill: Statement | FileRoute
    why: str

    def __str__(self) -> str:
        fill = self.fill.jobs if isinstance(self.fill, FileRoute) else self.fill.value
        return f"{fill} into staging, then MERGE, billed ({self.why})"


@dataclass(frozen=True)
class CloneRoute:
    """A zero-copy clone of the whole source, made as a staging table with these `labels`."""

    labels: Json
    partitions: Sequence[str] = (WHOLE,)

    def __str__(self) -> str:
        return "zero-copy clone"


@dataclass(frozen=True)
class BatchRoute:
    """The routes of each batch of `partitions`. A batch that is done stays, if the next fails."""

    partitions: Sequence[str]
    batches: Sequence[Sequence[FileRoute | MergeRoute]]

    def __str__(self) -> str:
        routes = [route for batch in self.batches for route in batch]
        by_jobs = [name for r in routes if isinstance(r, FileRoute) for name in r.partitions]
        kinds = {type(route): replace(route, partitions=by_jobs) for route in routes}
        return f"{len(self.batches):,} batches: {'; '.join(map(str, kinds.values()))}"


Route = CopyRoute | CloneRoute | FileRoute | MergeRoute | BatchRoute


def truncates(routes: Sequence[Route]) -> bool:
    """Whether one job replaces the whole table."""
    return any(not isinstance(r, MergeRoute) and WHOLE in r.partitions for r in routes)


def _scope(partitions: Sequence[str]) -> str:
    return "the whole table" if WHOLE in partitions else counted(len(partitions), "partition")

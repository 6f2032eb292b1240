"""Which rows are to go where, before anyone has decided how."""

from collections.abc import Sequence
from dataclasses import dataclass

from bqsync.model.actions import Expected
from bqsync.model.names import ObjectName
from bqsync.model.objects import Object, Partitions, RowPolicy, Sides
from bqsync.model.partitioning import WHOLE
from bqsync.model.plan import MINIMUM_BILLED_BYTES
from bqsync.planning.context import Context
from bqsync.planning.desired import Desired


@dataclass(frozen=True, kw_only=True)
class Move:
    """Bring `partitions` of `source` into `table`, which now holds `held`.

    `may_truncate` allows replacing the whole table. `policies` are those on the table when the
    rows arrive. A table is not `copyable` once BigQuery has refused a copy job for it.
    """

    context: Context
    sides: Sides
    source: Object
    desired: Desired
    table: ObjectName
    held: Partitions
    partitions: Sequence[str]
    policies: Sequence[RowPolicy]
    may_truncate: bool
    reason: str
    copyable: bool = True
    has_resource_tags: bool = False

    @property
    def by_ingestion(self) -> bool:
        return self.source.partitioning is not None and self.source.partitioning.by_ingestion

    def ids(self, names: Sequence[str]) -> Sequence[str] | None:
        """Return the partitions for a statement to name, or None for every row."""
        return names if self.source.partitioning else None

    def size_bytes(self, names: Sequence[str]) -> int:
        return sum(partition.size_bytes for partition in self._covered(names).values())

    def expected(self, names: Sequence[str]) -> Expected:
        rows = sum(partition.rows for partition in self._covered(names).values())
        return Expected(self.source.name, self.source.modified_ms, rows, bool(self.policies))

    def is_most(self, names: Sequence[str]) -> bool:
        """Whether these are most of the source, both by number and by size."""
        by_number = 2 * len(names) > len(self.source.partitions)
        return by_number and 2 * self.size_bytes(names) >= self.source.size_bytes

    def overwrites(self, name: str) -> bool:
        return bool(self.held) if name == WHOLE else name in self.held

    def _covered(self, names: Sequence[str]) -> Partitions:
        partitions = self.source.partitions
        return partitions if WHOLE in names else {name: partitions[name] for name in names}


def billed(size_bytes: int) -> int:
    return max(size_bytes, MINIMUM_BILLED_BYTES)

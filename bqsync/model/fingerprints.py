"""What a fingerprint query says about a partition, and how deep it looks."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bqsync.model.schema import Json

COUNTS_ONLY = -2
TIME_COLUMNS = -1
# Deeper than the 15 levels that BigQuery allows a schema.
ALL_COLUMNS = 99


def depth_name(depth: int) -> str:
    return "all" if depth == ALL_COLUMNS else str(depth)


@dataclass(frozen=True, slots=True)
class Fingerprint:
    """A partition's row count and the sums of its rows' hashes, which decide equality.

    `sums` has one entry, unless the table is too wide for one query. Average and deviation are
    only shown, never compared: BigQuery's floats vary from run to run.
    """

    rows: int
    sums: tuple[int, ...]
    average: float | None = field(default=None, compare=False)
    deviation: float | None = field(default=None, compare=False)


Fingerprints = Mapping[str, Fingerprint]


@dataclass(frozen=True, slots=True)
class QueryResult:
    """The rows of one read-only query, or the reason why they cannot be used."""

    rows: tuple[Json, ...] = ()
    problem: str | None = None
    row_filtered: bool = False
    job_id: str = ""

"""What `verify` found, with the evidence to repeat it by hand."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from bqsync.model.fingerprints import Fingerprint
from bqsync.model.names import ObjectName, Pair
from bqsync.model.objects import Kind
from bqsync.model.plan import Cost


class Verdict(StrEnum):
    EQUAL = "equal"
    DIFFERENT = "different"
    NOT_CHECKED = "not checked"


@dataclass(frozen=True, kw_only=True, slots=True)
class QueryRecord:
    table: ObjectName
    sql: str
    project: str
    location: str
    job_id: str


@dataclass(frozen=True, kw_only=True, slots=True)
class PartitionProof:
    """The verdict on one partition.

    A fingerprint is None where that side has no rows. `columns` are those that differ. It
    `is_reused` if an earlier cutover `checked` it; its fingerprints then have rows but no sums.
    """

    id: str
    verdict: Verdict
    source: Fingerprint | None
    destination: Fingerprint | None
    columns: tuple[str, ...] = ()
    checked: datetime | None = None
    is_reused: bool = False


@dataclass(frozen=True, kw_only=True, slots=True)
class ObjectProof:
    """The verdict on one object. `reasons` lists each difference, or why it was not checked."""

    kind: Kind
    source: ObjectName
    destination: ObjectName
    verdict: Verdict
    reasons: tuple[str, ...] = ()
    description: str = ""
    partitions: tuple[PartitionProof, ...] = ()
    queries: tuple[QueryRecord, ...] = ()


@dataclass(frozen=True, kw_only=True, slots=True)
class Exclusion:
    kind: Kind
    name: ObjectName
    reason: str


@dataclass(frozen=True, kw_only=True)
class Proof:
    """The result of `verify`.

    `depth` is as `--check-depth` spells it. `window` describes the days checked, if limited.
    """

    started: datetime
    ended: datetime
    pairs: tuple[Pair, ...]
    depth: str
    objects: tuple[ObjectProof, ...]
    out_of_scope: tuple[Exclusion, ...]
    cost: Cost
    window: str = ""
    warnings: tuple[str, ...] = ()
    as_of: datetime | None = None

    @property
    def verdict(self) -> Verdict:
        """Not checked if anything was not, or nothing was; otherwise different if anything is."""
        found = {proof.verdict for proof in self.objects} or {Verdict.NOT_CHECKED}
        worst = (v for v in (Verdict.NOT_CHECKED, Verdict.DIFFERENT) if v in found)
        return next(worst, Verdict.EQUAL)

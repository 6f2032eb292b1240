"""What a cutover did, where it stopped, and what is left for a person to do."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from bqsync.model.names import DatasetName, ObjectName, Pair
from bqsync.model.plan import Cost
from bqsync.model.proof import Proof
from bqsync.model.results import SyncResult


class Stage(StrEnum):
    """The stages of a cutover, in order."""

    SYNC = "sync"
    VERIFY = "verify"
    CHECK = "check"
    DETACH = "detach"


@dataclass(frozen=True, kw_only=True, slots=True)
class Obstacle:
    """An object that stopped a cutover. `writers` wrote to its source since the cutover began."""

    name: ObjectName | DatasetName
    reason: str
    writers: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True, slots=True)
class Schedule:
    """A scheduled query that was copied, and the commands that stop the old and start the new."""

    name: str
    stop: str
    start: str
    # The old one is stopped already, for the cutover or for good.
    was_disabled: bool


@dataclass(frozen=True, kw_only=True)
class Cutover:
    """The result of `cutover`. `failed` is the stage at which it stopped, if it did.

    `sync`, `proof` and `detach` are None for a stage that did not run. `repoint` names the systems
    and the outside views that still use the sources.
    """

    pairs: tuple[Pair, ...]
    is_rehearsal: bool
    started: datetime
    ended: datetime
    cost: Cost
    failed: Stage | None = None
    obstacles: tuple[Obstacle, ...] = ()
    sync: SyncResult | None = None
    proof: Proof | None = None
    detach: SyncResult | None = None
    repoint: tuple[str, ...] = ()
    schedules: tuple[Schedule, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return self.failed is None

"""What a saved plan intends for each object. It holds no steps, so later releases can apply it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bqsync.model.objects import Kind, Partitions
from bqsync.model.plan import Loss, State, Subject
from bqsync.model.schema import Json

# The code of work that a saved plan does not hold, and that is left for the next plan.
NOT_IN_PLAN = "not-in-plan"


@dataclass(frozen=True, kw_only=True, slots=True)
class Assumed:
    """A destination object when the plan was made. `properties` has a digest of each property."""

    created_ms: int
    properties: Mapping[str, str]
    partitions: Partitions
    streaming: bool = False


@dataclass(frozen=True, kw_only=True, slots=True)
class Intention:
    """What may be done to one object or dataset. An unchanged one may only lose an old stamp.

    `definition` is the object as it is to be, and `assumed` is None if the destination lacked it.
    With `whole_table`, one job may rewrite every partition. `rows_lost` is by partition.
    """

    subject: Subject
    state: State
    reason: str = ""
    copy: frozenset[str] = frozenset()
    remove: frozenset[str] = frozenset()
    whole_table: bool = False
    definition: Json | None = None
    sql: tuple[str, str] | None = None
    loss: Loss = field(default_factory=Loss)
    rows_lost: Mapping[str, int] = field(default_factory=dict)
    assumed: Assumed | None = None
    grant: tuple[Json, ...] = ()
    revoke: tuple[Json, ...] = ()

    @property
    def key(self) -> Subject:
        """As `Match.key`: tables and views share names."""
        separate = self.subject.kind in (Kind.ROUTINE, Kind.MODEL, Kind.DATASET)
        return self.subject if separate else Subject(Kind.TABLE, self.subject.name)

    @property
    def is_work(self) -> bool:
        return self.state.is_change or self.state is State.UNDECIDED


# By `Intention.key`.
Intentions = Mapping[Subject, Intention]
